import { Store } from "../lib/store";
import { api } from "./client";
import { onSessionEnd, type User } from "./session";

/** How many keys wait to be accepted, up to 100. */
export const pendingKeys = new Store(0);
onSessionEnd(() => pendingKeys.set(0));

export function refreshPendingKeys(user: User): void {
  if (!user.may.list_keys) return;
  const masters = user.masters.length > 0 ? ["all"] : undefined;
  api.get("/keys", { query: { state: "pending", masters, limit: 100 } }).then(
    ({ items }) => pendingKeys.set(items.length),
    // The page of keys says why.
    () => undefined,
  );
}
