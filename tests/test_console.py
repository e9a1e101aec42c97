"""The console in Chromium, in front of a real master."""

import json
import re
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from lab import PASSWORD, Api, crowd, refusal, results, wait_until
from lab.browser import PHONE
from lab.oidc import Provider
from lab.settings import FULL_RIGHTS, IMPATIENT, PATIENT
from lab.shop import MISSING_CERTIFICATE, end_migration, give_own_srv, stock_shop
from lab.tour import Scene, tour

#: Salt takes no slash in an id.
MARKUP = """<img src=x onerror="window.owned=1"><svg onload='window.owned=1'>"""
NO_MARKUP = "!window.owned && !document.querySelector('[onerror], [onload], body script')"
HUGE = "one line of a long log\n" * 900_000


@pytest.fixture(scope="module")
def lab(make_lab):
    """Its master accepts these three, and leaves any other key pending."""
    settings = {"auto_accept": False, "rotate_aes_key": False}
    lab = make_lab(minions=("web1", "web2", "db1"), master_settings=settings)
    (lab.master.pki_dir / "minions_autosign").mkdir(parents=True)
    for name, minion in lab.minions.items():
        (lab.master.pki_dir / "minions_autosign" / name).touch()
        give_own_srv(minion)
    with lab:
        yield lab


@pytest.fixture(scope="module")
def gateway(lab):
    return lab.new_gateway(PATIENT).start()


@pytest.fixture(scope="module")
def api(gateway):
    return Api(gateway.login())


@pytest.fixture
def console(open_console, gateway):
    return open_console(gateway).log_in("labadmin")


@pytest.fixture
def newcomer(lab):
    """Starts a real minion whose key waits to be accepted. It goes with the test."""
    with ExitStack() as cleanup:

        def forget(name, minion_id):
            lab.minions.pop(name).kill()
            for key in lab.master.pki_dir.glob("minions*/*"):
                if key.name == minion_id:
                    key.unlink()

        def start(name, settings=None):
            minion = give_own_srv(lab.add_minion(name, settings)).launch()
            cleanup.callback(forget, name, minion.settings["id"])
            return minion

        yield start


def start_job(console, target, function, arguments="", confirm=None):
    console.go_to("Run")
    console.fill_job(target, function, arguments)
    console.button("Run").click()
    if confirm:
        console.button(confirm).click()
    console.page.wait_for_url(re.compile(r"/jobs/\d{20}$"))
    return console.page.url.split("/")[-1]


def test_an_operator_accepts_a_key_finds_two_causes_and_rolls_out(
    lab, new_gateway, open_console, newcomer
):
    web3 = newcomer("web3")
    gateway = new_gateway(IMPATIENT).start()
    console, api = open_console(gateway), Api(gateway.login())
    page, main = console.page, console.main

    console.visit("")
    expect(console.field("User")).to_be_focused()
    console.field("User").fill("labadmin")
    console.field("Password").fill("wrong")
    page.keyboard.press("Enter")
    expect(main.get_by_role("alert")).to_be_visible()
    console.log_in("labadmin")
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"]
    assert page.evaluate("[document.cookie, localStorage.length + sessionStorage.length]") == [
        "",
        0,
    ]

    console.go_to("Fleet")
    main.get_by_role("link", name="Review").click()
    console.button("Accept web3").click()
    fingerprint = lab.master.salt_key("--finger", "web3")["minions_pre"]["web3"]
    assert console.dialog.locator("pre").inner_text().replace("\n", "") == fingerprint
    console.button("Accept key").click()
    expect(main).to_contain_text("The minion key of web3 was accepted.")
    lab.minions["db1"].stop()
    try:
        web3.wait_ready()
        lab.wait_for_minions(["web3"])
        stock_shop(lab, without_certificate=["web2"])
        jid = start_job(console, "*", "state.apply", "shop", confirm="Run on 4 minions")

        expect(console.button("db1: offline")).to_be_visible()
        expect(console.region("offline: db1")).to_contain_text(
            results(api.finished(jid), "reason")["db1"]
        )
        failed = console.region("failed: web2")
        expect(failed).to_contain_text(MISSING_CERTIFICATE)
        expect(failed.locator("summary strong")).to_have_text(["shop-certificate", "shop-settings"])
        expect(failed.locator(".added")).to_have_text("+workers = 8")
        expect(console.region("succeeded: web1 and others")).to_contain_text("2 succeeded")
        expect(main).to_contain_text("2 of 4 did not succeed")

        stock_shop(lab, without_certificate=[])
        console.button("Run again…").click()
        silent = console.dialog.get_by_role("switch", name="Add 1 silent minion")
        silent.check()
        expect(console.dialog).to_contain_text("may still run the first job")
        expect(console.button("Run on 2 minions")).to_be_enabled()
        silent.uncheck()
        console.button("Run on 1 minion").click()
        expect(console.button("web2: succeeded")).to_be_visible()
        assert results(api.job(page.url.split("/")[-1])) == {"web2": "succeeded"}
    finally:
        lab.minions["db1"].launch()

    console.go_to("Run")
    console.fill_job("web*", "lab.mark", "rolled-out")
    page.get_by_role("switch", name="Rollout").check()
    console.field("Batch size").fill("2")
    console.button("Start rollout").click()
    console.button("Roll out on 3 minions").click()
    expect(main).to_contain_text("2 of 2 sent")
    expect(console.button("3 succeeded")).to_be_visible()
    console.expect_status("done")
    assert [lab.minions[f"web{number}"].runs("rolled-out") for number in (1, 2, 3)] == [1, 1, 1]

    console.button("Log out").click()
    expect(console.field("Password")).to_be_visible()
    assert gateway.anonymous.using(cookie["value"]).get("/api/v1/session").status == 401
    lab.minions["db1"].wait_ready()
    lab.wait_for_minions(["db1"])


