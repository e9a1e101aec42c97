"""A gateway whose clock is wrong, or jumps. The host's clock stays as it is."""

import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from lab import Api, results, wait_until
from lab.clock import Clock


@pytest.fixture(scope="module")
def lab(make_lab):
    """Not the shared one, where a job from the future would be the newest for every later test."""
    with make_lab(minions=("web1", "web2")) as lab:
        yield lab


@pytest.mark.parametrize("hours", [-6, 6])
def test_a_clock_that_jumps_and_is_set_right(lab, new_gateway, mark, release_file, hours):
    gateway = new_gateway()
    clock = Clock(gateway)

    def job_with_the_clock_off_by(hours):
        clock.advance(round(time.time() + hours * 3600 - clock.now()))
        job = api.run("web1", "test.ping")
        assert job["counts"] == {"succeeded": 1}
        assert job["jid"] in api.client.runner("jobs.list_jobs").result
        started = datetime.strptime(job["jid"], "%Y%m%d%H%M%S%f").replace(tzinfo=UTC)
        assert round((started - datetime.now(UTC)) / timedelta(hours=1)) == hours
        return job["jid"]

    api = Api(gateway.start().login())
    with api.sse() as stream:
        held = api.start("web2", "lab.hold", mark, str(release_file))["jid"]
        wrong = job_with_the_clock_off_by(hours)
        assert api.job(held)["state"] == "running"
        right = job_with_the_clock_off_by(0)
        release_file.touch()
        assert results(api.finished(held), "return") == {"web2": mark}
        for jid in (wrong, right, held):
            stream.until(f"saltgate/job/{jid}/done")
    assert "saltgate/gap" not in stream.tags


def test_a_wrong_clock_removes_nothing_and_stalls_no_rollout(lab, new_gateway, mark):
    state_dir = lab.folder / mark
    gateway, years = new_gateway({"saltgate": {"state_dir": state_dir}}), 2 * 365 * 86_400
    clock = Clock(gateway)
    api = Api(gateway.start().login())
    key = api.post("/api-keys", {"name": "ci"})["token"]
    job = api.run("web1", "test.ping")
    records = api.items("/audit", jid=job["jid"])
    assert records
    gateway.stop()

    # A start sweeps, and logs this once it has swept the database.
    clock.advance(years)
    gateway.start()
    wait_until(lambda: "the clock differs" in gateway.log(), "the sweep")
    api = Api(gateway.login())
    plan = {"target": "web*", "function": "test.ping", "batch_size": 1, "batch_wait_seconds": 2}
    rollout = f"/rollouts/{api.post('/rollouts', plan)['id']}"
    with closing(sqlite3.connect(state_dir / "saltgate.db")) as database:
        is_pausing = "SELECT 1 FROM rollouts WHERE next_batch_at > 0"
        wait_until(lambda: database.execute(is_pausing).fetchall(), "the first batch")
    clock.advance(-years)
    wait_until(lambda: api.get(rollout)["state"] == "done", "the second batch")
    assert "the clock has jumped" in gateway.log()
    assert Api(gateway.anonymous.using(key)).job(job["jid"]) == job
    assert api.items("/audit", jid=job["jid"])[-len(records) :] == records
