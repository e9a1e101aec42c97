"""Bearer tokens and a browser's login, against a real OpenID provider."""

import hashlib
import hmac
import time
from http.cookiejar import CookieJar
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler

import pytest

from lab import Api, refusal, results
from lab.clock import Clock
from lab.oidc import Provider, encode, sign_on, user_agent
from lab.settings import FULL_RIGHTS

RULES = {
    "pam": {"labadmin": FULL_RIGHTS},
    "sso": {"admins%": FULL_RIGHTS, "webs%": [{"web*": ["test.*"]}], "ci%": ["@task:ping"]},
}


def with_provider(lab):
    provider = Provider(lab.sandbox, lab.reserve_port())
    gateway = lab.new_gateway({"external_auth": RULES})
    tasks = {"ping": {"target": "db1", "function": "test.ping"}}
    gateway.configure({"saltgate": {"oidc": provider.settings(gateway.url), "tasks": tasks}})
    with provider, gateway:
        yield provider.start(), gateway.start()


shared = pytest.fixture(with_provider, scope="module", name="shared")
own = pytest.fixture(with_provider, name="own")


def status(gateway, token):
    return gateway.anonymous.get("/api/v1/session", {"Authorization": f"Bearer {token}"}).status


def test_a_ci_token_has_its_groups_rules(shared):
    provider, gateway = shared
    api = Api(gateway.anonymous.using(provider.machine_token()))
    session = api.get("/session")
    assert (session["eauth"], session["user"], session["groups"]) == ("sso", "ci", ["webs"])
    assert results(api.run("web1", "test.ping")) == {"web1": "succeeded"}
    assert api.client.local("web2", "test.ping").result == {"web2": True}
    assert refusal(api.run, "db1", "test.ping").status == 403
    assert refusal(api.post, "/api-keys", {"name": "for ever"}).status == 403


def test_a_ci_token_runs_its_task_and_not_its_function(shared):
    provider, gateway = shared
    api = Api(gateway.anonymous.using(provider.sign(groups=["ci"])))
    assert results(api.post("/tasks/ping/run", {"wait_seconds": 50})) == {"db1": "succeeded"}
    assert refusal(api.run, "db1", "test.ping").status == 403


def test_an_outside_name_is_never_pams(shared):
    provider, gateway = shared
    jid = Api(gateway.login()).run("db1", "test.ping")["jid"]
    outsider = Api(gateway.anonymous.using(provider.sign(sub="labadmin", groups=["webs"])))
    assert refusal(outsider.run, "db1", "test.ping").status == 403
    assert refusal(outsider.job, jid).status == 404
    assert gateway.anonymous.try_login("ann", eauth="sso").status == 401


def test_bad_tokens_get_401(lab, shared):
    provider, gateway = shared
    stranger, now = Provider(lab.sandbox, lab.reserve_port()), int(time.time())
    public = lab.sandbox.run(["openssl", "rsa", "-pubout", "-in", provider.keys["first"]]).stdout
    as_hmac = provider.sign(header={"alg": "HS256"}).rpartition(".")[0]
    mac = hmac.digest(public.encode(), as_hmac.encode(), hashlib.sha256)
    tokens = {
        "forged": provider.sign(key=stranger.keys["first"]),
        "of an unknown key": provider.sign(header={"kid": "other"}),
        "of another issuer": stranger.sign(),
        "for another audience": provider.machine_token("urn:other"),
        "for no audience": provider.sign(aud=None),
        "expired": provider.sign(exp=now - 1),
        "without an end": provider.sign(exp=None),
        "not yet valid": provider.sign(nbf=now + 300),
        "without a user": provider.sign(sub=None),
        "of a user without rules": provider.sign(groups=None),
        "alg none": provider.sign(header={"alg": "none"}).rpartition(".")[0] + ".",
        "signed with the public key": f"{as_hmac}.{encode(mac)}",
    }
    assert status(gateway, provider.sign()) == 200
    verdicts = {name: status(gateway, token) for name, token in tokens.items()}
    assert verdicts == dict.fromkeys(tokens, 401)


