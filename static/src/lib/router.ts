import { CONSOLE_PATH, queryString, type Query } from "./address";
import { Store, useStore } from "./store";

export interface Place {
  /** The decoded parts of the path below the console, such as `["jobs", "2026…"]`. */
  path: string[];
  query: URLSearchParams;
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function read(): Place {
  const path = location.pathname.slice(CONSOLE_PATH.length).split("/").filter(Boolean);
  return { path: path.map(decode), query: new URLSearchParams(location.search) };
}

const place = new Store(read());
addEventListener("popstate", () => place.set(read()));

export const usePlace = (): Place => useStore(place);

export function href(path: string[], query?: Query): string {
  return `${CONSOLE_PATH}/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
}

/** `state` stays with the history entry, and out of the address. */
export function navigate(to: string, state: unknown = null): void {
  history.pushState(state, "", to);
  place.set(read());
  scrollTo(0, 0);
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
