"""The same request goes to saltgate and to the real salt-api, and the answers must agree."""

import json
import re
from dataclasses import dataclass, field, replace
from urllib.parse import unquote, urlencode

import pytest
import yaml
from websockets.exceptions import InvalidStatus

from lab import PASSWORD
from lab.fleet import tornado_settings
from lab.settings import PATIENT, overlay

FORM = "application/x-www-form-urlencoded"
ADMIN = {"username": "labadmin", "password": PASSWORD, "eauth": "pam"}
PING = {"client": "local", "tgt": "web1", "fun": "test.ping"}
ECHO = {"client": "local", "tgt": "web1", "fun": "test.arg_clean"}
RUNNER = {"client": "runner", "fun": "test.arg"}
BATCH = {"client": "local_batch", "tgt": "*", "fun": "test.ping"}
SUBSET = {"client": "local_subset", "tgt": "web1", "fun": "test.ping"}
WHEEL = {"client": "wheel", "fun": "key.name_match"}
NOBODY = {"tgt": "nobody"}


@dataclass
class Case:
    method: str
    path: str
    body: bytes | None
    headers: dict
    #: What both must answer, so that two servers cannot agree by both failing.
    status: int = 200
    user: str | None = "labadmin"
    same_headers: list = field(default_factory=list)


def get(path, headers=None, **options):
    return Case("GET", path, None, headers or {}, **options)


def raw(text, kind, path="/", headers=None, **options):
    return Case("POST", path, text.encode(), {"Content-Type": kind, **(headers or {})}, **options)


def post(value, path="/", **options):
    return raw(json.dumps(value), "application/json", path, **options)


def form(fields, path="/", **options):
    return raw(urlencode(fields, doseq=True), FORM, path, **options)


BOTH = {
    "ping": post([PING]),
    "one map": post(PING),
    "two commands": post([PING, {**ECHO, "arg": [1]}]),
    "no match": post([PING | NOBODY]),
    "no match, async": post([PING | NOBODY | {"client": "local_async"}]),
    "async": post([PING | {"client": "local_async", "tgt": "web*"}]),
    "compound": post([PING | {"tgt": "G@role:web and not web2", "tgt_type": "compound"}]),
    "list as text": post([PING | {"tgt": "web1,db1", "tgt_type": "list"}]),
    "unknown function": post([PING | {"fun": "nosuch.function"}]),
    "nested values": post([ECHO | {"arg": [[1, [2]], {"a": None}, "", 1.5, "é\U0001f600"]}]),
    "keywords": post([ECHO | {"arg": ["a=1", "b==2", "1c=3"], "kwarg": {"d": "4", "e": [5]}}]),
    "scalar arg": post(ECHO | {"arg": "one"}),
    "functions in a list": post([PING | {"fun": ["test.ping", "test.echo"], "arg": [[], ["a"]]}]),
    "form": form(ECHO | {"arg": ["1", "no", "a=[1]"]}),
    "form, one arg": form(ECHO | {"arg": "[1, 2]"}),
    "yaml": raw("- {client: local, tgt: web1, fun: test.arg_clean, arg: [on, 010]}", "text/yaml"),
    "json as text": raw(json.dumps([PING]), "text/plain;charset=UTF-8"),
    "yaml answer": post(
        [ECHO | {"arg": ["yes", "1.0", "a: b", None]}],
        headers={"Accept": "application/x-yaml"},
        same_headers=["Content-Type"],
    ),
    "runner": post([RUNNER | {"arg": ["1", "a=no"], "kwarg": {"b": "2"}}]),
    "runner, full": post([RUNNER | {"arg": ["x"], "full_return": True}]),
    "runner, async": post([RUNNER | {"client": "runner_async"}]),
    "run": post([PING | ADMIN], "/run", user=None),
    "run, form": form(PING | ADMIN, "/run", user=None),
    "login": post(ADMIN, "/login", user=None),
    "login of a group's member": form(ADMIN | {"username": "labweb"}, "/login", user=None),
    "wrong password": post(ADMIN | {"password": "x"}, "/login", user=None, status=401),
    "limited user": post([PING], user="labweb"),
    "minions": get("/minions/nobody"),
    "unknown job": get("/jobs/20200101000000000000"),
    "hook": post({"a": 1}, "/hook/a/b"),
    "unknown client": post([PING | {"client": "nosuch"}], status=400),
    "no client": post([{"fun": "test.ping"}], status=400),
    "unknown path": get("/nosuch", status=404),
    "unacceptable": post([PING], headers={"Accept": "image/png"}, status=406),
}

