/**
 * Only the gateway can end a session, since no script can reach its cookie. Until it has, the
 * browser remembers the logout, so that no reload and no other tab resumes the session.
 */

import { ROOT_PATH } from "../lib/address";
import { api, asApiError } from "./client";

const STORAGE_KEY = `saltgate-logout${ROOT_PATH}`;
const DEADLINE_MILLISECONDS = 5000;

/** Stands in for the browser's storage, where that is forbidden or full. */
let isOwedByThisTab = false;

export function setLogoutOwed(isOwed: boolean): void {
  isOwedByThisTab = false;
  try {
    if (isOwed) localStorage.setItem(STORAGE_KEY, "owed");
    else localStorage.removeItem(STORAGE_KEY);
  } catch {
    isOwedByThisTab = isOwed;
  }
}

export function isLogoutOwed(): boolean {
  try {
    return isOwedByThisTab || localStorage.getItem(STORAGE_KEY) !== null;
  } catch {
    return isOwedByThisTab;
  }
}

/** Throws if the session may still be valid. */
export async function sendLogout(): Promise<void> {
  try {
    await api.delete("/session", { signal: AbortSignal.timeout(DEADLINE_MILLISECONDS) });
  } catch (error) {
    if (asApiError(error).code !== "unauthenticated") throw error;
  }
  setLogoutOwed(false);
}
