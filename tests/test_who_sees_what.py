"""Distinct secrets go into an admin's jobs, and each kind of limited user searches for them."""

import json
import re
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from lab import Api, refusal, results
from lab.limited_users import (
    RULES,
    limited_users,
    narrowed_key,
    open_streams,
    read_routes,
    read_stream,
)

STATES = """
greet:
  cmd.run:
    - name: echo PLANTED-name {{ pillar.secret }}
complain:
  test.configurable_test_state:
    - result: False
    - changes: False
    - comment: a comment {{ pillar.get('password', '') }}
"""
SECRETS = re.compile(r"PLANTED-\w+|pillar-secret")


@dataclass
class Scene:
    admin: Api
    users: dict[str, Api]
    jids: dict[str, str]
    sls: str
    #: By user, all that their streams carried while the jobs ran.
    live: dict[str, str]


@pytest.fixture(scope="module")
def own_gateway(lab):
    with lab.new_gateway({"external_auth": {"pam": RULES}}) as gateway:
        yield gateway.start()


@pytest.fixture(scope="module")
def scene(lab, own_gateway):
    admin = Api(own_gateway.login())
    users = limited_users(own_gateway)
    sls, release = lab.file_root / "who_sees_what.sls", lab.folder / "release-who-sees-what"
    sls.write_text(STATES)
    with ExitStack() as cleanup:
        cleanup.callback(sls.unlink)
        cleanup.callback(release.touch)
        streams = {name: open_streams(cleanup, api) for name, api in users.items()}
        jids = plant(admin, sls.stem, release)
        last = admin.run("web1", "test.ping")["jid"]
        live = {
            name: "".join(read_stream(one, last) for one in own) for name, own in streams.items()
        }
        live["labdb"] += str(users["labdb"].client.runner("jobs.active").result[jids["held"]])
        # The job that this runner publishes returns the arguments of all that is running.
        asking = admin.get("/jobs", function="saltutil.running", user="labdb")["items"][0]["jid"]
        assert "PLANTED-held" in str(admin.finished(asking))
        live["labdb"] += users["labdb"].client.get(admin.path(f"/jobs/{asking}")).body.decode()
    admin.finished(jids["held"])
    return Scene(admin, users, jids, sls.stem, live)


def plant(admin, sls, release):
    events = {"state_events": True}
    inline = {"pillar": {"password": "PLANTED-pillar"}, **events}
    jobs = {
        "files": admin.run("*1", "state.sls", sls, kwargs=events),
        "inline": admin.run("web1", "state.sls", sls, kwargs=inline),
        "single": admin.run("web1", "state.single", "test.nop", "PLANTED-single"),
        "held": admin.start("web1", "lab.hold", "PLANTED-held", str(release)),
        "command": admin.run("web1 or db1", "cmd.run", "echo PLANTED-cmd", target_type="compound"),
        "regex": admin.run("web1|db1", "test.echo", "PLANTED-echo", target_type="pcre"),
        "by pillar": admin.run("secret:pillar-secret", "test.ping", target_type="pillar"),
        "runner": admin.call("runner", "test.arg", "PLANTED-runner"),
        "wheel": admin.call("wheel", "key.finger", match="PLANTED-wheel"),
    }
    jobs["find_job"] = admin.run("web1", "saltutil.find_job", jobs["held"]["jid"])
    jobs["is_running"] = admin.run("web1", "saltutil.is_running", "lab.*")
    functions, metadata = ["test.echo", "test.ping"], {"note": "PLANTED-metadata"}
    jobs["list"] = admin.client.call(
        "local_async", functions, tgt="web1", arg=[["PLANTED-list"], []], metadata=metadata
    ).result
    admin.finished(jobs["list"]["jid"])
    rollout = {"target": "web1", "function": "test.echo", "args": ["PLANTED-rollout"]}
    jobs["batch"] = admin.post("/rollouts", {**rollout, "batch_size": 1, "wait_seconds": 50})[
        "results"
    ][0]
    return {name: job["jid"] for name, job in jobs.items()}


