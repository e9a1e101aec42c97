import { useState } from "preact/hooks";
import { api } from "../../api/client";
import { usePages } from "../../api/queries";
import { useUser } from "../../api/session";
import type { ApiKey, NewApiKey } from "../../api/types";
import { news } from "../../lib/news";
import { href } from "../../lib/router";
import { clip } from "../../lib/text";
import { Confirm } from "../../ui/Dialog";
import { Icon } from "../../ui/Icon";
import { Card, Empty, Page } from "../../ui/Page";
import { Mark } from "../../ui/Status";
import { Table } from "../../ui/Table";
import { Time } from "../../ui/Time";
import { CopyButton } from "../../ui/Value";
import { NewKey } from "./NewKey";

export function ApiKeys() {
  const user = useUser();
  const keys = usePages("keys", (cursor, signal) =>
    api.get("/api-keys", { query: { cursor, limit: 50 }, signal }),
  );
  const [isCreating, setCreating] = useState(false);
  const [created, setCreated] = useState<NewApiKey>();
  const [doomed, setDoomed] = useState<ApiKey>();
  const owner = { name: "Owner", cell: (key: ApiKey) => `${key.user} (${key.eauth})` };
  return (
    <Page
      title="API keys"
      actions={
        <button class="button primary" onClick={() => setCreating(true)}>
          <Icon name="plus" />
          New API key
        </button>
      }
    >
      {created && (
        <Card title={`The new API key ${created.name}`} actions={<CopyButton elementId="token" />}>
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
            {
              name: "Id",
              cell: ({ id }) =>
                user.full_rights ? (
                  <a
                    href={href(["audit"], { api_key: id })}
                    title="Show the audit records of this API key"
                  >
                    <code class="whole">{id}</code>
                  </a>
                ) : (
                  <code class="whole">{id}</code>
                ),
            },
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
                  onClick={() => {
                    setDoomed(key);
                    keys.reload();
                  }}
                >
                  Revoke
                </button>
              ),
            },
          ]}
          empty={
            <Empty icon="code" title="No API keys yet">
              An API key lets a script act in your name, with your rights or fewer.
            </Empty>
          }
        />
      </div>
      {isCreating && (
        <NewKey
          onCreated={(key) => {
            setCreated(key);
            keys.reload();
          }}
          onClose={() => setCreating(false)}
        />
      )}
      {doomed && (
        <Confirm
          title={`Revoke the API key ${doomed.name}?`}
          verb="Revoke the API key"
          isDanger
          onClose={() => setDoomed(undefined)}
          action={async () => {
            await api.delete("/api-keys/{id}", { path: { id: doomed.id } }).finally(keys.reload);
            if (created?.id === doomed.id) setCreated(undefined);
            news.set(`The API key ${doomed.name} was revoked.`);
          }}
        >
          <p>
            This API key of <strong>{doomed.user}</strong> stops working at once, and so do the API
            keys and logins that were made with it. This cannot be undone.
          </p>
          <p>
            Last used:{" "}
            <Time at={(keys.data?.find(({ id }) => id === doomed.id) ?? doomed).last_used_at} />
          </p>
        </Confirm>
      )}
    </Page>
  );
}

function Rules({ rules }: Pick<ApiKey, "rules">) {
  if (!rules) return <span class="muted">everything its owner may do</span>;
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
