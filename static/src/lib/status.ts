import type { MinionStatus, StatusCounts } from "../api/types";

/** From the worst to the best, each with what it means. */
export const MEANINGS: Record<MinionStatus, string> = {
  failed: "A state failed, or did not render",
  stale: "Has missed several highstates",
  drifted: "A dry run would change something",
  changed: "The last run changed something",
  clean: "The last run changed nothing",
  unknown: "No state run was seen",
};

export const STATUSES = Object.keys(MEANINGS) as MinionStatus[];

export const TROUBLED: MinionStatus[] = ["failed", "stale", "drifted"];

export const hasStateRuns = ({ total, unknown }: StatusCounts): boolean => total > unknown;
