import { useLayoutEffect, useState } from "preact/hooks";
import { api } from "../../api/client";
import { useReloadOn } from "../../api/events";
import { refreshPendingKeys } from "../../api/pendingKeys";
import { ONCE, usePages, useQuery } from "../../api/queries";
import { useUser } from "../../api/session";
import type { Key, KeyChangeReport, KeyState, Permissions } from "../../api/types";
import { FLEET_TAGS, KEY_STATES } from "../../lib/fleet";
import { news } from "../../lib/news";
import { oneOf, setQuery, usePlace } from "../../lib/router";
import { plural } from "../../lib/text";
import { Confirm } from "../../ui/Dialog";
import { QueryField, Segments } from "../../ui/Fields";
import { Empty, Loading, Page, Prose } from "../../ui/Page";
import { Table } from "../../ui/Table";
import { MasterField, MasterFilter, minionPage, useMasterFilter } from "../masters/choice";
import { useMasterColumn, Warnings } from "../masters/parts";
import { AcceptMany } from "./AcceptMany";
import { Fingerprint } from "./fingerprints";

interface Change {
  verb: string;
  done: string;
  needs: keyof Permissions;
  from: KeyState[];
  effect: (from: KeyState) => string;
  /** Sends the state and fingerprint that were shown, so that a key changed meanwhile is refused. */
  apply: (key: Key, masters?: string[]) => Promise<Partial<KeyChangeReport> | undefined>;
}

const ROTATION = " The master may rotate its AES key, and every minion then signs in again.";

const CHANGES: Change[] = [
  {
    verb: "Accept",
    done: "accepted",
    needs: "accept_keys",
    from: ["pending", "rejected"],
    effect: () =>
      "Whoever holds this minion key will get the minion's jobs and pillar. Check that `salt-call --local key.finger` on the minion prints the same fingerprint.",
    apply: ({ id, state, fingerprint }, masters) =>
      api.post("/keys/{id}/accept", { path: { id }, body: { state, fingerprint, masters } }),
  },
  {
    verb: "Reject",
    done: "rejected",
    needs: "reject_keys",
    from: ["pending", "accepted"],
    effect: (from) =>
      "The minion gets no jobs, and its `salt-minion` process exits when it next signs in. To undo that, accept the minion key and start the minion again." +
      (from === "accepted" ? ROTATION : ""),
    apply: ({ id, state, fingerprint }, masters) =>
      api.post("/keys/{id}/reject", { path: { id }, body: { state, fingerprint, masters } }),
  },
  {
    verb: "Delete",
    done: "deleted",
    needs: "delete_keys",
    from: KEY_STATES,
    effect: () =>
      "The host with this minion key gets no jobs. If its minion is running, it will offer the key again. Other minion keys with the same id are kept." +
      ROTATION,
    apply: ({ id, state, fingerprint }, masters) =>
      api.delete("/keys/{id}", {
        path: { id },
        query: { state, fingerprint, masters },
      }),
  },
];

export function Keys() {
  const state = oneOf(KEY_STATES, usePlace().query.get("state"));
  return state ? <KeyList state={state} /> : <FirstState />;
}

/** Goes to the pending keys if there are any. The state is then in the address, and a reload keeps it. */
function FirstState() {
  const query = { ...useMasterFilter(), state: "pending" as const, limit: 1 };
  const { data, error } = useQuery(query, (signal) => api.get("/keys", { query, signal }), ONCE);
  useLayoutEffect(() => {
    if (data ?? error) setQuery({ state: data?.items.length ? "pending" : "accepted" });
  }, [data, error]);
  return <Loading />;
}

function KeyList({ state }: { state: KeyState }) {
  const user = useUser();
  const search = usePlace().query.get("search")?.trim();
  const scope = useMasterFilter();
  const masterColumn = useMasterColumn(({ masters }: Key) => masters);
  const keys = usePages([state, search, scope], (cursor, signal) =>
    api.get("/keys", { query: { ...scope, state, search, cursor, limit: 50 }, signal }),
  );
  const reload = () => {
    keys.reload();
    refreshPendingKeys(user);
  };
  useReloadOn(FLEET_TAGS, reload);
  const [asked, setAsked] = useState<{ key: Key; change: Change; masters?: string[] }>();
  // Where the last change did not reach. It stays until the next one is begun.
  const [warnings, setWarnings] = useState<string[] | null>();
  const [isAcceptingMany, setAcceptingMany] = useState(false);
  const mayAcceptMany = user.may.accept_keys && state === "pending" && Boolean(keys.data?.length);

  const buttons = (key: Key) =>
    CHANGES.filter(({ needs, from }) => user.may[needs] && from.includes(key.state)).map(
      (change) => (
        <button
          key={change.verb}
          class="button small"
          aria-label={`${change.verb} ${key.id}`}
          onClick={() => {
            setWarnings(null);
            setAsked({ key, change, masters: key.masters ?? undefined });
          }}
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
      <Warnings of={{ warnings }} />
      <Warnings of={keys} />
      <div class="card">
        <div class="toolbar">
          <Segments
            label="State"
            value={state}
            options={KEY_STATES.map((one) => [one, one] as const)}
            onChange={(to) => setQuery({ state: to })}
          />
          <QueryField name="search" label="Search by id or fingerprint" />
          <MasterFilter />
          <span class="muted" aria-live="polite">
            {search && keys.total !== undefined && `Found ${plural(keys.total, "minion key")}`}
          </span>
          {state === "denied" && (
            <span class="muted">
              The master denies a minion key if it already has a different one for that id.
            </span>
          )}
        </div>
        <Table
          label="minion keys"
          list={keys}
          id={(key) => `${key.state} ${key.fingerprint} ${key.id}`}
          columns={[
            {
              name: "Minion",
              kind: "main",
              cell: ({ id, masters }) => <a href={minionPage(id, masters)}>{id}</a>,
            },
            ...masterColumn,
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
          empty={
            <Empty
              icon="key"
              title={`No ${state} minion keys${search ? " match this search" : ""}`}
            />
          }
        />
      </div>
      {isAcceptingMany && (
        <AcceptMany
          shown={keys.data ?? []}
          onChange={reload}
          onWarnings={setWarnings}
          onClose={() => setAcceptingMany(false)}
        />
      )}
      {asked && (
        <Confirm
          title={`${asked.change.verb} the minion key of ${asked.key.id}?`}
          verb={`${asked.change.verb} key`}
          isDanger={asked.change.needs !== "accept_keys"}
          isBlocked={asked.masters?.length === 0}
          onClose={() => setAsked(undefined)}
          action={async () => {
            const answer = await asked.change.apply(asked.key, asked.masters).finally(reload);
            const changed = answer?.masters?.filter(({ outcome }) => outcome === "changed");
            const where = changed ? ` on ${changed.map(({ name }) => name).join(", ")}` : "";
            news.set(`The minion key of ${asked.key.id} was ${asked.change.done}${where}.`);
            setWarnings(answer?.warnings);
          }}
        >
          <pre class="boxed">
            <Fingerprint of={asked.key.fingerprint} />
          </pre>
          <p>
            <Prose text={asked.change.effect(asked.key.state)} />
          </p>
          <MasterField
            among={asked.key.masters ?? []}
            kind="minion"
            hint="The minion key is changed only on the ticked masters."
            chosen={asked.masters}
            onChange={(masters) => setAsked({ ...asked, masters })}
          />
        </Confirm>
      )}
    </Page>
  );
}
