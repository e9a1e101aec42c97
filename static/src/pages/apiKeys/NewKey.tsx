/** The form for an API key, with what its rules would allow. */

import { useState } from "preact/hooks";
import { api } from "../../api/client";
import { ONCE, useQuery } from "../../api/queries";
import type { NewApiKey, RuleGrant } from "../../api/types";
import { useDebounced } from "../../lib/hooks";
import { isRecord } from "../../lib/json";
import { number, plural, sentence } from "../../lib/text";
import { Confirm } from "../../ui/Dialog";
import { CodeField, SelectField, TextField } from "../../ui/Fields";
import { Mark } from "../../ui/Status";
import { Warnings } from "../masters/parts";

const DAY_SECONDS = 86_400;
const LIFETIMES = [
  ["1", "1 day"],
  ["7", "7 days"],
  ["30", "30 days"],
  ["90", "90 days"],
  ["365", "1 year"],
] as const;

interface NewKeyProps {
  onCreated: (key: NewApiKey) => void;
  onClose: () => void;
}

export function NewKey({ onCreated, onClose }: NewKeyProps) {
  const [name, setName] = useState("");
  const [days, setDays] = useState<(typeof LIFETIMES)[number][0]>("90");
  const [text, setText] = useState("");
  const settled = useDebounced(text, 250);
  const load = async (signal: AbortSignal) =>
    settled.trim()
      ? api.post("/api-keys/preview", { body: { rules_yaml: settled }, signal })
      : null;
  const { data: preview, error, isStale } = useQuery(settled, load, ONCE);
  const isPreviewed = !isStale && settled === text && !error;
  const body = {
    name: name.trim(),
    expires_in_seconds: Number(days) * DAY_SECONDS,
    rules: preview?.rules,
  };
  return (
    <Confirm
      title="New API key"
      verb="Create the API key"
      isBlocked={!body.name || !isPreviewed}
      action={() => api.post("/api-keys", { body }).then(onCreated)}
      onClose={onClose}
    >
      <div class="field-row target">
        <TextField label="Name" value={name} placeholder="deploy" onChange={setName} />
        <SelectField label="Expires in" value={days} options={LIFETIMES} onChange={setDays} />
      </div>
      <CodeField
        label="Rules"
        value={text}
        hint={
          <>
            A list in YAML or JSON, as in <code>external_auth</code>:{" "}
            <code>{"[{web*: [state.apply]}]"}</code>
          </>
        }
        problem={error && sentence(error.message)}
        onChange={setText}
      />
      {!error && (
        <section class="sent" aria-label="What the API key may do" aria-busy={!isPreviewed}>
          <p class="hint">This API key may</p>
          {!preview && <p>Do everything that you may do.</p>}
          {preview?.grants.length === 0 && <p>Run nothing.</p>}
          <ul class="stack">
            {preview?.grants.map((grant) => (
              <Grant grant={grant} />
            ))}
          </ul>
        </section>
      )}
      <Warnings of={preview} />
    </Confirm>
  );
}

const textOf = (rule: unknown) => (typeof rule === "string" ? rule : JSON.stringify(rule));

function Allowance({ rule }: { rule: unknown }) {
  const [scope, functions] = (isRecord(rule) && Object.entries(rule)[0]) || [textOf(rule)];
  const names = <code>{[functions ?? scope].flat().map(textOf).join(", ")}</code>;
  if (functions === undefined)
    return scope.startsWith("@") ? <p>Use {names}</p> : <p>Run {names} on every minion</p>;
  return (
    <p>
      Run {names} {scope.startsWith("@") ? "of" : "on"} <code>{scope}</code>
    </p>
  );
}

function Grant({ grant: { rule, allows, minion_count: count, minions } }: { grant: RuleGrant }) {
  if (allows.length === 0) {
    return (
      <li>
        <Mark tone="warn" icon="alert">
          <span>
            <code>{textOf(rule)}</code> grants nothing, since your own rules do not allow it.
          </span>
        </Mark>
      </li>
    );
  }
  const unnamed = (count ?? 0) - minions.length;
  return (
    <li>
      {allows.map((one) => (
        <Allowance rule={one} />
      ))}
      {count !== null && (
        <p class="hint">
          Now {plural(count, "minion")}
          {minions.length > 0 && `: ${minions.join(", ")}`}
          {unnamed > 0 && ` and ${number(unnamed)} more`}
        </p>
      )}
    </li>
  );
}
