import { useState } from "preact/hooks";
import { useArguments } from "../../api/arguments";
import { api } from "../../api/client";
import { ONCE, useQuery } from "../../api/queries";
import { retryRollout } from "../../api/start";
import type { RetryRequest, Rollout } from "../../api/types";
import { formatArguments, type Arguments } from "../../lib/arguments";
import { plural } from "../../lib/text";
import { ArgumentsField } from "../../ui/ArgumentsField";
import { argumentsText, Names } from "../../ui/CallText";
import { Confirm } from "../../ui/Dialog";
import { Switch, TextField } from "../../ui/Fields";
import { Failure, Notice } from "../../ui/Page";
import { InputField } from "../tasks/InputField";
import { readInputs, type Texts } from "../tasks/inputs";
import type { Member } from "./members";
import { COUNT } from "./pace";
import type { DialogProps } from "./Steering";

const REDACTED = "<redacted>";

/** Which part of a retry a minion belongs to, if any. */
function partOf({ failure, jid, outcome, retried_in: retry }: Member) {
  if (retry) return undefined;
  if (jid === null) return "unsent";
  if (failure === "silent" || failure === "unconfirmed") return "silent";
  if (outcome === "running" || outcome === "pending") return "silent";
  return failure ? "failed" : undefined;
}

/** A field for a call's arguments, if its secret ones are no longer stored. */
function useArgumentsAgain(label: string, call: Arguments | false | null) {
  const [stored] = useState(call ? formatArguments(call) : "");
  const isGone = stored.includes(REDACTED);
  const [line, setLine] = useState(isGone ? stored : "");
  const read = useArguments(line);
  if (!isGone) return { isReady: true };
  return {
    given: read.given,
    isReady: Boolean(read.given) && !read.isStale && !line.includes(REDACTED),
    field: <ArgumentsField label={label} value={line} read={read} onChange={setLine} />,
  };
}

/** Fields for a task's secret inputs, if they are no longer stored. */
function useSecretInputs(name: string | null) {
  const [texts, setTexts] = useState<Texts>(new Map());
  const task = useQuery(
    name,
    async (signal) => (name ? api.get("/tasks/{name}", { path: { name }, signal }) : null),
    ONCE,
  );
  if (!name) return { isReady: true };
  const secrets = task.data?.inputs.filter(({ secret }) => secret) ?? [];
  const { values, problems } = readInputs(secrets, texts);
  return {
    values,
    isReady: Boolean(task.data) && problems.size === 0,
    fields: (
      <>
        {secrets.map((input) => (
          <InputField
            key={input.name}
            input={input}
            texts={texts}
            onChange={(text) => setTexts(new Map(texts).set(input.name, text))}
          />
        ))}
        <Failure error={task.error} />
      </>
    ),
  };
}

/** What must be given again, because secrets are not kept once a rollout has ended. */
function useSecrets(rollout: Rollout) {
  const { task, check } = rollout;
  const isGone = rollout.arguments_gone || Boolean(check?.arguments_gone);
  const job = useArgumentsAgain("Arguments", !task && rollout);
  const checking = useArgumentsAgain("Check's arguments", !task && check);
  const expectation = { args: [check?.expect ?? null], kwargs: {} };
  const expected = useArgumentsAgain("Expected return", !task && expectation);
  const inputs = useSecretInputs(isGone ? task : null);
  const body: RetryRequest = {
    ...job.given,
    check: check && !task ? { ...checking.given, expect: expected.given?.args[0] } : undefined,
    inputs: inputs.values,
  };
  return {
    body,
    isReady: [job, checking, expected, inputs].every(({ isReady }) => isReady),
    fields: isGone && (
      <>
        <Notice tone="quiet">
          Secrets are not kept once a rollout has ended.{" "}
          {task ? "Enter them again." : `Replace each ${REDACTED} with its value.`}
        </Notice>
        {job.field}
        {checking.field}
        {expected.field}
        {inputs.fields}
      </>
    ),
  };
}

export function Retry({ rollout, members, onChange, onClose }: DialogProps) {
  // Fixed when the dialog opens: the gateway refuses the retry if its minions are then others.
  const [{ retryable, failed, unsent, silent }] = useState(() => {
    const names = (part: ReturnType<typeof partOf>) =>
      members.filter((member) => partOf(member) === part).map(({ minion }) => minion);
    const { retryable } = rollout;
    return { retryable, failed: names("failed"), unsent: names("unsent"), silent: names("silent") };
  });
  const [withSilent, setWithSilent] = useState(false);
  const [budget, setBudget] = useState(String(rollout.max_failures));
  const secrets = useSecrets(rollout);
  const count = retryable.minions + (withSilent ? retryable.may_still_run : 0);
  const hasChanged = JSON.stringify(rollout.retryable) !== JSON.stringify(retryable);
  const isBudget = COUNT.test(budget.trim());
  const body: RetryRequest = {
    ...secrets.body,
    include_may_still_run: withSilent,
    expected_minions: count,
    max_failures: rollout.task ? undefined : Number(budget),
  };
  return (
    <Confirm
      title={`Retry ${rollout.task ?? rollout.function}?`}
      verb={`Retry on ${plural(count, "minion")}`}
      isBlocked={count === 0 || hasChanged || !isBudget || !secrets.isReady}
      action={() => retryRollout(rollout.id, body).finally(onChange)}
      onClose={onClose}
    >
      <pre class="boxed">
        {rollout.function} {argumentsText(rollout, 2000)}
      </pre>
      <p>A retry is a new rollout with the same stages, holds and check.</p>
      {failed.length > 0 && (
        <p>
          It runs the job again on <Names names={failed} most={20} />
        </p>
      )}
      {unsent.length > 0 && (
        <p>
          It runs the job for the first time on <Names names={unsent} most={20} />
        </p>
      )}
      {retryable.may_still_run > 0 && (
        <Switch
          label={`Add ${plural(retryable.may_still_run, "minion")} that may still run the first job`}
          hint="These minions have not returned a result."
          isOn={withSilent}
          onChange={setWithSilent}
        />
      )}
      {withSilent && (
        <Notice tone="warn">
          The job may then run twice on <Names names={silent} most={20} />
        </Notice>
      )}
      {secrets.fields}
      {!rollout.task && (
        <TextField
          label="Failures allowed"
          value={budget}
          problem={isBudget ? undefined : "Enter a whole number."}
          onChange={setBudget}
        />
      )}
      {hasChanged && (
        <Notice tone="bad">
          A late return or another retry has changed which minions are left. Go back and look again.
        </Notice>
      )}
    </Confirm>
  );
}
