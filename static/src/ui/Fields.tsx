import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { setQuerySoon, usePlace } from "../lib/router";
import { Prose } from "./Page";

interface FieldProps {
  label: string;
  hint?: ComponentChildren;
  problem?: string;
  children: (attributes: {
    id: string;
    "aria-describedby"?: string;
    "aria-invalid"?: boolean;
  }) => ComponentChildren;
}

export function Field({ label, hint, problem, children }: FieldProps) {
  const id = useId();
  const note = problem ?? hint;
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {children({
        id,
        "aria-describedby": note ? `${id}-note` : undefined,
        "aria-invalid": problem ? true : undefined,
      })}
      {note && (
        <p id={`${id}-note`} class={problem ? "hint bad" : "hint"}>
          {problem ? <Prose text={problem} /> : hint}
        </p>
      )}
    </div>
  );
}

/** Names, targets and arguments are not prose. */
export const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: false } as const;

/** With "off", browsers would fill in the password of the login. */
const SECRET = { type: "password", autocomplete: "new-password" } as const;

interface TextFieldProps extends Omit<FieldProps, "children"> {
  value: string;
  placeholder?: string;
  type?: "date";
  isCode?: boolean;
  isSecret?: boolean;
  onChange: (value: string) => void;
}

export function TextField({
  value,
  placeholder,
  type,
  isCode,
  isSecret,
  onChange,
  ...field
}: TextFieldProps) {
  return (
    <Field {...field}>
      {(attributes) => (
        <input
          {...attributes}
          {...VERBATIM}
          {...(type ? { type } : isSecret ? SECRET : { type: "text" })}
          class={isCode ? "mono" : undefined}
          value={value}
          placeholder={placeholder}
          onInput={(event) => onChange(event.currentTarget.value)}
        />
      )}
    </Field>
  );
}

/** Unlike an `<input>`, it keeps line breaks. Enter still submits; Shift+Enter makes one. */
export function CodeField({
  value,
  onChange,
  ...field
}: Pick<TextFieldProps, "label" | "hint" | "problem" | "value" | "onChange">) {
  return (
    <Field {...field}>
      {(attributes) => (
        <textarea
          {...attributes}
          {...VERBATIM}
          class="mono"
          rows={Math.min(value.split("\n").length, 12)}
          value={value}
          onInput={(event) => onChange(event.currentTarget.value)}
          onKeyDown={(event) => {
            if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
            event.preventDefault();
            event.currentTarget.form?.requestSubmit();
          }}
        />
      )}
    </Field>
  );
}

interface SelectFieldProps<T> extends Omit<FieldProps, "children"> {
  value: T;
  options: readonly (readonly [T, string])[];
  onChange: (value: T) => void;
}

export function SelectField<T extends string>({
  value,
  options,
  onChange,
  ...field
}: SelectFieldProps<T>) {
  return (
    <Field {...field}>
      {(attributes) => (
        <select
          {...attributes}
          value={value}
          onChange={(event) => onChange(event.currentTarget.value as T)}
        >
          {options.map(([option, words]) => (
            <option key={option} value={option}>
              {words}
            </option>
          ))}
        </select>
      )}
    </Field>
  );
}

/** A text filter whose value is a parameter of the address, once the typing rests. */
export function QueryField({
  name,
  ...field
}: { name: string } & Omit<TextFieldProps, "value" | "onChange">) {
  const inAddress = usePlace().query.get(name) ?? "";
  const [typed, setTyped] = useState<string>();
  const cancel = useRef<() => void>(undefined);
  useLayoutEffect(() => () => cancel.current?.(), []);
  const onChange = (value: string) => {
    setTyped(value);
    cancel.current?.();
    cancel.current = setQuerySoon({ [name]: value }, 250, () => setTyped(undefined));
  };
  return <TextField {...field} value={typed ?? inAddress} onChange={onChange} />;
}

interface SwitchProps {
  label: string;
  hint: string;
  isOn: boolean;
  isDisabled?: boolean;
  onChange: (isOn: boolean) => void;
}

export function Switch({ label, hint, isOn, isDisabled, onChange }: SwitchProps) {
  const id = useId();
  return (
    <div class="switch">
      <input
        id={id}
        type="checkbox"
        role="switch"
        checked={isOn}
        disabled={isDisabled}
        aria-describedby={`${id}-note`}
        onChange={(event) => onChange(event.currentTarget.checked)}
      />
      <label for={id}>{label}</label>
      <p id={`${id}-note`} class="hint">
        {hint}
      </p>
    </div>
  );
}

export function Checkbox({ label, isOn, onChange }: Omit<SwitchProps, "hint" | "isDisabled">) {
  return (
    <label class="checkbox">
      <input
        type="checkbox"
        checked={isOn}
        onChange={(event) => onChange(event.currentTarget.checked)}
      />
      <bdi>{label}</bdi>
    </label>
  );
}

interface CheckboxesProps extends Omit<FieldProps, "children"> {
  options: readonly (readonly [string, string])[];
  chosen: readonly string[];
  onChange: (chosen: string[]) => void;
}

/** Any number of the options. `onChange` gets them in the options' order. */
export function Checkboxes({ label, hint, problem, options, chosen, onChange }: CheckboxesProps) {
  const id = useId();
  const note = problem ?? hint;
  const isChosen = new Set(chosen);
  const change = (changed: string, isOn: boolean) =>
    onChange(
      options.map(([one]) => one).filter((one) => (one === changed ? isOn : isChosen.has(one))),
    );
  return (
    <div
      class={problem ? "field invalid" : "field"}
      role="group"
      aria-labelledby={id}
      aria-describedby={note ? `${id}-note` : undefined}
    >
      <span id={id} class="label">
        {label}
      </span>
      <div class="checkboxes">
        {options.map(([option, words]) => (
          <Checkbox
            key={option}
            label={words}
            isOn={isChosen.has(option)}
            onChange={(isOn) => change(option, isOn)}
          />
        ))}
      </div>
      {note && (
        <p id={`${id}-note`} class={problem ? "hint bad" : "hint"}>
          {note}
        </p>
      )}
    </div>
  );
}

export function Segments<T extends string>({
  label,
  value,
  options,
  onChange,
}: SelectFieldProps<T>) {
  return (
    <div class="segments" role="group" aria-label={label}>
      {options.map(([option, words]) => (
        <button
          key={option}
          type="button"
          aria-pressed={option === value}
          onClick={() => onChange(option)}
        >
          {words}
        </button>
      ))}
    </div>
  );
}
