/** A rollout's minions, by what became of the job and its check on each. */

import type { Counts, Rollout, RolloutSummary } from "../../api/types";
import type { MinionState } from "../../lib/outcomes";

export type RolloutResult = Rollout["results"][number];

/** A result whose `outcome` takes the check, and the rollout's end, into account. */
export type Member = Omit<RolloutResult, "outcome"> & { outcome: MinionState };

export const hasEnded = ({ state }: Pick<RolloutSummary, "state">): boolean =>
  state !== "running" && state !== "paused";

export function toMember(result: RolloutResult, isOver: boolean): Member {
  const { outcome, failure, check, jid } = result;
  if (failure === "check_failed" || failure === "unchecked")
    return { ...result, outcome: failure, reason: check?.reason ?? result.reason };
  if (outcome === "succeeded" && check?.state === "pending")
    return { ...result, outcome: "checking", reason: check.reason };
  return jid === null && isOver ? { ...result, outcome: "not_sent" } : result;
}

type Tally = Pick<
  RolloutSummary,
  "state" | "counts" | "failure_counts" | "check_counts" | "unsent"
>;

/** What `toMember` would give for all minions, without loading them. */
export function countsOf(rollout: Tally): Counts {
  const counts = { ...rollout.counts };
  const move = (from: MinionState, to: MinionState, most = 0) => {
    counts[to] = Math.min(most, counts[from] ?? 0);
    counts[from] = (counts[from] ?? 0) - counts[to];
  };
  move("succeeded", "check_failed", rollout.failure_counts.check_failed);
  move("succeeded", "unchecked", rollout.failure_counts.unchecked);
  move("succeeded", "checking", rollout.check_counts.pending);
  if (hasEnded(rollout)) move("pending", "not_sent", rollout.unsent);
  return counts;
}

export function countMembers(members: readonly Member[]): Counts {
  const counts: Counts = {};
  for (const { outcome } of members) counts[outcome] = (counts[outcome] ?? 0) + 1;
  return counts;
}
