"""Mixed load on a real master. Fails if a call does, or if the gateway holds more and more."""

import argparse
import random
import socket
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from lab import Api, Gateway, Lab

CLIENTS = 4
SAMPLES = 60
#: How far each figure may rise from the middle third of the run to the last: a share, and a number.
#: The first third is left to pools and caches, which fill up.
ROOM = {"MB": (0.1, 0), "descriptors": (0, 4), "threads": (0, 4), "to master": (0, 2)}


class Work:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.admin = gateway.login()
        self.limited = gateway.login("labweb")
        self.api = Api(self.admin)
        self.weights: dict[Callable[[], None], float] = {
            self.job: 1,
            self.own_job: 1,
            self.rollout: 0.2,
            self.worker: 0.2,
            self.login: 1,
            self.keys: 4,
            self.job_listing: 4,
            self.history: 4,
            self.refusal: 2,
            self.stream: 4,
            self.vanish: 4,
        }

    def job(self) -> None:
        assert self.limited.local("web1", "test.ping").result == {"web1": True}

    def own_job(self) -> None:
        assert self.api.run("db1", "test.ping")["counts"] == {"succeeded": 1}

    def rollout(self) -> None:
        body = {"target": "*", "function": "test.ping", "batch_size": 1}
        started = self.api.post("/rollouts", body)
        assert self.api.get(f"/rollouts/{started['id']}", wait_seconds=50)["state"] == "done"

    def worker(self) -> None:
        assert self.admin.runner("pillar.show_pillar", minion="web1").result["secret"]

    def login(self) -> None:
        assert self.gateway.login().post("/logout").status == 200

    def keys(self) -> None:
        assert self.admin.wheel("key.list_all").result["data"]["return"]["minions"]

    def job_listing(self) -> None:
        assert self.admin.runner("jobs.list_jobs_filter", count=5).result

    def history(self) -> None:
        assert self.api.get("/jobs", limit=20)["items"]

    def refusal(self) -> None:
        assert self.limited.local("db1", "cmd.run", "true").status == 401

    def stream(self) -> None:
        tag = f"salt/netapi/hook/{time.monotonic_ns()}"
        with random.choice([self.api.sse, self.api.websocket])(tag=tag) as stream:
            assert self.admin.post(tag.removeprefix("salt/netapi"), {"a": "x" * 2000}).status == 200
            stream.until(tag)

    def vanish(self) -> None:
        self.admin.events().cut()
        with socket.create_connection((self.gateway.address, self.gateway.port)) as client:
            client.sendall(b"POST / HTTP/1.1\r\nHost: lab\r\nContent-Length: 100\r\n\r\n[")

    def repeat(self, seed: int, pause: float, stop: threading.Event) -> Counter[str]:
        choices, done = random.Random(seed), Counter[str]()
        while not stop.wait(choices.expovariate(1 / pause)):
            (step,) = choices.choices(list(self.weights), list(self.weights.values()))
            try:
                step()
            except Exception as error:
                print(f"{step.__name__} failed: {error!r}", file=sys.stderr)
                done["failed"] += 1
            done[step.__name__] += 1
        return done


def sample(gateway: Gateway, master_port: int) -> dict[str, float]:
    process = gateway.process
    peers = [one.raddr.port for one in process.net_connections() if one.raddr]
    return {
        "MB": process.memory_info().rss / 1e6,
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "to master": peers.count(master_port),
    }


def report(samples: list[dict[str, float]]) -> bool:
    """Prints the median of each third, and tells whether all stayed flat."""
    third, all_flat = len(samples) // 3, True
    print(f"{'':12}{'first':>8}{'middle':>8}{'last':>8}{'highest':>8}")
    for name, (share, number) in ROOM.items():
        values = [one[name] for one in samples]
        first, middle, last = (statistics.median(values[n * third :][:third]) for n in range(3))
        is_flat = last <= middle * (1 + share) + number
        all_flat &= is_flat
        figures = "".join(f"{value:8.1f}" for value in (first, middle, last, max(values)))
        print(f"{name:12}{figures}  {'flat' if is_flat else 'GROWS'}")
    return all_flat


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=5, help="steps a second, at most")
    options = parser.parse_args()
    with Lab() as lab, ThreadPoolExecutor(CLIENTS) as threads:
        gateway, stop, samples = lab.gateway(), threading.Event(), []
        work = Work(gateway)
        for step in work.weights:
            step()
        pause = CLIENTS / options.rate
        clients = [threads.submit(work.repeat, seed, pause, stop) for seed in range(CLIENTS)]
        try:
            for _ in range(SAMPLES):
                time.sleep(options.seconds / SAMPLES)
                samples.append(sample(gateway, lab.master.settings["ret_port"]))
                print(*(f"{name} {value:.0f}" for name, value in samples[-1].items()), sep=", ")
        finally:
            stop.set()
        done = sum((client.result() for client in clients), Counter[str]())
    failed = done.pop("failed", 0)
    print(f"{done.total()} steps, of which {failed} failed: {dict(done)}")
    return 0 if report(samples) and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
