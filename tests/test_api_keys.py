"""API keys, sessions and the signing key."""

import base64
import json

import pytest

from lab import Api, refusal, results, wait_until
from lab.environment import PEPPER

WEB_PINGS = [{"web*": ["test.ping"]}]


def make_key(api, **fields):
    key = api.post("/api-keys", {"name": "ci", **fields})
    return key, Api(api.client.using(key["token"]))


def test_a_key_works_wherever_a_token_or_a_password_does(lab, gateway, web_api, mark):
    key, api = make_key(web_api)
    token, anonymous = key["token"], gateway.anonymous
    ping = {"client": "local", "tgt": "web1", "fun": "test.ping"}
    assert api.client.post("/", [ping]).result == {"web1": True}
    assert anonymous.post("/", [ping], {"Authorization": f"Bearer {token}"}).result == {
        "web1": True
    }
    assert anonymous.post("/run", [{**ping, "token": token}]).result == {"web1": True}
    assert api.get("/session")["api_key"] == key["id"]

    cache = lab.folder / mark
    cache.write_text(json.dumps({"token": token, "expire": 2**40}))
    pepper = [PEPPER, f"--saltapi-url={gateway.url}", "--auth=pam", "--username=labweb"]
    for way in ([f"--password={token}"], ["--password=wrong", "--make-token", "-x", cache]):
        assert '"ret": true' in lab.sandbox.run([*pepper, *way, "web1", "test.ping"]).stdout


def test_a_key_is_shown_once_and_stored_hashed(lab, web_api):
    key, api = make_key(web_api, expires_in_seconds=600)
    assert key["last_used_at"] is None
    api.get("/session")
    (listed,) = [item for item in web_api.items("/api-keys", limit=2) if item["id"] == key["id"]]
    assert "token" not in listed
    assert listed["created_at"] <= listed["last_used_at"] < listed["expires_at"]
    stored = b"".join(file.read_bytes() for file in lab.master.root.glob("var/lib/saltgate/*"))
    assert key["id"].encode() in stored
    assert key["token"][-64:].encode() not in stored


def test_a_key_has_fewer_rights_and_never_more(api, web_api):
    _, wide = make_key(web_api, rules=[".*", "@runner", "@wheel"])
    assert results(wide.run("web1", "test.echo", "a")) == {"web1": "succeeded"}
    _, narrow = make_key(api, rules=WEB_PINGS)
    assert results(narrow.run("web*", "test.ping")) == {"web1": "succeeded", "web2": "succeeded"}
    assert refusal(narrow.run, "web1", "test.echo", "a").status == 403
    children = [make_key(narrow)[1], make_key(narrow, rules=[".*", "@runner", "@wheel"])[1]]
    login = Api(narrow.client.login("anyone", narrow.client.token))
    for key in (wide, narrow, *children, login):
        assert refusal(key.run, "db1", "test.ping").status == 403
        assert refusal(key.call, "runner", "jobs.list_jobs").status == 403
        assert refusal(key.get, "/audit").status == 403


def test_a_narrowed_key_sees_nothing_else_of_its_owners(api, follow, mark):
    other, _ = make_key(api)
    key, narrow = make_key(api, rules=WEB_PINGS)
    stream = follow(narrow)
    hidden = api.run("web1", "test.echo", mark)["jid"]
    rollout = api.post("/rollouts", {"target": "db1", "function": "test.ping", "batch_size": 1})
    stream.until(f"salt/job/{api.run('web1', 'test.ping')['jid']}/ret/web1")
    assert mark not in str(stream.seen)
    assert refusal(narrow.job, hidden).status == 404
    assert refusal(narrow.get, f"/rollouts/{rollout['id']}").status == 404
    assert narrow.items("/rollouts") == []
    assert [item["id"] for item in narrow.items("/api-keys")] == [key["id"]]
    assert refusal(narrow.delete, f"/api-keys/{other['id']}").status == 404


def test_a_key_follows_its_owners_rules(login_with, lab):
    _, key = make_key(Api(login_with(["test.*"])))
    assert key.start("web1", "test.echo", "a")["jid"]
    gateway = lab.daemons[-1]
    gateway.configure({"external_auth": {"pam": {"labops": ["test.ping"]}}})
    assert gateway.reload()
    assert refusal(key.start, "web1", "test.echo", "a").status == 403


def test_revoking_ends_all_that_was_made_with_the_key(api, web_api, follow):
    key, parent = make_key(web_api)
    child, login = make_key(parent)[1], Api(parent.client.login("labweb", key["token"]))
    assert refusal(make_key, child).status == 403
    streams = [follow(holder) for holder in (parent, child, login)]
    api.delete(f"/api-keys/{key['id']}")
    for holder, stream in zip((parent, child, login), streams, strict=True):
        assert refusal(holder.get, "/session").status == 401
        stream.until_end()


def test_a_user_reaches_only_their_own_keys(api, web_api):
    key, _ = make_key(api)
    assert {item["user"] for item in web_api.items("/api-keys")} <= {"labweb"}
    assert refusal(web_api.delete, f"/api-keys/{key['id']}").status == 404


def test_a_key_expires_and_so_does_its_child(web_api):
    key, api = make_key(web_api, expires_in_seconds=4)
    assert make_key(api, expires_in_seconds=600)[0]["expires_at"] == key["expires_at"]
    wait_until(lambda: api.client.get("/api/v1/session").status == 401, "the key to expire")


