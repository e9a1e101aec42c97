"""Starting, reading, listing and cancelling jobs on /api/v1."""

import shutil

import pytest

from lab import Api, refusal, results, wait_until

PING = {"target": "web1", "function": "test.ping"}


def jids(jobs):
    return [job["jid"] for job in jobs]


def jobs_with(lab, mark):
    """What the master itself says that it published with this argument."""
    return [jid for jid, load in lab.master.cached_jobs().items() if mark in str(load.get("arg"))]


def hold(lab, api, target, mark, release_file, **fields):
    job = api.start(target, "lab.hold", mark, str(release_file), **fields)
    wait_until(lambda: lab.minions[target].has_mark(mark), "the job to begin")
    return job


@pytest.mark.smoke
def test_a_job_answers_with_its_results(api):
    answer = api.send("POST", "/jobs", {**PING, "target": "web*", "wait_seconds": 50})
    job = answer.json
    assert (answer.status, answer.headers["Location"]) == (201, f"/api/v1/jobs/{job['jid']}")
    assert results(job, "return") == {"web1": True, "web2": True}
    assert results(job, "retcode") == {"web1": 0, "web2": 0}
    expected = {"kind": "minion", "state": "done", "user": "labadmin", "eauth": "pam"}
    expected |= {"target": "web*", "target_type": "glob", "counts": {"succeeded": 2}}
    assert job.items() >= expected.items()
    assert api.job(job["jid"]) == job


def test_values_reach_the_function_untouched(api):
    args = ["1.10", "no", "[1]", 1.5, None, {"a": ["é"]}]
    kwargs = {"text": "a=b", "number": "007"}
    job = api.run(["web1"], "test.arg_clean", *args, kwargs=kwargs)
    assert results(job, "return") == {"web1": {"args": args, "kwargs": kwargs}}
    assert (job["args"], job["kwargs"], job["target"]) == (args, kwargs, ["web1"])


def test_a_target_that_matches_nobody_is_refused(api):
    problem = refusal(api.start, "nobody*", "test.ping")
    assert (problem.status, problem.code) == (422, "no_minions")


@pytest.mark.smoke
def test_runner_and_wheel_calls_are_jobs(api):
    runner = api.call("runner", "test.arg", "1", name="no")
    assert list(results(runner, "return").values()) == [{"args": ["1"], "kwargs": {"name": "no"}}]
    assert (runner["kind"], runner["function"], runner["target"]) == ("runner", "test.arg", None)
    wheel = api.call("wheel", "key.name_match", match="web*")
    assert list(results(wheel, "return").values()) == [{"minions": ["web1", "web2"]}]
    assert (wheel["kind"], wheel["counts"]) == ("wheel", {"succeeded": 1})
    assert api.call("runner", "error.error", name="Exception")["counts"] == {"failed": 1}


def test_a_secret_result_never_becomes_a_job(api):
    assert "secret" in refusal(api.call, "wheel", "key.gen", id_="new").detail


def test_a_long_poll_ends_with_its_time_or_with_the_job(
    lab, api, mark, release_file, in_background
):
    jid = hold(lab, api, "web1", mark, release_file)["jid"]
    polling = in_background(api.job, jid, wait_seconds=300)
    assert api.job(jid, wait_seconds=0.2)["state"] == "running"
    assert not polling.done()
    release_file.touch()
    assert results(polling.result(50), "return") == {"web1": mark}


def test_results_are_paged_and_filtered(api):
    jid = api.run(["web1", "web2", "db1", "ghost"], "test.ping")["jid"]
    pages = list(api.pages(f"/jobs/{jid}", limit=3))
    assert [list(results(page)) for page in pages] == [["db1", "ghost", "web1"], ["web2"]]
    assert [page["counts"] for page in pages] == [{"succeeded": 3, "offline": 1}] * 2
    assert results(api.job(jid, outcome="offline")) == {"ghost": "offline"}


