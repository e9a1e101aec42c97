import { api } from "../../api/client";
import { useReloadOn } from "../../api/events";
import { usePages } from "../../api/queries";
import { useUser } from "../../api/session";
import { href } from "../../lib/router";
import { TargetText } from "../../ui/CallText";
import { Icon } from "../../ui/Icon";
import { Empty, Page } from "../../ui/Page";
import { CountList, Progress } from "../../ui/Status";
import { Table } from "../../ui/Table";
import { Time } from "../../ui/Time";
import { CallLink } from "../history/JobLink";
import { countsOf } from "./members";
import { RolloutVerdict } from "./RolloutVerdict";

export function Rollouts() {
  const { may } = useUser();
  return (
    <Page
      title="Rollouts"
      actions={
        may.start_rollouts && (
          <a class="button primary" href={href(["run"], { rollout: "on" })}>
            <Icon name="plus" />
            New rollout
          </a>
        )
      }
    >
      <div class="card">
        <RolloutTable />
      </div>
    </Page>
  );
}

/** With `task`, only the runs of that task. */
export function RolloutTable({ task }: { task?: string }) {
  const rollouts = usePages(
    ["rollouts", task],
    (cursor, signal) => api.get("/rollouts", { query: { task, cursor, limit: 20 }, signal }),
    // A minion's return is no event of its rollout's.
    5000,
  );
  useReloadOn(["saltgate/rollout/*"], rollouts.reload);
  return (
    <Table
      label="rollouts"
      list={rollouts}
      id={({ id }) => id}
      columns={[
        {
          name: "Rollout",
          kind: "main",
          cell: (rollout) => (
            <>
              <CallLink call={rollout} to={href(["rollouts", rollout.id])} />{" "}
              {rollout.retry_of && <span class="tag">retry</span>}
            </>
          ),
        },
        { name: "Target", cell: (rollout) => <TargetText call={rollout} /> },
        { name: "State", cell: (rollout) => <RolloutVerdict rollout={rollout} /> },
        {
          name: "Progress",
          cell: (rollout) => (
            <div class="progress-cell">
              <Progress counts={countsOf(rollout)} />
              <CountList counts={countsOf(rollout)} />
            </div>
          ),
        },
        { name: "User", cell: ({ user }) => user },
        { name: "Started", cell: ({ started_at }) => <Time at={started_at} /> },
      ]}
      empty={
        <Empty icon="rollout" title="No rollouts yet">
          A rollout runs one job in batches, and halts when too many minions fail.
        </Empty>
      }
    />
  );
}
