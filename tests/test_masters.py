"""Three real masters whose gateways share one PostgreSQL. `lab.masters` has the map of the fleet.

Permutations of claims, deadlines and a slow database are in the Rust simulation.
"""

import hmac
import http.client
import json
import os
import random
import shutil
import time
from contextlib import suppress
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from lab import PASSWORD, Api, Problem, refusal, results, wait_until
from lab.environment import FULL_SIZE
from lab.leaks import leaks_in
from lab.manual import check_examples
from lab.masters import ThreeMasters
from lab.services import Nginx
from lab.settings import FULL_RIGHTS, IMPATIENT

pytestmark = pytest.mark.only_on("3007")

NAMES = ["east", "south", "west"]
#: The masters that can reach each host.
ATTACHED = {
    "web1": {"east", "west"},
    "web2": {"east", "west"},
    "db1": {"west"},
    "app1@east": {"east"},
    "app1@south": {"south"},
}
ONCE_ON_EACH = dict.fromkeys(ATTACHED, 1)
LIMITED = {"east": [{"app*": ["lab.*"]}], "west": [{"db*": ["lab.*"]}], "south": ["test.*"]}
#: A gateway cannot read an `ldap(…)` target, so it leaves all of this user's calls to its master.
DECIDED_BY_THE_MASTER = ["test.*", {"ldap(dc=lab)": ["test.*"]}]
PUBLISH = """
import sys, salt.client
print(salt.client.LocalClient(mopts=opts).cmd_async("*", "lab.mark", sys.argv[1:]))
"""
KILLS = 30 if FULL_SIZE else 3


@pytest.fixture(scope="module")
def masters(make_lab):
    users = {"labadmin": FULL_RIGHTS, "labguest": FULL_RIGHTS, "labdb": DECIDED_BY_THE_MASTER}
    own = {"trusted_proxies": ["127.0.0.1"], "webhooks": {"signed": {"secret": "lab-hook-secret"}}}
    settings = {
        name: {**IMPATIENT, "external_auth": {"pam": {**users, "labops": rules}}, "saltgate": own}
        for name, rules in LIMITED.items()
    }
    with ThreeMasters(make_lab, settings) as masters:
        yield masters
        assert leaks_in(masters.postgres.query("SELECT json FROM audit")) == []


@pytest.fixture(scope="module")
def token(masters):
    return masters.gateways["east"].login().token


@pytest.fixture
def at(masters, token):
    """One login at each master's gateway, once every gateway knows the whole fleet."""
    for gateway in masters.gateways.values():
        if not gateway.is_running:
            gateway.start()
    apis = {name: Api(it.anonymous.using(token)) for name, it in masters.gateways.items()}

    def knows_all(api):
        listed = api.get("/minions", masters="all")
        return [part["state"] for part in listed["masters"]] == ["current"] * 3 and reaches_all(api)

    wait_until(lambda: all(map(knows_all, apis.values())), "three current inventories")
    return apis


@pytest.fixture
def release_file(masters, mark):
    path = masters.labs["east"].folder / f"release-{mark}"
    yield path
    path.touch()


def reaches_all(api):
    return all(master["reachable"] for master in api.get("/masters")["items"])


def host_of(result):
    minion = result["minion"]
    return f"{minion}@{result['master']}" if minion == "app1" else minion


def outcomes(job):
    """By host, of a job or a rollout on several masters."""
    by_host = {host_of(result): result["outcome"] for result in job["results"]}
    assert len(by_host) == len(job["results"]), job
    return by_host


def parts(job):
    return {part["master"]: part["state"] for part in job["masters"]}


def behind_nginx(masters, *gateways):
    east = masters.labs["east"]
    return Nginx(east.sandbox, east.reserve_port(), gateways).start()


