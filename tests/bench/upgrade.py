"""A large store that an older binary wrote: it is served while it is converted, through a kill."""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle

from bench.report import rounded
from bench.returns import runs_on
from bench.stand_in_fleet import Highstate
from bench.stores import KINDS
from bench.testbed import PATIENCE, Subject, Testbed
from bench.timing import require
from lab import LabError, wait_until

JOBS, MINIONS = 8, 250
UNCONVERTED = "SELECT count(*) FROM results WHERE return_json IS NOT NULL"
#: The kill comes once no more than this share of the returns is left to convert.
KILL_AT = 2 / 3
#: Longer than the time between two sweeps.
SWEEP_SECONDS = 35


def measure(bed: Testbed) -> None:
    for store in KINDS:
        work = f"{store}: an older binary's store"
        with bed.report.attempt(work), bed.subject(store, start=False) as subject:
            _upgrade(bed, subject, work)


def _upgrade(bed: Testbed, subject: Subject, work: str) -> None:
    gateway, store = subject.gateway, subject.store
    jobs = _write_old_store(bed, subject)
    total, old_size = sum(len(job.runs) for job in jobs), store.history_bytes()
    require(store.count(UNCONVERTED) == total, "the old binary did not store each return as JSON")

    started, served = time.perf_counter(), 0
    gateway.start()
    subject.check_results(jobs[0], jobs[0].runs[:1])
    first_answer = time.perf_counter() - started
    # The oldest and the newest in turn, so that both converted returns and others are read.
    for job in cycle([jobs[0], jobs[-1]]):
        if (left := store.count(UNCONVERTED)) <= total * KILL_AT:
            break
        patience = SWEEP_SECONDS if left == total else PATIENCE
        require(time.perf_counter() - started < patience, "the store is not being converted")
        subject.check_results(job, [job.runs[served % len(job.runs)]])
        served += 1
    peak = subject.peak()
    gateway.kill()
    left = store.count(UNCONVERTED)

    gateway.start()
    wait_until(lambda: store.count(UNCONVERTED) == 0, "the end of the conversion", PATIENCE)
    seconds = time.perf_counter() - started
    for job in jobs:
        subject.check_results(job)
    subject.check_replay(jobs[-1])
    peak = max(peak, subject.peak())
    new_size, shrinking = _final_size(bed, subject, old_size)
    bed.add(
        f"{work}, with {total:,} returns",
        f"First answer after {rounded(first_answer)} s, and {served} more while it converted. "
        f"Killed with {left:,} left; done after {rounded(seconds)} s, all exact, in "
        f"{rounded(peak)} MB. On disk {rounded(old_size / 1e6)} MB, then {shrinking}",
        "serves, survives a kill midway, shrinks",
        served > 0 and left > 0 and new_size < old_size / 2,
    )
    bed.grow(f"{work}, s to convert", seconds)
    bed.grow(f"{work}, peak MB", peak)


def _write_old_store(bed: Testbed, subject: Subject) -> Sequence[Highstate]:
    gateway = subject.gateway
    new_binary, gateway.command[0] = gateway.command[0], str(bed.old_binary)
    gateway.start()
    jobs = [subject.watch(runs_on(bed.some(MINIONS), number)) for number in range(JOBS)]
    subject.wait_idle()
    subject.stop()
    # Now the returns can only come from the store.
    bed.empty_job_cache()
    gateway.command[0] = new_binary
    return jobs


def _final_size(bed: Testbed, subject: Subject, old_size: int) -> tuple[int, str]:
    store = subject.store
    if bed.is_full and not store.server:
        with suppress(LabError):
            wait_until(lambda: store.history_bytes() < old_size / 2, "less", SWEEP_SECONDS)
    subject.stop()
    size = store.history_bytes()
    if not store.server:
        return size, rounded(size / 1e6)
    # PostgreSQL uses freed space again, but gives it back only on this command.
    store.server.query("VACUUM FULL", store.database)
    vacuumed = store.history_bytes()
    return vacuumed, f"{rounded(size / 1e6)}, and {rounded(vacuumed / 1e6)} after `VACUUM FULL`"
