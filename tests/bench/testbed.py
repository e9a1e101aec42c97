"""What the rows on a fleet's highstates share: a master, made-up minions, and jobs in its cache."""

import itertools
import json
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bench.health_probe import Health, probing
from bench.report import Report, rounded
from bench.returns import Returns, Run, runs_on
from bench.stand_in_bus import StandInBus
from bench.stand_in_fleet import Highstate, StandInFleet
from bench.stores import Store
from bench.timing import cpu_seconds, own_gateway, peak_megabytes, require, state_file
from lab import Api, Client, Gateway, Lab, LabError, crowd, wait_until
from lab.services import Postgres
from lab.settings import FULL_RIGHTS, Settings

MINIONS = 10_000
LIMITED_USER, LIMITED_ROLE = "labweb", "app"
GATEWAY_SETTINGS = {
    "external_auth": {
        "pam": {
            "labadmin": FULL_RIGHTS,
            LIMITED_USER: [{f"G@role:{LIMITED_ROLE}": ["test.*", "state.*"]}],
        }
    },
    # Made-up minions answer no probe, and must not be given up while their returns are on the way.
    "gather_job_timeout": 90,
}
PATIENCE = 180
CHUNK = 1 << 20
SAMPLES = 100


@dataclass
class Subject:
    """A gateway that is measured, on a stand-in bus."""

    gateway: Gateway
    fleet: StandInFleet
    store: Store

    @cached_property
    def admin(self) -> Api:
        return Api(replace(self.gateway.login(), seconds=PATIENCE))

    @cached_property
    def limited(self) -> Api:
        return Api(replace(self.gateway.login(LIMITED_USER), seconds=PATIENCE))

    def cpu(self) -> float:
        return cpu_seconds(self.gateway.process)

    def peak(self) -> float:
        """Megabytes, since the start or `forget_peak`."""
        return peak_megabytes(self.gateway.process)

    def forget_peak(self) -> None:
        Path(f"/proc/{self.gateway.process.pid}/clear_refs").write_text("5")

    def stop(self) -> None:
        require((status := self.gateway.stop()) == 0, f"the gateway stopped with {status}")

    def wait_idle(self, seconds: float = 0.2) -> None:
        """Until it has used under a twentieth of a core for that long."""

        def is_idle() -> bool:
            before = self.cpu()
            time.sleep(seconds)
            return self.cpu() - before < seconds / 20

        wait_until(is_idle, "the gateway to be idle", PATIENCE)

    @contextmanager
    def probed(self) -> Iterator[Health]:
        with probing(self.gateway.address, self.gateway.port, self.gateway.process.pid) as health:
            yield health

    @contextmanager
    def explaining_death(self) -> Iterator[None]:
        """A broken connection says less than the exit status and the log."""
        try:
            yield
        except Exception as error:
            time.sleep(0.2)
            if self.gateway.is_running or (status := self.gateway.wait_exit()) == 0:
                raise
            log = self.gateway.log()[-300:]
            raise LabError(f"the gateway died with the status {status}. {log}") from error

    def await_done(self, jid: str, counts: dict[str, int]) -> None:
        """By the list of jobs, since asking for the job itself would import it."""

        def done() -> dict[str, Any] | None:
            time.sleep(0.02)
            jobs = self.admin.get("/jobs", limit=5)["items"]
            return next((job for job in jobs if (job["jid"], job["state"]) == (jid, "done")), None)

        job = wait_until(done, f"the end of job {jid}", PATIENCE)
        require(job["counts"] == counts, f"the job ended as {job['counts']}, not {dict(counts)}")
        require(not job["warnings"], f"the job has the warning {job['warnings']}")

    def watch(self, runs: Sequence[Run]) -> Highstate:
        job = self.fleet.highstate(runs)
        self.await_done(job.jid, job.counts)
        return job

    def read(self, path: str, body: object = None) -> tuple[bytes, int]:
        """An answer with its runs condensed, and how many bytes it had."""
        size = 0

        def counted(chunks: Iterator[bytes]) -> Iterator[bytes]:
            nonlocal size
            for chunk in chunks:
                size += len(chunk)
                yield chunk

        with streamed(self.admin.client, path, body) as (status, chunks):
            text = b"".join(self.fleet.returns.condense(counted(chunks)))
        require(status == 200, f"{path} gave {status}: {text[:300]!r}")
        return text, size

    def results(self, jid: str, **query: object) -> dict[str, Any]:
        """A job's results on `/api/v1` by minion, with their runs condensed."""
        found: dict[str, Any] = {}
        cursor = None
        while True:
            page = json.loads(self.read(self.admin.path(f"/jobs/{jid}", **query, cursor=cursor))[0])
            found |= {result["minion"]: result for result in page["results"]}
            if not (cursor := page["next_cursor"]):
                return found

    def check_results(self, job: Highstate, runs: Sequence[Run] | None = None) -> None:
        """All of them, unless some are named."""
        found = self.results(job.jid, minion=runs and [run.minion for run in runs])
        returns = {minion: result["return"] for minion, result in found.items()}
        self.fleet.returns.require_exact(returns, runs or job.runs, "`/api/v1` results")

    def check_samples(self, job: Highstate) -> None:
        step = len(job.runs) // SAMPLES + 1
        self.check_results(job, [*job.runs[::step], job.runs[1], job.runs[-1]])

    def replay(self, jid: str, **query: object) -> Iterator[dict[str, Any]]:
        """A finished job's events, with their runs condensed."""
        return events_in(self.read(self.admin.path("/events", jid=jid, **query))[0])

    def check_replay(self, job: Highstate) -> None:
        events = list(self.replay(job.jid, tag="salt/job/*/ret/*"))
        gaps = [event["data"] for event in events if event["tag"] == "saltgate/gap"]
        require(not gaps, f"the replay has the gap {gaps[:1]}")
        require(len(events) == len(job.runs), f"the replay has {len(events)} returns")
        returns = {event["data"]["id"]: event["data"]["return"] for event in events}
        self.fleet.returns.require_exact(returns, job.runs, "the replay")

    def first_event_id(self, jid: str) -> str:
        with self.admin.sse(jid=jid) as events:
            return str(events.until(f"salt/job/{jid}/new")["id"])


