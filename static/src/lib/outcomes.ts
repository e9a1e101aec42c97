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

/** The outcomes, with the states into which a rollout splits `succeeded` and `pending`. */
export const MINION_STATES = [
  "failed",
  "check_failed",
  "lost",
  "unchecked",
  "unresponsive",
  "offline",
  "running",
  "checking",
  "pending",
  "succeeded",
  "not_targeted",
  "not_sent",
] as const;

export type MinionState = (typeof MINION_STATES)[number];

export const FAILED = ["failed", "lost"] as const satisfies Outcome[];

/** These are no verdict yet. */
export const OPEN = ["running", "pending"] as const satisfies Outcome[];

/** Under these the job may still run. */
export const SILENT = ["unresponsive", "offline"] as const satisfies Outcome[];

export const hasReturned = (outcome: Outcome): boolean =>
  outcome === "succeeded" || outcome === "failed";

export const isOpen = (outcome: Outcome): boolean => OPEN.some((open) => open === outcome);

export const countOf = (counts: Counts, outcomes: readonly MinionState[] = MINION_STATES): number =>
  outcomes.reduce((total, outcome) => total + (counts[outcome] ?? 0), 0);

export const presentIn = (counts: Counts): Outcome[] =>
  OUTCOMES.filter((outcome) => counts[outcome]);

export const statesIn = (counts: Counts): MinionState[] =>
  MINION_STATES.filter((state) => counts[state]);
