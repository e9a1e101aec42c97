/** What surrounds every page: the menu, the user, and word of a lost connection. */

import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { pendingKeys, refreshPendingKeys } from "./api/pendingKeys";
import { logOut, useUser } from "./api/session";
import { Connection } from "./Connection";
import logo from "./icon.svg";
import { ROOT_PATH } from "./lib/address";
import { useInterval } from "./lib/hooks";
import { news } from "./lib/news";
import { href, usePlace } from "./lib/router";
import { useStore } from "./lib/store";
import { theme, THEMES } from "./lib/theme";
import { menuFor } from "./sections";
import { Icon } from "./ui/Icon";
import { Notice } from "./ui/Page";

export function Shell({ children }: { children: ComponentChildren }) {
  const user = useUser();
  const { path } = usePlace();
  const pending = useStore(pendingKeys);
  const [isMenuOpen, setMenuOpen] = useState(false);
  const main = useRef<HTMLElement>(null);
  const lastDone = useStore(news);

  const page = path.join("/");
  const firstPage = useRef(page);
  useLayoutEffect(() => {
    // As a page load would, so that the keyboard and a screen reader start at the new page.
    if (
      firstPage.current !== page &&
      firstPage.current !== "" &&
      !main.current?.contains(document.activeElement)
    )
      main.current?.focus({ preventScroll: true });
    firstPage.current = "\n";
  }, [page]);
  useEffect(() => refreshPendingKeys(user), [user]);
  useInterval(() => refreshPendingKeys(user), 15_000);

  return (
    <div class="shell">
      <header class={isMenuOpen ? "side open" : "side"}>
        <button class="button skip" onClick={() => main.current?.focus()}>
          Skip to the page
        </button>
        <div class="brand">
          <img src={logo} alt="" width={22} height={22} />
          saltgate
          <button
            class="button plain menu"
            aria-label="Menu"
            aria-expanded={isMenuOpen}
            onClick={() => setMenuOpen(!isMenuOpen)}
          >
            <Icon name={isMenuOpen ? "close" : "menu"} />
          </button>
        </div>
        <nav aria-label="Main" onClick={() => setMenuOpen(false)}>
          {menuFor(user).map((section) => (
            <a
              key={section.path}
              href={href([section.path])}
              aria-current={section.path === path[0] ? "page" : undefined}
            >
              <Icon name={section.icon} />
              {section.name}
              {section.path === "keys" && pending > 0 && (
                <span class="tally">
                  {pending > 99 ? "99+" : pending}
                  <span class="unseen"> pending</span>
                </span>
              )}
            </a>
          ))}
        </nav>
        <div class="side-foot">
          <a href={`${ROOT_PATH}/api/v1/docs`} target="_blank" rel="noreferrer">
            <Icon name="book" />
            API reference
          </a>
          <ThemeButton />
          <button onClick={logOut}>
            <Icon name="logout" />
            Log out
          </button>
          <p class="who">
            <strong>{user.user}</strong>
            <span class="muted">
              {user.eauth} · {user.full_rights ? "full rights" : "limited rights"}
            </span>
          </p>
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        <Connection />
        {lastDone && <Notice tone="good">{lastDone}</Notice>}
        {children}
      </main>
    </div>
  );
}

function ThemeButton() {
  const chosen = useStore(theme);
  return (
    <button onClick={() => theme.set(THEMES[THEMES.indexOf(chosen) + 1] ?? "auto")}>
      <Icon name={chosen} />
      Theme: {chosen}
    </button>
  );
}
