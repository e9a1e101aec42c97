/** Which minions are wrong, and why. */

import { api } from "../../api/client";
import { usePages, useQuery } from "../../api/queries";
import type { MinionStatus, MinionStatusItem, StatusCounts } from "../../api/types";
import { href, oneOf, setQuery, usePlace } from "../../lib/router";
import { hasStateRuns, MEANINGS, STATUSES, TROUBLED } from "../../lib/status";
import { number, plural } from "../../lib/text";
import { QueryField, Segments } from "../../ui/Fields";
import { Await, Card, Empty, Notice, Page } from "../../ui/Page";
import { SearchHelp } from "../../ui/SearchHelp";
import { Status, toneOf } from "../../ui/Status";
import { Table } from "../../ui/Table";
import { Time } from "../../ui/Time";
import { MasterFilter, minionPage, useMasterQuery } from "../masters/choice";
import { useMasterColumn, Warnings } from "../masters/parts";
import { Comment, StateLink, StateMarks } from "./label";
import { RunActions } from "./RunActions";
import { useScope } from "./scope";

export function StatusPage() {
  const { search, scope } = useScope();
  const chosen = oneOf(STATUSES, usePlace().query.get("status"));
  const counts = useQuery(scope, (signal) => api.get("/counts/status", { query: scope, signal }));
  return (
    <Page
      title="Status"
      badge={counts.data && <span class="muted">{plural(counts.data.total, "minion")}</span>}
      actions={
        <div class="results-head">
          <QueryField name="search" label="Search by id or grain" placeholder="web   role:db*" />
          <MasterFilter />
        </div>
      }
    >
      <Await query={counts}>
        {(found) => (
          <div class="stack">
            <Warnings of={found} />
            {found.building && (
              <Notice tone="busy">
                The gateway is still reading older jobs, so this status is not complete yet.
              </Notice>
            )}
            <Counts counts={found} chosen={chosen} />
            {found.hidden > 0 && (
              <p class="muted">
                The status of {plural(found.hidden, "minion")} is unknown because your rules do not
                let you see the runs that show it.
              </p>
            )}
            {chosen ? (
              <Minions chosen={chosen} />
            ) : hasStateRuns(found) ? (
              <>
                <States />
                <Minions />
              </>
            ) : (
              <div class="card">
                {search && found.total === 0 ? (
                  <Empty icon="fleet" title="No minion matches this search">
                    <SearchHelp />
                  </Empty>
                ) : (
                  <Empty icon="status" title="No state runs to show">
                    A minion gets its status from its next state run, whoever starts it.
                  </Empty>
                )}
              </div>
            )}
          </div>
        )}
      </Await>
    </Page>
  );
}

function Counts({ counts, chosen }: { counts: StatusCounts; chosen?: MinionStatus }) {
  return (
    <div class="totals" role="group" aria-label="Filter by status">
      {STATUSES.map((status) => (
        <button
          key={status}
          class={`card total ${counts[status] > 0 && TROUBLED.includes(status) ? toneOf(status) : ""}`}
          aria-pressed={status === chosen}
          onClick={() => setQuery({ status: status === chosen ? null : status })}
        >
          <b>{number(counts[status])}</b> <Status state={status} />{" "}
          <span class="hint">{MEANINGS[status]}</span>
        </button>
      ))}
    </div>
  );
}

function States() {
  const { search, scope } = useScope();
  const view = oneOf(["changing"], usePlace().query.get("states")) ?? "";
  const query = { ...scope, status: view ? ["changed" as const] : undefined, limit: 10 };
  const states = usePages(query, (cursor, signal) =>
    api.get("/status/states", { query: { ...query, cursor }, signal }),
  );
  return (
    <Card
      title="States"
      actions={
        <Segments
          label="Which states"
          value={view}
          options={[
            ["", "Failing or drifting"],
            ["changing", "Always changing"],
          ]}
          onChange={(to) => setQuery({ states: to })}
        />
      }
    >
      <Table
        label="states"
        list={states}
        id={({ key }) => key}
        columns={[
          { name: "State", kind: "main", cell: (state) => <StateLink {...{ state, search }} /> },
          { name: "Status", cell: (state) => <StateMarks state={state} /> },
          { name: "Minions", cell: ({ count }) => <b>{number(count)}</b> },
          { name: "Since", cell: ({ since }) => <Time at={since} /> },
          { name: "Cause", cell: (state) => <Comment state={state} /> },
        ]}
        empty={
          <Empty
            icon="checked"
            title={view ? "No state changes on every run" : "No state fails or drifts"}
          />
        }
      />
    </Card>
  );
}

function Minions({ chosen }: { chosen?: MinionStatus }) {
  const { search, scope } = useScope();
  const masterQuery = useMasterQuery();
  const masterColumn = useMasterColumn(({ masters }: MinionStatusItem) => masters);
  const query = { ...scope, status: chosen ? [chosen] : TROUBLED, limit: 50 };
  const minions = usePages(query, (cursor, signal) =>
    api.get("/status/minions", { query: { ...query, cursor }, signal }),
  );
  return (
    <Card
      title={chosen ? `Minions that are ${chosen}` : "Minions that need a look"}
      actions={
        chosen && <a href={href(["status"], { search, ...masterQuery })}>Clear the filter</a>
      }
    >
      <Table
        label="minions"
        list={minions}
        id={({ minion, masters }) => JSON.stringify([minion, masters])}
        columns={[
          {
            name: "Minion",
            kind: "main",
            cell: ({ minion, masters }) => <a href={minionPage(minion, masters)}>{minion}</a>,
          },
          ...masterColumn,
          { name: "Status", cell: ({ status }) => <Status state={status} /> },
          { name: "Since", cell: ({ since }) => since && <Time at={since} /> },
          { name: "Cause", cell: causeOf },
          {
            name: "Actions",
            kind: "end",
            cell: ({ jid, minion, masters }) =>
              jid && <RunActions jid={jid} minions={[minion]} masters={masters} />,
          },
        ]}
        empty={
          <Empty icon="checked" title={`No minion is ${chosen ?? "failed, stale or drifted"}`} />
        }
      />
    </Card>
  );
}

function causeOf(item: MinionStatusItem) {
  if (item.hidden) return <span class="muted">Its runs are not yours to see.</span>;
  if (item.status === "stale") {
    return (
      <span>
        Last highstate <Time at={item.last_highstate} />
      </span>
    );
  }
  const [state] = [...item.failed_states, ...item.drifted_states];
  const others = item.failed_count + item.drifted_count - 1;
  return (
    state && (
      <span>
        <StateLink state={state} />
        {others > 0 && <span class="muted"> and {number(others)} more</span>}
      </span>
    )
  );
}
