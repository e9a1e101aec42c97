/** Hooks that load from the API, and keep track of loading and failure. */

import { useCallback, useEffect, useRef, useState } from "preact/hooks";
import { useLatest } from "../lib/hooks";
import { actionsBegun, beginAction } from "../lib/news";
import { useStore } from "../lib/store";
import { asApiError, isReachable, type ApiError } from "./client";
import { useKept } from "./kept";

export interface Loaded<T> {
  data?: T;
  error?: ApiError;
  /** Whether `data` belongs to an earlier key. */
  isStale: boolean;
  /** Loads again. One that is asked for during a load follows it. */
  reload: () => void;
}

/** In place of a period, for what cannot change. */
export const ONCE = Infinity;
export const USUAL_MILLISECONDS = 10_000;
const RETRY_MILLISECONDS = 3000;
/** An open page rests at least this many times as long as its load took, to spare a busy gateway. */
const REST = 5;

interface Attempt<T> {
  id?: string;
  data?: T;
  error?: ApiError;
  milliseconds?: number;
}

function waitAfter({ error, milliseconds = 0 }: Attempt<unknown>, every: number): number {
  if (error?.isPassing) return RETRY_MILLISECONDS;
  // A refusal would only be repeated, and each one is audited.
  return error && error.status !== 404 ? ONCE : Math.max(every, REST * milliseconds);
}

/**
 * Loads whenever `key` changes. So that no page goes stale, it loads again `every` so many
 * milliseconds while the tab is in view, on return to the tab, and when a lost connection is back.
 */
export function useQuery<T>(
  key: unknown,
  load: (signal: AbortSignal) => Promise<T>,
  every: number | ((data?: T) => number) = USUAL_MILLISECONDS,
): Loaded<T> {
  const id = JSON.stringify(key);
  const [state, setState] = useState<Attempt<T>>({});
  const latest = useLatest(load);
  const run = useRef<() => void>(undefined);

  useEffect(() => {
    const abort = new AbortController();
    let wanted = 0;
    const loadOnce = async () => {
      const began = performance.now();
      const outcome: Attempt<T> = await latest.current(abort.signal).then(
        (data) => ({ data }),
        (error: unknown) => ({ error: asApiError(error) }),
      );
      if (abort.signal.aborted) return;
      const milliseconds = performance.now() - began;
      // What is gone, or no longer allowed, must leave the page.
      const keepsData = (before: Attempt<T>) => before.id === id && outcome.error?.isPassing;
      setState((before) => ({
        data: keepsData(before) ? before.data : undefined,
        id,
        milliseconds,
        ...outcome,
      }));
      wanted = wanted > 1 ? 1 : 0;
      if (wanted) await loadOnce();
    };
    const start = () => {
      if (++wanted === 1) void loadOnce();
    };
    run.current = start;
    start();
    const unsubscribe = isReachable.subscribe((isBack) => {
      if (isBack) start();
    });
    return () => {
      abort.abort();
      unsubscribe();
    };
  }, [id, latest]);

  const reload = useCallback(() => run.current?.(), []);
  const isStale = state.id !== id;
  const wait = isStale
    ? ONCE
    : waitAfter(state, typeof every === "number" ? every : every(state.data));
  useEffect(() => {
    if (wait === ONCE) return;
    const reloadIfInView = () => document.hidden || reload();
    const timer = setTimeout(reloadIfInView, wait);
    document.addEventListener("visibilitychange", reloadIfInView);
    return () => {
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", reloadIfInView);
    };
  }, [state, wait, reload]);
  return { data: state.data, error: isStale ? undefined : state.error, isStale, reload };
}

interface Page<T> {
  items: T[];
  next_cursor: string | null;
  total?: number | null;
  warnings?: string[] | null;
}

export interface Paged<T> extends Loaded<T[]> {
  page: number;
  /** How many items all pages have, where the API says so. */
  total?: number;
  /** Such as that a master's part is old or missing. */
  warnings?: string[] | null;
  previous?: () => void;
  next?: () => void;
}

/** The API may give an empty page that has a next one. This many are skipped at one go. */
const EMPTY_PAGES = 10;

/** One page of a list at a time. Back finds the same page; one that has become empty is left. */
export function usePages<T>(
  key: unknown,
  load: (cursor: string | undefined, signal: AbortSignal) => Promise<Page<T>>,
  every?: number,
): Paged<T> {
  const id = JSON.stringify(key);
  const [cursors, setCursors] = useKept<string[]>(`pages of ${id}`, () => []);
  const loadFrom = async (cursor: string | undefined, signal: AbortSignal) => {
    let page = await load(cursor, signal);
    for (let left = EMPTY_PAGES; !page.items.length && page.next_cursor && left > 0; left--)
      page = await load(page.next_cursor, signal);
    return page;
  };
  const loadLastFilled = async (signal: AbortSignal) => {
    for (let trail = cursors; ; trail = trail.slice(0, -1)) {
      const page = await loadFrom(trail.at(-1), signal);
      if (!page.items.length && !page.next_cursor && trail.length > 0) continue;
      if (trail !== cursors && !signal.aborted) setCursors(trail);
      return page;
    }
  };
  const loaded = useQuery([id, cursors.at(-1)], loadLastFilled, every);
  const turnTo = (to: string[]) => () => {
    if (loaded.isStale) return;
    setCursors(to);
    scrollTo(0, 0);
  };
  const next = loaded.data?.next_cursor;
  return {
    ...loaded,
    data: loaded.data?.items,
    page: cursors.length + 1,
    total: loaded.data?.total ?? undefined,
    warnings: loaded.data?.warnings,
    previous: cursors.length ? turnTo(cursors.slice(0, -1)) : undefined,
    next: next ? turnTo([...cursors, next]) : undefined,
  };
}

export interface Action {
  isBusy: boolean;
  error?: ApiError;
  /** Does nothing while an earlier one is under way. */
  run: (work: () => Promise<unknown>) => void;
}

/** Its error goes when any other action begins. */
export function useAction(): Action {
  const [state, setState] = useState<Omit<Action, "run"> & { endedAt?: number }>({ isBusy: false });
  const isLatest = useStore(actionsBegun) === state.endedAt;
  const isRunning = useRef(false);
  const run = (work: () => Promise<unknown>) => {
    if (isRunning.current) return;
    isRunning.current = true;
    beginAction();
    setState({ isBusy: true });
    void work()
      .then(() => undefined, asApiError)
      .then((error) => {
        isRunning.current = false;
        setState({ isBusy: false, error, endedAt: actionsBegun.value });
      });
  };
  return { isBusy: state.isBusy, error: isLatest ? state.error : undefined, run };
}