CHERRYPY = {
    "empty list": post([]),
    "empty map": post({}, status=400),
    "scalar": post(3, status=400),
    "no body": raw("", "application/json", status=400),
    "bad json": raw("[{", "application/json", status=400),
    "text that is no json": raw("ping", "text/plain", status=400),
    "xml": raw("<a/>", "application/xml", status=406),
    "query on a post": post([PING], "/?fun=test.version"),
    "doubled slashes": get("/keys//web1/"),
    "post to jobs": post([PING], "/jobs"),
    "disabled client": post([PING | {"client": "ssh"}], status=400),
    "no session": post([PING], user=None, status=401),
    "password on the session route": post([PING | ADMIN], user=None, status=401),
    "session on run": post([PING], "/run", status=401),
    "session outranks the body": post([PING | ADMIN | {"tgt": "db1"}], user="labweb", status=401),
    "run, bad token": post([PING | {"token": "ab" * 32}], "/run", user=None, status=401),
    "run, null token": post([PING | {"token": None}], "/run", user=None, status=401),
    "run, two users": post([PING | ADMIN, PING | ADMIN | {"username": "labweb"}], "/run"),
    "run, wheel": post([WHEEL | ADMIN | {"match": "db1"}], "/run", user=None),
    "login in a list": post([ADMIN, {}], "/login", user=None),
    "login, unknown back end": post(ADMIN | {"eauth": "x"}, "/login", user=None, status=401),
    "login, no back end": post({"username": "labadmin"}, "/login", user=None, status=401),
    "invitation": get("/login", user=None, same_headers=["WWW-Authenticate", "Allow"]),
    "logout without a session": post({}, "/logout", user=None, status=401),
    "token": post([ADMIN], "/token", user=None),
    "token, form": form(ADMIN, "/token", user=None),
    "token, no password": post({"username": "labadmin"}, "/token", user=None, status=400),
    "token, no right": post(ADMIN | {"username": "labweb"}, "/token", user=None, status=401),
    "keys": get("/keys", same_headers=["Allow", "Content-Type"]),
    "keys by glob": get("/keys/web*"),
    "keys by query": get("/keys?mid=db1"),
    "keys, no match": get("/keys/nobody"),
    "keys, no right": get("/keys", user="labweb", status=401),
    "jobs, no right": get("/jobs", user="labweb", status=401),
    "minions, no right": get("/minions", user="labweb", status=401),
    "minions by query": get("/minions?mid=nobody", same_headers=["Cache-Control"]),
    "unknown parameter": get("/minions?x=1", status=404),
    "too many segments": get("/minions/a/b", status=404),
    "json type on a get": get("/keys", {"Content-Type": "application/json"}),
    "foreign basic auth": get("/keys", {"Authorization": "Basic YTpi"}),
    "start a job": post([PING, PING | NOBODY], "/minions", status=202),
    "start a job, other client": form(PING | {"client": "runner"}, "/minions", status=202),
    "put": Case("PUT", "/", b"[]", {"Content-Type": "application/json"}, status=405),
    "delete": Case("DELETE", "/keys/web1", None, {}, status=405),
    "head": Case("HEAD", "/keys", None, {}, same_headers=["Content-Type"]),
    "get a hook": get("/hook", status=405),
    "hook without a session": post({}, "/hook", user=None, status=401),
    "events without a session": get("/events", user=None, status=401),
    "events with a query": get("/events?token=a", status=400),
    "stats without a session": get("/stats", user=None, status=401),
    "accept by quality": get("/keys", {"Accept": "application/json;q=0.5, application/x-yaml"}),
    "accept of java": get("/keys", {"Accept": "text/html, image/gif, *; q=.2, */*; q=.2"}),
    "form labelled as rundeck does": form(PING, headers={"Content-Encoding": "UTF-8"}),
    "form, empty fields": form(ECHO | {"arg": ["", "a"], "tgt_type": "", "timeout": ""}),
    "form, kwarg": form(ECHO | {"kwarg": '{"a": [1, "2"]}'}),
    "form, list target": form(PING | {"tgt": ["web1", "db1"], "tgt_type": "list"}),
    "form, typing": form(
        ECHO | {"arg": ["1.10", "12:30", '"42"', "None", "1_0", "a # b", "- a", "2020-01-02", "|"]}
    ),
    "form, runner": form(RUNNER | {"arg": ["1", "a=2"], "b": "3"}),
    "form, wheel": form(WHEEL | {"match": "web*"}),
    "nulls": post([ECHO | {"kwarg": None, "timeout": None, "batch": None, "arg": []}]),
    "null arg": post([ECHO | {"arg": None}]),
    "map as arg": post([ECHO | {"arg": {"a": 1}}]),
    "marked map": post([ECHO | {"arg": [{"__kwarg__": True, "a": 1}], "kwarg": {"b": 2}}]),
    "jid as a number": post([ECHO | {"arg": [20200101000000000000, 2**40]}]),
    "expr_form, though the glob matches": post([PING | {"expr_form": "list"}]),
    "expr_form glob": post([PING | NOBODY | {"expr_form": "glob"}]),
    "expr_form beside tgt_type": post([PING | NOBODY | {"expr_form": "grain", "tgt_type": "glob"}]),
    "fields that Salt ignores": post(
        [PING | {"user": "root", "key": "k", "to": 1, "show_jid": True}]
    ),
    "fields that a batch ignores": post([BATCH | {"id": "db1", "auth_list": [], "master_id": []}]),
    "wheel, fields that Salt ignores": post(
        [WHEEL | {"match": "db1", "print_event": False, "cmd": "a"}]
    ),
    "timeout as text": post([PING | {"timeout": "20", "gather_job_timeout": "5"}]),
    "empty ret and jid": post([PING | {"ret": "", "jid": ""}]),
    "fields left empty": post([PING | {"kwarg": [], "timeout": "", "ret": [], "jid": False}]),
    "runner, empty kwarg": post([RUNNER | {"kwarg": []}]),
    "post to index": post([PING], "/index"),
    "empty target": post([PING | {"tgt": ""}]),
    "empty list target": post([PING | {"tgt": [], "tgt_type": "list"}]),
    "regex target": post([PING | {"tgt": "(?!web).*", "tgt_type": "pcre"}]),
    "nested node group": post([PING | {"tgt": "nested", "tgt_type": "nodegroup"}]),
    "pillar target": post([PING | {"tgt": "tier:back", "tgt_type": "pillar"}]),
    "full return with an outputter": post(
        [PING | {"fun": "state.single", "arg": ["test.nop", "a"], "full_return": True}]
    ),
    "full return of a failure": post([PING | {"fun": "test.false", "full_return": 1}]),
    "full return of a list": post(
        [PING | {"fun": ["test.true", "test.false"], "arg": [[], []], "full_return": True}]
    ),
    "async, keyless name": post(
        [PING | {"client": "local_async", "tgt": ["web1", "nobody"], "tgt_type": "list"}]
    ),
    "batch": post([BATCH]),
    "batch by share": post([BATCH | {"batch": "67%", "full_return": True}]),
    "batch, form": form(BATCH | {"batch": "5", "fun": "test.echo", "arg": "a"}),
    "batch, raw": post([BATCH | {"tgt": "db1", "raw": True}]),
    "batch, failure": post([BATCH | {"batch": "3", "fun": "test.false"}]),
    "batch, keywords": post([BATCH | ECHO | {"client": "local_batch", "kwarg": {"a": 1}}]),
    "batch, no match": post([BATCH | NOBODY]),
    "batch, limited user": post([BATCH | {"tgt": "web*", "batch": "2"}], user="labweb"),
    "subset, full": post([SUBSET | {"sub": 2, "full_return": True}]),
    "subset, function that nobody has": post([SUBSET | {"fun": "nosuch.function"}]),
    "subset, no right to list": post([SUBSET], user="labweb", status=401),
    "runner, precedence": post([RUNNER | {"arg": ["a=1", "b=1"], "kwarg": {"b": 2}, "a": 3}]),
    "runner, scalar arg": post([RUNNER | {"arg": "[1]"}]),
    "runner in python": post([{"client": "runner", "fun": "pillar.show_top", "minion": "db1"}]),
    "runner in python, full": post(
        [{"client": "runner", "fun": "pillar.show_pillar", "arg": ["db1"], "full_return": True}]
    ),
    "runner, stray field": post(
        [{"client": "runner", "fun": "config.get", "tgt": "*", "arg": "id"}]
    ),
    "runner, no right": post([RUNNER], user="labweb", status=401),
    "wheel": post([WHEEL | {"match": "web*"}]),
    "wheel, arg and kwarg": post([WHEEL | {"arg": ["db1"], "kwarg": {}}]),
    "wheel, stray field": post([WHEEL | {"match": "db1", "tgt": "*"}]),
    "wheel, argument missing": post([WHEEL]),
    "wheel, unknown function": post([WHEEL | {"fun": "key.nosuch"}]),
    "wheel, async": post([WHEEL | {"client": "wheel_async", "match": "db1"}]),
}

