"""Everyday calls to saltgate and both salt-apis, on a master with two minions."""

import json
import statistics
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from bench.bare_ping import bare_ping
from bench.job_cache import FixedJobCache, run_jobs
from bench.report import OURS, Report, Samples, progress, rounded, spread
from bench.throughput import CONNECTIONS, requests_a_second
from bench.timing import (
    Call,
    client_of,
    listing_jobs,
    listing_keys,
    megabytes,
    megabytes_within,
    own_gateway,
    require,
)
from lab import Client, Lab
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
            with self.report.attempt(f"`{row}`"):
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

    def rate_of_job(self, client: Client) -> float:
        def is_right(body: bytes) -> bool:
            return self.is_job(json.loads(body)["return"][0])

        return requests_a_second(client, f"/jobs/{self.jid}", is_right, THROUGHPUT_SECONDS)

    def throughput(self) -> None:
        samples: dict[str, list[float]] = {name: [] for name in self.clients}
        ours, health = self.clients[OURS], []
        healthy = ours.get("/healthz").body
        for _ in range(THROUGHPUT_RUNS):
            for name, client in self.clients.items():
                self.cache.settle()
                samples[name].append(self.rate_of_job(client))
            self.cache.settle()
            health.append(requests_a_second(ours, "/healthz", healthy.__eq__, THROUGHPUT_SECONDS))
        self.report.compare(f"The same, on {CONNECTIONS} connections", samples, 2000, "/s")
        self.check_revoking()
        share = statistics.median(samples[OURS]) / statistics.median(health)
        self.report.add(
            "The same, against our own `/healthz`",
            f"{share:.0%} of {spread(health, '/s')}; a revoked token is refused at once",
            "a third",
            share >= 1 / 3,
        )

    def check_revoking(self) -> None:
        client, path = client_of(self.servers[OURS]), f"/jobs/{self.jid}"
        require(client.get(path).status == 200, "a new token is refused")
        require(client.post("/logout").status == 200, "the logout failed")
        require(client.get(path).status == 401, "a revoked token is still taken")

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
        self.report.compare("Memory after these calls, without workers", samples, 4, "MB")
        bound = min(sizes[0] for name, sizes in samples.items() if name != OURS) / 4
        self.report.memory_target = bound
        process = self.servers[OURS].process
        self.rate_of_job(self.clients[OURS])
        burst, (after, seconds) = megabytes([process]), megabytes_within(process, bound)
        self.report.add(
            f"The same, after a burst of {THROUGHPUT_SECONDS} s on {CONNECTIONS} connections",
            f"{rounded(burst)} MB at its end, {rounded(after)} MB after {seconds:.0f} s",
            "a quarter of salt-api's, within a minute",
            after <= bound,
        )
