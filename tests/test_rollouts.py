"""Rollouts: no minion runs twice or is skipped in silence, whatever happens to the gateway."""

from datetime import datetime
from functools import partial
from itertools import groupby

import pytest

from lab import Api, refusal, results, wait_until
from lab.relay import Relay
from lab.settings import FULL_RIGHTS, IMPATIENT

MINIONS = ["db1", "db2", "web1", "web2"]


@pytest.fixture(scope="module")
def lab(rough_lab):
    return rough_lab


@pytest.fixture(scope="module")
def gateway(lab):
    with lab.new_gateway(IMPATIENT) as gateway:
        yield gateway.start()


@pytest.fixture(scope="module")
def api(gateway):
    return Api(gateway.login())


def start(api, function, *args, target="*", batch_size=1, **fields):
    body = {"target": target, "function": function, "args": args, "batch_size": batch_size}
    return api.post("/rollouts", {**body, **fields})["id"]


def stopped(api, rollout):
    return api.get(f"/rollouts/{rollout}", wait_seconds=55)


def steer(api, rollout, step):
    return api.post(f"/rollouts/{rollout}/{step}")["state"]


def batches(rollout):
    by_job = groupby(rollout["results"], lambda result: result["jid"])
    return [[result["minion"] for result in batch] for jid, batch in by_job if jid]


def runs(lab, mark):
    """How often each minion has run the job, in the order of `MINIONS`."""
    return [lab.minions[name].runs(mark) for name in MINIONS]


def wait_for_run(lab, mark, name):
    wait_until(partial(lab.minions[name].runs, mark), f"{name} to run the job")


def let_go(lab, mark, *names):
    for name in names:
        (lab.minions[name].root / mark).touch()


def wait_for_counts(api, rollout, **counts):
    wait_until(lambda: api.get(f"/rollouts/{rollout}")["counts"] == counts, f"the counts {counts}")


def wait_for_a_later_rollout(api):
    """By its end, a batch that was due before it would have gone out."""
    assert stopped(api, start(api, "test.ping", batch_size=2))["counts"] == {"succeeded": 4}


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (3, [["db1", "db2", "web1"], ["web2"]]),
        ("70%", [["db1", "db2"], ["web1", "web2"]]),
    ],
)
def test_batches_by_count_and_by_share(lab, api, mark, size, expected):
    rollout = stopped(api, start(api, "lab.mark", mark, batch_size=size))
    assert (rollout["state"], rollout["counts"]) == ("done", {"succeeded": 4})
    assert batches(rollout) == expected
    assert runs(lab, mark) == [1, 1, 1, 1]
    last = api.job(results(rollout, "jid")["web2"])
    assert results(last, "return") == dict.fromkeys(expected[-1], mark)


def test_a_batch_waits_for_the_last_one_and_then_for_the_pause(api, follow):
    stream = follow(api, tag=["salt/job/*", "saltgate/rollout/*"])
    rollout = stopped(api, start(api, "test.ping", target="web*", batch_wait_seconds=1.5))
    first, second = results(rollout, "jid").values()
    tags = [f"salt/job/{first}/ret/web1", f"salt/job/{second}/new"]
    ended, began = (datetime.fromisoformat(stream.until(tag)["data"]["_stamp"]) for tag in tags)
    assert (began - ended).total_seconds() >= 1.5

    def own():
        events = [event["data"] for event in stream.seen if rollout["id"] in event["tag"]]
        return [(data["state"], data["jid"]) for data in events]

    stream.until(f"salt/job/{api.run('db1', 'test.ping')['jid']}/new")
    assert own() == [("running", None), ("running", first), ("running", second), ("done", None)]


def test_it_halts_when_the_failure_budget_is_passed(api):
    rollout = stopped(api, start(api, "test.retcode", 1, max_failures=1))
    assert (rollout["state"], rollout["counts"]) == ("halted", {"failed": 2, "pending": 2})
    assert len(batches(rollout)) == 2
    assert refusal(steer, api, rollout["id"], "resume").status == 409


