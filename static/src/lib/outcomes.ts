import type { Counts, Outcome } from "../api/types";

/** In the order in which they deserve attention. */
export const OUTCOMES = [
  "failed",
  "lost",
  "unresponsive",
  "offline",
  "running",
  "pending",
  "succeeded",
  "not_targeted",
] as const satisfies Outcome[];

export const FAILED = ["failed", "lost"] as const satisfies Outcome[];

/** These are no verdict yet. */
export const OPEN = ["running", "pending"] as const satisfies Outcome[];

/** Under these the job may still run. */
export const SILENT = ["unresponsive", "offline"] as const satisfies Outcome[];

export const hasReturned = (outcome: Outcome): boolean =>
  outcome === "succeeded" || outcome === "failed";

export const isOpen = (outcome: Outcome): boolean => OPEN.some((open) => open === outcome);

export const countOf = (counts: Counts, outcomes: readonly Outcome[] = OUTCOMES): number =>
  outcomes.reduce((total, outcome) => total + (counts[outcome] ?? 0), 0);

export const presentIn = (counts: Counts): Outcome[] =>
  OUTCOMES.filter((outcome) => counts[outcome]);
