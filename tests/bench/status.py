"""How fast the fleet's status answers, and what keeping it adds to a return."""

import sqlite3
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

from bench.report import rounded, spread
from bench.returns import Run, role_of, runs_on
from bench.state_tree import FUNCTION
from bench.testbed import LIMITED_ROLE, Subject, Testbed
from bench.timing import require
from lab import Api

TARGET_MILLISECONDS = 50
TARGET_SHARE = 0.2
ROUNDS = 9
DAYS = 30
#: For each minion and day: 600,000 at full size.
CHANGES_A_DAY = 2
#: The same returns under this name go the same way, except that the status passes over them.
IGNORED_FUNCTION = "state.other"
#: Each minion's log has its usual length after this many runs.
WARM_UP = 6
CPU_MINIONS, CPU_ROUNDS = 100, 9


def measure(bed: Testbed) -> None:
    if bed.is_full:
        _measure_cpu(bed)
    with bed.subject() as subject:
        runs = runs_on(bed.minions)
        job = replace(subject.fleet, is_caching=False).highstate(runs)
        subject.await_done(job.jid, job.counts)
        subject.stop()
        changes = _add_changes(subject, len(bed.minions))
        subject.gateway.start()
        subject.wait_idle()
        own = [run for run in runs if role_of(run.minion) == LIMITED_ROLE]
        for user, api, seen in (
            ("an admin", subject.admin, runs),
            ("a user with a `G@` rule", subject.limited, own),
        ):
            _measure_routes(bed, api, seen, f"{len(runs):,} minions, {changes:,} changes, {user}")


def _add_changes(subject: Subject, minions: int) -> int:
    """Copies a real change for each minion and day, since so many runs would take an hour."""
    count = minions * DAYS * CHANGES_A_DAY
    step = int((DAYS - 0.1) * 86_400e6) // count
    with closing(sqlite3.connect(subject.store.state_dir / "saltgate.db")) as database:
        database.executescript(f"""
            PRAGMA synchronous = OFF;
            PRAGMA cache_size = -500000;
            CREATE TEMP TABLE real AS SELECT * FROM state_changes LIMIT 1;
            CREATE TEMP TABLE ids AS SELECT minion FROM minion_status;
            CREATE TEMP TABLE names AS SELECT name, is_id FROM state_change_names
                JOIN real USING (at, id);
            WITH RECURSIVE numbers (n) AS
                (SELECT {count} UNION ALL SELECT n - 1 FROM numbers WHERE n > 1)
            INSERT INTO state_changes SELECT at - n * {step}, n, ids.minion,
                strftime('%Y%m%d%H%M%S', (at - n * {step}) / 1000000, 'unixepoch') || '000000',
                state, failed, truncated, bytes, owner_name, call_json, text_json, changes_json
                FROM numbers CROSS JOIN real CROSS JOIN ids WHERE ids.rowid = n % {minions} + 1;
            INSERT OR IGNORE INTO state_change_names SELECT at, id, name, is_id
                FROM state_changes CROSS JOIN names WHERE id BETWEEN 1 AND {count};
        """)
    stored = subject.store.count("SELECT count(*) FROM state_changes")
    require(stored > count, f"the store has {stored} changes")
    return stored


def _measure_routes(bed: Testbed, api: Api, runs: list[Run], setting: str) -> None:
    minions = [run.minion for run in runs]
    failed = [run.minion for run in runs if run.kind == "failed"]
    last = minions[-1]

    def ids(page: dict[str, Any]) -> list[str]:
        return [item["minion"] for item in page["items"]]

    def is_full_page(page: dict[str, Any]) -> bool:
        return len(page["items"]) == 100 and set(ids(page)) <= set(minions)

    checks: dict[str, Callable[[dict[str, Any]], bool]] = {
        "/status/minions": lambda page: ids(page) == minions[:100],
        "/status/minions?status=failed": lambda page: ids(page) == failed[:100],
        "/status/states": lambda page: bool(page["items"]) == bool(failed),
        "/counts/status": lambda it: (it["total"], it["failed"]) == (len(minions), len(failed)),
        "/changes": is_full_page,
        f"/changes?minion={last}": lambda page: set(ids(page)) == {last},
    }
    oldest = api.get("/changes", minion=last, limit=1000)["items"][-1]
    checks[api.path("/changes", name=oldest["id"]).removeprefix(api.prefix)] = is_full_page
    for state in api.get("/status/states", limit=1)["items"]:
        checks[f"/status/states/{state['key']}"] = lambda it: set(it["minions"]) <= set(failed)
    for route, is_right in checks.items():
        times = []
        for _ in range(ROUNDS):
            started = time.perf_counter()
            answer = api.client.get(api.prefix + route)
            times.append((time.perf_counter() - started) * 1000)
            require(
                answer.status == 200 and is_right(answer.json), f"{route}: {answer.body[:300]!r}"
            )
        median = statistics.median(times)
        bed.add(
            f"`{route}`: {setting}",
            f"{spread(times, 'ms')}; the first time {rounded(times[0])} ms",
            f"{TARGET_MILLISECONDS} ms",
            median <= TARGET_MILLISECONDS,
        )
        if route in ("/status/minions", "/changes"):
            bed.grow(f"`{route}` for {setting.rpartition(', ')[2]}, ms", median)


def _measure_cpu(bed: Testbed) -> None:
    """Rounds with and without status take turns in one gateway, so that both meet the same load."""
    minions = bed.some(CPU_MINIONS)
    with bed.subject() as subject:
        for name, send in (("a job's return", _publish), ("a scheduled run", _schedule)):
            costs: dict[str, list[float]] = {FUNCTION: [], IGNORED_FUNCTION: []}
            for number in range(WARM_UP + CPU_ROUNDS):
                _settle_runs(subject)
                for function, samples in costs.items():
                    before = subject.cpu()
                    send(subject, runs_on(minions, number), function)
                    subject.wait_idle(0.05)
                    samples.append((subject.cpu() - before) * 1000 / len(minions))
            kept, ignored = (samples[WARM_UP:] for samples in costs.values())
            share = statistics.median(kept) / statistics.median(ignored) - 1
            bed.add(
                f"What status adds to the CPU of {name}",
                f"{share:.0%}: {spread(kept, 'ms')} against {spread(ignored, 'ms')}",
                f"{TARGET_SHARE:.0%}",
                share < TARGET_SHARE,
            )
        counts = subject.admin.get("/counts/status")
        known = counts["total"] - counts["unknown"]
        require(known == len(minions), f"{known} of {len(minions)} minions have a status")


def _settle_runs(subject: Subject) -> None:
    """As if hours lay between the rounds, so that each new run makes an old one go."""
    with closing(sqlite3.connect(subject.store.state_dir / "saltgate.db", 30)) as database:
        database.execute("UPDATE state_runs SET arrived_at = 0")
        database.commit()


def _publish(subject: Subject, runs: list[Run], function: str) -> None:
    fleet = subject.fleet
    job = fleet.answer_highstate(fleet.publish(function, [run.minion for run in runs]), runs)
    subject.await_done(job.jid, job.counts)


def _schedule(subject: Subject, runs: list[Run], function: str) -> None:
    jobs = [subject.fleet.scheduled(run, function) for run in runs]
    subject.await_done(jobs[-1].jid, jobs[-1].counts)
