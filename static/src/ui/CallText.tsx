/** The parts of a call, in a line each. */

import type { Call } from "../api/types";
import { showArguments } from "../lib/arguments";
import { clip, number } from "../lib/text";
import { wordFor } from "./Status";

export function argumentsText(call: Pick<Call, "args" | "kwargs">, length: number): string {
  return clip(showArguments(call), length);
}

export function TargetText({ call }: { call: Pick<Call, "target" | "target_type"> }) {
  const { target, target_type: type } = call;
  if (target === null) return <span class="muted">none</span>;
  if (target.length === 0) return <span class="muted">hidden</span>;
  if (typeof target !== "string" && type === "list") return <Names names={target} most={3} />;
  return (
    <span>
      <code>{clip([target].flat().join(" "), 120)}</code>
      {type && type !== "glob" && <span class="muted"> {wordFor(type)}</span>}
    </span>
  );
}

export function Names({ names, most }: { names: string[]; most: number }) {
  return (
    <span>
      <code>{names.slice(0, most).join(", ")}</code>
      {names.length > most && <span class="muted"> and {number(names.length - most)} more</span>}
    </span>
  );
}
