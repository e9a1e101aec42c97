"""Sessions on /api/v1, and its answers to wrong requests. `Client` checks their shape."""

import base64
import json
import re
from datetime import UTC, datetime

import pytest

from lab import PASSWORD, Api, refusal, results

PING = {"target": "web1", "function": "test.ping"}
JID = "20200101000000000000"
JSON = {"Content-Type": "application/json"}
#: serde_json reads the text under this key as one more document.
EMBEDDING = "$serde_json::private::RawValue"

# Each request, and a word that its 422 must have.
UNPROCESSABLE = [
    ("POST", "/jobs", {**PING, "tgt_type": "glob"}, "tgt_type"),
    ("POST", "/jobs", {"function": "test.ping"}, "target"),
    ("POST", "/jobs", {**PING, "function": ""}, "function"),
    ("POST", "/jobs", {**PING, "args": "a"}, "args"),
    ("POST", "/jobs", {**PING, "args": ["a", "b=c"]}, "args[1]"),
    ("POST", "/jobs", {**PING, "kwargs": {"__kwarg__": False}}, "__kwarg__"),
    ("POST", "/jobs", {**PING, "wait_seconds": 301}, "wait_seconds"),
    ("POST", "/jobs", {**PING, "target_type": "vibes"}, "vibes"),
    ("POST", "/jobs", {**PING, "target": "(", "target_type": "pcre"}, "regular expression"),
    ("POST", "/jobs", {**PING, "kind": "runner"}, "target"),
    ("POST", "/jobs", {"kind": "runner", "function": "jobs.active", "kwargs": {"z": 1}}, "`z`"),
    ("POST", "/jobs", [PING], "object"),
    ("POST", "/jobs?wait_seconds=5", PING, "wait_seconds"),
    ("POST", f"/jobs/{JID}/cancel", {"minion": "web1"}, "minion"),
    ("POST", "/arguments", {"line": "ls | wc"}, "`|`"),
    ("POST", "/oidc/sso/login", {"port": 80}, "port"),
    ("POST", "/preview", {**PING, "wait_seconds": 1}, "wait_seconds"),
    ("POST", "/rollouts", {**PING, "batch_size": 1, "batch": 1}, "batch"),
    ("POST", "/rollouts", {**PING, "stages": [1, "0%"]}, "`stages[1]`"),
    ("POST", "/rollouts", {**PING, "stages": [1], "check": {"function": ""}}, "in `check`"),
    ("POST", "/rollouts", {**PING, "stages": [1], "check": {**PING, "tries": 3}}, "check.target"),
    ("POST", "/rollouts", {**PING, "stages": [1], "progress": True}, "`progress`"),
    ("POST", "/rollouts/r1/retry", {"function": "cmd.run"}, "function"),
    ("POST", "/rollouts/r1/cancel?kill=true", None, "kill"),
    ("POST", "/keys/ghost/reject", {"finger": "00"}, "finger"),
    ("POST", "/session", {"username": "labadmin", "pasword": PASSWORD}, "pasword"),
    ("DELETE", "/keys/ghost?status=denied", None, "status"),
    ("GET", "/session?user=labweb", None, "user"),
    ("GET", "/jobs?state=done", None, "state"),
    ("GET", "/jobs?limit=0", None, "limit"),
    ("GET", "/jobs?since=yesterday", None, "since"),
    ("GET", "/jobs?cursor=nonsense", None, "cursor"),
    ("GET", "/minions?presence=up", None, "presence"),
    ("GET", "/events?tags=a", None, "tags"),
]


def test_a_session_is_made_described_and_ended(gateway):
    answer = Api(gateway.anonymous).send(
        "POST", "/session", {"username": "labweb", "password": PASSWORD}
    )
    login = answer.json
    api = Api(gateway.anonymous.using(token := login.pop("token")))
    assert re.match(f"session_id={token};.*HttpOnly", answer.headers["Set-Cookie"])
    assert api.get("/session") == login
    assert datetime.fromisoformat(login["expires_at"]) > datetime.now(UTC)
    expected = {"user": "labweb", "eauth": "pam", "full_rights": False}
    assert login.items() >= {**expected, "rules": [{"web*": ["test.*"]}]}.items()
    assert "labwebs" in login["groups"]
    assert api.client.local("web1", "test.ping").result == {"web1": True}
    api.delete("/session")
    assert refusal(api.get, "/session").status == 401


@pytest.mark.parametrize(("user", "password"), [("labadmin", "wrong"), ("nobody-here", PASSWORD)])
def test_a_wrong_login_is_a_401(gateway, user, password):
    problem = refusal(Api(gateway.anonymous).login, user, password)
    assert (problem.status, problem.code) == (401, "unauthenticated")


