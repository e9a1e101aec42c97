/** What the form opens with: the address, and the draft that its history entry names. */

import { onSessionEnd, type User } from "../../api/session";
import type { Call, JobKind, TargetType } from "../../api/types";
import { formatArguments } from "../../lib/arguments";
import { href, navigate, oneOf } from "../../lib/router";
import { idsTarget } from "../../lib/targets";
import { hasDryRun, hasProgress, TARGET_TYPES, type Draft } from "./draft";

/** Arguments may be secret. The browser would keep them on disk, and for the tab's next user. */
const drafts = new Map<string, Partial<Draft>>();
onSessionEnd(() => drafts.clear());
const keyOf = ({ eauth, user }: User, name: unknown) => JSON.stringify([eauth, user, name]);

function keep(user: User, draft: Partial<Draft>): number {
  const name = Math.random();
  drafts.set(keyOf(user, name), draft);
  return name;
}

/** Going back then finds the form as it is now. */
export const keepForBack = (user: User, draft: Draft): void =>
  history.replaceState(keep(user, draft), "");

const targetTypeOf = (name: string | null) =>
  oneOf(Object.keys(TARGET_TYPES) as TargetType[], name);

export function firstDraft(user: User, query: URLSearchParams, kinds: JobKind[]): Draft {
  const draft: Draft = {
    kind: "minion",
    targetType: targetTypeOf(query.get("target_type")) ?? "glob",
    target: query.get("target") ?? "",
    function: query.get("function") ?? "",
    arguments: "",
    isDryRun: false,
    wantsProgress: false,
    isRollout: query.has("rollout"),
    batchSize: "25%",
    batchWait: "0",
    maxFailures: "0",
    ...drafts.get(keyOf(user, history.state)),
  };
  return { ...draft, kind: oneOf(kinds, draft.kind) ?? kinds[0] ?? "minion" };
}

/** Opens the form with this call in it. */
export function editCall(user: User, kind: JobKind, call: Call, note?: string): void {
  const named = { kind, function: call.function, isRollout: false };
  const kwargs = { ...call.kwargs };
  const isDryRun = kwargs.test === true && hasDryRun(named);
  const wantsProgress = kwargs.state_events === true && hasProgress(named);
  if (isDryRun) delete kwargs.test;
  if (wantsProgress) delete kwargs.state_events;
  const draft: Partial<Draft> = {
    kind,
    targetType: targetTypeOf(call.target_type) ?? "glob",
    target: [call.target ?? []].flat().join(" "),
    ...(call.target_type === "list" && Array.isArray(call.target) ? idsTarget(call.target) : {}),
    function: call.function,
    arguments: formatArguments({ args: call.args, kwargs }),
    isDryRun,
    wantsProgress,
    note,
  };
  navigate(href(["run"]), keep(user, draft));
}
