/** One cell for each minion. A small job's cells have names; a large one's are marks in a drawing. */

import { useMemo, useState } from "preact/hooks";
import { useWidth } from "../lib/hooks";
import { fullName, minionKey, sharedIds, type Located } from "../lib/masters";
import type { MinionState } from "../lib/outcomes";
import { plural } from "../lib/text";
import { Status, toneOf, wordFor } from "./Status";

const MOST_NAMED = 40;
const WANTED_HEIGHT = 220;

interface Cell extends Located {
  outcome: MinionState;
}

interface GridProps<T> {
  cells: readonly T[];
  /** How many there will be once all are loaded. */
  total: number;
  onOpen: (cell: T) => void;
}

/** A minion's master is named only where its id is not enough. */
const nameOf = (cell: Cell, shared: Set<string>) =>
  shared.has(cell.minion) ? fullName(cell) : cell.minion;

const inWords = (cell: Cell, shared: Set<string>) =>
  `${nameOf(cell, shared)}: ${wordFor(cell.outcome)}`;

export function Grid<T extends Cell>(props: GridProps<T>) {
  const shared = useMemo(() => sharedIds(props.cells), [props.cells]);
  if (props.total > MOST_NAMED) return <Drawing {...props} shared={shared} />;
  return (
    <ul class="tiles" aria-label="Minions">
      {props.cells.map((cell) => (
        <li key={minionKey(cell)}>
          <button
            class={`tile ${toneOf(cell.outcome)}`}
            title={inWords(cell, shared)}
            aria-label={inWords(cell, shared)}
            onClick={() => props.onOpen(cell)}
          >
            <Status state={cell.outcome}>
              <span class="name">{nameOf(cell, shared)}</span>
            </Status>
          </button>
        </li>
      ))}
    </ul>
  );
}

/** Each outcome's shape, from the corner of a square of side 8. */
const SHAPES: Record<MinionState, string> = {
  succeeded: "h8v8h-8z",
  failed: "l8 8m0-8l-8 8",
  lost: "m4 0l4 4l-4 4l-4-4z",
  unresponsive: "m4 0l4 8h-8z",
  offline: "m1 1h6v6h-6z",
  running: "m1 0l7 4l-7 4z",
  pending: "m2.5 2.5h3v3h-3z",
  not_targeted: "m0 3h8v2h-8z",
  check_failed: "m4 0v8m-4-4h8",
  unchecked: "h8l-4 8z",
  checking: "m7 0l-7 4l7 4z",
  not_sent: "m3 1h2v6h-2z",
};
const PITCH = 10;

function Drawing<T extends Cell>({
  cells,
  total,
  shared,
  onOpen,
}: GridProps<T> & { shared: Set<string> }) {
  const [ref, width] = useWidth();
  const [pointed, setPointed] = useState<number>();
  const size = Math.min(20, Math.max(4, Math.floor(Math.sqrt((width * WANTED_HEIGHT) / total))));
  const columns = Math.max(1, Math.floor(width / size));
  const rows = width && Math.ceil(total / columns);
  // One path for each outcome keeps 10,000 cells to a handful of elements.
  const paths = useMemo(() => {
    const byOutcome = new Map<MinionState, string>();
    cells.forEach(({ outcome }, at) => {
      const corner = `M${(at % columns) * PITCH + 1} ${Math.floor(at / columns) * PITCH + 1}`;
      byOutcome.set(outcome, (byOutcome.get(outcome) ?? "") + corner + SHAPES[outcome]);
    });
    return [...byOutcome];
  }, [cells, columns]);

  const indexAt = ({ offsetX, offsetY }: MouseEvent) =>
    Math.floor(offsetY / size) * columns + Math.min(columns - 1, Math.floor(offsetX / size));
  const open = (at?: number) => {
    const cell = cells[at ?? -1];
    if (cell) onOpen(cell);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const steps: Record<string, number> = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columns,
      ArrowDown: columns,
    };
    const step = steps[event.key];
    if (step)
      setPointed(
        Math.max(0, Math.min(cells.length - 1, pointed === undefined ? 0 : pointed + step)),
      );
    else if (event.key === "Enter") open(pointed);
    else return;
    event.preventDefault();
  };
  const cell = cells[pointed ?? -1];
  return (
    <div class="drawing" ref={ref}>
      <div
        class="cells"
        role="application"
        aria-label={`A grid of ${plural(total, "minion")}. Arrow keys move, and Enter opens one.`}
        tabIndex={0}
        onKeyDown={onKeyDown}
        onMouseMove={(event) => setPointed(indexAt(event))}
        onMouseLeave={() => setPointed(undefined)}
        onClick={(event) => open(indexAt(event))}
      >
        <svg
          width={columns * size}
          height={rows * size}
          viewBox={`0 0 ${columns * PITCH} ${rows * PITCH}`}
          aria-hidden="true"
        >
          {paths.map(([outcome, path]) => (
            <path key={outcome} class={`shape ${outcome} ${toneOf(outcome)}`} d={path} />
          ))}
        </svg>
        {cell && pointed !== undefined && (
          <span
            class="cursor"
            style={{
              width: `${size}px`,
              height: `${size}px`,
              translate: `${(pointed % columns) * size}px ${Math.floor(pointed / columns) * size}px`,
            }}
          />
        )}
      </div>
      <div class="legend">
        {paths.map(([outcome]) => (
          <span key={outcome}>
            <svg viewBox="0 0 10 10" aria-hidden="true">
              <path class={`shape ${outcome} ${toneOf(outcome)}`} d={`M1 1${SHAPES[outcome]}`} />
            </svg>
            {wordFor(outcome)}
          </span>
        ))}
        <code class="pointed" aria-live="polite">
          {cell && inWords(cell, shared)}
        </code>
      </div>
    </div>
  );
}
