"""Native calls start no process, so a master that is PID 1 collects no zombies."""

import os
from contextlib import suppress
from pathlib import Path

from lab import wait_until
from lab.environment import FULL_SIZE


def processes_started(daemon):
    """Changes whenever the daemon starts a process, whether that still runs or has been reaped."""

    def page_faults_of_reaped_children(process):
        return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[8]

    return {process.pid: page_faults_of_reaped_children(process) for process in daemon.family()}


def test_job_listings_start_no_process_where_salt_api_leaves_zombies(spare_lab):
    master = spare_lab.master
    with spare_lab.new_gateway() as gateway, spare_lab.new_salt_api() as salt_api:
        admin, theirs = gateway.start().login(), salt_api.start().login()
        assert admin.local("web1", "test.ping").result == {"web1": True}
        before = [processes_started(daemon) for daemon in (master, gateway)]
        zombies = master.zombies()

        for _ in range(1000 if FULL_SIZE else 100):
            assert admin.runner("jobs.list_jobs").result

        assert [processes_started(daemon) for daemon in (master, gateway)] == before
        assert (master.zombies(), gateway.zombies()) == (zombies, [])

        assert theirs.runner("jobs.list_jobs").result
        wait_until(lambda: len(master.zombies()) == len(zombies) + 2, "salt-api's two zombies")


def test_no_child_can_inherit_a_descriptor_of_the_gateway(admin, gateway):
    assert admin.local("web1", "test.ping").result == {"web1": True}
    flags = {}
    for info in Path(f"/proc/{gateway.process.pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):
            flags[int(info.name)] = int(info.read_text().split()[3], 8)
    assert sorted(number for number, flag in flags.items() if not flag & os.O_CLOEXEC) == [0, 1, 2]
