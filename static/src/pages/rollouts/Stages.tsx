import type { Rollout } from "../../api/types";
import { plural } from "../../lib/text";
import { CountList, Mark, Progress } from "../../ui/Status";
import { countMembers, hasEnded, type Member } from "./members";

/** Each stage with its minions' outcomes. A rollout of equal batches and no hold has none to show. */
export function Stages({ rollout, members }: { rollout: Rollout; members: Member[] }) {
  const { plan, held, stage: last, next_batch: next } = rollout;
  if (plan.length < 2 && !plan[0]?.hold) return null;
  const isBetween = rollout.phase === "wait";
  const current = hasEnded(rollout) ? undefined : isBetween ? next?.stage : last;
  return (
    <ol class="stages" aria-label="Stages">
      {plan.map(({ stage, minions, batches, hold }) => {
        const counts = countMembers(members.filter((member) => member.stage === stage));
        return (
          <li key={stage} class="card" aria-current={stage === current ? "step" : undefined}>
            <p class="result-head">
              <strong>Stage {stage}</strong>{" "}
              <span class="actions muted">
                {plural(minions, "minion")}
                {batches > 1 && ` in ${batches} batches`}
              </span>
            </p>
            <Progress counts={counts} />
            <CountList counts={counts} />
            {hold && (
              <Mark tone={held && stage === last ? "warn" : "quiet"} icon="pause">
                {held && stage === last
                  ? "On hold until resumed"
                  : `Holds after ${batches > 1 ? "each batch" : "it"}`}
              </Mark>
            )}
          </li>
        );
      })}
    </ol>
  );
}