class Testbed:
    def __init__(self, lab: Lab, report: Report, returns: Returns, old_binary: Path | None) -> None:
        self.lab, self.report, self.returns, self.old_binary = lab, report, returns, old_binary
        self.minions: list[str] = []
        #: Rows are from the pass at full size. The passes before it only show growth.
        self.is_full = False
        self._jobs = lab.master.cache_dir / "jobs"
        self._shelf = lab.folder / "shelf"
        self._shelved: dict[int, Highstate] = {}
        self._numbers = itertools.count(1)
        self._shelf.mkdir()

    def resize(self, minions: int, is_full: bool) -> None:
        self.empty_caches()
        self.minions, self.is_full = crowd.add_minions(self.lab.master, minions), is_full

    def scaled(self, count: int) -> int:
        """`count` is the number that goes with 10,000 minions."""
        return max(3, count * len(self.minions) // MINIONS)

    def some(self, count: int) -> list[str]:
        """That many minions at full size, of every role."""
        wanted = self.scaled(count)
        return [self.minions[at * len(self.minions) // wanted] for at in range(wanted)]

    def add(self, work: str, ours: str, target: str = "", is_met: bool = True) -> None:
        if self.is_full:
            self.report.add(work, ours, target, is_met)

    def add_peak(self, work: str, peak: float, target: int, more: str) -> None:
        self.add(work, f"{rounded(peak)} MB; {more}", f"{target} MB", peak <= target)

    def grow(self, work: str, cost: float) -> None:
        self.report.grow(work, cost, is_last=self.is_full)

    @cached_property
    def postgres(self) -> Postgres:
        return Postgres(self.lab.sandbox, self.lab.reserve_port()).start()

    @contextmanager
    def subject(
        self, store: str = "SQLite", own: Settings | None = None, *, start: bool = True
    ) -> Iterator[Subject]:
        """With an empty store. It leaves nothing on disk, in the job cache either."""
        server, database = None, f"bench{next(self._numbers)}"
        settings = dict(own or {})
        with ExitStack() as stack:
            stack.callback(self.empty_job_cache)
            if store == "PostgreSQL":
                server = self.postgres
                settings["database"] = server.new_database(database)
                stack.callback(server.query, f"DROP DATABASE {database} WITH (FORCE)")
            bus = stack.enter_context(StandInBus(self.lab.master.root))
            changes = {**GATEWAY_SETTINGS, **bus.settings, "saltgate": settings}
            gateway = stack.enter_context(own_gateway(self.lab, changes))
            state_dir = state_file(self.lab, gateway, "")
            stack.callback(shutil.rmtree, state_dir, ignore_errors=True)
            stack.callback(gateway.kill)
            fleet = StandInFleet(self.lab.master, self.returns, bus)
            subject = Subject(gateway, fleet, Store(state_dir, server, database))
            if start:
                gateway.start()
            with subject.explaining_death():
                yield subject

    def cache_highstate(self, count: int) -> Highstate:
        """Puts a highstate on `some(count)` into the job cache, from the shelf if it has one."""
        runs = runs_on(self.some(count))
        if not (job := self._shelved.get(len(runs))):
            return self.keep(StandInFleet(self.lab.master, self.returns).highstate(runs))
        folder = self.lab.master.job_folder(job.jid)
        folder.parent.mkdir(exist_ok=True)
        (self._shelf / job.jid).rename(folder)
        return job

    def keep(self, job: Highstate) -> Highstate:
        """When the job cache is emptied, this job goes to the shelf, unless its like is there."""
        self._shelved.setdefault(len(job.runs), job)
        return job

    def empty_job_cache(self) -> None:
        """A gateway imports whatever it finds there."""
        for job in self._shelved.values():
            if (folder := self.lab.master.job_folder(job.jid)).exists():
                folder.rename(self._shelf / job.jid)
        for folder in list(self._jobs.glob("*/*")):
            # The master may still be writing a probe's folder.
            shutil.rmtree(folder, ignore_errors=True)

    def empty_caches(self) -> None:
        self._shelved.clear()
        self.empty_job_cache()
        for folder in list(self._shelf.iterdir()):
            shutil.rmtree(folder)


@contextmanager
def streamed(
    client: Client, path: str, body: object = None
) -> Iterator[tuple[int, Iterator[bytes]]]:
    """An answer's status, and its body as it comes."""
    headers = {"X-Auth-Token": client.token or "", "Content-Type": "application/json"}
    connection = client.connect()
    try:
        sent = None if body is None else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, sent, headers)
        response = connection.getresponse()
        yield response.status, iter(lambda: response.read(CHUNK), b"")
    finally:
        connection.close()


def send_request(client: Client, path: str, body: object = None) -> socket.socket:
    """Reads nothing. It is HTTP/1.0, so that the answer comes without chunks' marks."""
    sent = b"" if body is None else json.dumps(body).encode()
    opened = socket.create_connection((client.address, client.port), PATIENCE)
    opened.sendall(
        f"{'POST' if sent else 'GET'} {path} HTTP/1.0\r\nHost: lab\r\n"
        f"X-Auth-Token: {client.token}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(sent)}\r\n\r\n".encode()
        + sent
    )
    return opened


def events_in(text: bytes) -> Iterator[dict[str, Any]]:
    """The server-sent events of this text, but for one that is cut off."""
    lines = text.split(b"\n")[:-1]
    return (json.loads(line[6:]) for line in lines if line.startswith(b"data: "))
