/** The question before a call that may change something. */

import { useState } from "preact/hooks";
import { ApiError } from "../../api/client";
import type { Preview } from "../../api/types";
import { plural } from "../../lib/text";
import { argumentsText, Names } from "../../ui/CallText";
import { Confirm } from "../../ui/Dialog";
import { throughMasters } from "../masters/choice";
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

export const reachChanged = (): ApiError =>
  new ApiError(
    "nothing was sent: the target now matches other minions, as shown above",
    409,
    "conflict",
  );

const idsOf = ({ minions, undecided }: Pick<Preview, "minions" | "undecided">) =>
  [...minions, ...undecided].sort();

/** For each master too, since another master's host may have an id that is already listed. */
const minionsOf = (preview: Preview) =>
  JSON.stringify([preview, ...(preview.masters ?? [])].map(idsOf));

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
      throw reachChanged();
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
      title={`${rollout ? "Roll out" : "Run"} ${job.function} on ${where}${throughMasters(job.masters)}?`}
      verb={`${rollout ? "Roll out" : "Run"} on ${where}${throughMasters(job.masters)}`}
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
        <p>The gateway could not work out which minions the target matches.</p>
      )}
      <SentTo masters={job.masters} />
      <SharedIds parts={forecast?.masters} />
      <Warnings of={forecast} />
      {rollout && <p>{describePace(rollout)}</p>}
    </Confirm>
  );
}
