"""Walks every route with bad credentials. A route that is open must be named here.

A Rust test holds the router to the two lists that this reads.
"""

import json
import re
from dataclasses import replace

import pytest

from lab import PASSWORD, Api, wait_until
from lab.environment import REPOSITORY
from lab.settings import FULL_RIGHTS

DESCRIBED = json.loads((REPOSITORY / "openapi/saltgate.json").read_text())["paths"]
ROUTES = [*DESCRIBED, *(REPOSITORY / "tests/data/undescribed-routes.txt").read_text().split()]
OPEN = {
    "GET": "/ /index /run /login /logout /token /healthz /readyz /ui /ui/{*path}"
    " /api/v1/openapi.json /api/v1/docs /api/v1/docs/{file} /api/v1/login-methods"
    " /api/v1/oidc/{name}/login /api/v1/oidc/{name}/callback",
    "POST": "/api/v1/oidc/{name}/login /api/v1/oidc/{name}/session",
}
#: What any login may do. The lists among them must be empty for a user with only `@hooks`.
FOR_ANY_LOGIN = {
    "GET": "/stats /events /ws /ws/{token} /all_events/{token} /formatted_events/{token}"
    " /api/v1/events /api/v1/session /api/v1/permissions /api/v1/jobs /api/v1/rollouts"
    " /api/v1/minions /api/v1/functions /api/v1/counts/minions /api/v1/counts/outcomes"
    " /api/v1/api-keys /api/v1/status/minions /api/v1/status/states /api/v1/counts/status"
    " /api/v1/changes /api/v1/masters /api/v1/tasks /api/v1/functions/{name}/runnable",
    "POST": "/hook/{tag} /logout /api/v1/preview /api/v1/api-keys/preview /api/v1/api-keys"
    " /api/v1/arguments",
    "DELETE": "/api/v1/session",
}
#: Each walk has an address of its own, so that their wrong passwords do not add up to a 429.
SOURCES = (f"127.0.3.{number}" for number in range(1, 255))
PING = {"target": "web1", "function": "test.ping"}
LOGIN = {"username": "labadmin", "password": "wrong", "eauth": "pam"}
BODIES = {
    "/login": LOGIN,
    "/token": LOGIN,
    "/api/v1/session": LOGIN,
    "/api/v1/jobs": PING,
    "/api/v1/rollouts": {**PING, "batch_size": 1},
    "/api/v1/accept-keys": {"keys": [{"id": "web1", "fingerprint": "00"}]},
    "/api/v1/sessions/revoke": {"user": "labadmin", "eauth": "pam"},
    "/api/v1/users/revoke": {"user": "labadmin", "eauth": "pam"},
}


def rules(**more):
    users = {"labadmin": FULL_RIGHTS, "labweb": FULL_RIGHTS, "labguest": ["@hooks"], **more}
    users["labdb"] = ["@task:granted"]
    tasks = {"granted": PING, "other": PING}
    return {"external_auth": {"pam": users}, "saltgate": {"tasks": tasks}}


@pytest.fixture(scope="module")
def gateway(lab):
    with lab.new_gateway({"token_expire_user_override": True, **rules()}) as gateway:
        yield gateway.start()


@pytest.fixture(scope="module")
def things(gateway):
    """The ids of real things of an admin's, by the part of a path before them."""
    api = Api(gateway.login())
    return {
        "jobs": api.run("web1", "test.ping")["jid"],
        "rollouts": api.post("/rollouts", BODIES["/api/v1/rollouts"])["id"],
        "api-keys": api.post("/api-keys", {"name": "ci"})["id"],
        "functions": "test.ping",
        "tasks": "other",
    }


