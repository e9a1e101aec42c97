"""A lab: masters, minions and HTTP servers in one sandbox."""

import itertools
import shutil
import ssl
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from lab.daemon import Daemon
from lab.environment import (
    DEFAULT_RELEASE,
    LOOPBACK,
    gateway_binary,
    reserve_port,
    salt_environment,
)
from lab.nodes import Master, Minion, make_key_pair, share_key_pair
from lab.sandbox import Command, Sandbox
from lab.servers import Gateway, SaltApi, make_certificate
from lab.settings import MASTER, MINION, Settings, overlay, write_settings
from lab.waiting import wait_until

Flavour = Literal["cherrypy", "tornado"]
SECOND_ADDRESS = "127.0.0.2"
EXTENSIONS = Path(__file__).parent / "extensions"

PILLAR = {
    "top.sls": "base:\n  '*':\n    - lab\n",
    "lab.sls": "tier: {{ 'back' if grains.get('role') == 'db' else 'front' }}\n"
    "secret: pillar-secret\n",
}

# The `salt` command would wait 15 s for a minion that subscribed a moment too late.
PING = """
import contextlib, sys, salt.client, salt.exceptions
client, names = salt.client.LocalClient(mopts=opts), sys.argv[1:]
brief = {"timeout": 2, "gather_job_timeout": 1}
# A master listens some time before its workers answer.
with contextlib.suppress(salt.exceptions.SaltClientError, salt.exceptions.SaltReqTimeoutError):
    for answer in client.cmd_iter(names, "test.ping", tgt_type="list", **brief):
        print(*(name for name, result in answer.items() if result.get("ret") is True))
"""


