import { useEffect, useMemo, useState } from "preact/hooks";
import { api, API_PATH } from "../../api/client";
import { useDraft } from "../../api/kept";
import { ONCE, useAction, useQuery, type Loaded } from "../../api/queries";
import { mayRunKind, useUser } from "../../api/session";
import { startJob, startRollout } from "../../api/start";
import type { JobKind, Preview, TargetType } from "../../api/types";
import { useDebounced, useLatest } from "../../lib/hooks";
import { parseArgumentJson } from "../../lib/json";
import { usePlace } from "../../lib/router";
import { plural } from "../../lib/text";
import { argumentsText, Names } from "../../ui/CallText";
import { Confirm } from "../../ui/Dialog";
import { CodeField, Segments, SelectField, Switch, TextField } from "../../ui/Fields";
import { Icon } from "../../ui/Icon";
import { Card, Empty, Failure, Notice, Page } from "../../ui/Page";
import { CopyButton } from "../../ui/Value";
import { asCurl } from "./curl";
import { Docs } from "./Docs";
import {
  asPublished,
  hasDryRun,
  hasProgress,
  readDraft,
  TARGET_TYPES,
  targetOf,
  type Draft,
  type Plan,
} from "./draft";
import { FunctionField } from "./FunctionField";
import { DRAFT, firstDraft } from "./kept";
import { Reach } from "./Reach";

const KINDS: [JobKind, string][] = [
  ["minion", "On minions"],
  ["runner", "Runner"],
  ["wheel", "Wheel"],
];
const TARGET_OPTIONS = Object.entries(TARGET_TYPES).map(
  ([type, [name]]) => [type as TargetType, name] as const,
);

/** It is stale from the first keystroke, or press of Run, until the answer that is asked for after it. */
function usePreview(draft: Draft, presses: number, plan?: Plan): Loaded<Preview | null> {
  const isAsked = draft.kind === "minion" && targetOf(draft).target.length > 0;
  const body = JSON.stringify(isAsked ? (plan ? asPublished(plan.job) : targetOf(draft)) : null);
  const settled = useDebounced(body, 250);
  const preview = useQuery(
    [settled, presses],
    async (signal) => {
      const asked = parseArgumentJson(settled) as ReturnType<typeof targetOf> | null;
      return asked && api.post("/preview", { body: asked, signal });
    },
    ONCE,
  );
  return { ...preview, isStale: preview.isStale || settled !== body };
}

