"""Three masters on three releases, each with a gateway, and one PostgreSQL for all."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Self

from lab.environment import LOOPBACK
from lab.fleet import SECOND_ADDRESS, Lab
from lab.nodes import Minion, share_key_pair
from lab.servers import Gateway
from lab.services import Postgres
from lab.settings import Settings, overlay


class ThreeMasters:
    """east (3007) and west (3008) are a hot pair, and south (3006) stands alone.

    | Host       | Accepted by | Attached to |
    |------------|-------------|-------------|
    | web1, web2 | east, west  | east, west  |
    | db1        | east, west  | west        |
    | app1@east  | east        | east        |
    | app1@south | south       | south       |

    The last two share an id, and have different minion keys. Each master is in a `Lab` of its own,
    since a lab has one release. `settings` has changes for each master, and so for its gateways.
    """

    def __init__(
        self, make_lab: Callable[..., Lab] = Lab, settings: Mapping[str, Settings] | None = None
    ) -> None:
        self._cleanup = ExitStack()
        self._make_lab, self._settings = make_lab, settings or {}
        self.labs: dict[str, Lab] = {}
        self.hosts: dict[str, Minion] = {}
        self.gateways: dict[str, Gateway] = {}

    def __enter__(self) -> Self:
        with ExitStack() as on_failure:
            on_failure.push(self._cleanup)
            self._start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def new_gateway(self, master: str, changes: Settings | None = None) -> Gateway:
        """A further gateway beside this master, on the shared database. It is not started."""
        shared = {"saltgate": {"database_file": self._database_file}}
        return self.labs[master].new_gateway(overlay(shared, changes or {}))

    def runs(self, mark: str) -> dict[str, int]:
        """How often each host has run `lab.mark` with this argument, if at all."""
        return {name: runs for name, host in self.hosts.items() if (runs := host.runs(mark))}

    def _add_lab(self, name: str, release: str, own: Settings, **options: object) -> Lab:
        # A deleted key would otherwise cut the minions off in the middle of a later test.
        settings = overlay(
            {"id": name, "rotate_aes_key": False, **own}, self._settings.get(name, {})
        )
        self.labs[name] = self._make_lab(release, master_settings=settings, **options)
        self._cleanup.push(self.labs[name])
        return self.labs[name]

    def _start(self) -> None:
        east = self._add_lab("east", "3007", {}, minions=("web1", "web2", "db1", "app1"))
        # A minion uses the same ports for each of its masters.
        ports = {port: east.master.settings[port] for port in ("ret_port", "publish_port")}
        address = {"interface": SECOND_ADDRESS, "rest_cherrypy": {"host": SECOND_ADDRESS}}
        west = self._add_lab("west", "3008", ports | address, minions=())
        south = self._add_lab("south", "3006", {}, minions=("app1",))
        share_key_pair(east.master, west.master)
        for name in ("web1", "web2"):
            east.minions[name].configure({"master": [LOOPBACK, SECOND_ADDRESS]})
        east.minions["db1"].configure({"master": SECOND_ADDRESS})
        self.hosts = {name: east.minions[name] for name in ("web1", "web2", "db1")}
        self.hosts |= {"app1@east": east.minions["app1"], "app1@south": south.minions["app1"]}

        masters = [lab.master.launch() for lab in self.labs.values()]
        self.postgres = Postgres(east.sandbox, east.reserve_port()).start()
        self._database_file = east.folder / "database"
        self._database_file.touch(0o600)
        self._database_file.write_text(self.postgres.url() + "\n")
        for master in masters:
            master.wait_ready()
        for host in [host.launch() for host in self.hosts.values()]:
            host.wait_ready()
        east.wait_for_minions(["web1", "web2", "app1"])
        west.wait_for_minions(["web1", "web2", "db1"])
        south.wait_for_minions()
        shutil.copy(west.master.pki_dir / "minions/db1", east.master.pki_dir / "minions")
        self.gateways = {name: self.new_gateway(name).launch() for name in self.labs}
        for gateway in self.gateways.values():
            gateway.wait_ready()