def walk(client, things, allowed):
    """The status of each request that is not among `allowed`, on a route that has its method."""
    client, statuses = replace(client, source=next(SOURCES)), {}
    for route in ROUTES:
        ids = {**things, **dict.fromkeys(("ws", "all_events", "formatted_events"), client.token)}
        path = re.sub(
            r"([\w-]+)/\{.*?\}", lambda m, ids=ids: f"{m[1]}/{ids.get(m[1]) or 'web1'}", route
        )
        command = {"client": "local", "tgt": "web1", "fun": "test.ping", "token": client.token}
        usual = {} if route.startswith("/api/v1") else {**command, "mid": "new"}
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
            if not any(route in routes.get(method, "").split() for routes in allowed):
                body = None if method == "GET" else json.dumps(BODIES.get(route, usual)).encode()
                answer = client.request(method, path, body, {"Content-Type": "application/json"})
                if method.lower() in DESCRIBED.get(route, ()) or answer.status not in (404, 405):
                    statuses[method, route] = answer.status
    assert len(statuses) > 25
    return statuses


def no_token(_):
    return None


def expired(gateway):
    fields = {**LOGIN, "password": PASSWORD, "token_expire": 1}
    token = gateway.anonymous.post("/login", fields).result["token"]
    wait_until(lambda: gateway.anonymous.using(token).get("/stats").status == 401, "its end")
    return token


def forged(gateway):
    claims, other = gateway.login().token, gateway.login("labweb").token
    return f"{claims.rpartition('.')[0]}.{other.rpartition('.')[2]}"


def forged_key(gateway):
    return Api(gateway.login()).post("/api-keys", {"name": "ci"})["token"][:-64] + "0" * 64


def assert_every_route_gives_401(gateway, things, token):
    statuses = walk(gateway.anonymous.using(token), things, [OPEN])
    assert {route: status for route, status in statuses.items() if status != 401} == {}


@pytest.mark.parametrize("make_token", [no_token, expired, forged, forged_key])
def test_without_a_valid_token_every_route_gives_401(gateway, things, make_token):
    assert_every_route_gives_401(gateway, things, make_token(gateway))


@pytest.mark.parametrize("fate", ["loses every rule", "is revoked"])
def test_every_route_gives_401_to_an_admin_who(gateway, things, fate):
    gateway.configure(rules(labops=FULL_RIGHTS))
    assert gateway.reload()
    login, credentials = gateway.login("labops"), {"username": "labops", "password": PASSWORD}
    key = Api(login).post("/api-keys", {"name": "ci"})
    (salt_token,) = gateway.anonymous.post("/token", LOGIN | credentials).json
    if fate == "is revoked":
        Api(gateway.login()).post("/users/revoke", {"user": "labops", "eauth": "pam"})
    else:
        gateway.configure(rules())
        assert gateway.reload()
    for token in (login.token, key["token"], salt_token["token"]):
        assert_every_route_gives_401(gateway, things, token)
    # The master's folder of tokens is shared with other tests.
    gateway.command_line("user", "revoke", "labops")


@pytest.mark.parametrize(
    "who", ["a user who only fires hooks", "a user with one task", "an admin's key without rules"]
)
def test_too_weak_a_token_gets_nothing(gateway, things, who):
    weak = gateway.login("labdb" if "task" in who else "labguest")
    if "key" in who:
        key = Api(gateway.login()).post("/api-keys", {"name": "weak", "rules": []})
        weak = weak.using(key["token"])
    statuses = walk(weak, things, [OPEN, FOR_ANY_LOGIN])
    assert {
        route: status for route, status in statuses.items() if status not in (401, 403, 404)
    } == {}
    assert weak.post("/hook/a", {}).status == (200 if "hooks" in who else 401)
    assert len(Api(weak).get("/tasks")["items"]) == (1 if "task" in who else 0)
    for route in ("/jobs", "/rollouts", "/minions", "/functions"):
        assert Api(weak).items(route) == []
    for route in ("/status/minions", "/status/states", "/changes"):
        assert Api(weak).items(route) == []
    assert Api(weak).get("/counts/status")["total"] == 0
