"""The two HTTP servers that a lab can put in front of a master."""

import signal
import ssl
import subprocess
from pathlib import Path
from typing import Self

import yaml

from lab.accounts import PASSWORD
from lab.client import Client
from lab.daemon import Daemon
from lab.environment import PEPPER, is_listening
from lab.sandbox import Command, Sandbox
from lab.settings import Settings, overlay, write_settings


class Server(Daemon):
    def __init__(
        self,
        sandbox: Sandbox,
        name: str,
        command: Command,
        config_dir: Path,
        address: str,
        port: int,
    ) -> None:
        super().__init__(sandbox, name, [*command, "-c", config_dir])
        self.config_dir = config_dir
        self.address = address
        self.port = port
        #: Set this when the server speaks TLS.
        self.trust: ssl.SSLContext | None = None

    @property
    def anonymous(self) -> Client:
        return Client(self.address, self.port, trust=self.trust, strict=isinstance(self, Gateway))

    @property
    def url(self) -> str:
        return self.anonymous.url

    def login(self, user: str = "labadmin", password: str = PASSWORD, eauth: str = "pam") -> Client:
        return self.anonymous.login(user, password, eauth)

    def pepper(self, *arguments: str, user: str = "labadmin") -> subprocess.CompletedProcess[str]:
        credentials = ["--auth=pam", f"--username={user}", f"--password={PASSWORD}"]
        command = [str(PEPPER), f"--saltapi-url={self.url}", *credentials, *arguments]
        return self.sandbox.run(command, check=False)

    def is_ready(self) -> bool:
        return is_listening(self.address, self.port)


class SaltApi(Server):
    """The real salt-api, with whichever of rest_cherrypy and rest_tornado its config has."""


class Gateway(Server):
    def is_ready(self) -> bool:
        """Whether it listens and has joined the master."""
        return super().is_ready() and self.anonymous.get("/readyz").status == 200

    def command_line(self, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs `saltgate ARGUMENTS` on this gateway's config."""
        command = [self.command[0], *arguments, "-c", self.config_dir]
        return self.sandbox.run(command, check=check, user=self.user)

    def configure(self, changes: Settings) -> None:
        file = self.config_dir / "master"
        write_settings(file, overlay(yaml.safe_load(file.read_text()), changes))

    def reload(self) -> bool:
        """Sends SIGHUP, and tells whether the new config came into force."""
        before = len(self.log())
        self.process.send_signal(signal.SIGHUP)
        self.wait_until(lambda: "in force" in self.log()[before:], "to reload")
        return "the new config is in force" in self.log()[before:]

    def wait_listening(self) -> Self:
        self.wait_until(super().is_ready, "to listen")
        return self


def make_certificate(folder: Path, address: str, is_authority: bool = True) -> tuple[Path, Path]:
    """A self-signed certificate for `address`, and its key. rustls refuses an authority's."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=lab"]
    request += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    request += ["-addext", f"subjectAltName=IP:{address}"]
    if not is_authority:
        request += ["-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run([*request, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


def trusting(certificate: Path) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=certificate)
