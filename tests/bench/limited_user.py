"""What it costs that a user's rule names a grain, and that a target names many."""

import os
import re
import selectors
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import msgpack

from bench.health_probe import Health
from bench.report import rounded, spread
from bench.returns import role_of
from bench.stand_in_fleet import StandInFleet
from bench.testbed import LIMITED_ROLE, Subject, Testbed, send_request
from bench.timing import require
from lab import Api
from lab.nodes import read_msgpack

JOBS = 10
ROUNDS = 9
STREAMS = 200
STREAMS_TARGET_SECONDS = 10
HEALTH_TARGET_MILLISECONDS = 10
GRAINS = 20


def measure_listing(bed: Testbed) -> None:
    own = _own_minions(bed)
    with bed.subject() as subject:
        fleet, jids = replace(subject.fleet, is_caching=False), []
        for _ in range(JOBS):
            jids.append(fleet.ping(bed.minions))
            subject.await_done(jids[-1], {"succeeded": len(bed.minions)})

        def listing(api: Api, visible: int) -> None:
            jobs = [(job["jid"], job["counts"]) for job in api.get("/jobs", limit=JOBS)["items"]]
            wanted = [(jid, {"succeeded": visible}) for jid in reversed(jids)]
            require(jobs == wanted, f"the list is {jobs[:2]}, not {wanted[:2]}")

        limited = subject.limited
        admins = _cpu_of(subject, lambda: listing(subject.admin, len(bed.minions)))
        theirs = _cpu_of(subject, lambda: listing(limited, len(own)))
        # Apart from the above, or the probe's own cost would be counted.
        with subject.probed() as health:
            end = time.monotonic() + 1
            while time.monotonic() < end:
                listing(limited, len(own))
        ratio = statistics.median(theirs) / statistics.median(admins)
        bed.add(
            f"{JOBS} jobs on {len(bed.minions):,} minions, listed by a user with a `G@` rule",
            f"{rounded(ratio)} times an admin's CPU: {spread(theirs, 'ms')} against "
            f"{spread(admins, 'ms')}; the first time {rounded(theirs[0])} ms",
            "3 times",
            ratio <= 3,
        )
        _add_health(bed, health)
        bed.grow("A limited user's list of jobs, ms of CPU", statistics.median(theirs))

        with _with_other_role(bed, own[0]):
            listing(limited, len(own) - 1)
        listing(limited, len(own))
        _check_new_key_and_job(bed, subject)
        bed.add(
            "The same: a grain, minion key or job written meanwhile", "Each shows in the next call"
        )


def _check_new_key_and_job(bed: Testbed, subject: Subject) -> None:
    def listed() -> list[str]:
        return [item["id"] for item in subject.admin.items("/minions", target="newcomer*")]

    require(listed() == [], "a minion without a key is listed")
    key = bed.lab.master.offer_key("newcomer1", "minions")
    try:
        require(listed() == ["newcomer1"], "a new key is missing from the next call")
    finally:
        key.unlink()
    require(listed() == [], "a deleted key is still listed")
    subject.admin.client.runner("jobs.list_jobs")
    jid = StandInFleet(bed.lab.master, bed.returns).ping(bed.minions[:1])
    jobs = subject.admin.client.runner("jobs.list_jobs").result
    require(jid in jobs, "a new job in the job cache is missing from the next call")


@contextmanager
def _with_other_role(bed: Testbed, minion: str) -> Iterator[None]:
    """Replaces the cached grains by a rename, as Salt does."""
    cache = bed.lab.master.cache_dir
    alone = cache / f"grains/{minion}.p"
    path = alone if alone.exists() else cache / f"minions/{minion}/data.p"
    data = read_msgpack(path)

    def write(role: str) -> None:
        (data if path == alone else data["grains"])["role"] = role
        path.with_name("new").write_bytes(msgpack.packb(data))
        os.rename(path.with_name("new"), path)

    write("retired")
    try:
        yield
    finally:
        write(LIMITED_ROLE)