def test_deleting_a_denied_key_leaves_the_accepted_one(lab, console, pending_key):
    pki = lab.master.pki_dir
    (pki / "minions_pre" / pending_key).rename(pki / "minions_denied" / pending_key)
    (pki / "minions" / pending_key).write_text((pki / "minions/web1").read_text())
    console.follow("/keys?state=denied")
    console.button(f"Delete {pending_key}").click()
    console.button("Delete key").click()
    expect(console.main).to_contain_text("No denied minion keys")
    assert [key.parent.name for key in pki.glob(f"minions*/{pending_key}")] == ["minions"]


def test_a_key_that_changed_while_its_dialog_was_open_is_left_alone(lab, console, pending_key):
    pki = lab.master.pki_dir
    (pki / "minions_pre" / pending_key).unlink()
    for verb, state, shown_in, decided_in in [
        ("Accept", "pending", "minions_pre", "minions_rejected"),
        ("Reject", "pending", "minions_pre", "minions"),
        ("Delete", "rejected", "minions_rejected", "minions"),
    ]:
        key = lab.master.offer_key(pending_key, shown_in)
        console.visit(f"/keys?state={state}")
        console.button(f"{verb} {pending_key}").click()
        key.write_text((pki / "minions/web1").read_text())
        console.button(f"{verb} key").click()
        expect(console.dialog).to_contain_text("The minion key has another fingerprint")

        lab.master.offer_key(pending_key, shown_in).rename(pki / decided_in / pending_key)
        console.button(f"{verb} key").click()
        expect(console.dialog).to_contain_text("The minion key is now")
        (key,) = pki.glob(f"minions*/{pending_key}")
        assert key.parent.name == decided_in
        key.unlink()


def test_a_job_whose_answer_was_lost_runs_once_whatever_is_done_before_the_next_try(
    lab, console, mark
):
    page, lost = console.page, []
    page.route("**/api/v1/jobs", lambda route: lost.append((route, route.fetch())), times=1)
    console.go_to("Run")
    console.fill_job("web1", "lab.mark", mark)
    console.button("Run").click()
    console.button("Run on 1 minion").click()
    expect(console.button("Back")).to_be_disabled()
    page.keyboard.press("Escape")
    wait_until(lambda: page.evaluate("true") and lost, "the first try")
    ((route, answer),) = lost
    route.fulfill(status=504)
    expect(console.dialog).to_contain_text("answered 504")
    console.button("Back").click()

    console.go_to("History")
    page.go_back()
    console.button("Run").click()
    console.button("Run on 1 minion").click()
    expect(console.button("web1: succeeded")).to_be_visible()
    assert (page.url.split("/")[-1], lab.minions["web1"].runs(mark)) == (answer.json()["jid"], 1)


def test_after_a_look_at_the_job_that_timed_out_the_same_call_runs_again(lab, console, mark):
    def time_out(route):
        problem = {"code": "timeout", "detail": "too slow", "jid": route.fetch().json()["jid"]}
        route.fulfill(status=504, json=problem)

    console.page.route("**/api/v1/jobs", time_out, times=1)
    console.go_to("Run")
    console.fill_job("web1", "lab.mark", mark)
    console.button("Run").click()
    console.button("Run on 1 minion").click()
    console.dialog.get_by_role("link", name="Follow the job").click()
    expect(console.button("web1: succeeded")).to_be_visible()

    console.page.go_back()
    console.button("Run").click()
    console.button("Run on 1 minion").click()
    expect(console.button("web1: succeeded")).to_be_visible()
    assert lab.minions["web1"].runs(mark) == 2


