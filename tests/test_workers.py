"""Runners that need Python, in the resident workers and on the master."""

import re
from pathlib import Path

import psutil
import pytest

from lab import Api, results, wait_until
from lab.environment import FULL_SIZE

SERVED_BY = "X-Saltgate-Served-By"
RUNNERS = """
import os, pathlib, signal, time
import salt.client

SEEN = []

def pid():
    return os.getpid()

def hold(release):
    with open(release + ".started", "a") as proof:
        proof.write("x")
    deadline = time.monotonic() + 120
    while not os.path.exists(release) and time.monotonic() < deadline:
        time.sleep(0.02)
    return "released"

def publish_and_hold(mark, release):
    client = salt.client.get_local_client(__opts__["conf_file"])
    jid = client.cmd_async("db1", "lab.hold", [mark, release])
    pathlib.Path(release + ".jid").write_text(jid)
    hold(release)

def crash(proof):
    with open(proof, "a") as file:
        file.write("x")
    os.kill(os.getpid(), signal.SIGKILL)

def fail():
    __context__["retcode"] = 1
    raise ValueError("as asked")

def remember(word):
    before = [list(SEEN), __context__.get("word"), __opts__.get("word"), os.environ.get("WORD")]
    SEEN.append(word)
    __context__["word"] = __opts__["word"] = os.environ["WORD"] = word
    return {"before": before, "user": __user__, "pid": os.getpid()}
"""


@pytest.fixture(scope="module")
def runner_dir(lab):
    folder = lab.folder / "site-runners"
    folder.mkdir()
    (folder / "own.py").write_text(RUNNERS)
    return folder


@pytest.fixture(scope="module")
def settings(runner_dir):
    users = {"labadmin": [".*", "@runner", "@wheel"], "labops": ["@own"]}
    return {"runner_dirs": [runner_dir], "external_auth": {"pam": users}}


@pytest.fixture(scope="module")
def pool(lab, settings):
    with lab.new_gateway(settings) as gateway:
        yield gateway.start()


def wait_for_start(release_file):
    wait_until(release_file.with_suffix(".started").exists, "the runner to start")


def workers(gateway):
    return gateway.process.children()


@pytest.mark.smoke
def test_one_worker_serves_call_after_call_and_keeps_nothing_of_the_last(pool):
    admin, other = pool.login(), pool.login("labops")
    first = admin.runner("own.remember", word="secret")
    assert first.headers[SERVED_BY] == "worker"
    failed = admin.runner("own.fail", full_return=True).result["data"]
    assert (failed["success"], "ValueError: as asked" in failed["return"]) == (False, True)
    second = other.runner("own.remember", word="other", full_return=True).result["data"]
    assert second["success"] is True
    clean = [[], None, None, None]
    assert second["return"] == {"before": clean, "user": "labops", "pid": first.result["pid"]}


def test_a_crash_costs_one_call_which_is_not_tried_again(lab, pool, mark):
    admin = pool.login()
    with admin.events() as stream:
        crashed = admin.runner("own.crash", proof=str(lab.folder / mark))
        assert "worker ended" in crashed.error(502)
        assert stream.until(f"salt/run/{crashed.json['jid']}/ret")["data"]["success"] is False
    assert admin.runner("own.pid").result > 0
    assert (lab.folder / mark).read_text() == "x"
    assert pool.zombies() == []


def test_a_slow_call_holds_up_nobody_and_outlives_its_timeout(pool, release_file):
    admin = pool.login()
    assert admin.runner("own.pid").result > 0
    slow = admin.runner("own.hold", release=str(release_file), timeout=0.5)
    assert slow.error(504)
    wait_for_start(release_file)
    assert admin.runner("own.pid").result > 0
    with admin.events() as stream:
        release_file.touch()
        assert stream.until(f"salt/run/{slow.json['jid']}/ret")["data"]["return"] == "released"


def test_a_runner_synced_a_moment_ago_is_found(lab, admin, mark):
    source = lab.file_root / f"_runners/{mark}.py"
    source.parent.mkdir(exist_ok=True)
    assert admin.runner("saltutil.sync_runners").result == []
    assert mark in admin.runner(f"{mark}.say").error(400)
    for code, result in [("def say(): return 1", 1), ("def say(word): return word", "new")]:
        source.write_text(code)
        assert admin.runner("saltutil.sync_runners").result == [f"runners.{mark}"]
        assert admin.runner(f"{mark}.say", word="new").result == result
    source.unlink()
    assert admin.runner("saltutil.sync_runners").status == 200
    assert mark in admin.runner(f"{mark}.say").error(400)


