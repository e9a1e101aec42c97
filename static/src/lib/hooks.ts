import { useCallback, useEffect, useRef, useState } from "preact/hooks";

/** The newest value, for callbacks that outlive a render. */
export function useLatest<T>(value: T): { readonly current: T } {
  const latest = useRef(value);
  latest.current = value;
  return latest;
}

/** The value, once it has stopped changing. */
export function useDebounced<T extends string | undefined>(value: T, milliseconds: number): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), milliseconds);
    return () => clearTimeout(timer);
  }, [value, milliseconds]);
  return settled;
}

/** Calls the action soon after each request, but at most once in the period. */
export function useThrottled(action: () => void, milliseconds: number): () => void {
  const latest = useLatest(action);
  const state = useRef({ timer: 0, lastAt: -Infinity });
  useEffect(() => () => clearTimeout(state.current.timer), []);
  return useCallback(() => {
    const own = state.current;
    own.timer ||= window.setTimeout(
      () => {
        own.timer = 0;
        own.lastAt = performance.now();
        latest.current();
      },
      Math.max(0, own.lastAt + milliseconds - performance.now()),
    );
  }, [latest, milliseconds]);
}

/** Calls the action now and then while the tab is in view, and when it comes back into view. */
export function useInterval(action: () => void, milliseconds: number): void {
  const latest = useLatest(action);
  useEffect(() => {
    const tick = () => {
      if (!document.hidden) latest.current();
    };
    const timer = setInterval(tick, milliseconds);
    document.addEventListener("visibilitychange", tick);
    return () => {
      clearInterval(timer);
      document.removeEventListener("visibilitychange", tick);
    };
  }, [latest, milliseconds]);
}

/** A ref for an element, and that element's width. */
export function useWidth(): [(element: Element | null) => (() => void) | undefined, number] {
  const [width, setWidth] = useState(0);
  const ref = useCallback((element: Element | null) => {
    if (!element) return;
    const observer = new ResizeObserver(() => setWidth(element.clientWidth));
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return [ref, width];
}