def test_every_gateway_lists_the_same_masters_and_minions(at):
    for name, api in at.items():
        listed = api.get("/masters")["items"]
        assert [(it["name"], it["release"][:4], it["minions"], it["own"]) for it in listed] == [
            ("east", "3007", 4, name == "east"),
            ("south", "3006", 1, name == "south"),
            ("west", "3008", 3, name == "west"),
        ]
        minions = api.items("/minions", masters="all", limit=2)
        assert sorted((it["id"], it["masters"], it["connected_to"]) for it in minions) == [
            ("app1", ["east"], ["east"]),
            ("app1", ["south"], ["south"]),
            ("db1", ["east", "west"], ["west"]),
            ("web1", ["east", "west"], ["east", "west"]),
            ("web2", ["east", "west"], ["east", "west"]),
        ]


def test_the_manuals_examples_print_what_the_page_shows(masters, at):
    check_examples("docs/masters.md", masters.gateways["east"], masters.labs["east"].folder)


@pytest.mark.parametrize("name", NAMES)
def test_a_job_runs_once_on_each_host_from_any_gateway(masters, at, mark, name):
    started = at[name].start("*", "lab.mark", mark, masters="all", key=mark)
    for api in at.values():
        assert api.start("*", "lab.mark", mark, masters="all", key=mark)["jid"] == started["jid"]
        with api.sse(jid=started["jid"]) as stream:
            stream.until_end()
        returns = [it["data"] for it in stream.seen if "/ret/" in it["tag"]]
        assert sorted(host_of({**it, "minion": it["id"]}) for it in returns) == sorted(ATTACHED)
        job = api.finished(started["jid"])
        assert outcomes(job) == dict.fromkeys(ATTACHED, "succeeded")
        assert (job["ok"], job["warnings"], job["counts"]) == (True, [], {"succeeded": 5})
        assert parts(job) == dict.fromkeys(NAMES, "sent")
    assert masters.runs(mark) == ONCE_ON_EACH


@pytest.mark.parametrize("name", NAMES if FULL_SIZE else ["south"])
def test_a_gated_rollout_runs_once_on_each_host(masters, at, mark, name):
    call = {"target": "*", "function": "lab.mark", "args": [mark], "masters": "all"}
    check = {"function": "lab.mark", "args": [f"{mark}-check"], "expect": f"{mark}-check"}
    plan = {"stages": [1, "100%"], "hold_after": 1, "check": check, "wait_seconds": 55}
    held = at[name].post("/rollouts", call | plan)
    assert (held["state"], held["held"], len(masters.runs(mark))) == ("paused", True, 1)
    other = at[NAMES[NAMES.index(name) - 1]]
    other.post(f"/rollouts/{held['id']}/resume")
    done = other.get(f"/rollouts/{held['id']}", wait_seconds=55)
    assert (done["state"], done["ok"], done["check_counts"]) == ("done", True, {"passed": 5})
    assert outcomes(done) == dict.fromkeys(ATTACHED, "succeeded")
    assert masters.runs(mark) == masters.runs(f"{mark}-check") == ONCE_ON_EACH


def test_each_master_gives_a_limited_user_its_own_verdict(masters, at, mark):
    api = Api(masters.gateways["south"].login("labops"))
    preview = api.post("/preview", {"target": "db*", "function": "lab.mark", "masters": "all"})
    allowed = {part["master"]: part["allowed"] for part in preview["masters"]}
    assert (allowed["east"], allowed["west"], preview["allowed"]) == (False, True, False)

    job = api.run("app1", "lab.mark", mark, masters=["east", "south"])
    assert (parts(job), job["ok"]) == ({"east": "sent", "south": "refused"}, False)
    (warning,) = job["warnings"]
    assert warning.startswith("The master south refused the job: ")
    job = api.run("db1", "lab.mark", mark, masters=["east", "west"])
    assert parts(job) == {"east": "refused", "west": "sent"}
    refused = refusal(api.run, "web1", "lab.mark", mark, masters=["east", "west"])
    assert (refused.status, "east" in refused.detail, "west" in refused.detail) == (403, True, True)
    assert masters.runs(mark) == {"app1@east": 1, "db1": 1}

    seen = api.items("/minions", masters="all")
    assert sorted((it["id"], it["masters"]) for it in seen) == [
        ("app1", ["east"]),
        ("app1", ["south"]),
        ("db1", ["west"]),
    ]


