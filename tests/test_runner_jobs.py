"""Runner and wheel calls as jobs: their steps, cancelling them, and the end of a killed one."""

import json

import psutil
import pytest

from lab import Api, refusal, results, wait_until
from lab.daemon import Daemon

RUNNERS = """
import contextlib, os, time
import salt.client
import salt.client.ssh.client

def hold(release):
    open(release + ".started", "w").close()
    deadline = time.monotonic() + 120
    while not os.path.exists(release) and time.monotonic() < deadline:
        time.sleep(0.02)
    return "released"

def hold_and_fail(release):
    raise ValueError(hold(release))

def who():
    return [os.geteuid(), __opts__["user"], __user__]

def detach(release, mark):
    # Without a roster, salt-ssh stops before it looks for a host.
    with contextlib.suppress(Exception, SystemExit):
        ssh = salt.client.ssh.client.SSHClient(__opts__["conf_file"])
        ssh.cmd(mark + "*", "test.ping", roster_file=release + ".absent")
    if os.fork() == 0:
        os.setsid()
        try:
            hold(release)
            salt.client.get_local_client(__opts__["conf_file"]).cmd("db1", "lab.mark", [mark])
        except BaseException as error:
            with open(release + ".tried", "w") as file:
                file.write(repr(error))
        finally:
            os._exit(0)
    time.sleep(120)
"""


@pytest.fixture(scope="module")
def settings(lab):
    folder = lab.folder / "step-runners"
    folder.mkdir(exist_ok=True)
    (folder / "own.py").write_text(RUNNERS)
    return {"runner_dirs": [folder]}


@pytest.fixture(scope="module")
def pool(lab, settings):
    with lab.new_gateway(settings) as gateway:
        yield Api(gateway.start().login())


def step(function, **fields):
    return {function: [{name: value} for name, value in fields.items()]}


def start(api, function, *args, **kwargs):
    call = {"kind": "runner", "function": function, "args": args, "kwargs": kwargs}
    return api.post("/jobs", call)["jid"]


def only_result(job):
    (result,) = job["results"]
    return result


def jobs_with(api, word, function, count=1):
    """The newest jobs of a function that have this word in their arguments, once all are there."""

    def find():
        jobs = api.get("/jobs", function=function)["items"]
        found = [job for job in jobs if str(word) in str((job["args"], job["kwargs"]))]
        return found if len(found) >= count else None

    return wait_until(find, f"{count} jobs of {function} with {word}")


def assert_lost(api, jid, evidence):
    result = only_result(api.finished(jid))
    assert result["outcome"] == "lost", result
    assert evidence in result["reason"], result


def assert_cancelled(job):
    result = only_result(job)
    assert result["outcome"] == "failed", result
    assert result["return"].startswith("Cancelled by labadmin: "), result
    assert result["reason"] == result["return"]
    assert "Traceback" not in str(job)


@pytest.mark.smoke
def test_steps_on_the_master_run_as_its_account_under_the_callers_name(lab, pool, write_sls, mark):
    inner = write_sls("inner", deep=step("salt.runner", name="test.arg", arg=[f"{mark}deep"]))
    parallel = {side: [{"name": "test.arg"}, {"kwarg": {"word": mark + side}}] for side in "ab"}
    outer = write_sls(
        "outer",
        who=step("salt.runner", name="own.who"),
        keys=step("salt.wheel", name="key.finger", match=mark),
        secret=step("salt.wheel", name="key.gen", id_=mark),
        parallel=step("salt.parallel_runners", runners=parallel),
        nested=step("salt.runner", name="state.orchestrate", mods=inner),
        module=step("module.run", **{"saltutil.runner": ["test.arg", {"arg": [f"{mark}mod"]}]}),
    )
    job = pool.call("runner", "state.orchestrate", outer)
    states = only_result(job)["return"]["data"]["lab-master"]
    steps = {state["__id__"]: state for state in states.values()}
    assert len(steps) == 6
    assert [state["comment"] for state in steps.values() if not state["result"]] == []
    assert steps["who"]["changes"]["return"] == [0, "root", "labadmin"]
    assert steps["secret"]["changes"]["return"] == "<redacted>"
    calls = [job, *jobs_with(pool, mark, "test.arg", 4), *jobs_with(pool, mark, "key.finger")]
    cached = lab.master.cached_jobs()
    assert {(call["user"], cached[call["jid"]]["user"]) for call in calls} == {("labadmin",) * 2}


