"""Runs the saltctl that was built beside the gateway."""

import os
import pty
import select
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from lab.environment import gateway_binary
from lab.waiting import wait_until


def saltctl_binary() -> Path:
    return gateway_binary().with_name("saltctl")


@dataclass
class Terminal:
    process: subprocess.Popen[bytes]
    descriptor: int
    shown: str = ""

    def expect(self, text: str) -> None:
        def is_shown() -> bool:
            while text not in self.shown and select.select([self.descriptor], [], [], 0)[0]:
                self.shown += os.read(self.descriptor, 65536).decode(errors="replace")
            return text in self.shown

        wait_until(is_shown, f"saltctl to show {text!r}", 30)

    def type(self, line: str) -> None:
        os.write(self.descriptor, f"{line}\n".encode())


@dataclass
class Saltctl:
    """It sees nothing of our own environment, such as a proxy or a saved login."""

    home: Path
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def environment(self) -> dict[str, str]:
        path = f"{saltctl_binary().parent}:/usr/bin:/bin"
        return {"HOME": str(self.home), "PATH": path, "TERM": "xterm", **self.variables}

    @contextmanager
    def start(self, line: str) -> Iterator[subprocess.Popen[str]]:
        """`line` is a whole command, for a shell."""
        with subprocess.Popen(
            ["sh", "-c", f"exec {line}"],
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, line: str, status: int = 0, stdin: str = "") -> str:
        """What it prints, once it has exited with this status."""
        with self.start(line) as process:
            return ended(process, status, stdin)

    @contextmanager
    def on_terminal(self, line: str) -> Iterator[Terminal]:
        ours, theirs = pty.openpty()
        command = ["sh", "-c", f"stty cols 120 rows 40; exec {line}"]
        process = subprocess.Popen(
            command, env=self.environment, stdin=theirs, stdout=theirs, stderr=theirs
        )
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            process.wait()
            os.close(ours)
            os.close(theirs)


def ended(process: subprocess.Popen[str], status: int, stdin: str = "") -> str:
    printed, _ = process.communicate(stdin, timeout=90)
    assert process.returncode == status, printed
    return printed


def with_token(home: Path, url: str, token: str) -> Saltctl:
    return Saltctl(home, {"SALTGATE_URL": url, "SALTGATE_TOKEN": token})