def test_without_masters_a_job_reaches_no_further_and_says_so(masters, at, mark):
    job = at["south"].run("*", "lab.mark", mark)
    assert masters.runs(mark) == {"app1@south": 1}
    (warning,) = job["warnings"]
    assert all(word in warning for word in ("also matches", "east", "west", "`masters`"))


def test_what_other_masters_know_explains_a_silence(at):
    listed = at["south"].start(["app1", "db1"], "test.ping")
    # east has db1's minion key and none of its grains, so it expects db1 to match web1's address.
    guessed = at["east"].start("127.0.1.1", "test.ping", target_type="ipcidr")
    listed, guessed = (at["west"].finished(job["jid"]) for job in (listed, guessed))
    assert results(listed) == {"app1": "succeeded", "db1": "unresponsive"}
    assert "connected to the master west" in results(listed, "reason")["db1"]
    assert results(guessed) == {"db1": "not_targeted", "web1": "succeeded"}


def test_another_masters_job_is_cancelled(masters, at, mark, release_file):
    jid = at["south"].start("app1", "lab.hold", mark, str(release_file))["jid"]
    wait_until(lambda: masters.runs(mark), "the job to begin")
    with at["east"].sse(jid=jid) as stream:
        at["west"].cancel(jid)
        stream.until(f"saltgate/job/{jid}/done")
    assert "Cancelled by" in results(at["east"].finished(jid), "reason")["app1"]
    assert mark not in str(at["south"].run("app1", "saltutil.running")["results"])


def test_a_deleted_minion_key_says_where_it_remains(masters, at, mark):
    east = masters.labs["east"].master
    files = [lab.master.pki_dir / "minions" / mark for lab in masters.labs.values()]
    for file in files:
        shutil.copy(east.pki_dir / "master.pub", file)

    def holders():
        keys = at["east"].items("/keys", masters="all", search=mark)
        return [key["masters"] for key in keys]

    wait_until(lambda: holders() == [NAMES], "the minion key in each inventory")
    answer = at["east"].send("DELETE", f"/keys/{mark}").json
    assert [it["master"] for it in answer["remains"]] == ["south", "west"]
    assert "remains accepted" in answer["warnings"][0]
    assert [file.exists() for file in files] == [False, True, True]
    answer = at["east"].send("DELETE", f"/keys/{mark}?masters=all").json
    changed = {it["name"]: it["outcome"] for it in answer["masters"]}
    assert changed == {"east": "no_key", "south": "changed", "west": "changed"}
    assert (answer["remains"], any(file.exists() for file in files)) == ([], False)
    wait_until(lambda: not holders(), "the minion key to leave each inventory")


def test_bad_input_is_refused_with_its_reason(masters, at, mark):
    api, body = at["east"], {"target": "*", "function": "lab.mark", "args": [mark]}
    for refused in (
        refusal(api.get, "/minions", masters="north"),
        refusal(api.post, "/jobs", {**body, "masters": ["east", "north"]}),
        refusal(api.post, "/rollouts", {**body, "masters": ["north"], "batch_size": 1}),
    ):
        assert refused.status == 422
        assert all(name in refused.detail for name in ["north", *NAMES]), refused.detail
    runner = {"kind": "runner", "function": "test.arg", "wait_seconds": 50}
    assert refusal(api.post, "/jobs", {**runner, "masters": "all"}).status == 422
    assert results(api.post("/jobs", {**runner, "masters": "south"})) == {"south": "succeeded"}

    local = Api(masters.gateways["south"].login("labdb"))
    assert results(local.run("app1", "test.ping")) == {"app1": "succeeded"}
    refused = refusal(local.run, "app1", "test.ping", masters="east")
    assert refused.status == 403
    assert "only the master south can decide" in refused.detail

    with masters.new_gateway("south", {"saltgate": {"master_name": "east"}}) as impostor:
        assert impostor.launch().wait_exit() != 0
        assert "saltgate.master_name" in impostor.log()
    assert masters.runs(mark) == {}