def test_the_list_is_filtered_and_paged(api, web_api):
    first, second, third = made = [
        api.run("db1", "test.ping"),
        web_api.run("web*", "test.echo", "hello"),
        api.run("web1", "test.retcode", 3),
    ]

    def listed(**query):
        return jids(api.items("/jobs", **{"since": first["started_at"], **query}))

    assert listed() == listed(limit=1) == jids(reversed(made))
    assert listed(since=second["started_at"]) == jids([third, second])
    assert listed(until=third["started_at"], limit=1) == jids([second, first])
    assert listed(function="test.echo") == listed(user="labweb") == [second["jid"]]
    assert listed(function="test.ech") == listed(function="%") == []
    assert listed(minion="web1") == jids([third, second])
    assert listed(outcome="failed") == [third["jid"]]
    assert listed(minion="web1", outcome="succeeded") == [second["jid"]]


def test_a_limited_user_sees_what_they_could_have_run(api, web_api):
    allowed, elsewhere, other_function, runner = (
        api.run(["web1", "db1"], "test.ping"),
        api.run("db1", "test.ping"),
        api.run("web1", "pillar.items"),
        api.call("runner", "test.arg"),
    )
    seen = web_api.job(allowed["jid"])
    assert (results(seen), seen["counts"]) == ({"web1": "succeeded"}, {"succeeded": 1})
    assert "db1" not in str(seen)
    for jid in jids([elsewhere, other_function, runner]):
        assert refusal(web_api.job, jid).status == refusal(web_api.cancel, jid).status == 404
    since = allowed["started_at"]
    assert jids(web_api.items("/jobs", since=since, limit=1)) == [allowed["jid"]]
    assert web_api.items("/jobs", since=since, minion="db1") == []


def test_a_limited_user_starts_nothing_else(lab, web_api, mark):
    for problem in (
        refusal(web_api.start, "*", "test.echo", mark),
        refusal(web_api.start, "web1", "lab.mark", mark),
        refusal(web_api.call, "runner", "test.arg"),
        refusal(web_api.call, "wheel", "key.list_all"),
    ):
        assert (problem.status, problem.code) == (403, "forbidden")
    assert jobs_with(lab, mark) == []


def test_a_jid_in_the_history_cannot_be_taken_over(lab, api, web, web_api, mark):
    lab.master.salt("web1", "lab.mark", mark)
    (jid,) = jobs_with(lab, mark)
    assert api.finished(jid)["eauth"] is None
    for file in list(lab.master.cache_dir.glob("jobs/*/*/jid")):
        if file.read_text() == jid:
            shutil.rmtree(file.parent)
    assert "already in use" in web.local("web1", "test.ping", jid=jid).error(400)
    assert refusal(web_api.job, jid).status == 404


def test_an_owner_cancels_without_a_rule_for_it(lab, login_with, mark, release_file):
    owner = Api(login_with(["lab.hold"]))
    jid = hold(lab, owner, "web1", mark, release_file)["jid"]
    owner.cancel(jid)
    job = owner.finished(jid)
    assert results(job) == {"web1": "lost"}
    assert "Cancelled by labops" in job["warnings"][0]
    assert refusal(owner.cancel, jid).status == 409


def test_a_runner_in_a_worker_is_cancelled(lab, api, mark):
    started = lab.folder / mark
    command = f"touch {started}; sleep 60"
    call = {"kind": "runner", "function": "salt.cmd", "args": ["cmd.shell", command]}
    jid = api.post("/jobs", call)["jid"]
    wait_until(started.exists, "the runner to begin")
    api.cancel(jid)
    (result,) = wait_until(lambda: api.job(jid, outcome="failed")["results"], "its failure")
    assert result["return"].startswith("Cancelled by labadmin: ")


def test_seeing_a_job_is_no_right_to_cancel_it(lab, api, login_with, mark, release_file):
    onlooker = Api(login_with(["lab.hold"]))
    jid = hold(lab, api, "web1", mark, release_file)["jid"]
    assert refusal(onlooker.cancel, jid).status == 403
    release_file.touch()
    assert results(onlooker.finished(jid)) == {"web1": "succeeded"}