@pytest.mark.smoke
def test_no_route_or_stream_gives_a_limited_user_a_secret_of_anothers_job(scene):
    planted = "name pillar single held cmd echo runner wheel list metadata rollout"
    expected = {"pillar-secret", *(f"PLANTED-{name}" for name in planted.split())}
    assert set(SECRETS.findall(read_routes(scene.admin, scene.jids))) >= expected
    for name, api in scene.users.items():
        for text in (scene.live[name], read_routes(api, scene.jids)):
            assert SECRETS.findall(text) == [], name
            assert all(scene.jids[job] in text for job in ("files", "inline", "is_running")), name
            # An id of a request or a key may hold the same three characters.
            assert bool(re.search(r"\bdb1\b", text)) == (name == "labops"), name


def test_the_outline_of_a_job_says_what_is_hidden(scene):
    def outline(user, job):
        seen = scene.users[user].job(scene.jids[job])
        return [seen[field] for field in ("args", "arguments_hidden", "target", "target_hidden")]

    assert outline("labweb", "command") == [[], True, "", True]
    assert outline("labops", "command") == [[], True, "web1 or db1", False]
    assert outline("labweb", "by pillar") == [[], False, "", True]
    assert outline("labweb", "inline") == [[], True, "web1", False]
    assert outline("labweb", "files") == [[scene.sls], True, "*1", False]
    assert outline("labops", "runner") == [[], True, None, False]
    (result,) = scene.users["key"].job(scene.jids["command"])["results"]
    assert result.items() >= {"outcome": "succeeded", "return": None, "return_hidden": True}.items()
    whole = scene.admin.job(scene.jids["command"])
    assert not whole["arguments_hidden"]
    assert results(whole, "return_hidden") == {"db1": False, "web1": False}


def test_a_state_run_without_inline_pillar_shows_results_and_comments(scene):
    web = scene.users["labweb"]
    states = results(web.job(scene.jids["files"]), "return")["web1"]
    assert {
        state["__id__"]: (state["result"], state["comment"], "changes_hidden" in state)
        for state in states.values()
    } == {"greet": (True, "Command run", True), "complain": (False, "a comment", False)}
    with web.sse(jid=scene.jids["files"]) as replay:
        assert replay.until("salt/job/*/ret/web1")["data"]["return"] == states
        assert replay.until("salt/job/*/sub/web1/*")["data"]["comment"] == "a comment"
    assert f"salt/job/{scene.jids['files']}/prog/web1/0" in scene.live["labweb"]
    assert results(web.job(scene.jids["files"]), "progress")["web1"]["last"] == "complain"
    assert results(web.job(scene.jids["inline"]), "progress") == {"web1": None}
    assert results(web.job(scene.jids["inline"]), "return") == {"web1": None}


def test_salts_listings_give_a_users_own_jobs_whole_and_search_nothing_hidden(scene, mark):
    api = scene.users["labdb"]
    jid = api.run("web1", "test.echo", mark)["jid"]
    listed = api.client.get("/jobs").result
    assert listed[jid]["Arguments"] == [mark]
    assert api.client.get(f"/jobs/{jid}").result == {"web1": mark}
    other = listed[scene.jids["command"]]
    assert (other["Function"], other["hidden"]) == ("cmd.run", ["Arguments", "Target"])
    for search in ({"search_target": "*db1"}, {"ext_source": "other"}):
        assert "jobs.lookup_jid" in api.client.runner("jobs.list_jobs", **search).error(401)


def test_a_narrowed_key_owns_what_it_started_and_nothing_else(api, mark, release_file):
    key, sibling = (narrowed_key(api, [{"web*": ["lab.hold"]}]) for _ in range(2))
    with key.sse() as stream:
        jid = key.start("web1", "lab.hold", mark, str(release_file))["jid"]
        assert stream.until(f"salt/job/{jid}/new")["data"]["arg"][0] == mark
    assert key.job(jid)["args"][0] == mark
    assert mark not in json.dumps(sibling.job(jid))
    assert refusal(sibling.cancel, jid).status == 403
    key.cancel(jid)
    assert results(key.finished(jid)) == {"web1": "lost"}


