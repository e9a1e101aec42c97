"""The history outlasts Salt's job cache, and is cut by age and by size."""

import json
import secrets
import time
from datetime import UTC, datetime

import pytest

from lab import Api, crowd, refusal, results, wait_until
from lab.settings import FULL_RIGHTS

EXPIRE_ALL = """
import salt.loader
salt.loader.returners({**opts, "keep_jobs_seconds": 0.001}, {})["local_cache.clean_old_jobs"]()
"""


@pytest.fixture(scope="module")
def lab(rough_lab):
    return rough_lab


@pytest.fixture
def restart(lab, new_gateway, mark):
    """Replaces the gateway with one that has these settings. Each sweeps as it starts."""
    running = []

    def restart(**settings):
        if running:
            running.pop().stop()
        running.append(new_gateway({"saltgate": {"state_dir": lab.folder / mark, **settings}}))
        return Api(running[0].start().login())

    return restart


def jids(api):
    return [job["jid"] for job in api.items("/jobs", limit=1000)]


def test_the_history_outlasts_the_job_cache(lab, restart, mark):
    job = restart().run("web*", "test.echo", mark)
    lab.master.python(EXPIRE_ALL)
    assert job["jid"] not in lab.master.cached_jobs()
    api = restart()
    assert api.job(job["jid"]) == job
    assert results(job, "return") == {"web1": mark, "web2": mark}
    assert job["jid"] in jids(api)


def test_old_jobs_go_and_running_ones_stay(lab, restart, mark, release_file):
    api = restart()
    running = api.start("web1", "lab.hold", mark, str(release_file))["jid"]
    call = {"target": "web2", "function": "test.ping", "batch_size": 1, "wait_seconds": 50}
    rollout = api.post("/rollouts", call)
    ended = time.monotonic()
    assert results(rollout, "jid")["web2"] in jids(restart(history_seconds=3600))

    wait_until(lambda: time.monotonic() > ended + 1, "the job to be a second old")
    api = restart(history_seconds=1)
    wait_until(lambda: jids(api) == [running] and not api.items("/rollouts"), "the sweep")
    assert refusal(api.get, f"/rollouts/{rollout['id']}").status == 404


def test_past_its_size_the_oldest_jobs_go_and_are_not_fetched_again(lab, restart):
    api = restart()
    made = [api.call("runner", "test.arg", secrets.token_hex(7000))["jid"] for _ in range(80)]
    api = restart(history_megabytes=1)
    wait_until(lambda: made[25] not in jids(api), "the sweep")

    # With room again. The job gives the catch-up its time.
    api = restart()
    api.run("web1", "test.ping")
    kept = [jid for jid in reversed(jids(api)) if jid in made]
    assert 10 <= len(kept) < 55
    assert kept == made[-len(kept) :]
    assert made[0] in lab.master.cached_jobs()


def test_a_return_is_kept_though_its_minions_key_has_gone_since(lab, restart, mark):
    jid = crowd.add_job(lab.master, datetime.now(UTC), "test.ping", {mark: (True, 0)})
    assert results(restart().job(jid)) == {mark: "succeeded"}


@pytest.mark.parametrize("job_cache", [True, False])
def test_what_minions_answer_is_stored_only_where_salt_stores_it(lab, new_gateway, mark, job_cache):
    secret, state = f"secret-{mark}", lab.folder / mark
    steps = {"fire": {"test.fail_with_changes": [{"comment": secret}, {"fire_event": True}]}}
    steps["progress"] = {"test.succeed_with_changes": [{"comment": secret}]}
    (lab.file_root / f"{mark}.sls").write_text(json.dumps(steps))
    gateway = new_gateway({"job_cache": job_cache, "saltgate": {"state_dir": state}}).start()
    api = Api(gateway.login())
    with api.sse() as stream:
        job = api.run("web1", "state.sls", mark, kwargs={"state_events": True})
        stream.until(f"salt/job/{job['jid']}/sub/web1/error/state.sls")
        # The return, the failure twice, the state's own event, and the progress.
        assert sum(secret in str(event) for event in stream.seen) == 5
        # States that run on a master fire their result without a minion's wrapping.
        bare = f"salt/state_result/{job['jid']}/master/bare"
        lab.master.fire_event(bare, {"ret": {"comment": secret, "__run_num__": 0}})
        stream.until(bare)
    assert secret in str(job)
    gateway.stop()
    assert any(secret.encode() in file.read_bytes() for file in state.iterdir()) == job_cache


def test_a_long_jobs_end_reaches_those_who_could_have_run_it(lab, new_gateway, mark, release_file):
    users = {"labadmin": FULL_RIGHTS, "labops": [{"web*": ["lab.*"]}]}
    gateway = new_gateway({"external_auth": {"pam": users}}).start()
    api = Api(gateway.login())
    with Api(gateway.login("labops")).sse() as stream:
        jid = api.start("web1", "lab.hold", mark, str(release_file))["jid"]
        stream.until(f"salt/job/{jid}/new")
        # More than the 8 MiB of calls that a gateway keeps in memory.
        for _ in range(12):
            api.run("db1", "test.arg_type", "a" * 800_000)
        release_file.touch()
        assert stream.until(f"saltgate/job/{jid}/done")["data"]["jid"] == jid
    # Or later tests' gateways would copy them.
    lab.master.expire_jobs(seconds=0)
