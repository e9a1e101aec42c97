"""The audit trail."""

import json
import sqlite3
from contextlib import closing

from lab import PASSWORD, Api, refusal
from lab.fleet import tornado_settings


def record_of(api, answer):
    """The one record of the request that got this answer."""
    (record,) = api.items("/audit", request_id=answer.headers["X-Request-Id"])
    return record


def fields(record, *names):
    return tuple(record[name] for name in names)


def test_a_call_tells_who_from_where_what_and_on_which_minions(api, web):
    answer = web.local_async("role:web", "test.arg", 1, tgt_type="grain", kwarg={"a": "b"})
    record = record_of(api, answer)
    assert fields(record, "user", "eauth", "address") == ("labweb", "pam", "127.0.0.1")
    assert fields(record, "action", "verdict", "jid") == ("call", "allowed", answer.result["jid"])
    assert fields(record, "function", "args", "kwargs") == ("test.arg", [1], {"a": "b"})
    assert fields(record, "target", "minions") == ("role:web", ["web1", "web2"])


def test_refusals(api, gateway, web):
    job = record_of(api, web.local("db1", "cmd.run", "id"))
    assert fields(job, "verdict", "function", "target") == ("refused", "cmd.run", "db1")
    assert "no rule" in job["reason"]
    wheel = record_of(api, web.wheel("key.delete", match="db1"))
    assert fields(wheel, "verdict", "kind", "kwargs") == ("refused", "wheel", {"match": "db1"})
    route = record_of(api, web.get("/api/v1/audit"))
    assert fields(route, "verdict", "user", "subject") == ("refused", "labweb", "GET /api/v1/audit")
    stranger = record_of(api, gateway.anonymous.using("forged").get("/jobs"))
    assert fields(stranger, "verdict", "user") == ("refused", None)


def test_logins(api, gateway):
    def login(*credentials):
        return fields(record_of(api, gateway.anonymous.try_login(*credentials)), "verdict", "user")

    assert login("labdb", "wrong") == ("refused", "labdb")
    assert login("labweb") == ("allowed", "labweb")
    assert login(PASSWORD, "labdb") == ("refused", None)


def test_each_way_of_a_function_has_its_jid(api, admin, pending_key, new_gateway):
    at_master = new_gateway({"saltgate": {"python_runners": "master"}}).start().login()
    for client, answer, way in (
        (admin, admin.call("wheel_async", "key.accept", match=pending_key), "native"),
        (admin, admin.call("runner_async", "pillar.show_top"), "worker"),
        (at_master, at_master.call("runner_async", "pillar.show_top"), "master"),
    ):
        assert answer.headers["X-Saltgate-Served-By"] == way
        assert record_of(Api(client), answer)["jid"] == answer.result["jid"]


def test_secrets_are_masked_also_by_a_sites_rules_and_in_the_file(lab, new_gateway, mark):
    file = lab.folder / f"{mark}.jsonl"
    settings = {"audit_file": file, "audit_mask_fields": ["pin"]}
    admin = new_gateway({"saltgate": settings}).start().login()
    kwarg = {"db_password": mark, "deep": {"PIN": mark}, "plain": "a\nb"}
    record = record_of(Api(admin), admin.local_async("web1", "test.arg", kwarg=kwarg))
    assert record["kwargs"] == {**kwarg, "db_password": "<redacted>", "deep": {"PIN": "<redacted>"}}
    assert record in map(json.loads, file.read_text().splitlines())
    assert file.stat().st_mode & 0o077 == 0


