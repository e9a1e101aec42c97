import type { RolloutSummary } from "../../api/types";
import { plural } from "../../lib/text";
import { Mark, Status } from "../../ui/Status";

/** A rollout's state. One that is done says so plainly only if all went well. */
export function RolloutVerdict({ rollout }: { rollout: RolloutSummary }) {
  const { state, held, ok, failures, counts } = rollout;
  if (state === "paused" && held) return <Status state="paused">on hold</Status>;
  if (state !== "done") return <Status state={state} />;
  if (ok) return <Status state="succeeded">done</Status>;
  const lack = counts.succeeded ? "but incomplete" : "but ran nowhere";
  return (
    <Mark tone="warn" icon="alert">
      done, {failures > 0 ? `with ${plural(failures, "failure")}` : lack}
    </Mark>
  );
}
