"""How fast events are taken in, from a stand-in bus."""

import sqlite3
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from bench.report import Report, rounded, spread
from bench.stand_in_bus import StandInBus, frame
from bench.timing import (
    cpu_seconds,
    own_gateway,
    peak_megabytes,
    require,
    state_file,
    wait_until_idle,
)
from lab import Gateway, Lab

RUNS = 3
BURST = 100_000
RATE = 20_000
STEADY_SECONDS = 10
TICKS_A_SECOND = 100


@contextmanager
def gateway_on_stand_in(lab: Lab) -> Iterator[tuple[Gateway, StandInBus]]:
    with StandInBus(lab.master.root) as bus, own_gateway(lab, bus.settings) as gateway:
        gateway.start()
        wait_until_idle(lab)
        yield gateway, bus


def beacons(count: int) -> list[bytes]:
    """Events of about 250 bytes, each with a tag of its own."""
    load = {"1m": 0.35, "5m": 0.41, "15m": 0.39, "mount": "/var/lib/app", "note": "x" * 60}
    return [
        frame(f"salt/beacon/app{number:06}/load/", {"id": f"app{number:06}", **load})
        for number in range(count)
    ]


def await_journal(lab: Lab, gateway: Gateway, count: int) -> float:
    """The time at which the journal had the last beacon. It must have all the others too."""
    last = f"salt/beacon/app{count - 1:06}/load/"
    with closing(sqlite3.connect(state_file(lab, gateway, "journal-1.db"))) as journal:
        deadline = time.perf_counter() + 120
        newest = "SELECT tag FROM events ORDER BY number DESC LIMIT 1"
        while journal.execute(newest).fetchall() != [(last,)]:
            require(time.perf_counter() < deadline, "the last event never reached the journal")
            time.sleep(0.005)
        arrived = time.perf_counter()
        beacon_tags = "SELECT count(DISTINCT tag) FROM events WHERE tag LIKE 'salt/beacon/%'"
        (stored,) = journal.execute(beacon_tags).fetchone()
    require(stored == count, f"the journal has {stored} of {count} events")
    return arrived


def measure(lab: Lab, report: Report, shrink: int) -> None:
    for count in (BURST // shrink // 10, BURST // shrink):
        frames, seconds = b"".join(beacons(count)), []
        for _ in range(RUNS):
            with gateway_on_stand_in(lab) as (gateway, bus):
                started = time.perf_counter()
                bus.send(frames)
                seconds.append(await_journal(lab, gateway, count) - started)
                peak = peak_megabytes(gateway.process)
        report.grow("Stand-in bus: a burst of events, s", statistics.median(seconds))
        report.grow("Stand-in bus: peak memory in that burst, MB", peak)
    rates = [count / taken for taken in seconds]
    work = f"Stand-in bus: a burst of {count:,} events into the journal"
    report.add(work, f"{spread(rates, '/s')}, none lost", f"{RATE:,}", min(rates) >= RATE)

    rate = RATE // shrink
    events, step = beacons(rate * STEADY_SECONDS), rate // TICKS_A_SECOND
    with gateway_on_stand_in(lab) as (gateway, bus):
        started, cpu = time.perf_counter(), cpu_seconds(gateway.process)
        for at in range(0, len(events), step):
            time.sleep(max(0, started + at / rate - time.perf_counter()))
            bus.send(b"".join(events[at : at + step]))
        behind = await_journal(lab, gateway, len(events)) - started - at / rate
        each = (cpu_seconds(gateway.process) - cpu) / len(events)
    report.add(
        f"Stand-in bus: {rate:,} events a second for {STEADY_SECONDS} s",
        f"None lost; the last in the journal after {rounded(behind * 1000)} ms; "
        f"{rounded(each * 1e6)} µs of CPU each",
        "keeps up",
        behind < 1,
    )
