"""One highstate on thousands of minions: watched, imported from the job cache, and served."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from bench.report import rounded
from bench.returns import runs_on
from bench.stand_in_fleet import Highstate, published_jobs
from bench.state_tree import FUNCTION
from bench.stores import KINDS
from bench.testbed import PATIENCE, Subject, Testbed
from bench.timing import megabytes, megabytes_within, require
from lab import wait_until

#: Minions, and the megabytes that they may take.
TARGETS = {3_000: 150, 10_000: 250}
SERVED, CALLED, SERVING_TARGET = 3_000, 2_500, 250
DISK_TARGET = 10_000
STORED = "SELECT count(*) FROM results WHERE outcome IN ('succeeded', 'failed')"


def _cases() -> Iterator[tuple[str, int]]:
    return product(KINDS, TARGETS)


def measure_watching(bed: Testbed) -> None:
    for store, count in _cases():
        work = f"{store}: watching a highstate on {bed.scaled(count):,} minions"
        with bed.report.attempt(work), bed.subject(store) as subject:
            _watch(bed, subject, work, store, count)


def _watch(bed: Testbed, subject: Subject, work: str, store: str, count: int) -> None:
    runs = runs_on(bed.some(count))
    subject.admin.get("/session")
    subject.stop()
    empty = subject.store.history_bytes(), subject.store.journal_bytes()
    subject.gateway.start()

    started, cpu = time.perf_counter(), subject.cpu()
    job = bed.keep(subject.fleet.highstate(runs))
    sent = time.perf_counter()
    subject.await_done(job.jid, job.counts)
    behind = time.perf_counter() - sent
    subject.wait_idle()
    peak, cpu = subject.peak(), subject.cpu() - cpu
    subject.stop()
    history = (subject.store.history_bytes() - empty[0]) / len(runs)
    journal = (subject.store.journal_bytes() - empty[1]) / len(runs)

    # Now the returns can only come from the gateway's own files.
    bed.empty_job_cache()
    subject.gateway.start()
    if count == SERVED:
        subject.check_results(job)
        subject.check_replay(job)
    else:
        subject.check_samples(job)
    pace = (
        f"{rounded(len(runs) / (sent - started))} returns a second, {_each(cpu, job)}; "
        f"done {rounded(behind)} s after the last"
    )
    bed.add_peak(work, peak, TARGETS[count], pace)
    bed.grow(f"{store}: watching a highstate on {count:,}, peak MB", peak)
    bed.grow(f"{store}: watching a highstate on {count:,}, s of CPU", cpu)
    if count == SERVED:
        size = sum(len(bed.returns.json(run)) for run in runs[::30]) / len(runs[::30])
        bed.add(
            f"{store}: disk for one return of {size / 1000:.0f} kB",
            f"{rounded((history + journal) / 1000)} kB: {rounded(history / 1000)} in the history, "
            f"{rounded(journal / 1000)} in the journal; all come back exactly from both",
            f"{DISK_TARGET // 1000} kB",
            history + journal <= DISK_TARGET,
        )
        bed.grow(f"{store}: disk for that highstate, MB", (history + journal) * len(runs) / 1e6)


def measure_importing(bed: Testbed) -> None:
    for store, count in _cases():
        work = f"{store}: importing a highstate on {bed.scaled(count):,} minions"
        with bed.report.attempt(work), bed.subject(store, start=False) as subject:
            job = bed.cache_highstate(count)
            seconds, steps = import_at_start(subject, job)
            peak, cpu = subject.peak(), subject.cpu()
            bed.empty_job_cache()
            subject.check_samples(job)
            bed.add(
                work,
                f"{rounded(peak)} MB; {rounded(seconds)} s, {_each(cpu, job)}; "
                f"seen partly committed {steps} times",
                f"{TARGETS[count]} MB, commits as it goes",
                peak <= TARGETS[count] and steps > 0,
            )
            bed.grow(f"{store}: importing a highstate on {count:,}, peak MB", peak)
            bed.grow(f"{store}: importing a highstate on {count:,}, s", seconds)


def import_at_start(subject: Subject, job: Highstate) -> tuple[float, int]:
    """Seconds until the job is in the history, and how many parts of it were seen there before."""
    started, seen = time.perf_counter(), set()
    subject.gateway.start()

    def is_stored() -> bool:
        require(subject.gateway.is_running, "the gateway is gone")
        seen.add(subject.store.count(STORED))
        return max(seen) >= len(job.runs)

    wait_until(is_stored, "the import", PATIENCE)
    subject.await_done(job.jid, job.counts)
    return time.perf_counter() - started, len(seen - {0, len(job.runs)})


def measure_serving(bed: Testbed) -> None:
    work = f"`GET /jobs/<jid>` of a highstate on {bed.scaled(SERVED):,} minions"
    with bed.report.attempt(work), bed.subject(start=False) as subject:
        job = bed.cache_highstate(SERVED)
        import_at_start(subject, job)
        subject.forget_peak()
        cpu = subject.cpu()
        size = get_job(subject, job)
        _add_serving(bed, subject, work, "`GET /jobs/<jid>` of a highstate", size, cpu)

    work = f"A sync `local` highstate on {bed.scaled(CALLED):,} minions"
    with bed.report.attempt(work), bed.subject() as subject:
        subject.admin.get("/session")
        before, cpu = megabytes([subject.gateway.process]), subject.cpu()
        size = _call(bed, subject)
        _add_serving(bed, subject, work, "A sync `local` highstate", size, cpu)
        if bed.is_full:
            _add_recovery(bed, subject, before)


def get_job(subject: Subject, job: Highstate) -> int:
    """Checks salt-api's answer, which has each return twice. Gives its size."""
    text, size = subject.read(f"/jobs/{job.jid}")
    answer, returns = json.loads(text), subject.fleet.returns
    (info,), (by_minion,) = answer["info"], answer["return"]
    returns.require_exact(by_minion, job.runs, "`GET /jobs/<jid>`")
    stored = {minion: result["return"] for minion, result in info["Result"].items()}
    returns.require_exact(stored, job.runs, "`info` of `GET /jobs/<jid>`")
    require(
        (info["jid"], info["Function"]) == (job.jid, FUNCTION)
        and all(info["Result"][run.minion]["retcode"] == run.retcode for run in job.runs),
        "`GET /jobs/<jid>` gave another job, or another retcode",
    )
    return size