def test_every_route_needs_a_token_unless_the_document_says_not(gateway):
    anonymous = Api(gateway.anonymous)
    guarded = [
        (method.upper(), re.sub("{.*?}", "x", path.removeprefix(anonymous.prefix)))
        for path, operations in anonymous.get("/openapi.json")["paths"].items()
        for method, operation in operations.items()
        if path.startswith(anonymous.prefix) and operation.get("security") != [{}]
    ]
    assert ("POST", "/jobs") in guarded
    for method, route in guarded:
        problem = refusal(anonymous.send, method, route)
        assert (problem.status, problem.answer.headers["WWW-Authenticate"]) == (401, "Bearer"), (
            route
        )


@pytest.mark.parametrize("kind", ["text/plain", "application/openmetrics-text"])
def test_metrics_come_in_each_type_that_the_document_names(admin, kind):
    assert admin.get("/metrics", {"Accept": kind}).headers.get_content_type() == kind


def test_a_cookie_authorises_no_write_from_another_origin(gateway, admin):
    api, cookie = Api(gateway.anonymous), {"Cookie": f"session_id={admin.token}"}
    assert api.send("POST", "/preview", PING, {**cookie, "Origin": gateway.url}).status == 200
    foreign = {**cookie, "Origin": "https://elsewhere.example"}
    assert refusal(api.send, "POST", "/jobs", PING, foreign).code == "cross_origin"


@pytest.mark.parametrize(("method", "route", "body", "word"), UNPROCESSABLE, ids=str)
def test_a_wrong_field_is_refused_by_name(api, method, route, body, word):
    problem = refusal(api.send, method, route, body)
    assert problem.status == 422
    assert word in problem.detail


@pytest.mark.parametrize(
    ("method", "route", "body", "headers", "status", "code"),
    [
        ("POST", "/jobs", b"{", JSON, 400, "bad_request"),
        ("GET", "/nowhere", None, {}, 404, "not_found"),
        ("GET", f"/jobs/{JID}", None, {}, 404, "not_found"),
        ("GET", "/jobs/..%2F..", None, {}, 404, "not_found"),
        ("PUT", "/jobs", None, {}, 405, "wrong_method"),
        ("POST", "/jobs", None, {"Content-Length": "9999999999"}, 413, "body_too_large"),
        ("POST", "/jobs", b"a: b", {"Content-Type": "text/yaml"}, 415, "unsupported_type"),
        ("POST", "/jobs", None, {"Idempotency-Key": "k" * 256}, 422, "invalid_field"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_error_is_a_problem_document(admin, method, route, body, headers, status, code):
    answer = admin.request(method, f"/api/v1{route}", body, headers)
    assert (answer.status, answer.json["code"]) == (status, code)


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("grain", "*:" * 9 + "x"),
        ("compound", "G@" + "*:" * 9 + "x"),
        ("pcre", r"(?=\w{100})" * 6),
        ("compound", " or ".join([r"E@\w{10}"] * 60)),
        ("compound", " or ".join(["P@a:b"] * 300)),
    ],
    ids=lambda value: value[:20],
)
def test_a_target_that_would_exhaust_the_gateway_is_refused(web_api, kind, target):
    problem = refusal(web_api.post, "/preview", {"target": target, "target_type": kind})
    assert problem.code == "invalid_target"
    assert "too large" in problem.detail


def embedded(levels=150):
    """Text that is shallow as JSON, and thousands of levels deep if that key is unpacked."""
    text = "0"
    for _ in range(levels):
        escaped = text.replace("\\", r"\u005c").replace('"', r"\u0022")
        text = f'{"[" * 100}{{"{EMBEDDING}":"{escaped}"}}{"]" * 100}'
    return {EMBEDDING: text}


def test_json_inside_json_is_not_unpacked(new_gateway):
    gateway = new_gateway().start()
    for path in ("/login", "/api/v1/session"):
        assert gateway.anonymous.post(path, {"username": embedded()}).status == 400
    header = json.dumps({"alg": "HS256", "more": embedded()}).encode()
    token = base64.urlsafe_b64encode(header).decode().rstrip("=") + ".e30.AAAA"
    command = {"client": "local", "tgt": "web1", "fun": "test.ping", "token": token}
    assert gateway.anonymous.post("/run", command).status == 401


def test_such_a_key_stays_text_in_the_history_and_the_journal(admin, api):
    value = {EMBEDDING: "[1]"}
    command = {"client": "local_async", "tgt": "web1", "fun": "test.echo", "arg": [value]}
    as_yaml = json.dumps(command).encode(), {"Content-Type": "application/x-yaml"}
    job = api.finished(admin.request("POST", "/", *as_yaml).result["jid"])
    assert (job["args"], results(job, "return")) == ([value], {"web1": value})
