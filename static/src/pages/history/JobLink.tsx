import type { Call, JobSummary } from "../../api/types";
import type { Located } from "../../lib/masters";
import { href } from "../../lib/router";
import { clip } from "../../lib/text";
import { argumentsText } from "../../ui/CallText";
import { inputsText } from "../tasks/TaskFacts";

type Listed = Call & Partial<Pick<JobSummary, "is_check">>;

/** A task's run goes by the task and its inputs. A check is another call than its task's own. */
export function CallLink({ call, to }: { call: Listed; to: string }) {
  const task = call.is_check ? null : call.task;
  return (
    <span class="call">
      <a href={to}>{clip(task ?? call.function, 80) || "(no function)"}</a>{" "}
      <code class="muted">{task ? inputsText(call, 80) : argumentsText(call, 80)}</code>{" "}
      {(task ?? call.is_check) && <span class="tag">{task ? "task" : "check"}</span>}
    </span>
  );
}

/** With `minion`, the link opens that one's result. */
export function JobLink({
  job,
  minion,
  master,
}: { job: Listed & { jid: string } } & Partial<Located>) {
  return <CallLink call={job} to={href(["jobs", job.jid], { minion, master })} />;
}