def test_a_gateway_that_comes_back_gets_no_old_job(masters, at, mark):
    masters.gateways["south"].freeze()
    try:
        job = at["east"].run("app1", "lab.mark", mark, masters=["east", "south"])
        assert refusal(at["east"].run, "app1", "lab.mark", mark, masters="south").status == 503
    finally:
        masters.gateways["south"].thaw()
    assert (parts(job), job["ok"]) == ({"east": "sent", "south": "not_reached"}, False)
    assert job["warnings"][0].startswith("The master south was not reached")
    assert at["east"].run("app1", "test.ping", masters="south")["ok"]
    assert masters.runs(mark) == {"app1@east": 1}


def test_logins_api_keys_and_logouts_hold_everywhere(masters, at):
    one = Api(masters.gateways["east"].login())
    other = Api(at["south"].client.using(one.client.token))
    key = one.post("/api-keys", {"name": "ci", "rules": [{"db*": ["test.*"]}]})
    by_key = Api(other.client.using(key["token"]))
    # The API key's limits go to the other master with the request.
    assert by_key.run("db1", "test.ping", masters="west")["ok"]
    assert refusal(by_key.run, "web1", "test.ping", masters="west").status == 403
    with other.websocket() as first, by_key.sse() as second:
        one.delete(f"/api-keys/{key['id']}")
        one.delete("/session")
        assert {refusal(api.get, "/session").status for api in (other, by_key)} == {401}
        first.until_end()
        second.until_end()


def test_a_revocation_reaches_the_other_masters_tokens(masters, at):
    credentials = {"username": "labguest", "password": PASSWORD, "eauth": "pam"}
    south = masters.gateways["south"].anonymous
    token = south.post("/token", credentials).json[0]["token"]
    folder = masters.labs["south"].master.cache_dir / "tokens"
    assert list(folder.glob(f"{token}*"))
    masters.gateways["east"].command_line("user", "revoke", "labguest")
    assert south.using(token).get("/keys").status == 401
    wait_until(lambda: not list(folder.glob(f"{token}*")), "its file to be removed")


def test_a_signed_hook_fires_at_one_gateway_only(at):
    signature = hmac.new(b"lab-hook-secret", b"{}", "sha256").hexdigest()
    headers = {"Content-Type": "application/json", "X-Hub-Signature-256": f"sha256={signature}"}
    senders = [api.client.using(None) for api in at.values()]
    answers = [sender.request("POST", "/hook/signed", b"{}", headers) for sender in senders]
    assert [answer.status for answer in answers] == [200, 409, 409]


def test_behind_nginx_a_jobs_stream_resumes_at_any_gateway(masters, at, mark, release_file):
    with behind_nginx(masters, masters.gateways["east"], masters.gateways["south"]) as nginx:
        client = replace(nginx.anonymous, source="127.0.2.7")
        credentials = {"username": "labadmin", "password": PASSWORD, "eauth": "pam"}
        answer = client.post("/login", credentials, {"X-Forwarded-For": "192.0.2.1"})
        assert "Secure" in answer.headers["Set-Cookie"]
        api = Api(nginx.anonymous.using(answer.result["token"]))
        assert api.items("/audit", action="login")[0]["address"] == "127.0.2.7"

        with api.sse() as own, api.client.events() as plain, api.client.websocket() as socket:
            socket.subscribe()
            assert api.client.post("/hook/through", {}).status == 200
            for stream in (own, plain, socket):
                stream.until("salt/netapi/hook/through")

        jid = api.start("app1", "lab.hold", mark, str(release_file), masters="south")["jid"]
        with api.sse(jid=jid) as stream:
            after = stream.until(f"salt/job/{jid}/new")["id"]
        masters.gateways["east"].kill()
        with api.sse(after, jid=jid) as first, api.websocket(after, jid=jid) as second:
            release_file.touch()
            for stream in (first, second):
                stream.until(f"saltgate/job/{jid}/done")
                assert stream.tags.count(f"salt/job/{jid}/ret/app1") == 1
                assert not {"saltgate/gap", f"salt/job/{jid}/new"} & set(stream.tags)