def test_an_edited_job_keeps_its_values_and_the_next_user_finds_none(api, console):
    given = ["one\ntwo", 1.0, "1", 1, "no", "it's $x # \u2028é", "", None, 1e22, {"v": [2**53 + 1]}]
    named = {"text": "a: b\n", "duration": 2.0}
    first = api.run("web1", "test.arg", *given, kwargs=named)["jid"]
    console.visit(f"/jobs/{first}")
    expect(console.main.locator(".facts")).to_contain_text('"one\\ntwo" 1.0 "1" 1 "no"')
    expect(console.region("succeeded: web1")).to_contain_text('- 1.0 - "1" - 1 - no')
    console.button("Edit and run").click()
    console.field("Arguments").press("Control+End")
    console.page.keyboard.type(" more\n")
    expect(console.button("web1: succeeded")).to_be_visible()
    again = api.job(console.page.url.split("/")[-1])
    assert repr([again["args"], again["kwargs"]]) == repr([[*given, "more"], named])

    console.button("Log out").click()
    console.log_in("labweb").page.go_back()
    expect(console.field("Arguments")).to_have_value("")


def test_nothing_of_a_session_is_left_for_back_or_in_another_tab(gateway, open_console, mark):
    console = open_console(gateway, with_page_cache=True).log_in("labadmin")
    other = console.new_tab()
    other.visit("/audit")
    expect(other.main.get_by_role("table")).to_be_visible()
    console.go_to("API keys")
    console.button("New API key").click()
    console.field("Name").fill(mark)
    console.button("Create the API key").click()
    expect(console.page.locator("#token")).to_be_visible()
    # A listener that is added now runs after the console's own, and sees what the cache will keep.
    console.page.evaluate(
        "addEventListener('pagehide', () => sessionStorage.kept = document.body.innerText)"
    )
    console.visit("/jobs")
    assert console.page.evaluate("sessionStorage.kept") == ""

    # The other tab must not need the gateway to learn of it.
    other.page.route("**/api/v1/**", lambda route: route.abort())
    console.button("Log out").click()
    expect(other.menu).to_have_count(0)
    other.page.unroute("**/api/v1/**")
    console.back()
    expect(console.page).to_have_url(re.compile("/api-keys$"))
    expect(console.field("Password")).to_be_visible()

    console.log_in("labweb")
    expect(other.main).to_contain_text("not yours to see")


def test_the_question_names_the_fleet_as_it_is_and_nothing_is_sent_if_that_changes(
    lab, api, console, mark
):
    console.go_to("Run")
    console.fill_job("web1*", "lab.mark", mark)
    expect(console.region("Reach")).to_contain_text("Allowed")
    (key := lab.master.pki_dir / "minions" / f"web1{mark}").touch()
    try:
        console.button("Run").click()
        expect(console.button("Run on 2 minions")).to_be_visible()
    finally:
        key.unlink()
    console.button("Run on 2 minions").click()
    expect(console.dialog).to_contain_text("Nothing was sent")
    expect(console.button("Run on 1 minion")).to_be_enabled()
    assert api.items("/audit", argument=mark) == []


def test_where_the_master_decides_the_question_names_no_count(new_gateway, open_console):
    gateway = new_gateway({"auth.enable_expanded_auth_matching": True}).start()
    console = open_console(gateway).log_in("labadmin")
    console.go_to("Run")
    console.fill_job("*", "cmd.run", "true")
    console.button("Run").click()
    expect(console.button("Run on every minion that matches")).to_be_visible()


def test_a_job_page_without_events_still_gets_the_results(api, console, mark, release_file):
    console.page.route("**/api/v1/events*", lambda route: route.fulfill(status=403))
    console.visit(f"/jobs/{api.start('web*', 'lab.hold', mark, str(release_file))['jid']}")
    expect(console.button("Cancel…")).to_be_visible()
    release_file.touch()
    expect(console.button("web2: succeeded")).to_be_visible()


