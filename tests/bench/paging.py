"""A page of a job's results, and the first page of a user who may see few of the jobs."""

import json
import re
import statistics
import time
from dataclasses import replace

from bench.report import rounded, spread
from bench.stand_in_fleet import published_jobs
from bench.stores import KINDS
from bench.testbed import PATIENCE, Subject, Testbed
from bench.timing import require
from lab import wait_until
from lab.services import Postgres

PAGE = 1_000
ROUNDS = 5
FEW_QUERIES = 15
LATER_JOBS = 46_000
#: Fewer than one user may have running.
AT_ONCE = 2_000


def measure(bed: Testbed) -> None:
    for store in KINDS:
        work = f"{store}: a page of {bed.scaled(PAGE):,} results"
        with bed.report.attempt(work), bed.subject(store) as subject:
            _results(bed, subject, work, store)
    work = f"A limited user's only job, {bed.scaled(LATER_JOBS):,} back"
    with bed.report.attempt(work), bed.subject() as subject:
        _only_job(bed, subject, work)


def _results(bed: Testbed, subject: Subject, work: str, store: str) -> None:
    size, jid = bed.scaled(PAGE), subject.fleet.ping(bed.minions)
    subject.await_done(jid, {"succeeded": len(bed.minions)})
    subject.wait_idle()
    path = subject.admin.path(f"/jobs/{jid}", limit=size)

    def page() -> float:
        started = time.perf_counter()
        text, _ = subject.read(path)
        taken = time.perf_counter() - started
        results = [(result["minion"], result["return"]) for result in json.loads(text)["results"]]
        require(results == [(name, True) for name in bed.minions[:size]], "the page is wrong")
        return taken * 1000

    times = [page() for _ in range(ROUNDS)]
    bed.grow(f"{store}: a page of results, ms", statistics.median(times))
    if not (server := subject.store.server):
        return bed.add(work, spread(times, "ms"))
    # Only a server can count the queries from outside. The least leaves out those of sweeps.
    _log_statements(server, "all")
    try:
        queries = []
        for _ in range(ROUNDS):
            before = _statements(server)
            page()
            queries.append(_statements(server) - before)
    finally:
        _log_statements(server, "none")
    require(min(queries) > 0, "PostgreSQL logged no query")
    counted = f"{min(queries):,} queries; {spread(times, 'ms')}"
    bed.add(work, counted, f"a few, up to {FEW_QUERIES}", min(queries) <= FEW_QUERIES)
    return bed.grow("PostgreSQL: a page of results, queries", min(queries))


def _log_statements(server: Postgres, which: str) -> None:
    server.query(f"ALTER SYSTEM SET log_statement = '{which}'")
    server.query("SELECT pg_reload_conf()")
    wait_until(lambda: server.query("SHOW log_statement") == which, "PostgreSQL to reload")


def _statements(server: Postgres) -> int:
    return len(re.findall(r"LOG:  (?:execute|statement)", server.log()))


def _only_job(bed: Testbed, subject: Subject, work: str) -> None:
    own, other = bed.minions[0], bed.minions[-1]
    with published_jobs(bed.lab.master, "test.ping") as jobs:
        jid = subject.limited.start(own, "test.ping")["jid"]
        subject.fleet.answer_ping(subject.fleet.announce(next(jobs)))
    # Half of the later jobs are hidden by their minion, and half by their function.
    fleet, count = replace(subject.fleet, is_caching=False), bed.scaled(LATER_JOBS)
    for number in range(1, count + 1):
        function, minion = ("test.ping", other) if number % 2 else ("service.status", own)
        newest = fleet.answer_ping(fleet.publish(function, [minion]))
        if number % AT_ONCE == 0 or number == count:
            subject.await_done(newest, {"succeeded": 1})
    stored = "SELECT count(*) FROM jobs WHERE done"
    wait_until(lambda: subject.store.count(stored) == count + 1, "every job", PATIENCE)
    subject.wait_idle()

    started, pages = time.perf_counter(), 0
    for page in subject.limited.pages("/jobs"):
        pages += 1
        if page["items"]:
            break
    taken = (time.perf_counter() - started) * 1000
    require([job["jid"] for job in page["items"]] == [jid], f"the user sees {page['items'][:2]}")
    bed.add(work, f"On page {pages}, after {rounded(taken)} ms", "the first page", pages == 1)
    bed.grow("A limited user's only job, ms", taken)
