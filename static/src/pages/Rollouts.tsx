import { api } from "../api/client";
import { useReloadOn } from "../api/events";
import { usePages } from "../api/queries";
import { useUser } from "../api/session";
import { href } from "../lib/router";
import { TargetText } from "../ui/CallText";
import { Icon } from "../ui/Icon";
import { Empty, Page } from "../ui/Page";
import { CountList, Progress, Status } from "../ui/Status";
import { Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { CallLink } from "./history/JobLink";

export function Rollouts() {
  const { may } = useUser();
  const rollouts = usePages("rollouts", (cursor, signal) =>
    api.get("/rollouts", { query: { cursor, limit: 20 }, signal }),
  );
  useReloadOn(["saltgate/rollout/*"], rollouts.reload);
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
        <Table
          label="rollouts"
          list={rollouts}
          id={({ id }) => id}
          columns={[
            {
              name: "Rollout",
              kind: "main",
              cell: (rollout) => <CallLink call={rollout} to={href(["rollouts", rollout.id])} />,
            },
            { name: "Target", cell: (rollout) => <TargetText call={rollout} /> },
            { name: "State", cell: ({ state }) => <Status state={state} /> },
            {
              name: "Progress",
              cell: ({ counts }) => (
                <div class="progress-cell">
                  <Progress counts={counts} />
                  <CountList counts={counts} />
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
      </div>
    </Page>
  );
}
