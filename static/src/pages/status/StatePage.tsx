/** One state across the fleet: where it started, and its minions by message. */

import { useState } from "preact/hooks";
import { api, asApiError } from "../../api/client";
import { useQuery } from "../../api/queries";
import type { FleetStateDetail, StateMessage } from "../../api/types";
import { href } from "../../lib/router";
import { clip, number, plural, sum } from "../../lib/text";
import { Await, Empty, Facts, Page } from "../../ui/Page";
import { Rows } from "../../ui/Rows";
import { Some } from "../../ui/Some";
import { Time } from "../../ui/Time";
import { Value } from "../../ui/Value";
import { useMasterQuery } from "../masters/choice";
import { Warnings } from "../masters/parts";
import { NO_COMMENT, StateMarks, titleOf } from "./label";
import { RunActions } from "./RunActions";
import { useScope } from "./scope";

const FIRST_MESSAGES = 12;
const MOST_NAMED = 6;

export function StatePage({ stateKey: key }: { stateKey: string }) {
  const { search, scope } = useScope();
  const found = useQuery([key, scope], (signal) =>
    api
      .get("/status/states/{key}", { path: { key }, query: scope, signal })
      .catch((error: unknown) => {
        // A state that has been mended meanwhile must leave the page.
        if (asApiError(error).status === 404) return null;
        throw error;
      }),
  );
  const state = found.data;
  const { masters } = useMasterQuery();
  return (
    <Page
      title={state ? clip(titleOf(state), 80) : "State"}
      parent={["Status", "status"]}
      badge={state && <StateMarks state={state} />}
      actions={state && state.messages.length > 1 && <AllMinions state={state} />}
    >
      {search && (
        <p class="muted">
          Only on the minions that match <code>{search}</code>.{" "}
          <a href={href(["status", key])}>Show all</a>
        </p>
      )}
      {masters && (
        <p class="muted">
          Only on the minions of <code>{masters}</code>.{" "}
          <a href={href(["status", key], { search })}>Show all masters</a>
        </p>
      )}
      <Warnings of={state} />
      <Await query={found}>
        {(state) =>
          state ? (
            <Detail state={state} />
          ) : (
            <div class="card">
              <Empty
                icon="checked"
                title="This state no longer fails or drifts on any minion that you may see"
              >
                <a href={href(["status"])}>Go to the status</a>
              </Empty>
            </div>
          )
        }
      </Await>
    </Page>
  );
}

function AllMinions({ state: { messages, minions } }: { state: FleetStateDetail }) {
  const [commonest] = messages;
  const first = commonest?.minions[0];
  if (!commonest || first === undefined) return null;
  return (
    <RunActions jid={commonest.jid} minions={[first, ...minions.filter((id) => id !== first)]} />
  );
}

function Detail({ state }: { state: FleetStateDetail }) {
  const { minion, jid, last_good_jid: goodJid, last_good_at: goodAt } = state.first;
  const code = (text: string | null) => (text ? <code>{clip(text, 200)}</code> : null);
  const since = <Time at={state.since} isExact />;
  const others = state.count - sum(state.messages.map(({ minions }) => minions.length));
  return (
    <div class="stack">
      <Facts
        facts={{
          Function: code(state.function),
          Name: code(state.name),
          SLS: code(state.sls),
          Minions: number(state.count),
          "First on": <a href={href(["minions", minion])}>{minion}</a>,
          Since: jid ? <a href={href(["jobs", jid], { minion })}>{since}</a> : since,
          "Last good run there": goodJid && (
            <a href={href(["jobs", goodJid], { minion })}>
              <Time at={goodAt} isExact />
            </a>
          ),
        }}
      />
      <h2>By message</h2>
      <Some items={state.messages} step={FIRST_MESSAGES} noun="message">
        {(message) => <Message key={JSON.stringify(message.comment)} message={message} />}
      </Some>
      {others > 0 && <p class="muted">{plural(others, "more minion")} had other messages.</p>}
    </div>
  );
}

function Message({ message: { comment, minions, since, jid } }: { message: StateMessage }) {
  const [isListed, setListed] = useState(false);
  return (
    <section
      class="card group"
      aria-label={`${minions[0] ?? ""}${minions.length > 1 ? " and others" : ""}`}
    >
      <div class="card-head">
        <h3>{plural(minions.length, "minion")}</h3>
        <div class="members">
          {minions.slice(0, MOST_NAMED).map((id) => (
            <a key={id} class="member" href={href(["minions", id])}>
              {id}
            </a>
          ))}
          {minions.length > MOST_NAMED && (
            <button class="link" aria-expanded={isListed} onClick={() => setListed(!isListed)}>
              and {number(minions.length - MOST_NAMED)} more
            </button>
          )}
        </div>
        <div class="actions">
          <span class="muted">
            first seen <Time at={since} />
          </span>
          <RunActions jid={jid} minions={minions} />
        </div>
      </div>
      {isListed && (
        <Rows label="Minions with this message" items={minions} id={(id) => id}>
          {(id) => (
            <a class="row" href={href(["minions", id])}>
              <strong>{id}</strong>
            </a>
          )}
        </Rows>
      )}
      <div class="card-body">
        {comment === null ? (
          <p class="muted">{NO_COMMENT}</p>
        ) : (
          <Value value={comment} name="comment" />
        )}
      </div>
    </section>
  );
}