def test_a_limited_user_sees_only_what_is_theirs(lab, gateway, api, open_console, pending_key):
    outlined = api.run("web1", "test.retcode", 3)["jid"]
    secret = api.run("*", "cmd.run", "echo not-for-labweb")["jid"]
    pace = {"batch_size": 1, "wait_seconds": 50}
    rollout = api.post(
        "/rollouts", {"target": "db1", "function": "cmd.run", "args": ["id"], **pace}
    )
    console = open_console(gateway).log_in("labweb")
    main = console.main

    expect(console.menu).not_to_contain_text(re.compile("Minion keys|Audit"))
    expect(main.get_by_role("table").get_by_role("link")).to_have_text(["web1", "web2"])
    console.settle()
    expect(main).not_to_contain_text("to be accepted")
    for path, words in {
        "/keys": "not yours to see",
        "/audit": "not yours to see",
        "/minions/db1": "not yours to see",
        f"/minions/{pending_key}": "not yours to see",
        f"/jobs/{secret}": "no such job",
        f"/rollouts/{rollout['id']}": "no such rollout",
        "/rollouts": "No rollouts yet",
    }.items():
        console.visit(path)
        expect(main).to_contain_text(words)

    console.visit(f"/jobs/{outlined}")
    expect(main).to_contain_text("Its arguments are hidden")
    expect(main).to_contain_text("The return is hidden")
    expect(main.get_by_role("button", name=re.compile("Run again|Edit and run"))).to_have_count(0)

    console.go_to("Run")
    expect(console.button("Runner")).to_have_count(0)
    console.field("Function").click()
    expect(console.page.get_by_role("option", name="test.ping")).to_be_attached()
    expect(console.page.get_by_role("option", name="cmd.run")).to_have_count(0)
    console.fill_job("web*", "state.apply", "shop")
    expect(console.region("Reach")).to_contain_text("Not allowed")
    expect(console.button("Run")).to_be_disabled()

    start_job(console, "web*", "test.ping")
    expect(console.button("2 succeeded")).to_be_visible()
    console.go_to("History")
    expect(main.get_by_role("table")).to_contain_text("test.ping")
    expect(main.get_by_role("table")).not_to_contain_text(re.compile("cmd.run|state.apply|db1"))


def test_axe_finds_nothing_in_any_view_and_each_fits_a_phone(lab, gateway, open_console):
    console, found = open_console(gateway), {}
    for view in tour(console, Scene.stage(lab, gateway)):
        found[view] = console.violations()
        with console.looking(("dark", PHONE)):
            found[view] += console.violations()
            if console.page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                found[view].append("it is wider than a phone")
        with console.large_text():
            assert (
                console.page.evaluate("parseFloat(getComputedStyle(document.body).fontSize)") > 20
            )
            found[view] += console.broken_words()
    assert {view: faults for view, faults in found.items() if faults} == {}

    console.page.evaluate("document.querySelector('main').append(document.createElement('input'))")
    assert any(fault.startswith("critical label") for fault in console.violations())


def test_a_hostile_minions_markup_shows_as_text(lab, api, console, newcomer):
    grains = {"os": MARKUP, "saltversion": MARKUP, MARKUP: "</pre><script>window.owned=1</script>"}
    hostile = newcomer("hostile", {"id": MARKUP, "grains": grains})
    page, main = console.page, console.main

    def shows_text(place, text=MARKUP):
        expect(place).to_contain_text(text)
        assert page.evaluate(NO_MARKUP)

    console.follow("/keys?state=pending")
    console.button(f"Accept {MARKUP}").click()
    shows_text(console.dialog)
    console.button("Accept key").click()
    hostile.wait_ready()
    lab.wait_for_minions([MARKUP])

    console.go_to("Fleet")
    shows_text(console.region("OS"))
    main.get_by_role("link", name=MARKUP).click()
    shows_text(console.region("Grains"), grains[MARKUP])

    console.go_to("Events")
    console.expect_status("live")
    sent = api.run([MARKUP], "event.send", f"evil/{MARKUP}", kwargs={"data": {"note": MARKUP}})
    # Until the job's last event, new lines push the others from under the pointer.
    expect(main).to_contain_text(f"saltgate/job/{sent['jid']}/done")
    main.get_by_text(f"evil/{MARKUP}", exact=True).first.click()
    shows_text(main.locator("pre"), f"note: {MARKUP}")

    state = {"result": False, "comment": MARKUP, "changes": {"diff": f"+{MARKUP}"}}
    for returned in (f"<b>{MARKUP}", {f"a_|-{MARKUP}_|-{MARKUP}_|-b": state}):
        jid = api.run([MARKUP], "test.echo", kwargs={"text": returned})["jid"]
        console.follow(f"/jobs/{jid}")
        expect(main).to_contain_text(jid)
        main.get_by_role("list", name="Minions").get_by_role("button").click()
        shows_text(console.dialog.locator("pre").last)
    console.button("Close").click()
    console.go_to("History")
    shows_text(main.get_by_role("table"))

    named = {"name": MARKUP, "comment": MARKUP, "result": False, "changes": True}
    api.run([MARKUP], "state.single", "test.configurable_test_state", kwargs=named)
    console.go_to("Status")
    main.get_by_role("table", name="states").get_by_role("link", name=MARKUP).click()
    shows_text(main.locator("pre"))
    console.region(MARKUP).get_by_role("link", name=MARKUP, exact=True).click()
    shows_text(console.region("Status"))
    shows_text(console.region("Changes"))

    # Were text ever taken for markup, the policy would stop it.
    written = "(text) => { try { document.body.innerHTML = text } catch ({name}) { return name } }"
    assert console.faults == []
    assert page.evaluate(written, MARKUP) == "TypeError"
    wait_until(lambda: page.evaluate("true") and console.faults, "the policy's report")
    console.faults.clear()


