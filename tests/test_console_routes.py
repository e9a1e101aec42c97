"""How `/ui` is served, and the routes of `/api/v1` that only the console needs."""

import gzip
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from lab import Api, refusal
from lab.environment import REPOSITORY


def test_every_path_gets_the_page_under_a_strict_policy(gateway):
    pages = [gateway.anonymous.get(path) for path in ("/ui", "/ui/", "/ui/minions/a.b")]
    assert len({page.body for page in pages}) == 1
    for page in pages:
        assert (page.status, page.headers["Cache-Control"]) == (200, "no-cache")
        policy = page.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none';")
        assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'", "'script'"}
        assert "unsafe" not in policy
    assert "no such file" in gateway.anonymous.get("/ui/assets/other.js").error(404)
    assert gateway.anonymous.post("/ui").status == 405


def test_the_binary_holds_the_committed_build(gateway):
    paths = re.findall(r'"/ui/(assets/[^"]+)"', gateway.anonymous.get("/ui").body.decode())
    assert len(paths) == 3
    for path in paths:
        plain = gateway.anonymous.get(f"/ui/{path}", {"Accept-Encoding": "gzip;q=0"})
        packed = gateway.anonymous.get(f"/ui/{path}", {"Accept-Encoding": "br, gzip"})
        built = (REPOSITORY / "static/dist" / path).read_bytes()
        assert plain.body == gzip.decompress(packed.body) == built


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (["test.ping"], {"run_minion_jobs", "start_rollouts"}),
        ([{"@runner": ["jobs.lookup_jid"]}], {"run_runners", "list_all_rollouts"}),
        ([{"@wheel": ["key.list_all", "key.accept"]}], {"run_wheel", "list_keys", "accept_keys"}),
    ],
)
def test_permissions_follow_the_rules(login_with, rules, expected):
    permissions = Api(login_with(rules)).get("/permissions")
    assert {name for name, may in permissions.items() if may} == expected


def test_permissions_follow_the_enabled_clients(api, new_gateway):
    lacking = {name for name, may in api.get("/permissions").items() if not may}
    assert lacking == {"run_tasks", "only_tasks"}
    runners_only = Api(new_gateway({"netapi_enable_clients": ["runner"]}).start().login())
    permissions = runners_only.get("/permissions")
    assert {name for name, may in permissions.items() if may} == {
        "run_runners",
        "list_all_rollouts",
    }


@pytest.mark.smoke
def test_functions_are_those_that_a_minion_has(api, web_api):
    modules = ["test", "state", "grains", "cmd", "pkg"]
    has = api.run("web1", "sys.list_functions", *modules)["results"][0]["return"]
    listed = {item["name"] for item in api.items("/functions", limit=1000)}
    assert len(has) > 100
    assert set(has) - listed == set()

    allowed = {name for name in listed if re.match("test.*", name)}
    assert {item["name"] for item in web_api.items("/functions")} == allowed
    assert refusal(web_api.get, "/functions/cmd.run").status == 404
    (docs,) = web_api.get("/functions/test.echo")["docs"]
    assert (docs["module"], docs["parameters"]) == ("test", "text")
    assert "salt '*' test.echo" in docs["doc"]
    assert api.get("/functions/manage.up", kind="runner")["docs"][0]["module"] == "manage"


def test_minions_are_counted_as_they_are_listed(api, web_api, pending_key):
    for user in (api, web_api):
        listed, counts = user.items("/minions", grains="os"), user.get("/counts/minions")
        assert counts["total"] == len(listed)
        for field in ("key_state", "presence"):
            assert counts[field] == Counter(minion[field] for minion in listed)
        assert counts["os"] == Counter(one["grains"]["os"] for one in listed if one["grains"])
    assert api.get("/counts/minions")["key_state"] == {"accepted": 3, "pending": 1}
    assert web_api.get("/counts/minions")["key_state"] == {"accepted": 2}


def test_outcomes_are_counted_as_far_as_the_user_sees_them(api, web_api):
    since = datetime.now(UTC)
    api.run("*", "test.true")
    api.run("web1", "test.retcode")
    api.run("web1", "cmd.run", "true")

    def count(user, **filters):
        query = {"interval": "minute", "since": since.isoformat(), **filters}
        periods = user.get("/counts/outcomes", **query)["periods"]
        return sum((Counter(period["counts"]) for period in periods), Counter())

    assert count(api) == {"succeeded": 4, "failed": 1}
    assert count(api, function="test.true", minion="db1") == {"succeeded": 1}
    assert count(web_api) == {"succeeded": 2, "failed": 1}
    assert count(web_api, minion="db1") == {}
    long_ago = (since - timedelta(days=2)).isoformat()
    assert "longer `interval`" in refusal(count, api, since=long_ago).detail


def test_counts_and_presence_follow_a_change_of_the_cached_grains(lab, api):
    assert api.get("/counts/minions")["presence"] == {"connected": 3}
    with lab.master.stale_grains("db1", {"ipv4": ["198.51.100.1"], "os": "Other"}):
        assert api.get("/counts/minions")["os"]["Other"] == 1
        assert [one["id"] for one in api.items("/minions", presence="disconnected")] == ["db1"]
