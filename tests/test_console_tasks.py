"""Tasks in the console, in front of a real master."""

import re

import pytest
from playwright.sync_api import expect

from lab import Api, results
from lab.settings import FULL_RIGHTS, PATIENT

SECRET = "hush-0451"
RESTART = {
    "description": "Restarts a service.",
    "target": "web*",
    "narrow_target": True,
    "function": "test.arg_type",
    "args": [{"$input": "service"}, {"$input": "ticket"}],
    "kwargs": {name: {"$input": name} for name in ("grace", "drain", "pools", "ports", "code")},
    "inputs": {
        "service": {"type": "string", "enum": ["nginx", "redis"]},
        "ticket": {"type": "string", "pattern": "[0-9.]+", "description": "The ticket's number"},
        "grace": {"type": "integer", "minimum": 0, "maximum": 60, "default": 10},
        "drain": {"type": "boolean", "default": False},
        "pools": {"type": "list", "items": {"enum": ["blue", "green"]}, "default": ["blue"]},
        "ports": {"type": "list", "items": {"type": "integer"}, "default": []},
        "code": {"type": "string", "pattern": "[a-z0-9-]+", "secret": True},
    },
}
MARK = {
    "target": "web1",
    "function": "lab.mark",
    "args": [{"$input": "name"}],
    "inputs": {"name": {"type": "string", "pattern": "[a-z0-9]+"}},
}


@pytest.fixture
def gateway_with(new_gateway):
    """A gateway with these tasks, where labops may run them and nothing else."""

    def start(**tasks):
        users = {"labadmin": FULL_RIGHTS, "labops": [f"@task:{name}" for name in tasks]}
        settings = {"tasks": {**tasks, "not-theirs": MARK}}
        changes = {**PATIENT, "external_auth": {"pam": users}, "saltgate": settings}
        return new_gateway(changes).start()

    return start


def note_refusals(console):
    """Gathers each request that is sent from now on, and that the gateway refuses."""
    sent, refused = [], []

    def note(response):
        # The login form appears at the first of three 401s, so the others may still be under way.
        if response.status >= 400 and response.request in sent:
            refused.append((response.status, response.url.split("/api/v1")[-1]))

    console.page.on("request", lambda request: sent.append(request))
    console.page.on("response", note)
    return refused


def test_a_help_desk_sees_its_tasks_and_runs_and_nothing_else(
    lab, gateway_with, open_console, mark
):
    folder = lab.folder / mark
    make = {"target": "web1", "function": "state.single", "args": ["file.directory", str(folder)]}
    gateway = gateway_with(restart=RESTART, make=make)
    api, console = Api(gateway.login()), open_console(gateway)
    page, main = console.page, console.main
    api.run("web1", "test.version")
    console.visit("")
    expect(console.field("Password")).to_be_visible()
    refused = note_refusals(console)
    console.log_in("labops")
    expect(console.menu.get_by_role("link")).to_have_text(["Tasks", "History"])
    expect(main.get_by_role("link")).to_have_text(["restart", "make"])

    main.get_by_role("link", name="restart").click()
    console.field("grace").fill("61")
    console.button("Run").click()
    expect(console.field("service")).to_be_focused()
    expect(console.field("grace")).to_have_accessible_description(
        "Enter a whole number from 0 to 60."
    )
    expect(console.field("code")).to_have_attribute("type", "password")
    expect(page.get_by_role("switch", name="Dry run")).to_have_count(0)
    console.field("service").select_option("redis")
    for name, text in {"ticket": "1.10;", "grace": "5", "ports": "80\n443", "code": SECRET}.items():
        console.field(name).fill(text)
    for name in ("drain", "green"):
        console.field(name).check()
    console.button("Run").click()
    expect(console.button("Run on 2 minions")).to_be_visible()
    (key := lab.master.pki_dir / "minions" / f"web1{mark}").touch()
    try:
        console.button("Run on 2 minions").click()
        expect(console.dialog).to_contain_text("Nothing was sent")
        expect(console.button("Run on 3 minions")).to_be_enabled()
    finally:
        key.unlink()
    console.button("Back").click()
    console.button("Only some").click()
    expect(page.get_by_role("group", name="Minions", exact=True)).not_to_contain_text("db1")
    console.field("web2").check()
    console.button("Run").click()
    expect(console.dialog).not_to_contain_text(SECRET)
    console.button("Run on 1 minion").click()
    expect(console.field("ticket")).to_have_accessible_description(re.compile("must match"))
    expect(console.field("ticket")).to_be_focused()

    console.field("ticket").fill("1.10")
    console.button("Run").click()
    console.button("Run on 1 minion").click()
    console.button("web2: succeeded").click()
    expect(console.dialog).to_contain_text("succeeded")
    expect(console.dialog.get_by_role("link")).to_have_count(0)
    console.button("Close").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("restart")
    assert SECRET not in page.content()
    job = api.job(page.url.split("/")[-1])
    assert results(job) == {"web2": "succeeded"}
    assert job["task_inputs"] == {
        "service": "redis",
        "ticket": "1.10",
        "grace": 5,
        "drain": True,
        "pools": ["blue", "green"],
        "ports": [80, 443],
        "code": "<redacted>",
    }

    console.button("Edit and run").click()
    expect(console.field("ticket")).to_have_value("1.10")
    expect(console.field("web2")).to_be_checked()
    expect(console.field("code")).to_have_value("")
    console.follow("/tasks/make")
    page.get_by_role("switch", name="Dry run").check()
    console.button("Dry run").click()
    expect(console.button("web1: succeeded")).to_be_visible()
    assert not folder.exists()
    console.go_to("History")
    expect(main.get_by_role("table").get_by_role("link")).to_have_text(["make", "restart"])
    console.settle()
    console.follow("/minions")
    expect(main.get_by_role("link", name="Go to your tasks")).to_be_visible()
    assert refused == [(422, "/tasks/restart/run")]


