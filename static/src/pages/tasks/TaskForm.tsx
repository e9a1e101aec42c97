import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { api, asApiError } from "../../api/client";
import { useDraft } from "../../api/kept";
import { useAction } from "../../api/queries";
import { useUser } from "../../api/session";
import { startTask } from "../../api/start";
import type { TaskDetail, TaskRequest } from "../../api/types";
import { plural, sentence } from "../../lib/text";
import { Names } from "../../ui/CallText";
import { Confirm } from "../../ui/Dialog";
import { Switch } from "../../ui/Fields";
import { Icon } from "../../ui/Icon";
import { Card, Failure } from "../../ui/Page";
import { chosenMasters, MasterField, throughMasters } from "../masters/choice";
import { SentTo, Warnings } from "../masters/parts";
import { reachChanged } from "../run/Question";
import { DRAFT_NAME, emptyDraft, type TaskDraft } from "./draft";
import { InputField } from "./InputField";
import { readInputs, toText, type Texts } from "./inputs";
import { Narrowing } from "./Narrowing";
import { inputsText } from "./TaskFacts";
import { TaskCall } from "./Tasks";

/** A run as it was when its button was pressed. The digest holds the gateway to that definition. */
interface Run {
  task: TaskDetail;
  body: TaskRequest;
  /** Whether some of the task's masters are unticked. `task.minions` still has their minions. */
  skipsMasters: boolean;
}

/** By the API's names for the fields, such as `inputs.version`. */
type Problems = ReadonlyMap<string, string>;

/** The draft's texts over an earlier run's, and the secrets, which no draft keeps. */
function allTexts({ inputs }: TaskDetail, { texts, earlier }: TaskDraft, secrets: Texts): Texts {
  const before = new Map(Object.entries(earlier ?? {}));
  const filled = inputs
    .filter(({ name, secret }) => !secret && before.has(name))
    .map((input) => [input.name, toText(input, before.get(input.name))] as const);
  return new Map([...filled, ...texts, ...secrets]);
}

/** Undefined for all. An earlier run narrows the target only if it left some of today's minions out. */
function narrowedTo(task: TaskDetail, { minions, earlierMinions }: TaskDraft) {
  if (!task.narrow_target) return undefined;
  if (minions !== undefined) return minions ?? undefined;
  const earlier = new Set(earlierMinions);
  return task.minions?.every((id) => earlier.has(id)) ? undefined : earlierMinions;
}