def test_such_a_step_works_on_a_tornado_port_and_through_the_master(
    lab, new_gateway, write_sls, mark
):
    sls = write_sls("", step=step("salt.runner", name="test.arg", arg=[mark]))
    gateway = new_gateway({"saltgate": {"python_runners": "master"}})
    tornado = {"port": gateway.port, "address": gateway.address, "disable_ssl": True}
    gateway.configure({"rest_cherrypy": None, "rest_tornado": tornado})
    client = gateway.start().login()
    record = client.runner("state.orchestrate", mods=sls, full_return=True).result["data"]
    assert (record["return"]["retcode"], record["user"]) == (0, "pam:labadmin"), record
    job = Api(client).finished(record["jid"])
    assert (job["user"], job["eauth"]) == ("labadmin", "pam")


@pytest.mark.smoke
def test_an_orchestration_is_cancelled_with_its_own_children_and_no_others(
    lab, pool, write_sls, mark, release_file, minions_that_ran
):
    hold = [mark, str(release_file)]
    last = step("salt.function", name="lab.mark", tgt="db1", arg=["{{ pillar.last }}"])
    held = write_sls("held", held=step("module.run", **{"lab.hold": hold}))
    sls = write_sls(
        "",
        state=step("salt.state", sls=held, tgt="db1", concurrent=True, parallel=True),
        batch=step("salt.function", name="lab.hold", tgt="web1", arg=hold, batch=1, parallel=True),
        nested=step("salt.runner", name="own.hold", release=str(release_file)),
        last=last,
    )
    doomed, spared = (
        start(pool, "state.orchestrate", sls, pillar={"last": f"{mark}{name}"})
        for name in ("doomed", "spared")
    )
    busy = [lab.minions["db1"], lab.minions["web1"]]
    wait_until(lambda: all(minion.runs(mark) == 2 for minion in busy), "the steps to begin")
    children = [
        job["jid"] for name in ("state.sls", "lab.hold") for job in jobs_with(pool, mark, name, 2)
    ]
    nested = [job["jid"] for job in jobs_with(pool, mark, "own.hold", 2)]
    pool.cancel(doomed)
    assert_cancelled(job := pool.finished(doomed))
    killed = [jid for jid in children if jid in only_result(job)["return"]]
    assert len(killed) == 2
    assert "salt-ssh" not in only_result(job)["return"]
    for jid in killed:
        assert "Cancelled by labadmin" in only_result(pool.finished(jid))["reason"]
    release_file.touch()
    assert pool.finished(spared)["counts"] == {"succeeded": 1}
    for jid in set(children) - set(killed):
        assert pool.finished(jid)["counts"] == {"succeeded": 1}
    cut_short, whole = sorted(map(pool.finished, nested), key=lambda job: list(job["counts"]))
    assert_cancelled(cut_short)
    assert whole["counts"] == {"succeeded": 1}
    assert minions_that_ran(f"{mark}spared") == {"db1"}
    assert minions_that_ran(f"{mark}doomed") == set()


def test_a_fork_that_escapes_a_cancel_publishes_nothing(pool, mark, release_file, minions_that_ran):
    jid = start(pool, "own.detach", str(release_file), mark)
    wait_until(release_file.with_suffix(".started").exists, "the fork to begin")
    pool.cancel(jid)
    assert_cancelled(job := pool.finished(jid))
    assert "still runs" in only_result(job)["return"]
    assert "Its salt-ssh runs may go on." in only_result(job)["return"]
    release_file.touch()
    tried = release_file.with_suffix(".tried")
    refused = wait_until(lambda: tried.exists() and tried.read_text(), "the fork to be refused")
    assert f"job {jid} has been ended" in refused
    assert minions_that_ran(mark) == set()


