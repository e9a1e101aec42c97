/** Pausing, resuming, cancelling and retrying a rollout. */

import { useState } from "preact/hooks";
import { api } from "../../api/client";
import { useAction } from "../../api/queries";
import { owns, useUser } from "../../api/session";
import type { Rollout } from "../../api/types";
import { number, plural } from "../../lib/text";
import { Names } from "../../ui/CallText";
import { Confirm } from "../../ui/Dialog";
import { Icon } from "../../ui/Icon";
import { Failure, Notice } from "../../ui/Page";
import { budgetText } from "./Banner";
import { hasEnded, type Member } from "./members";
import { Retry } from "./Retry";

interface SteeringProps {
  rollout: Rollout;
  members: Member[];
  onChange: () => void;
}

export function Steering({ rollout, members, onChange }: SteeringProps) {
  const user = useUser();
  const [asking, setAsking] = useState<"resume" | "cancel" | "retry">();
  const pausing = useAction();
  if (!owns(user, rollout) && !user.full_rights) return null;

  const { id, state, retryable } = rollout;
  const pause = () => api.post("/rollouts/{id}/pause", { path: { id } }).finally(onChange);
  const dialog = { rollout, members, onChange, onClose: () => setAsking(undefined) };
  return (
    <>
      <Failure error={pausing.error} />
      {!hasEnded(rollout) && (
        <>
          <button
            class={rollout.held ? "button primary" : "button"}
            disabled={pausing.isBusy}
            onClick={() => (state === "running" ? pausing.run(pause) : setAsking("resume"))}
          >
            <Icon name={state === "running" ? "pause" : "play"} />
            {state === "running" ? "Pause" : "Resume…"}
          </button>
          <button class="button" onClick={() => setAsking("cancel")}>
            <Icon name="stop" />
            Cancel…
          </button>
        </>
      )}
      {retryable.minions + retryable.may_still_run > 0 && (
        <button class="button primary" onClick={() => setAsking("retry")}>
          <Icon name="repeat" />
          Retry…
        </button>
      )}
      {asking === "resume" && <Resume {...dialog} />}
      {asking === "cancel" && <Cancel {...dialog} />}
      {asking === "retry" && <Retry {...dialog} />}
    </>
  );
}

export type DialogProps = SteeringProps & { onClose: () => void };

function Resume({ rollout, members, onChange, onClose }: DialogProps) {
  // A colleague may resume it meanwhile, and this dialog must not then release the next hold.
  const [batch] = useState(rollout.batch);
  const hasMoved = rollout.state !== "paused" || rollout.batch !== batch;
  const path = { id: rollout.id };
  return (
    <Confirm
      title="Resume this rollout?"
      verb="Resume the rollout"
      isBlocked={hasMoved}
      action={() =>
        api
          .post("/rollouts/{id}/resume", { path, body: { expected_batch: batch } })
          .finally(onChange)
      }
      onClose={onClose}
    >
      {hasMoved ? (
        <Notice tone="warn">The rollout has moved on or ended since you opened this dialog.</Notice>
      ) : (
        <Forecast rollout={rollout} members={members} />
      )}
    </Confirm>
  );
}

/** What a resume would lead to. */
function Forecast({ rollout, members }: Pick<DialogProps, "rollout" | "members">) {
  const { on_resume: step, next_batch: next, batch, unsent, failures, max_failures } = rollout;
  const left = plural(unsent, "minion");
  if (failures > max_failures) {
    return (
      <p>
        It will halt {step === "halt" ? "at once" : `when batch ${number(batch)} has ended`}, and
        send nothing more: it has {budgetText(rollout)}. You can then retry it.
      </p>
    );
  }
  if (step === "finish_batch") {
    return (
      <p>
        Batch {number(batch)} has not ended yet.{" "}
        {unsent === 0
          ? "It is the last, so nothing more will be sent."
          : `Unless the rollout then halts or holds, it goes on with the ${left} left.`}
      </p>
    );
  }
  if (step === "hold") {
    return (
      <p>
        It will send nothing yet, since it holds after stage {rollout.stage}. Resume it once more to
        go on with the {left} left.
      </p>
    );
  }
  if (!next) return <p>Every batch has run, so the rollout will end and send nothing more.</p>;
  const names = members.filter((one) => one.batch === next.batch).map(({ minion }) => minion);
  return (
    <>
      <p>
        Batch {number(next.batch)} of {number(rollout.batches)} will run{" "}
        <code>{rollout.function}</code> on {plural(next.minions, "minion")}
        {rollout.batch_wait_seconds > 0 && ", once the wait between batches is over"}:{" "}
        <Names names={names} most={20} />
      </p>
      {unsent > next.minions && (
        <p>
          Unless the rollout halts or holds, it then goes on with the other{" "}
          {plural(unsent - next.minions, "minion")}.
        </p>
      )}
    </>
  );
}

function Cancel({ rollout, onChange, onClose }: DialogProps) {
  const { id, unsent, batch, phase } = rollout;
  return (
    <Confirm
      title="Cancel this rollout?"
      verb="Cancel the rollout"
      isDanger
      isBlocked={hasEnded(rollout)}
      action={() => api.post("/rollouts/{id}/cancel", { path: { id } }).finally(onChange)}
      onClose={onClose}
    >
      {hasEnded(rollout) ? (
        <Notice tone="warn">The rollout has ended since you opened this dialog.</Notice>
      ) : unsent === 0 ? (
        <p>Every batch has been sent, so cancelling spares no minion.</p>
      ) : (
        <p>
          {plural(unsent, "minion")} will not be sent <code>{rollout.function}</code>. The rollout
          cannot be resumed, but a retry can go on with them.
        </p>
      )}
      {phase === "job" && <p>Batch {number(batch)} runs to its end. To kill it, cancel its job.</p>}
    </Confirm>
  );
}
