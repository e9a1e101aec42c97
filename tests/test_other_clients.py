"""What unchanged clients rely on, beyond one answer to one request."""

import io
import json
import re
import tarfile

import pytest
from websockets.exceptions import InvalidStatus

from lab import PASSWORD
from lab.fleet import tornado_settings

ADMIN = {"username": "labadmin", "password": PASSWORD, "eauth": "pam"}
PING = {"client": "local", "tgt": "web1", "fun": "test.ping"}


def printed(pepper):
    assert pepper.returncode == 0, pepper.stdout + pepper.stderr
    return re.sub(r'\d{20}|"_stamp": "[^"]*"', "", pepper.stdout)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--run-uri", "db1", "test.arg_clean", "1", "a=b"],
        ["--run-uri", "--client=runner", "test.arg", "a=1"],
        ["--batch=1", "db1", "test.echo", "word"],
        ["--fail-if-incomplete", "db1", "test.echo", "word"],
        ["-G", "role:db", "grains.get", "role"],
    ],
    ids=" ".join,
)
def test_pepper_prints_the_same(gateway, salt_api, arguments):
    assert printed(gateway.pepper(*arguments)) == printed(salt_api.pepper(*arguments)) != ""


def test_pepper_fails_if_a_minion_is_missing(lab, gateway, pending_key):
    lab.master.salt_key("--accept", pending_key, "--yes")
    pepper = gateway.pepper(
        "--fail-if-incomplete", "-t", "2", "-L", f"db1,{pending_key}", "test.ping"
    )
    assert pepper.returncode == 1, pepper
    assert "db1" in pepper.stdout
    assert pending_key in pepper.stdout.partition("Failed")[2]


@pytest.mark.parametrize("route", [[], ["--run-uri"]], ids=["session", "run"])
def test_peppers_cached_token_serves_across_a_restart(lab, new_gateway, mark, route):
    gateway = new_gateway().start()
    arguments = [*route, "--make-token", "-x", str(lab.folder / mark), "db1", "test.ping"]
    first = printed(gateway.pepper(*arguments))
    assert printed(gateway.restart().pepper("--password=wrong", *arguments)) == first
    assert "db1" in first


def test_saltgui_logs_in_with_an_empty_token_and_streams_by_cookie(gateway, mark):
    headers = {
        "Content-Type": "text/plain;charset=UTF-8",
        "X-Auth-Token": "",
        "Origin": gateway.url,
    }
    login = gateway.anonymous.request("POST", "/login", json.dumps(ADMIN).encode(), headers)
    assert ".*" in login.result["perms"]
    headers["Cookie"] = login.headers["Set-Cookie"].partition(";")[0]
    with gateway.anonymous.events(headers=headers) as stream:
        assert gateway.anonymous.request("POST", f"/hook/{mark}", b"{}", headers).status == 200
        stream.until(f"salt/netapi/hook/{mark}")


def test_rundeck_finds_the_token_under_the_headers_exact_name(gateway):
    login = gateway.anonymous.post_form("/login", ADMIN)
    assert dict(login.headers.items())["X-Auth-Token"] == login.result["token"]


@pytest.mark.parametrize("path", ["/", "/login", "/run", "/minions", "/hook/a", "/events"])
def test_a_preflight_needs_no_login_and_trusts_listed_origins_only(new_gateway, path):
    anonymous = new_gateway({"saltgate": {"cors_origins": ["https://a.test"]}}).start().anonymous
    for origin, granted in {"https://a.test": "https://a.test", "https://b.test": None}.items():
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        answer = anonymous.request("OPTIONS", path, headers=headers)
        assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (200, granted)
        assert answer.headers["Access-Control-Allow-Credentials"] == (granted and "true")


def test_a_form_spells_numbers_and_booleans(admin):
    subset = PING | {"client": "local_subset", "subset": 1, "full_return": "false"}
    assert list(admin.post_form("/", subset).result.values()) == [True]


@pytest.mark.parametrize("fields", [{"arg": ["db1"]}, {"kwarg": {"match": "db1"}}])
def test_a_wheel_takes_arg_or_kwarg_alone(admin, fields):
    assert admin.wheel("key.name_match", **fields).result["data"]["return"] == {"minions": ["db1"]}


def test_a_forbidden_async_wheel_call_is_refused(web):
    assert web.call("wheel_async", "key.list_all").error(401)


