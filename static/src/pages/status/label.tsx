/** A state in words. What a limited user may not see, and what is no longer stored, is null. */

import type { FleetState, StateLabel } from "../../api/types";
import { href } from "../../lib/router";
import { clip } from "../../lib/text";
import { Mark, Status } from "../../ui/Status";
import { useMasterQuery } from "../masters/choice";

export function titleOf({ kind, id }: StateLabel): string {
  if (kind === "render_error") return `${clip(id ?? "", 200) || "The states"} did not render`;
  return id === null || kind === "unlisted" ? "States that are not stored" : clip(id, 200);
}

export function StateLink({
  state,
  search,
}: {
  state: StateLabel & { key: string };
  search?: string;
}) {
  const { function: called, name, id, kind } = state;
  const masterQuery = useMasterQuery();
  return (
    <span class="call">
      <a href={href(["status", state.key], { search, ...masterQuery })}>{titleOf(state)}</a>{" "}
      {kind === "state" && (
        <code class="muted">
          {clip(called ?? "", 80)}
          {name !== null && name !== id && ` ${clip(name, 120)}`}
        </code>
      )}
    </span>
  );
}

export const NO_COMMENT = "The message is hidden, or no longer stored.";

export function Comment({ state: { comment } }: { state: Pick<StateLabel, "comment"> }) {
  if (comment === null) return <span class="muted">{NO_COMMENT}</span>;
  return <bdi class="comment">{clip(comment, 300)}</bdi>;
}

type Marks = Pick<FleetState, "status" | "by_requisite" | "changes_every_run"> & {
  dry_run?: boolean;
};

export function StateMarks({ state }: { state: Marks }) {
  return (
    <span class="marks">
      {state.by_requisite ? (
        <Mark tone="quiet" icon="slashed">
          requisite failed
        </Mark>
      ) : (
        <Status state={state.status} />
      )}
      {state.status === "failed" && state.dry_run && <span class="tag">in a dry run</span>}
      {state.changes_every_run && <span class="tag">changes on every run</span>}
    </span>
  );
}
