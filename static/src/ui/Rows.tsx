import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

/** It grows with the browser's font size. */
const ROW_HEIGHT = Math.round(
  2.125 * parseFloat(getComputedStyle(document.documentElement).fontSize),
);
export const ROWS_IN_VIEW = 16;
/** Rows are drawn this far beyond the view, and anew only after a scroll of as many. */
const MARGIN = 8;

interface RowsProps<T> {
  label: string;
  items: readonly T[];
  id: (item: T) => string;
  children: (item: T) => ComponentChildren;
}

/** A list of any length that draws only the rows near its view. */
export function Rows<T>({ label, items, id, children }: RowsProps<T>) {
  const [step, setStep] = useState(0);
  const lastStep = Math.floor(items.length / MARGIN);
  const first = Math.max(0, (Math.min(step, lastStep) - 1) * MARGIN);
  return (
    <div
      class="rows"
      role="group"
      aria-label={label}
      tabIndex={0}
      style={{ maxHeight: `${ROWS_IN_VIEW * ROW_HEIGHT}px` }}
      onScroll={(event) => setStep(Math.floor(event.currentTarget.scrollTop / ROW_HEIGHT / MARGIN))}
    >
      <ul
        style={{ height: `${items.length * ROW_HEIGHT}px`, paddingTop: `${first * ROW_HEIGHT}px` }}
      >
        {items.slice(first, first + ROWS_IN_VIEW + 3 * MARGIN).map((item, at) => (
          <li
            key={id(item)}
            style={{ height: `${ROW_HEIGHT}px` }}
            aria-setsize={items.length}
            aria-posinset={first + at + 1}
          >
            {children(item)}
          </li>
        ))}
      </ul>
    </div>
  );
}