def test_silent_minions_count_as_failures_and_those_that_do_not_match_do_not(lab, api, mark):
    with lab.minions["db2"].frozen(), lab.master.stale_grains("db1", {"role": "web"}):
        started = [
            start(api, "lab.mark", mark),
            start(api, "test.ping", target=["db1", "ghost", "web1"]),
            start(api, "test.ping", target="role:web", target_type="grain"),
        ]
        silent, keyless, stale = (stopped(api, rollout) for rollout in started)
    assert (silent["state"], keyless["state"], stale["state"]) == ("halted", "halted", "done")
    assert list(results(silent).values()) == ["succeeded", "unresponsive", "pending", "pending"]
    assert results(keyless) == {"db1": "succeeded", "ghost": "offline", "web1": "pending"}
    assert results(stale) == {"db1": "not_targeted", "web1": "succeeded", "web2": "succeeded"}

    # The late return is shown, but a halt is final.
    wait_for_counts(api, silent["id"], succeeded=2, pending=2)
    assert stopped(api, silent["id"])["state"] == "halted"
    assert runs(lab, mark) == [1, 1, 0, 0]


def test_a_key_starts_its_rollout_once(lab, api, mark):
    body = {"target": "*", "function": "lab.mark", "args": [mark], "batch_size": 4}
    (rollout,) = {api.post("/rollouts", body, mark)["id"] for _ in range(2)}
    assert refusal(api.post, "/rollouts", {**body, "batch_size": 1}, mark).status == 422
    assert stopped(api, rollout)["state"] == "done"
    assert runs(lab, mark) == [1, 1, 1, 1]


def test_pause_resume_and_cancel(lab, api, mark):
    rollout = start(api, "lab.hold", mark, mark)
    wait_for_run(lab, mark, "db1")
    assert steer(api, rollout, "pause") == "paused"
    let_go(lab, mark, "db1")
    wait_for_counts(api, rollout, succeeded=1, pending=3)
    wait_for_a_later_rollout(api)
    assert runs(lab, mark) == [1, 0, 0, 0]

    assert steer(api, rollout, "resume") == "running"
    wait_for_run(lab, mark, "db2")
    assert steer(api, rollout, "cancel") == "cancelled"
    let_go(lab, mark, *MINIONS)
    wait_for_counts(api, rollout, succeeded=2, pending=2)
    wait_for_a_later_rollout(api)
    assert runs(lab, mark) == [1, 1, 0, 0]
    assert stopped(api, rollout)["reason"] == "It was cancelled by labadmin."
    assert refusal(steer, api, rollout, "resume").status == 409


def test_a_limited_user_rolls_out_within_their_rights_and_sees_only_their_own(gateway, api):
    web = Api(gateway.login("labweb"))
    assert refusal(start, web, "test.ping").status == 403
    own = stopped(web, start(web, "test.ping", target="web*"))
    assert results(own) == {"web1": "succeeded", "web2": "succeeded"}
    other = stopped(api, start(api, "test.ping", target="web1"))["id"]
    assert [rollout["id"] for rollout in web.items("/rollouts")] == [own["id"]]
    assert refusal(stopped, web, other).status == refusal(steer, web, other, "cancel").status == 404


def test_rights_are_checked_again_for_each_batch(lab, new_gateway, mark):
    def gateway_where_labops_has(rules):
        users = {"pam": {"labadmin": FULL_RIGHTS, "labops": rules}}
        state = {"state_dir": lab.folder / mark}
        return new_gateway({"external_auth": users, "saltgate": state}).start()

    before = gateway_where_labops_has(["lab.*"])
    owner = Api(before.login("labops"))
    rollout = start(owner, "lab.hold", mark, mark)
    wait_for_run(lab, mark, "db1")
    owner.delete("/session")
    before.stop()

    api = Api(gateway_where_labops_has([{"db*": ["lab.*"]}]).login())
    let_go(lab, mark, *MINIONS)
    halted = stopped(api, rollout)
    assert (halted["state"], halted["counts"]) == ("halted", {"succeeded": 2, "pending": 2})
    assert "refused" in halted["reason"]
    assert runs(lab, mark) == [1, 1, 0, 0]