def test_a_native_runner_is_cancelled_with_its_job(lab, api, mark, release_file, in_background):
    assert_cancelled(api.cancel(start(api, "test.sleep", 600)))
    fields = {"arg": ["db1", "lab.hold"], "kwarg": {"arg": [mark, str(release_file)]}}
    waiting = in_background(api.client.runner, "salt.execute", **fields)
    wait_until(lambda: lab.minions["db1"].has_mark(mark), "the job to begin")
    (runner,), (child,) = jobs_with(api, mark, "salt.execute"), jobs_with(api, mark, "lab.hold")
    assert_cancelled(api.cancel(runner["jid"]))
    assert "Cancelled by labadmin" in waiting.result().error(502)
    assert "Cancelled by labadmin" in only_result(api.finished(child["jid"]))["reason"]
    assert refusal(api.cancel, runner["jid"]).status == 409


def test_a_call_is_lost_once_its_process_has_gone_and_never_before(
    lab, api, new_gateway, settings, release_file
):
    gateway = new_gateway(settings | {"runner_returns": False}).start()
    own = Api(gateway.login())
    through_master = new_gateway({"saltgate": {"python_runners": "master"}}).start()

    def salt_run(*words):
        command = ["salt-run", "-c", lab.master.config_dir, *words]
        return Daemon(lab.sandbox, "salt-run", command).launch()

    def kill_titled(jid):
        titled = [it for it in psutil.process_iter(["cmdline"]) if f"jid={jid}" in str(it.info)]
        assert titled
        for process in titled:
            process.kill()

    # Durations that no other test uses, by which the jobs are found.
    with salt_run("test.sleep", "611") as first, salt_run("--async", "test.sleep", "612"):
        forked = start(Api(through_master.login()), "salt.cmd", "test.sleep", 613)
        in_worker = start(own, "own.hold", str(release_file))
        in_gateway = start(own, "test.sleep", 600)
        (early,) = (job["jid"] for job in jobs_with(own, 611, "test.sleep"))
        with salt_run("test.sleep", "611") as second:
            late = jobs_with(own, 611, "test.sleep", 2)[0]["jid"]
            (detached,) = (job["jid"] for job in jobs_with(own, 612, "test.sleep"))
            jobs_with(own, 613, "salt.cmd")
            wait_until(release_file.with_suffix(".started").exists, "the worker to begin")
            gateway.process.kill()
            gateway.wait_exit()
            second.kill()
        own = Api(gateway.start().login())
        kill_titled(detached)
        kill_titled(forked)
        # The second has been on the bus throughout, and started none of these.
        for onlooker in (own, api):
            assert_lost(onlooker, in_gateway, "lock is free")
            for jid in (late, detached, forked):
                assert_lost(onlooker, jid, "has ended")
            for jid in (early, in_worker):
                assert onlooker.job(jid)["counts"] == {"running": 1}
        first.kill()
    release_file.touch()
    assert results(own.finished(in_worker), "return") == {"lab-master": "released"}
    assert_lost(own, early, "has ended, and no return was heard. This master stores no runner")


def test_a_killed_worker_and_a_stopped_gateway_lose_their_calls(
    lab, new_gateway, settings, release_file, mark
):
    gateway = new_gateway(settings).start()
    api = Api(gateway.login())
    in_gateway = start(api, "test.sleep", 600)
    in_worker = start(api, "own.hold", str(release_file))
    wait_until(release_file.with_suffix(".started").exists, "the worker to begin")
    for worker in gateway.process.children():
        worker.kill()
    assert_lost(api, in_worker, "Python worker ended")
    # What a gateway leaves that stops before it has stored the cancel of a runner's job.
    child = api.start("db1", "lab.hold", mark, str(release_file))["jid"]
    wait_until(lambda: lab.minions["db1"].has_mark(mark), "the job to begin")
    lock_file = lab.master.cache_dir / "saltgate_calls" / in_gateway
    lock_file.write_text(f'job {child}\ncancelled "ann"\n')
    api = Api(gateway.restart().login())
    assert_lost(api, in_gateway, "lock is free")
    assert_lost(api, child, "Cancelled by ann")
    wait_until(lambda: "settled" in lock_file.read_text(), "the cancel to be settled")


