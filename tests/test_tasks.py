"""Tasks on real Salt. The permutations are in src/tasks and src/config/tasks."""

from collections.abc import Iterator
from typing import Any

import pytest

from lab import Api, Gateway, Lab, refusal, results
from lab.settings import FULL_RIGHTS

Json = dict[str, Any]
ANY_TEXT = {"type": "string", "pattern": "(?s).*"}
#: Each would be changed if Salt read it as YAML, or split it.
TEXTS = ["1.10", "no", "None", "{a: 1}", "[1]", "a,b", "a==b", "a=b\nc", "{{ 1 + 1 }}", ""]
SECRET = "a-task-s-secret-word"
ECHO = {
    "function": "test.arg",
    "args": [{"$input": "first"}, {"$input": "texts"}],
    "kwargs": {"plain": {"$input": "word"}, "pair": {"$input": "pair"}},
    "inputs": {
        "first": {**ANY_TEXT, "default": "1.10"},
        "texts": {"type": "list", "items": ANY_TEXT, "default": TEXTS},
        "pair": {**ANY_TEXT, "default": "a=b"},
        "word": {**ANY_TEXT, "secret": True, "default": f"{SECRET}-by-default"},
    },
}
TASKS = {
    "echo": {"target": "role:web", "target_type": "grain", "narrow_target": True, **ECHO},
    "runner": {"kind": "runner", **ECHO},
    # The runner `test.arg` is native, and this one is left to the master.
    "at-master": {
        "kind": "runner",
        "function": "salt.cmd",
        "args": ["test.arg", {"$input": "first"}],
        "inputs": {"first": ANY_TEXT},
    },
    "finger": {
        "kind": "wheel",
        "function": "key.finger",
        "args": [{"$input": "id"}],
        "inputs": {"id": {"type": "string", "enum": ["web1"]}},
    },
    "touch": {
        "target": "web1",
        "function": "state.single",
        "args": ["file.touch", {"$input": "path"}],
        "inputs": {"path": ANY_TEXT},
    },
    "not-granted": {"target": "*", "function": "test.ping"},
}
GRANTED = ["echo", "runner", "at-master", "finger", "touch"]


def settings(tasks: Json = TASKS, **own: object) -> Json:
    users = {"labadmin": FULL_RIGHTS, "labops": [f"@task:{name}" for name in GRANTED]}
    return {"saltgate": {"tasks": tasks, **own}, "external_auth": {"pam": users}}


@pytest.fixture(scope="module")
def gateway(lab: Lab) -> Iterator[Gateway]:
    with lab.new_gateway(settings(python_runners="master")) as gateway:
        yield gateway.start()


@pytest.fixture(scope="module")
def desk(gateway: Gateway) -> Api:
    return Api(gateway.login("labops"))


def run(api: Api, name: str, key: str | None = None, **fields: object) -> Json:
    return api.post(f"/tasks/{name}/run", {"wait_seconds": 50, **fields}, key)


@pytest.mark.smoke
def test_inputs_reach_the_function_as_they_are_and_a_secret_is_kept_nowhere(
    lab: Lab, gateway: Gateway, desk: Api
) -> None:
    admin = Api(gateway.login())
    with admin.sse() as stream:
        on_minion = run(desk, "echo", inputs={"word": SECRET}, minions=["web1"])
        on_master = run(desk, "runner", inputs={"word": SECRET})
        stream.until(f"saltgate/job/{on_master['jid']}/done")
    for job in (on_minion, on_master):
        (returned,) = results(job, "return").values()
        assert returned["args"] == ["1.10", TEXTS]
        assert returned["kwargs"].items() >= {"plain": SECRET, "pair": "a=b"}.items()
        assert job["kwargs"] == {"plain": "<redacted>", "pair": "a=b"}
        assert job["task_inputs"]["word"] == "<redacted>"
    assert results(on_minion) == {"web1": "succeeded"}
    assert results(run(desk, "finger", inputs={"id": "web1"})).popitem()[1] == "succeeded"

    # The function itself returns its arguments.
    events = [{**event["data"], "return": None} for event in stream.seen]
    shown = [events, admin.items("/jobs"), admin.items("/audit"), admin.get("/tasks")]
    assert all("pair" in str(part) and SECRET not in str(part) for part in shown)
    state_dir = lab.master.root / "var/lib" / gateway.name
    stored = b"".join(file.read_bytes() for file in state_dir.glob("*.db*"))
    assert b"1.10" in stored
    assert SECRET.encode() not in stored + gateway.log().encode()