export function Run() {
  const user = useUser();
  const { query } = usePlace();
  const kinds = KINDS.filter(([kind]) => mayRunKind(user, kind));
  const [draft, setDraft, markSent] = useDraft(DRAFT, () =>
    firstDraft(query, kinds[0]?.[0] ?? "minion"),
  );
  const start = ({ job, rollout }: Plan) =>
    (rollout ? startRollout(rollout) : startJob(job)).then(markSent);
  const set =
    <K extends keyof Draft>(name: K) =>
    (value: Draft[K]) =>
      setDraft((before) => ({ ...before, [name]: value }));
  const { plan, problems } = useMemo(
    () => readDraft({ ...draft, isRollout: draft.isRollout && user.may.start_rollouts }),
    [draft, user],
  );
  const [presses, setPresses] = useState(0);
  const preview = usePreview(draft, presses, plan);
  // Where the master decides, the preview names no minion, although the job may reach them all.
  const knowsReach = user.rules !== null;
  const sending = useAction();
  const [wish, setWish] = useState<Draft>();
  const [isAsking, setAsking] = useState(false);

  const isOnMinions = draft.kind === "minion";
  const isRefused = isOnMinions && !preview.isStale && preview.data?.allowed === false;
  // A press of Run waits for the preview, so that no question names the reach of an older target or fleet.
  const isDue = wish === draft && !preview.isStale;
  const goAhead = useLatest(() => {
    setWish(undefined);
    if (!plan || isRefused) return;
    if (plan.isHarmless) sending.run(() => start(plan));
    else setAsking(true);
  });
  useEffect(() => {
    if (isDue) goAhead.current();
  }, [isDue, goAhead]);

  const submit = (event: Event) => {
    event.preventDefault();
    setWish(draft);
    setPresses(presses + 1);
  };
  const verb = plan?.rollout
    ? "Start rollout"
    : draft.isDryRun && hasDryRun(draft)
      ? "Dry run"
      : "Run";
  const isBusy = sending.isBusy || wish === draft;
  return (
    <Page title="Run">
      {draft.note && <Notice tone="quiet">{draft.note}</Notice>}
      <div class="columns run">
        <div class="stack">
          <form class="card card-body stack" onSubmit={submit}>
            {kinds.length > 1 && (
              <Segments
                label="Where it runs"
                value={draft.kind}
                options={kinds}
                onChange={set("kind")}
              />
            )}
            {isOnMinions && (
              <div class="field-row target">
                <TextField
                  label="Target"
                  isCode
                  value={draft.target}
                  placeholder={TARGET_TYPES[draft.targetType][1]}
                  onChange={set("target")}
                />
                <SelectField
                  label="Match by"
                  value={draft.targetType}
                  options={TARGET_OPTIONS}
                  onChange={set("targetType")}
                />
              </div>
            )}
            <FunctionField kind={draft.kind} value={draft.function} onChange={set("function")} />
            <CodeField
              label="Arguments"
              value={draft.arguments}
              problem={problems.arguments}
              hint={
                <>
                  Words, <code>name=value</code> and JSON, as in{" "}
                  <code>{'nginx pillar={"port": 80}'}</code>. Quotes keep text whole.
                </>
              }
              onChange={set("arguments")}
            />
            <Switch
              label="Dry run"
              hint={
                hasDryRun(draft)
                  ? "Report what the states would change, and change nothing."
                  : "Only for state runs, such as state.apply."
              }
              isOn={draft.isDryRun && hasDryRun(draft)}
              isDisabled={!hasDryRun(draft)}
              onChange={set("isDryRun")}
            />
            {isOnMinions && (
              <Switch
                label="Progress"
                hint={
                  hasProgress(draft)
                    ? "Show how many states each minion has done, while it runs."
                    : "Only for state runs, such as state.apply, outside a rollout."
                }
                isOn={draft.wantsProgress && hasProgress(draft)}
                isDisabled={!hasProgress(draft)}
                onChange={set("wantsProgress")}
              />
            )}
            {isOnMinions && user.may.start_rollouts && (
              <>
                <Switch
                  label="Rollout"
                  hint="Run in batches, and halt on failures."
                  isOn={draft.isRollout}
                  onChange={set("isRollout")}
                />
                {draft.isRollout && (
                  <div class="field-row">
                    <TextField
                      label="Batch size"
                      value={draft.batchSize}
                      problem={problems.batchSize}
                      onChange={set("batchSize")}
                    />
                    <TextField
                      label="Wait (seconds)"
                      value={draft.batchWait}
                      problem={problems.batchWait}
                      onChange={set("batchWait")}
                    />
                    <TextField
                      label="Failures allowed"
                      value={draft.maxFailures}
                      problem={problems.maxFailures}
                      onChange={set("maxFailures")}
                    />
                  </div>
                )}
              </>
            )}
            <Failure error={sending.error} />
            <div class="form-foot">
              <button class="button primary" disabled={!plan || isRefused || sending.isBusy}>
                <Icon name={isBusy ? "spinner" : "play"} />
                {verb}
              </button>
              {isRefused && <span class="muted">Your rules do not allow this call.</span>}
            </div>
          </form>
          <Card title="The same with curl" actions={plan && <CopyButton elementId="curl" />}>
            {plan ? (
              <pre id="curl" class="card-body">
                {asCurl(plan, location.origin + API_PATH)}
              </pre>
            ) : (
              <Empty icon="code" title="Fill in the form to get the command" />
            )}
          </Card>
        </div>
        <div class="stack">
          {isOnMinions && knowsReach && (
            <Reach preview={preview.error ? { ...preview, data: undefined } : preview} />
          )}
          <Docs kind={draft.kind} name={draft.function} />
        </div>
      </div>
      {isAsking && plan && (
        <Question
          plan={plan}
          reach={
            isOnMinions
              ? preview.error || !knowsReach
                ? undefined
                : (preview.data ?? undefined)
              : "master"
          }
          action={() => start(plan)}
          onClose={() => setAsking(false)}
        />
      )}
    </Page>
  );
}

interface QuestionProps {
  plan: Plan;
  reach?: Preview | "master";
  action: () => Promise<void>;
  onClose: () => void;
}

function Question({ plan: { job, rollout }, reach, action, onClose }: QuestionProps) {
  const forecast = reach === "master" ? undefined : reach;
  const atMost = (forecast?.minions.length ?? 0) + (forecast?.undecided.length ?? 0);
  const where = forecast
    ? `${forecast.undecided.length > 0 ? "up to " : ""}${plural(atMost, "minion")}`
    : reach
      ? "the master"
      : "every minion that matches";
  return (
    <Confirm
      title={`${rollout ? "Roll out" : "Run"} ${job.function} on ${where}?`}
      verb={`${rollout ? "Roll out" : "Run"} on ${where}`}
      action={action}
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
      {!reach && <p>Whom the target reaches could not be worked out beforehand.</p>}
      {rollout && (
        <p>
          In batches of {rollout.batch_size}, halting{" "}
          {rollout.max_failures
            ? `after more than ${plural(rollout.max_failures, "failure")}`
            : "at the first failure"}
          .
        </p>
      )}
    </Confirm>
  );
}
