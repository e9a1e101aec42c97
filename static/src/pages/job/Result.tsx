import { useMemo } from "preact/hooks";
import { fetchResult } from "../../api/jobs";
import { ONCE, useQuery } from "../../api/queries";
import { mayBrowse, useUser } from "../../api/session";
import type { MinionResult, Outcome } from "../../api/types";
import { hasReturned, isOpen } from "../../lib/outcomes";
import { duration } from "../../lib/text";
import { Dialog } from "../../ui/Dialog";
import { Icon } from "../../ui/Icon";
import { Await, Empty, Notice } from "../../ui/Page";
import { Status } from "../../ui/Status";
import { download, Value } from "../../ui/Value";
import { minionPage } from "../masters/choice";
import { OnMaster } from "../masters/parts";
import { progressText } from "./RunProgress";
import { MinionRuns, StateRun } from "./StateRun";
import { readRuns, readStates } from "./states";

/** A return, or the reason why there is none. */
export function Result({ result, isShared }: { result: MinionResult; isShared?: boolean }) {
  const states = useMemo(() => readStates(result.return), [result]);
  const runs = useMemo(() => readRuns(result.return), [result]);
  if (!hasReturned(result.outcome)) {
    return (
      <p>
        {result.reason}
        {result.age_seconds !== null && (
          <span class="muted">
            {" "}
            The job was {duration(result.age_seconds)} old when this was read.
          </span>
        )}
        {result.progress && result.outcome !== "not_targeted" && (
          <span class="block">Progress: {progressText(result.progress)}</span>
        )}
      </p>
    );
  }
  return (
    <>
      {result.truncated && (
        <Notice tone="warn">
          Salt cut this return down to its <code>max_event_size</code>.
        </Notice>
      )}
      {result.thinned && result.states && (
        <Notice tone="warn">
          This run had {result.states.total} states. To save space, the history has kept only those
          that failed or changed something.
        </Notice>
      )}
      {result.return_hidden && (
        <p class="muted">
          {states ? "The states' names and changes are" : "The return is"} hidden, since this is
          someone else's job.
        </p>
      )}
      {result.return_gone && (
        <p class="muted">
          The return is not stored. Either the master keeps no returns, or this one was deleted, or
          it held a secret and has expired from Salt's job cache.
        </p>
      )}
      {states ? (
        <StateRun states={states} timedOn={isShared ? result.minion : undefined} />
      ) : runs ? (
        <MinionRuns runs={runs} />
      ) : (
        hasValue(result) && <Value value={result.return} name={result.minion} />
      )}
    </>
  );
}

interface ResultDialogProps {
  jid: string;
  minion: string;
  master: string | null;
  /** As last known. A change of it fetches the result again. */
  outcome?: Outcome;
  isMinion: boolean;
  onClose: () => void;
}

export function ResultDialog({
  jid,
  minion,
  master,
  outcome,
  isMinion,
  onClose,
}: ResultDialogProps) {
  const user = useUser();
  // Only its progress and its age change without a new outcome.
  const every = outcome && isOpen(outcome) ? 2000 : ONCE;
  const load = (signal: AbortSignal) => fetchResult(jid, { minion, master }, signal);
  const loaded = useQuery([jid, minion, master, outcome], load, every);
  return (
    <Dialog title={minion} isWide onClose={onClose}>
      <div class="card-body">
        <Await query={loaded}>
          {(result) =>
            result ? (
              <div class="stack">
                <div class="result-head">
                  <Status state={result.outcome} />
                  <OnMaster of={result} />
                  {result.retcode !== null && <span class="muted">retcode {result.retcode}</span>}
                  {result.pid !== null && <span class="muted">process {result.pid}</span>}
                  <div class="actions">
                    {isMinion && mayBrowse(user) && (
                      <a
                        href={minionPage(
                          minion,
                          user.masters.length > 0 ? [result.master ?? null] : null,
                        )}
                      >
                        About this minion
                      </a>
                    )}
                    {hasReturned(result.outcome) && hasValue(result) && (
                      <button
                        class="button small"
                        onClick={() => download(`${jid}-${minion}`, result.return)}
                      >
                        <Icon name="download" />
                        JSON
                      </button>
                    )}
                  </div>
                </div>
                <Result result={result} />
              </div>
            ) : (
              <Empty icon="question" title="This minion has no part in the job" />
            )
          }
        </Await>
      </div>
    </Dialog>
  );
}

function hasValue(result: MinionResult): boolean {
  return !result.return_hidden && !result.return_gone;
}
