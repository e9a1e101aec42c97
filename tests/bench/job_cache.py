"""A job cache that holds a fixed set of jobs."""

import shutil
from pathlib import Path

from bench.timing import wait_until_idle
from lab import Lab, wait_until

# Salt's own client publishes them, and the minions answer, so the files are the real ones.
PUBLISH = """
import sys, salt.client
client = salt.client.LocalClient(mopts=opts)
for number in range(int(sys.argv[1])):
    # Waiting for every tenth keeps the minions from falling far behind.
    publish = client.cmd if number % 10 == 9 else client.cmd_async
    publish("*", "test.echo", [f"job {number}"], timeout=120)
"""


def empty_job_cache(lab: Lab) -> None:
    wait_until_idle(lab)
    for folder in _folders(lab):
        shutil.rmtree(folder)


def run_jobs(lab: Lab, count: int) -> None:
    """Leaves these jobs in the cache, and no other."""
    empty_job_cache(lab)
    lab.master.python(PUBLISH, str(count), seconds=600)
    returns, cache = count * len(lab.minions), lab.master.cache_dir
    wait_until(lambda: len(list(cache.glob("jobs/*/*/*/return.p"))) >= returns, "every return")


class FixedJobCache:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._kept = _folders(lab)
        self.loads = lab.master.cached_jobs()

    def settle(self) -> None:
        """Removes the jobs added since, and waits for quiet. Each call to salt-api adds one."""
        wait_until_idle(self._lab)
        if added := _folders(self._lab) - self._kept:
            for folder in added:
                shutil.rmtree(folder)
            wait_until_idle(self._lab)


def _folders(lab: Lab) -> set[Path]:
    return set(lab.master.cache_dir.glob("jobs/*/*"))
