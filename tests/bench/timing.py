"""Times one checked call, and measures the processes around it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from lab import Answer, Client, Gateway, Lab, LabError, wait_until
from lab.client import Headers
from lab.servers import Server
from lab.settings import Settings

# Salt's defaults, where the lab's are smaller.
MASTER_SETTINGS = {"worker_threads": 5, "log_level": "warning"}
IDLE_SECONDS = 0.04
IDLE_SHARE = 0.1


@dataclass(frozen=True)
class TimedClient(Client):
    """Notes the time from connecting to the last byte, and does nothing else meanwhile."""

    milliseconds: list[float] = field(default_factory=list)

    def request(
        self, method: str, path: str, body: bytes | None = None, headers: Headers | None = None
    ) -> Answer:
        connection = self.connect()
        try:
            started = time.perf_counter()
            connection.request(method, path, body, self._with_token(headers))
            response = connection.getresponse()
            content = response.read()
            self.milliseconds.append((time.perf_counter() - started) * 1000)
        finally:
            connection.close()
        return Answer(response.status, response.headers, content)


def client_of(server: Server, source: str = "127.0.0.1") -> TimedClient:
    return TimedClient(server.address, server.port, seconds=300, source=source).login("labadmin")


@dataclass(frozen=True)
class Call:
    name: str
    send: Callable[[Client], Answer]
    is_right: Callable[[Any], bool]
    #: rest_tornado has no wheel client.
    is_wheel: bool = False

    def time(self, client: TimedClient) -> float:
        answer = self.send(client)
        require(
            answer.status == 200 and self.is_right(answer.result),
            f"{client.url} gave a wrong answer to {self.name}: {answer.body[:500]!r}",
        )
        return client.milliseconds[-1]

    def served_by(self, clients: Mapping[str, TimedClient]) -> list[str]:
        return [name for name in clients if not (self.is_wheel and name == "tornado")]


def listing_keys(minions: Iterable[str]) -> Call:
    ids = sorted(minions)
    return Call(
        "`key.list_all`",
        lambda client: client.wheel("key.list_all"),
        lambda reply: reply["data"]["return"]["minions"] == ids,
        is_wheel=True,
    )


def listing_jobs(loads: Mapping[str, Any]) -> Call:
    wanted = {jid: (load["fun"], load["arg"], load["tgt"]) for jid, load in loads.items()}
    return Call(
        "`jobs.list_jobs`",
        lambda client: client.runner("jobs.list_jobs"),
        lambda jobs: (
            wanted
            == {
                jid: (job["Function"], job["Arguments"], job["Target"]) for jid, job in jobs.items()
            }
        ),
    )


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise LabError(problem)


@contextmanager
def own_gateway(lab: Lab, changes: Settings | None = None) -> Iterator[Gateway]:
    """One with a new state folder and the usual log level, not yet started."""
    gateway = lab.new_gateway(changes)
    gateway.command[gateway.command.index("debug")] = "warning"
    with gateway:
        yield gateway


def state_file(lab: Lab, gateway: Gateway, name: str) -> Path:
    return lab.master.root / "var/lib" / gateway.name / name


def megabytes(processes: Iterable[psutil.Process]) -> float:
    """PSS, in which a shared page counts in part."""
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def peak_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def cpu_seconds(process: psutil.Process) -> float:
    """From the process's own clock, as `clock_getcpuclockid` names it. /proc counts in ticks."""
    return time.clock_gettime(~process.pid << 3 | 2)


def megabytes_within(process: psutil.Process, bound: float) -> tuple[float, float]:
    """Its memory once that is down to `bound`, or else after a minute; and the seconds waited."""
    started = time.monotonic()
    while (size := megabytes([process])) > bound and time.monotonic() - started < 60:
        time.sleep(0.5)
    return size, time.monotonic() - started


def wait_until_idle(lab: Lab) -> None:
    """Salt goes on working after it has answered. That must not slow the next call."""

    def run_times(pids: list[int]) -> dict[Path, int]:
        times = {}
        for pid in pids:
            with suppress(OSError):
                for file in Path(f"/proc/{pid}/task").glob("*/schedstat"):
                    times[file] = int(file.read_text().split()[0])
        return times

    def is_idle() -> bool:
        # A lab's programs all descend from this one.
        pids = [process.pid for process in psutil.Process().children(recursive=True)]
        before = run_times(pids)
        time.sleep(IDLE_SECONDS)
        after = run_times(pids)
        busy = sum(after[file] - before.get(file, 0) for file in after) / 1e9
        return after.keys() == before.keys() and busy < IDLE_SHARE * IDLE_SECONDS

    wait_until(is_idle, f"the lab in {lab.folder} to be idle", 300)
