import { api } from "../../api/client";
import { usePages, useQuery } from "../../api/queries";
import { Await, Card, Empty, Page } from "../../ui/Page";
import { CountList } from "../../ui/Status";
import { Table } from "../../ui/Table";
import { Time } from "../../ui/Time";
import { JobLink } from "../history/JobLink";
import { Verdict } from "../job/Verdict";
import { RolloutTable } from "../rollouts/Rollouts";
import { TaskForm } from "./TaskForm";

export function TaskPage({ name }: { name: string }) {
  const task = useQuery(name, (signal) => api.get("/tasks/{name}", { path: { name }, signal }));
  return (
    <Page
      title={name}
      parent={["Tasks", "tasks"]}
      badge={task.data?.rollout && <span class="tag">rollout</span>}
    >
      <Await query={task}>
        {(found) => (
          <div class="stack">
            <TaskForm task={found} onRefusal={task.reload} />
            <Card title="Runs">
              {found.rollout ? <RolloutTable task={name} /> : <JobTable task={name} />}
            </Card>
          </div>
        )}
      </Await>
    </Page>
  );
}

function JobTable({ task }: { task: string }) {
  const jobs = usePages(task, (cursor, signal) =>
    api.get("/jobs", { query: { task, cursor, limit: 10 }, signal }),
  );
  return (
    <Table
      label="runs"
      list={jobs}
      id={({ jid }) => jid}
      columns={[
        { name: "Run", kind: "main", cell: (job) => <JobLink job={job} /> },
        { name: "Result", cell: (job) => <Verdict job={job} /> },
        { name: "Outcomes", cell: ({ counts }) => <CountList counts={counts} /> },
        { name: "User", cell: ({ user }) => user },
        { name: "Started", cell: ({ started_at }) => <Time at={started_at} /> },
      ]}
      empty={<Empty icon="clock" title="No runs to show" />}
    />
  );
}
