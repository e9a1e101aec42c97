import { api } from "../../api/client";
import { useQuery } from "../../api/queries";
import type { MinionStatusItem } from "../../api/types";
import { MEANINGS } from "../../lib/status";
import { duration } from "../../lib/text";
import { Await, Card, Facts } from "../../ui/Page";
import { Some } from "../../ui/Some";
import { Status } from "../../ui/Status";
import { Time } from "../../ui/Time";
import { useMasterFilter } from "../masters/choice";
import { Comment, StateLink, StateMarks } from "./label";
import { RunActions } from "./RunActions";

const FIRST_STATES = 10;

/** One minion's status, with the states that fail or drift there. */
export function MinionStatus({ id }: { id: string }) {
  const query = useMasterFilter();
  const found = useQuery([id, query], (signal) =>
    api.get("/status/minions/{id}", { path: { id }, query, signal }),
  );
  const jid = found.data?.jid;
  return (
    <Card
      title="Status"
      actions={jid && <RunActions jid={jid} minions={[id]} masters={found.data?.masters} />}
    >
      <Await query={found}>{(item) => <Standing item={item} />}</Await>
    </Card>
  );
}

function Standing({ item }: { item: MinionStatusItem }) {
  const interval = item.highstate_interval_seconds;
  const states = [
    ...item.failed_states.map((state) => ({ ...state, status: "failed" as const })),
    ...item.drifted_states.map((state) => ({ ...state, status: "drifted" as const })),
  ];
  return (
    <div class="card-body stack">
      <Facts
        facts={{
          Status: (
            <span class="marks">
              <Status state={item.status} />
              <span class="muted">
                {item.hidden ? "Its runs are not yours to see" : MEANINGS[item.status]}
              </span>
            </span>
          ),
          Since: item.since && <Time at={item.since} isExact />,
          "Last highstate": item.last_highstate && <Time at={item.last_highstate} />,
          "Usually every": interval === null ? null : duration(Math.round(interval)),
        }}
      />
      <Some items={states} step={FIRST_STATES} noun="state">
        {(state) => (
          <div key={state.key} class="finding">
            <div class="result-head">
              <StateMarks state={state} />
              <StateLink state={state} />
              <span class="actions muted">
                <Time at={state.since} />
              </span>
            </div>
            <Comment state={state} />
          </div>
        )}
      </Some>
    </div>
  );
}
