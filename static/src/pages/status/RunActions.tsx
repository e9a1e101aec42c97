import { useEffect, useMemo } from "preact/hooks";
import { asApiError } from "../../api/client";
import { fetchCall } from "../../api/jobs";
import { useAction } from "../../api/queries";
import { useUser } from "../../api/session";
import type { JobSummary } from "../../api/types";
import { href } from "../../lib/router";
import { plural } from "../../lib/text";
import { Failure } from "../../ui/Page";
import { useMasterQuery } from "../masters/choice";
import { editCall } from "../run/kept";

const NO_CALL = {
  function: "",
  args: [],
  kwargs: {},
  arguments_gone: false,
  task: null,
  task_inputs: null,
};

const isHighstate = (job: JobSummary) =>
  ["state.highstate", "state.apply", "state.test"].includes(job.function) &&
  job.args.length === 0 &&
  Object.keys(job.kwargs).every((name) => ["test", "queue", "state_events"].includes(name));

interface RunActionsProps {
  jid: string;
  /** The first of them is the one whose run `jid` is. */
  minions: string[];
  /** Theirs, if that is known. */
  masters?: string[] | null;
}

/** The ways to a run, and to the form with its call for these minions. Nothing is sent from here. */
export function RunActions({ jid, minions, masters }: RunActionsProps) {
  const user = useUser();
  const inAddress = useMasterQuery().masters?.split(",");
  const { run, isBusy, error } = useAction();
  const abort = useMemo(() => new AbortController(), []);
  useEffect(() => () => abort.abort(), [abort]);
  const [first = ""] = minions;
  const openForm = async () => {
    const job = await fetchCall(jid, abort.signal).catch((thrown: unknown) => {
      // The status outlives the history's jobs.
      if (asApiError(thrown).status !== 404) throw thrown;
    });
    const isWhole =
      job && !job.arguments_hidden && !job.arguments_gone && !job.function.includes(",");
    // Minions with the same failure may have run different SLS files. A highstate suits them all.
    const suitsAll = isWhole && (minions.length === 1 || isHighstate(job));
    const note = suitsAll
      ? `This is the call that ran on ${first}, as the job ${jid}.`
      : isWhole
        ? `${first} ran ${job.function} as the job ${jid}, but the others may have run another call. Fill in what is to run.`
        : "That run's call is hidden or no longer stored in full. Fill in what is to run.";
    const call = { ...(suitsAll ? job : NO_CALL), target: minions, target_type: "list" };
    editCall("minion", call, masters ?? inAddress, note);
  };
  const whose = minions.length > 1 ? plural(minions.length, "minion") : first;
  return (
    <>
      <a
        class="button small"
        aria-label={`See the run on ${first}`}
        href={href(["jobs", jid], {
          minion: first,
          master: masters?.length === 1 ? masters[0] : null,
        })}
      >
        See the run
      </a>
      {user.may.run_minion_jobs && (
        <button
          class="button small"
          aria-label={`Run again on ${whose}`}
          disabled={isBusy}
          onClick={() => run(openForm)}
        >
          {minions.length > 1 ? `Run again on ${whose}…` : "Run again…"}
        </button>
      )}
      <Failure error={error} />
    </>
  );
}
