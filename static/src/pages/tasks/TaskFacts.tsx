import { useUser } from "../../api/session";
import type { JobSummary } from "../../api/types";
import { href } from "../../lib/router";
import { argumentsText } from "../../ui/CallText";
import { hasTaskOf } from "./draft";

type Run = Pick<JobSummary, "task" | "task_inputs" | "function">;

export const inputsText = ({ task_inputs: inputs }: Partial<Run>, length: number): string =>
  argumentsText({ args: [], kwargs: inputs ?? {} }, length);

function TaskLink({ name, user }: { name: string; user: string }) {
  return hasTaskOf(useUser(), { user }) ? <a href={href(["tasks", name])}>{name}</a> : <>{name}</>;
}

/** For the facts of a job or rollout. One that is no run of a task has none. */
export const taskFacts = (run: Run & { user: string }) =>
  run.task && {
    Task: <TaskLink name={run.task} user={run.user} />,
    Inputs: inputsText(run, 1) ? <code>{inputsText(run, 600)}</code> : null,
    Function: <code>{run.function}</code>,
  };
