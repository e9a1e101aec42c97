import { CONSOLE_PATH, queryString, type Query } from "./address";
import { news } from "./news";
import { scrollOnceLoaded } from "./scroll";
import { Store, useStore } from "./store";

export interface Place {
  /** The decoded parts of the path below the console, such as `["jobs", "2026…"]`. */
  path: string[];
  query: URLSearchParams;
  /** Names the history entry. It stays the same while only the parameters change. */
  entry: string;
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function read(): Place {
  if (typeof history.state !== "string") history.replaceState(String(Math.random()), "");
  const path = location.pathname.slice(CONSOLE_PATH.length).split("/").filter(Boolean);
  const query = new URLSearchParams(location.search);
  return { path: path.map(decode), query, entry: history.state as string };
}

const place = new Store(read());
place.subscribe(() => news.set(undefined));

/** How far each entry was scrolled when it was left. */
const scrolled = new Map<string, number>();

function enter(): void {
  scrolled.set(place.value.entry, scrollY);
  place.set(read());
  scrollOnceLoaded(scrolled.get(place.value.entry) ?? 0);
}

history.scrollRestoration = "manual";
addEventListener("popstate", enter);

export const usePlace = (): Place => useStore(place);
export const currentPlace = (): Place => place.value;

export function href(path: string[], query?: Query): string {
  return `${CONSOLE_PATH}/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
}

export function navigate(to: string): void {
  history.pushState(null, "", to);
  enter();
}

/** Goes there in place of this page, so that going back skips it. */
export function redirect(to: string): void {
  history.replaceState(history.state, "", to);
  place.set(read());
}

/** Changes some of the address's parameters in place. */
export function setQuery(changes: Query): void {
  const now = new URLSearchParams(location.search);
  const kept = Object.fromEntries([...now.keys()].map((name) => [name, now.getAll(name)]));
  redirect(location.pathname + queryString({ ...kept, ...changes }));
}

/**
 * Like `setQuery` after a wait, unless the history entry is left first. `onEnd` follows either way.
 * The function that it returns calls both off.
 */
export function setQuerySoon(changes: Query, milliseconds: number, onEnd: () => void): () => void {
  const { entry } = place.value;
  const timer = setTimeout(() => {
    cancel();
    setQuery(changes);
    onEnd();
  }, milliseconds);
  const unsubscribe = place.subscribe((now) => {
    if (now.entry === entry) return;
    cancel();
    onEnd();
  });
  function cancel() {
    clearTimeout(timer);
    unsubscribe();
  }
  return cancel;
}

/** A parameter's value if it is one of the known ones, so that a mistyped address still shows a page. */
export function oneOf<T extends string>(known: readonly T[], value: string | null): T | undefined {
  return known.find((one) => one === value);
}

/** Makes plain clicks on the console's own links change the page without loading it. */
export function followLinks(): void {
  addEventListener("click", (event) => {
    const link = event.target instanceof Element ? event.target.closest("a") : null;
    const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
    if (
      isPlain &&
      !event.defaultPrevented &&
      link?.getAttribute("href")?.startsWith(`${CONSOLE_PATH}/`)
    ) {
      event.preventDefault();
      navigate(link.href);
    }
  });
}