def test_a_task_runs_once_and_only_as_it_was_shown(lab, gateway_with, open_console, mark):
    gateway = gateway_with(mark=MARK)
    console = open_console(gateway).log_in("labops")
    console.follow("/tasks/mark")
    console.field("name").fill(mark)
    console.button("Run").click()
    expect(console.dialog).to_contain_text("lab.mark on web1")
    gateway.configure({"saltgate": {"tasks": {"mark": {**MARK, "target": "web2"}}}})
    assert gateway.reload()
    console.button("Run the task").click()
    expect(console.dialog.get_by_role("alert")).to_contain_text("changed")
    console.button("Back").click()
    expect(console.region("What it does")).to_contain_text("lab.mark on web2")

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    console.page.route("**/tasks/mark/run", lose_the_answer, times=1)
    console.button("Run").click()
    console.button("Run the task").click()
    expect(console.dialog.get_by_role("alert")).to_contain_text("does not answer")
    console.button("Run the task").click()
    expect(console.button("web2: succeeded")).to_be_visible()
    assert [lab.minions[name].runs(mark) for name in ("web1", "web2")] == [0, 1]


def test_a_help_desk_steers_its_tasks_rollout_and_gives_the_secret_again(
    lab, gateway_with, open_console, mark
):
    secret = {"name": {**MARK["inputs"]["name"], "secret": True}}
    plan = {"stages": [1], "hold_after": 1}
    gateway = gateway_with(deploy={**MARK, "target": "web*", "inputs": secret, "rollout": plan})
    console = open_console(gateway).log_in("labops")
    refused = note_refusals(console)
    console.follow("/tasks/deploy")
    console.field("name").fill(mark)
    console.button("Start rollout").click()
    console.button("Roll out the task").click()
    expect(console.main.get_by_role("status").first).to_have_text("on hold")
    console.button("Cancel…").click()
    console.button("Cancel the rollout").click()
    console.button("Retry…").click()
    expect(console.button("Retry on 1 minion")).to_be_disabled()
    console.field("name").fill(mark)
    console.button("Retry on 1 minion").click()
    expect(console.button("web2: succeeded")).to_be_visible()
    console.main.get_by_role("link", name="deploy", exact=True).click()
    expect(console.region("Runs").get_by_role("link")).to_have_text(["deploy", "deploy"])
    assert mark not in console.page.content()
    assert [lab.minions[name].runs(mark) for name in ("web1", "web2")] == [1, 1]
    assert refused == []
