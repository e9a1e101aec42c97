"""The console's lists, forms and offers, on the shared lab. Each test covers one topic's faults."""

import re

import pytest
from playwright.sync_api import expect

from lab import Api, results, wait_until
from lab.browser import PHONE
from lab.settings import PATIENT


@pytest.fixture(scope="module")
def gateway(lab):
    with lab.new_gateway(PATIENT) as gateway:
        yield gateway.start()


@pytest.fixture(scope="module")
def api(gateway):
    return Api(gateway.login())


@pytest.fixture
def console(open_console, gateway):
    return open_console(gateway).log_in("labadmin")


def test_arguments_are_read_as_salt_reads_them_and_shown_before_they_are_sent(lab, api, console):
    words = ['{"debug": true}', "--opt=a b", "1.0", '"1.10"', "pillar={v: 7}"]
    line = """'{"debug": true}' --opt="a b" 1.0 '"1.10"' pillar='{v: 7}'"""
    console.go_to("Run")
    console.fill_job("web1", "test.arg", "'open")
    expect(console.main).to_contain_text("not closed")
    expect(console.button("Run")).to_be_disabled()
    console.field("Arguments").fill('pillar={"v": 1.10}')
    expect(console.main).to_contain_text("put the whole value in single quotes")
    expect(console.button("Run")).to_be_disabled()
    console.field("Arguments").fill("""'"a=b"'""")
    expect(console.main).to_contain_text("would read argument 1 as a keyword")
    expect(console.main.locator("form")).not_to_contain_text(re.compile(r"args\[|kwargs|`"))

    console.field("Arguments").fill(line)
    sent = ['{"debug":true} map', '"--opt=a b" text', "1.0 number", '"1.10" text', '{"v":7} map']
    expect(console.region("Arguments as sent").get_by_role("definition")).to_have_text(sent)
    console.button("Run").click()
    expect(console.button("web1: succeeded")).to_be_visible()
    ours = results(api.job(console.page.url.split("/")[-1]), "return")["web1"]
    salts = lab.master.salt("--", "web1", "test.arg", *words)["web1"]
    assert repr(ours["args"]) == repr(salts["args"])
    assert ours["kwargs"]["pillar"] == salts["kwargs"]["pillar"]


def test_an_action_is_offered_only_where_it_can_work(
    lab, api, console, mark, release_file, in_background
):
    main, run = console.main, console.button("Run")
    console.go_to("Run")
    console.fill_job("nobody*", "cmd.run", "true")
    expect(main).to_contain_text("The target matches no minion.")
    expect(run).to_be_disabled()
    console.field("Match by").select_option("pcre")
    console.field("Target").fill("web(")
    expect(main).to_contain_text("regular expression")
    expect(run).to_be_disabled()

    console.button("Wheel").click()
    console.field("Function").fill("key.")
    expect(console.page.get_by_role("option", name="key.finger").first).to_be_visible()
    expect(console.page.get_by_role("option", name="key.gen")).to_have_count(0)
    console.field("Function").fill("key.gen")
    expect(main).to_contain_text("returns a secret")
    expect(run).to_be_disabled()

    # A runner of `salt-run` is not the gateway's to stop.
    (lab.file_root / f"{mark}.sls").write_text(
        f"wait:\n  cmd.run:\n    - name: until [ -e {release_file} ]; do sleep 0.1; done\n"
    )
    running = in_background(lab.master.salt_run, "state.orchestrate", mark)
    try:
        query = {"function": "state.orchestrate", "outcome": "running"}
        jid = wait_until(lambda: api.get("/jobs", **query)["items"], "the runner")[0]["jid"]
        with console.page.expect_response("**/cancellable") as verdict:
            console.follow(f"/jobs/{jid}")
        assert "only a runner that a gateway started" in verdict.value.json()["reason"]
        expect(main.get_by_role("link", name="Events")).to_be_visible()
        expect(console.button("Cancel…")).to_have_count(0)
    finally:
        release_file.touch()
    running.result()

    # A native runner is, and it really ends.
    sleep = {"kind": "runner", "function": "test.sleep", "args": [120], "wait_seconds": 0}
    jid = api.post("/jobs", sleep)["jid"]
    console.follow(f"/jobs/{jid}")
    console.button("Cancel…").click()
    console.button("Cancel the job").click()
    expect(main).to_contain_text("Cancelled by labadmin")


