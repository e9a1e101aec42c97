"""Times the console's pages in Chromium, on a real master with made-up minions and jobs."""

import argparse
import os
import statistics
import sys
from datetime import UTC, datetime, timedelta

from playwright.sync_api import Browser, expect

from lab import PASSWORD, Api, Gateway, Lab, LabError, crowd, wait_until
from lab.browser import Console, chromium

HUGE_BYTES = 20_000_000
LOGIN = {"username": "labadmin", "password": PASSWORD}
#: Until then, the head of the results says how many are loaded.
LAST_RESULT = ".results-head:not(:has(.status))"

# The page notes the time itself, so that the driver's polling is not part of it.
WATCH = """(selector) => {
    const look = () => {
        if (document.querySelector(selector) && !document.querySelector(".loading"))
            requestAnimationFrame(() => setTimeout(() => window.usableAt = performance.now()));
        else requestAnimationFrame(look);
    };
    look();
    window.longest = 0;
    new PerformanceObserver((tasks) => {
        window.longest = Math.max(window.longest, ...tasks.getEntries().map((one) => one.duration));
    }).observe({type: "longtask"});
}"""

SCROLL = """async (list) => {
    list.scrollIntoView();
    const times = [];
    while (times.length < 300) {
        times.push(await new Promise(requestAnimationFrame));
        list.scrollTop += 120;
    }
    return times.slice(1).map((time, at) => time - times[at]);
}"""


def progress(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def fill(lab: Lab, minion_count: int, job_count: int) -> tuple[Gateway, dict[str, tuple[str, str]]]:
    """The gateway, and for each page its path and the element that shows that it is usable."""
    progress(f"Making up {minion_count} minions and {job_count} jobs")
    minions = crowd.add_minions(lab.master, minion_count)
    oldest = crowd.add_history(lab.master, minions, job_count)
    wide = crowd.add_wide_job(lab.master, minions)
    log = "one line of long logs\n" * (HUGE_BYTES // 22)
    huge = crowd.add_job(lab.master, datetime.now(UTC), "cmd.run", {"admin1": (log, 0)})

    progress("Waiting for the history to take them in")
    gateway = lab.new_gateway()
    gateway.command[gateway.command.index("debug")] = "warning"
    api = Api(gateway.start().login())
    # Jobs are taken in from the newest to the oldest.
    before = (oldest + timedelta(microseconds=1)).isoformat()
    wait_until(lambda: api.get("/jobs", until=before)["items"], "the history", 3600)
    pace = {"batch_size": 1, "batch_wait_seconds": 3600}
    rollout = api.post("/rollouts", {"target": "*", "function": "test.ping", **pace})["id"]
    return gateway, {
        "Fleet": ("/minions", "tbody tr"),
        "Fleet, by a grain of the last minion": (f"/minions?search=id:{minions[-1]}", "tbody tr"),
        "Fleet, by presence": ("/minions?presence=connected", "tbody tr"),
        "A minion": (f"/minions/{minions[-1]}", "tbody tr"),
        "Minion keys": ("/keys?state=accepted", "tbody tr"),
        "Run, with the reach of `*`": ("/run?target=*&function=state.apply", ".member"),
        "History, with its plot": ("/jobs", ".plot .bar"),
        "History, filtered": ("/jobs?function=state.apply&outcome=failed", ".plot .bar"),
        "A job on all, to its one failure": (f"/jobs/{wide}", ".group.bad"),
        "A job on all, to its last result": (f"/jobs/{wide}?view=minions", LAST_RESULT),
        "A return of 20 MB": (f"/jobs/{huge}", ".value-foot"),
        "Rollouts": ("/rollouts", "tbody tr"),
        "A rollout on all": (f"/rollouts/{rollout}", ".row"),
        "Events": ("/events", ".status.good"),
        "API keys": ("/api-keys", ".empty"),
        "Audit": ("/audit", "tbody tr"),
    }


def time_page(console: Console, path: str, selector: str, rounds: int) -> list[tuple[float, float]]:
    """For each load in a new tab: when it was usable, and its longest task until then."""
    page = console.page.context.new_page()
    page.add_init_script(f"({WATCH})({selector!r})")
    times = []
    for _ in range(rounds):
        page.goto(console.url + path)
        page.wait_for_function("() => window.usableAt", polling=250, timeout=120_000)
        times.append(tuple(page.evaluate("[usableAt, longest]")))
    page.close()
    return times


def measure(
    browser: Browser, gateway: Gateway, pages: dict[str, tuple[str, str]], rounds: int
) -> None:
    console = Console.open(browser, gateway.url)
    console.page.context.request.post(f"{gateway.url}/api/v1/session", data=LOGIN)
    print(f"\n{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}. Milliseconds from the request")
    print(f"for the page until it is drawn with its data, over {rounds} loads.\n")
    print("| Page | First | Median | Longest task |\n|---|---|---|---|")
    for name, (path, selector) in pages.items():
        usable, tasks = zip(*time_page(console, path, selector, rounds), strict=True)
        longest = f"{max(tasks):.0f}" if max(tasks) else "under 50"
        print(
            f"| {name} | {usable[0]:.0f} | {statistics.median(usable):.0f} | {longest} |",
            flush=True,
        )

    console.visit(pages["A job on all, to its last result"][0])
    expect(console.page.locator(LAST_RESULT)).to_be_attached()
    frames = console.page.locator(".rows").evaluate(SCROLL)
    print(
        f"\nScrolling that job's results by 120 pixels a frame, {len(frames)} frames took"
        f" {statistics.median(frames):.1f} ms at the median and {max(frames):.0f} ms at most."
    )


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-console", description=__doc__)
    parser.add_argument("--minions", type=int, default=10_000)
    parser.add_argument("--jobs", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=7, help="loads of each page")
    options = parser.parse_args()
    if options.minions < 3 or min(options.jobs, options.rounds) < 1:
        parser.error("it takes at least three minions, one job and one round")
    # The first id of all, so that the rollout's first batch is answered.
    with Lab(minions=("admin1",)) as lab, chromium() as browser:
        gateway, pages = fill(lab, options.minions, options.jobs)
        measure(browser, gateway, pages, options.rounds)


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"error: {error}")
