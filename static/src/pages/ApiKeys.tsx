import { useState } from "preact/hooks";
import { api } from "../api/client";
import { usePages } from "../api/queries";
import { useUser } from "../api/session";
import type { ApiKey } from "../api/types";
import { parseJson } from "../lib/json";
import { clip } from "../lib/text";
import { Confirm } from "../ui/Dialog";
import { SelectField, TextField } from "../ui/Fields";
import { Icon } from "../ui/Icon";
import { Card, Empty, Page } from "../ui/Page";
import { Mark } from "../ui/Status";
import { Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { CopyButton } from "../ui/Value";

const DAY_SECONDS = 86_400;
const LIFETIMES = [
  ["1", "1 day"],
  ["7", "7 days"],
  ["30", "30 days"],
  ["90", "90 days"],
  ["365", "1 year"],
] as const;

type NewKey = ApiKey & { token: string };

export function ApiKeys() {
  const user = useUser();
  const keys = usePages("keys", (cursor, signal) =>
    api.get("/api-keys", { query: { cursor, limit: 50 }, signal }),
  );
  const [isCreating, setCreating] = useState(false);
  const [created, setCreated] = useState<NewKey>();
  const [doomed, setDoomed] = useState<ApiKey>();
  const owner = { name: "Owner", cell: (key: ApiKey) => `${key.user} (${key.eauth})` };
  return (
    <Page
      title="API keys"
      actions={
        <button class="button primary" onClick={() => setCreating(true)}>
          <Icon name="plus" />
          New key
        </button>
      }
    >
      {created && (
        <Card title={`The new key ${created.name}`} actions={<CopyButton elementId="token" />}>
          <div class="card-body stack">
            <pre id="token" class="boxed">
              {created.token}
            </pre>
            <p role="status">
              Copy it now: it is shown only once. Send it as <code>Authorization: Bearer</code>.
            </p>
          </div>
        </Card>
      )}
      <div class="card">
        <Table
          label="API keys"
          list={keys}
          id={({ id }) => id}
          columns={[
            { name: "Name", kind: "main", cell: ({ name }) => <strong>{name}</strong> },
            ...(user.full_rights ? [owner] : []),
            { name: "May do", cell: ({ rules }) => <Rules rules={rules} /> },
            { name: "Created", cell: ({ created_at }) => <Time at={created_at} /> },
            { name: "Last used", cell: ({ last_used_at }) => <Time at={last_used_at} /> },
            { name: "Expires", cell: ({ expires_at }) => <Expiry at={expires_at} /> },
            {
              name: "Actions",
              kind: "end",
              cell: (key) => (
                <button
                  class="button small"
                  aria-label={`Revoke ${key.name}`}
                  onClick={() => setDoomed(key)}
                >
                  Revoke
                </button>
              ),
            },
          ]}
          empty={
            <Empty icon="code" title="No API keys yet">
              A key lets a script act in your name, with your rights or fewer.
            </Empty>
          }
        />
      </div>
      {isCreating && (
        <Create
          onCreated={(key) => {
            setCreated(key);
            keys.reload();
          }}
          onClose={() => setCreating(false)}
        />
      )}
      {doomed && (
        <Confirm
          title={`Revoke the key ${doomed.name}?`}
          verb="Revoke the key"
          isDanger
          onClose={() => setDoomed(undefined)}
          action={async () => {
            await api.delete("/api-keys/{id}", { path: { id: doomed.id } }).finally(keys.reload);
            if (created?.id === doomed.id) setCreated(undefined);
          }}
        >
          <p>
            Whatever acts as <strong>{doomed.user}</strong> with this key stops working at once, and
            so do the keys and logins that were made with it. This cannot be undone.
          </p>
          <p>
            Last used: <Time at={doomed.last_used_at} />
          </p>
        </Confirm>
      )}
    </Page>
  );
}

function Rules({ rules }: Pick<ApiKey, "rules">) {
  if (!rules) return <span class="muted">all that its owner may</span>;
  const text = JSON.stringify(rules);
  return <code title={text}>{clip(text, 120)}</code>;
}

function Expiry({ at }: { at: string }) {
  if (Date.parse(at) > Date.now()) return <Time at={at} />;
  return (
    <Mark tone="warn" icon="alert">
      expired
    </Mark>
  );
}

/** Undefined for no rules, and null for text that is not a list. */
function readRules(text: string): unknown[] | undefined | null {
  if (!text.trim()) return undefined;
  try {
    const rules = parseJson(text);
    return Array.isArray(rules) ? rules : null;
  } catch {
    return null;
  }
}

function Create({ onCreated, onClose }: { onCreated: (key: NewKey) => void; onClose: () => void }) {
  const [name, setName] = useState("");
  const [days, setDays] = useState<(typeof LIFETIMES)[number][0]>("90");
  const [rulesText, setRulesText] = useState("");
  const rules = readRules(rulesText);
  const body = { name: name.trim(), expires_in_seconds: Number(days) * DAY_SECONDS, rules };
  return (
    <Confirm
      title="New API key"
      verb="Create the key"
      isBlocked={!body.name || rules === null}
      action={() => api.post("/api-keys", { body }).then(onCreated)}
      onClose={onClose}
    >
      <div class="field-row target">
        <TextField label="Name" value={name} placeholder="deploy" onChange={setName} />
        <SelectField label="Expires in" value={days} options={LIFETIMES} onChange={setDays} />
      </div>
      <TextField
        label="Rules"
        isCode
        value={rulesText}
        placeholder={'[{"web*": ["state.apply"]}]'}
        hint="A JSON list, as in external_auth. Without one, the key may do all that you may."
        problem={rules === null ? "This is not a JSON list." : undefined}
        onChange={setRulesText}
      />
    </Confirm>
  );
}
