/** Sorts a job's results into groups that say the same. */

import type { MinionResult, Outcome } from "../../api/types";
import { isRecord } from "../../lib/json";
import { hasReturned, OUTCOMES } from "../../lib/outcomes";
import { clip, oneLine } from "../../lib/text";
import { countVerdicts, readStates, type StateResult } from "./states";

/** What is kept of every result. The value itself is kept once for each group, if at all. */
export interface Entry {
  minion: string;
  /** Set only in a job on several masters. */
  master?: string | null;
  outcome: Outcome;
  /** Its reason, or the gist of its return. */
  line: string;
  group: string;
}

export interface Group {
  key: string;
  outcome: Outcome;
  entries: [Entry, ...Entry[]];
}

/** 64 bits from two multiplicative hashes. `crypto.subtle` is missing on pages without TLS. */
function digest(text: string): string {
  let [low, high] = [0x811c9dc5, 0x9e3779b9];
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    low = Math.imul(low ^ code, 0x01000193);
    high = Math.imul(high ^ (high >>> 15) ^ code, 0x5bd1e995);
  }
  return `${low}.${high}.${text.length}`;
}

/** Times and process ids differ between runs that did the same. */
function essence({ key, verdict, comment, changes, warnings }: StateResult): unknown {
  return [
    key,
    verdict,
    comment,
    isRecord(changes) ? { ...changes, pid: undefined } : changes,
    warnings,
  ];
}

function gist(states: StateResult[]): string {
  const counts = countVerdicts(states)
    .map(([verdict, count]) => `${count} ${verdict}`)
    .join(", ");
  const [first] = states;
  return first?.verdict === "failed"
    ? `${counts} · ${clip(first.id, 80)}: ${oneLine(first.comment)}`
    : counts;
}

/** The entry, and roughly how much memory the result's value takes. */
export function toEntry(result: MinionResult): [Entry, number] {
  const { minion, master, outcome, retcode, reason } = result;
  if (!hasReturned(outcome)) {
    // Addresses and numbers in a reason are each minion's own.
    const cause = (reason ?? "").replace(/\(.*?\)|\S*\d\S*/g, "");
    return [{ minion, master, outcome, line: reason ?? "", group: `${outcome} ${cause}` }, 0];
  }
  const states = readStates(result.return);
  const said = JSON.stringify(states?.map(essence) ?? result.return ?? null);
  const stored = result.return_gone ? "(not stored)" : oneLine(result.return);
  const value = result.return_hidden ? "(hidden)" : stored;
  const unchanged = result.thinned ? "Nothing failed or changed" : value;
  const line = states ? gist(states) : unchanged;
  return [
    { minion, master, outcome, line, group: `${outcome} ${retcode ?? ""} ${digest(said)}` },
    said.length,
  ];
}

/** The worst outcome first, and within it the rarest, so that the odd one stands out. */
export function groupEntries(entries: readonly Entry[]): Group[] {
  const groups = new Map<string, Group>();
  for (const entry of entries) {
    const group = groups.get(entry.group);
    if (group) group.entries.push(entry);
    else groups.set(entry.group, { key: entry.group, outcome: entry.outcome, entries: [entry] });
  }
  const rank = ({ outcome }: Group) => OUTCOMES.indexOf(outcome);
  return [...groups.values()].sort(
    (a, b) => rank(a) - rank(b) || a.entries.length - b.entries.length,
  );
}
