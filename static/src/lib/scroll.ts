/** The browser restores the scroll position before a page has loaded its data, which is too early. */

const LONGEST_WAIT_MILLISECONDS = 3000;

let stopWaiting: (() => void) | undefined;

/** Scrolls there as soon as the page is long enough, unless the user scrolls first. */
export function scrollOnceLoaded(top: number): void {
  stopWaiting?.();
  scrollTo(0, top);
  if (top === 0) return;
  const waiting = new AbortController();
  const observer = new ResizeObserver(() => scrollTo(0, top));
  const stop = (stopWaiting = () => {
    observer.disconnect();
    waiting.abort();
  });
  observer.observe(document.body);
  setTimeout(stop, LONGEST_WAIT_MILLISECONDS);
  for (const input of ["wheel", "pointerdown", "keydown"])
    addEventListener(input, stop, { passive: true, signal: waiting.signal });
}