def test_a_search_of_the_fleet_takes_what_people_type(lab, api, console, pending_key):
    lab.master.offer_key(f"{pending_key}-WEB-1")
    names = console.main.get_by_role("table").get_by_role("link")
    search = console.field("Search by id or grain")
    console.go_to("Fleet")
    for words, found in {
        "role: db": ["db1"],
        "web": [f"{pending_key}-WEB-1", "web1", "web2"],
        "web2 or role=db": ["db1", "web2"],
        "role:web not 2": ["web1"],
    }.items():
        search.fill(words)
        expect(names).to_have_text(sorted(found))
        expect(console.main).to_contain_text(f"Found {len(found)} minion")
    search.fill("nobody")
    expect(console.main).to_contain_text("All words must match")
    expect(console.main.get_by_role("link", name="Run on these")).to_have_count(0)

    console.follow("/minions?key_state=rejected")
    chosen = console.region("Minion key").get_by_role("button", pressed=True)
    expect(chosen).to_have_text(re.compile(r"rejected\s*0"))
    chosen.click()
    expect(names.first).to_be_visible()


def test_many_pending_keys_are_paged_searched_and_accepted(lab, console, pending_key):
    page, main, pki = console.page, console.main, lab.master.pki_dir
    ids = [pending_key, *(f"{pending_key}-{number:02}" for number in range(51))]
    for number, name in enumerate(ids[1:]):
        # Other digits in the modulus give each a fingerprint of its own.
        key = lab.master.offer_key(name)
        text = key.read_text()
        key.write_text(f"{text[:110]}{number:02}{text[112:]}")

    console.go_to("Fleet")
    console.button("Next").click()
    main.get_by_role("link", name="web1").click()
    page.go_back()
    expect(main).to_contain_text("Page 2")

    console.visit("/keys")
    console.button("Next").click()
    assert page.url.endswith("/keys?state=pending")
    console.button(f"Reject {ids[-1]}").click()
    expect(console.dialog).to_contain_text("process exits")
    console.button("Back").click()
    console.button(f"Delete {ids[-1]}").click()
    console.button("Delete key").click()
    expect(main).to_contain_text(f"The minion key of {ids[-1]} was deleted.")
    assert not list(pki.glob(f"minions*/{ids[-1]}"))

    console.button(f"Accept {ids[-2]}").click()
    expect(main).not_to_contain_text("was deleted")
    console.button("Accept key").click()
    # The key's event may reload the list while the dialog still covers the page.
    expect(main).to_contain_text(f"The minion key of {ids[-2]} was accepted.")
    expect(main.locator("tbody tr")).to_have_count(50)
    assert page.evaluate("document.querySelector('main').contains(document.activeElement)")

    console.field("Search by id or fingerprint").fill(f"{pending_key}-1")
    expect(main).to_contain_text("Found 10 minion keys")
    prints = main.locator("tbody code").all_text_contents()[:3]
    console.button("Accept many…").click()
    console.field("Fingerprints").fill("\r\n".join(f"local: {one}" for one in prints))
    expect(console.button("Accept 3 minion keys")).to_be_enabled()
    (pki / "minions_pre" / ids[13]).write_text((pki / "minions/web1").read_text())
    console.button("Accept 3 minion keys").click()
    expect(console.dialog).to_contain_text(
        f"Accepted 2 minion keys, and could not accept 1. {ids[13]}"
    )
    accepted = sorted(key.name for key in pki.glob(f"minions/{pending_key}*"))
    assert accepted == [ids[11], ids[12], ids[-2]]