@pytest.mark.smoke
def test_an_orchestration_reaches_minions(lab, admin, minions_that_ran, mark):
    step = {"salt.function": [{"name": "lab.mark"}, {"tgt": "db1"}, {"arg": ["{{ pillar.word }}"]}]}
    (lab.file_root / f"{mark}.sls").write_text(str({"step": step}))
    result = admin.runner("state.orchestrate", mods=mark, pillar={"word": mark}).result
    (lab.file_root / f"{mark}.sls").unlink()
    assert result["retcode"] == 0, result
    assert minions_that_ran(mark) == {"db1"}


def test_a_full_pool_queues_and_then_answers_503(
    new_gateway, settings, in_background, release_file
):
    changes = settings | {"rest_timeout": 4, "saltgate": {"max_workers": 1}}
    admin = new_gateway(changes).start().login()
    assert admin.call("runner_async", "own.hold", release=str(release_file)).result["jid"]
    wait_for_start(release_file)
    assert "busy" in admin.runner("own.hold", release=str(release_file)).error(503)
    assert admin.runner("jobs.list_jobs").headers[SERVED_BY] == "native"
    queued = in_background(admin.runner, "own.pid")
    wait_until(lambda: admin.get("/stats").json["Python Workers"]["Queue"], "the call to queue")
    release_file.touch()
    assert queued.result().result > 0
    assert release_file.with_suffix(".started").read_text() == "x"


def test_worker_time_limit_kills_a_call_and_its_jobs(new_gateway, settings, release_file, mark):
    admin = new_gateway(settings | {"saltgate": {"worker_time_limit": 3}}).start().login()
    published = release_file.with_suffix(".jid")

    def run_to_the_limit():
        answer = admin.runner("own.publish_and_hold", mark=mark, release=str(release_file))
        # On a busy machine the limit may come before the job.
        return published.exists() and published.read_text() and answer.error(502)

    told, child = wait_until(run_to_the_limit, "a call to publish"), published.read_text()
    assert "Cancelled by worker_time_limit: after the limit of 3s its process was killed" in told
    assert f"It had started these jobs, which were told to stop: {child}." in told
    assert "worker_time_limit" in results(Api(admin).finished(child), "reason")["db1"]


def test_a_busy_worker_finishes_after_sigterm(admin, new_gateway, settings, release_file):
    gateway = new_gateway(settings).start()
    jid = gateway.login().call("runner_async", "own.hold", release=str(release_file)).result["jid"]
    wait_for_start(release_file)
    left = workers(gateway)
    assert gateway.stop() == 0
    with admin.events() as stream:
        release_file.touch()
        assert stream.until(f"salt/run/{jid}/ret")["data"]["return"] == "released"
    wait_until(lambda: not any(map(psutil.Process.is_running, left)), "the workers to end")
    stored = admin.runner("jobs.lookup_jid", jid=jid).result
    assert "released" in str(stored)


@pytest.mark.parametrize("own", [{"python_runners": "master"}, {"python": "/nowhere/python"}])
def test_without_workers_the_master_runs_it_under_the_callers_name(spare_lab, own):
    with spare_lab.new_gateway({"saltgate": own}) as gateway:
        answer = gateway.start().login().runner("pillar.show_top", minion="web1", full_return=True)
        assert answer.headers[SERVED_BY] == "master"
        data = answer.result["data"]
        assert (data["return"], data["user"]) == ({"base": {"*": ["lab"]}}, "labadmin")
        assert workers(gateway) == []


def test_mixed_calls_leave_no_zombie_under_a_master_that_is_pid_1(lab, pool, in_background):
    admin = pool.login()
    assert re.search(r"NSpid:.*\t1\n", Path(f"/proc/{lab.master.process.pid}/status").read_text())
    before = lab.master.zombies()
    calls = [
        ("worker", "pillar.show_pillar", {"minion": "db1"}, "back"),
        ("native", "jobs.list_jobs_filter", {"count": 1}, "Function"),
        ("worker", "config.get", {"arg": ["id"]}, "lab-master"),
        ("native", "test.arg", {"word": "heard"}, "heard"),
    ]

    def make_calls():
        for way, function, arguments, expected in calls * (25 if FULL_SIZE else 5):
            answer = admin.runner(function, **arguments)
            assert answer.headers[SERVED_BY] == way
            assert expected in str(answer.result)

    for caller in [in_background(make_calls) for _ in range(2)]:
        caller.result()
    assert set(lab.master.zombies()) <= set(before)
    wait_until(lambda: not pool.zombies(), "the gateway to reap what has just ended", 5)
