"""Times `/healthz` from a process of its own, which the benchmark's other work cannot hold up."""

import json
import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

PAUSE = 0.02
REQUEST = b"GET /healthz HTTP/1.1\r\nHost: lab\r\nConnection: close\r\n\r\n"


@dataclass
class Health:
    """It is filled when the probe ends."""

    milliseconds: list[float] = field(default_factory=list)
    most_threads: int = 0


@contextmanager
def probing(address: str, port: int, pid: int) -> Iterator[Health]:
    command, health = [sys.executable, "-m", __name__, address, str(port), str(pid)], Health()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as probe:
        assert probe.stdout
        probe.stdout.readline()
        yield health
        output = probe.communicate()[0]
    if probe.returncode:
        raise RuntimeError("`/healthz` gave no answer, or a wrong one")
    health.milliseconds, health.most_threads = json.loads(output)


def main(address: str, port: str, pid: str) -> None:
    """Asks until its input ends."""
    times: list[float] = []
    threads = 0
    print("ready", flush=True)
    while not (times and select.select([sys.stdin], [], [], PAUSE)[0]):
        started = time.perf_counter()
        with socket.create_connection((address, int(port)), 60) as opened:
            opened.sendall(REQUEST)
            answer = opened.recv(4096)
        times.append((time.perf_counter() - started) * 1000)
        if answer[9:12] != b"200":
            sys.exit(f"/healthz gave {answer!r}")
        threads = max(threads, len(os.listdir(f"/proc/{pid}/task")))
    print(json.dumps([times, threads]))


if __name__ == "__main__":
    main(*sys.argv[1:])