def test_a_job_fills_as_returns_arrive_and_can_be_cancelled(lab, api, console, mark):
    jid = start_job(console, "web*", "lab.hold", f"{mark} {mark}", confirm="Run on 2 minions")
    expect(console.button("2 running")).to_be_visible()
    (lab.minions["web1"].root / mark).touch()
    expect(console.button("web1: succeeded")).to_be_visible()
    expect(console.button("web2: running")).to_be_visible()

    console.button("Cancel…").click()
    expect(console.dialog).to_contain_text("on 1 minion: web2")
    console.button("Cancel the job").click()
    expect(console.main).to_contain_text("1 of 2 did not succeed")
    assert results(api.job(jid)) == {"web1": "succeeded", "web2": "lost"}


def test_the_status_leads_from_a_failing_state_to_its_run_and_to_mending_it(
    lab, gateway, api, open_console
):
    stock_shop(lab, without_certificate=[])
    good = api.run("web*", "state.apply", "shop")["jid"]
    stock_shop(lab, without_certificate=["web2"])
    bad = api.run("web*", "state.apply", "shop")["jid"]

    # This user may see no state run, so their first page stays the fleet.
    limited = open_console(gateway).log_in("labweb")
    expect(limited.page).to_have_url(re.compile("/ui/minions$"))
    limited.go_to("Status")
    expect(limited.main).to_contain_text("your rules do not let you see the runs")
    limited.follow("/minions/web2")
    expect(limited.region("Status")).to_contain_text("not yours to see")
    expect(limited.region("Changes")).to_contain_text("No changes to show")

    console = open_console(gateway).log_in("labadmin")
    page, main = console.page, console.main
    expect(page).to_have_url(re.compile("/ui/status$"))
    console.field("Search by id or grain").fill("web")
    expect(main).to_contain_text("Status2 minions")
    failed = main.get_by_role("button", name=re.compile(r"^\d+ failed"))
    expect(failed).to_contain_text("1 failed")
    states = main.get_by_role("table", name="states")
    expect(states.get_by_role("row", name="shop-certificate")).to_contain_text(MISSING_CERTIFICATE)
    watcher = console.new_tab()
    watcher.visit("/status?search=web&status=failed")
    expect(watcher.region("Minions that are failed")).to_contain_text("web2")

    states.get_by_role("link", name="shop-certificate").click()
    expect(console.region("web2")).to_contain_text(MISSING_CERTIFICATE)
    expect(main.locator(f"dd a[href*='{good}']")).to_be_visible()
    main.get_by_role("link", name="See the run on web2").click()
    expect(console.dialog).to_contain_text(MISSING_CERTIFICATE)
    assert f"/jobs/{bad}" in page.url
    page.go_back()

    stock_shop(lab, without_certificate=[])
    console.button("Run again on web2").click()
    expect(console.field("Arguments")).to_have_value("shop")
    console.button("Run").click()
    console.button("Run on 1 minion").click()
    expect(console.button("web2: succeeded")).to_be_visible()
    expect(watcher.main).to_contain_text("No minion is failed")


def test_a_minions_page_follows_its_status_and_its_changes(lab, api, console, mark):
    console.follow(f"/minions/db1?name=/srv/{mark}")
    changes = console.region("Changes")
    expect(changes).to_contain_text("No changes to show")
    for contents in ("one", "two"):
        given = {"name": f"/srv/{mark}", "contents": contents}
        api.run("db1", "state.single", "file.managed", kwargs=given)
    expect(changes.get_by_role("listitem")).to_have_count(2)
    expect(console.region("Status")).to_contain_text("The last run changed something")
    newest = changes.get_by_role("listitem").first
    expect(newest).to_contain_text("labadmin API")
    newest.locator("summary").click()
    expect(newest.locator(".added")).to_have_text("+two")


