import { useState } from "preact/hooks";
import { api } from "../api/client";
import { useReloadOn } from "../api/events";
import { pendingKeys, refreshPendingKeys } from "../api/pendingKeys";
import { usePages } from "../api/queries";
import { useUser } from "../api/session";
import type { Key, KeyState, Permissions } from "../api/types";
import { FLEET_TAGS, KEY_STATES } from "../lib/fleet";
import { href, oneOf, setQuery, usePlace } from "../lib/router";
import { Confirm } from "../ui/Dialog";
import { Segments } from "../ui/Fields";
import { Empty, Notice, Page } from "../ui/Page";
import { Table } from "../ui/Table";

interface Change {
  verb: string;
  done: string;
  needs: keyof Permissions;
  from: KeyState[];
  effect: string;
  /** Sends the state and fingerprint that were shown, so that a key changed meanwhile is refused. */
  apply: (key: Key) => Promise<unknown>;
}

const CHANGES: Change[] = [
  {
    verb: "Accept",
    done: "accepted",
    needs: "accept_keys",
    from: ["pending", "rejected"],
    effect:
      "Whoever holds this key will get this minion's jobs and pillar. Check that `salt-call --local key.finger` on the minion prints the same fingerprint.",
    apply: ({ id, state, fingerprint }) =>
      api.post("/keys/{id}/accept", { path: { id }, body: { state, fingerprint } }),
  },
  {
    verb: "Reject",
    done: "rejected",
    needs: "reject_keys",
    from: ["pending", "accepted"],
    effect:
      "This one minion will get no jobs until its key is accepted. The master may rotate its AES key, and every minion then signs in again.",
    apply: ({ id, state, fingerprint }) =>
      api.post("/keys/{id}/reject", { path: { id }, body: { state, fingerprint } }),
  },
  {
    verb: "Delete",
    done: "deleted",
    needs: "delete_keys",
    from: ["accepted", "rejected", "denied"],
    effect:
      "Whoever holds this key gets no jobs, and can offer it again. Any other key under this id stays. The master may rotate its AES key, and every minion then signs in again.",
    apply: ({ id, state, fingerprint }) =>
      api.delete("/keys/{id}", { path: { id }, query: { state, fingerprint } }),
  },
];

/** A fingerprint breaks only after each eighth byte, so that its rows can be compared. */
const inEights = (fingerprint: string) =>
  fingerprint.match(/.{1,24}/g)?.map((part) => <span class="fingerprint">{part}</span>);

export function Keys() {
  const user = useUser();
  const [firstState] = useState<KeyState>(pendingKeys.value ? "pending" : "accepted");
  const state = oneOf(KEY_STATES, usePlace().query.get("state")) ?? firstState;
  const keys = usePages(state, (cursor, signal) =>
    api.get("/keys", { query: { state, cursor, limit: 50 }, signal }),
  );
  const reload = () => {
    keys.reload();
    refreshPendingKeys(user);
  };
  useReloadOn(FLEET_TAGS, reload);
  const [asked, setAsked] = useState<{ key: Key; change: Change }>();
  const [news, setNews] = useState<string>();

  const buttons = (key: Key) =>
    CHANGES.filter(({ needs, from }) => user.may[needs] && from.includes(key.state)).map(
      (change) => (
        <button
          key={change.verb}
          class="button small"
          aria-label={`${change.verb} ${key.id}`}
          onClick={() => setAsked({ key, change })}
        >
          {change.verb}
        </button>
      ),
    );
  return (
    <Page title="Minion keys">
      {news && <Notice tone="good">{news}</Notice>}
      <div class="card">
        <div class="toolbar">
          <Segments
            label="State"
            value={state}
            options={KEY_STATES.map((one) => [one, one] as const)}
            onChange={(to) => setQuery({ state: to })}
          />
          {state === "denied" && (
            <span class="muted">
              A denied key was offered under an id that already has another.
            </span>
          )}
        </div>
        <Table
          label="keys"
          list={keys}
          id={(key) => `${key.state} ${key.id}`}
          columns={[
            {
              name: "Minion",
              kind: "main",
              cell: ({ id }) => <a href={href(["minions", id])}>{id}</a>,
            },
            {
              name: "Fingerprint",
              cell: ({ fingerprint }) => <code class="muted">{inEights(fingerprint)}</code>,
            },
            { name: "Actions", kind: "end", cell: buttons },
          ]}
          empty={<Empty icon="key" title={`No ${state} keys`} />}
        />
      </div>
      {asked && (
        <Confirm
          title={`${asked.change.verb} the key of ${asked.key.id}?`}
          verb={`${asked.change.verb} key`}
          isDanger={asked.change.needs !== "accept_keys"}
          onClose={() => setAsked(undefined)}
          action={async () => {
            await asked.change.apply(asked.key).finally(reload);
            setNews(`The key of ${asked.key.id} was ${asked.change.done}.`);
          }}
        >
          <pre class="boxed">{inEights(asked.key.fingerprint)}</pre>
          <p>
            {asked.change.effect
              .split("`")
              .map((part, at) => (at % 2 ? <code>{part}</code> : part))}
          </p>
        </Confirm>
      )}
    </Page>
  );
}
