/** A single sign-on ends at the console's first page. This brings the user back to the one they wanted. */

import { CONSOLE_PATH } from "./address";
import { redirect } from "./router";

const STORAGE_KEY = "saltgate-page";

export function rememberPage(): void {
  try {
    sessionStorage.setItem(STORAGE_KEY, location.pathname + location.search);
  } catch {
    // Where storage is forbidden, the first page will do.
  }
}

/** Gives the code of the error in which the sign-on ended, if it did. */
export function returnFromSignOn(): string | null {
  const error = new URLSearchParams(location.search).get("login_error");
  let page = error === null ? null : CONSOLE_PATH;
  try {
    const wanted = sessionStorage.getItem(STORAGE_KEY);
    sessionStorage.removeItem(STORAGE_KEY);
    if (location.pathname === CONSOLE_PATH) page = wanted ?? page;
  } catch {
    // As above.
  }
  if (page !== null) redirect(page);
  return error;
}
