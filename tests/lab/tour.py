"""A walk through every view of the console, for axe and for screenshots."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from playwright.sync_api import expect

from lab import crowd
from lab.api import Api
from lab.browser import Console
from lab.fleet import Lab
from lab.servers import Gateway
from lab.shop import MISSING_CERTIFICATE, end_migration, stock_shop

PENDING_KEY = "web9"
GATES = {"stages": [1, "50%"], "check": {"function": "test.ping"}}
TASKS = {
    "restart": {
        "description": "Restarts one of the shop's services.",
        "target": "web*",
        "narrow_target": True,
        "function": "service.restart",
        "args": [{"$input": "service"}],
        "inputs": {"service": {"type": "string", "enum": ["nginx", "redis"]}},
    },
    "deploy": {
        "description": "Deploys a version of the shop, to a canary first.",
        "target": "web*",
        "narrow_target": True,
        "function": "state.apply",
        "args": ["shop"],
        "kwargs": {
            "pillar": {
                name: {"$input": name}
                for name in ("version", "channel", "workers", "features", "migrate", "license")
            }
        },
        "inputs": {
            "version": {"type": "string", "pattern": "[0-9.]+", "description": "As in its tag"},
            "channel": {"type": "string", "enum": ["stable", "beta"], "default": "stable"},
            "workers": {"type": "integer", "minimum": 1, "maximum": 64, "default": 8},
            "features": {"type": "list", "items": {"enum": ["search", "chat"]}, "default": []},
            "migrate": {"type": "boolean", "default": True, "description": "Migrate the database."},
            "license": {"type": "string", "pattern": "[A-Z0-9-]+", "secret": True},
        },
        "rollout": GATES,
    },
}


@dataclass(frozen=True)
class Scene:
    """Something to see in each view. The lab needs web1 and web2, each with its own `/srv`."""

    lab: Lab
    api: Api
    state_job: str
    wide_job: str
    rollout: str
    halted_rollout: str

    @classmethod
    def stage(cls, lab: Lab, gateway: Gateway) -> Self:
        gateway.configure({"saltgate": {"tasks": TASKS}})
        gateway.reload()
        api = Api(gateway.login())
        stock_shop(lab, without_certificate=["web2"])
        lab.master.offer_key(PENDING_KEY)
        pace = {"batch_size": 1, "batch_wait_seconds": 3600}
        rollout = api.post("/rollouts", {"target": "web*", "function": "test.version", **pace})
        shop = {"target": ["web1", "web2"], "function": "state.apply", "args": ["shop"]}
        halted = api.post("/rollouts", {**shop, **GATES, "wait_seconds": 120})
        # The rollout has made the changes that the next job is to show.
        stock_shop(lab, without_certificate=["web2"])
        state_job = api.run("web* or db*", "state.apply", "shop", target_type="compound")
        wide_job = crowd.add_wide_job(lab.master, [f"app{number:05}" for number in range(400)])
        return cls(lab, api, state_job["jid"], wide_job, rollout["id"], halted["id"])


def tour(console: Console, scene: Scene) -> Iterator[str]:
    """Stops at each view, and gives its name."""
    for name in _views(console, scene):
        console.settle()
        yield name


def _views(console: Console, scene: Scene) -> Iterator[str]:
    page, main = console.page, console.main
    console.visit("")
    expect(console.field("Password")).to_be_visible()
    yield "login"
    console.log_in("labadmin")
    expect(main.get_by_role("table", name="states")).to_contain_text(MISSING_CERTIFICATE)
    yield "status"
    main.get_by_role("link", name="shop-certificate").first.click()
    expect(main).to_contain_text("By message")
    yield "state"
    console.go_to("Fleet")
    yield "fleet"
    main.get_by_role("link", name="web2", exact=True).click()
    console.region("Changes").get_by_text("shop-settings").first.click()
    yield "minion"

    console.go_to("Minion keys")
    expect(console.button(f"Accept {PENDING_KEY}")).to_be_visible()
    yield "keys"
    console.button(f"Accept {PENDING_KEY}").click()
    yield "accepting"
    console.button("Back").click()
    console.button("Accept many…").click()
    console.dialog.get_by_role("button", name="Fill in").click()
    expect(console.dialog).to_contain_text(f"pillar of {PENDING_KEY}")
    yield "accepting-many"
    console.button("Back").click()

    console.go_to("Run")
    console.fill_job("web*", "state.apply", "shop pillar='{workers: 8}'")
    page.get_by_role("switch", name="Rollout").check()
    expect(console.region("Reach")).to_contain_text("Allowed")
    expect(console.region("Docs")).to_contain_text("highstate")
    yield "run"
    console.button("Add a stage").click()
    page.get_by_role("switch", name="Check").check()
    yield "run-stages"
    console.field("Function").fill("pkg.li")
    expect(page.get_by_role("option", name="pkg.list_pkgs")).to_be_visible()
    yield "suggestions"

    console.go_to("Tasks")
    yield "tasks"
    main.get_by_role("link", name="deploy").click()
    console.button("Only some").click()
    console.button("Start rollout").click()
    expect(main).to_contain_text("Choose at least one minion")
    yield "task"

    console.go_to("History")
    expect(main.get_by_role("table")).to_be_visible()
    yield "history"
    console.follow(f"/jobs/{scene.state_job}")
    expect(main).to_contain_text(MISSING_CERTIFICATE)
    yield "job"
    console.button("web2: failed").click()
    expect(console.dialog).to_contain_text(MISSING_CERTIFICATE)
    yield "result"
    console.button("Close").click()
    console.follow(f"/jobs/{scene.wide_job}")
    expect(console.region("succeeded: app00000 and others")).to_contain_text("399 succeeded")
    yield "wide-job"
    console.button("By minion").click()
    yield "wide-job-by-minion"

    upgrade = scene.api.start("web*", "state.apply", "upgrade", progress=True)["jid"]
    console.follow(f"/jobs/{upgrade}")
    expect(console.region("Progress").get_by_text("2 of 4").nth(1)).to_be_visible()
    yield "progress"
    end_migration(scene.lab, *scene.lab.minions)
    scene.api.finished(upgrade)
    console.follow(f"/jobs/{scene.api.call('runner', 'state.orchestrate', 'release')['jid']}")
    expect(console.region("Steps").get_by_role("group", name="web2")).to_be_visible()
    yield "orchestration"

    console.go_to("Rollouts")
    expect(main.get_by_role("table")).to_be_visible()
    yield "rollouts"
    console.follow(f"/rollouts/{scene.rollout}")
    expect(console.button("Pause")).to_be_visible()
    yield "rollout"
    console.follow(f"/rollouts/{scene.halted_rollout}")
    expect(main.get_by_role("alert")).to_contain_text("web2")
    yield "halted-rollout"
    console.button("Retry…").click()
    yield "retrying"
    console.button("Back").click()

    console.go_to("Events")
    console.expect_status("live")
    ping = scene.api.run("web*", "test.ping")["jid"]
    # Until the job's last event, new lines push the others from under the pointer.
    expect(main).to_contain_text(f"saltgate/job/{ping}/done")
    main.get_by_text("/ret/web1").first.click()
    expect(main.get_by_role("link", name="Open the job")).to_be_visible()
    yield "events"

    console.go_to("API keys")
    console.button("New API key").click()
    console.field("Name").fill("deploy")
    console.field("Rules").fill("[{web*: [state.apply]}, '@jobs']")
    expect(console.dialog).to_contain_text("Now")
    yield "new-api-key"
    console.button("Create the API key").click()
    expect(console.button("Revoke deploy")).to_be_visible()
    yield "api-keys"
    console.go_to("Audit")
    expect(console.button("Create an API key").first).to_be_visible()
    yield "audit"
    console.button("Call").first.click()
    yield "audit-record"
    console.button("Close").click()

    console.follow("/jobs/20200101000000000000")
    expect(main.get_by_role("alert")).to_be_visible()
    yield "no-such-job"
    console.follow("/nowhere")
    expect(main).to_contain_text("This page does not exist")
    yield "no-such-page"

    # A second master is made up, since a real one costs a lab. `test_masters.py` has real ones.
    (own,) = scene.api.get("/masters")["items"]
    gone = {**own, "name": "west", "own": False, "reachable": False, "gateways": []}
    page.route("**/api/v1/masters", lambda route: route.fulfill(json={"items": [own, gone]}))
    console.visit("/masters")
    expect(console.button("Forget west")).to_be_visible()
    yield "masters"
    console.go_to("Run")
    expect(main).to_contain_text("The job goes to all 2 masters.")
    yield "run-masters"