def test_killed_in_the_middle_it_runs_once_on_each_of_four_minions(lab, new_gateway, mark):
    gateway = new_gateway().start()
    api = Api(gateway.login())
    rollout = start(api, "lab.hold", mark, mark)
    let_go(lab, mark, "db1")

    # One batch ends while the gateway is dead, and the next is still out when it is back.
    wait_for_run(lab, mark, "db2")
    gateway.kill()
    let_go(lab, mark, "db2")
    wait_until(lambda: not list(lab.minions["db2"].cache_dir.glob("proc/*")), "db2 to end")
    gateway.start()
    wait_for_run(lab, mark, "web1")
    gateway.kill()
    gateway.start()
    wait_for_counts(api, rollout, succeeded=2, running=1, pending=1)
    assert runs(lab, mark) == [1, 1, 1, 0]
    let_go(lab, mark, "web1", "web2")

    done = stopped(api, rollout)
    assert (done["state"], done["counts"], done["unconfirmed"]) == ("done", {"succeeded": 4}, [])
    assert runs(lab, mark) == [1, 1, 1, 1]


def test_killed_between_record_and_publish_it_names_the_batch_unconfirmed(lab, new_gateway, mark):
    with Relay(lab.master.settings["ret_port"], bait=mark.encode()) as relay:
        gateway = new_gateway({"ret_port": relay.port}).start()
        api = Api(gateway.login())
        rollout = start(api, "lab.mark", mark, batch_size=2, max_failures=2)
        assert relay.has_swallowed.wait(60)
        gateway.kill()
        gateway.start()
        done = stopped(api, rollout)
    assert (done["state"], done["unconfirmed"]) == ("done", ["db1", "db2"])
    assert done["counts"] == {"failed": 2, "succeeded": 2}
    assert results(done, "reason")["db1"].startswith("Unconfirmed")
    assert runs(lab, mark) == [0, 0, 1, 1]
    assert [job["tgt"] for job in lab.master.cached_jobs().values() if mark in str(job)] == [
        ["web1", "web2"]
    ]


def test_a_gated_rollout_waits_for_a_restart_and_is_retried(lab, api, mark):
    """`db1` restarts during its check, and the check fails on `web2` until that is mended."""
    healthy = f"healthy-{mark}"
    let_go(lab, healthy, "db2", "web1")
    check = {"function": "lab.has_file", "args": [healthy], "timeout_seconds": 50}
    # It begins now, so that its check runs out during the restart. A check that is short enough
    # to wait for would also fail on a slow `web1`, and in the retry.
    brief = {**check, "expect": True, "timeout_seconds": 12}
    second = start(api, "lab.mark", mark, target="web*", batch_size=2, check=brief)
    gates = {"stages": [1, "100%"], "hold_after": 1, "group_by": "role", "check": check}
    first = start(api, "lab.mark", mark, target="db*", batch_size=None, **gates)
    route = f"/rollouts/{first}"
    wait_until(lambda: (results(api.get(route), "check")["db1"] or {}).get("reason"), "a try")
    lab.minions["db1"].kill()
    let_go(lab, healthy, "db1")
    assert api.get(route)["phase"] == "check"
    lab.minions["db1"].start()
    held = stopped(api, first)
    assert (held["held"], held["check_counts"], held["ok"]) == (True, {"passed": 1}, None)
    assert results(held, "group") == {"db1": "db", "db2": "db"}
    assert refusal(api.post, f"{route}/resume", {"expected_batch": 2}).status == 409
    steer(api, first, "resume")
    assert stopped(api, first)["ok"] is True

    halted = stopped(api, second)
    failed = api.get(f"/rollouts/{halted['id']}", failed="true")
    assert results(failed, "failure") == {"web2": "check_failed"}
    assert (halted["state"], halted["ok"], halted["counts"]) == ("halted", False, {"succeeded": 2})
    let_go(lab, healthy, "web2")
    retries = [api.post(f"/rollouts/{halted['id']}/retry", {"wait_seconds": 50}) for _ in range(2)]
    assert [(retry["ok"], retry["retry_of"]) for retry in retries] == [(True, halted["id"])] * 2
    assert runs(lab, mark) == [1, 1, 1, 2]
    assert {job["is_check"] for job in api.items("/jobs", rollout=first)} == {False, True}
    assert not any(job["is_check"] for job in api.items("/jobs"))
