"""The fleet's status and its changes, from real minions' state runs."""

from datetime import UTC, datetime

import pytest

from lab import Api, refusal, wait_until
from lab.receiver import Receiver

SITE = """
motd:
  file.managed:
    - name: {{ opts.root_dir }}/MARK/motd
    - contents: welcome
    - makedirs: true
{% set is_broken = salt['file.file_exists'](opts.root_dir ~ '/MARK/broken') %}
config:
  file.managed:
    - name: {{ opts.root_dir }}/MARK/config
    {{ '- source: salt://missing' if is_broken else '- contents: port 80' }}
    - require: [motd]
service:
  test.succeed_without_changes:
    - require: [config]
"""
OTHERS = {
    "failing": "first: test.fail_without_changes\nlast: test.succeed_without_changes\n",
    "stopping": "hard: {test.fail_without_changes: [{failhard: true}]}\nnever: test.nop\n",
    "unrendered": "{{ undefined_name }}\n",
    "names": "many: {test.succeed_with_changes: [{names: [one, two]}]}\n",
    "huge": "big: {test.configurable_test_state: "
    "[{result: false}, {changes: false}, {comment: {{ 'x' * 1200000 }} }]}\n",
}


@pytest.fixture
def tree(lab, mark):
    """Every minion's highstate is the SLS `mark`. The others are `mark_NAME`."""
    files = {"top": f"base: {{'*': [{mark}]}}", mark: SITE.replace("MARK", mark)}
    files |= {f"{mark}_{name}": text for name, text in OTHERS.items()}
    files[f"{mark}_top"] = f"base: {{'*': [{mark}_names]}}"
    for name, text in files.items():
        (lab.file_root / f"{name}.sls").write_text(text)
    lab.master.expire_jobs(seconds=0)
    yield
    for name in files:
        (lab.file_root / f"{name}.sls").unlink()


@pytest.fixture
def schedule(api, mark):
    """Gives minions a scheduled highstate that ends with the test."""

    def add(minion, **timing):
        entry = {"function": "state.apply", "persist": False, **timing}
        api.run(minion, "schedule.add", mark, kwargs=entry)

    yield add
    api.run("*", "schedule.delete", mark, kwargs={"persist": False})

    def is_idle():
        return "state.apply" not in str(api.run("*", "saltutil.running")["results"])

    wait_until(is_idle, "the last scheduled run to end")


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def status_of(api, minion):
    return api.get(f"/status/minions/{minion}")


def once(api, minion, status):
    def look():
        found = status_of(api, minion)
        return found if found["status"] == status else None

    return wait_until(look, f"{minion} to be {status}", 120)


def ids(states):
    return [state["id"] for state in states]


def time_of(jid):
    return datetime.strptime(jid, "%Y%m%d%H%M%S%f").replace(tzinfo=UTC)


def since(item):
    return datetime.fromisoformat(item["since"])


def test_a_broken_state_a_drifted_file_and_a_stopped_schedule_show_until_they_are_mended(
    lab, new_gateway, tree, schedule, receiver, mark
):
    ops = receiver.settings(events=["minion.failed", "minion.recovered", "minion.stale"])
    gateway = new_gateway({"saltgate": {"notify": {"ops": ops}}}).start()
    api = Api(gateway.login())
    web1, web2 = (lab.minions[name].root / mark for name in ("web1", "web2"))
    assert api.get("/counts/status", target="web*")["unknown"] == 2
    schedule("db1", seconds=4)
    # These two are run on demand, so that each step has one known run.
    schedule("web*", days=9, run_on_start=False)
    api.run("web*", "schedule.run_job", mark)
    good = once(api, "web1", "changed")
    once(api, "web2", "changed")

    (web1 / "broken").touch()
    (web2 / "motd").write_text("edited by hand\n")
    api.run("web1", "schedule.run_job", mark)
    dry_run = api.run("web2", "state.apply", kwargs={"test": True})["jid"]
    broken = once(api, "web1", "failed")
    assert since(broken) == time_of(broken["jid"])
    again = api.run("web1", "state.apply", mark)["jid"]
    failed, drifted = status_of(api, "web1"), status_of(api, "web2")
    assert (failed["jid"], failed["since"]) == (again, broken["since"])
    cause, effect = failed["failed_states"]
    assert (cause["id"], cause["by_requisite"]) == ("config", False)
    assert (effect["id"], effect["by_requisite"]) == ("service", True)
    assert "salt://missing" in cause["comment"]
    assert (drifted["status"], since(drifted)) == ("drifted", time_of(dry_run))
    assert ids(drifted["drifted_states"]) == ["motd"]
    first = api.get(f"/status/states/{cause['key']}")["first"]
    assert (first["jid"], first["last_good_jid"]) == (broken["jid"], good["jid"])

    wait_until(lambda: status_of(api, "db1")["highstate_interval_seconds"], "a rhythm", 120)
    api.run("db1", "schedule.disable_job", mark, kwargs={"persist": False})
    stale = once(api, "db1", "stale")
    missed = (since(stale) - time_of(stale["jid"])).total_seconds()
    assert missed > 3 * stale["highstate_interval_seconds"]
    assert 'saltgate_minions{status="stale"} 1' in api.client.get("/metrics").body.decode()

    receiver.wait_for("minion.stale", "db1")
    (told,) = receiver.wait_for("minion.failed", "web1")["data"]["items"]
    assert (told["jid"], told["source"]) == (broken["jid"], "schedule")

    def everything():
        return [api.items(route) for route in ("/status/minions", "/status/states", "/changes")]

    before = everything()
    assert ids(before[1]) == ["config", "service", "motd"]
    gateway.kill()
    lab.master.expire_jobs(seconds=0)
    gateway.start()
    assert everything() == before

    (web1 / "broken").unlink()
    api.run("db1", "schedule.enable_job", mark, kwargs={"persist": False})
    api.run("web*", "schedule.run_job", mark)
    mended, restored = once(api, "web1", "clean"), once(api, "web2", "changed")
    assert (since(mended), since(restored)) == (time_of(mended["jid"]), time_of(restored["jid"]))
    assert since(once(api, "db1", "clean")) > since(stale)
    assert api.items("/status/states") == []
    latest, made = api.items("/changes", name=web2 / "motd")
    assert (latest["jid"], latest["minion"], made["minion"]) == (restored["jid"], "web2", "web2")
    assert "-edited by hand" in latest["changes"]["diff"]
    assert (latest["started_by"]["source"], latest["started_by"]["schedule"]) == ("schedule", mark)
    for minion in ("web1", "db1"):
        receiver.wait_for("minion.recovered", minion)
    assert receiver.ids("minion.failed") == ["web1"]
    assert "web2" not in receiver.ids("minion.stale") + receiver.ids("minion.recovered")


