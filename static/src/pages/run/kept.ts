/** What the form opens with: the address, or a call to edit. */

import { openWithDraft } from "../../api/kept";
import type { Call, JobKind, TargetType } from "../../api/types";
import { formatArguments } from "../../lib/arguments";
import { href, oneOf } from "../../lib/router";
import { idsTarget } from "../../lib/targets";
import { FIRST_PACE } from "../rollouts/pace";
import { hasDryRun, hasProgress, TARGET_TYPES, type Draft } from "./draft";

export const DRAFT = "run";

const targetTypeOf = (name: string | null) =>
  oneOf(Object.keys(TARGET_TYPES) as TargetType[], name);

export function firstDraft(query: URLSearchParams, kind: JobKind): Draft {
  return {
    kind,
    targetType: targetTypeOf(query.get("target_type")) ?? "glob",
    target: query.get("target") ?? "",
    function: query.get("function") ?? "",
    arguments: "",
    isDryRun: false,
    wantsProgress: false,
    isRollout: query.has("rollout"),
    pace: FIRST_PACE,
    masters: query.get("masters")?.split(","),
  };
}

/** Opens the form with this call in it. */
export function editCall(kind: JobKind, call: Call, masters?: string[], note?: string): void {
  const named = { kind, function: call.function };
  const kwargs = { ...call.kwargs };
  const isDryRun = kwargs.test === true && hasDryRun(named);
  const wantsProgress = kwargs.state_events === true && hasProgress(named);
  if (isDryRun) delete kwargs.test;
  if (wantsProgress) delete kwargs.state_events;
  const draft: Draft = {
    ...firstDraft(new URLSearchParams(), kind),
    targetType: targetTypeOf(call.target_type) ?? "glob",
    target: [call.target ?? []].flat().join(" "),
    ...(call.target_type === "list" && Array.isArray(call.target) ? idsTarget(call.target) : {}),
    function: call.function,
    arguments: formatArguments({ args: call.args, kwargs }),
    isDryRun,
    wantsProgress,
    masters,
    note,
  };
  openWithDraft(href(["run"]), DRAFT, draft);
}
