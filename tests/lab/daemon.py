"""A program that runs in a sandbox until it is stopped, with its output in a log file."""

import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import psutil

from lab.sandbox import Command, Sandbox
from lab.waiting import LabError, wait_until

OWN_PID_NAMESPACE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Daemon:
    def __init__(
        self,
        sandbox: Sandbox,
        name: str,
        command: Command,
        *,
        user: str = "root",
        pid1: bool = False,
    ) -> None:
        self.sandbox = sandbox
        self.name = name
        self.command = list(command)
        self.user = user
        self.pid1 = pid1
        self.environment = dict(sandbox.environment)
        self.log_file = sandbox.folder / f"{name}.log"
        self._log_start = 0
        self._launcher: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def launch(self) -> Self:
        """Starts the program without waiting for it, so that several can start together."""
        if self.is_running:
            raise LabError(f"{self.name} is running already")
        command = [*OWN_PID_NAMESPACE, *self.command] if self.pid1 else self.command
        with self.log_file.open("ab") as log:
            self._log_start = log.tell()
            self._launcher = subprocess.Popen(
                self.sandbox.inside(command, self.user),
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def is_ready(self) -> bool:
        """Whether the program has begun to serve. Each kind of daemon has its own sign."""
        return self.is_running

    def wait_ready(self) -> Self:
        self.wait_until(self.is_ready, "to be ready")
        return self

    def wait_until(self, condition: Callable[[], bool], what: str, seconds: float = 120) -> None:
        """Gives up at once if the program exits, and shows its log."""
        try:
            wait_until(lambda: not self.is_running or condition(), f"{self.name} {what}", seconds)
        except LabError as error:
            raise LabError(f"{error}; its log ends:\n{self.log()[-4000:]}") from None
        if not self.is_running:
            raise LabError(f"{self.name} exited; its log ends:\n{self.log()[-4000:]}")

    def start(self) -> Self:
        return self.launch().wait_ready()

    def stop(self, seconds: float = 30) -> int:
        """Sends SIGTERM and returns the exit status."""
        self.process.terminate()
        return self.wait_exit(seconds)

    def wait_exit(self, seconds: float = 30) -> int:
        assert self._launcher
        return self._launcher.wait(seconds)

    def kill(self) -> None:
        """Sends SIGKILL to the program's process group, if it runs."""
        with suppress(LabError, psutil.NoSuchProcess, ProcessLookupError):
            family = self.family()
            self._signal_group(signal.SIGKILL)
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.wait_exit()
            wait_until(lambda: not any(map(_is_alive, family)), f"{self.name} to die")

    def restart(self) -> Self:
        self.stop()
        return self.start()

    def freeze(self) -> None:
        """Stops the program with its connections left open, as a hung machine does."""
        self._signal_group(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_group(signal.SIGCONT)

    @property
    def is_running(self) -> bool:
        return self._launcher is not None and self._launcher.poll() is None

    @property
    def process(self) -> psutil.Process:
        """The program's main process, as the host numbers it."""
        if not (self._launcher and self.is_running):
            raise LabError(f"{self.name} is not running")
        process = psutil.Process(self._launcher.pid)
        for _ in range(2 if self.pid1 else 1):
            process = wait_until(process.children, f"the process of {self.name}", 5)[0]
        return process

    def family(self) -> list[psutil.Process]:
        """The main process and all its descendants."""
        main = self.process
        return [main, *main.children(recursive=True)]

    def zombies(self) -> list[psutil.Process]:
        return list(filter(_is_zombie, self.family()))

    def log(self) -> str:
        """What the program has written since it was last started."""
        return self.log_file.read_bytes()[self._log_start :].decode(errors="replace")

    def _signal_group(self, number: signal.Signals) -> None:
        os.killpg(os.getpgid(self.process.pid), number)


def _is_zombie(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _is_alive(process: psutil.Process) -> bool:
    return process.is_running() and not _is_zombie(process)