def test_each_kind_of_run_counts_for_its_own_states(lab, new_gateway, tree, mark, in_background):
    api = Api(new_gateway().start().login())

    def after(minion, function, *args, **kwargs):
        api.run(minion, function, *args, kwargs=kwargs)
        found = status_of(api, minion)
        return found["status"], sorted(ids(found["failed_states"]))

    def partial_runs():
        assert after("web1", "state.sls", f"{mark}_failing") == ("failed", ["first"])
        assert after("web1", "state.highstate", mock=True) == ("failed", ["first"])
        assert after("web1", "state.top", f"{mark}_top.sls") == ("failed", ["first"])
        assert after("web1", "state.single", "test.nop", "first") == ("clean", [])

    def errors():
        assert after("web2", "state.apply", f"{mark}_unrendered")[0] == "failed"
        (error,) = status_of(api, "web2")["failed_states"]
        assert error["kind"] == "render_error"
        assert "undefined_name" in error["comment"]
        assert after("web2", "state.sls_id", "motd", mark) == ("failed", [error["id"]])
        assert after("web2", "state.apply", saltenv="none")[1] == [error["id"], "states"]
        assert after("web2", "state.highstate") == ("changed", [])

    def salt_calls():
        def call(settings, *words):
            drop_in = lab.minions["db1"].config_dir / f"minion.d/{mark}.conf"
            drop_in.parent.mkdir(exist_ok=True)
            drop_in.write_text(settings)
            try:
                lab.sandbox.run(["salt-call", "-c", drop_in.parents[1], *words])
            finally:
                drop_in.unlink()

        call("state_compress_ids: true", "state.apply", f"{mark}_names")
        once(api, "db1", "changed")
        changes = api.items("/changes", minion="db1", name="many")
        assert {(it["name"], it["started_by"]["source"]) for it in changes} == {
            ("one", "salt-call"),
            ("two", "salt-call"),
        }
        call("test: true", "state.apply", f"{mark}_names")
        assert once(api, "db1", "drifted")["drifted_count"] == 2
        api.run("db1", "state.apply", f"{mark}_huge,{mark}_stopping")
        # The minion trims its return, so no whole copy exists.
        big, hard = status_of(api, "db1")["failed_states"]
        assert (big["id"], big["comment"], hard["id"]) == ("big", "VALUE_TRIMMED", "hard")

    for running in [in_background(steps) for steps in (partial_runs, errors, salt_calls)]:
        running.result()

    jid = api.items("/changes", minion="db1")[0]["jid"]
    api.delete(f"/jobs/{jid}/data")
    gone = [(it["id"], it["changes"]) for it in api.items("/changes", minion="db1")]
    assert gone == [(None, None)] * 2


def test_bad_requests_name_their_cause(api, web_api):
    assert "status" in refusal(api.get, "/status/minions", status="broken").detail
    assert "cursor" in refusal(api.get, "/changes", cursor="a2s").detail
    assert refusal(api.get, "/status/states/failed-zz").status == 404
    assert refusal(web_api.get, "/status/minions/db1").status == 404
    assert [it["minion"] for it in web_api.items("/status/minions", limit=1)] == ["web1", "web2"]
