"""Metrics, JSON logs and request ids."""

import json
import re

import yaml

from lab import Api, refusal
from lab.environment import REPOSITORY


def metrics(client):
    lines = client.get("/metrics").body.decode().splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name.removeprefix("saltgate_"): float(value) for name, _, value in samples}


def test_metrics_count_what_happened_with_bounded_labels(new_gateway, mark):
    admin = new_gateway(tls=True).start().login()
    admin.wheel("key.list_all")
    admin.runner("pillar.show_top")
    Api(admin).run(["web1", "ghost"], "test.ping")
    admin.get(f"/jobs/{mark}")
    admin.request(mark.upper(), f"/{mark}")
    admin.wheel(f"key.{mark}")
    with admin.events():
        seen = metrics(admin)
    assert seen['http_requests_total{route="/api/v1/jobs",method="POST",status="201"}'] == 1
    assert seen['function_calls_total{function="wheel.key.list_all",way="native"}'] == 1
    assert seen['function_calls_total{function="runner.pillar.show_top",way="worker"}'] == 1
    assert seen['function_calls_total{function="other",way="master"}'] == 1
    assert seen['outcomes_total{outcome="offline"}'] >= 1
    assert seen["subscribers"] == seen["master_up"] == seen["store_up"] == 1
    assert seen['workers{state="idle"}'] >= 1
    assert 0 < seen["bus_lag_seconds"] < 600
    assert mark not in str(seen).lower()

    groups = yaml.safe_load((REPOSITORY / "packaging/examples/alerts.yml").read_text())["groups"]
    alerted = set(re.findall(r"saltgate_(\w+)", str(groups)))
    assert alerted
    assert alerted <= {name.partition("{")[0] for name in seen}


def test_a_setting_says_who_reads_the_metrics(new_gateway):
    rules = {"pam": {"labops": ["@metrics"], "labweb": ["test.*"]}}
    gateway = new_gateway({"external_auth": rules}).start()
    clients = (gateway.login("labops"), gateway.login("labweb"), gateway.anonymous)
    for access, readers in (("admins", 1), ("users", 2), ("anyone", 3)):
        gateway.configure({"saltgate": {"metrics_access": access}})
        assert gateway.reload()
        statuses = [client.get("/metrics").status for client in clients]
        assert statuses == [200] * readers + [200, 403, 401][readers:]


def test_an_error_carries_the_id_of_its_log_lines(new_gateway):
    gateway = new_gateway({"saltgate": {"log_format": "json"}}).start()
    web = gateway.login("labweb")
    for answer in (web.local("db1", "a.b\nc"), refusal(Api(web).run, "db1", "test.ping").answer):
        request_id = answer.json["request_id"]
        assert request_id == answer.headers["X-Request-Id"]
        lines = map(json.loads, gateway.log().splitlines())
        messages = [line.get("message") for line in lines if line.get("request_id") == request_id]
        assert messages[:2] == ["call refused", "request refused"]


def test_the_log_has_plain_values_and_the_status_that_the_client_got(new_gateway):
    gateway = new_gateway({"saltgate": {"log_format": "json"}}).start()
    assert gateway.anonymous.try_login("labadmin", "wrong").status == 401
    assert gateway.login("labweb").local("web1", "cmd.run", "id").status == 401
    assert gateway.anonymous.using("ab" * 32).get("/jobs").status == 401
    lines = [json.loads(line) for line in gateway.log().splitlines()]

    def logged(message, *names):
        return [
            [line.get(name) for name in names] for line in lines if line.get("message") == message
        ]

    assert logged("login refused", "user") == [["labadmin"]]
    assert logged("PAM refused", "from") == [["127.0.0.1"]]
    assert logged("call refused", "user", "reason") == [["labweb", "no rule admits `cmd.run`"]]
    assert logged("request refused", "from", "path", "status") == [
        ["127.0.0.1", path, 401] for path in ("/login", "/", "/jobs")
    ]
    assert "expired" in logged("request refused", "cause")[-1][0]


def test_a_line_break_in_a_name_starts_no_line_of_the_log(new_gateway):
    gateway = new_gateway().start()
    assert gateway.login("labweb").local("web1", "a.b\nforged").status == 401
    assert gateway.login().local_async("web1", "a.b\nforged").status == 200
    assert gateway.log().count("a.b\\nforged") == 2
    assert "\nforged" not in gateway.log()


def test_the_manual_names_every_metric(admin):
    names = re.findall(r"# TYPE saltgate_(\w+)", admin.get("/metrics").body.decode())
    manual = (REPOSITORY / "docs/operating.md").read_text()
    assert [name for name in names if f"`{name}" not in manual] == []
