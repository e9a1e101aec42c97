import { oneOf } from "./router";
import { Store } from "./store";

export const THEMES = ["auto", "light", "dark"] as const;
const STORAGE_KEY = "saltgate-theme";

export const theme = new Store<(typeof THEMES)[number]>("auto");

/** Keeps the choice in the browser's storage, which may be forbidden. */
export function keepTheme(): void {
  theme.subscribe((chosen) => {
    document.documentElement.dataset.theme = chosen;
  });
  try {
    theme.set(oneOf(THEMES, localStorage.getItem(STORAGE_KEY)) ?? "auto");
    theme.subscribe((chosen) => localStorage.setItem(STORAGE_KEY, chosen));
  } catch {
    // The choice then lasts as long as the tab.
  }
}