export function TaskForm({ task, onRefusal }: { task: TaskDetail; onRefusal: () => void }) {
  const user = useUser();
  const [draft, setDraft, markSent] = useDraft(DRAFT_NAME, emptyDraft);
  const [secrets, setSecrets] = useState<Texts>(new Map());
  const [problems, setProblems] = useState<Problems>(new Map());
  const [asked, setAsked] = useState<Run>();
  const sending = useAction();

  const texts = allTexts(task, draft, secrets);
  const minions = narrowedTo(task, draft);
  const isDryRun = task.supports_dry_run && draft.isDryRun;
  const reach = task.masters === "all" ? user.masters : [task.masters ?? []].flat();
  const masters = chosenMasters(reach, draft.masters, task.kind);
  const skipsMasters = masters !== undefined && masters.length < reach.length;

  const form = useRef<HTMLFormElement>(null);
  const [refusals, setRefusals] = useState(0);
  useLayoutEffect(() => {
    form.current?.querySelector<HTMLElement>("[aria-invalid], .invalid input")?.focus();
  }, [refusals]);
  const refuse = (found: Problems) => {
    setProblems(found);
    setRefusals((before) => before + 1);
  };
  const change = (field: string, to: Partial<TaskDraft>) => {
    setProblems(new Map([...problems].filter(([name]) => name !== field)));
    setDraft((before) => ({ ...before, ...to }));
  };

  const shownFields = [
    ...task.inputs.map(({ name }) => `inputs.${name}`),
    ...(minions ? ["minions"] : []),
  ];
  const send = async ({ body }: Run) => {
    try {
      await startTask(task.name, body);
      markSent();
    } catch (error) {
      const { field, message } = asApiError(error);
      onRefusal();
      if (field === undefined || !shownFields.includes(field)) throw error;
      setAsked(undefined);
      refuse(new Map([[field, sentence(message)]]));
    }
  };
  // The digest covers the task's target, but not which minions that matches.
  const sendIfUnchanged = async (run: Run) => {
    if (run.task.minions && !run.body.minions) {
      const now = await api.get("/tasks/{name}", { path: { name: task.name } });
      if (
        now.digest === run.task.digest &&
        JSON.stringify(now.minions) !== JSON.stringify(run.task.minions)
      ) {
        setAsked({ ...run, task: now });
        onRefusal();
        throw reachChanged();
      }
    }
    await send(run);
  };
  const submit = (event: Event) => {
    event.preventDefault();
    const read = readInputs(task.inputs, texts);
    const found = new Map([...read.problems].map(([name, text]) => [`inputs.${name}`, text]));
    if (minions?.length === 0) found.set("minions", "Choose at least one minion.");
    refuse(found);
    if (found.size > 0 || masters?.length === 0) return;
    const body = { inputs: read.values, minions, masters, dry_run: isDryRun, digest: task.digest };
    const run = { task, body, skipsMasters };
    if (isDryRun) sending.run(() => send(run));
    else setAsked(run);
  };

  return (
    <div class="columns">
      <form ref={form} class="card card-body stack" aria-label="Inputs" onSubmit={submit}>
        {task.inputs.length === 0 && <p class="muted">This task takes no inputs.</p>}
        {task.inputs.map((input) => (
          <InputField
            key={input.name}
            input={input}
            texts={texts}
            problem={problems.get(`inputs.${input.name}`)}
            onChange={(text) => {
              const withText = (before: Texts) => new Map(before).set(input.name, text);
              if (input.secret) setSecrets(withText);
              change(`inputs.${input.name}`, input.secret ? {} : { texts: withText(draft.texts) });
            }}
          />
        ))}
        <MasterField
          among={reach}
          kind={task.kind}
          chosen={masters}
          onChange={(chosen) => change("masters", { masters: chosen })}
        />
        {task.narrow_target && (
          <Narrowing
            minions={task.minions ?? []}
            chosen={minions}
            problem={problems.get("minions")}
            onChange={(chosen) => change("minions", { minions: chosen ?? null })}
          />
        )}
        {task.supports_dry_run && (
          <Switch
            label="Dry run"
            hint="Report what would change, and change nothing."
            isOn={isDryRun}
            onChange={(isOn) => change("dry_run", { isDryRun: isOn })}
          />
        )}
        <Failure error={sending.error} />
        <div class="form-foot">
          <button class="button primary" disabled={sending.isBusy}>
            <Icon name={sending.isBusy ? "spinner" : "play"} />
            {isDryRun ? "Dry run" : task.rollout ? "Start rollout" : "Run"}
          </button>
        </div>
      </form>
      <Card title="What it does">
        <div class="card-body stack">
          {task.description && <p>{task.description}</p>}
          <Effect task={task} body={{ minions, masters }} skipsMasters={skipsMasters} />
        </div>
      </Card>
      {asked && (
        <Question
          {...asked}
          action={() => sendIfUnchanged(asked)}
          onClose={() => setAsked(undefined)}
        />
      )}
    </div>
  );
}

function Effect({ task, body: { minions, masters }, skipsMasters }: Run) {
  const reached = minions ?? task.minions;
  return (
    <>
      <p>
        It runs <TaskCall task={task} />
        {task.rollout && ", in batches"}.
      </p>
      {reached && reached.length > 0 && (
        <p>
          {skipsMasters
            ? "This run reaches at most"
            : minions
              ? "This run reaches only"
              : "The target now matches"}{" "}
          <Names names={reached} most={20} />
        </p>
      )}
      <SentTo masters={masters} />
      <Warnings of={task} />
    </>
  );
}

function Question({
  task,
  body,
  skipsMasters,
  action,
  onClose,
}: Run & { action: () => Promise<void>; onClose: () => void }) {
  const verb = task.rollout ? "Roll out" : "Run";
  const reached = body.minions ?? task.minions;
  const count = reached && plural(reached.length, "minion");
  // The minions of a master that did not answer are not in the list, and may still get the job.
  const isCounted = count && (body.minions ?? task.warnings.length === 0);
  const where = isCounted ? ` on ${skipsMasters ? "up to " : ""}${count}` : "";
  const through = throughMasters(body.masters);
  const isSecret = (name: string) => task.inputs.some((one) => one.name === name && one.secret);
  const shown = Object.entries(body.inputs ?? {}).map(
    ([name, value]) => [name, isSecret(name) ? "<redacted>" : value] as const,
  );
  return (
    <Confirm
      title={`${verb} ${task.name}${where}${through}?`}
      verb={`${verb}${where || " the task"}${through}`}
      action={action}
      onClose={onClose}
    >
      {shown.length > 0 && (
        <pre class="boxed">{inputsText({ task_inputs: Object.fromEntries(shown) }, 2000)}</pre>
      )}
      <Effect task={task} body={body} skipsMasters={skipsMasters} />
    </Confirm>
  );
}
