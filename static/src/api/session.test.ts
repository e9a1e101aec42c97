import { afterEach, beforeEach, expect, test, vi } from "vitest";

/** Whose session the tabs' cookie is. */
let cookie: string | undefined;
/** While this is set, each answer is decided at once, but waits for it. */
let delay: Promise<void> | undefined;
let channels: Channel[];

class Channel {
  onmessage?: (event: { data: unknown }) => void;
  constructor(readonly name: string) {
    channels.push(this);
  }
  postMessage(data: unknown) {
    for (const other of channels)
      if (other !== this && other.name === this.name) setTimeout(() => other.onmessage?.({ data }));
  }
}

async function gateway(): Promise<Response> {
  const answer = cookie
    ? Response.json({ user: cookie, eauth: "pam", items: [] })
    : Response.json({ code: "unauthenticated", status: 401 }, { status: 401 });
  await delay;
  return answer;
}

const settle = () => vi.advanceTimersByTimeAsync(100);

/** Holds back the answers to what `send` sends, until the function that it returns is called. */
function late(send: () => void): () => Promise<unknown> {
  let release: () => void;
  delay = new Promise((resolve) => (release = resolve));
  send();
  delay = undefined;
  return () => {
    release();
    return settle();
  };
}

async function openTab() {
  vi.resetModules();
  const session = await import("./session");
  const check = () => {
    session.checkSession();
    return settle();
  };
  const who = () => {
    const now = session.login.value;
    return now.state === "in" ? now.user.user : now.state;
  };
  const seen: string[] = [];
  session.login.subscribe(() => seen.push(who()));
  return { ...session, check, seen };
}

beforeEach(() => {
  [cookie, channels] = [undefined, []];
  vi.useFakeTimers();
  vi.stubGlobal("fetch", gateway);
  vi.stubGlobal("BroadcastChannel", Channel);
  vi.stubGlobal("addEventListener", vi.fn());
  vi.stubGlobal("localStorage", undefined);
});

afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllGlobals();
});

test("a 401 from before a login leaves it alone", async () => {
  const tab = await openTab();
  const arrive = late(tab.checkSession);
  cookie = "ann";
  await tab.check();
  await arrive();
  expect(tab.seen).toEqual(["ann"]);
});

test("a 401 ends its own session in every tab, also in one that gets no answer", async () => {
  const tabs = [await openTab(), await openTab()] as const;
  cookie = "ann";
  for (const tab of tabs) tab.shareSessionWithTabs();
  await tabs[0].check();
  cookie = undefined;
  const arrive = late(tabs[0].checkSession);
  delay = new Promise(vi.fn());
  await arrive();
  delay = undefined;
  expect(tabs[0].login.value).toEqual({ state: "out", hasExpired: true });
  expect(tabs[1].seen).toEqual(["ann", "out"]);
});

test.each([undefined, "ann"])("a late 401 of %s leaves another tab's login alone", async (user) => {
  const [old, fresh] = [await openTab(), await openTab()];
  cookie = user;
  if (user) await old.check();
  cookie = undefined;
  const arrive = late(old.checkSession);
  cookie = "bob";
  await fresh.check();
  for (const tab of [old, fresh]) tab.shareSessionWithTabs();
  // The old tab is still loading the new login when its 401 arrives.
  const load = late(old.checkSession);
  await arrive();
  await load();
  expect(fresh.seen).toEqual(["bob"]);
  expect(old.seen.slice(-2)).toEqual(["out", "bob"]);
});

test("a late answer does not bring an ended session back", async () => {
  const tab = await openTab();
  cookie = "ann";
  await tab.check();
  const arrive = late(tab.checkSession);
  cookie = undefined;
  await tab.check();
  await arrive();
  expect(tab.seen).toEqual(["ann", "out"]);
});

test("no 401 but the logout's own offers a login while that is owed", async () => {
  const tab = await openTab();
  cookie = "ann";
  await tab.check();
  cookie = undefined;
  const arrive = late(tab.logOut);
  await expect(tab.loadSession()).rejects.toThrow();
  expect(tab.seen).toEqual(["ann", "leaving"]);
  await arrive();
  expect(tab.seen).toEqual(["ann", "leaving", "out"]);
});
