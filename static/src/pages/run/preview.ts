/** What the gateway says of a call before it is sent, and whether that stands in its way. */

import { inWordsOfALine } from "../../api/arguments";
import { api } from "../../api/client";
import { ONCE, useQuery, USUAL_MILLISECONDS, type Loaded } from "../../api/queries";
import type { Preview } from "../../api/types";
import { useDebounced } from "../../lib/hooks";
import { parseArgumentJson } from "../../lib/json";
import { sentence } from "../../lib/text";
import { asPublished, targetOf, type Draft, type Plan } from "./draft";

export interface Forecast {
  preview: Loaded<Preview | null>;
  /** Asks again, apart from `preview`. */
  fetchPreview: (signal?: AbortSignal) => Promise<Preview | null>;
  /** Why the call cannot work. */
  obstacle?: string;
  /** From the first keystroke, or press of Run, until the answers that are asked for after it. */
  isStale: boolean;
}

export const reachesNobody = ({ complete, minions, undecided }: Preview): boolean =>
  complete && minions.length + undecided.length === 0;

/** Beyond those of a master that did not answer, which a warning names. */
export const hasUnknownMinions = ({ complete, masters = [] }: Preview): boolean =>
  !complete && masters.every(({ state }) => state === "answered");

function obstacleIn({ data, error }: Loaded<Preview | null>): string | undefined {
  // Any other error may be the preview's alone.
  if (error) return error.status === 422 ? inWordsOfALine(error.message) : undefined;
  const refusing = data?.masters?.filter(({ allowed }) => allowed === false) ?? [];
  if (refusing.length > 0)
    return `your rules do not allow this call on ${refusing.map(({ master }) => master).join(", ")}`;
  if (data?.allowed === false) return "your rules do not allow this call";
  return data && reachesNobody(data) ? "the target matches no minion" : undefined;
}

/** Why a rollout's check would be refused. */
function useCheckObstacle(draft: Draft, plan?: Plan): string | undefined {
  const { function: name, args, kwargs } = plan?.rollout?.check ?? {};
  const body = JSON.stringify(name ? { ...targetOf(draft), function: name, args, kwargs } : null);
  const settled = useDebounced(body, 250);
  const { data, isStale } = useQuery(settled, (signal) => fetchPreviewOf(settled, signal), ONCE);
  const isRefused = !isStale && settled === body && data?.allowed === false;
  return isRefused ? "your rules do not allow this check" : undefined;
}

async function fetchPreviewOf(body: string, signal?: AbortSignal): Promise<Preview | null> {
  const asked = parseArgumentJson(body) as ReturnType<typeof targetOf> | null;
  return asked && api.post("/preview", { body: asked, signal });
}

export function useForecast(draft: Draft, presses: number, plan?: Plan): Forecast {
  const isAsked =
    draft.kind === "minion" && targetOf(draft).target.length > 0 && draft.masters?.length !== 0;
  const body = JSON.stringify(isAsked ? (plan ? asPublished(plan.job) : targetOf(draft)) : null);
  const settled = useDebounced(body, 250);
  const fetchPreview = (signal?: AbortSignal) => fetchPreviewOf(settled, signal);
  // Each refusal is audited, so that is not repeated.
  const loaded = useQuery([settled, presses], fetchPreview, (found) =>
    found && found.allowed !== false ? USUAL_MILLISECONDS : ONCE,
  );
  const preview = { ...loaded, isStale: loaded.isStale || settled !== body };

  const { kind } = draft;
  const typed = kind === "minion" ? "" : draft.function.trim();
  const name = useDebounced(typed, 250);
  const check = async (signal: AbortSignal) =>
    /^\w+\.\w+$/.test(name)
      ? api.get("/functions/{name}/runnable", { path: { name }, query: { kind }, signal })
      : { reason: name ? "a function's name is `module.function`" : null };
  const runnable = useQuery([kind, name], check, ONCE);

  const checkObstacle = useCheckObstacle(draft, plan);
  const isStale = preview.isStale || runnable.isStale || name !== typed;
  const obstacle = isStale
    ? undefined
    : (runnable.data?.reason ?? obstacleIn(preview) ?? checkObstacle);
  // The form says what is wrong with the call, so there is no reach to show and nothing to try again.
  const shown =
    preview.error?.status === 422 ? { ...preview, data: null, error: undefined } : preview;
  return { preview: shown, fetchPreview, obstacle: obstacle && sentence(obstacle), isStale };
}