def test_two_gateways_of_one_master_store_a_job_once_and_take_over(masters, at, mark, release_file):
    with masters.new_gateway("east") as doomed:
        api = Api(doomed.start().anonymous.using(at["east"].client.token))
        with api.sse() as first, at["east"].sse() as second:
            jid = api.run("web*", "test.ping")["jid"]
            for stream in (first, second):
                stream.until(f"saltgate/job/{jid}/done")
                # A slow minion is probed, and is then `running` before it has an outcome.
                tags = [it["tag"] for it in stream.seen if it["data"].get("outcome") != "running"]
                told = [tag for tag in tags if tag.startswith(f"saltgate/job/{jid}/outcome")]
                assert sorted(tag[-4:] for tag in told) == ["web1", "web2"]
        listed = [job["counts"] for job in at["east"].items("/jobs") if job["jid"] == jid]
        assert listed == [{"succeeded": 2}]

        call = {"target": "web*", "function": "lab.hold", "args": [mark, str(release_file)]}
        rollout = api.post("/rollouts", {**call, "batch_size": 1})["id"]
        wait_until(lambda: masters.runs(mark), "the first batch")
    release_file.touch()
    assert at["east"].get(f"/rollouts/{rollout}", wait_seconds=55)["counts"] == {"succeeded": 2}
    assert masters.runs(mark) == {"web1": 1, "web2": 1}


def test_a_batch_is_not_called_lost_by_a_gateway_that_cannot_see_it(
    masters, at, mark, release_file
):
    call = {"target": "web*", "function": "lab.hold", "args": [mark, str(release_file)]}
    route = f"/rollouts/{at['east'].post('/rollouts', {**call, 'batch_size': 1})['id']}"
    wait_until(lambda: masters.runs(mark), "the first batch")
    masters.gateways["east"].kill()
    release_file.touch()
    reason = wait_until(lambda: at["west"].get(route)["reason"], "the rollout to say why it waits")
    assert "a gateway of the master east" in reason
    assert (at["west"].get(route)["state"], masters.runs(mark)) == ("running", {"web1": 1})
    masters.gateways["east"].start()
    assert at["west"].get(route, wait_seconds=55)["counts"] == {"succeeded": 2}
    assert masters.runs(mark) == {"web1": 1, "web2": 1}


def test_the_other_master_of_a_pair_takes_a_rollout_over(masters, at, mark):
    call = {"target": "web*", "function": "lab.mark", "args": [mark]}
    plan = {"stages": [1, 1], "hold_after": 1, "wait_seconds": 55}
    route = f"/rollouts/{at['east'].post('/rollouts', call | plan)['id']}"
    masters.gateways["east"].kill()
    assert masters.runs(mark) == {"web1": 1}
    with behind_nginx(masters, masters.gateways["east"], masters.gateways["west"]) as nginx:
        api = Api(nginx.anonymous.using(at["west"].client.token))
        api.post(f"{route}/resume")
        done = api.get(route, wait_seconds=55)
    assert (done["state"], done["counts"]) == ("done", {"succeeded": 2})
    assert masters.runs(mark) == {"web1": 1, "web2": 1}


