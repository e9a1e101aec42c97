/** What a rollout is doing, what went wrong on which minions, and what comes next. */

import { useUser } from "../../api/session";
import type { Rollout, RolloutFailure } from "../../api/types";
import { minionKey } from "../../lib/masters";
import { href } from "../../lib/router";
import { number, plural } from "../../lib/text";
import { Notice, Prose } from "../../ui/Page";
import { Time } from "../../ui/Time";
import { pageOf } from "./links";
import { hasEnded, type Member } from "./members";

const MOST_NAMED = 8;

/** The words before and after the minions' names. */
const FAILURES: Record<RolloutFailure, [string, string?]> = {
  failed: ["The job failed on"],
  check_failed: ["The check failed on"],
  lost: ["The job ended without a return on"],
  silent: ["No answer came from", "The job may still run there."],
  unconfirmed: ["It is unknown whether the job was sent to", "It may have run there."],
  unchecked: ["The job succeeded, but was not checked, on"],
};

interface BannerProps {
  rollout: Rollout;
  members: Member[];
}

export const budgetText = ({ failures, max_failures: most }: Rollout): string =>
  `${plural(failures, "failure")}, where ${most === 0 ? "none is" : `${number(most)} ${most === 1 ? "is" : "are"}`} allowed`;

export function Banner({ rollout, members }: BannerProps) {
  const { state, reason, failures, max_failures: most, unsent } = rollout;
  const isHalted = state === "halted";
  const isOverBudget = isHalted && failures > most;
  const notSent = hasEnded(rollout) && unsent > 0 && (
    <> The job was not sent to {plural(unsent, "minion")}.</>
  );
  return (
    <>
      {isOverBudget && (
        <Notice tone="bad">
          <strong>Halted after {budgetText(rollout)}.</strong>
          {notSent}
          <Failures rollout={rollout} members={members} />
        </Notice>
      )}
      {!isOverBudget && reason && (
        <Notice tone={isHalted ? "bad" : state === "cancelled" ? "quiet" : "warn"}>
          {/* A late return may have replaced the failure that the reason names. */}
          {isHalted && <strong>When it halted: </strong>}
          <Prose text={reason} />
          {notSent}
        </Notice>
      )}
      {!isOverBudget && failures > 0 && (
        <Notice tone="warn">
          <strong>{budgetText(rollout)}.</strong>
          <Failures rollout={rollout} members={members} />
        </Notice>
      )}
      <Phase rollout={rollout} />
    </>
  );
}

function Failures({ rollout, members }: BannerProps) {
  const user = useUser();
  const kinds = (Object.keys(FAILURES) as RolloutFailure[]).filter(
    (kind) => rollout.failure_counts[kind],
  );
  return (
    <ul>
      {kinds.map((kind) => {
        const named = members.filter(({ failure }) => failure === kind).slice(0, MOST_NAMED);
        const others = (rollout.failure_counts[kind] ?? 0) - named.length;
        return (
          <li key={kind}>
            {FAILURES[kind][0]}{" "}
            {named.map((member, at) => (
              <span key={minionKey(member)}>
                {at > 0 && ", "}
                <a href={pageOf(user, member)}>{member.minion}</a>
              </span>
            ))}
            {others > 0 &&
              (named.length > 0 ? ` and ${number(others)} more` : plural(others, "minion"))}
            . {FAILURES[kind][1]}
          </li>
        );
      })}
    </ul>
  );
}

/** The batch that is out, or when the next is due. */
function Phase({ rollout }: { rollout: Rollout }) {
  const { phase, batch, batches, batch_jid: jid, next_batch: next, check_until: until } = rollout;
  const nth = (which: number) => `Batch ${number(which)} of ${number(batches)}`;
  if (phase === "job") {
    return (
      <Notice tone="busy">
        {nth(batch)} is running. {jid && <a href={href(["jobs", jid])}>Follow its job</a>}
      </Notice>
    );
  }
  if (phase === "check") {
    return (
      <Notice tone="busy">
        {nth(batch)} is being checked.{" "}
        {until && (
          <>
            The check is tried until it passes, or until <Time at={until} isExact />.
          </>
        )}
      </Notice>
    );
  }
  if (!next?.due_at || rollout.failures > rollout.max_failures) return null;
  return (
    <Notice tone="busy">
      {nth(next.batch)}, with {plural(next.minions, "minion")}, is due at{" "}
      <Time at={next.due_at} isExact /> (<Time at={next.due_at} />
      ).
    </Notice>
  );
}
