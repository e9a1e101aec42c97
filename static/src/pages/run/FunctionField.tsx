import { useEffect, useId, useState } from "preact/hooks";
import { api } from "../../api/client";
import { ONCE, useQuery } from "../../api/queries";
import type { JobKind } from "../../api/types";
import { useDebounced } from "../../lib/hooks";
import { literalGlob } from "../../lib/targets";
import { Field, VERBATIM } from "../../ui/Fields";

const EXAMPLES = { minion: "state.apply", runner: "manage.status", wheel: "key.finger" };

async function suggest(kind: JobKind, typed: string, signal: AbortSignal) {
  const named = async (name: string) =>
    (await api.get("/functions", { query: { kind, name, limit: 40 }, signal })).items;
  const glob = literalGlob(typed.slice(0, 60));
  const starting = await named(`${glob}*`);
  return starting.length > 0 ? starting : named(`*${glob}*`);
}

/** Suggests names as they are typed, and takes any other too: a minion may have modules of its own. */
export function FunctionField({
  label = "Function",
  example,
  kind,
  value,
  onChange,
}: {
  label?: string;
  example?: string;
  kind: JobKind;
  value: string;
  onChange: (value: string) => void;
}) {
  const listId = useId();
  const [isOpen, setOpen] = useState(false);
  const [activeName, setActiveName] = useState<string>();
  const typed = useDebounced(value.trim(), 120);
  const { data } = useQuery([kind, typed], (signal) => suggest(kind, typed, signal), ONCE);
  const options = isOpen
    ? (data ?? []).filter(({ name, runnable }) => runnable && name.includes(value.trim()))
    : [];
  const isShown = options.length > 0 && !(options.length === 1 && options[0]?.name === value);
  const active = isShown ? options.findIndex(({ name }) => name === activeName) : -1;
  useEffect(
    () => document.getElementById(`${listId}-${active}`)?.scrollIntoView({ block: "nearest" }),
    [listId, active],
  );

  const change = (name: string, keepsOpen: boolean) => {
    onChange(name);
    setOpen(keepsOpen);
    setActiveName(undefined);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const chosen = options[active];
    if (step) {
      setOpen(true);
      setActiveName(
        options.at(active < 0 && step < 0 ? -1 : (active + step) % options.length)?.name,
      );
    } else if (event.key === "Enter" && chosen) change(chosen.name, false);
    else if (event.key === "Escape" && isShown) setOpen(false);
    else return;
    event.preventDefault();
  };
  return (
    <Field label={label}>
      {(attributes) => (
        <div class="combo">
          <input
            {...attributes}
            {...VERBATIM}
            class="mono"
            role="combobox"
            aria-autocomplete="list"
            aria-expanded={isShown}
            aria-controls={listId}
            aria-activedescendant={active < 0 ? undefined : `${listId}-${active}`}
            placeholder={example ?? EXAMPLES[kind]}
            value={value}
            onInput={(event) => change(event.currentTarget.value, true)}
            onClick={() => setOpen(true)}
            onBlur={() => setOpen(false)}
            onKeyDown={onKeyDown}
          />
          <ul
            id={listId}
            role="listbox"
            aria-label="Suggestions"
            tabIndex={-1}
            hidden={!isShown}
            onMouseDown={(event) => event.preventDefault()}
          >
            {options.map(({ name, summary }, at) => (
              <li
                key={name}
                id={`${listId}-${at}`}
                role="option"
                aria-selected={at === active}
                onClick={() => change(name, false)}
              >
                <code>{name}</code>
                <span class="muted">{summary}</span>
              </li>
            ))}
          </ul>
        </div>
      )}
    </Field>
  );
}
