"""Requests as people really save them are read; oversized, deep and slow ones are refused."""

import codecs
import http.client
import json
import socket

import pytest

JSON, YAML, FORM = "application/json", "application/x-yaml", "application/x-www-form-urlencoded"
ECHO = {"client": "local", "tgt": "web1", "fun": "test.echo", "arg": ["café"]}
AS_JSON = json.dumps(ECHO, indent=1, ensure_ascii=False) + "\n"
AS_YAML = "# A call\n- client: local\n  tgt: web1\n  fun: test.echo\n  arg: |-\n    café\n"
AS_FORM = "client=local&tgt=web1&fun=test.echo&arg="


def exchange(server, request):
    """Sends these bytes and no more, and gives the answer's status and body."""
    with socket.create_connection((server.address, server.port), 30) as connection:
        connection.sendall(request)
        response = http.client.HTTPResponse(connection)
        response.begin()
        return response.status, response.read()


def head(client, *lines):
    first = ["POST / HTTP/1.1", "host: a", f"x-AUTH-token: {client.token}", f"CONTENT-TYPE: {JSON}"]
    return "\r\n".join([*first, *lines, "", ""]).encode()


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (JSON, codecs.BOM_UTF8 + AS_JSON.replace("\n", "\r\n").encode()),
        (JSON, AS_JSON.encode("utf-16")),
        ('Application/JSON ; Charset="ISO-8859-1"', AS_JSON.encode("latin-1")),
        (f"{JSON};charset=utf-16be", AS_JSON.encode("utf-16-be")),
        ("text/plain", codecs.BOM_UTF8 + AS_JSON.encode()),
        (YAML, codecs.BOM_UTF8 + AS_YAML.replace("\n", "\r\n").encode()),
        ("text/yaml; charset=windows-1252", AS_YAML.encode("cp1252")),
        (FORM, codecs.BOM_UTF8 + f"{AS_FORM}caf%C3%A9\r\n".encode()),
        (FORM, f"{AS_FORM}café".encode()),
        (FORM, f"{AS_FORM}caf%C3%A9\r\n".encode("utf-16")),
        (f"{FORM}; charset=ISO-8859-1", f"{AS_FORM}caf%E9".encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_reads_like_a_clean_one(admin, kind, body):
    assert admin.request("POST", "/", body, {"Content-Type": kind}).result == {"web1": "café"}


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        (JSON, AS_JSON.encode("latin-1"), "not valid UTF-8"),
        (FORM, f"{AS_FORM}caf%E9".encode(), "not valid UTF-8"),
        (FORM, f"{AS_FORM}é%E9".encode(), "not valid UTF-8"),
        (f"{JSON}; charset=nosuch", AS_JSON.encode(), "nosuch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_is_never_guessed_at(admin, kind, body, cause):
    assert cause in admin.request("POST", "/", body, {"Content-Type": kind}).error(400)


def test_a_chunked_body_and_headers_in_any_case(admin):
    parts = [AS_JSON.encode()[:9], AS_JSON.encode()[9:], b""]
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in parts)
    status, body = exchange(admin, head(admin, "transfer-encoding: chunked") + chunks)
    assert (status, json.loads(body)) == (200, {"return": [{"web1": "café"}]})


def test_a_body_past_the_limit_gets_413_however_it_is_sent(new_gateway):
    admin = new_gateway({"rest_cherrypy": {"max_request_body_size": 1000}}).start().login()
    body, headers = json.dumps(ECHO).encode().ljust(1000), {"Content-Type": JSON}
    assert admin.request("POST", "/", body, headers).result == {"web1": "café"}
    for path in ("/", "/run", "/login", "/hook"):
        assert "1000" in admin.request("POST", path, body + b" ", headers).error(413)
    assert exchange(admin, head(admin, "Content-Length: 99999999999"))[0] == 413
    unending = head(admin, "Transfer-Encoding: chunked") + b"fffff\r\n" + body * 2
    assert exchange(admin, unending)[0] == 413


def test_the_default_limit_is_a_mebibyte(admin):
    headers = {"Content-Type": JSON}
    assert admin.request("POST", "/", b"[]".ljust(1 << 20), headers).json == {"return": []}
    assert "1048576" in admin.request("POST", "/", b"[]".ljust(3 << 20), headers).error(413)


def test_oversized_headers_are_refused(admin):
    assert exchange(admin, head(admin, "X-Filler: " + "a" * 200_000))[0] == 431
    assert exchange(admin, head(admin, *[f"X-{n}: a" for n in range(200)]))[0] == 431


@pytest.mark.parametrize("kind", [JSON, YAML, "text/plain"])
@pytest.mark.parametrize("depth", [70, 100_000])
def test_deep_nesting_gets_400(admin, kind, depth):
    body = json.dumps(ECHO | {"arg": "@"}).replace('"@"', "[" * depth + "]" * depth)
    assert admin.request("POST", "/", body.encode(), {"Content-Type": kind}).error(400)


def test_yaml_aliases_cannot_multiply_a_small_body(admin):
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    body = "\n".join(["a0: &a0 [x]", *lines]).encode()
    assert "YAML" in admin.request("POST", "/hook", body, {"Content-Type": YAML}).error(400)


def test_a_list_has_at_most_a_thousand_commands(admin):
    assert "1000" in admin.post("/", [ECHO] * 1001).error(400)


def test_a_slow_request_gets_408_and_a_slow_job_does_not(new_gateway, in_background):
    gateway = new_gateway({"saltgate": {"read_timeout": 0.5}}).start()
    admin = gateway.login()
    slow_job = in_background(admin.local, "web1", "test.sleep", 1.5)
    for request in (head(admin)[:-2], head(admin, "Content-Length: 100") + b"[{"):
        status, body = exchange(admin, request)
        assert (status, json.loads(body)["status"]) == (408, 408)
    with socket.create_connection((gateway.address, gateway.port), 30) as idle:
        assert idle.recv(100) == b""
    assert slow_job.result().result == {"web1": True}
