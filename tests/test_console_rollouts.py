"""Rollouts in the console, in front of a real master."""

import re

import pytest
from playwright.sync_api import expect

from lab import Api
from lab.settings import PATIENT


@pytest.fixture(scope="module")
def lab(rough_lab):
    return rough_lab


def state_of(console):
    return console.main.get_by_role("status").first


def test_the_form_starts_a_canary_that_is_checked_and_holds(
    lab, new_gateway, open_console, mark, release_file
):
    console = open_console(new_gateway(PATIENT).start()).log_in("labadmin")
    page, main = console.page, console.main
    console.go_to("Run")
    console.fill_job("web*", "lab.mark", mark)
    page.get_by_role("switch", name="Rollout").check()
    console.button("Add a stage").click()
    console.field("Hold after stage 1").check()
    console.field("Group by grain").fill("role")
    page.get_by_role("switch", name="Check").check()
    console.field("Check's function").fill("file.file_exists")
    console.field("Check's arguments").fill(str(release_file))
    console.field("Expected return").fill("True")
    expect(main).to_contain_text("Only true passes")
    console.button("Start rollout").click()
    expect(console.dialog).to_contain_text("It holds after stage 1")
    console.button("Roll out on 2 minions").click()

    expect(console.button("web1: checking")).to_be_visible()
    expect(main).to_contain_text("Batch 1 of 2 is being checked")
    release_file.touch()
    expect(state_of(console)).to_have_text("on hold")
    expect(main.get_by_role("list", name="Stages")).to_contain_text("On hold until resumed")
    assert not lab.minions["web2"].has_mark(mark)
    console.button("Resume…").click()
    expect(console.dialog).to_contain_text("Batch 2 of 2 will run lab.mark on 1 minion: web2")
    console.button("Resume the rollout").click()
    expect(state_of(console)).to_have_text("done")
    assert [lab.minions[name].runs(mark) for name in ("web1", "web2")] == [1, 1]


def test_a_halt_names_its_minions_follows_a_late_return_and_is_retried(
    lab, new_gateway, open_console, mark
):
    gateway = new_gateway({"timeout": 1, "gather_job_timeout": 2}).start()
    api, console = Api(gateway.login()), open_console(gateway).log_in("labadmin")
    main, banner = console.main, console.main.get_by_role("alert")
    mended = lab.folder / mark
    command = f"test {{{{grains.id}}}} != db1 -o -e {mended}"
    call = {"function": "cmd.run", "args": [command], "kwargs": {"template": "jinja"}}
    with lab.minions["web1"].frozen():
        rollout = api.post("/rollouts", {"target": ["db1", "web1", "web2"], **call, "stages": [2]})
        console.follow(f"/rollouts/{rollout['id']}")
        expect(banner).to_contain_text("The job failed on db1.")
        expect(banner).to_contain_text("No answer came from web1. The job may still run there.")
        expect(banner).to_contain_text("The job was not sent to 1 minion.")
        expect(banner).not_to_contain_text("`")
        expect(console.button("web2: not sent")).to_be_visible()
        console.button("Retry…").click()
        console.page.get_by_role("switch", name="may still run the first job").check()
        expect(console.dialog).to_contain_text("The job may then run twice on web1")

    expect(console.dialog.get_by_role("alert")).to_contain_text("changed which minions are left")
    expect(console.button("Retry on 3 minions")).to_be_disabled()
    console.button("Back").click()
    expect(console.button("web1: succeeded")).to_be_visible()
    expect(banner).not_to_contain_text("web1")

    banner.get_by_role("link", name="db1").click()
    expect(console.dialog).to_contain_text("retcode 1")
    console.button("Close").click()
    main.get_by_role("link", name=rollout["id"]).click()
    mended.touch()
    # A slow minion must not count as silent in the retry, which would then halt.
    gateway.configure(PATIENT)
    assert gateway.reload()
    console.button("Retry…").click()
    console.button("Retry on 2 minions").click()
    expect(state_of(console)).to_have_text("done")
    expect(main.get_by_role("list", name="Minions", exact=True)).to_have_text("db1web2")
    main.get_by_role("link", name=rollout["id"]).click()
    expect(main).to_contain_text("Retried in")
    expect(console.button("Retry…")).to_have_count(0)


def test_resume_says_what_will_happen_and_the_next_batch_has_its_time(
    new_gateway, open_console, mark, release_file
):
    gateway = new_gateway(PATIENT).start()
    api, console = Api(gateway.login()), open_console(gateway).log_in("labadmin")
    main = console.main
    held = {"function": "lab.hold", "args": [mark, str(release_file)], "batch_size": 1}
    check = {"function": "test.false", "timeout_seconds": 1}
    failing = api.post("/rollouts", {"target": "web*", **held, "check": check})["id"]
    last = api.post("/rollouts", {"target": "db1", **held})["id"]
    slow = api.post("/rollouts", {"target": "db*", **held, "batch_wait_seconds": 600})["id"]
    for rollout in (failing, last):
        console.follow(f"/rollouts/{rollout}")
        expect(main).to_contain_text(re.compile(r"Batch 1 of \d is running"))
        console.button("Pause").click()
        expect(state_of(console)).to_have_text("paused")
    console.button("Resume…").click()
    expect(console.dialog).to_contain_text("It is the last, so nothing more will be sent")
    release_file.touch()
    expect(console.dialog).to_contain_text("the rollout will end and send nothing more")
    console.button("Back").click()

    console.follow(f"/rollouts/{failing}")
    expect(console.button("web1: check failed")).to_be_visible()
    console.button("Resume…").click()
    expect(console.dialog).to_contain_text("It will halt at once")
    console.button("Resume the rollout").click()
    expect(main.get_by_role("alert")).to_contain_text("The check failed on web1.")

    console.follow(f"/rollouts/{slow}")
    expect(main).to_contain_text(re.compile(r"Batch 2 of 2, with 1 minion, is due at .*in 9 min"))
    console.go_to("Rollouts")
    newest = main.get_by_role("row").nth(1)
    expect(newest).to_contain_text("1 pending")
    api.post(f"/rollouts/{slow}/cancel")
    expect(newest).to_contain_text("1 not sent")
