/** Single parts of a job. */

import { parseArgumentJson } from "../lib/json";
import { minionKey, type Located } from "../lib/masters";
import { presentIn } from "../lib/outcomes";
import { api } from "./client";
import type { JobSummary, MinionResult } from "./types";

export const fetchResult = async (
  jid: string,
  { minion, master }: Located,
  signal: AbortSignal,
): Promise<MinionResult | null> =>
  (
    await api.get("/jobs/{jid}", {
      path: { jid },
      query: { minion: [minion], master: master ?? undefined },
      signal,
    })
  ).results[0] ?? null;

/** With its numbers as they were sent. No minion has the name that leaves the results out. */
export const fetchCall = (jid: string, signal: AbortSignal): Promise<JobSummary> =>
  api.get("/jobs/{jid}", {
    path: { jid },
    query: { minion: ["/"] },
    signal,
    parse: parseArgumentJson,
  });

/** At most this many results, the worst outcome first, however many minions the job has. */
export async function fetchWorstResults(
  { jid, counts }: JobSummary,
  most: number,
  signal: AbortSignal,
): Promise<MinionResult[]> {
  // By minion, since one may move on to another outcome between two requests.
  const results = new Map<string, MinionResult>();
  for (const outcome of presentIn(counts)) {
    if (results.size >= most) break;
    const query = { outcome, limit: most - results.size };
    const page = await api.get("/jobs/{jid}", { path: { jid }, query, signal });
    for (const result of page.results) results.set(minionKey(result), result);
  }
  return [...results.values()];
}
