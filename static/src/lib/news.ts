import { Store } from "./store";

/** What the last action did. It shows above the page, until the next action or page. */
export const news = new Store<string | undefined>(undefined);

/** Counts the actions that have begun, so that each can tell whether it is still the latest. */
export const actionsBegun = new Store(0);

/** Takes away the notices and errors of earlier actions. */
export function beginAction(): void {
  news.set(undefined);
  actionsBegun.set(actionsBegun.value + 1);
}
