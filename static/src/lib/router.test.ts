import { afterEach, expect, test, vi } from "vitest";

vi.mock("./scroll", () => ({ scrollOnceLoaded: vi.fn() }));

async function openAt(address: string) {
  const location = new URL(address, "http://localhost");
  const go = (state: unknown, _: string, to = location.href) => {
    history.state = state;
    location.href = new URL(to, location).href;
  };
  const history = { state: null as unknown, pushState: go, replaceState: go };
  const window = new EventTarget();
  vi.stubGlobal("location", location);
  vi.stubGlobal("history", history);
  vi.stubGlobal("scrollY", 0);
  vi.stubGlobal("addEventListener", window.addEventListener.bind(window));
  vi.resetModules();
  const router = await import("./router");
  vi.useFakeTimers();
  const back = (to: string) => {
    go("earlier", "", to);
    window.dispatchEvent(new Event("popstate"));
  };
  return { ...router, back };
}

afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllGlobals();
});

test("a waiting filter joins the others that change meanwhile", async () => {
  const { setQuery, setQuerySoon } = await openAt("/audit");
  const onEnd = vi.fn();
  setQuerySoon({ user: "a" }, 100, onEnd)();
  setQuerySoon({ minion: "web1" }, 250, onEnd);
  setQuery({ action: "login" });
  vi.runAllTimers();
  expect(location.search).toBe("?action=login&minion=web1");
  expect(onEnd).toHaveBeenCalledOnce();
});

test.each(["navigate", "back"] as const)("a waiting filter is dropped at %s", async (way) => {
  const router = await openAt("/audit?action=login");
  const onEnd = vi.fn();
  router.setQuerySoon({ user: "ann" }, 250, onEnd);
  router[way]("/audit");
  expect(onEnd).toHaveBeenCalledOnce();
  vi.runAllTimers();
  expect(location.search).toBe("");
});
