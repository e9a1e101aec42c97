"""Many WebSockets that all get the events of a real bus, and calls meanwhile."""

import multiprocessing
import re
import resource
import socket
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress

from bench.report import Report, rounded, spread
from bench.timing import (
    TimedClient,
    client_of,
    cpu_seconds,
    listing_keys,
    megabytes,
    own_gateway,
    require,
    wait_until_idle,
)
from lab import Client, Lab

STREAMS = 10_000
RATE = 10
SECONDS = 10
#: Reading each event as it comes would take the client a core of its own.
READ_EVERY = 0.5
PING_FRAME = b"\x89\x00"

FIRE = """
import sys, time, salt.utils.event
rate, count = map(int, sys.argv[1:])
with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False) as bus:
    started = time.monotonic()
    for number in range(count):
        time.sleep(max(0, started + number / rate - time.monotonic()))
        assert bus.fire_event({"number": number, "note": "x" * 100}, "bench/tick")
    print(time.monotonic())
"""


def open_websocket(client: Client) -> socket.socket:
    opened = socket.create_connection((client.address, client.port), 60)
    opened.sendall(
        "GET /api/v1/events?tag=bench/* HTTP/1.1\r\nHost: lab\r\nConnection: Upgrade\r\n"
        "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        f"Sec-WebSocket-Key: {'A' * 22}==\r\nX-Auth-Token: {client.token}\r\n\r\n".encode()
    )
    head = opened.recv(4096)
    require(head[9:12] == b"101" and head.endswith(b"\r\n\r\n"), f"no WebSocket: {head!r}")
    opened.setblocking(False)
    return opened


def read_to_the_end(streams: dict[socket.socket, bytearray], count: int) -> float:
    """The time at which the last stream had the last event."""
    last, deadline = b'"number": %d,' % (count - 1), time.monotonic() + SECONDS + 120
    unfinished = list(streams.items())
    while unfinished:
        require(time.monotonic() < deadline, f"{len(unfinished)} streams lack the last event")
        is_ending = unfinished[0][1].count(b'"number"') >= count - RATE * READ_EVERY - 1
        time.sleep(0.02 if is_ending or len(unfinished) < len(streams) else READ_EVERY)
        for opened, received in unfinished:
            with suppress(BlockingIOError):
                received += opened.recv(1 << 16)
        unfinished = [one for one in unfinished if one[1].find(last, -400) < 0]
    return time.monotonic()


def keep_calling(client: TimedClient, minions: list[str]) -> list[float]:
    """Calls from the first event until the last is due."""
    call, times = listing_keys(minions), []
    with client.events("/api/v1/events?tag=bench/*") as events:
        events.until("bench/tick", 120)
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        times.append(call.time(client))
        # Out of step with the events, so that calls meet every phase of their delivery.
        time.sleep(0.037)
    return times


def measure(lab: Lab, report: Report, shrink: int) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    events = RATE * SECONDS
    for count in (STREAMS // shrink // 10, STREAMS // shrink):
        with ExitStack() as stack:
            gateway = stack.enter_context(own_gateway(lab)).start()
            client, process = client_of(gateway), gateway.process
            # In a process of its own, so that reading the streams does not hold up its clock.
            caller = stack.enter_context(
                ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
            )
            caller.submit(int).result()
            wait_until_idle(lab)
            empty = megabytes([process])
            streams = {
                stack.enter_context(open_websocket(client)): bytearray() for _ in range(count)
            }
            calling = caller.submit(keep_calling, client, list(lab.minions))
            cpu, thread = cpu_seconds(process), stack.enter_context(ThreadPoolExecutor(1))
            firing = thread.submit(lab.master.python, FIRE, str(RATE), str(events))
            behind = read_to_the_end(streams, events) - float(firing.result())
            cpu, times = cpu_seconds(process) - cpu, calling.result()
            grown = megabytes([process]) - empty
        (seen, *others) = {
            bytes(received).replace(PING_FRAME, b"") for received in streams.values()
        }
        numbers = list(map(int, re.findall(rb'"number": (\d+)', seen)))
        require(not others and numbers == list(range(events)), "a stream has lost events")
        report.grow("WebSockets: memory for them, MB", grown)
        report.grow(f"WebSockets: CPU for {events} events, s", cpu)
        report.grow("WebSockets: a call meanwhile, ms", statistics.median(times))
    each = grown * 1000 / count
    work = f"{count:,} WebSockets, {RATE} events a second"
    delivery = f"None lost; all had the last after {rounded(behind * 1000)} ms"
    report.add(work, delivery, "keeps up", behind < 1)
    report.add("The same: memory for each", f"{rounded(each)} kB", "30 kB", each < 30)
    calls = f"{spread(times, 'ms')}, at worst {rounded(max(times))}"
    report.add("The same: a call meanwhile", calls, "100 ms", max(times) <= 100)