PREFLIGHT = ("Allow-Origin", "Allow-Methods", "Allow-Headers", "Expose-Headers")
TORNADO = {
    "welcome": get("/", user=None),
    "invitation": get("/login", user=None, status=401, same_headers=["WWW-Authenticate"]),
    "no session": post([PING], user=None, status=302, same_headers=["Location"]),
    "jobs without a session": get("/jobs", user=None, status=302, same_headers=["Location"]),
    "hook without a session": post({}, "/hook", user=None, status=302),
    "login, no password": post({"username": "a", "eauth": "pam"}, "/login", user=None, status=400),
    "refusal": post([PING | {"tgt": "db1"}], user="labweb"),
    "run without credentials": post([PING], "/run", user=None),
    "run in a session": post([PING], "/run"),
    "full return is ignored": post([PING | {"full_return": True}]),
    "start a job": post([{"tgt": "web1", "fun": "test.ping"}], "/minions"),
    "start a job, other client": post([PING], "/minions", status=400),
    "no wheel": post([WHEEL], status=400),
    "no batch": post([BATCH], status=400),
    "no keys": get("/keys", status=404),
    "no token route": post(ADMIN, "/token", status=404),
    "own token, wrong": post([PING | {"token": "ab" * 32}]),
    "own token, empty in a form": form(PING | {"token": ""}),
    "own token, wrong on /run": post([PING | {"token": "ab" * 32}], "/run"),
    "own token, wrong on /minions": post(
        [{"tgt": "web1", "fun": "test.ping", "token": "ab"}], "/minions"
    ),
    "own password": post([PING | ADMIN | {"tgt": "db1"}], user="labweb"),
    "half a login on /run": post([PING | {"eauth": "pam", "username": "labweb"}], "/run"),
    "login, no password for auto": post(
        {"username": "a", "eauth": "auto"}, "/login", user=None, status=400
    ),
    "login, no name for auto": post(
        {"password": "a", "eauth": "auto"}, "/login", user=None, status=400
    ),
    "login, empty password": form(ADMIN | {"password": ""}, "/login", user=None, status=401),
    "preflight without an origin": Case(
        "OPTIONS",
        "/",
        None,
        {"Access-Control-Request-Headers": "X-Auth-Token, accept"},
        status=204,
        user=None,
        same_headers=[f"Access-Control-{name}" for name in PREFLIGHT],
    ),
    "form with a query": raw("client=local&tgt=web1", FORM, "/?fun=test.ping"),
}