def test_a_state_run_shows_how_far_each_minion_has_come(lab, api, console):
    stock_shop(lab, without_certificate=[])
    console.go_to("Run")
    console.fill_job("web*", "state.apply", "upgrade")
    console.page.get_by_role("switch", name="Progress").check()
    console.button("Run").click()
    console.button("Run on 2 minions").click()
    rows = console.region("Progress").get_by_role("listitem")
    at_migration = "2 of 4, last done shop-cache"
    try:
        expect(rows).to_contain_text([at_migration, at_migration])
        end_migration(lab, "web1")
        expect(rows).to_have_count(1)
        console.page.reload()
        expect(rows).to_have_text([re.compile(f"^web2.*{at_migration}$")])
    finally:
        end_migration(lab, "web1", "web2")
    expect(console.button("2 succeeded")).to_be_visible()
    expect(console.region("Progress")).to_have_count(0)
    console.button("Edit and run").click()
    expect(console.page.get_by_role("switch", name="Progress")).to_be_checked()
    expect(console.field("Arguments")).to_have_value("upgrade")


def test_an_orchestration_grows_as_a_tree_with_its_minions_states(lab, api, console):
    stock_shop(lab, without_certificate=["web2"])
    call = {"kind": "runner", "function": "state.orchestrate", "args": ["release"]}
    jid = api.post("/jobs", call)["jid"]
    console.follow(f"/jobs/{jid}")
    tree = console.region("Steps")
    steps = tree.locator("details:not(details details) > summary")
    try:
        expect(steps).to_contain_text([re.compile("running.*upgrade-first")])
        expect(tree.get_by_role("link", name="state.sls")).to_be_visible()
    finally:
        end_migration(lab, "web1")
    ended = ["changed.*upgrade-first", "failed.*deploy-all.*1 failed", "failed.*announce"]
    expect(steps).to_have_text([re.compile(step) for step in ended])
    expect(tree.get_by_role("group", name="web2")).to_contain_text(MISSING_CERTIFICATE)

    tree.get_by_role("link", name="state.sls").click()
    expect(console.main).to_contain_text("SourceOrchestration")
    console.main.get_by_role("link", name=jid).click()
    expect(tree).to_be_visible()


def test_the_history_leaves_scheduled_runs_out_until_asked(lab, api, console, mark):
    schedule = {"function": "test.fib", "job_args": [3], "seconds": 3600, "run_on_start": False}
    api.run("db1", "schedule.add", mark, kwargs=schedule)
    try:
        api.run("db1", "schedule.run_job", mark)
        wait_until(lambda: api.get("/jobs", function="test.fib")["items"], "the scheduled run")
    finally:
        api.run("db1", "schedule.delete", mark)
    api.run("db1", "test.fib", 4)
    started_by = console.main.locator("td[data-label='Started by']")
    console.follow("/jobs?function=test.fib")
    expect(started_by).to_have_text(["labadmin API"])
    console.field("Source").select_option("schedule")
    expect(started_by).to_have_text([f"{mark} Schedule"])
    console.field("Source").select_option("any")
    expect(started_by).to_have_count(2)
    console.field("Changes").select_option("some")
    expect(console.main).to_contain_text("No jobs to show")


def test_a_dry_run_changes_nothing_and_its_curl_command_does_the_same(lab, gateway, api, console):
    stock_shop(lab, without_certificate=[])
    console.go_to("Run")
    held = []
    console.page.route("**/api/v1/arguments", lambda route: held.append(route))
    with console.page.expect_request("**/api/v1/arguments"):
        console.fill_job("web1", "state.apply", r"""shop pillar="{note: it's \$HOME}" """)
    console.page.get_by_role("switch", name="Dry run").check()
    expect(console.main).to_contain_text("Reading the arguments")
    expect(console.page.locator("#curl")).to_have_count(0)
    held[-1].continue_()
    expect(console.page.locator("#curl")).to_contain_text('"test":true')
    command = console.page.locator("#curl").inner_text()
    console.button("Dry run").click()
    expect(console.region("succeeded: web1")).to_contain_text("1 would change")

    script = f"TOKEN={gateway.login().token}\n{command}"
    by_curl = json.loads(subprocess.check_output(["sh", "-c", script], timeout=60))
    for job in (api.finished(by_curl["jid"]), api.job(console.page.url.split("/")[-1])):
        assert (job["target"], job["function"], job["args"]) == ("web1", "state.apply", ["shop"])
        assert job["kwargs"] == {"pillar": {"note": "it's $HOME"}, "test": True}
    assert "workers = 4" in (lab.minions["web1"].root / "srv/shop/shop.conf").read_text()


