import type { TaskInput } from "../../api/types";
import { Checkboxes, Field, SelectField, Switch, TextField, VERBATIM } from "../../ui/Fields";
import { choicesOf, linesOf, rangeOf, textOf, type Texts } from "./inputs";

interface InputFieldProps {
  input: TaskInput;
  texts: Texts;
  problem?: string;
  onChange: (text: string) => void;
}

const wordsFor = (choice: unknown) =>
  typeof choice === "string" ? choice || "(empty)" : JSON.stringify(choice);

function hintFor(input: TaskInput) {
  const { description, type, item_type: itemType, pattern, secret, required } = input;
  const isTyped = !choicesOf(input);
  const words = [
    description && (/[.?!]$/.test(description.trim()) ? description : `${description}.`),
    isTyped && type === "list" && "One on each line.",
    isTyped && (itemType ?? type) === "integer" && `A whole number${rangeOf(input)}.`,
    secret && "It is secret, and is never shown again.",
    secret && !required && "Leave it empty for the default.",
  ].filter(Boolean);
  if (!isTyped || pattern === null) return words.join(" ");
  return (
    <>
      {words.join(" ")} Must match <code>{pattern}</code>
    </>
  );
}

/** The field that fits one input of a task. */
export function InputField({ input, texts, problem, onChange }: InputFieldProps) {
  const text = textOf(input, texts);
  const field = { label: input.name, hint: hintFor(input), problem };
  const options = choicesOf(input)?.map((one) => [JSON.stringify(one), wordsFor(one)] as const);
  if (options && input.type === "list") {
    return (
      <Checkboxes
        {...field}
        options={options}
        chosen={linesOf(text)}
        onChange={(chosen) => onChange(chosen.join("\n"))}
      />
    );
  }
  if (options) {
    const isChosen = options.some(([value]) => value === text);
    const none = ["", input.required ? "Choose…" : "The default"] as const;
    return (
      <SelectField
        {...field}
        value={isChosen ? text : ""}
        options={isChosen && input.default !== null ? options : [none, ...options]}
        onChange={onChange}
      />
    );
  }
  if (input.type === "boolean") {
    return (
      <Switch
        label={input.name}
        hint={problem ?? input.description ?? ""}
        isOn={text === "true"}
        onChange={(isOn) => onChange(String(isOn))}
      />
    );
  }
  // An `<input>` would drop the line breaks of a pasted certificate without a word.
  const hasLines = input.type === "list" || /\\[ns]|\(\?s/.test(input.pattern ?? "");
  if (!hasLines)
    return <TextField {...field} isCode isSecret={input.secret} value={text} onChange={onChange} />;
  return (
    <Field {...field}>
      {(attributes) => (
        <textarea
          {...attributes}
          {...VERBATIM}
          class={input.secret ? "mono masked" : "mono"}
          rows={Math.min(text.split("\n").length, 12)}
          value={text}
          onInput={(event) => onChange(event.currentTarget.value)}
        />
      )}
    </Field>
  );
}
