"""Native calls start no process, so a master that is PID 1 collects no zombies."""

from pathlib import Path

from lab import wait_until


def processes_started(daemon):
    """Changes whenever the daemon starts a process, whether that still runs or has been reaped."""

    def page_faults_of_reaped_children(process):
        return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[8]

    return {process.pid: page_faults_of_reaped_children(process) for process in daemon.family()}


def test_a_thousand_job_listings_start_no_process_where_salt_api_leaves_zombies(make_lab):
    with make_lab(minions=("web1",), master_is_pid1=True) as lab:
        master, gateway = lab.master, lab.gateway()
        admin = gateway.login()
        assert admin.local("web1", "test.ping").result == {"web1": True}
        salt_api = lab.salt_api().login()
        before = [processes_started(daemon) for daemon in (master, gateway)]

        for _ in range(1000):
            assert admin.runner("jobs.list_jobs").result

        assert [processes_started(daemon) for daemon in (master, gateway)] == before
        assert master.zombies() == gateway.zombies() == []

        assert salt_api.runner("jobs.list_jobs").result
        wait_until(lambda: len(master.zombies()) == 2, "salt-api's two zombies")
