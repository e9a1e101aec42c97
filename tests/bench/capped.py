"""One gateway under a cap on its memory, through a highstate on all and each small request."""

from collections.abc import Callable
from functools import partial

from bench import small_requests
from bench.memory_cap import memory_cap
from bench.report import rounded
from bench.returns import runs_on
from bench.testbed import MINIONS, Testbed
from bench.wide_highstate import get_job, import_at_start

CAP = 512


def measure(bed: Testbed) -> None:
    with memory_cap(CAP) as capping, bed.subject(start=False) as subject:
        gateway = subject.gateway
        gateway.command[:0] = capping
        how = f"Capped at {CAP} MB by a cgroup" if capping else "No cgroup here, so peak RSS only"

        def step(work: str, run: Callable[[], str]) -> None:
            with bed.report.attempt(f"{how}: {work}"), subject.explaining_death():
                text, peak = run(), subject.peak()
                bed.add(f"{how}: {work}", f"{rounded(peak)} MB; {text}", "survives", peak <= CAP)
                bed.grow(f"Capped: {work}, peak MB", peak)
            if not gateway.is_running:
                gateway.start()
            subject.forget_peak()

        imported, watched = bed.cache_highstate(MINIONS), []

        def importing() -> str:
            seconds, _ = import_at_start(subject, imported)
            bed.empty_job_cache()
            subject.check_samples(imported)
            return f"{len(imported.runs):,} returns in {rounded(seconds)} s"

        def watching() -> str:
            watched.append(subject.watch(runs_on(bed.minions)))
            return f"{len(bed.minions):,} returns"

        def serving() -> str:
            size = get_job(subject, watched[0])
            subject.check_results(watched[0])
            return f"{rounded(size / 1e6)} MB as salt-api, and the pages of `/api/v1`, all exact"

        def asking(request: Callable[[], small_requests.Seen]) -> str:
            return request().text

        step("importing a highstate on all", importing)
        step("watching another", watching)
        if watched:
            step("serving it", serving)
            for work, request in small_requests.requests(bed, subject, watched[0]).items():
                step(work[0].lower() + work[1:], partial(asking, request))
