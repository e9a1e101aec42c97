/** Hooks that load from the API, and keep track of loading and failure. */

import { useCallback, useEffect, useRef, useState } from "preact/hooks";
import { useLatest } from "../lib/hooks";
import { asApiError, isReachable, type ApiError } from "./client";

export interface Loaded<T> {
  data?: T;
  error?: ApiError;
  /** Whether `data` belongs to an earlier key. */
  isStale: boolean;
  /** Loads again. One that is asked for during a load follows it. */
  reload: () => void;
}

/** Loads whenever `key` changes, and when a lost connection is back. */
export function useQuery<T>(key: unknown, load: (signal: AbortSignal) => Promise<T>): Loaded<T> {
  const id = JSON.stringify(key);
  const [state, setState] = useState<{ id?: string; data?: T; error?: ApiError }>({});
  const latest = useLatest(load);
  const run = useRef<() => void>(undefined);

  useEffect(() => {
    const abort = new AbortController();
    let wanted = 0;
    const loadOnce = async () => {
      const outcome = await latest.current(abort.signal).then(
        (data) => ({ data, error: undefined }),
        (error: unknown) => ({ error: asApiError(error) }),
      );
      if (abort.signal.aborted) return;
      setState((before) => ({ ...(before.id === id ? before : {}), id, ...outcome }));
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
  return { data: state.data, error: isStale ? undefined : state.error, isStale, reload };
}

interface Page<T> {
  items: T[];
  next_cursor: string | null;
}

export interface Paged<T> extends Loaded<T[]> {
  page: number;
  previous?: () => void;
  next?: () => void;
}

/** The API may give an empty page that has a next one. This many are skipped at one go. */
const EMPTY_PAGES = 10;

/** One page of a list at a time, from the first whenever `key` changes. */
export function usePages<T>(
  key: unknown,
  load: (cursor: string | undefined, signal: AbortSignal) => Promise<Page<T>>,
): Paged<T> {
  const id = JSON.stringify(key);
  const [trail, setTrail] = useState({ id, cursors: [] as string[] });
  if (trail.id !== id) setTrail({ id, cursors: [] });
  const cursors = trail.id === id ? trail.cursors : [];
  const loaded = useQuery([id, cursors.at(-1)], async (signal) => {
    let page = await load(cursors.at(-1), signal);
    for (
      let skipped = 0;
      !page.items.length && page.next_cursor && skipped < EMPTY_PAGES;
      skipped++
    ) {
      page = await load(page.next_cursor, signal);
    }
    return page;
  });
  const turnTo = (to: string[]) => () => {
    if (loaded.isStale) return;
    setTrail({ id, cursors: to });
    scrollTo(0, 0);
  };
  const next = loaded.data?.next_cursor;
  return {
    ...loaded,
    data: loaded.data?.items,
    page: cursors.length + 1,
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

export function useAction(): Action {
  const [state, setState] = useState<Omit<Action, "run">>({ isBusy: false });
  const isRunning = useRef(false);
  const run = (work: () => Promise<unknown>) => {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ isBusy: true });
    void work()
      .then(() => undefined, asApiError)
      .then((error) => {
        isRunning.current = false;
        setState({ isBusy: false, error });
      });
  };
  return { ...state, run };
}