def measure_streams(bed: Testbed) -> None:
    own = _own_minions(bed)
    with bed.subject() as subject, ExitStack() as stack:
        path = subject.limited.path("/events", tag="salt/job/*")
        waiting = stack.enter_context(selectors.DefaultSelector())
        threads, streams = subject.gateway.process.num_threads(), []
        for _ in range(STREAMS):
            opened = stack.enter_context(send_request(subject.limited.client, path))
            streams.append(received := bytearray(opened.recv(4096)))
            require(received[9:12] == b"200", f"no stream: {received[:300]!r}")
            waiting.register(opened, selectors.EVENT_READ, (opened, received))
        last = f"/ret/{own[-1]}".encode()
        # In turn with the others, so that the user's last minion is among the last to answer.
        minions = sorted(bed.minions, key=lambda name: name[-5:])
        with subject.probed() as health, ThreadPoolExecutor(1) as thread:
            started, cpu = time.perf_counter(), subject.cpu()
            pinging = thread.submit(subject.fleet.ping, minions)
            while waiting.get_map() and time.perf_counter() - started < 35:
                # Reading each event as it comes would take a core from the gateway.
                time.sleep(0.05)
                for key, _ in waiting.select(1):
                    opened, received = key.data
                    received += (more := opened.recv(1 << 20))
                    require(bool(more), "a stream has ended")
                    if received.find(last, -len(more) - len(last)) >= 0:
                        waiting.unregister(opened)
            seconds, cpu = time.perf_counter() - started, subject.cpu() - cpu
            jid = pinging.result()
        unfinished = len(waiting.get_map())
    tag, wanted = re.compile(rb"salt/job/%b/ret/(\w+)" % jid.encode()), [*map(str.encode, own)]
    for received in streams:
        seen = tag.findall(received)
        is_right = seen == (wanted[: len(seen)] if unfinished else wanted)
        require(is_right, f"a stream has {len(seen)} returns, and should have {len(own)} in order")
    delivery = f"{unfinished} lack some" if unfinished else f"All have their {len(own):,} returns"
    bed.add(
        f"{STREAMS} streams of a user with a `G@` rule, one ping on {len(bed.minions):,} minions",
        f"{delivery} after {rounded(seconds)} s; {threads} threads before, at most "
        f"{health.most_threads}",
        f"{STREAMS_TARGET_SECONDS} s",
        not unfinished and seconds <= STREAMS_TARGET_SECONDS,
    )
    _add_health(bed, health, has_target=False)
    bed.grow("A limited user's streams: s of CPU", cpu)
    bed.grow("A limited user's streams: threads", health.most_threads)


def measure_grains(bed: Testbed) -> None:
    own, one = _own_minions(bed), f"G@role:{LIMITED_ROLE}"
    # Each of these matches every minion, so none spares the next its work.
    many = " and ".join([*(f"G@fact{number}:fact*" for number in range(GRAINS - 1)), one])
    with bed.subject() as subject:
        admin = subject.admin

        def preview(target: str) -> None:
            call = {"target": target, "target_type": "compound", "function": "test.ping"}
            require(admin.post("/preview", call)["minions"] == own, "the preview is wrong")

        of_one = _cpu_of(subject, lambda: preview(one))
        of_many = _cpu_of(subject, lambda: preview(many))
    ratio = statistics.median(of_many) / statistics.median(of_one)
    bed.add(
        f"A target of {GRAINS} grains, {len(bed.minions):,} minions",
        f"{rounded(ratio)} times the CPU of one: {spread(of_many, 'ms')} against "
        f"{spread(of_one, 'ms')}",
        "2 times",
        ratio <= 2,
    )
    bed.grow(f"A target of {GRAINS} grains, ms of CPU", statistics.median(of_many))


def _own_minions(bed: Testbed) -> list[str]:
    return [minion for minion in bed.minions if role_of(minion) == LIMITED_ROLE]


def _cpu_of(subject: Subject, call: Callable[[], None]) -> list[float]:
    """The gateway's milliseconds in each round. Slow calls get fewer rounds."""
    subject.wait_idle()
    times: list[float] = []
    while len(times) < ROUNDS and (len(times) < 2 or sum(times) < 5000):
        before = subject.cpu()
        call()
        times.append((subject.cpu() - before) * 1000)
    return times


def _add_health(bed: Testbed, health: Health, has_target: bool = True) -> None:
    worst = max(health.milliseconds)
    bed.add(
        "The same: `/healthz` meanwhile",
        f"{spread(health.milliseconds, 'ms')}, at worst {rounded(worst)}",
        f"{HEALTH_TARGET_MILLISECONDS} ms" if has_target else "",
        worst < HEALTH_TARGET_MILLISECONDS,
    )