#: Fields whose value differs from call to call.
OWN = {"_stamp", "ts", "token", "start", "expire", "start_time", "duration", "StartTime"}


def plain(value, key=None):
    """The value without what is particular to one call."""
    if key in OWN:
        return type(value).__name__
    if isinstance(value, dict):
        return {name: plain(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        items = [plain(item) for item in value]
        return sorted(items, key=repr) if key == "minions" else items
    if isinstance(value, str):
        return re.sub(r"(?s)(Traceback).*\n(\w[\w.]*).*", r"\1 \2", re.sub(r"\d{20}", "JID", value))
    return value


def outcome(client, case):
    # rest_tornado's invitation is a 401 whose status is text.
    client = replace(client, strict=client.strict and (case.method, case.path) != ("GET", "/login"))
    answer = client.request(case.method, case.path, case.body, case.headers)
    assert answer.status == case.status, (client.url, answer)
    headers = {name: answer.headers[name] for name in case.same_headers}
    if answer.status >= 300 or case.method in ("HEAD", "OPTIONS"):
        return headers, None
    kind = answer.headers.get_content_type()
    body = plain(answer.json if kind.endswith("json") else yaml.safe_load(answer.body))
    if b"local_batch" in (case.body or b""):
        body["return"].sort(key=repr)
    return headers, kind, body


def comparer(*servers):
    clients = {None: [server.anonymous for server in servers]}

    def compare(case):
        if case.user not in clients:
            clients[case.user] = [server.login(case.user) for server in servers]
        ours, theirs = (outcome(client, case) for client in clients[case.user])
        assert ours == theirs

    return compare


@pytest.fixture(scope="module")
def like_cherrypy(gateway, salt_api):
    return comparer(gateway, salt_api)


@pytest.fixture(scope="module")
def tornados(lab):
    """The gateway with a rest_tornado port, and the real one."""
    port = lab.reserve_port()
    cors = {"rest_tornado": {"cors_origin": ["https://listed.test"]}}
    with (
        lab.new_gateway(overlay(tornado_settings(port), cors)) as ours,
        # rest_tornado drops a job that outlasts `gather_job_timeout`, though it is still running.
        lab.new_salt_api({**PATIENT, **cors}, flavour="tornado") as api,
    ):
        ours.port = port
        yield ours.start(), api.start()


@pytest.fixture(scope="module")
def like_tornado(tornados):
    return comparer(*tornados)


EACH_CLIENT = ["batch, raw", "subset, full", "runner in python, full", "wheel", "token"]
#: Salt 3008 answers these with an UnboundLocalError of its own, in place of the cause.
LOST_CAUSES = {
    "wheel, stray field": "SaltInvocationError",
    "wheel, argument missing": "SaltInvocationError",
    "wheel, unknown function": "Exception occurred in wheel key.nosuch",
}


@pytest.mark.parametrize("name", [name for name in BOTH | CHERRYPY if name not in EACH_CLIENT])
def test_as_rest_cherrypy(like_cherrypy, release, admin, name):
    case = (BOTH | CHERRYPY)[name]
    if release == "3008" and name in LOST_CAUSES:
        data = outcome(admin, case)[2]["return"][0]["data"]
        assert data["success"] is False
        assert LOST_CAUSES[name] in data["return"]
    else:
        like_cherrypy(case)


@pytest.mark.parametrize("name", BOTH | TORNADO)
def test_as_rest_tornado(like_tornado, name):
    like_tornado((BOTH | TORNADO)[name])


@pytest.mark.parametrize("route", ["/", "/run", "/jobs", "/minions"])
def test_on_rest_tornado_a_commands_own_token_wins(lab, tornados, route):
    for server in tornados:
        admin, web = server.login("labadmin"), server.login("labweb")
        ping = PING | {"client": "local_async"}
        commands = [ping | {"token": web.token}, ping, ping | {"token": admin.token}]
        started = admin.post(route, commands).json["return"]
        jobs = lab.master.cached_jobs()
        assert [jobs[job["jid"]]["user"] for job in started] == ["labweb", "labadmin", "labadmin"]
        on_db = ping | {"tgt": "db1"}
        assert admin.post(route, [on_db | {"token": web.token}]).result == "Failed to authenticate"
        assert web.post(route, [on_db | {"token": admin.token}]).result["minions"] == ["db1"]
        # Neither server runs it with the header's rights, though they word that differently.
        # Salt 3008's own passes the null on, and the master then deletes every token.
        if server is tornados[0] or lab.release != "3008":
            assert isinstance(admin.post(route, [ping | {"token": None}]).result, str)


def test_on_rest_cherrypy_the_session_wins(gateway, salt_api):
    for server in (gateway, salt_api):
        admin = server.login()
        token = server.anonymous.post("/token", ADMIN).json[0]["token"]
        assert admin.post("/", [PING | {"token": "ab"}]).result == {"web1": True}
        assert (
            server.login("labweb").post("/", [PING | {"tgt": "db1", "token": token}]).status == 401
        )


@pytest.mark.parametrize("path", ["/", "/shipped/", "//a//b", "/a%2F/c%20d//"])
def test_rest_tornado_keeps_a_hooks_path_as_sent(admin, tornados, path):
    for server in tornados:
        with admin.events() as stream:
            assert server.login().post(f"/hook{path}", {"a": 1}).status == 200
            assert stream.until("salt/netapi/hook*")["tag"] == f"salt/netapi/hook{unquote(path)}"


@pytest.mark.parametrize("route", ["all_events", "formatted_events"])
def test_rest_tornados_cors_origin_holds_for_websockets(tornados, route):
    for server in tornados:
        path = f"/{route}/{server.login().token}"
        for headers in ({}, {"Origin": "https://listed.test"}):
            with server.anonymous.websocket(path, headers):
                pass
        for origin in ("https://other.test", "https://listed.test.other.test", "null"):
            with pytest.raises(InvalidStatus, match="403"):
                server.anonymous.websocket(path, {"Origin": origin})


@pytest.mark.smoke
@pytest.mark.parametrize("name", EACH_CLIENT)
def test_each_client_on_every_release(like_cherrypy, name):
    like_cherrypy(CHERRYPY[name])


@pytest.mark.parametrize(
    "case",
    [
        post({"arg": "one", "n": [1, None]}, "/hook/a%2Fb/c%20d", headers={"x-github-event": "p"}),
        post([1, 2], "/hook?a=1"),
        form({"a": ["1", "2"], "b": "", "arg": "3"}, "/hook/form"),
        raw("just text", "text/plain", "/hook/text/"),
        raw("a: [yes]", "application/x-yaml", "/hook/yaml"),
        raw("", "application/json", "/hook/empty"),
    ],
    ids=lambda case: case.path,
)
def test_a_hook_fires_the_same_event(admin, salt_api, case):
    fired = []
    for client in (admin, salt_api.login()):
        with admin.events() as stream:
            outcome(client, case)
            fired.append(plain(stream.until("salt/netapi/hook*")))
        del fired[-1]["data"]["headers"]["Host"]
    assert fired[0] == fired[1]