def _call(bed: Testbed, subject: Subject) -> int:
    minions = bed.some(CALLED)
    runs = runs_on(minions)
    call = {"client": "local", "tgt": minions, "tgt_type": "list", "fun": FUNCTION}
    with published_jobs(bed.lab.master, FUNCTION) as jobs, ThreadPoolExecutor(1) as thread:
        calling = thread.submit(subject.read, "/", [call])
        subject.fleet.answer_highstate(subject.fleet.announce(next(jobs)), runs)
        text, size = calling.result()
    bed.returns.require_exact(json.loads(text)["return"][0], runs, "the sync call")
    return size


def _add_serving(
    bed: Testbed, subject: Subject, work: str, kind: str, size: int, cpu_before: float
) -> None:
    peak, cpu = subject.peak(), subject.cpu() - cpu_before
    more = f"{rounded(size / 1e6)} MB sent in {rounded(cpu)} s of CPU, each return exact"
    bed.add_peak(work, peak, SERVING_TARGET, more)
    bed.grow(f"{kind}, peak MB", peak)
    bed.grow(f"{kind}, s of CPU", cpu)


def _add_recovery(bed: Testbed, subject: Subject, before: float) -> None:
    """Without the row `memory`, salt-api's is not known."""
    bound = bed.report.memory_target or before * 1.25
    target = "a quarter of salt-api's" if bed.report.memory_target else "a quarter more than before"
    after, seconds = megabytes_within(subject.gateway.process, bound)
    bed.add(
        "The same: memory afterwards",
        f"{rounded(after)} MB after {seconds:.0f} s; {rounded(before)} MB before",
        f"{target}, within a minute",
        after <= bound,
    )


def _each(cpu: float, job: Highstate) -> str:
    return f"{rounded(cpu * 1000 / len(job.runs))} ms of CPU each"
