/** The Run form's fields for a rollout: stages, holds, groups and the check. */

import { useArguments } from "../../api/arguments";
import { ArgumentsField } from "../../ui/ArgumentsField";
import { Checkbox, Switch, TextField } from "../../ui/Fields";
import { Icon } from "../../ui/Icon";
import { FunctionField } from "../run/FunctionField";
import { readPace, type PaceDraft, type StageDraft } from "./pace";

const MOST_STAGES = 10;

/** Reads the draft, with the check's arguments typed by the gateway. */
export function usePace(draft: PaceDraft) {
  const checkArguments = useArguments(draft.hasCheck ? draft.checkArguments : "");
  const expected = useArguments(draft.hasCheck ? draft.expect : "");
  const read = readPace(draft, checkArguments.given, expected.given);
  return { ...read, checkArguments, expected, isStale: checkArguments.isStale || expected.isStale };
}

interface PaceFieldsProps {
  draft: PaceDraft;
  read: ReturnType<typeof usePace>;
  onChange: (draft: PaceDraft) => void;
}

export function PaceFields({ draft, read, onChange }: PaceFieldsProps) {
  const { problems, expected } = read;
  const set =
    <K extends keyof PaceDraft>(name: K) =>
    (value: PaceDraft[K]) =>
      onChange({ ...draft, [name]: value });
  const [value] = expected.given?.args ?? [];
  return (
    <div class="subfields stack">
      <StageFields stages={draft.stages} problems={problems.stages} onChange={set("stages")} />
      <div class="field-row">
        <TextField
          label="Group by grain"
          isCode
          value={draft.groupBy}
          placeholder="rack"
          onChange={set("groupBy")}
        />
        <TextField
          label="Wait (seconds)"
          value={draft.wait}
          problem={problems.wait}
          onChange={set("wait")}
        />
        <TextField
          label="Failures allowed"
          value={draft.maxFailures}
          problem={problems.maxFailures}
          onChange={set("maxFailures")}
        />
      </div>
      {draft.groupBy.trim() && (
        <p class="hint">
          No batch spans two groups. Leave the batch size empty for a whole group at a time.
        </p>
      )}
      <Switch
        label="Check"
        hint="After each batch, try a call on its minions until it passes."
        isOn={draft.hasCheck}
        onChange={set("hasCheck")}
      />
      {draft.hasCheck && (
        <>
          <FunctionField
            label="Check's function"
            example="service.status"
            kind="minion"
            value={draft.checkFunction}
            onChange={set("checkFunction")}
          />
          <ArgumentsField
            label="Check's arguments"
            value={draft.checkArguments}
            read={read.checkArguments}
            onChange={set("checkArguments")}
          />
          <div class="field-row">
            <TextField
              label="Expected return"
              isCode
              value={draft.expect}
              problem={expected.problem ?? problems.expect}
              hint={
                value === undefined ? (
                  "If empty, any return but false passes."
                ) : (
                  <>
                    Only <code>{JSON.stringify(value)}</code> passes.
                  </>
                )
              }
              onChange={set("expect")}
            />
            <TextField
              label="Time limit (seconds)"
              value={draft.timeout}
              problem={problems.timeout}
              onChange={set("timeout")}
            />
          </div>
        </>
      )}
    </div>
  );
}

interface StageFieldsProps {
  stages: StageDraft[];
  problems: (string | undefined)[];
  onChange: (stages: StageDraft[]) => void;
}

function StageFields({ stages, problems, onChange }: StageFieldsProps) {
  const last = stages.length - 1;
  const change = (at: number, to: Partial<StageDraft>) =>
    onChange(stages.map((stage, other) => (other === at ? { ...stage, ...to } : stage)));
  // The last stage takes all that are left, so a new one goes before it. The first is a canary.
  const add = () =>
    onChange([
      ...stages.slice(0, last),
      { size: last === 0 ? "1" : "10%", holds: false },
      ...stages.slice(last),
    ]);
  return (
    <>
      {stages.map(({ size, holds }, at) => (
        <div key={at} class="stage-fields">
          <TextField
            label={last === 0 ? "Batch size" : `Stage ${at + 1}${at === last ? ", repeated" : ""}`}
            value={size}
            problem={problems[at]}
            onChange={(size) => change(at, { size })}
          />
          <Checkbox
            label={at === last ? "Hold after each batch" : `Hold after stage ${at + 1}`}
            isOn={holds}
            onChange={(holds) => change(at, { holds })}
          />
          {last > 0 && (
            <button
              type="button"
              class="button plain"
              aria-label={`Remove stage ${at + 1}`}
              onClick={() => onChange(stages.filter((_, other) => other !== at))}
            >
              <Icon name="close" />
            </button>
          )}
        </div>
      ))}
      <p class="result-head">
        <button
          type="button"
          class="button small"
          disabled={stages.length >= MOST_STAGES}
          onClick={add}
        >
          <Icon name="plus" />
          Add a stage
        </button>
        <span class="hint">
          Each size is a number of minions or a percentage. A hold lasts until someone resumes the
          rollout.
        </span>
      </p>
    </>
  );
}
