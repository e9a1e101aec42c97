/** Who is logged in. The token stays in its cookie, where no script can read it. */

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { ROOT_PATH } from "../lib/address";
import { Store } from "../lib/store";
import { api, asApiError, refusedSessions, type ApiError } from "./client";
import type { JobKind, Permissions, Session } from "./types";

export type User = Session & { may: Permissions };

type Login =
  | { state: "unknown"; error?: ApiError }
  | { state: "out"; hasExpired: boolean }
  | { state: "in"; user: User };

export const login = new Store<Login>({ state: "unknown" });

refusedSessions.subscribe(() => {
  const { state } = login.value;
  if (state !== "out") login.set({ state: "out", hasExpired: state === "in" });
});

let logouts = 0;

/** Asks the gateway who the cookie belongs to. Throws if it is nobody. */
export async function loadSession(signal?: AbortSignal): Promise<void> {
  const logoutsBefore = logouts;
  const [session, may] = await Promise.all([
    api.get("/session", { signal }),
    api.get("/permissions", { signal }),
  ]);
  const loaded: Login = { state: "in", user: { ...session, may } };
  const isNews = JSON.stringify(loaded) !== JSON.stringify(login.value);
  if (isNews && logouts === logoutsBefore) login.set(loaded);
}

export function checkSession(): void {
  loadSession(AbortSignal.timeout(20_000)).catch((error: unknown) => {
    if (login.value.state === "unknown") login.set({ state: "unknown", error: asApiError(error) });
  });
}

function forgetSession(): void {
  logouts += 1;
  login.set({ state: "out", hasExpired: false });
}

export async function logOut(): Promise<void> {
  await api.delete("/session", {});
  forgetSession();
}

/** For what is kept outside components, which would otherwise outlive the session. */
export function onSessionEnd(forget: () => void): void {
  login.subscribe(({ state }) => {
    if (state === "out") forget();
  });
}

/** Tabs share the cookie, so a login or logout in one holds for all. */
export function shareSessionWithTabs(): void {
  const tabs = new BroadcastChannel(`saltgate-session${ROOT_PATH}`);
  let known = login.value.state;
  login.subscribe(({ state }) => {
    if (state !== known) tabs.postMessage(state);
    known = state;
  });
  tabs.onmessage = ({ data }) => {
    if (data === "out" && known === "in") {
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

export const owns = (user: User, thing: { user: string; eauth: string | null }): boolean =>
  thing.user === user.user && thing.eauth === user.eauth;