def test_a_cancel_on_some_minions_does_not_call_the_job_cancelled(
    lab, new_gateway, mark, release_file
):
    users = {"labadmin": [".*"], "labops": [{"web1": ["lab.hold", "saltutil.kill_job"]}]}
    gateway = new_gateway({"external_auth": {"pam": users}}).start()
    api, limited = Api(gateway.login()), Api(gateway.login("labops"))
    jid = api.start("web*", "lab.hold", mark, str(release_file))["jid"]
    wait_until(lambda: lab.minions["web1"].has_mark(mark), "the job to begin")
    limited.cancel(jid)
    wait_until(lambda: results(api.job(jid))["web1"] == "lost", "the kill")
    (warning,) = api.job(jid)["warnings"]
    assert warning.startswith("labops asked to cancel this job. 1 minion killed it")
    assert "1 minion can still run it" in warning
    release_file.touch()
    assert results(api.finished(jid)) == {"web1": "lost", "web2": "succeeded"}


def test_a_key_runs_its_job_once_however_many_send_it(lab, api, mark, in_background):
    tries = [in_background(api.start, "web1", "test.echo", mark, key=mark) for _ in range(8)]
    (jid,) = {attempt.result()["jid"] for attempt in tries}
    reordered = {"wait_seconds": 50, "args": [mark], "function": "test.echo", "target": "web1"}
    assert results(api.post("/jobs", reordered, mark), "return") == {"web1": mark}
    other = refusal(api.start, "web2", "test.echo", mark, key=mark)
    assert (other.status, other.code) == (422, "idempotency_mismatch")
    assert jobs_with(lab, mark) == [jid]


def test_a_repeat_is_marked_and_one_with_other_pillar_is_refused(api, mark):
    def send(version):
        body = {"target": "web1", "function": "test.arg", "kwargs": {"pillar": {"v": version}}}
        return api.send("POST", "/jobs", body, {"Idempotency-Key": mark})

    marks = [send("1.13").headers.get("Idempotent-Replayed") for _ in range(2)]
    assert marks == [None, "true"]
    assert refusal(send, "1.14").code == "idempotency_mismatch"


def test_a_key_outlasts_a_killed_gateway(lab, new_gateway, mark):
    gateway = new_gateway().start()
    api = Api(gateway.login())
    jid = api.start("web1", "test.echo", mark, key=mark)["jid"]
    gateway.kill()
    gateway.start()
    assert api.run("web1", "test.echo", mark, key=mark)["jid"] == jid
    assert jobs_with(lab, mark) == [jid]


def test_a_key_is_one_users_and_is_freed_by_a_refusal(api, web_api, mark):
    assert refusal(web_api.start, "db1", "test.ping", key=mark).status == 403
    assert web_api.post("/jobs", PING, mark)["jid"] != api.post("/jobs", PING, mark)["jid"]


def test_a_disabled_client_is_disabled_here_too(new_gateway):
    api = Api(new_gateway({"netapi_enable_clients": ["runner"]}).start().login())
    assert api.call("runner", "test.arg")["counts"] == {"succeeded": 1}
    for problem in (
        refusal(api.post, "/jobs", PING),
        refusal(api.call, "wheel", "key.list_all"),
        refusal(api.get, "/keys"),
    ):
        assert (problem.status, problem.code) == (403, "client_disabled")


def test_a_finished_job_is_replayed_and_resumed(api, follow):
    jid = api.run("web1", "test.ping")["jid"]
    whole = follow(api, jid=jid)
    whole.until_end()
    assert whole.tags[-1] == f"saltgate/job/{jid}/done"
    rest = follow(api, jid=jid, after=whole.seen[0]["id"])
    rest.until_end()
    assert rest.seen == whole.seen[1:]


def test_jobs_are_listed_and_counted_by_a_glob(admin, api, mark):
    one = api.run("web1", f"{mark}.one")
    listed = admin.local_async("web1", ["test.ping", f"{mark}.two"]).result["jid"]
    api.finished(listed)

    def found(glob):
        return [job["jid"] for job in api.items("/jobs", function=glob, limit=1)]

    assert found(f"{mark}.*") == [listed, one["jid"]]
    assert found(f"{mark}.[!t]??") == [one["jid"]]
    assert found(f"{mark}_*") == found(f"{mark}%") == []
    query = {"interval": "day", "since": one["started_at"], "function": f"{mark}.*"}
    periods = api.get("/counts/outcomes", **query)["periods"]
    assert sum(sum(period["counts"].values()) for period in periods) == 2
