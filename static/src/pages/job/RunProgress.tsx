/** How far each minion has come in a state run. A state is reported once it has ended. */

import { useMemo } from "preact/hooks";
import type { StateProgress } from "../../api/types";
import { minionKey } from "../../lib/masters";
import { hasReturned } from "../../lib/outcomes";
import { useStore } from "../../lib/store";
import { number } from "../../lib/text";
import { Card } from "../../ui/Page";
import { Rows, ROWS_IN_VIEW } from "../../ui/Rows";
import { Status } from "../../ui/Status";
import { MinionName } from "../masters/parts";
import type { Entry } from "./groups";
import type { JobTracker } from "./tracker";

const shareOf = ({ done, total }: StateProgress) => (total ? done / total : 0);

export function progressText({ done, total, failed, last }: StateProgress): string {
  if (total === null) return "no state has ended yet";
  return [
    `${number(done)} of ${number(total)}`,
    ...(failed > 0 ? [`${number(failed)} failed`] : []),
    ...(last === null ? [] : [`last done ${last}`]),
  ].join(", ");
}

interface RunProgressProps {
  tracker: JobTracker;
  entries: readonly Entry[];
  onOpen: (entry: Entry) => void;
}

/** The minions that have not returned. One that has gone silent shows where it stopped. */
export function RunProgress({ tracker, entries, onOpen }: RunProgressProps) {
  const known = useStore(tracker.progress);
  const rows = useMemo(() => {
    const all = entries.flatMap((entry) => {
      const progress = known.get(minionKey(entry));
      const isUnderWay = !hasReturned(entry.outcome) && entry.outcome !== "not_targeted";
      return progress && isUnderWay ? { entry, progress } : [];
    });
    // While all are in view, they keep their places.
    return all.length > ROWS_IN_VIEW
      ? all.sort((a, b) => shareOf(a.progress) - shareOf(b.progress))
      : all;
  }, [entries, known]);
  if (rows.length === 0) return null;
  return (
    <Card
      title="Progress"
      actions={
        <span class="muted">
          {number(rows.length)} not returned{rows.length > ROWS_IN_VIEW && ", the slowest first"}
        </span>
      }
    >
      <Rows label="Progress by minion" items={rows} id={({ entry }) => minionKey(entry)}>
        {({ entry, progress }) => (
          <button class="row metered" onClick={() => onOpen(entry)}>
            <MinionName of={entry} />
            <Status state={entry.outcome} />
            <Meter progress={progress} />
            <span>{progressText(progress)}</span>
          </button>
        )}
      </Rows>
    </Card>
  );
}

function Meter({ progress: { done, total, failed } }: { progress: StateProgress }) {
  const parts = { bad: failed, busy: done - failed, quiet: (total ?? 1) - done };
  return (
    <span class="progress" aria-hidden="true">
      {Object.entries(parts).map(
        ([tone, count]) =>
          count > 0 && <span key={tone} class={tone} style={{ flexGrow: count }} />,
      )}
    </span>
  );
}
