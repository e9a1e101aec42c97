import type { JobSummary } from "../../api/types";
import { countOf, FAILED, presentIn, SILENT } from "../../lib/outcomes";
import { number } from "../../lib/text";
import { Mark, Status } from "../../ui/Status";

/** A job's `ok`, and where that is false, the cause. */
export function Verdict({ job: { ok, kind, counts, warnings } }: { job: JobSummary }) {
  if (ok === null) return <Status state="running" />;
  if (ok) return <Status state="succeeded" />;
  const troubled = countOf(counts, [...FAILED, ...SILENT]);
  const reached = countOf(counts) - countOf(counts, ["not_targeted"]);
  const [worst] = presentIn(counts);
  // A runner or wheel call has one result, the master's.
  if (troubled > 0 && worst && kind !== "minion") return <Status state={worst} />;
  if (troubled > 0) {
    return (
      <Mark tone="bad" icon="alert">
        {number(troubled)} of {number(reached)} did not succeed
      </Mark>
    );
  }
  if (reached === 0 && warnings.length === 0)
    return <Status state="not_targeted">ran nowhere</Status>;
  return (
    <Mark tone="warn" icon="alert">
      {reached > 0 ? "results may be missing" : "may have run"}
    </Mark>
  );
}
