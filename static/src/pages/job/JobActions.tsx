/** Cancelling a job, and running it again. */

import { useEffect, useState } from "preact/hooks";
import { api } from "../../api/client";
import { fetchCall } from "../../api/jobs";
import { ONCE, useQuery } from "../../api/queries";
import { mayBrowse, mayRunKind, useUser } from "../../api/session";
import { forgetAttempt, startJob } from "../../api/start";
import type { JobSummary, Outcome } from "../../api/types";
import { fullName } from "../../lib/masters";
import { countOf, FAILED, OPEN, SILENT } from "../../lib/outcomes";
import { href } from "../../lib/router";
import { plural } from "../../lib/text";
import { argumentsText, Names } from "../../ui/CallText";
import { Confirm } from "../../ui/Dialog";
import { Switch } from "../../ui/Fields";
import { Icon } from "../../ui/Icon";
import { Failure, Notice, Prose } from "../../ui/Page";
import { chosenMasters, mastersOf } from "../masters/choice";
import { SentTo } from "../masters/parts";
import { editCall } from "../run/kept";
import { editTaskRun, hasTaskOf } from "../tasks/draft";
import type { Entry } from "./groups";

const MAY_BE_RUNNING: Outcome[] = [...OPEN, ...SILENT];

const those = (entries: Entry[], outcomes: readonly Outcome[]) =>
  entries.filter(({ outcome }) => outcomes.includes(outcome)).map(({ minion }) => minion);

interface ActionProps {
  job: JobSummary;
  entries: Entry[];
}

/** The buttons wait for `isWhole`, since their dialogs must name every minion that they reach. */
export function JobActions({ job, entries, isWhole }: ActionProps & { isWhole: boolean }) {
  const user = useUser();
  const [asking, setAsking] = useState<"cancel" | "again">();
  const close = () => setAsking(undefined);
  const isMinionJob = job.kind === "minion";
  const path = { jid: job.jid };
  const mayBeRunning = countOf(job.counts, MAY_BE_RUNNING) > 0;
  const cancelling = useQuery(
    mayBeRunning,
    async (signal) =>
      mayBeRunning && (await api.get("/jobs/{jid}/cancellable", { path, signal })).possible,
    mayBeRunning ? undefined : ONCE,
  );
  // A task is run again from its own form, and a rollout by a retry.
  const task = hasTaskOf(user, job) && !job.rollout ? job.task : null;
  // The API takes one function, and not a list of them. Without its arguments, it is another call.
  const mayRepeat =
    !task && mayRunKind(user, job.kind) && !job.function.includes(",") && !job.arguments_hidden;
  const loaded = useQuery(
    [job.jid, job.arguments_gone],
    async (signal) => (mayRepeat ? fetchCall(job.jid, signal) : undefined),
    ONCE,
  );
  const call = loaded.data?.arguments_hidden ? undefined : loaded.data;
  useEffect(() => {
    forgetAttempt(job.jid);
  }, [job.jid]);
  return (
    <>
      <Failure error={loaded.error} retry={loaded.reload} />
      {mayBrowse(user) && (
        <a class="button" href={href(["events"], { tag: job.jid })}>
          Events
        </a>
      )}
      {task && (
        <button class="button" disabled={!isWhole} onClick={() => editTaskRun(task, job, entries)}>
          Edit and run
        </button>
      )}
      {mayRepeat && (
        <button
          class="button"
          disabled={!call}
          onClick={() => call && editCall(job.kind, call, mastersOf(job))}
        >
          Edit and run
        </button>
      )}
      {mayRepeat &&
        !job.arguments_gone &&
        isMinionJob &&
        countOf(job.counts, [...FAILED, ...SILENT]) > 0 && (
          <button class="button" disabled={!isWhole || !call} onClick={() => setAsking("again")}>
            <Icon name="repeat" />
            Run again…
          </button>
        )}
      {mayBeRunning && cancelling.data && (
        <button class="button" disabled={!isWhole} onClick={() => setAsking("cancel")}>
          <Icon name="stop" />
          Cancel…
        </button>
      )}
      {asking === "again" && call && <RunAgain job={call} entries={entries} onClose={close} />}
      {asking === "cancel" && <Cancel job={job} entries={entries} onClose={close} />}
    </>
  );
}