def test_a_hooks_event_holds_no_credential_and_its_body_as_sent(admin, mark):
    headers = {"Authorization": "Basic YTpi", "Cookie": "a=b", "X-Signature": "kept"}
    with admin.events() as stream:
        assert admin.post(f"/hook/{mark}", {"token": "kept"}, headers).status == 200
        data = stream.until(f"salt/netapi/hook/{mark}")["data"]
    assert data["headers"].keys() & {*headers, "X-Auth-Token"} == {"X-Signature"}
    assert (data["body"], data["post"]) == ('{"token": "kept"}', {"token": "kept"})


def test_a_hooks_path_cannot_forge_an_event(admin):
    assert admin.post("/hook/a%0A%0Ab", {}).error(400)


def test_a_post_to_keys_gives_an_accepted_pair(lab, gateway, pending_key):
    def generate(**fields):
        return gateway.anonymous.post_form("/keys", ADMIN | {"mid": minion} | fields)

    def files(answer):
        assert (
            answer.headers["Content-Disposition"] == f'attachment; filename="saltkeys-{minion}.tar"'
        )
        with tarfile.open(fileobj=io.BytesIO(answer.body)) as archive:
            return {entry.name: archive.extractfile(entry).read().decode() for entry in archive}

    minion = f"{pending_key}-new"
    accepted = lab.master.pki_dir / "minions" / minion
    assert [generate(password="wrong").status, generate(username="labweb").status] == [401, 401]
    assert not accepted.exists()
    first = files(generate())
    assert accepted.read_text().strip() == first["minion.pub"].strip()
    assert "PRIVATE KEY" in first["minion.pem"]
    assert (
        files(generate()) == files(generate(force="false")) == {"minion.pub": "", "minion.pem": ""}
    )
    replaced = files(generate(force="true", keysize=2048))["minion.pub"]
    assert accepted.read_text().strip() == replaced.strip() != first["minion.pub"].strip()


def states(stream):
    """Each message of a formatted stream."""
    stream.socket.send(stream.READY)
    while True:
        if (message := stream.socket.recv(30)) != stream.ACKNOWLEDGEMENT:
            assert message.endswith("\n\n")
            yield json.loads(message)


@pytest.fixture
def tornado(lab, new_gateway):
    port = lab.reserve_port()
    gateway = new_gateway(tornado_settings(port))
    gateway.port = port
    return gateway.start()


def test_all_events_sends_bare_json_and_only_what_the_user_may_see(tornado, admin, mark):
    web = tornado.login("labweb")
    with tornado.anonymous.websocket(f"/all_events/{web.token}") as stream:
        stream.socket.send(stream.READY)
        # Nothing acknowledges that here, but a pong comes only after it has been read.
        assert stream.socket.ping().wait(30)
        assert admin.local("web1", "lab.mark", mark).result == {"web1": mark}
        jid = web.local_async("web1", "test.ping").result["jid"]
        assert stream.until(f"salt/job/{jid}/ret/web1")["data"]["return"] is True
    assert [json.loads(message) for message in stream.messages] == stream.seen
    assert mark not in str(stream.seen)


@pytest.mark.parametrize("route", ["all_events", "formatted_events"])
def test_rest_tornados_streams_refuse_a_bad_token(tornado, route):
    with pytest.raises(InvalidStatus, match="401"):
        tornado.anonymous.websocket(f"/{route}/{'ab' * 32}")


def test_rest_tornados_formatted_stream_opens_with_every_minions_grains(tornado):
    with tornado.anonymous.websocket(f"/formatted_events/{tornado.login().token}") as stream:
        minions = next(
            state["minions"] for state in states(stream) if len(state.get("minions", ())) == 3
        )
    assert (minions["db1"]["id"], minions["db1"]["grains"]["role"]) == ("db1", "db")


def test_format_events_follows_a_job_until_it_is_complete(admin):
    with admin.websocket("/ws?format_events") as stream:
        stream.subscribe()
        jid = admin.local_async("db1", "test.echo", "a").result["jid"]
        seen = (state["jobs"][jid] for state in states(stream) if jid in state.get("jobs", {}))
        running = next(seen)
        # Another job's event sends the state of this one again.
        complete = next(job for job in seen if job != running)
    assert (running["state"], running["minions"]) == ("running", {"db1": {"success": False}})
    assert (complete["state"], complete["fun"], complete["tgt"]) == ("complete", "test.echo", "db1")
    assert complete["minions"] == {"db1": {"success": True, "return": "a", "retcode": 0}}
