"""salt-api's routes, and the kinds of body that they read and write."""

import json

import pytest
import yaml

from lab import wait_until

ECHO = {"client": "local", "tgt": "web1", "fun": "test.echo", "arg": ["héllo"]}


def test_the_public_routes_need_no_login(gateway):
    client = gateway.anonymous
    assert client.get("/healthz").status == 200
    assert client.get("/readyz").status == 200
    assert client.get("/login").json == {"status": None, "return": "Please log in"}
    welcome = client.get("/").json
    assert welcome["return"] == "Welcome"
    assert {"local", "local_async", "runner", "runner_async", "wheel", "wheel_async"} <= set(
        welcome["clients"]
    )


def test_minions_gives_grains(admin):
    roles = {name: grains["role"] for name, grains in admin.get("/minions").result.items()}
    assert roles == {"web1": "web", "web2": "web", "db1": "db"}
    assert admin.get("/minions/db*").result.keys() == {"db1"}


@pytest.mark.smoke
def test_a_post_to_minions_starts_a_job_and_links_to_it(admin, salt_api, mark):
    answer = admin.post("/minions", {"tgt": "web1", "fun": "test.echo", "arg": [mark]})
    assert answer.status == 202
    jid = answer.json["return"][0]["jid"]
    link = f"/jobs/{jid}"
    assert answer.json == {
        "return": [{"jid": jid, "minions": ["web1"]}],
        "_links": {"jobs": [{"href": link}]},
    }
    wait_until(lambda: admin.get(link).result == {"web1": mark}, "the job's return")
    assert admin.get(link).json == salt_api.login().get(link).json
    assert admin.get("/jobs").result[jid]["Arguments"] == [mark]


@pytest.mark.parametrize("path", ["/keys", "/keys/web1", "/jobs/20200102030405060708"])
def test_a_read_answers_as_salt_apis(admin, salt_api, path):
    assert admin.get(path).json == salt_api.login().get(path).json


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/json", json.dumps([ECHO])),
        ("application/json", json.dumps(ECHO, ensure_ascii=False)),
        (
            "Application/JSON; charset=UTF-8",
            "\ufeff" + json.dumps(ECHO, indent=1).replace("\n", "\r\n"),
        ),
        ("text/plain", json.dumps(ECHO)),
        ("application/x-yaml", yaml.safe_dump([ECHO], allow_unicode=True)),
        ("text/yaml", yaml.safe_dump(ECHO)),
        ("application/x-www-form-urlencoded", "client=local&tgt=web1&fun=test.echo&arg=h%C3%A9llo"),
    ],
    ids=[
        "json list",
        "json map",
        "json from Windows",
        "json as text",
        "yaml list",
        "yaml map",
        "form",
    ],
)
def test_a_body_is_read_as(admin, kind, body):
    assert admin.request("POST", "/", body.encode(), {"Content-Type": kind}).result == {
        "web1": "héllo"
    }


def test_a_forms_arguments_are_typed(admin):
    form = {**ECHO, "fun": "test.arg", "arg": ["1", "no", "[a]", "text"], "kwarg": "{b: 2}"}
    result = admin.post_form("/", form).result["web1"]
    assert (result["args"], result["kwargs"]["b"]) == ([1, False, ["a"], "text"], 2)


def test_yaml_is_written_on_request_and_reads_back_the_same(admin):
    values = [
        "yes",
        "010",
        "1:30",
        "null",
        "2026-01-02",
        "",
        "a: b",
        "two\nlines",
        1,
        1.5,
        None,
        True,
    ]
    command = {**ECHO, "fun": "test.arg", "arg": [values]}
    answer = admin.post("/", command, {"Accept": "application/x-yaml"})
    assert answer.headers.get_content_type() == "application/x-yaml"
    assert yaml.safe_load(answer.body)["return"][0]["web1"]["args"] == [values]


def test_one_connection_serves_many_requests(admin):
    connection = admin.connect()
    connection.connect()
    socket = connection.sock
    for path, status in (("/keys", 200), ("/nowhere", 404), ("/keys", 200)):
        connection.request("GET", path, headers={"X-Auth-Token": admin.token})
        response = connection.getresponse()
        assert (response.status, bool(response.read())) == (status, True)
    assert connection.sock is socket
    connection.close()
