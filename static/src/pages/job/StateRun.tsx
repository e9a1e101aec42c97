import { useMemo, useState } from "preact/hooks";
import { isRecord } from "../../lib/json";
import { clip, duration, plural, sum } from "../../lib/text";
import type { IconName } from "../../ui/Icon";
import { Some } from "../../ui/Some";
import { Mark, type Tone } from "../../ui/Status";
import { Value } from "../../ui/Value";
import { countVerdicts, readRuns, type MinionRun, type StateResult, type Verdict } from "./states";

const LOOKS: Record<Verdict, { tone: Tone; icon: IconName }> = {
  failed: { tone: "bad", icon: "crossed" },
  "would change": { tone: "warn", icon: "change" },
  changed: { tone: "busy", icon: "change" },
  unchanged: { tone: "quiet", icon: "check" },
};
const FIRST_STATES = 20;
const MORE_STATES = 200;
const FIRST_MINIONS = 10;

/** `timedOn` names whose durations these are, where several minions did the same. */
export function StateRun({ states, timedOn }: { states: StateResult[]; timedOn?: string }) {
  const notable = states.filter(({ verdict }) => verdict !== "unchanged").length;
  const [shown, setShown] = useState(Math.min(notable, FIRST_STATES));
  const hidden = states.length - shown;
  return (
    <div class="state-run">
      <p class="count-list">
        {countVerdicts(states).map(([verdict, count]) => (
          <Mark key={verdict} {...LOOKS[verdict]}>
            {count} {verdict}
          </Mark>
        ))}
        <span class="muted">
          in {duration(sum(states.map((state) => state.milliseconds)) / 1000)}
          {timedOn && ` on ${timedOn}`}
        </span>
      </p>
      {states.slice(0, shown).map((state) => (
        <State key={state.key} state={state} startsOpen={state.verdict !== "unchanged"} />
      ))}
      {hidden > 0 && (
        <button class="link" onClick={() => setShown(shown + MORE_STATES)}>
          Show{" "}
          {plural(
            Math.min(hidden, MORE_STATES),
            shown < notable ? "more state" : "unchanged state",
          )}
        </button>
      )}
    </div>
  );
}

/** Several minions' runs, each under its name. */
export function MinionRuns({ runs }: { runs: MinionRun[] }) {
  return (
    <div class="state-run">
      <Some items={runs} step={FIRST_MINIONS} noun="minion">
        {({ minion, value, states }) => (
          <div key={minion} class="minion-run" role="group" aria-label={minion}>
            <span class="member">{minion}</span>
            {states ? <StateRun states={states} /> : <Value value={value} name={minion} />}
          </div>
        )}
      </Some>
    </div>
  );
}

interface StateProps {
  state: Omit<StateResult, "key" | "order" | "milliseconds"> & { milliseconds?: number };
  startsOpen: boolean;
  tag?: string;
  note?: string;
}

export function State({ state, startsOpen, tag, note }: StateProps) {
  const [isOpen, setOpen] = useState(startsOpen);
  const took = state.milliseconds === undefined ? "" : duration(state.milliseconds / 1000);
  const { diff, ...rest } = isRecord(state.changes) ? state.changes : {};
  const hasDiff = typeof diff === "string";
  const changes = hasDiff ? (Object.keys(rest).length > 0 ? rest : undefined) : state.changes;
  const runs = useMemo(() => (isOpen ? readRuns(state.changes) : undefined), [isOpen, state]);
  const parts = {
    Comment: state.comment,
    Warnings: state.warnings,
    Changes: runs ? undefined : changes,
  };
  return (
    <details
      class={`state ${LOOKS[state.verdict].tone}`}
      open={isOpen}
      onToggle={(event) => setOpen(event.currentTarget.open)}
    >
      <summary>
        <Mark {...LOOKS[state.verdict]}>{state.verdict}</Mark>
        <strong>{clip(state.id, 200)}</strong>
        <code class="muted">
          {clip(state.function, 80)}
          {state.name !== state.id && ` ${clip(state.name, 120)}`}
        </code>
        {tag && <span class="tag">{tag}</span>}
        <span class="muted end">{[clip(state.sls, 80), took].filter(Boolean).join(" · ")}</span>
      </summary>
      {isOpen && (
        <dl>
          {Object.entries({ ...parts, Diff: hasDiff ? diff : undefined }).map(
            ([name, value]) =>
              value !== undefined && (
                <div key={name}>
                  <dt>{name}</dt>
                  <dd>
                    <Value value={value} name={name.toLowerCase()} isDiff={name === "Diff"} />
                  </dd>
                </div>
              ),
          )}
        </dl>
      )}
      {isOpen && note && <p class="hint">{note}</p>}
      {runs && <MinionRuns runs={runs} />}
    </details>
  );
}
