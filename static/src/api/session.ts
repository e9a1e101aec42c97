/** Who is logged in. The token stays in its cookie, where no script can read it. */

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { ROOT_PATH } from "../lib/address";
import { news } from "../lib/news";
import { Store } from "../lib/store";
import { api, asApiError, refusedSessions, sessionChanges, type ApiError } from "./client";
import { isLogoutOwed, sendLogout, setLogoutOwed } from "./logout";
import type { JobKind, Permissions, Session } from "./types";

export type User = Session & {
  may: Permissions;
  /** The names of the masters to choose from, or none where there is no choice. */
  masters: string[];
};

type Login =
  | { state: "unknown"; error?: ApiError }
  | { state: "leaving"; error?: ApiError }
  | { state: "out"; hasExpired: boolean }
  | { state: "in"; user: User };

export const login = new Store<Login>({ state: "unknown" });

refusedSessions.subscribe(() => {
  const { state } = login.value;
  // A logout waits for its own answer. While it is owed, it would end the next login too.
  if (state === "out" || state === "leaving") return;
  login.set({ state: "out", hasExpired: state === "in" });
});

let logouts = 0;

/** Asks the gateway who the cookie belongs to. Throws if it is nobody. */
export async function loadSession(signal?: AbortSignal): Promise<void> {
  const [logoutsBefore, changesBefore] = [logouts, sessionChanges.value];
  const [session, may, { items }] = await Promise.all([
    api.get("/session", { signal }),
    api.get("/permissions", { signal }),
    api.get("/masters", { signal }),
  ]);
  // Only their own master can decide for a user whose rules the gateway cannot read.
  const masters = items.length > 1 && session.rules !== null ? items.map(({ name }) => name) : [];
  const loaded: Login = { state: "in", user: { ...session, may, masters } };
  const isNews = JSON.stringify(loaded) !== JSON.stringify(login.value);
  if (!isNews || logouts !== logoutsBefore) return;
  // The answers may be about a session that has ended since.
  if (sessionChanges.value !== changesBefore) return loadSession(signal);
  login.set(loaded);
}

/** Finishes a logout that is owed, or else finds out who is logged in. */
export function checkSession(): void {
  if (isLogoutOwed()) {
    finishLogout();
    return;
  }
  if (login.value.state === "leaving") forgetSession();
  loadSession(AbortSignal.timeout(10_000)).catch((error: unknown) => {
    if (login.value.state === "unknown") login.set({ state: "unknown", error: asApiError(error) });
  });
}

function forgetSession(): void {
  logouts += 1;
  login.set(isLogoutOwed() ? { state: "leaving" } : { state: "out", hasExpired: false });
}

let isSendingLogout = false;

function finishLogout(): void {
  if (login.value.state !== "leaving") forgetSession();
  if (isSendingLogout) return;
  isSendingLogout = true;
  void sendLogout()
    .then(() => undefined, asApiError)
    .then((error) => {
      isSendingLogout = false;
      if (login.value.state !== "leaving") return;
      if (error) login.set({ state: "leaving", error });
      else forgetSession();
    });
}

/** Empties every tab at once, whether or not the gateway answers. */
export function logOut(): void {
  setLogoutOwed(true);
  finishLogout();
}

/** Tells one login from the next, also of the same user. */
export const sessionName = ({ eauth, user, expires_at }: User): string =>
  JSON.stringify([eauth, user, expires_at]);

const nameOf = (of: Login) => (of.state === "in" ? sessionName(of.user) : undefined);

/** For what is kept outside components, which would otherwise outlive the session. */
export function onSessionEnd(forget: () => void): void {
  let known: string | undefined;
  login.subscribe((current) => {
    if (current.state === "unknown") return;
    const name = nameOf(current);
    if (name !== known) forget();
    known = name;
  });
}

onSessionEnd(() => sessionChanges.set(sessionChanges.value + 1));
onSessionEnd(() => news.set(undefined));

/** What a tab tells the others when its state changes. */
interface Message {
  state: Login["state"];
  /** The name of the session that the tab had until then. */
  ended?: string;
}

function openLoginChannel(): BroadcastChannel {
  const channel = new BroadcastChannel(`saltgate-logins${ROOT_PATH}`);
  channel.onmessage = checkSession;
  return channel;
}

/**
 * Tabs share the cookie, so a login or logout in one holds for all.
 *
 * A message makes the browser drop a listening page from its back/forward cache. That is right for
 * a logout. But each new page announces its login, so a cached page does not listen for those.
 */
export function shareSessionWithTabs(): void {
  const logoutChannel = new BroadcastChannel(`saltgate-logouts${ROOT_PATH}`);
  let loginChannel: BroadcastChannel | undefined = openLoginChannel();
  addEventListener("pagehide", () => {
    loginChannel?.close();
    loginChannel = undefined;
  });
  addEventListener("pageshow", () => (loginChannel ??= openLoginChannel()));

  let known = login.value.state;
  let knownName = nameOf(login.value);
  login.subscribe((current) => {
    const { state } = current;
    const message: Message = { state, ended: knownName };
    const channel = state === "in" ? loginChannel : logoutChannel;
    if (state !== known && state !== "unknown") channel?.postMessage(message);
    known = state;
    if (state !== "unknown") knownName = nameOf(current);
  });
  logoutChannel.onmessage = ({ data }: MessageEvent<Message>) => {
    if (data.state === "leaving") {
      // The other tab is sending the logout. This one takes over at its next check.
      logouts += 1;
      if (known !== "out") login.set({ state: (known = "leaving") });
      return;
    }
    // The other tab may have been refused under an older session than this one's.
    if (known === "in" && data.ended === knownName) {
      known = "out";
      forgetSession();
    }
    // The gateway has the last word, since the message may be older than a new login.
    checkSession();
  };
}

export const UserContext = createContext<User | null>(null);

export function useUser(): User {
  const user = useContext(UserContext);
  if (!user) throw new Error("this view needs a login");
  return user;
}

export const mayRunKind = ({ may }: User, kind: JobKind): boolean =>
  ({ minion: may.run_minion_jobs, runner: may.run_runners, wheel: may.run_wheel })[kind];

export const mayRun = ({ may }: User): boolean =>
  may.run_minion_jobs || may.run_runners || may.run_wheel;

/** One who may only run tasks is shown those and their runs, and nothing of the fleet. */
export const mayBrowse = ({ may }: User): boolean => !may.only_tasks;

export const owns = (user: User, thing: { user: string; eauth: string | null }): boolean =>
  thing.user === user.user && thing.eauth === user.eauth;
