"""Answers for made-up minions. As a master does, it fires each return and then caches it."""

import os
import random
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgpack

from bench.returns import Returns, Run, role_of
from bench.stand_in_bus import StandInBus, frame, pack
from bench.state_tree import FUNCTION
from bench.timing import require
from lab.nodes import Master

#: The data of a job's `new` event.
Opening = dict[str, Any]

TRUE = msgpack.packb(True)


@dataclass(frozen=True)
class Highstate:
    jid: str
    runs: Sequence[Run]

    @property
    def counts(self) -> dict[str, int]:
        return Counter("failed" if run.retcode else "succeeded" for run in self.runs)


def new_jid() -> str:
    return f"{datetime.now(UTC):%Y%m%d%H%M%S%f}"


@dataclass(frozen=True)
class StandInFleet:
    master: Master
    returns: Returns
    #: Without one, jobs only enter the job cache.
    bus: StandInBus | None = None
    #: False for jobs that only have to be in the history, as if Salt had dropped them since.
    is_caching: bool = True

    def publish(self, function: str, minions: Sequence[str]) -> Opening:
        """A job from the `salt` command."""
        jid, is_one = new_jid(), len(minions) == 1
        target = {"tgt": minions[0] if is_one else "*", "tgt_type": "glob"}
        load = {"jid": jid, "fun": function, "arg": [], "user": "sudo_ann", **target}
        self._cache_load(jid, pack({"cmd": "publish", "ret": "", **load}), minions)
        return self.announce({**load, "minions": minions, "missing": []})

    def announce(self, opening: Opening) -> Opening:
        self._fire(f"salt/job/{opening['jid']}/new", opening)
        return opening

    def answer_ping(self, opening: Opening) -> str:
        for minion in opening["minions"]:
            self._return(_return_fields(opening, minion, 0), TRUE)
        return str(opening["jid"])

    def answer_highstate(self, opening: Opening, runs: Sequence[Run]) -> Highstate:
        for run in runs:
            fields = _return_fields(opening, run.minion, run.retcode)
            self._return({**fields, "out": "highstate"}, self.returns.packed(run))
        return Highstate(opening["jid"], runs)

    def ping(self, minions: Sequence[str]) -> str:
        return self.answer_ping(self.publish("test.ping", minions))

    def highstate(self, runs: Sequence[Run]) -> Highstate:
        return self.answer_highstate(self.publish(FUNCTION, [run.minion for run in runs]), runs)

    def scheduled(self, run: Run, function: str = FUNCTION) -> Highstate:
        """It has a jid of its own and no `new` event, and the master keeps it as the load too."""
        jid, packed = new_jid(), self.returns.packed(run)
        own = {"jid": jid, "id": run.minion, "tgt": run.minion, "retcode": run.retcode}
        own |= {"fun": function, "pid": random.randrange(1 << 22), "ts": int(time.time())}
        fields = {**self.returns.real[role_of(run.minion)].scheduled_fields, **own}
        self._cache_load(jid, pack(fields, packed), [run.minion])
        self._return(fields, packed)
        return Highstate(jid, [run])

    def _fire(self, tag: str, data: Mapping[str, object], packed: bytes | None = None) -> None:
        if self.bus:
            self.bus.send(frame(tag, data, packed))

    def _return(self, fields: Mapping[str, Any], packed: bytes) -> None:
        jid, minion = fields["jid"], fields["id"]
        self._fire(f"salt/job/{jid}/ret/{minion}", fields, packed)
        if self.is_caching:
            verdict = {"retcode": fields["retcode"], "success": fields["success"]}
            folder = self.master.job_folder(jid) / minion
            folder.mkdir()
            _write(folder / "return.p", pack(verdict, packed))
            if "out" in fields:
                _write(folder / "out.p", msgpack.packb(fields["out"]))

    def _cache_load(self, jid: str, load: bytes, minions: Iterable[str]) -> None:
        if self.is_caching:
            folder = self.master.job_folder(jid)
            folder.mkdir(parents=True)
            (folder / "jid").write_text(jid)
            _write(folder / ".load.p", load)
            _write(folder / ".minions.p", msgpack.packb(list(minions)))


def _return_fields(opening: Opening, minion: str, retcode: int) -> dict[str, Any]:
    call = {"jid": opening["jid"], "fun": opening["fun"], "fun_args": opening["arg"]}
    verdict = {"retcode": retcode, "success": not retcode}
    return {"cmd": "_return", "id": minion, **verdict, **call, "user": opening["user"]}


def _write(path: Path, content: bytes) -> None:
    """By a rename, as Salt does, so that the gateway never reads half of it."""
    with open(aside := f"{path}.new", "wb", buffering=0) as file:
        file.write(content)
    os.rename(aside, path)


@contextmanager
def published_jobs(master: Master, function: str) -> Iterator[Iterator[Opening]]:
    """The jobs of this function that the real master publishes from now on."""
    with socket.socket(socket.AF_UNIX) as bus:
        bus.settimeout(60)
        bus.connect(str(next(master.root.glob("var/run/**/master_event_pub.ipc"))))
        yield (
            data for tag, data in _events(bus) if tag.endswith("/new") and data["fun"] == function
        )


def _events(bus: socket.socket) -> Iterator[tuple[str, Any]]:
    """Some releases put a length before each message, and others nothing."""
    has_lengths, reader = bus.recv(1, socket.MSG_PEEK) != b"\x82", msgpack.Unpacker()
    while True:
        if has_lengths:
            reader.feed(_receive(bus, int.from_bytes(_receive(bus, 4), "big")))
        else:
            reader.feed(more := bus.recv(1 << 20))
            require(bool(more), "the master closed its bus")
        for message in reader:
            tag, _, data = message["body"].partition(b"\n\n")
            yield tag.decode(), msgpack.unpackb(data)


def _receive(bus: socket.socket, count: int) -> bytes:
    received = b""
    while len(received) < count:
        received += (more := bus.recv(count - len(received)))
        require(bool(more), "the master closed its bus")
    return received
