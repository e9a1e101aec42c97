import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { plural } from "../lib/text";

interface SomeProps<T> {
  items: readonly T[];
  /** How many are drawn at first, and with each press. */
  step: number;
  noun: string;
  children: (item: T) => ComponentChildren;
}

/** The start of a list that may be long, and a button for more. */
export function Some<T>({ items, step, noun, children }: SomeProps<T>) {
  const [shown, setShown] = useState(step);
  return (
    <>
      {items.slice(0, shown).map((item) => children(item))}
      {items.length > shown && (
        <button class="link" onClick={() => setShown(shown + step)}>
          Show more of the other {plural(items.length - shown, noun)}
        </button>
      )}
    </>
  );
}
