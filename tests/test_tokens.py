"""One token works everywhere, survives a restart, and dies at logout or expiry."""

import base64
import json
import time

import pytest
from websockets.exceptions import InvalidStatus

LIST_KEYS = {"client": "wheel", "fun": "key.list_all"}

WAYS = {
    "header": lambda client, token: client.post("/", LIST_KEYS, {"X-Auth-Token": token}),
    "bearer": lambda client, token: client.post(
        "/", LIST_KEYS, {"Authorization": f"Bearer {token}"}
    ),
    "cookie": lambda client, token: client.post("/", LIST_KEYS, {"Cookie": f"session_id={token}"}),
    "run field": lambda client, token: client.post("/run", {**LIST_KEYS, "token": token}),
}


def statuses(gateway, token):
    return {send(gateway.anonymous, token).status for send in WAYS.values()}


def decode(part):
    return json.loads(base64.urlsafe_b64decode(part + "=="))


def encode(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).rstrip(b"=").decode()


@pytest.mark.parametrize("way", WAYS)
def test_a_token_works_as(gateway, admin, way):
    assert WAYS[way](gateway.anonymous, admin.token).result["data"]["user"] == "labadmin"


def test_a_token_opens_a_stream_in_each_way(gateway, admin):
    client, token = gateway.anonymous, admin.token
    cookie, bearer = {"Cookie": f"session_id={token}"}, {"Authorization": f"Bearer {token}"}
    with (
        client.events(headers=cookie) as sse_by_cookie,
        client.events(headers=bearer) as sse_by_bearer,
        client.websocket(headers=cookie).subscribe() as websocket_by_cookie,
        client.websocket(f"/ws/{token}").subscribe() as websocket_by_path,
    ):
        jid = admin.local_async("web1", "test.ping").result["jid"]
        for stream in (sse_by_cookie, sse_by_bearer, websocket_by_cookie, websocket_by_path):
            stream.until(f"salt/job/{jid}/ret/web1")


@pytest.mark.parametrize("token", [None, "0" * 40])
def test_every_private_route_asks_for_a_token(gateway, token):
    client = gateway.anonymous.using(token)
    for path in ("/minions", "/minions/web1", "/jobs", "/jobs/1", "/keys", "/keys/web1", "/events"):
        assert client.get(path).status == 401, path
    for path in ("/", "/run", "/minions"):
        assert client.post(path, {"client": "local", "tgt": "*", "fun": "test.ping"}).status == 401
    with pytest.raises(InvalidStatus, match="401"):
        client.websocket()


def test_a_token_that_was_altered_is_refused(gateway, admin, web):
    header, claims, signature = web.token.split(".")
    admins_claims = admin.token.split(".")[1]
    assert "labweb" in decode(claims).values()
    altered = [
        f"{header}.{admins_claims}.{signature}",
        f"{header}.{admins_claims}.",
        f"{encode({'alg': 'none', 'typ': 'JWT'})}.{admins_claims}.",
        "../../.root_key",
    ]
    for token in altered:
        assert statuses(gateway, token) == {401}


def test_a_token_of_another_gateway_is_refused(admin, new_gateway):
    assert statuses(new_gateway().start(), admin.token) == {401}


def test_a_cookie_alone_does_not_authorise_a_write_from_another_origin(gateway, admin):
    def post_from(origin):
        headers = {"Cookie": f"session_id={admin.token}", "Origin": origin}
        return gateway.anonymous.post("/", LIST_KEYS, headers).status

    assert post_from(gateway.url) == 200
    assert post_from("https://other.example") in (401, 403)


def test_logout_revokes_that_token_and_no_other(gateway, admin):
    leaving = gateway.login()
    answer = leaving.post("/logout")
    assert answer.json == {"return": "Your token has been cleared"}
    assert statuses(gateway, leaving.token) == {401}
    assert statuses(gateway, admin.token) == {200}


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_logins_and_logouts_survive_a_restart(new_gateway, end):
    gateway = new_gateway().start()
    staying, leaving = gateway.login(), gateway.login()
    assert leaving.post("/logout").status == 200
    getattr(gateway, end)()
    gateway.start()
    assert statuses(gateway, staying.token) == {200}
    assert statuses(gateway, leaving.token) == {401}


def test_logout_ends_that_tokens_streams_and_no_others(gateway, admin, subscribe):
    leaving = gateway.login()
    ending, staying = subscribe(leaving), subscribe(admin)
    assert leaving.post("/logout").status == 200
    ending.until_end(10)
    jid = admin.local_async("web1", "test.ping").result["jid"]
    staying.until(f"salt/job/{jid}/ret/web1")


def test_expiry_refuses_the_token_and_ends_its_streams(new_gateway):
    gateway = new_gateway({"token_expire": 3}).start()
    login = gateway.anonymous.try_login("labadmin").result
    client = gateway.anonymous.using(login["token"])
    with client.events() as sse, client.websocket().subscribe() as websocket:
        sse.until_end(15)
        assert time.time() > login["expire"] - 1
        websocket.until_end(15)
    assert statuses(gateway, client.token) == {401}


def test_a_token_has_the_rules_of_today_and_not_of_its_login(new_gateway):
    gateway = new_gateway().start()
    token = gateway.login().token
    (gateway.config_dir / "master.d").mkdir()
    (gateway.config_dir / "master.d/rules.conf").write_text(
        "external_auth: {pam: {labops: ['.*']}}"
    )
    assert statuses(gateway.restart(), token) == {401}
