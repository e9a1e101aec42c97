import type { Source } from "../api/types";

export const SOURCE_NAMES: Record<Source, string> = {
  api: "API",
  cli: "Command line",
  schedule: "Schedule",
  "salt-call": "salt-call",
  orchestration: "Orchestration",
  other: "Other",
};

export const SOURCES = Object.keys(SOURCE_NAMES) as Source[];

/** Each minion's scheduled run is a job of its own, so these would bury all others. */
export const UNSCHEDULED = SOURCES.filter((source) => source !== "schedule");
