"""Times the same calls through saltgate and through salt-api, taking turns."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import psutil

from bench.job_cache import FixedJobCache
from lab import DEFAULT_RELEASE, RELEASES, Answer, Client, Lab, LabError, wait_until

MINIONS = ("web1", "db1")
CACHED_JOBS = 200
WARM_UP_ROUNDS = 2
# Salt's defaults, where the lab's are smaller.
MASTER_SETTINGS = {"worker_threads": 5, "log_level": "warning"}


@dataclass(frozen=True)
class Case:
    name: str
    call: Callable[[Client], Answer]
    is_right: Callable[[Any], bool]


CASES = (
    Case(
        f"jobs.list_jobs ({CACHED_JOBS} jobs)",
        lambda client: client.runner("jobs.list_jobs"),
        lambda jobs: isinstance(jobs, dict) and len(jobs) == CACHED_JOBS,
    ),
    Case(
        f"test.ping ({len(MINIONS)} minions)",
        lambda client: client.local("*", "test.ping"),
        lambda answers: answers == dict.fromkeys(MINIONS, True),
    ),
    Case(
        "pillar.show_pillar",
        lambda client: client.runner("pillar.show_pillar", minion="db1"),
        lambda pillar: isinstance(pillar, dict) and pillar.get("tier") == "back",
    ),
)


def progress(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def wait_until_idle(lab: Lab) -> None:
    """Salt goes on working after it has answered. That must not slow the other side's call."""

    def is_idle() -> bool:
        family = [process for daemon in lab.daemons for process in daemon.family()]
        for _ in range(5):
            time.sleep(0.01)
            try:
                if any(process.status() == psutil.STATUS_RUNNING for process in family):
                    return False
            except psutil.NoSuchProcess:
                return False
        return True

    wait_until(is_idle, "the lab to be idle")


def measure(
    case: Case, clients: dict[str, Client], rounds: int, prepare: Callable[[], None]
) -> dict[str, list[float]]:
    """Milliseconds for each call, by server. The servers take turns at going first."""
    times: dict[str, list[float]] = {server: [] for server in clients}
    for turn in range(WARM_UP_ROUNDS + rounds):
        for server in sorted(clients, reverse=turn % 2 == 1):
            prepare()
            started = time.perf_counter()
            answer = case.call(clients[server])
            times[server].append((time.perf_counter() - started) * 1000)
            if answer.status != 200 or not case.is_right(answer.result):
                raise LabError(
                    f"{server} gave a wrong answer to {case.name}: {answer.body[:500]!r}"
                )
    return {server: taken[WARM_UP_ROUNDS:] for server, taken in times.items()}


def summary(times: list[float]) -> str:
    low, median, high = statistics.quantiles(times, n=4, method="inclusive")
    return f"{median:.1f} ({low:.1f} to {high:.1f})"


def print_table(results: dict[str, dict[str, list[float]]]) -> None:
    rows = [("Call", "saltgate, ms", "salt-api, ms", "Ratio")]
    for name, times in results.items():
        ours, theirs = times["saltgate"], times["salt-api"]
        ratio = statistics.median(theirs) / statistics.median(ours)
        rows.append((name, summary(ours), summary(theirs), f"{ratio:.2f}x"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("--release", choices=RELEASES, default=DEFAULT_RELEASE)
    parser.add_argument("--rounds", type=int, default=30, help="calls of each kind to each server")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")

    load = os.getloadavg()[0]
    progress(f"Starting Salt {options.release}, salt-api and saltgate")
    with Lab(options.release, minions=MINIONS, master_settings=MASTER_SETTINGS) as lab:
        gateway = lab.new_gateway()
        gateway.command[gateway.command.index("debug")] = "warning"
        gateway.start()
        # Not strict: the client's own checks would be timed for one server only.
        clients = {"saltgate": replace(gateway.login(), strict=False)}
        clients["salt-api"] = lab.salt_api().login()
        progress(f"Running {CACHED_JOBS} jobs to fill the job cache")
        cache = FixedJobCache(lab, CACHED_JOBS)

        def prepare() -> None:
            wait_until_idle(lab)
            cache.trim()
            wait_until_idle(lab)

        results = {}
        for case in CASES:
            progress(f"Timing {case.name}")
            results[case.name] = measure(case, clients, options.rounds, prepare)

    print(f"\nSalt {options.release}, {os.cpu_count()} cores, load {load:.1f} at the start.")
    print(f"Median and quartiles of {options.rounds} calls, each on a new connection.\n")
    print_table(results)


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"error: {error}")
