/** Reads the return of a state run. A minion may send anything, so every field is tested. */

import { isRecord, numberOf } from "../../lib/json";

export const VERDICTS = ["failed", "would change", "changed", "unchanged"] as const;
export type Verdict = (typeof VERDICTS)[number];

export interface StateResult {
  key: string;
  id: string;
  /** Such as `file.managed`. */
  function: string;
  name: string;
  sls: string;
  verdict: Verdict;
  comment: unknown;
  changes: unknown;
  warnings: unknown;
  milliseconds: number;
  order: number;
}

const text = (value: unknown, otherwise = "") => (typeof value === "string" ? value : otherwise);
const isEmpty = (value: unknown) =>
  !value || (typeof value === "object" && Object.keys(value).length === 0);

/** The states by Salt's keys, if this is a state run. */
function stateMap(value: unknown): Record<string, Record<string, unknown>> | undefined {
  if (!isRecord(value)) return undefined;
  const keys = Object.keys(value);
  const isState = (key: string) =>
    key.includes("_|-") && isRecord(value[key]) && "result" in value[key];
  return keys.length > 0 && keys.every(isState)
    ? (value as Record<string, Record<string, unknown>>)
    : undefined;
}

function verdictOf({ result, changes, changes_hidden }: Record<string, unknown>): Verdict {
  if (result === null) return "would change";
  if (result !== true) return "failed";
  return isEmpty(changes) && !changes_hidden ? "unchanged" : "changed";
}

/** Failed and changed states first, and otherwise in the order in which they ran. */
export function readStates(value: unknown): StateResult[] | undefined {
  const states = stateMap(value);
  if (!states) return undefined;
  const read = Object.entries(states).map(([key, state]): StateResult => {
    const parts = key.split("_|-");
    return {
      key,
      id: text(state.__id__, parts[1]),
      function: `${parts[0] ?? ""}.${parts.at(-1) ?? ""}`,
      name: text(state.name, parts[2]),
      sls: text(state.__sls__),
      verdict: verdictOf(state),
      comment: isEmpty(state.comment) ? undefined : state.comment,
      changes: isEmpty(state.changes) ? undefined : state.changes,
      warnings: isEmpty(state.warnings) ? undefined : state.warnings,
      milliseconds: (numberOf(state.duration) ?? parseFloat(text(state.duration))) || 0,
      order: typeof state.__run_num__ === "number" ? state.__run_num__ : 0,
    };
  });
  return read.sort(
    (a, b) => VERDICTS.indexOf(a.verdict) - VERDICTS.indexOf(b.verdict) || a.order - b.order,
  );
}

export const countVerdicts = (states: StateResult[]): [Verdict, number][] =>
  VERDICTS.map((verdict): [Verdict, number] => [
    verdict,
    states.filter((state) => state.verdict === verdict).length,
  ]).filter(([, count]) => count > 0);

export interface MinionRun {
  minion: string;
  value: unknown;
  /** Missing if `value` is no state run, such as the errors of a render. */
  states?: StateResult[];
}

const rankOf = ({ states }: MinionRun) => VERDICTS.indexOf(states?.[0]?.verdict ?? "failed");

/**
 * The runs in a value that has one for each minion, the worst first. `jobs.lookup_jid` and an
 * orchestration return `{outputter, data}`, and an orchestration's step changes `{out, ret}`.
 */
export function readRuns(value: unknown): MinionRun[] | undefined {
  if (!isRecord(value)) return undefined;
  const byMinion =
    value.outputter === "highstate" ? value.data : value.out === "highstate" && value.ret;
  if (!isRecord(byMinion) || isEmpty(byMinion)) return undefined;
  return Object.entries(byMinion)
    .map(([minion, own]): MinionRun => ({ minion, value: own, states: readStates(own) }))
    .sort((a, b) => rankOf(a) - rankOf(b));
}