def test_a_browser_logs_in_by_code_flow(shared):
    _, gateway = shared
    methods = Api(gateway.anonymous).get("/login-methods")
    assert methods == {"eauth": ["pam"], "oidc": [{"name": "sso", "label": "Lab SSO"}]}
    cookies = CookieJar()
    ended = sign_on(user_agent(cookies), f"{gateway.url}/api/v1/oidc/sso/login", "ann")
    assert ended == f"{gateway.url}/ui"
    (token,) = [cookie.value for cookie in cookies if cookie.name == "session_id"]
    api = Api(gateway.anonymous.using(token))
    session = api.get("/session")
    assert (session["eauth"], session["user"], session["full_rights"]) == ("sso", "ann", True)
    assert api.get("/audit", action="login", user="ann")["items"][0]["verdict"] == "allowed"
    assert 'user="ann"' in gateway.log()
    api.delete("/session")
    assert status(gateway, token) == 401


def test_a_user_without_rules_is_not_logged_as_let_in(shared):
    _, gateway = shared
    ended = sign_on(user_agent(CookieJar()), f"{gateway.url}/api/v1/oidc/sso/login", "stranger")
    assert ended == f"{gateway.url}/ui?login_error=unauthenticated"
    assert 'user="stranger"' not in gateway.log()


class StopAtCallback(HTTPRedirectHandler):
    def redirect_request(self, *arguments):
        return None if "/callback?" in arguments[-1] else super().redirect_request(*arguments)


def test_a_code_works_once_and_only_in_the_browser_that_asked(shared):
    _, gateway = shared
    login, cookies = f"{gateway.url}/api/v1/oidc/sso/login", CookieJar()
    with pytest.raises(HTTPError) as stopped:
        sign_on(user_agent(cookies, StopAtCallback()), login, "bob")
    callback = stopped.value.headers["Location"].removeprefix(gateway.url)
    (seed,) = [f"{one.name}={one.value}" for one in cookies if one.name == "saltgate_oidc"]
    other = gateway.anonymous.get("/api/v1/oidc/sso/login").headers["Set-Cookie"].split(";")[0]
    tries = ("", other, seed, seed)
    ends = [gateway.anonymous.get(callback, {"Cookie": one}).headers["Location"] for one in tries]
    refused = "/ui?login_error=unauthenticated"
    assert ends == [refused, refused, "/ui", refused]


def test_a_session_its_stream_and_its_key_end_with_their_user_at_the_provider(lab, new_gateway):
    gateway, cookies = new_gateway({"external_auth": RULES}), CookieJar()
    clock = Clock(gateway)
    with Provider(lab.sandbox, lab.reserve_port()) as provider:
        gateway.configure({"saltgate": {"oidc": provider.settings(gateway.url)}})
        provider.start()
        sign_on(user_agent(cookies), f"{gateway.start().url}/api/v1/oidc/sso/login", "ann")
        (token,) = [cookie.value for cookie in cookies if cookie.name == "session_id"]
        session = Api(gateway.anonymous.using(token))
        key = session.post("/api-keys", {"name": "ci"})["token"]
        # Twice, since each refresh token is good for one use.
        for groups in (["webs"], ["admins"]):
            provider.set_groups("ann", groups)
            clock.advance(301)
            assert Api(gateway.anonymous.using(key)).get("/session")["groups"] == groups
        with session.sse() as stream:
            provider.set_groups("ann", None)
            clock.advance(301)
            stream.until_end()
        assert (status(gateway, token), status(gateway, key)) == (401, 401)


def test_key_rotation_and_an_outage(own):
    provider, gateway = own
    old = provider.machine_token()
    assert status(gateway, old) == 200
    provider.add_key("second")
    del provider.keys["first"]
    provider.settings(gateway.url)
    new = provider.restart().machine_token()
    assert (status(gateway, new), status(gateway, old)) == (200, 401)

    provider.kill()
    assert status(gateway, new) == 200
    gateway.restart()
    assert (status(gateway, new), status(gateway, old)) == (200, 401)