def test_owners_keep_their_events_after_a_restart_and_at_another_gateway(lab, new_gateway, mark):
    state = {"saltgate": {"state_dir": lab.master.root / "var/lib" / mark}}
    first, second = new_gateway(state).start(), new_gateway(state).start()
    key = narrowed_key(Api(first.login()), [{"web*": ["test.echo"]}])
    with Api(second.anonymous.using(key.client.token)).sse() as elsewhere:
        jid = key.run("web1", "test.echo", mark)["jid"]
        assert elsewhere.until(f"salt/job/{jid}/ret/web1")["data"]["return"] == mark
    with key.sse(jid=jid) as replay:
        replay.until_end()
    first.kill()
    first.start()
    with key.sse(jid=jid) as replay:
        assert replay.until(f"salt/job/{jid}/ret/web1")["data"]["return"] == mark


def test_an_owner_gets_the_events_of_a_call_whose_jid_the_master_chose(login_with):
    user = login_with([{"@runner": ["test.*"]}], saltgate={"python_runners": "master"})
    with user.events() as stream:
        answer = user.call("runner_async", "test.get_opts")
        runner = answer.result
        assert answer.headers["X-Saltgate-Served-By"] == "master"
        assert "hidden" not in stream.until(f"{runner['tag']}/new")["data"]
        assert "hidden" not in stream.until(f"{runner['tag']}/ret")["data"]


GUESSES = [
    ("compound", "I@secret:{}*"),
    ("compound", "web* and not J@secret:{}.*"),
    ("pillar", "secret:{}*"),
    ("pillar_pcre", "secret:{}"),
    ("pillar_exact", "secret:{}illar-secret"),
]


@pytest.mark.parametrize(
    ("kind", "target", "right", "wrong"),
    [
        *((kind, target, "p", "q") for kind, target in GUESSES),
        ("grain", "role:{}*", "w", "d"),
        ("compound", "P@role:{}", "w", "x"),
        ("ipcidr", "127.0.{}.0/24", "1", "2"),
    ],
)
def test_a_target_tells_nothing_of_data_that_the_user_may_not_read(
    api, web_api, kind, target, right, wrong
):
    def answers(user, guess):
        asked = {"target": target.format(guess), "target_type": kind}
        listed = [minion["id"] for minion in user.items("/minions", **asked)]
        preview = user.post("/preview", {**asked, "function": "test.ping"})
        return listed, preview["minions"], preview["allowed"], preview["reason"], preview["rules"]

    assert answers(api, right) != answers(api, wrong)
    assert answers(web_api, right) == answers(web_api, wrong)


def test_a_target_matches_the_data_that_the_user_may_read(login_with):
    api = Api(login_with([{"web*": ["test.ping"]}, {"web1": ["pillar.items"]}]))
    asked = {"target": "web* and I@tier:front", "target_type": "compound"}
    assert [minion["id"] for minion in api.items("/minions", **asked)] == ["web1"]
    preview = api.post("/preview", {**asked, "function": "test.ping"})
    assert [preview[field] for field in ("minions", "undecided")] == [["web1"], ["web2"]]
    assert preview["allowed"] is True
    anywhere = {"target": "tier:front", "target_type": "pillar"}
    assert api.post("/preview", {**anywhere, "function": "test.ping"})["allowed"] is None
    assert api.post("/preview", {**anywhere, "function": "cmd.run"})["allowed"] is False


def test_a_keys_rules_are_no_way_to_guess_pillar(api, web_api):
    rules = [{"I@secret:p*": ["test.ping"]}]
    assert "pillar.items" in refusal(narrowed_key, web_api, rules).detail
    assert narrowed_key(api, rules).items("/minions")
    assert narrowed_key(web_api, [{"G@role:web": ["test.ping"]}]).items("/minions")


def test_check_names_those_who_see_outlines(own_gateway):
    report = own_gateway.sandbox.run([*own_gateway.command, "check"], check=False).stdout
    (note,) = [line for line in report.splitlines() if "other users' jobs" in line]
    assert re.findall(r"`(lab\w+)`", note) == ["labweb", "labops", "labdb"]


def test_exit_success_needs_the_right_to_read_every_job(scene):
    answer = scene.users["labdb"].client.runner("jobs.exit_success", jid=scene.jids["command"])
    assert "jobs.lookup_jid" in answer.error(401)
