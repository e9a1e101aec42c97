"""What the lab takes from the host: installed releases, the gateway's binary and free ports."""

import os
import random
import socket
from contextlib import ExitStack
from pathlib import Path

from lab.waiting import LabError

RELEASES = ("3006", "3007", "3008")
DEFAULT_RELEASE = "3007"
LOOPBACK = "127.0.0.1"
REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saltgate"
#: Debian's slapd and sshd, unpacked.
SERVERS = CACHE / "servers"
FAKETIME = CACHE / "faketime"
PYTHON_LDAP = CACHE / "python-ldap"
API_TOOLS = CACHE / "api-tools/bin"
NODE_MODULES = CACHE / "node-clients/node_modules"
PEPPER = CACHE / "tools/bin/pepper"
#: Whether tests of bulk use their largest inputs, which take minutes and reach the same code.
FULL_SIZE = bool(os.environ.get("SALTGATE_FULL_SIZE"))

# Below the kernel's ephemeral range, so that no outgoing connection takes a stopped daemon's port.
PORTS = range(20000, 32000)


def salt_environment(release: str) -> Path:
    """The virtual environment that holds this release of Salt."""
    folder = CACHE / f"salt-{release}"
    if not (folder / "installed").exists():
        raise LabError(f"Salt {release} is not installed in {folder}; scripts/test installs it")
    return folder


def gateway_binary() -> Path:
    binary = Path(os.environ.get("SALTGATE_BIN") or REPOSITORY / "target/debug/saltgate")
    if not binary.is_file():
        raise LabError(f"there is no {binary}; run `cargo build`, or set SALTGATE_BIN")
    return binary.resolve()


def reserve_port(until: ExitStack) -> int:
    """A free TCP port. An abstract socket named after it keeps other labs on this host off it."""
    for port in random.sample(PORTS, 100):
        claim = until.enter_context(socket.socket(socket.AF_UNIX))
        try:
            claim.bind(f"\0saltgate-lab-port-{port}")
            socket.create_server((LOOPBACK, port)).close()
        except OSError:
            continue
        return port
    raise LabError(f"found no free port in {PORTS}")


def is_listening(address: str, port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((address, port)) == 0