def test_events_keep_their_times_and_a_finished_job_has_its_own(api, console):
    page, main = console.page, console.main
    console.go_to("Events")
    console.expect_status("live")
    jid = api.run("web1", "test.ping")["jid"]
    done = main.get_by_role("listitem").filter(has_text=f"saltgate/job/{jid}/done")
    expect(done).to_be_visible()

    # This one is missed, and caught up after Back.
    console.go_to("Fleet")
    missed = api.run("web2", "test.ping")["jid"]
    with api.sse(jid=missed) as stream:
        fired = stream.until(f"saltgate/job/{missed}/done")["time"]
    page.go_back()
    late = main.get_by_role("listitem").filter(has_text=f"saltgate/job/{missed}/done")
    expect(late.locator("time")).to_have_attribute("datetime", fired)

    console.field("Filter by tag or jid").fill(f"{jid} /ret/")
    console.expect_status("the job has ended")
    expect(main).to_contain_text(f"salt/job/{jid}/ret/web1")
    expect(late).to_have_count(0)
    console.field("Filter by tag or jid").fill("")
    expect(late).to_be_visible()
    expect(done).to_have_count(1)

    console.visit(f"/jobs/{missed}")
    main.get_by_role("link", name="Events").click()
    expect(main).to_contain_text(f"salt/job/{missed}/ret/web2")


def test_an_unsent_form_survives_a_visit_elsewhere_but_not_a_logout_that_failed(
    gateway, open_console, mark
):
    console = open_console(gateway, with_page_cache=True).log_in("labadmin")
    page, arguments = console.page, console.field("Arguments")
    console.go_to("Run")
    console.fill_job("web1", "test.echo", mark)
    console.go_to("History")
    console.go_to("Run")
    expect(arguments).to_have_value(mark)
    # Only a page that comes out of the back/forward cache still has its memory.
    console.visit("/jobs")
    expect(console.menu).to_be_visible()
    console.back()
    expect(arguments).to_have_value(mark)

    other = console.new_tab()
    other.visit("/audit")
    expect(other.main.get_by_role("table")).to_be_visible()
    page.context.route("**/api/v1/session", lambda route: route.abort())
    page.context.route("**/api/v1/login-methods", lambda route: route.abort(), times=2)
    console.button("Log out").click()
    expect(console.main).to_contain_text("You are not logged out yet.")
    expect(other.menu).to_have_count(0)
    other.page.reload()
    expect(other.main).to_contain_text("You are not logged out yet.")

    # The logout gets through by itself, and so does the login page after it has failed to load.
    (cookie,) = page.context.cookies()
    page.context.unroute("**/api/v1/session")
    expect(console.field("Password")).to_be_visible()
    bearer = {"Authorization": f"Bearer {cookie['value']}"}
    session = console.url.replace("/ui", "/api/v1/session")
    assert page.request.get(session, headers=bearer).status == 401
    console.log_in("labadmin")
    expect(arguments).to_have_value("")
    assert page.evaluate("localStorage.length") == 0


def test_the_api_docs_fit_a_phone_and_show_the_start_of_a_stream(gateway, console):
    page = console.page
    page.goto(f"{gateway.url}/api/v1/docs")
    expect(page.locator("meta[name=viewport]")).to_have_attribute("content", re.compile("device"))
    with console.looking(("light", PHONE)):
        operation = page.locator(".opblock", has=page.locator("[data-path='/api/v1/events']"))
        operation.locator(".opblock-summary-control").click()
        assert not page.evaluate("document.documentElement.scrollWidth > innerWidth")
    console.button("Try it out").click()
    console.button("Execute").click()
    expect(operation.locator(".live-responses-table")).to_contain_text("retry: 1000")
