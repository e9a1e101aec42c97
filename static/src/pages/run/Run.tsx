import { useEffect, useState } from "preact/hooks";
import { useArguments } from "../../api/arguments";
import { API_PATH } from "../../api/client";
import { useDraft } from "../../api/kept";
import { useAction } from "../../api/queries";
import { mayRunKind, useUser } from "../../api/session";
import { startJob, startRollout } from "../../api/start";
import type { JobKind, TargetType } from "../../api/types";
import { useLatest } from "../../lib/hooks";
import { usePlace } from "../../lib/router";
import { ArgumentsField } from "../../ui/ArgumentsField";
import { Segments, SelectField, Switch, TextField } from "../../ui/Fields";
import { Icon } from "../../ui/Icon";
import { Card, Empty, Failure, Notice, Page, Prose } from "../../ui/Page";
import { CopyButton } from "../../ui/Value";
import { chosenMasters, MasterField } from "../masters/choice";
import { PaceFields, usePace } from "../rollouts/PaceFields";
import { asCurl } from "./curl";
import { Docs } from "./Docs";
import { hasDryRun, hasProgress, readDraft, TARGET_TYPES, type Draft, type Plan } from "./draft";
import { FunctionField } from "./FunctionField";
import { DRAFT, firstDraft } from "./kept";
import { useForecast } from "./preview";
import { Question } from "./Question";
import { Reach } from "./Reach";

const KINDS: [JobKind, string][] = [
  ["minion", "On minions"],
  ["runner", "Runner"],
  ["wheel", "Wheel"],
];
const TARGET_OPTIONS = Object.entries(TARGET_TYPES).map(
  ([type, [name]]) => [type as TargetType, name] as const,
);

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
  const read = useArguments(draft.arguments);
  const pacing = usePace(draft.pace);
  const masters = chosenMasters(user.masters, draft.masters, draft.kind);
  const offered = { ...draft, masters, isRollout: draft.isRollout && user.may.start_rollouts };
  const { plan, problems } = readDraft(offered, read.given, pacing.pace);
  const [presses, setPresses] = useState(0);
  const { preview, fetchPreview, obstacle, isStale } = useForecast(offered, presses, plan);
  // Where the master decides, the preview names no minion, although the job may reach them all.
  const knowsReach = user.rules !== null;
  const sending = useAction();
  const [wish, setWish] = useState<Draft>();
  const [isAsking, setAsking] = useState(false);

  const isOnMinions = draft.kind === "minion";
  const isRead = !read.isStale && !pacing.isStale;
  // With an earlier line's arguments, `state.apply app` could be copied as a whole highstate.
  const curl = plan && isRead && asCurl(plan, location.origin + API_PATH);
  // A press of Run waits for the preview, so that no question names the reach of an older target or fleet.
  const isDue = wish === draft && isRead && !isStale;
  const goAhead = useLatest(() => {
    setWish(undefined);
    if (!plan || obstacle) return;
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
  const clear = () => {
    setDraft(firstDraft(new URLSearchParams(), draft.kind));
    markSent();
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
            <MasterField
              among={user.masters}
              kind={draft.kind}
              chosen={masters}
              onChange={set("masters")}
            />
            <FunctionField kind={draft.kind} value={draft.function} onChange={set("function")} />
            <ArgumentsField
              label="Arguments"
              value={draft.arguments}
              read={read}
              problem={problems.arguments}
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
                    : "Only for state runs, such as state.apply."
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
                  <PaceFields draft={draft.pace} read={pacing} onChange={set("pace")} />
                )}
              </>
            )}
            <Failure error={sending.error} />
            <div class="form-foot">
              <button
                class="button primary"
                disabled={!plan || Boolean(obstacle) || sending.isBusy}
              >
                <Icon name={isBusy ? "spinner" : "play"} />
                {verb}
              </button>
              <span class="muted" aria-live="polite">
                {obstacle && <Prose text={obstacle} />}
              </span>
              <div class="actions">
                <button type="button" class="button" onClick={clear}>
                  Clear
                </button>
              </div>
            </div>
          </form>
          <Card title="The same with curl" actions={curl && <CopyButton elementId="curl" />}>
            {curl ? (
              <pre id="curl" class="card-body">
                {curl}
              </pre>
            ) : (
              <Empty
                icon="code"
                title={plan ? "Reading the arguments…" : "Fill in the form to get the command"}
              />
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
          fetchReach={fetchPreview}
          action={() => start(plan)}
          onClose={() => setAsking(false)}
        />
      )}
    </Page>
  );
}