def test_the_console_shows_and_chooses_masters(masters, at, open_console, mark):
    console = open_console(masters.gateways["south"]).log_in("labadmin")
    main, faults = console.main, {}
    rows = main.get_by_role("row")
    console.go_to("Masters")
    expect(main.get_by_role("link")).to_have_text(NAMES)
    faults["masters"] = console.violations()
    console.go_to("Fleet")
    expect(main.get_by_role("link", name="app1")).to_have_count(2)
    expect(rows.filter(has_text="db1").locator(".tag")).to_have_text(["east", "west"])
    console.field("Master").select_option("south")
    expect(main.get_by_role("table").get_by_role("link")).to_have_text(["app1"])
    console.follow("/minions/app1")
    main.get_by_role("link", name="app1 on east").click()
    main.get_by_role("link", name="Run here").click()
    expect(console.field("south")).not_to_be_checked()

    console.field("south").check()
    console.fill_job("app1", "grains.get", "saltversion")
    expect(console.region("Reach")).to_contain_text("Several masters know app1")
    console.button("Run").click()
    expect(main.get_by_role("list", name="Masters")).to_have_text("east sentsouth sent")
    for master, release in {"east": "3007", "south": "3006"}.items():
        console.button(f"app1 on {master}: succeeded").click()
        expect(console.dialog).to_contain_text(release)
        console.button("Close").click()
    faults["job"] = console.violations()

    offered = masters.labs["east"].master.offer_key(mark)
    kept = shutil.copy(offered, masters.labs["west"].master.pki_dir / "minions_pre")
    console.follow(f"/keys?state=pending&search={mark}")
    expect(rows.locator(".tag")).to_have_text(["east", "west"])
    console.button(f"Delete {mark}").click()
    console.field("west").uncheck()
    faults["deleting"] = console.violations()
    console.button("Delete key").click()
    expect(main).to_contain_text("remains pending on the master west")
    assert not offered.exists()
    os.remove(kept)
    assert faults == {view: [] for view in faults}


def attempt(api, route, body):
    """The answer, its `Problem`, or `None` if the gateway died first."""
    with suppress(OSError, http.client.HTTPException):
        try:
            return api.post(route, body)
        except Problem as problem:
            return problem


def assert_accounts_for_every_host(work, ran):
    """Each host has succeeded once, or else a part that is named in a warning explains why not."""
    told, states = outcomes(work), parts(work)
    amiss = {name for name, state in states.items() if state not in ("sent", "planned")}
    assert sorted(states) == NAMES
    assert all(any(f"master {name}" in text for text in work["warnings"]) for name in amiss)
    assert work["ok"] == (not amiss and set(told.values()) == {"succeeded"})
    for host, reachable_by in ATTACHED.items():
        if told.get(host) == "succeeded":
            assert host in ran
        elif host in ran:
            assert "unknown" in {states[name] for name in reachable_by}
        else:
            assert host in told or reachable_by & amiss


def test_gateways_are_killed_at_seeded_moments(masters, at, mark, in_background):
    seed = os.environ.get("SALTGATE_SEED", "18")
    dice, answers = random.Random(seed), {}
    for number in range(KILLS):
        route, word = "/rollouts" if number % 5 == 2 else "/jobs", f"{mark}-{number}"
        body = {"target": "*", "function": "lab.mark", "args": [word], "masters": "all"}
        if route == "/rollouts":
            body |= {"stages": [1, "100%"], "check": {"function": "test.ping"}}
        taker, victim = dice.choice(NAMES), masters.gateways[dice.choice(NAMES)]
        answer = in_background(attempt, at[taker], route, body)
        # The moment of the kill: from the first request to the last return, mostly early.
        time.sleep(0.01 * (300 if route == "/rollouts" else 60) ** dice.random())
        victim.kill()
        victim.start()
        answers[word] = route, answer.result()

    def ended(route, word):
        found = [it for it in at["west"].items(route, limit=100) if it["args"] == [word]]
        assert len(found) <= 1
        for it in found:
            return at["west"].get(f"{route}/{it.get('jid') or it['id']}", wait_seconds=60)

    stored = {word: ended(route, word) for word, (route, _) in answers.items()}
    # Whatever was published late would run before this does.
    assert at["east"].run("*", "test.ping", masters="all")["ok"]
    for word, (_, answer) in answers.items():
        work, ran = stored[word], masters.runs(word)
        print(f"seed {seed}, {word}: ran {ran}; answered {answer!r:.80}; stored {work}")
        assert set(ran.values()) <= {1}
        if work is None:
            assert not isinstance(answer, dict)
            assert ran == {}
        else:
            assert work["state"] in ("done", "halted")
            assert not (isinstance(answer, Problem) and answer.status == 503 and ran)
            assert_accounts_for_every_host(work, ran)