def test_a_call_whose_process_is_unknown_says_so_and_stays_running(lab, api, mark):
    jid = api.call("runner", "test.arg")["jid"] + "_1"
    record = {"fun": "runner.test.sleep", "jid": jid, "user": "root", "fun_args": [mark]}
    lab.master.fire_event(f"salt/run/{jid}/new", record)
    jobs_with(api, mark, "test.sleep")
    wait_until(lambda: "finds no process" in only_result(api.job(jid))["reason"], "the first look")
    assert api.job(jid)["counts"] == {"running": 1}
    lab.master.fire_event(f"salt/run/{jid}/ret", record | {"return": True})
    assert api.finished(jid)["counts"] == {"succeeded": 1}


@pytest.fixture(scope="module")
def own_lab(make_lab):
    """Its master has a reactor, and its minion sends returns that are too large for the bus."""
    lab = make_lab(minions=("web1",), minion_settings={"max_event_size": 8 << 20})
    reaction = lab.folder / "reaction.sls"
    reaction.write_text(json.dumps({"it": step("runner.test.sleep", args=[{"s_time": 600}])}))
    (runners := lab.folder / "step-runners").mkdir()
    (runners / "own.py").write_text(RUNNERS)
    lab.master.configure({"reactor": [{"go": [reaction]}], "runner_dirs": [runners]})
    with lab:
        yield lab


@pytest.fixture
def without_job_cache(own_lab):
    """Two gateways. A worker goes by its gateway's copy of the config, and so stores nothing."""
    settings = {"job_cache": False}
    with own_lab.new_gateway(settings) as first, own_lab.new_gateway(settings) as second:
        yield first.start(), second.start()


def test_without_stored_results_a_reactors_runner_is_lost_and_a_workers_is_not(
    own_lab, without_job_cache, mark
):
    onlooker, gateway = without_job_cache
    api, away = Api(onlooker.login()), Api(gateway.login())
    release = own_lab.folder / mark
    held = {"held": step("salt.runner", name="own.hold", release=str(release))}
    (own_lab.file_root / f"{mark}.sls").write_text(json.dumps(held))

    def has_reacted():
        api.client.runner("event.send", tag="go", data={})
        return api.get("/jobs", function="test.sleep")["items"]

    jid = wait_until(has_reacted, "the reactor to run it")[0]["jid"]
    # The reason changes once the gateway has looked, and a daemon's life proves nothing.
    wait_until(lambda: "nothing shows" in only_result(api.job(jid))["reason"], "the first look")
    # Unlike `cmdline()`, this does not raise for a process that has just ended.
    family = {it.pid for it in own_lab.master.family()}
    (reactor,) = (
        it
        for it in psutil.process_iter(["cmdline"])
        if it.pid in family and "reactor" in str(it.info)
    )
    reactor.kill()
    failing = start(away, "own.hold_and_fail", str(release))
    outcomes = {failing: "failed", start(away, "state.orchestrate", mark): "succeeded"}
    outcomes[jobs_with(away, mark, "own.hold")[0]["jid"]] = "succeeded"
    jobs_with(api, mark, "own.hold_and_fail")
    gateway.process.kill()
    gateway.wait_exit()
    release.touch()
    for call, outcome in outcomes.items():
        assert api.finished(call)["counts"] == {outcome: 1}
    away = Api(gateway.start().login())
    for call, outcome in outcomes.items():
        result = only_result(away.finished(call))
        assert (result["outcome"], result["return"]) == (outcome, None), result
        assert "not listening" in result["reason"]
    assert_lost(api, jid, "has ended, and no return was heard. This master stores no runner")


def test_a_minions_return_that_the_bus_cut_is_whole(own_lab):
    def is_whole(job):
        result = only_result(job)
        return (len(result["return"]), result["truncated"]) == (2_000_000, False)

    gateway = own_lab.new_gateway().start()
    with gateway:
        api = Api(gateway.login())
        job = api.run("web1", "lab.lines", 2)
        assert is_whole(job)
        assert is_whole(Api(gateway.restart().login()).job(job["jid"]))