def test_a_change_that_cannot_be_recorded_is_refused(
    lab, new_gateway, mark, pending_key, minions_that_ran
):
    file = lab.folder / f"{mark}.jsonl"
    gateway = new_gateway({"saltgate": {"audit_file": file, "state_dir": lab.folder / mark}})
    admin = gateway.start().login()

    def changes_are_refused():
        assert "audit" in admin.local("web1", "lab.mark", mark).error(503)
        assert admin.wheel("key.accept", match=pending_key).status == 503
        assert admin.post("/hook/a", {}).status == 503
        assert refusal(Api(admin).post, "/api-keys", {"name": "a"}).code == "audit_unavailable"
        assert pending_key in admin.wheel("key.list_all").result["data"]["return"]["minions_pre"]

    file.unlink()
    file.symlink_to("/dev/full")
    changes_are_refused()
    file.unlink()
    with closing(sqlite3.connect(lab.folder / mark / "saltgate.db", timeout=60)) as database:
        database.execute(
            "CREATE TRIGGER t BEFORE INSERT ON audit BEGIN SELECT RAISE(FAIL, 'no'); END"
        )
        changes_are_refused()
        database.execute("DROP TRIGGER t")
    assert admin.local("web1", "test.ping").result == {"web1": True}
    assert minions_that_ran(mark) == set()


def test_reads_are_recorded_unless_a_setting_leaves_them_out(api, admin, new_gateway):
    assert record_of(api, admin.runner("jobs.list_jobs"))["function"] == "jobs.list_jobs"
    assert record_of(api, admin.get("/api/v1/minions"))["subject"] == "GET /api/v1/minions"
    quiet = new_gateway({"saltgate": {"audit_reads": False}}).start().login()
    assert quiet.runner("jobs.list_jobs").status == quiet.get("/api/v1/minions").status == 200
    assert [record["action"] for record in Api(quiet).items("/audit")] == ["login"]


def test_the_consoles_polls_are_recorded_once_and_other_reads_each_time(new_gateway):
    admin = new_gateway().start().login()
    browser, cookie = admin.using(None), {"Cookie": f"session_id={admin.token}"}
    for path in ["/api/v1/status/minions", "/api/v1/changes", "/api/v1/minions"] * 2:
        assert browser.get(path, headers=cookie).status == 200
    assert admin.get("/api/v1/changes").status == 200
    reads = [it["subject"].split("/", 3)[3] for it in Api(admin).items("/audit", action="request")]
    assert sorted(reads) == ["changes", "changes", "minions", "status/minions"]


def test_pages_and_filters(new_gateway):
    gateway = new_gateway({"saltgate": {"audit_reads": False}}).start()
    api, web = Api(gateway.login()), gateway.login("labweb")
    jids = [web.local_async("web1", "test.ping").result["jid"] for _ in range(5)]
    calls = api.items("/audit", limit=2, user="labweb", action="call", function="test.ping")
    assert [record["jid"] for record in calls] == jids[::-1]
    assert api.items("/audit", since=calls[3]["time"], until=calls[1]["time"]) == calls[2:4]
    assert api.items("/audit", jid=jids[0], verdict="allowed") == calls[4:]


def test_a_huge_call_makes_a_small_record(api, web):
    record = record_of(api, web.local("d" * 100_000, "cmd.run", *["a"] * 100_000))
    assert (record["function"], len(str(record)) < 10_000) == ("cmd.run", True)


def test_rest_tornados_quiet_refusals_are_recorded(lab, new_gateway):
    gateway = new_gateway(tornado_settings(port := lab.reserve_port()))
    gateway.port = port
    api, forged = Api(gateway.start().login()), gateway.anonymous.using("forged")
    command = {"client": "local", "tgt": "web1", "fun": "test.ping", "token": "forged"}
    for answer, status in ((forged.get("/jobs"), 302), (forged.post("/run", [command]), 200)):
        assert (answer.status, record_of(api, answer)["verdict"]) == (status, "refused")
    assert answer.json == {"return": ["Failed to authenticate"]}


def test_everyday_passwords_are_masked_and_the_rest_stays(api, web, mark):
    command = "PGPASSWORD={0} psql; bypass=1 mysql -p{0} shop; echo ann:{0} | chpasswd"
    answer = web.local("db1", "cmd.run", kwarg={"cmd": command.format(mark), "env": {"A": mark}})
    masked = {"cmd": command.format("<redacted>"), "env": {"A": "<redacted>"}}
    assert record_of(api, answer)["kwargs"] == masked
    answer = web.local("db1", "grains.setval", "db_password", mark)
    assert record_of(api, answer)["args"] == ["db_password", "<redacted>"]


