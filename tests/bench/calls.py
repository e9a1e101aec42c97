"""Everyday calls to saltgate and both salt-apis, on a master with two minions."""

import statistics
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from bench.bare_ping import bare_ping
from bench.job_cache import FixedJobCache, run_jobs
from bench.report import OURS, Report, Samples, progress, rounded, spread
from bench.throughput import CONNECTIONS, requests_a_second
from bench.timing import Call, client_of, listing_jobs, listing_keys, megabytes, own_gateway
from lab import Lab
from lab.servers import Server

ROWS = ("list_jobs", "job", "throughput", "keys", "login", "pillar", "ping", "memory")
CACHED_JOBS = 200
WARM_UP_ROUNDS = 1
THROUGHPUT_RUNS = 3
THROUGHPUT_SECONDS = 2
#: Minions vary by more than the tenth that this row is about.
PING_ROUNDS_FACTOR = 2


def take_turns(
    sides: Mapping[str, Callable[[], float]], rounds: int, cache: FixedJobCache
) -> dict[str, Samples]:
    """Each side's figure in each round. They take turns at going first."""
    names = list(sides)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(WARM_UP_ROUNDS + rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            cache.settle()
            samples[name].append(sides[name]())
    return {name: taken[WARM_UP_ROUNDS:] for name, taken in samples.items()}


def measure(lab: Lab, report: Report, rows: Collection[str], rounds: int, shrink: int) -> None:
    with ExitStack() as stack:
        progress(f"Running {CACHED_JOBS // shrink} jobs, and starting the servers")
        run_jobs(lab, CACHED_JOBS // shrink)
        servers: dict[str, Server] = {
            OURS: stack.enter_context(own_gateway(lab)).start(),
            "cherrypy": stack.enter_context(lab.new_salt_api()).start(),
            "tornado": stack.enter_context(lab.new_salt_api(flavour="tornado")).start(),
        }
        _Calls(lab, report, servers, rounds).measure(rows)


class _Calls:
    def __init__(self, lab: Lab, report: Report, servers: dict[str, Server], rounds: int) -> None:
        self.lab, self.report, self.servers, self.rounds = lab, report, servers, rounds
        self.clients = {name: client_of(server) for name, server in servers.items()}
        self.cache = FixedJobCache(lab)
        self.jid = max(self.cache.loads)

    def measure(self, rows: Collection[str]) -> None:
        jobs = listing_jobs(self.cache.loads)
        job = Call("`GET /jobs/<jid>`", lambda client: client.get(f"/jobs/{self.jid}"), self.is_job)
        login = Call(
            "PAM login",
            lambda client: client.using(None).try_login("labadmin"),
            lambda session: session["user"] == "labadmin" and bool(session["token"]),
        )
        pillar = Call(
            "`pillar.show_pillar`, in a worker",
            lambda client: client.runner("pillar.show_pillar", minion="db1"),
            lambda pillar: pillar == {"tier": "back", "secret": "pillar-secret"},
        )
        steps: dict[str, Callable[[], None]] = {
            "list_jobs": partial(self.compare, jobs, 200, f", {len(self.cache.loads)} jobs"),
            "job": partial(self.compare, job, 300),
            "throughput": self.throughput,
            "keys": partial(self.compare, listing_keys(self.lab.minions), 50),
            "login": partial(self.compare, login, 4),
            "pillar": partial(self.compare, pillar, 2),
            "ping": self.ping,
            "memory": self.memory,
        }
        for row in filter(rows.__contains__, ROWS):
            steps[row]()

    def is_job(self, result: Any) -> bool:
        # rest_tornado gives the job's record, and the others the returns alone.
        if "Result" in result:
            result = {minion: stored["return"] for minion, stored in result["Result"].items()}
        echo = self.cache.loads[self.jid]["arg"][0]
        return bool(result == dict.fromkeys(self.lab.minions, echo))

    def sides(self, call: Call) -> dict[str, Callable[[], float]]:
        return {
            name: partial(call.time, self.clients[name]) for name in call.served_by(self.clients)
        }

    def compare(self, call: Call, target: int, size: str = "") -> None:
        samples = take_turns(self.sides(call), self.rounds, self.cache)
        self.report.compare(call.name + size, samples, target)

    def throughput(self) -> None:
        path = f"/jobs/{self.jid}"
        samples: dict[str, list[float]] = {name: [] for name in self.clients}
        for _ in range(THROUGHPUT_RUNS):
            for name, client in self.clients.items():
                self.cache.settle()
                samples[name].append(
                    requests_a_second(client, path, self.is_job, THROUGHPUT_SECONDS)
                )
        self.report.compare(f"The same, on {CONNECTIONS} connections", samples, 2000, "/s")

    def ping(self) -> None:
        call = Call(
            "`local` `test.ping`",
            lambda client: client.local("*", "test.ping"),
            lambda answers: answers == dict.fromkeys(self.lab.minions, True),
        )
        with bare_ping(self.lab) as bare:
            sides = {**self.sides(call), "bare": bare}
            samples = take_turns(sides, self.rounds * PING_ROUNDS_FACTOR, self.cache)
        floor = samples.pop("bare")
        self.report.compare(call.name, samples, None)
        share = 100 * statistics.median(samples[OURS]) / statistics.median(floor)
        self.report.add(
            "The same, against a bare publish",
            f"{rounded(share)}% of {spread(floor, 'ms')}",
            "110%",
            share <= 110,
        )

    def memory(self) -> None:
        self.cache.settle()
        samples = {
            name: [megabytes([server.process] if name == OURS else server.family())]
            for name, server in self.servers.items()
        }
        self.report.compare("Memory after these calls, without workers", samples, 3, "MB")