@pytest.mark.parametrize(
    "fields",
    [
        {"name": ""},
        {"name": "a\nb"},
        {"expires_in_seconds": 0},
        {"rules": [1]},
        {"rules": [{"E@\\w{99}": []}]},
    ],
    ids=str,
)
def test_a_bad_request_makes_no_key(web_api, fields):
    assert refusal(make_key, web_api, **fields).status == 422


def test_the_command_line_makes_lists_and_revokes(gateway, mark):
    create = ["api-key", "create", mark, "--user=labweb", "--rules=[test.ping]", "--days=1"]
    key = gateway.anonymous.using(gateway.command_line(*create).stdout.strip())
    assert key.local("web1", "test.ping").result == {"web1": True}
    assert key.local("web1", "test.echo", "a").status == key.local("db1", "test.ping").status == 401
    lines = gateway.command_line("api-key", "list", "--user=labweb").stdout.splitlines()
    (fields,) = [line.split("\t") for line in lines if mark in line]
    assert (fields[2], fields[6]) == ("labweb", '["test.ping"]')
    gateway.command_line("api-key", "revoke", fields[0])
    assert key.local("web1", "test.ping").status == 401
    assert "no such" in gateway.command_line("api-key", "revoke", fields[0], check=False).stderr
    for user in ("labexpired", "labnobody"):
        refused = gateway.command_line("api-key", "create", mark, f"--user={user}", check=False)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert f"no API key can be made for `{user}`" in refused.stderr


def test_a_rule_that_could_grant_nothing_makes_no_key(gateway, web_api, mark):
    create = ["api-key", "create", mark, "--user=labweb", "--rules=['*']"]
    assert "write `.*` for `*`" in gateway.command_line(*create, check=False).stderr
    problem = refusal(web_api.post, "/api-keys", {"name": mark, "rules": [{"web*": []}]})
    assert (problem.status, "nothing beneath it" in problem.detail) == (422, True)
    assert mark not in str(web_api.items("/api-keys"))


def test_rotating_the_signing_key_logs_nobody_out(new_gateway):
    gateway = new_gateway().start()
    clients = [gateway.login()]
    assert Api(clients[0]).send("POST", "/signing-key/rotate").status == 204
    clients.append(gateway.login())
    gateway.command_line("signing-key", "rotate")
    clients.append(gateway.login())
    gateway.restart()
    headers = [base64.urlsafe_b64decode(client.token.split(".")[0] + "==") for client in clients]
    assert len({json.loads(header)["kid"] for header in headers}) == 3
    assert [Api(client).get("/session")["user"] for client in clients] == ["labadmin"] * 3


def test_an_admin_lists_and_revokes_sessions(new_gateway, follow):
    gateway = new_gateway().start()
    admin, *sessions = (Api(gateway.login(user)) for user in ("labadmin", *["labweb"] * 3))
    stream, user = follow(sessions[0]), {"user": "labweb", "eauth": "pam"}
    listed = admin.items("/sessions", limit=2, **user)
    assert [item["address"] for item in listed] == ["127.0.0.1"] * 3
    assert admin.post("/sessions/revoke", {**user, "id": listed[0]["id"]}) == {"revoked": 1}
    assert admin.post("/sessions/revoke", user) == {"revoked": 2}
    assert [refusal(session.get, "/session").status for session in sessions] == [401] * 3
    stream.until_end()
    assert [item["user"] for item in admin.items("/sessions")] == ["labadmin"]


def test_a_narrowed_key_fires_hooks_only_by_rule(api):
    for rules, status in ((["@metrics"], 401), (["@hooks"], 200), (None, 200)):
        assert make_key(api, rules=rules)[1].client.post("/hook/a", {}).status == status


@pytest.mark.parametrize("work", ["list", "batch"])
def test_revoking_stops_what_is_left_of(lab, api, mark, release_file, in_background, work):
    key, holder = make_key(api)
    hold = {"client": "local", "fun": "lab.hold", "arg": [mark, str(release_file)]}
    commands = [{**hold, "tgt": "web1"}, {**hold, "tgt": "web2"}]
    if work == "batch":
        commands = [{**hold, "client": "local_batch", "tgt": "web*", "batch": 1}]

    def runs():
        return sum(minion.runs(mark) for minion in lab.minions.values())

    answer = in_background(holder.client.post, "/", commands)
    wait_until(runs, "the first minion to start")
    api.delete(f"/api-keys/{key['id']}")
    release_file.touch()
    assert (answer.result().status, len(answer.result().json["completed"]), runs()) == (401, 1, 1)


def test_a_key_that_is_given_for_its_id_is_not_logged(gateway, api):
    token = make_key(api)[0]["token"]
    assert refusal(api.delete, f"/api-keys/{token}").status == 404
    assert token not in gateway.log()


def test_the_session_shows_what_a_narrowed_key_may_really_do(api, web_api, mark):
    def shown(owner, rules):
        key = owner.post("/api-keys", {"name": mark, "rules": rules})
        session = Api(owner.client.using(key["token"])).get("/session")
        owner.delete(f"/api-keys/{key['id']}")
        assert (session["api_key"], session["full_rights"]) == (key["id"], False)
        return session["rules"]

    narrow = [{"web1": ["test.ping"]}, "@jobs", "@hooks"]
    assert shown(api, narrow) == narrow
    assert shown(web_api, ["test.ping", "cmd.run", "@wheel"]) == [{"web*": ["test.ping"]}]
    assert shown(web_api, [{"db*": [".*"]}]) == []
