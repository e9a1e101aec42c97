/** What the form for a rollout holds beyond the job, and the request's fields that it stands for. */

import type { RolloutRequest } from "../../api/types";
import type { Arguments } from "../../lib/arguments";
import { duration, plural } from "../../lib/text";

export interface StageDraft {
  size: string;
  holds: boolean;
}

export interface PaceDraft {
  stages: StageDraft[];
  groupBy: string;
  wait: string;
  maxFailures: string;
  hasCheck: boolean;
  checkFunction: string;
  checkArguments: string;
  expect: string;
  timeout: string;
}

export const FIRST_PACE: PaceDraft = {
  stages: [{ size: "25%", holds: false }],
  groupBy: "",
  wait: "0",
  maxFailures: "0",
  hasCheck: false,
  checkFunction: "",
  checkArguments: "",
  expect: "",
  timeout: "60",
};

export type Pace = Pick<
  RolloutRequest,
  | "batch_size"
  | "stages"
  | "hold_after"
  | "group_by"
  | "batch_wait_seconds"
  | "max_failures"
  | "check"
>;

export interface PaceProblems {
  /** In the order of the stages. */
  stages: (string | undefined)[];
  wait?: string;
  maxFailures?: string;
  expect?: string;
  timeout?: string;
}

export const COUNT = /^\d{1,9}$/;
const SIZE = /^([1-9]\d{0,8}|([1-9]\d?|100)%)$/;
const DAY = 86_400;

const isSeconds = (text: string, least: number, most: number) =>
  /^\d+(\.\d+)?$/.test(text.trim()) && Number(text) >= least && Number(text) <= most;

/**
 * `checkArguments` and `expected` are those two fields as the gateway has read them. There is no
 * pace while a field is wrong, or one that is needed is empty or unread.
 */
export function readPace(
  draft: PaceDraft,
  checkArguments?: Arguments,
  expected?: Arguments,
): { pace?: Pace; problems: PaceProblems } {
  const sizes = draft.stages.map(({ size }) => size.trim());
  const group = draft.groupBy.trim();
  const isWholeGroups = group !== "" && sizes.length === 1 && sizes[0] === "";
  const problems: PaceProblems = {
    stages: sizes.map((size) =>
      isWholeGroups || SIZE.test(size)
        ? undefined
        : "Enter a number of minions, or a percentage such as 25%.",
    ),
  };
  if (!isSeconds(draft.wait, 0, 7 * DAY))
    problems.wait = "Enter a number of seconds, up to a week.";
  if (!COUNT.test(draft.maxFailures.trim())) problems.maxFailures = "Enter a whole number.";
  if (draft.hasCheck && !isSeconds(draft.timeout, 1, DAY))
    problems.timeout = "Enter a number of seconds, from 1 second to a day.";
  if (draft.hasCheck && expected && (expected.args.length > 1 || Object.keys(expected.kwargs)[0]))
    problems.expect = "Enter one value. Put text with spaces in quotes.";
  const name = draft.checkFunction.trim();
  const isUnfinished = draft.hasCheck && !(name && checkArguments && expected);
  if (isUnfinished || Object.values(problems).flat().some(Boolean)) return { problems };

  const stages = sizes.map((size) => (size.endsWith("%") ? size : Number(size)));
  const holds = draft.stages.flatMap(({ holds }, at) => (holds ? at + 1 : []));
  const pace: Pace = {
    ...(stages.length > 1 ? { stages } : !isWholeGroups && { batch_size: stages[0] }),
    ...(holds.length > 0 && { hold_after: holds }),
    ...(group && { group_by: group }),
    batch_wait_seconds: Number(draft.wait),
    max_failures: Number(draft.maxFailures),
  };
  if (draft.hasCheck) {
    const expect = expected?.args.length ? { expect: expected.args[0] } : {};
    pace.check = {
      function: name,
      ...checkArguments,
      ...expect,
      timeout_seconds: Number(draft.timeout),
    };
  }
  return { pace, problems };
}

/** In sentences, for the question before the start. */
export function describePace(pace: Pace): string {
  const { stages, batch_size: size, group_by: group, check, max_failures: most } = pace;
  const sizes = stages ?? (size ? [size] : []);
  const holds = [pace.hold_after ?? []].flat();
  const first = sizes.slice(0, -1).map((one) => `${one}, then `);
  return [
    sizes.length > 0 && `It goes in batches of ${first.join("")}${sizes.at(-1) ?? ""}.`,
    group && `It takes one ${group} at a time.`,
    holds.length > 0 &&
      (sizes.length > 1
        ? `It holds after stage ${holds.join(" and ")} until it is resumed.`
        : "It holds after each batch until it is resumed."),
    check &&
      `Each batch must pass ${check.function} within ${duration(check.timeout_seconds ?? 60)}.`,
    `It halts ${most ? `after more than ${plural(most, "failure")}` : "at the first failure"}.`,
  ]
    .filter(Boolean)
    .join(" ");
}