def test_a_looked_up_state_run_shows_every_minion_by_name(lab, api, console):
    stock_shop(lab, without_certificate=["web2"])
    jid = api.run("web*", "state.apply", "shop")["jid"]
    console.follow(f"/jobs/{api.call('runner', 'jobs.lookup_jid', jid)['jid']}")
    expect(console.main.locator(".minion-run > .member")).to_have_text(["web2", "web1"])
    expect(console.main.get_by_role("group", name="web2")).to_contain_text(MISSING_CERTIFICATE)


def test_a_rollout_is_paused_resumed_and_cancelled(lab, api, console, mark):
    call = {"target": ["db1", "web1", "web2"], "function": "lab.mark", "args": [mark]}
    rollout = api.post("/rollouts", {**call, "batch_size": 1, "batch_wait_seconds": 600})["id"]
    console.follow(f"/rollouts/{rollout}")
    state = console.main.get_by_role("status").first
    expect(console.button("db1: succeeded")).to_be_visible()
    console.button("Pause").click()
    expect(state).to_have_text("paused")
    console.button("Resume…").click()
    console.button("Resume the rollout").click()
    expect(state).to_have_text("running")
    console.button("Cancel…").click()
    expect(console.dialog).to_contain_text("2 minions will not be sent lab.mark")
    console.button("Cancel the rollout").click()
    expect(state).to_have_text("cancelled")
    assert api.get(f"/rollouts/{rollout}")["state"] == "cancelled"


def test_filters_narrow_the_lists_and_stay_in_the_address(api, console):
    # It fails, and no other test runs it.
    api.run("db1", "test.filtered")
    api.run("web*", "test.true")
    plot = console.region("Outcomes over time")
    names = console.main.get_by_role("table").get_by_role("link")
    console.go_to("History")
    console.field("Function").fill("test.[ft][ir][lu]*")
    expect(names).to_have_text(["test.true", "test.filtered"])
    expect(plot).to_contain_text(re.compile(r"1 failed or lost\s*0 silent\s*2 succeeded"))
    console.field("Outcome").select_option("failed")
    console.page.reload()
    assert console.page.url.endswith("&outcome=failed")
    expect(names).to_have_text(["test.filtered"])
    expect(plot).to_contain_text(re.compile(r"1 failed or lost\s*0 silent\s*0 succeeded"))

    for _ in range(51):
        api.call("runner", "test.arg")
    console.follow("/jobs?function=test.arg")
    console.button("Next").click()
    expect(console.main).to_contain_text("Page 2")
    names.first.click()
    expect(console.main.get_by_role("link", name="Events")).to_be_visible()
    console.page.go_back()
    expect(console.main).to_contain_text("Page 2")


def test_a_lost_connection_is_shown_and_the_stream_resumes(lab, new_gateway, open_console, mark):
    gateway = new_gateway().start()
    console = open_console(gateway).log_in("labadmin")
    console.follow(f"/events?tag={mark}")
    tags = console.main.get_by_role("listitem").locator("code")
    console.expect_status("live")
    lab.master.fire_event(f"{mark}/before", {})
    expect(tags).to_have_text([f"{mark}/before"])

    # The browser stays away until the gateway is back and has heard one more event.
    console.page.context.set_offline(True)
    gateway.restart()
    expect(console.main).to_contain_text("The connection to the gateway is lost")
    with Api(gateway.login()).sse(tag=f"{mark}/*") as stream:
        lab.master.fire_event(f"{mark}/meanwhile", {})
        stream.until(f"{mark}/meanwhile")
    console.page.context.set_offline(False)
    expect(tags).to_have_text([f"{mark}/meanwhile", f"{mark}/before"])
    expect(console.main).to_contain_text("Events are missing here")
    expect(console.main).not_to_contain_text("is lost")


def test_of_a_20_mb_return_the_page_holds_only_the_start(lab, api, console):
    jid = crowd.add_job(lab.master, datetime.now(UTC), "cmd.run", {"web1": (HUGE, 0)})
    console.follow(f"/jobs/{jid}")
    expect(console.main).to_contain_text("Only the start is shown.")
    assert len(console.main.inner_text()) < 10_000
    with console.page.expect_download() as download:
        console.button("Download all").click()
    assert json.loads(download.value.path().read_text()) == HUGE


