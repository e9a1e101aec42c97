/**
 * What a page needs to look the same after Back. It is kept in memory and ends with the session:
 * the browser would write `history.state` to disk, and hand it to the tab's next user.
 */

import { useReducer } from "preact/hooks";
import { currentPlace, navigate, usePlace } from "../lib/router";
import { onSessionEnd } from "./session";

const MOST_VALUES = 500;

const kept = new Map<string, unknown>();
onSessionEnd(() => kept.clear());

/** `owner` is a history entry, or a page's path. */
const keyOf = (owner: string | string[], name: string) => JSON.stringify([owner, name]);

function keep(key: string, value: unknown): void {
  kept.delete(key);
  kept.set(key, value);
  for (const oldest of kept.keys()) {
    if (kept.size <= MOST_VALUES) break;
    kept.delete(oldest);
  }
}

export type Setter<T> = (to: T | ((before: T) => T)) => void;

/** Like `useState`, but the value belongs to the history entry. */
export function useKept<T>(name: string, first: () => T): [T, Setter<T>] {
  const key = keyOf(usePlace().entry, name);
  const [, render] = useReducer((renders: number) => renders + 1, 0);
  const read = () => (kept.has(key) ? (kept.get(key) as T) : first());
  const value = read();
  keep(key, value);
  const set: Setter<T> = (to) => {
    keep(key, typeof to === "function" ? (to as (before: T) => T)(read()) : to);
    render(undefined);
  };
  return [value, set];
}

/**
 * What a form holds. Until the third value is called to say that it was sent, it also comes back
 * when the page is opened anew without parameters, as from the menu.
 */
export function useDraft<T>(name: string, first: () => T): [T, Setter<T>, () => void] {
  const { path, query } = usePlace();
  const unsent = keyOf(path, name);
  const [draft, setDraft] = useKept(name, () =>
    query.size === 0 && kept.has(unsent) ? (kept.get(unsent) as T) : first(),
  );
  const set: Setter<T> = (to) =>
    setDraft((before) => {
      const after = typeof to === "function" ? (to as (before: T) => T)(before) : to;
      keep(unsent, after);
      return after;
    });
  return [draft, set, () => void kept.delete(unsent)];
}

/** Goes to a page whose `useDraft` of this name starts with this draft. */
export function openWithDraft(to: string, name: string, draft: unknown): void {
  navigate(to);
  keep(keyOf(currentPlace().entry, name), draft);
}
