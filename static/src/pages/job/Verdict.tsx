import type { JobSummary } from "../../api/types";
import { countOf, FAILED, SILENT } from "../../lib/outcomes";
import { number } from "../../lib/text";
import { Mark, Status } from "../../ui/Status";

/** A job's `ok`, and where that is false, the cause. */
export function Verdict({ job: { ok, counts, warnings } }: { job: JobSummary }) {
  if (ok === null) return <Status state="running" />;
  if (ok) return <Status state="succeeded" />;
  const troubled = countOf(counts, [...FAILED, ...SILENT]);
  const reached = countOf(counts) - countOf(counts, ["not_targeted"]);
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