def test_a_job_runs_by_keyboard_alone_behind_a_prefix(new_gateway, open_console):
    gateway = new_gateway({"rest_cherrypy": {"root_prefix": "/salt"}}).launch().wait_listening()
    console = open_console(gateway, "/salt")
    keys = console.page.keyboard
    console.visit("/run")
    expect(console.field("User")).to_be_focused()
    keys.type("labweb")
    keys.press("Tab")
    keys.type(f"{PASSWORD}\n")
    expect(console.field("Target")).to_be_visible()
    for _ in range(20):
        if console.field("Target").evaluate("(field) => field === document.activeElement"):
            break
        keys.press("Tab")
    keys.type("web1")
    keys.press("Tab")
    keys.press("Tab")
    keys.type("test.pin")
    expect(console.page.get_by_role("option", name="test.ping")).to_be_visible()
    for key in ("ArrowDown", "Enter"):
        keys.press(key)
    expect(console.field("Function")).to_have_value("test.ping")
    keys.press("Enter")
    expect(console.button("web1: succeeded")).to_be_visible()
    assert "/salt/ui/jobs/" in console.page.url


def test_an_api_key_is_shown_once_and_its_story_is_in_the_audit_trail(gateway, console, mark):
    main = console.main
    console.go_to("API keys")
    console.button("New API key").click()
    console.field("Name").fill(mark)
    console.field("Rules").fill("test.ping")
    expect(console.dialog).to_contain_text("The rules must be a list")
    console.field("Rules").fill('["test.ping", "web*"]')
    expect(console.dialog).to_contain_text("web* looks like a target")
    expect(console.button("Create the API key")).to_be_disabled()
    console.field("Rules").fill("[{web*: [test.ping]}]")
    expect(console.region("What the API key may do")).to_contain_text(
        re.compile(r"Run test.ping on web\*\s*Now 2 minions: web1, web2")
    )
    console.button("Create the API key").click()
    token = console.page.locator("#token").inner_text()
    script = Api(gateway.anonymous.using(token))
    assert results(script.run("web1", "test.ping")) == {"web1": "succeeded"}
    assert refusal(script.run, "web1", "test.echo", MARKUP).status == 403
    assert script.client.local("web1", ["test.ping", "cmd.run"], [], ["id"]).status in (401, 403)
    script.get("/permissions")

    # An open page catches up by itself, at the latest when it comes into view.
    row = main.get_by_role("row", name=mark)
    console.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(row.locator("[data-label='Last used']")).to_have_text("just now")
    expect(row).to_contain_text(token.split("_")[1])
    console.page.reload()
    console.button(f"Revoke {mark}").click()
    expect(main).not_to_contain_text(token)
    console.button("Revoke the API key").click()
    expect(row).to_have_count(0)
    assert refusal(script.get, "/session").status == 401

    console.go_to("Audit")
    expect(main.get_by_role("row").filter(has_text="Revoke an API key")).to_contain_text(mark)
    expect(main).not_to_contain_text("GET /api/v1/permissions")
    console.page.get_by_role("switch", name="Show reads").check()
    expect(main).to_contain_text("GET /api/v1/permissions")
    console.field("Verdict").select_option("refused")
    console.field("Function").fill("test.ech?")
    console.field("Minion").fill("web1")
    console.field("Part of an argument").fill("onerror")
    # A filter applies once the typing rests.
    expect(console.page).to_have_url(re.compile("argument=onerror"))
    console.settle()
    main.get_by_role("link", name=mark).first.wait_for()
    expect(main.locator("tbody tr")).to_have_count(1)
    console.button("Call").click()
    expect(console.dialog).to_contain_text(MARKUP)
    assert console.page.evaluate(NO_MARKUP)
    console.button("Close").click()
    console.follow(f"/audit?function=cmd.*&api_key={token.split('_')[1]}")
    expect(main.locator("tbody tr")).to_have_text([re.compile("cmd.run")])
    console.follow("/audit?day=2020-01-01")
    expect(main).to_contain_text("No records to show")


def test_single_sign_on_ends_at_the_page_that_was_asked_for(lab, new_gateway, open_console):
    rules = {"pam": {"labadmin": FULL_RIGHTS}, "sso": {"webs%": [{"web*": ["test.*"]}]}}
    gateway = new_gateway({"external_auth": rules})
    with Provider(lab.sandbox, lab.reserve_port()) as provider:
        gateway.configure({"saltgate": {"oidc": provider.settings(gateway.url)}})
        console = open_console(gateway.start())
        page, sign_on = console.page, console.main.get_by_role("link", name="Log in with Lab SSO")
        console.visit("/run?target=web1")
        sign_on.click()
        expect(console.main).to_contain_text("The gateway cannot reach the identity provider.")
        assert console.violations() == console.faults == []

        provider.start()
        console.sign_on(provider.url, "bob")
        expect(console.field("Target")).to_have_value("web1")
    expect(page.get_by_role("banner")).to_contain_text("sso · limited rights")
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0
