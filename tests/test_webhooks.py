"""Hooks that are signed in GitHub's and GitLab's ways."""

import hmac

import pytest

SECRET = "lab-hook-secret"
BODY = b'{"ref":  "main"}'


def github(body=BODY, secret=SECRET):
    return {
        "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    }


@pytest.fixture(scope="module")
def gateway(lab):
    file = lab.folder / "hook-secret"
    file.touch(0o600)
    file.write_text(f"\ufeff{SECRET}\r\n")
    hooks = {
        "deploy": {"secret_file": file},
        "deploy/hub": {"secret": f"{SECRET}2", "scheme": "github"},
    }
    changes = {"saltgate": {"webhooks": hooks}, "rest_cherrypy": {"webhook_disable_auth": True}}
    with lab.new_gateway(changes) as gateway:
        yield gateway.start()


def send(client, path, headers):
    return client.request(
        "POST", path, BODY, {"Content-Type": "application/json", **headers}
    ).status


@pytest.mark.parametrize("headers", [github(), {"X-Gitlab-Token": SECRET}], ids=["hub", "lab"])
def test_a_signed_hook_fires_without_its_proof(gateway, mark, headers):
    with gateway.login().events() as stream:
        assert send(gateway.anonymous, f"/hook/deploy/{mark}", headers) == 200
        data = stream.until(f"salt/netapi/hook/deploy/{mark}")["data"]
    assert data["post"] == {"ref": "main"}
    assert not headers.keys() & data["headers"].keys()


def test_a_bad_signature_gives_401_and_no_event(gateway, mark):
    admin = gateway.login()
    with admin.events() as stream:
        for path, headers in (
            ("deploy", {}),
            ("deploy", {"X-Auth-Token": admin.token}),
            ("deploy", github(b'{"ref": "main"}')),
            ("deploy", github(secret="other")),
            ("deploy", {"X-Hub-Signature-256": "sha256="}),
            ("deploy", {"X-Gitlab-Token": SECRET[:-1]}),
            ("/depl%6Fy", {}),
            ("deploy%2Fbelow", {}),
            ("deploy/hub", github()),
            ("deploy/hub", {"X-Gitlab-Token": f"{SECRET}2"}),
        ):
            assert send(gateway.anonymous, f"/hook/{path}/{mark}", headers) == 401, (path, headers)
        assert send(gateway.anonymous, "/hook/open", {}) == 200
        stream.until("salt/netapi/hook/open")
    assert mark not in str(stream.seen)
