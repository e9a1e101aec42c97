"""A job cache that holds a fixed number of jobs."""

import shutil
from pathlib import Path

from lab import Lab, wait_until

# Salt's own client publishes them, and the minions answer, so the files are the real ones.
PUBLISH = """
import sys, salt.client
client = salt.client.LocalClient(mopts=opts)
for number in range(int(sys.argv[1])):
    # Waiting for every tenth keeps the minions from falling far behind.
    publish = client.cmd if number % 10 == 9 else client.cmd_async
    publish("*", "test.echo", [f"job {number}"])
"""


class FixedJobCache:
    def __init__(self, lab: Lab, size: int) -> None:
        self._master = lab.master
        lab.master.python(PUBLISH, str(size), seconds=600)
        returns = size * len(lab.minions)
        cache = lab.master.cache_dir
        wait_until(lambda: len(list(cache.glob("jobs/*/*/*/return.p"))) >= returns, "every return")
        self._kept = set(sorted(self._folders())[:size])

    def trim(self) -> None:
        """Removes the jobs added since. Each runner call through salt-api adds one."""
        for folder in self._folders() - self._kept:
            shutil.rmtree(folder)

    def _folders(self) -> set[Path]:
        return set(self._master.cache_dir.glob("jobs/*/*"))
