/** The question before a call that may change something. */

import { useState } from "preact/hooks";
import { ApiError } from "../../api/client";
import type { Preview } from "../../api/types";
import { plural } from "../../lib/text";
import { argumentsText, Names } from "../../ui/CallText";
import { Confirm } from "../../ui/Dialog";
import { SentTo, SharedIds, Warnings } from "../masters/parts";
import { describePace } from "../rollouts/pace";
import type { Plan } from "./draft";
import { hasUnknownMinions, reachesNobody } from "./preview";
import { UNKNOWN_MINIONS } from "./Reach";

interface QuestionProps {
  plan: Plan;
  reach?: Preview | "master";
  fetchReach: () => Promise<Preview | null>;
  action: () => Promise<void>;
  onClose: () => void;
}

const minionsOf = ({ minions, undecided }: Preview) => [...minions, ...undecided].sort().join("\n");

export function Question({
  plan: { job, rollout },
  reach,
  fetchReach,
  action,
  onClose,
}: QuestionProps) {
  // It changes only with an error that says so, never while it is being read.
  const [forecast, setForecast] = useState(reach === "master" ? undefined : reach);
  const goAheadIfUnchanged = async () => {
    const now = forecast && (await fetchReach());
    if (now && minionsOf(now) !== minionsOf(forecast)) {
      setForecast(now);
      const cause = "nothing was sent: the target now matches other minions, as shown above";
      throw new ApiError(cause, 409, "conflict");
    }
    await action();
  };
  const atMost = (forecast?.minions.length ?? 0) + (forecast?.undecided.length ?? 0);
  const where = forecast?.complete
    ? `${forecast.undecided.length > 0 ? "up to " : ""}${plural(atMost, "minion")}`
    : reach === "master"
      ? "the master"
      : "every minion that matches";
  return (
    <Confirm
      title={`${rollout ? "Roll out" : "Run"} ${job.function} on ${where}?`}
      verb={`${rollout ? "Roll out" : "Run"} on ${where}`}
      isBlocked={forecast && reachesNobody(forecast)}
      action={goAheadIfUnchanged}
      onClose={onClose}
    >
      <pre class="boxed">
        {job.function} {argumentsText(job, 2000)}
      </pre>
      {forecast && forecast.minions.length > 0 && (
        <p>
          It reaches <Names names={forecast.minions} most={20} />
        </p>
      )}
      {forecast && forecast.undecided.length > 0 && (
        <p>
          It may also reach <Names names={forecast.undecided} most={20} />
        </p>
      )}
      {forecast && hasUnknownMinions(forecast) && <p>{UNKNOWN_MINIONS}</p>}
      {!forecast && reach !== "master" && (
        <p>Whom the target reaches could not be worked out beforehand.</p>
      )}
      <SentTo masters={job.masters} />
      <SharedIds parts={forecast?.masters} />
      <Warnings of={forecast} />
      {rollout && <p>{describePace(rollout)}</p>}
    </Confirm>
  );
}