function Cancel({ job, entries, onClose }: ActionProps & { onClose: () => void }) {
  const minions = those(entries, MAY_BE_RUNNING);
  return (
    <Confirm
      title={`Cancel ${job.function}?`}
      verb="Cancel the job"
      isDanger
      onClose={onClose}
      action={() => api.post("/jobs/{jid}/cancel", { path: { jid: job.jid } })}
    >
      <p>
        This kills the job's process on{" "}
        {job.kind === "minion" ? plural(minions.length, "minion") : "the master"}:{" "}
        <Names names={minions} most={20} />
      </p>
      <p>What it has already done there is not undone, and may be left half finished.</p>
      {job.kind === "minion" && (
        <p>
          On a minion that is silent or has queued the job, the job is killed as soon as it starts.
        </p>
      )}
    </Confirm>
  );
}

function RunAgain({
  job,
  entries,
  onClose,
}: {
  job: JobSummary;
  entries: Entry[];
  onClose: () => void;
}) {
  const [withSilent, setWithSilent] = useState(false);
  // Fixed when the dialog opens, so that what is sent is what was read, and a retry is the same request.
  const [known] = useState(entries);
  const [failed, silent] = [those(known, FAILED), those(known, SILENT)];
  const outcomes: Outcome[] = withSilent ? [...FAILED, ...SILENT] : [...FAILED];
  const chosen = known.filter(({ outcome }) => outcomes.includes(outcome));
  const ids = new Set(those(chosen, outcomes));
  const wished = chosen.flatMap(({ master }) => master ?? mastersOf(job));
  const masters = chosenMasters(useUser().masters, wished, "minion");
  // A target cannot tell two hosts apart that share an id.
  const namesakes = known.filter(
    ({ minion, master, outcome }) =>
      ids.has(minion) && master && masters?.includes(master) && !outcomes.includes(outcome),
  );
  const target = [...ids];
  const body = { target, masters, function: job.function, args: job.args, kwargs: job.kwargs };
  const verdict = useQuery(
    withSilent,
    async (signal) => (target.length > 0 ? api.post("/preview", { body, signal }) : null),
    ONCE,
  );
  const isRefused = verdict.data?.allowed === false;
  return (
    <Confirm
      title={`Run ${job.function} again?`}
      verb={`Run on ${plural(chosen.length + namesakes.length, "minion")}`}
      isBlocked={target.length === 0 || isRefused}
      action={() => startJob(body)}
      onClose={onClose}
    >
      <pre class="boxed">
        {job.function} {argumentsText(job, 2000)}
      </pre>
      <p>
        {failed.length > 0 ? (
          <>
            It failed or was lost on {plural(failed.length, "minion")}:{" "}
            <Names names={failed} most={20} />
          </>
        ) : (
          "No minion has failed or lost this job."
        )}
      </p>
      {silent.length > 0 && (
        <Switch
          label={`Add ${plural(silent.length, "silent minion")}`}
          hint="A silent minion is one that was unresponsive or offline."
          isOn={withSilent}
          onChange={setWithSilent}
        />
      )}
      {withSilent && (
        <Notice tone="warn">
          A silent minion may still run the first job, and would then run this twice:{" "}
          <Names names={silent} most={20} />
        </Notice>
      )}
      <SentTo masters={masters} />
      {namesakes.length > 0 && (
        <Notice tone="warn">
          The job also runs again on these hosts, because each shares its id with a chosen minion:{" "}
          <Names names={namesakes.map(fullName)} most={20} />
        </Notice>
      )}
      {isRefused && (
        <Notice tone="bad">
          Not allowed: <Prose text={verdict.data?.reason ?? ""} />
        </Notice>
      )}
      <Failure error={verdict.error} />
    </Confirm>
  );
}
