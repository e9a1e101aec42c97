import { useLayoutEffect, useState } from "preact/hooks";
import { api } from "../../api/client";
import { useReloadOn } from "../../api/events";
import { refreshPendingKeys } from "../../api/pendingKeys";
import { ONCE, usePages, useQuery } from "../../api/queries";
import { useUser } from "../../api/session";
import type { Key, KeyState, Permissions } from "../../api/types";
import { FLEET_TAGS, KEY_STATES } from "../../lib/fleet";
import { news } from "../../lib/news";
import { href, oneOf, setQuery, usePlace } from "../../lib/router";
import { plural } from "../../lib/text";
import { Confirm } from "../../ui/Dialog";
import { QueryField, Segments } from "../../ui/Fields";
import { Empty, Loading, Page, Prose } from "../../ui/Page";
import { Table } from "../../ui/Table";
import { AcceptMany } from "./AcceptMany";
import { Fingerprint } from "./fingerprints";

interface Change {
  verb: string;
  done: string;
  needs: keyof Permissions;
  from: KeyState[];
  effect: (from: KeyState) => string;
  /** Sends the state and fingerprint that were shown, so that a key changed meanwhile is refused. */
  apply: (key: Key) => Promise<unknown>;
}

const ROTATION = " The master may rotate its AES key, and every minion then signs in again.";

const CHANGES: Change[] = [
  {
    verb: "Accept",
    done: "accepted",
    needs: "accept_keys",
    from: ["pending", "rejected"],
    effect: () =>
      "Whoever holds this key will get this minion's jobs and pillar. Check that `salt-call --local key.finger` on the minion prints the same fingerprint.",
    apply: ({ id, state, fingerprint }) =>
      api.post("/keys/{id}/accept", { path: { id }, body: { state, fingerprint } }),
  },
  {
    verb: "Reject",
    done: "rejected",
    needs: "reject_keys",
    from: ["pending", "accepted"],
    effect: (from) =>
      "The minion gets no jobs, and its `salt-minion` process exits when it next signs in. To undo that, accept the key and start the minion again." +
      (from === "accepted" ? ROTATION : ""),
    apply: ({ id, state, fingerprint }) =>
      api.post("/keys/{id}/reject", { path: { id }, body: { state, fingerprint } }),
  },
  {
    verb: "Delete",
    done: "deleted",
    needs: "delete_keys",
    from: KEY_STATES,
    effect: () =>
      "Whoever holds this key gets no jobs, and can offer it again: a minion that is running will. Any other key under this id stays." +
      ROTATION,
    apply: ({ id, state, fingerprint }) =>
      api.delete("/keys/{id}", { path: { id }, query: { state, fingerprint } }),
  },
];

export function Keys() {
  const state = oneOf(KEY_STATES, usePlace().query.get("state"));
  return state ? <KeyList state={state} /> : <FirstState />;
}

/** Goes to the pending keys if there are any. The state is then in the address, and a reload keeps it. */
function FirstState() {
  const query = { state: "pending" as const, limit: 1 };
  const { data, error } = useQuery(query, (signal) => api.get("/keys", { query, signal }), ONCE);
  useLayoutEffect(() => {
    if (data ?? error) setQuery({ state: data?.items.length ? "pending" : "accepted" });
  }, [data, error]);
  return <Loading />;
}

function KeyList({ state }: { state: KeyState }) {
  const user = useUser();
  const search = usePlace().query.get("search")?.trim();
  const keys = usePages([state, search], (cursor, signal) =>
    api.get("/keys", { query: { state, search, cursor, limit: 50 }, signal }),
  );
  const reload = () => {
    keys.reload();
    refreshPendingKeys(user);
  };
  useReloadOn(FLEET_TAGS, reload);
  const [asked, setAsked] = useState<{ key: Key; change: Change }>();
  const [isAcceptingMany, setAcceptingMany] = useState(false);
  const mayAcceptMany = user.may.accept_keys && state === "pending" && Boolean(keys.data?.length);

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
    <Page
      title="Minion keys"
      actions={
        mayAcceptMany && (
          <button class="button" onClick={() => setAcceptingMany(true)}>
            Accept many…
          </button>
        )
      }
    >
      <div class="card">
        <div class="toolbar">
          <Segments
            label="State"
            value={state}
            options={KEY_STATES.map((one) => [one, one] as const)}
            onChange={(to) => setQuery({ state: to })}
          />
          <QueryField name="search" label="Search by id or fingerprint" />
          <span class="muted" aria-live="polite">
            {search && keys.total !== undefined && `Found ${plural(keys.total, "key")}`}
          </span>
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
              cell: ({ fingerprint }) => (
                <code class="muted">
                  <Fingerprint of={fingerprint} />
                </code>
              ),
            },
            { name: "Actions", kind: "end", cell: buttons },
          ]}
          empty={<Empty icon="key" title={`No ${state} keys${search ? " fit this search" : ""}`} />}
        />
      </div>
      {isAcceptingMany && (
        <AcceptMany
          shown={keys.data ?? []}
          onChange={reload}
          onClose={() => setAcceptingMany(false)}
        />
      )}
      {asked && (
        <Confirm
          title={`${asked.change.verb} the key of ${asked.key.id}?`}
          verb={`${asked.change.verb} key`}
          isDanger={asked.change.needs !== "accept_keys"}
          onClose={() => setAsked(undefined)}
          action={async () => {
            await asked.change.apply(asked.key).finally(reload);
            news.set(`The key of ${asked.key.id} was ${asked.change.done}.`);
          }}
        >
          <pre class="boxed">
            <Fingerprint of={asked.key.fingerprint} />
          </pre>
          <p>
            <Prose text={asked.change.effect(asked.key.state)} />
          </p>
        </Confirm>
      )}
    </Page>
  );
}
