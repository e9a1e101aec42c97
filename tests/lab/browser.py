"""The console in the Chromium that is on PATH."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from playwright.sync_api import Browser, BrowserType, Locator, Page, expect, sync_playwright

from lab.accounts import PASSWORD
from lab.environment import LOOPBACK, REPOSITORY
from lab.waiting import LabError

AXE = REPOSITORY / "static/node_modules/axe-core/axe.min.js"
DESKTOP, PHONE = (1280, 800), (390, 800)
DEADLINE_MILLISECONDS = 60_000
# The browser can reach the lab and no other host, whatever a page asks for.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
]

Theme = Literal["light", "dark"]
Look = tuple[Theme, tuple[int, int]]

# A drawing learns its new width in the first, and is drawn anew in the second.
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
FOLLOW = """(url) => {
    history.pushState(null, "", url);
    dispatchEvent(new PopStateEvent("popstate"));
}"""
RUN_AXE = """async () => {
    await Promise.allSettled(document.getAnimations()
        .filter((animation) => animation instanceof CSSTransition).map(({finished}) => finished));
    const {violations} = await axe.run({resultTypes: ["violations"]});
    return violations.flatMap(({id, impact, nodes}) =>
        nodes.map((node) => `${impact} ${id}: ${node.html.slice(0, 200)} ${node.failureSummary}`));
}"""

# Names and values, which may be longer than any line, are in other elements or have other signs.
BROKEN_WORDS = """() => {
    const [broken, range] = [[], new Range()];
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    for (let text; (text = texts.nextNode()); ) {
        if (text.parentElement.closest("code, pre, .unseen, thead")) continue;
        for (const word of text.data.matchAll(/(?<!\\S)[a-z]{2,14}(?!\\S)/gi)) {
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            if (new Set([...range.getClientRects()].map(({top}) => top)).size > 1)
                broken.push(`the word ${word[0]} is broken`);
        }
    }
    return broken;
}"""


def launch(engine: BrowserType, *, prefer_shell: bool = False) -> Browser:
    """The headless shell is the same engine at half the cost, but has no back/forward cache."""
    names = ["chromium-headless-shell"] if prefer_shell else []
    program = next(filter(None, map(shutil.which, [*names, "chromium", "chromium-browser"])), None)
    if not program:
        raise LabError("there is no chromium on PATH; scripts/test installs it")
    # Playwright turns off the cache that users' browsers have, and that keeps whole pages.
    return engine.launch(
        executable_path=program, args=FLAGS, ignore_default_args=["--disable-back-forward-cache"]
    )


@contextmanager
def chromium(*, prefer_shell: bool = False) -> Iterator[Browser]:
    expect.set_options(timeout=DEADLINE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield launch(playwright.chromium, prefer_shell=prefer_shell)


@dataclass
class Console:
    """One tab with cookies of its own. `faults` gathers all that must never happen in it."""

    page: Page
    url: str
    faults: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        origin = "/".join(self.url.split("/")[:3])

        def note_request(url: str) -> None:
            if not url.removeprefix("blob:").startswith(f"{origin}/") or "eyJ" in url:
                self.faults.append(f"a request elsewhere, or with a token: {url}")

        def note_message(kind: str, text: str) -> None:
            # Chromium reports each refusal by the API, and each lost connection, in these words.
            if kind == "error" and not text.startswith("Failed to load resource"):
                self.faults.append(f"logged: {text}")

        self.page.set_default_timeout(DEADLINE_MILLISECONDS)
        self.page.on("request", lambda request: note_request(request.url))
        self.page.on("console", lambda message: note_message(message.type, message.text))
        self.page.on("pageerror", lambda error: self.faults.append(f"thrown: {error}"))

    @classmethod
    def open(cls, browser: Browser, gateway_url: str) -> "Console":
        width, height = DESKTOP
        # The lab's certificates are self-signed.
        context = browser.new_context(
            viewport={"width": width, "height": height}, ignore_https_errors=True
        )
        return cls(context.new_page(), f"{gateway_url}/ui")

    def new_tab(self) -> "Console":
        """It shares this tab's cookies and faults."""
        return Console(self.page.context.new_page(), self.url, self.faults)

    def close(self) -> None:
        self.page.context.close()

    def log_in(self, user: str) -> "Console":
        if not self.page.url.startswith(self.url):
            self.visit("")
        self.field("User").fill(user)
        self.field("Password").fill(PASSWORD)
        self.button("Log in").click()
        expect(self.menu).to_be_visible()
        return self

    def sign_on(self, provider_url: str, user: str) -> None:
        """Logs in at the lab's OpenID provider."""
        if not self.page.url.startswith(self.url):
            self.visit("")
        self.main.get_by_role("link", name="Log in with Lab SSO").click()
        self.page.locator("[name=login]").fill(user)
        self.page.locator("[name=password]").fill("any")
        self.button("Sign-in").click()
        self.button("Continue").click()
        expect(self.menu).to_be_visible()
        # The provider's pages are not ours.
        self.faults[:] = [fault for fault in self.faults if provider_url not in fault]

    def visit(self, path: str) -> None:
        self.page.goto(self.url + path)

    def back(self) -> None:
        """Playwright's own would wait for a load, which a page from the cache does not have."""
        self.page.evaluate("setTimeout(() => history.back(), 50)")

    def follow(self, path: str) -> None:
        """Goes there as a link does, without loading the console anew."""
        self.page.evaluate(FOLLOW, self.url + path)

    def go_to(self, section: str) -> None:
        self.menu.get_by_role("link", name=re.compile(f"^{section}")).click()

    def settle(self) -> None:
        """Waits until the page has drawn what it loaded."""
        expect(self.page.get_by_role("heading", level=1)).to_be_visible()
        expect(self.page.locator(".loading, [aria-busy=true]")).to_have_count(0)

    def expect_status(self, text: str) -> None:
        """Waits until this is the page's only status."""
        # A passing notice is a status too. Playwright then waits on for a list, but fails a text.
        expect(self.main.get_by_role("status")).to_have_text([text])

    @contextmanager
    def looking(self, look: Look) -> Iterator[None]:
        """For the block, the system has this theme and the window this size."""
        self._look(*look)
        yield
        self._look("light", DESKTOP)

    def _look(self, theme: Theme, size: tuple[int, int]) -> None:
        self.page.emulate_media(color_scheme=theme)
        self.page.set_viewport_size({"width": size[0], "height": size[1]})
        self.page.evaluate(TWO_FRAMES)

    @contextmanager
    def large_text(self) -> Iterator[None]:
        """For the block, the browser's font size is half as large again."""
        browser = self.page.context.new_cdp_session(self.page)
        browser.send("Page.setFontSizes", {"fontSizes": {"standard": 24, "fixed": 20}})
        self.page.evaluate(TWO_FRAMES)
        yield
        browser.send("Page.setFontSizes", {"fontSizes": {"standard": 16, "fixed": 13}})
        browser.detach()

    def broken_words(self) -> list[str]:
        return list(self.page.evaluate(BROKEN_WORDS))

    @property
    def menu(self) -> Locator:
        return self.page.get_by_role("navigation", name="Main")

    @property
    def main(self) -> Locator:
        return self.page.get_by_role("main")

    @property
    def dialog(self) -> Locator:
        return self.page.get_by_role("dialog")

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label: str) -> Locator:
        return self.page.get_by_label(label, exact=True)

    def region(self, name: str) -> Locator:
        return self.page.get_by_role("region", name=name, exact=True)

    def fill_job(self, target: str, function: str, arguments: str = "") -> None:
        self.field("Target").fill(target)
        self.field("Function").fill(function)
        self.field("Arguments").fill(arguments)

    def violations(self) -> list[str]:
        """What axe finds on the page as it is, of any impact."""
        self.settle()
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE.read_text() + ";null")
        return list(self.page.evaluate(RUN_AXE))
