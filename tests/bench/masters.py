"""A job that another master's gateway takes and hands on, beside one that is sent directly."""

import statistics
from contextlib import ExitStack

from bench.report import Report, rounded, spread
from bench.timing import MASTER_SETTINGS, client_of, own_gateway, require, wait_until_idle
from lab import Api, Lab, results, wait_until
from lab.services import Postgres

MOST_ADDED_MILLISECONDS = 100
#: Minions vary by more than the difference that this row is about.
ROUNDS_FACTOR = 3
#: On 3007 a job's process lives on for all its tries, and delays later jobs by up to half a second.
MINION_SETTINGS = {"return_retry_tries": 1}


def measure(release: str, report: Report, rounds: int) -> None:
    with ExitStack() as stack:
        near, far = (
            stack.enter_context(
                Lab(
                    release,
                    minions=minions,
                    master_settings={**MASTER_SETTINGS, "id": name},
                    minion_settings=MINION_SETTINGS,
                )
            )
            for name, minions in (("near", ()), ("far", ("web1",)))
        )
        shared = {"saltgate": {"database": Postgres(far.sandbox, far.reserve_port()).start().url()}}
        relayed, direct = (
            client_of(stack.enter_context(own_gateway(lab, shared)).start()) for lab in (near, far)
        )
        apis = [Api(relayed), Api(direct)]
        wait_until(
            lambda: all(len(api.get("/masters")["items"]) == 2 for api in apis),
            "the gateways to know each other",
        )
        ways = {
            "direct": (direct, {}),
            '`masters: "far"`': (relayed, {"masters": "far"}),
            '`masters: "all"`': (relayed, {"masters": "all"}),
        }
        samples: dict[str, list[float]] = {way: [] for way in ways}
        names = list(ways)
        # The first round warms up, and the ways take turns at going first.
        for turn in range(1 + rounds * ROUNDS_FACTOR):
            for way in names[turn % len(names) :] + names[: turn % len(names)]:
                client, fields = ways[way]
                wait_until_idle(far)
                job = Api(client).run("web1", "test.ping", **fields)
                require(job["ok"] and results(job, "return") == {"web1": True}, f"{way}: {job}")
                if turn:
                    samples[way].append(client.milliseconds[-1])
    base = samples.pop("direct")
    for way, taken in samples.items():
        added = statistics.median(taken) - statistics.median(base)
        report.add(
            f"`test.ping` through another master's gateway, with {way}",
            f"{rounded(abs(added))} ms {'more' if added >= 0 else 'less'}: "
            f"{spread(taken, 'ms')}, and directly {spread(base, 'ms')}",
            f"under {MOST_ADDED_MILLISECONDS} ms more",
            added < MOST_ADDED_MILLISECONDS,
        )