def test_a_refused_preview_is_a_refusal(api, web_api):
    answer = web_api.send("POST", "/preview", {"target": "db1", "function": "cmd.run"})
    record = record_of(api, answer)
    assert fields(record, "verdict", "function", "target") == ("refused", "cmd.run", "db1")
    assert fields(record, "action", "reason") == ("preview", answer.json["reason"])


def test_a_change_that_gets_409_is_a_refusal(api):
    plan = {"target": "web1", "function": "test.ping", "batch_size": 1, "wait_seconds": 50}
    rollout = api.post("/rollouts", plan)["id"]
    jid = api.run("web1", "test.ping")["jid"]
    for route in (f"/rollouts/{rollout}/resume", f"/jobs/{jid}/cancel"):
        problem = refusal(api.post, route)
        record = record_of(api, problem.answer)
        assert (problem.status, record["verdict"]) == (409, "refused")
        assert fields(record, "user", "reason") == ("labadmin", problem.detail)


def test_a_key_is_named_also_once_it_is_revoked(api, gateway, mark):
    key = api.post("/api-keys", {"name": mark})
    client = gateway.anonymous.using(key["token"])
    who = ("user", "api_key", "api_key_name")
    assert api.job(Api(client).run("web1", "test.ping")["jid"])["api_key"] == key["id"]
    plan = {"target": "web1", "function": "test.ping", "batch_size": 1, "wait_seconds": 50}
    Api(client).post("/rollouts", plan)
    calls = api.items("/audit", api_key=key["id"], action="call")
    assert [fields(call, *who) for call in calls] == [("labadmin", key["id"], mark)] * 2
    api.delete(f"/api-keys/{key['id']}")
    for answer in (client.get("/api/v1/session"), client.try_login("labadmin", key["token"])):
        record = record_of(api, answer)
        assert fields(record, "verdict", *who) == ("refused", "labadmin", key["id"], mark)
    guess = client.using(key["token"][:-64] + "0" * 64).get("/api/v1/session")
    assert fields(record_of(api, guess), *who) == (None, None, None)


def test_a_visit_to_the_login_page_is_no_refusal(new_gateway):
    gateway = new_gateway().start()
    api, gone = Api(gateway.login()), gateway.login("labweb")
    Api(gone).delete("/session")
    for headers in ({}, {"Cookie": f"session_id={gone.token}"}):
        for route in ("/api/v1/session", "/api/v1/permissions"):
            assert gateway.anonymous.get(route, headers).status == 401
    assert api.items("/audit", verdict="refused") == []
    forged = gateway.anonymous.get("/api/v1/session", {"Cookie": "session_id=forged"})
    assert fields(record_of(api, forged), "verdict", "user") == ("refused", None)
    assert fields(record_of(api, gone.get("/jobs")), "verdict", "user") == ("refused", "labweb")


def test_search_by_minion_and_by_a_functions_glob(new_gateway):
    gateway = new_gateway().start()
    admin, web = gateway.login(), gateway.login("labweb")
    admin.local_async("web*", ["test.ping", "test.echo"], [], ["db1"])
    admin.local_async("role:db", "grains.get", "web1", tgt_type="grain")
    web.local("d*", "cmd.run", "id")
    admin.wheel("key.finger", match="web2")

    def found(**query):
        return [record["function"] for record in Api(admin).items("/audit", limit=1, **query)]

    assert found(function="test.echo") == found(function="*.p?ng") == ["test.ping,test.echo"]
    assert found(function="[cg]*") == found(minion="db1") == ["cmd.run", "grains.get"]
    assert found(minion="web2") == ["key.finger", "test.ping,test.echo"]
    assert found(minion="web1", function="grains.*") == found(minion="web") == []
