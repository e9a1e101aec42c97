import { api } from "../../api/client";
import { useQuery } from "../../api/queries";
import type { Task } from "../../api/types";
import { href } from "../../lib/router";
import { TargetText } from "../../ui/CallText";
import { Await, Empty, Page } from "../../ui/Page";

export function Tasks() {
  const tasks = useQuery("tasks", (signal) => api.get("/tasks", { signal }));
  return (
    <Page title="Tasks">
      <Await query={tasks}>
        {({ items }) =>
          items.length === 0 ? (
            <div class="card">
              <Empty icon="task" title="No tasks to run">
                A task is a call that is defined in the gateway's config, under{" "}
                <code>saltgate.tasks</code>. The rule <code>@task:NAME</code> lets a user run it.
              </Empty>
            </div>
          ) : (
            <ul class="tasks">
              {items.map((task) => (
                <li key={task.name} class="card">
                  <p class="result-head">
                    <a href={href(["tasks", task.name])}>{task.name}</a>
                    {task.rollout && <span class="tag">rollout</span>}
                  </p>
                  <p>{task.description}</p>
                  <p class="muted">
                    <TaskCall task={task} />
                  </p>
                </li>
              ))}
            </ul>
          )
        }
      </Await>
    </Page>
  );
}

export function TaskCall({ task }: { task: Task }) {
  return (
    <>
      <code>{task.function}</code> on{" "}
      {task.kind === "minion" ? <TargetText call={task} /> : "the master"}
    </>
  );
}
