"""Stock Salt masters and minions, and Salt's own view of them: its commands and its files."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgpack

from lab.daemon import Daemon
from lab.environment import is_listening
from lab.sandbox import Sandbox
from lab.settings import Settings, overlay, write_settings

FIRE = """
import json, sys, salt.utils.event
tag, data, times = sys.argv[1:]
with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False) as bus:
    for number in range(int(times)):
        assert bus.fire_event({**json.loads(data), "number": number}, tag, timeout=60000)
"""


class Master(Daemon):
    def __init__(self, sandbox: Sandbox, name: str, settings: Settings, *, pid1: bool) -> None:
        self.root = sandbox.folder / name
        self.config_dir = self.root / "etc/salt"
        self.pki_dir = self.config_dir / "pki/master"
        self.cache_dir = self.root / "var/cache/salt/master"
        self.settings: Settings = {"root_dir": self.root, "id": f"lab-{name}"}
        self.configure(settings)
        super().__init__(sandbox, name, ["salt-master", "-c", self.config_dir], pid1=pid1)

    def configure(self, changes: Settings) -> None:
        """Rewrites the config file, which the master reads at its next start."""
        self.settings = overlay(self.settings, changes)
        write_settings(self.config_dir / "master", self.settings)

    def is_ready(self) -> bool:
        ports = (self.settings["ret_port"], self.settings["publish_port"])
        return all(is_listening(self.settings["interface"], port) for port in ports)

    @property
    def root_key_file(self) -> Path:
        return self.cache_dir / f".{self.settings['user']}_key"

    def salt(self, *arguments: str) -> Any:
        """What the `salt` command prints. It also prints, and fails, when a minion is silent."""
        return self._json("salt", "--static", *arguments, check=False)

    def salt_run(self, *arguments: str) -> Any:
        return self._json("salt-run", *arguments)

    def salt_key(self, *arguments: str) -> Any:
        return self._json("salt-key", *arguments)

    def python(self, code: str, *arguments: str, seconds: float = 120) -> str:
        """What `code` prints in Salt's Python, where `opts` holds the master's settings."""
        config = str(self.config_dir / "master")
        preamble = f"import salt.config; opts = salt.config.client_config({config!r})\n"
        return self.sandbox.run(
            ["python", "-c", preamble + code, *arguments], seconds=seconds
        ).stdout

    def cached_jobs(self) -> dict[str, Any]:
        """The load of each job in the job cache, by jid."""
        loads = map(read_msgpack, self.cache_dir.glob("jobs/*/*/.load.p"))
        return {load["jid"]: load for load in loads}

    def cached_jids(self) -> set[str]:
        """Those of the jobs in the job cache that are not probes."""
        loads = self.cached_jobs().items()
        return {jid for jid, load in loads if not is_probe(load.get("user"), load.get("fun"))}

    def job_folder(self, jid: str) -> Path:
        digest = hashlib.sha256(jid.encode()).hexdigest()
        return self.cache_dir / "jobs" / digest[:2] / digest[2:]

    def expire_jobs(self, seconds: float) -> None:
        """Takes out of the job cache each job that has had no new return for this long."""
        for folder in list(self.cache_dir.glob("jobs/*/*")):
            with suppress(FileNotFoundError):
                if folder.stat().st_mtime < time.time() - seconds:
                    shutil.rmtree(folder.rename(self.root / f"expired-{folder.name}"))

    @contextmanager
    def stale_grains(self, minion: str, grains: Settings) -> Iterator[None]:
        """For the block, the master's cache says this of the minion, whatever the truth."""
        # 3008 keeps grains in a file of their own.
        alone = self.cache_dir / f"grains/{minion}.p"
        path = alone if alone.exists() else self.cache_dir / f"minions/{minion}/data.p"
        truth, data = path.read_bytes(), read_msgpack(path)
        (data if path == alone else data["grains"]).update(grains)
        path.write_bytes(msgpack.packb(data))
        try:
            yield
        finally:
            path.write_bytes(truth)

    def fire_event(self, tag: str, data: Settings, times: int = 1) -> None:
        """Puts events on the bus as Salt's own code does. Each has its number in `number`."""
        self.python(FIRE, tag, json.dumps(data), str(times))

    def offer_key(self, minion: str, folder: str = "minions_pre") -> Path:
        """Files a real public key under this id, as if a minion had sent it."""
        path = Path(self.settings.get("cluster_pki_dir", self.pki_dir), folder, minion)
        path.write_text((self.pki_dir / "master.pub").read_text().strip())
        return path

    def _json(self, program: str, *arguments: str, check: bool = True) -> Any:
        command = [program, f"--config-dir={self.config_dir}", "--out=json", "--log-level=error"]
        output = self.sandbox.run([*command, *arguments], check=check).stdout
        # Some commands say in prose what they did before they print the result.
        lines = output.splitlines()
        for start in range(len(lines)):
            try:
                return json.loads("\n".join(lines[start:]))
            except ValueError:
                continue
        return None


class Minion(Daemon):
    def __init__(self, sandbox: Sandbox, name: str, settings: Settings) -> None:
        self.root = sandbox.folder / name
        self.config_dir = self.root / "etc/salt"
        self.cache_dir = self.root / "var/cache/salt/minion"
        self.settings: Settings = {"root_dir": self.root, "id": name}
        self.configure(settings)
        super().__init__(sandbox, name, ["salt-minion", "-c", self.config_dir])

    def configure(self, changes: Settings) -> None:
        """Rewrites the config file, which the minion reads at its next start."""
        self.settings = overlay(self.settings, changes)
        write_settings(self.config_dir / "minion", self.settings)

    def is_ready(self) -> bool:
        return "Minion is ready to receive requests" in self.log()

    def has_mark(self, mark: str) -> bool:
        """Whether this minion has run `lab.mark` with that argument."""
        return (self.root / "marks" / mark).exists()

    def runs(self, mark: str) -> int:
        """How often it has."""
        return len((self.root / "marks" / mark).read_text().split()) if self.has_mark(mark) else 0

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.freeze()
        try:
            yield
        finally:
            self.thaw()


def is_probe(user: object, function: object) -> bool:
    """Whether a gateway sent this job to ask about another, which may be an earlier test's."""
    modules = ("saltutil.", "match.", "ps.", "config.", "file.")
    return user == "saltgate" and str(function).startswith(modules)


def make_key_pair(sandbox: Sandbox, folder: Path, name: str) -> Path:
    """Writes `name.pem` and `name.pub` as Salt would, and gives the second."""
    private, public = folder / f"{name}.pem", folder / f"{name}.pub"
    folder.mkdir(parents=True, exist_ok=True)
    sandbox.run(["openssl", "genrsa", "-traditional", "-out", private, "2048"])
    sandbox.run(["openssl", "rsa", "-in", private, "-pubout", "-out", public])
    return public


def share_key_pair(one: Master, other: Master) -> None:
    """The masters of a hot pair have one key pair."""
    make_key_pair(one.sandbox, one.pki_dir, "master")
    shutil.copytree(one.pki_dir, other.pki_dir)


def read_msgpack(path: Path) -> Any:
    return msgpack.unpackb(path.read_bytes(), unicode_errors="replace", strict_map_key=False)
