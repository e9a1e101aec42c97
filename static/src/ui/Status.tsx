/** States as an icon and a word, so that colour is never the only sign. */

import type { ComponentChildren } from "preact";
import type {
  AuditRecord,
  Counts,
  KeyState,
  MinionStatus,
  Presence,
  RolloutState,
  StepState,
} from "../api/types";
import { countOf, OPEN, statesIn, type MinionState } from "../lib/outcomes";
import { number } from "../lib/text";
import { Icon, type IconName } from "./Icon";

export type Tone = "good" | "bad" | "warn" | "busy" | "quiet";

const LOOKS = {
  succeeded: ["good", "checked"],
  failed: ["bad", "crossed"],
  lost: ["bad", "question"],
  unresponsive: ["warn", "alert"],
  offline: ["warn", "slashed"],
  running: ["busy", "spinner"],
  pending: ["quiet", "dots"],
  not_targeted: ["quiet", "dash"],
  check_failed: ["bad", "slashed"],
  unchecked: ["warn", "question"],
  checking: ["busy", "spinner"],
  not_sent: ["quiet", "dots"],
  connected: ["good", "checked"],
  disconnected: ["warn", "slashed"],
  unknown: ["quiet", "question"],
  accepted: ["good", "check"],
  rejected: ["bad", "close"],
  denied: ["bad", "alert"],
  done: ["quiet", "check"],
  paused: ["warn", "pause"],
  halted: ["bad", "stop"],
  cancelled: ["quiet", "close"],
  stale: ["warn", "clock"],
  drifted: ["warn", "change"],
  clean: ["good", "checked"],
  changed: ["busy", "change"],
  would_change: ["warn", "change"],
  allowed: ["good", "check"],
  refused: ["bad", "slashed"],
} satisfies Record<
  | MinionState
  | Presence
  | KeyState
  | RolloutState
  | StepState
  | MinionStatus
  | AuditRecord["verdict"],
  [Tone, IconName]
>;

export type State = keyof typeof LOOKS;

export const toneOf = (state: State): Tone => LOOKS[state][0];
export const wordFor = (state: string): string => state.replaceAll("_", " ");

export function Mark({
  tone,
  icon,
  children,
}: {
  tone: Tone;
  icon: IconName;
  children?: ComponentChildren;
}) {
  return (
    <span class={`status ${tone}`}>
      <Icon name={icon} />
      {children}
    </span>
  );
}

/** With children, they stand in place of the state's own word. */
export function Status({ state, children }: { state: State; children?: ComponentChildren }) {
  const [tone, icon] = LOOKS[state];
  return (
    <Mark tone={tone} icon={icon}>
      {children ?? wordFor(state)}
    </Mark>
  );
}

export function CountList({ counts }: { counts: Counts }) {
  if (!countOf(counts)) return <span class="muted">no minions</span>;
  return (
    <span class="count-list">
      {statesIn(counts).map((outcome) => (
        <Status key={outcome} state={outcome}>
          {number(counts[outcome] ?? 0)} {wordFor(outcome)}
        </Status>
      ))}
    </span>
  );
}

const UNSETTLED: MinionState[] = [...OPEN, "checking", "not_sent"];

export function Progress({ counts }: { counts: Counts }) {
  const total = countOf(counts);
  const settled = total - countOf(counts, UNSETTLED);
  const isLast = (outcome: MinionState) => Number(UNSETTLED.includes(outcome));
  return (
    <div
      class="progress"
      role="progressbar"
      aria-label="Minions with an outcome"
      aria-valuemax={total}
      aria-valuenow={settled}
    >
      {statesIn(counts)
        .sort((a, b) => isLast(a) - isLast(b))
        .map((outcome) => (
          <span key={outcome} class={toneOf(outcome)} style={{ flexGrow: counts[outcome] }} />
        ))}
    </div>
  );
}

interface OutcomeFilterProps {
  counts: Counts;
  chosen?: MinionState;
  onChoose: (outcome: MinionState | undefined) => void;
}

export function OutcomeFilter({ counts, chosen, onChoose }: OutcomeFilterProps) {
  const shown = statesIn(chosen ? { ...counts, [chosen]: 1 } : counts);
  return (
    <div class="chips" role="group" aria-label="Filter by outcome">
      <button class="chip" aria-pressed={!chosen} onClick={() => onChoose(undefined)}>
        <b>{number(countOf(counts))}</b> in all
      </button>
      {shown.map((outcome) => (
        <button
          key={outcome}
          class="chip"
          aria-pressed={chosen === outcome}
          onClick={() => onChoose(chosen === outcome ? undefined : outcome)}
        >
          <Status state={outcome}>
            <b>{number(counts[outcome] ?? 0)}</b> {wordFor(outcome)}
          </Status>
        </button>
      ))}
    </div>
  );
}