def test_the_master_does_not_type_a_runners_input(desk: Api) -> None:
    (returned,) = results(run(desk, "at-master", inputs={"first": "1.10"}), "return").values()
    assert returned["args"] == ["1.10"]


def test_a_user_with_only_tasks_has_those_and_their_own_runs(
    lab: Lab, gateway: Gateway, desk: Api, mark: str
) -> None:
    tasks = desk.get("/tasks")["items"]
    assert [task["name"] for task in tasks] == GRANTED
    assert desk.get("/tasks/echo")["minions"] == ["web1", "web2"]
    allowed = {name for name, may in desk.get("/permissions").items() if may}
    assert allowed == {"run_tasks", "only_tasks"}

    path = lab.folder / mark
    inputs = {"path": str(path)}
    with desk.sse() as stream:
        others = run(Api(gateway.login()), "not-granted")["jid"]
        dry = run(desk, "touch", inputs=inputs, dry_run=True)
        stream.until(f"saltgate/job/{dry['jid']}/done")
    assert (dry["dry_run"], dry["ok"], path.exists()) == (True, True, False)
    assert others not in str(stream.seen)
    real = run(desk, "touch", mark, inputs=inputs, digest=tasks[-1]["digest"])
    assert (real["task"], real["dry_run"], path.exists()) == ("touch", False, True)
    assert run(desk, "touch", mark, inputs=inputs, digest=tasks[-1]["digest"])["jid"] == real["jid"]
    assert [job["jid"] for job in desk.items("/jobs", task="touch")] == [real["jid"], dry["jid"]]
    with desk.sse(jid=real["jid"]) as stream:
        stream.until(f"salt/job/{real['jid']}/ret/web1")

    assert refusal(desk.job, others).status == 404
    assert [refusal(run, desk, name).status for name in ("not-granted", "unknown")] == [403, 403]
    assert refusal(run, desk, "echo", digest="0").status == 409
    wrong: list[tuple[str, Json]] = [
        ("inputs.first", {"inputs": {"first": "runas=root"}}),
        ("minions", {"minions": ["db1"]}),
        ("dry_run", {"dry_run": True}),
    ]
    for field, fields in wrong:
        problem = refusal(desk.post, "/tasks/echo/run", fields)
        assert (problem.status, problem.answer.json["field"]) == (422, field)


def test_a_reload_applies_a_good_definition_and_refuses_a_bad_one(
    gateway: Gateway, desk: Api
) -> None:
    gateway.configure(settings({**TASKS, "echo": {**ECHO, "target": "db1"}}))
    assert gateway.reload()
    assert desk.get("/tasks/echo")["target"] == "db1"
    gateway.configure(settings({**TASKS, "echo": ECHO}))
    assert not gateway.reload()
    assert "`saltgate.tasks.echo.target` is missing" in gateway.log()
    assert desk.get("/tasks/echo")["target"] == "db1"
    gateway.configure(settings())
    assert gateway.reload()


def test_check_and_new_api_keys_warn_of_loose_rules(gateway: Gateway, new_gateway: Any) -> None:
    loose = [{"web*": [{"state.apply": {"args": ["app"]}}]}, "@task:ghost"]
    made = Api(gateway.login()).post("/api-keys", {"name": "ci", "rules": loose})
    checked = new_gateway({"external_auth": {"pam": {"labops": loose}}}).command_line(
        "check", check=False
    )
    for text in (" ".join(made["warnings"]), checked.stdout):
        assert all(words in text for words in ("`app,other`", "`mock=True`", "@task:", "`ghost`"))
