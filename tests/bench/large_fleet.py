"""A real master whose files hold made-up minions and jobs, at three sizes."""

import os
import sqlite3
import statistics
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from bench.job_cache import FixedJobCache, empty_job_cache
from bench.plot import Curves, draw
from bench.report import OURS, Report, Samples, progress, rounded
from bench.timing import (
    MASTER_SETTINGS,
    Call,
    TimedClient,
    client_of,
    listing_jobs,
    listing_keys,
    megabytes,
    own_gateway,
    peak_megabytes,
    state_file,
    wait_until_idle,
)
from lab import Gateway, Lab, crowd, wait_until
from lab.fleet import Flavour

MINIONS = 10_000
JOBS_A_MINION = 5
NEWEST = 50
TARGETS = (10, 10, 20, 500)
#: salt-api takes seconds for each call.
THEIR_ROUNDS = 3
FLAVOURS: tuple[Flavour, ...] = ("cherrypy", "tornado")
SETTINGS = {
    **MASTER_SETTINGS,
    # salt-api gets a runner's result as an event, which Salt would trim at a megabyte.
    "max_event_size": 1 << 28,
    # The master would walk the job cache once a minute, in the middle of somebody's call.
    "loop_interval": 3600,
}


def measure(release: str, report: Report, rounds: int, shrink: int, plot: Path | None) -> None:
    curves: Curves = {}
    with Lab(release, minions=["web1"], master_settings=SETTINGS) as lab:
        lab.minions["web1"].stop()
        empty_job_cache(lab)
        jobs = 0
        for divisor in (100, 10, 1):
            size = max(3, MINIONS // shrink // divisor)
            progress(f"Filling the master with {size:,} minions and {size * JOBS_A_MINION:,} jobs")
            minions = crowd.add_minions(lab.master, size)
            crowd.add_history(lab.master, minions, size * JOBS_A_MINION - jobs)
            jobs = size * JOBS_A_MINION
            os.sync()
            fleet = _Fleet(lab, report, [*minions, "web1"])
            fleet.time_saltgate(rounds)
            for flavour in FLAVOURS:
                fleet.time_salt_api(flavour, min(rounds, THEIR_ROUNDS) if divisor == 1 else 1)
            fleet.note_growth(size, curves)
        fleet.add_rows(f"{size:,} minions, {jobs:,} jobs")
        if plot:
            plot.write_text(draw(curves))
        # The lab's own clean-up has a deadline, which so many files would pass.
        empty_job_cache(lab)


def _calls(minions: Sequence[str], cache: FixedJobCache) -> list[Call]:
    newest = sorted(cache.loads)[-NEWEST:]
    grains = Call(
        "`cache.grains`",
        lambda client: client.runner("cache.grains", tgt="*"),
        lambda grains: (
            {name: one["id"] for name, one in grains.items()} == {name: name for name in minions}
        ),
    )
    filtered = Call(
        f"`jobs.list_jobs_filter` of {NEWEST}",
        lambda client: client.runner("jobs.list_jobs_filter", count=NEWEST),
        lambda jobs: [job["JID"] for job in jobs] == newest,
    )
    return [listing_keys(minions), grains, listing_jobs(cache.loads), filtered]


class _Fleet:
    def __init__(self, lab: Lab, report: Report, minions: Sequence[str]) -> None:
        self.lab, self.report, self.cache = lab, report, FixedJobCache(lab)
        self.calls = _calls(minions, self.cache)
        self.times: dict[str, dict[str, Samples]] = {call.name: {} for call in self.calls}

    def time_saltgate(self, rounds: int) -> None:
        """Alone, or it would have to read each of salt-api's answers from the bus."""
        with own_gateway(self.lab) as gateway:
            wait_until_idle(self.lab)
            started = time.perf_counter()
            client = client_of(gateway.launch().wait_listening())
            self.calls[-1].time(client)
            self.first_answer = time.perf_counter() - started
            wait_until(partial(self.has_imported, gateway), "the import of the job cache", 1200)
            self.imported = time.perf_counter() - started
            for call in self.calls:
                self.times[call.name][OURS] = [self.when_idle(call, client) for _ in range(rounds)]
            self.memory, self.peak = megabytes([gateway.process]), peak_megabytes(gateway.process)

    def when_idle(self, call: Call, client: TimedClient) -> float:
        wait_until_idle(self.lab)
        return call.time(client)

    def has_imported(self, gateway: Gateway) -> bool:
        with closing(sqlite3.connect(state_file(self.lab, gateway, "saltgate.db"))) as database:
            (count,) = database.execute("SELECT count(*) FROM jobs").fetchone()
        return bool(count == len(self.cache.loads))

    def time_salt_api(self, flavour: Flavour, rounds: int) -> None:
        with self.lab.new_salt_api(flavour=flavour) as server:
            client = client_of(server.start())
            # Its first runner call loads modules.
            client.runner("test.arg")
            self.cache.settle()
            for call in self.calls:
                if call.served_by({flavour: client}):
                    times = []
                    for _ in range(rounds):
                        times.append(call.time(client))
                        self.cache.settle()
                    self.times[call.name][flavour] = times

    def note_growth(self, size: int, curves: Curves) -> None:
        for name, times in self.times.items():
            medians = {side: statistics.median(samples) for side, samples in times.items()}
            ours = medians.pop(OURS)
            curves.setdefault(name.split("`")[1], []).append((size, ours, min(medians.values())))
            self.report.grow(f"Large fleet: {name}, ms", ours)
        self.report.grow("Large fleet: start to first answer, s", self.first_answer)
        self.report.grow("Large fleet: start to the end of the import, s", self.imported)
        self.report.grow("Large fleet: peak memory, MB", self.peak)

    def add_rows(self, size: str) -> None:
        for index, (name, times) in enumerate(self.times.items()):
            self.report.compare(f"{'The same' if index else size}: {name}", times, TARGETS[index])
        start = f"{rounded(self.first_answer)} s"
        self.report.add("The same: start to first answer", start, "2 s", self.first_answer <= 2)
        memory = f"{rounded(self.memory)} MB, at its peak {rounded(self.peak)}"
        self.report.add("The same: memory", memory, "200 MB", self.peak <= 200)