class Lab:
    """Use it in a `with` block, which starts the daemons and ends when every minion answers.

    A minion's `role` grain is its id without the digits. With a `topology` there is a second
    master, and the minion edge1 that only it serves. That master is behind a syndic, or one of a
    hot pair that the other minions also connect to, or a peer in Salt's own cluster.
    """

    def __init__(
        self,
        release: str = DEFAULT_RELEASE,
        *,
        minions: Sequence[str] = ("web1", "db1"),
        master_settings: Settings | None = None,
        minion_settings: Settings | None = None,
        transport: Literal["zeromq", "tcp"] = "zeromq",
        topology: Literal["syndic", "multimaster", "cluster"] | None = None,
        master_is_pid1: bool = False,
        master_user: Literal["root", "salt"] = "root",
    ) -> None:
        self.release = release
        self.environment = salt_environment(release)
        self._cleanup = ExitStack()
        self.sandbox = Sandbox(self.environment / "bin")
        self._cleanup.callback(self.sandbox.close)
        self.folder = self.sandbox.folder
        self.file_root = self.folder / "srv/salt"
        self.pillar_root = self.folder / "srv/pillar"
        self.daemons: list[Daemon] = []
        self.minions: dict[str, Minion] = {}
        self._topology = topology
        self._numbers = itertools.count(1)
        self._gateway: Gateway | None = None
        self._salt_apis: dict[Flavour, SaltApi] = {}
        self._write_shared_files()
        self._keep_bytecode_aside()

        if (topology, release) == ("syndic", "3008"):
            # Over ZeroMQ, its syndic hangs for ever in its second request to the master.
            transport = "tcp"
        self._wire = {"transport": transport, "publish_port": self.reserve_port()}
        self._ret_port = self.reserve_port()
        self._minion_settings = minion_settings or {}
        settings = {"user": master_user, **(master_settings or {})}
        self.master = self._add_master("master", LOOPBACK, settings, master_is_pid1)
        if topology:
            self.second_master = self._add_master("master2", SECOND_ADDRESS, settings, False)
            self.add_minion("edge1", {"master": SECOND_ADDRESS})
        if topology == "syndic":
            self.syndic = self._add_syndic()
        if topology == "cluster":
            self._form_cluster()
        both = {"master": [LOOPBACK, SECOND_ADDRESS]} if topology == "multimaster" else {}
        for name in minions:
            self.add_minion(name, both)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> Self:
        if self._topology == "multimaster":
            share_key_pair(self.master, self.second_master)
        if self.master.settings["user"] != "root":
            self._hand_over_to(self.master.settings["user"])
        starting = [daemon.launch() for daemon in self.daemons if not daemon.is_running]
        for daemon in starting:
            daemon.wait_ready()
        if self._topology == "multimaster":
            self.wait_for_minions(master=self.second_master)
            self.wait_for_minions(self.minions.keys() - {"edge1"})
        elif self._topology == "cluster":
            # With a shared cache, only the peer that started last has its root key there.
            self.wait_for_minions(master=self.second_master)
        else:
            self.wait_for_minions()
        return self

    def close(self) -> None:
        self._cleanup.close()

    def reserve_port(self) -> int:
        return reserve_port(until=self._cleanup)

    def wait_for_minions(
        self, names: Iterable[str] | None = None, master: Master | None = None
    ) -> None:
        """Returns once they have answered a ping from Salt's own client."""
        silent = set(self.minions if names is None else names)

        def all_have_answered() -> bool:
            if silent:
                answers = (master or self.master).python(PING, *silent)
                silent.difference_update(answers.splitlines())
            return not silent

        wait_until(all_have_answered, f"an answer from {sorted(silent)}", 120)

    def add_minion(self, name: str, changes: Settings | None = None) -> Minion:
        """A minion with an address of its own. In a running lab, `start()` it yourself."""
        address = f"127.0.1.{len(self.minions) + 1}"
        own = {
            "master": LOOPBACK,
            "master_port": self._ret_port,
            "source_address": address,
            "module_dirs": [self.folder / "extensions"],
            "grains": {"role": name.rstrip("0123456789"), "ipv4": [address], "ipv6": []},
        }
        settings = {**MINION, **self._wire, **own, **self._minion_settings, **(changes or {})}
        self.minions[name] = Minion(self.sandbox, name, settings)
        self.daemons.append(self.minions[name])
        return self.minions[name]

    def gateway(self) -> Gateway:
        """The gateway on the master's own config folder, started on first use."""
        if not self._gateway:
            self._gateway = self._make_gateway("gateway", self.master, self.master.config_dir)
            self._gateway.command += ["--listen", f"{LOOPBACK}:{self._gateway.port}"]
            self._gateway.start()
        return self._gateway

    @property
    def unmasked_pillar(self) -> Settings:
        """Keywords with which `pillar.items` gives real values. Salt 3008 masks them otherwise."""
        return {"unmask": True} if self.release == "3008" else {}

    def new_gateway(
        self, changes: Settings | None = None, *, tls: bool = False, master: Master | None = None
    ) -> Gateway:
        """A further gateway, not yet started, on a copy of the master's config with `changes`.

        The copy names a port and a state folder of its own. The master knows nothing of it.
        """
        master = master or self.master
        name = f"gateway{next(self._numbers)}"
        gateway = self._make_gateway(name, master, self.folder / name)
        gateway.config_dir.mkdir()
        listener: dict[str, Any] = {"port": gateway.port}
        if tls:
            certificate, key = make_certificate(gateway.config_dir, gateway.address)
            listener |= {"disable_ssl": None, "ssl_crt": certificate, "ssl_key": key}
            gateway.trust = ssl.create_default_context(cafile=certificate)
        state_dir = master.root / "var/lib" / name
        own = {"rest_cherrypy": listener, "saltgate": {"state_dir": state_dir}}
        settings = overlay(overlay(master.settings, own), changes or {})
        write_settings(gateway.config_dir / "master", settings)
        if gateway.user != "root":
            self.sandbox.run(["chown", "-R", f"{gateway.user}:", gateway.config_dir])
        return gateway

    def salt_api(self, flavour: Flavour = "cherrypy") -> SaltApi:
        """The real salt-api, started on first use."""
        if flavour not in self._salt_apis:
            self._salt_apis[flavour] = self.new_salt_api(flavour=flavour).start()
        return self._salt_apis[flavour]

    def new_salt_api(
        self, changes: Settings | None = None, *, flavour: Flavour = "cherrypy"
    ) -> SaltApi:
        """A further salt-api, not yet started, on a copy of the master's config with `changes`."""
        name, port = f"salt-api{next(self._numbers)}", self.reserve_port()
        own: Settings = {"rest_cherrypy": {"port": port}}
        if flavour == "tornado":
            own = tornado_settings(port)
        settings = overlay(overlay(self.master.settings, own), changes or {})
        write_settings(self.folder / name / "master", settings)
        api = SaltApi(self.sandbox, name, ["salt-api"], self.folder / name, LOOPBACK, port)
        self.daemons.append(api)
        return api

    @cached_property
    def _binary(self) -> Path:
        """A copy, which every account can reach and which a build does not replace."""
        return Path(shutil.copy(gateway_binary(), self.folder / "saltgate"))

    def _make_gateway(self, name: str, master: Master, config_dir: Path) -> Gateway:
        command = [str(self._binary), "-l", "debug"]
        address = master.settings["interface"]
        gateway = Gateway(self.sandbox, name, command, config_dir, address, self.reserve_port())
        gateway.user = master.settings["user"]
        self.daemons.append(gateway)
        return gateway

    def _add_master(self, name: str, address: str, changes: Settings, pid1: bool) -> Master:
        own = {
            "interface": address,
            "ret_port": self._ret_port,
            "auth.pam.python": self.folder / "python",
            "file_roots": {"base": [self.file_root]},
            "pillar_roots": {"base": [self.pillar_root]},
            "rest_cherrypy": {"host": address, "port": self.reserve_port(), "disable_ssl": True},
        }
        settings = overlay({**MASTER, **self._wire, **own}, changes)
        master = Master(self.sandbox, name, settings, pid1=pid1)
        self.daemons.append(master)
        return master

    def _add_syndic(self) -> Daemon:
        lower = self.second_master
        self.master.configure({"order_masters": True})
        lower.configure({"syndic_master": LOOPBACK, "syndic_master_port": self._ret_port})
        identity = {"id": lower.settings["id"], "root_dir": self.folder / "syndic"}
        upstream = {"master": LOOPBACK, "master_port": self._ret_port}
        write_settings(
            lower.config_dir / "minion", {**MINION, **self._wire, **identity, **upstream}
        )
        syndic = Daemon(self.sandbox, "syndic", ["salt-syndic", "-c", lower.config_dir])
        self.daemons.append(syndic)
        return syndic

    def _write_shared_files(self) -> None:
        shutil.copytree(EXTENSIONS, self.folder / "extensions")
        # Salt resolves links to the Python of its PAM check, which would leave the environment.
        (self.folder / "python").write_text(
            f'#!/bin/sh\nexec "{self.environment}/bin/python" "$@"\n'
        )
        (self.folder / "python").chmod(0o755)
        self.file_root.mkdir(parents=True)
        self.pillar_root.mkdir()
        for name, text in PILLAR.items():
            (self.pillar_root / name).write_text(text)

    def _keep_bytecode_aside(self) -> None:
        """Halves the work of Salt's loaders, each of which goes through every `__pycache__`.

        A master makes dozens of them at its start, and a minion several for each job.
        """
        bytecode = self.environment / "bytecode"
        self.sandbox.environment["PYTHONPYCACHEPREFIX"] = str(bytecode)
        of_this_lab = bytecode / self.folder.relative_to("/")
        self._cleanup.callback(shutil.rmtree, of_this_lab, ignore_errors=True)
        # Running this Python outside a lab leaves such folders.
        for kind in ("modules", "utils"):
            for folder in self.environment.glob(f"lib/*/site-packages/salt/{kind}/__pycache__"):
                self.sandbox.run(["mount", "-t", "tmpfs", "lab", folder])

    def _form_cluster(self) -> None:
        """Peers know each other by their ids, which are therefore their addresses."""
        pki_dir = self.folder / "cluster-pki"
        make_key_pair(self.sandbox, pki_dir, "cluster")
        # A 3008 peer that joins deletes this key pair and writes it again. A worker that starts in
        # between makes a new pair, and minions then refuse the cluster. A mount cannot be deleted.
        for path in list(pki_dir.iterdir()):
            self.sandbox.run(["mount", "--bind", path, path])
        (pki_dir / "peers").mkdir()
        shared = {
            "cluster_id": "lab-cluster",
            "cluster_pki_dir": pki_dir,
            "cluster_pool_port": self.reserve_port(),
            # 3008's peers join by this secret, and the first waits so long for them.
            "cluster_secret": "lab-cluster-secret",
            "cluster_join_timeout": 1,
        }
        peers = {LOOPBACK: self.master, SECOND_ADDRESS: self.second_master}
        for address, peer in peers.items():
            peer.configure({**shared, "id": address, "cluster_peers": [*peers.keys() - {address}]})
            public = make_key_pair(self.sandbox, peer.pki_dir, "master")
            shutil.copy(public, pki_dir / "peers" / f"{address}.pub")

    def share_cluster_cache(self) -> None:
        """Gives the peers one `cachedir`, as Salt's tutorial does. Call it before they start."""
        self.master.cache_dir.mkdir(parents=True, exist_ok=True)
        bind: Command = [self.master.cache_dir, self.second_master.cache_dir]
        self.sandbox.run(["mount", "-o", "X-mount.mkdir", "--bind", *bind])
        self.second_master.cache_dir = self.master.cache_dir

    def _hand_over_to(self, user: str) -> None:
        interpreter = (self.environment / "bin/python").resolve().parents[1]
        self.sandbox.share_with_other_users([self.environment, interpreter])
        masters = [daemon.root for daemon in self.daemons if isinstance(daemon, Master)]
        self.sandbox.run(["chown", "-R", f"{user}:", self.folder / "srv", *masters])


def tornado_settings(port: int) -> Settings:
    """The changes that put rest_tornado in the place of rest_cherrypy."""
    section = {"address": LOOPBACK, "port": port, "disable_ssl": True, "websockets": True}
    return {"rest_cherrypy": None, "rest_tornado": section}