def test_without_the_database_nobody_gets_in_until_it_is_back(masters, at, mark, in_background):
    east, south = masters.gateways["east"], masters.gateways["south"]
    admin, revoked = at["east"].client, east.login()
    assert revoked.post("/logout").status == 200
    south.stop()
    with admin.events() as stream:
        masters.postgres.kill()
        try:
            south.launch()
            # Each waits some seconds for the database.
            calls = [
                in_background(admin.local, "web1", "lab.mark", mark),
                in_background(revoked.get, "/keys"),
                in_background(refusal, at["west"].run, "*", "lab.mark", mark, masters="all"),
            ]
            stream.until_end()
            assert "database" in admin.get("/readyz").error(503)
            assert [call.result().status for call in calls] == [503] * 3
            # Salt itself does not depend on it.
            jid = masters.labs["south"].master.python(PUBLISH, f"{mark}-salt").strip()
            wait_until(lambda: masters.runs(f"{mark}-salt"), "Salt's own job")
            assert south.wait_listening().anonymous.get("/healthz").status == 200
        finally:
            masters.postgres.start()
    for gateway in masters.gateways.values():
        gateway.wait_ready()
        assert gateway.anonymous.using(revoked.token).get("/keys").status == 401
    wait_until(lambda: jid in [job["jid"] for job in at["east"].items("/jobs")], "it to be stored")
    wait_until(lambda: reaches_all(at["east"]), "each gateway to register again")
    assert at["east"].run("*", "test.ping", masters="all")["counts"] == {"succeeded": 5}
    assert masters.runs(mark) == {}


def test_one_command_moves_a_sqlite_store(masters, mark):
    postgres = masters.postgres
    with masters.labs["south"].new_gateway() as gateway:
        api = Api(gateway.start().login())
        job, key = api.run("app1", "test.echo", "é\0"), api.post("/api-keys", {"name": "ci"})
        gateway.configure({"saltgate": {"database": postgres.new_database(mark)}})
        assert (
            "stop it first" in gateway.command_line("store", "copy-to-postgres", check=False).stderr
        )
        gateway.stop()
        gateway.command_line("store", "copy-to-postgres")
        stored = postgres.query(f"SELECT return_json FROM results WHERE jid = '{job['jid']}'", mark)
        assert json.loads(stored) == "é\0"
        gateway.start()
        # Only a shared database names masters.
        job["masters"] = [{"master": "south", "state": "sent", "reason": None}]
        job["results"][0]["master"] = "south"
        assert api.job(job["jid"]) == Api(api.client.using(key["token"])).job(job["jid"]) == job

        api.delete(f"/api-keys/{key['id']}")
        gateway.stop()
        again = gateway.command_line("store", "copy-to-postgres", check=False)
        assert "copied into this database before" in again.stderr
        assert gateway.start().anonymous.using(key["token"]).get("/keys").status == 401


def test_a_master_that_comes_back_gets_no_old_job(masters, at, mark):
    south = masters.labs["south"]
    south.master.kill()
    wait_until(lambda: at["south"].client.get("/readyz").status == 503, "the gateway to notice")
    job = at["east"].run("app1", "lab.mark", mark, masters=["east", "south"])
    assert (parts(job), job["ok"]) == ({"east": "sent", "south": "not_reached"}, False)
    south.master.start()
    south.wait_for_minions()
    masters.gateways["south"].wait_ready()
    assert at["east"].run("app1", "test.ping", masters="south")["ok"]
    assert masters.runs(mark) == {"app1@east": 1}
