"""The console's main paths in each kind of installation, and its word of a frozen one."""

import re
from contextlib import ExitStack

from playwright.sync_api import expect

from lab import wait_until
from lab.browser import Console
from lab.environment import LOOPBACK
from lab.oidc import Provider
from lab.services import Nginx, Postgres
from lab.settings import FULL_RIGHTS, PATIENT

PREFIX = "/salt"


def pytest_generate_tests(metafunc):
    """The set-ups are costly, so only a run that names its releases has them."""
    if "set_up" in metafunc.fixturenames:
        chosen = metafunc.config.getoption
        is_thorough = chosen("all_releases") or chosen("release")
        metafunc.parametrize("set_up", ["proxied", "syndic"] if is_thorough else ["plain"])


def walk_main_paths(console: Console, lab, minion, new_key, between=lambda: None):
    """`between` is called halfway, with the console logged in."""
    page, main = console.page, console.main
    console.go_to("Minion keys")
    console.button(f"Accept {new_key}").click()
    console.button("Accept key").click()
    expect(main).to_contain_text(f"The minion key of {new_key} was accepted.")
    assert new_key in lab.master.salt_key("--list", "accepted")["minions"]
    console.go_to("Fleet")
    console.field("Search by id or grain").fill(new_key.upper())
    expect(main.get_by_role("table").get_by_role("link")).to_have_text([new_key])

    console.go_to("Run")
    console.fill_job(minion, "state.single", f"test.fail_without_changes name={new_key}")
    console.button("Run").click()
    console.dialog.get_by_role("button", name=re.compile("^Run on")).click()
    expect(console.region(f"failed: {minion}")).to_contain_text("Failure!")
    main.get_by_role("link", name="Events").click()
    console.expect_status("the job has ended")
    expect(main).to_contain_text(f"/ret/{minion}")
    between()

    console.go_to("Status")
    main.get_by_role("table", name="states").get_by_role("link", name=new_key).click()
    expect(console.region(minion)).to_contain_text("Failure!")
    console.go_to("Run")
    console.fill_job(minion, "lab.mark", new_key)
    page.get_by_role("switch", name="Rollout").check()
    console.button("Start rollout").click()
    console.dialog.get_by_role("button", name=re.compile("^Roll out on")).click()
    expect(console.button(f"{minion}: succeeded")).to_be_visible()
    assert lab.minions[minion].runs(new_key) == 1

    console.go_to("History")
    expect(main.get_by_role("table")).to_contain_text("lab.mark")
    console.go_to("Audit")
    console.field("Part of an argument").fill(f"name={new_key}")
    expect(main.locator("tbody tr")).to_have_text([re.compile("state.single")])
    console.button("Log out").click()
    expect(console.field("Password")).to_be_visible()
    page.go_back()
    expect(console.field("Password")).to_be_visible()


def walk_behind_proxy(lab, open_console, new_key):
    """Two gateways on PostgreSQL, behind nginx with TLS and a prefix, and with single sign-on."""
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(lab.sandbox, lab.reserve_port())).start()
        provider = stack.enter_context(Provider(lab.sandbox, lab.reserve_port()))
        port, file = lab.reserve_port(), lab.folder / f"database-{new_key}"
        file.touch(0o600)
        file.write_text(postgres.new_database(new_key))
        own = {
            "database_file": file,
            "trusted_proxies": [LOOPBACK],
            "oidc": provider.settings(f"https://{LOOPBACK}:{port}{PREFIX}"),
        }
        rules = {"pam": {"labadmin": FULL_RIGHTS}, "sso": {"admins%": FULL_RIGHTS}}
        settings = {"saltgate": own, "rest_cherrypy": {"root_prefix": PREFIX}}
        settings |= {"external_auth": rules, **PATIENT}
        provider.start()

        def start(gateway):
            ready = f"{PREFIX}/readyz"
            gateway.launch().wait_listening()
            wait_until(lambda: gateway.anonymous.get(ready).status == 200, "the gateway")
            return gateway

        pair = [start(stack.enter_context(lab.new_gateway(settings))) for _ in range(2)]
        nginx = stack.enter_context(Nginx(lab.sandbox, port, pair)).start()
        console = open_console(nginx.anonymous, PREFIX)
        pair[1].stop()
        console.sign_on(provider.url, "ann")
        cookies = console.page.context.cookies()
        assert [one["secure"] for one in cookies if one["name"] == "session_id"] == [True]

        def fail_over():
            start(pair[1])
            pair[0].kill()

        walk_main_paths(console, lab, "web1", new_key, fail_over)


def test_the_main_paths(set_up, request, release, make_lab, open_console, mark):
    with ExitStack() as stack:
        if set_up == "syndic":
            lab = stack.enter_context(make_lab(topology="syndic", minions=("web1",)))
        else:
            lab = request.getfixturevalue("lab")
        key = lab.master.offer_key(mark)
        for folder in ("minions", "minions_pre"):
            stack.callback((key.parent.with_name(folder) / mark).unlink, missing_ok=True)
        if set_up == "proxied":
            walk_behind_proxy(lab, open_console, mark)
        else:
            gateway = stack.enter_context(lab.new_gateway(PATIENT)).start()
            console = open_console(gateway).log_in("labadmin")
            walk_main_paths(console, lab, "edge1" if set_up == "syndic" else "web1", mark)


def test_a_frozen_master_or_gateway_shows_within_seconds(spare_lab, open_console):
    with spare_lab.new_gateway() as frozen, spare_lab.new_gateway() as awake:
        tabs = [open_console(gateway.start()).log_in("labadmin") for gateway in (frozen, awake)]
        frozen.freeze()
        spare_lab.master.freeze()
        try:
            # Well before the minute after which a request or a ping gives up.
            expect(tabs[0].main).to_contain_text("gateway is lost", timeout=40_000)
            expect(tabs[1].main).to_contain_text("master is not answering", timeout=40_000)
        finally:
            spare_lab.master.thaw()
            frozen.thaw()
        for tab in tabs:
            expect(tab.page.locator(".banner")).to_have_count(0)
