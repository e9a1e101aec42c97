"""Small requests that ask for a great deal. Each must be served or refused, in bounded memory."""

import json
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice

from bench.report import rounded
from bench.returns import runs_on
from bench.stand_in_fleet import Highstate
from bench.testbed import CHUNK, Subject, Testbed, events_in, send_request, streamed
from bench.timing import require

TARGET_MEGABYTES = 512
COMMANDS, UNREAD_CALLS, STALLED_STREAMS, LEAVING_CALLS = 100, 50, 200, 8
#: The streams resume into a highstate on this many minions.
JOURNALED = 1_000
ALL_GRAINS = {"client": "runner", "fun": "cache.grains", "tgt": "*"}
#: It is once in each minion's grains.
GRAIN = b'"osrelease"'
#: It matches no id, and a backtracking engine tries every way first.
COSTLY_REGEX = r"(?:(?=.)(.|.|.|.|.|.|.|.)(?=.?))*\1\1\1!$"
REFUSALS = (422, 429, 503)
QUICK_SECONDS = 2
#: Of a core, once the clients have left.
IDLE_SHARE = 0.05


@dataclass(frozen=True)
class Seen:
    text: str
    #: What the row must show besides bounded memory.
    target: str = ""
    is_met: bool = True


def measure(bed: Testbed) -> None:
    with bed.subject() as subject:
        job = subject.watch(runs_on(bed.some(JOURNALED)))
        for work, request in requests(bed, subject, job).items():
            with bed.report.attempt(work), subject.explaining_death():
                # What an earlier request left in the heap is not this one's.
                subject.gateway.kill()
                subject.gateway.start().login()
                subject.wait_idle()
                seen, peak = request(), subject.peak()
                bed.add(
                    work,
                    f"{rounded(peak)} MB; {seen.text}",
                    f"{TARGET_MEGABYTES} MB{seen.target}",
                    peak <= TARGET_MEGABYTES and seen.is_met,
                )
                bed.grow(f"{work}, peak MB", peak)


def requests(bed: Testbed, subject: Subject, job: Highstate) -> dict[str, Callable[[], Seen]]:
    """`job` must be in the journal."""
    return {
        f"A list of {COMMANDS} `cache.grains`": lambda: _long_list(bed, subject),
        f"{UNREAD_CALLS} `cache.grains` that are not read": lambda: _unread_calls(bed, subject),
        f"{STALLED_STREAMS} stalled resuming streams": lambda: _stalled_streams(subject, job),
        "A limited user's costly regex": lambda: _costly_regex(subject),
    }


def _long_list(bed: Testbed, subject: Subject) -> Seen:
    started = time.perf_counter()
    with streamed(subject.admin.client, "/", [ALL_GRAINS] * COMMANDS) as (status, chunks):
        if status != 200:
            return _refused(status, json.loads(b"".join(chunks))["return"], started)
        found = _count(GRAIN, chunks)
    whole, part = divmod(found, len(bed.minions))
    require(whole > 0 and not part, f"the answer has the grains of {found} minions")
    text = f"{whole} of them answered in {rounded(time.perf_counter() - started)} s"
    return Seen(text, ", all answered or a quick refusal", whole == COMMANDS)


def _refused(status: int, cause: str, started: float) -> Seen:
    seconds = time.perf_counter() - started
    require(status in REFUSALS, f"it gave {status}: {cause}")
    text = f'{status} after {rounded(seconds)} s, "{cause}"'
    return Seen(text, f", refused within {QUICK_SECONDS} s", seconds <= QUICK_SECONDS)


def _unread_calls(bed: Testbed, subject: Subject) -> Seen:
    client = subject.admin.client
    with ExitStack() as stack:
        calls = [
            stack.enter_context(send_request(client, "/", [ALL_GRAINS]))
            for _ in range(UNREAD_CALLS)
        ]
        subject.wait_idle(0.5)
        statuses = _statuses(calls)
        require(subject.gateway.anonymous.get("/healthz").status == 200, "it is not healthy")
    subject.wait_idle()
    with streamed(client, "/", [ALL_GRAINS]) as (status, chunks):
        found = _count(GRAIN, chunks)
    require(found == len(bed.minions), f"the next call gave {status}, with {found} minions")
    return Seen(f"{statuses}; the next call is served")


def _stalled_streams(subject: Subject, job: Highstate) -> Seen:
    path = subject.admin.path("/events", after=subject.first_event_id(job.jid))
    with ExitStack() as stack:
        streams = [
            stack.enter_context(send_request(subject.admin.client, path))
            for _ in range(STALLED_STREAMS)
        ]
        subject.wait_idle(0.5)
        statuses = _statuses(streams)
        # The first wakes up, and must go on from where it was.
        pieces = subject.fleet.returns.condense(iter(lambda: streams[0].recv(CHUNK), b""))
        runs = job.runs[:100]
        found = {event["id"]: event["return"] for event in islice(_returns(pieces), len(runs))}
    subject.fleet.returns.require_exact(found, runs[: len(found)], "a stream that had stalled")
    goes_on = len(found) == len(runs)
    then = "gets its returns" if goes_on else f"finds it ended after {len(found)} returns"
    return Seen(f"{statuses}; one that reads again {then}", ", the streams go on", goes_on)


def _returns(pieces: Iterable[bytes]) -> Iterator[dict[str, str]]:
    held = b""
    for piece in pieces:
        held += piece
        yield from (event["data"] for event in events_in(held) if "/ret/" in event["tag"])
        held = held.rpartition(b"\n")[2]


def _costly_regex(subject: Subject) -> Seen:
    client, path = subject.limited.client, subject.limited.path("/preview")
    call = {"target": COSTLY_REGEX, "target_type": "pcre", "function": "test.ping"}
    with ExitStack() as stack:
        for _ in range(LEAVING_CALLS):
            stack.enter_context(send_request(client, path, call))
        time.sleep(0.05)
    time.sleep(0.2)
    before = subject.cpu()
    time.sleep(0.5)
    share = (subject.cpu() - before) / 0.5
    left = f"{share:.0%} of a core 0.2 s after {LEAVING_CALLS} clients left"
    target = f", an answer within {QUICK_SECONDS} s, no CPU after leaving"
    if share > IDLE_SHARE:
        # To wait for an answer as well could take minutes.
        return Seen(left, target, False)

    started = time.perf_counter()
    answer = client.post(path, call)
    if answer.status == 200:
        require(answer.json["minions"] == [], "the regex matched a minion")
        seconds = time.perf_counter() - started
        return Seen(f"answered in {rounded(seconds)} s; {left}", target, seconds <= QUICK_SECONDS)
    refusal = _refused(answer.status, answer.json["detail"], started)
    return Seen(f"{refusal.text}; {left}", target, refusal.is_met)


def _statuses(connections: Iterable[socket.socket]) -> str:
    """What has come on each so far. It takes nothing from them."""
    seen: Counter[str] = Counter()
    for opened in connections:
        patience = opened.gettimeout()
        opened.setblocking(False)
        try:
            status = opened.recv(12, socket.MSG_PEEK)[9:].decode()
            require(status in map(str, (200, *REFUSALS)), f"one got the status {status!r}")
            seen[f"got {status}"] += 1
        except BlockingIOError:
            seen["wait"] += 1
        opened.settimeout(patience)
    return ", ".join(f"{count} {what}" for what, count in sorted(seen.items()))


def _count(needle: bytes, chunks: Iterable[bytes]) -> int:
    found, tail = 0, b""
    for chunk in chunks:
        found += (text := tail + chunk).count(needle)
        tail = text[1 - len(needle) :]
    return found
