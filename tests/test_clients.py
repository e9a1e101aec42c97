"""The local, runner and wheel clients, sync and async."""

import pytest

from lab import wait_until

SERVED_BY = "X-Saltgate-Served-By"


def without_publication(result):
    """What `test.arg` was given, less the `__pub_*` keywords that Salt adds."""
    kwargs = {key: value for key, value in result["kwargs"].items() if not key.startswith("__")}
    return result["args"], kwargs


@pytest.mark.smoke
def test_local_gives_each_minions_value(admin):
    assert admin.local("*", "grains.get", "role").result == {
        "web1": "web",
        "web2": "web",
        "db1": "db",
    }


@pytest.mark.smoke
@pytest.mark.parametrize(("function", "argument"), [("test.echo", "hello"), ("test.retcode", 3)])
def test_full_return_is_as_salt_apis(admin, salt_api, function, argument):
    ours, theirs = (
        client.local("web1", function, argument, full_return=True).result["web1"]
        for client in (admin, salt_api.login())
    )
    assert {**ours, "jid": None} == {**theirs, "jid": None}
    assert len(ours["jid"]) == 20


def test_arguments_reach_the_minion_as_through_salt_api(admin, salt_api):
    arguments = [1, "1", 1.5, None, ["a"], {"b": 2}, "c=3", "d=[4]", "é\n", 20260102030405678901]
    ours, theirs = (
        without_publication(
            client.local("web1", "test.arg", *arguments, kwarg={"e": "5"}).result["web1"]
        )
        for client in (admin, salt_api.login())
    )
    assert ours == theirs
    assert ours[1] == {"c": 3, "d": [4], "e": "5"}


def test_a_failure_on_a_minion_is_an_ordinary_answer(admin):
    assert "'no.such' is not available" in admin.local("web1", "no.such").result["web1"]


def test_commands_of_a_list_are_answered_in_order(admin):
    commands = [
        {"client": "local", "tgt": "db1", "fun": "test.echo", "arg": ["first"]},
        {"client": "wheel", "fun": "key.list", "match": "accepted"},
        {"client": "local", "tgt": "web1", "fun": "test.echo", "arg": "third"},
    ]
    first, second, third = admin.post("/", commands).json["return"]
    assert (first, third) == ({"db1": "first"}, {"web1": "third"})
    assert second["data"]["return"] == {"minions": ["db1", "web1", "web2"]}


def test_calls_at_the_same_time_each_get_their_own_answer(admin, in_background):
    calls = [in_background(admin.local, "web1", "test.echo", f"call {n}") for n in range(6)]
    assert [call.result().result for call in calls] == [{"web1": f"call {n}"} for n in range(6)]


@pytest.mark.smoke
def test_local_async_answers_while_the_job_runs(admin, mark, release_file):
    job = admin.local_async("web*", "lab.hold", mark, str(release_file)).result
    assert job.keys() == {"jid", "minions"}
    assert sorted(job["minions"]) == ["web1", "web2"]
    assert admin.runner("jobs.lookup_jid", jid=job["jid"]).result == {}
    release_file.touch()
    returns = {"web1": mark, "web2": mark}
    wait_until(
        lambda: admin.runner("jobs.lookup_jid", jid=job["jid"]).result == returns, "the returns"
    )


@pytest.mark.smoke
def test_a_runner_that_needs_python_is_served(admin):
    answer = admin.runner("pillar.show_pillar", minion="db1")
    assert answer.result == {"tier": "back", "secret": "pillar-secret"}
    assert answer.headers[SERVED_BY] in ("worker", "master")


def test_a_runner_gets_its_arguments_from_arg_kwarg_and_the_top_level(admin):
    answer = admin.runner(
        "test.arg", arg=["1", "a=yes", "b=arg"], kwarg={"b": "2", "c": "kwarg"}, c="3"
    )
    assert without_publication(answer.result) == ([1], {"a": True, "b": "2", "c": "3"})


def test_a_runners_full_return_names_the_caller(admin):
    result = admin.runner("test.arg", arg=["x"], full_return=True).result
    data = result["data"]
    assert result["tag"] == f"salt/run/{data['jid']}/ret"
    assert (data["fun"], data["user"], data["success"]) == ("runner.test.arg", "labadmin", True)


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("client", "function", "prefix"),
    [
        ("runner_async", "jobs.list_jobs_filter", "salt/run"),
        ("wheel_async", "key.list", "salt/wheel"),
    ],
)
def test_an_async_call_reports_on_the_bus_and_in_the_job_cache(
    lab, admin, client, function, prefix
):
    arguments = {"count": 1} if client == "runner_async" else {"match": "accepted"}
    with admin.events() as stream:
        job = admin.call(client, function, **arguments).result
        assert job == {"tag": f"{prefix}/{job['jid']}", "jid": job["jid"]}
        data = stream.until(f"{job['tag']}/ret")["data"]
    assert f"{job['tag']}/new" in stream.tags
    assert (data["user"], data["success"], len(data["return"])) == ("labadmin", True, 1)
    wait_until(lambda: job["jid"] in lab.master.cached_jobs(), "the call to be cached")


@pytest.mark.smoke
def test_a_wheel_function_that_the_gateway_lacks_goes_to_the_master(lab, release, admin, mark):
    folder = lab.folder / mark
    folder.mkdir()
    answer = admin.wheel("key.gen_keys", keydir=str(folder), keyname="pair", keysize=2048)
    assert answer.headers[SERVED_BY] == "master"
    assert answer.result["data"]["user"] == "labadmin"
    if release == "3008":
        # Salt's own function is broken there, and the caller is told so.
        assert answer.result["data"]["return"].startswith("Exception occurred in wheel")
    else:
        assert answer.result["data"]["success"] is True, answer
        assert (folder / "pair.pem").exists()


def test_a_failure_in_a_wheel_function_is_an_ordinary_answer(admin):
    data = admin.wheel("key.no_such").result["data"]
    assert data["success"] is False
    assert "key.no_such" in data["return"]
