/** What the form for a job holds, and the request that it stands for. */

import type { JobKind, JobRequest, RolloutRequest, TargetType } from "../../api/types";
import type { Arguments } from "../../lib/arguments";
import type { Pace, PaceDraft } from "../rollouts/pace";

export interface Draft {
  kind: JobKind;
  targetType: TargetType;
  target: string;
  function: string;
  arguments: string;
  isDryRun: boolean;
  wantsProgress: boolean;
  isRollout: boolean;
  pace: PaceDraft;
  /** Undefined for all, or where there is no choice. */
  masters?: string[];
  /** Says where a form that was filled in for the user got its values. */
  note?: string;
}

/** Each type's name, and an example. */
export const TARGET_TYPES: Record<TargetType, [string, string]> = {
  glob: ["Glob", "web*"],
  list: ["List", "web1, web2"],
  grain: ["Grain", "os:Debian"],
  compound: ["Compound", "web* and G@os:Debian"],
  nodegroup: ["Nodegroup", "webs"],
  pcre: ["Regex", "web\\d+"],
  grain_pcre: ["Grain regex", "os:(Debian|Ubuntu)"],
  pillar: ["Pillar", "tier:front"],
  pillar_pcre: ["Pillar regex", "tier:(front|back)"],
  pillar_exact: ["Pillar, exact", "tier:front"],
  ipcidr: ["Subnet", "10.0.0.0/24"],
};

/** Only these honour `test=True`. Others, such as `state.low`, would ignore it and make changes. */
export function hasDryRun({ kind, function: name }: Pick<Draft, "kind" | "function">): boolean {
  const names =
    kind === "runner"
      ? /^state\.(orch|orchestrate|sls)$/
      : /^state\.(apply|highstate|sls|sls_id|single|top|high)$/;
  return kind !== "wheel" && names.test(name.trim());
}

/** Only these fire an event after each state. */
export const hasProgress = (draft: Pick<Draft, "kind" | "function">): boolean =>
  draft.kind === "minion" && /^state\.(apply|highstate|sls|test)$/.test(draft.function.trim());

const READS = {
  minion:
    /^(test\.(ping|version|versions_report|echo|arg|true)|(grains|pillar|config)\.(get|item|items|ls|keys)|sys\.(doc|list_\w+)|disk\.usage|status\.(uptime|loadavg|meminfo)|service\.status|pkg\.(version|list_pkgs)|saltutil\.running)$/,
  runner: /^(jobs\.(active|list_jobs?|lookup_jid)|manage\.(up|down|status|present|versions))$/,
  wheel: /^key\.(list|list_all|finger)$/,
};

export interface Plan {
  job: JobRequest & Arguments;
  rollout?: RolloutRequest;
  /** Whether it is a dry run, or a function known only to read. */
  isHarmless: boolean;
}

/** The call as the user's rules will judge it, with the keyword that `progress` adds. */
export const asPublished = ({ progress, ...job }: Plan["job"]): JobRequest =>
  progress ? { ...job, kwargs: { ...job.kwargs, state_events: true } } : job;

export type Problems = Partial<Record<keyof Draft, string>>;

export function targetOf({ targetType, target, masters }: Draft): {
  target: string | string[];
  target_type: TargetType;
  masters?: string[];
} {
  const ids = target.split(/[\s,]+/).filter(Boolean);
  return {
    target: targetType === "list" ? ids : target.trim(),
    target_type: targetType,
    ...(masters && { masters }),
  };
}

/** There is no plan while a field is wrong or missing, or the arguments have not been `read`, or a rollout has no `pace`. */
export function readDraft(
  draft: Draft,
  read?: Arguments,
  pace?: Pace,
): { plan?: Plan; problems: Problems } {
  const problems: Problems = {};
  const [name, isOnMinions] = [draft.function.trim(), draft.kind === "minion"];
  const isDryRun = draft.isDryRun && hasDryRun(draft);
  const given = read ?? { args: [], kwargs: {} };
  if (isDryRun && "test" in given.kwargs)
    problems.arguments = "The switch for a dry run already sets test.";
  const progress = draft.wantsProgress && hasProgress(draft);
  if (progress && "state_events" in given.kwargs)
    problems.arguments = "The switch for progress already sets state_events.";
  const call = {
    function: name,
    args: given.args,
    kwargs: isDryRun ? { ...given.kwargs, test: true } : given.kwargs,
  };

  const isRollout = draft.isRollout && isOnMinions;
  if (
    Object.keys(problems).length > 0 ||
    !read ||
    !name ||
    (isRollout && !pace) ||
    draft.masters?.length === 0 ||
    (isOnMinions && targetOf(draft).target.length === 0)
  )
    return { problems };

  const { kind, masters } = draft;
  const work = { ...call, ...(progress && { progress }) };
  const check = isRollout ? pace?.check : undefined;
  const plan = {
    job: { ...(isOnMinions ? targetOf(draft) : { kind, ...(masters && { masters }) }), ...work },
    rollout: isRollout ? { ...targetOf(draft), ...work, ...pace } : undefined,
    isHarmless:
      (isDryRun || READS[kind].test(name)) && (!check || READS.minion.test(check.function)),
  };
  return { plan, problems };
}
