"""`local_batch` and `local_subset` reach no more minions at once, or in all, than was asked."""

import pytest

from lab import wait_until

ALL = {"web1", "web2", "db1"}


def batch(client, tgt, fun, *arg, **fields):
    return client.call("local_batch", fun, tgt=tgt, arg=arg, **fields)


def subset(client, tgt, fun, *arg, **fields):
    return client.call("local_subset", fun, tgt=tgt, arg=arg, **fields)


def finished(answer):
    assert answer.status == 200, answer
    return [minion for entry in answer.json["return"] for minion in entry]


@pytest.mark.smoke
@pytest.mark.parametrize(("size", "at_once"), [("10%", 1), (2, 2)])
def test_a_batch_keeps_to_its_window(lab, admin, in_background, mark, release_file, size, at_once):
    def started():
        return {name for name, minion in lab.minions.items() if minion.has_mark(mark)}

    answer = in_background(batch, admin, "*", "lab.hold", mark, str(release_file), batch=size)
    wait_until(lambda: len(started()) >= at_once, "the first minions to start")
    running = admin.local("*", "saltutil.running").result
    assert sum(mark in str(jobs) for jobs in running.values()) == len(started()) == at_once
    release_file.touch()
    assert sorted(finished(answer.result())) == sorted(ALL)


def test_a_free_place_is_refilled_while_a_slow_minion_keeps_its_own(lab, admin, mark):
    folder = lab.folder / mark
    folder.mkdir()
    # The first to come stays until both others have been there.
    wait = "until [ $(ls | wc -l) = 3 ]; do sleep 0.1; done"
    script = f"cd {folder}; mktemp -p .; if mkdir .first; then {wait}; fi"
    answer = batch(
        admin, "*", "cmd.retcode", script, batch=2, kwarg={"python_shell": True, "timeout": 30}
    )
    assert [code for entry in answer.json["return"] for code in entry.values()] == [0, 0, 0]


def test_batch_wait_leaves_a_place_empty(admin):
    answer = batch(admin, "web*", "cmd.run", "date +%s.%N", batch=1, batch_wait=1)
    first, second = (float(time) for entry in answer.json["return"] for time in entry.values())
    assert second - first >= 1


@pytest.mark.parametrize(("failhard", "count"), [(True, 1), ("false", 3)])
def test_failhard_stops_at_the_first_failure(lab, admin, mark, failhard, count):
    script = f"echo >> {lab.folder / mark}; exit 3"
    assert (
        len(finished(batch(admin, "*", "cmd.shell", script, batch=1, failhard=failhard))) == count
    )
    assert admin.local("*", "test.ping").status == 200
    assert (lab.folder / mark).read_text() == "\n" * count


def test_a_batch_leaves_out_a_minion_that_is_silent(lab, admin, pending_key):
    lab.master.offer_key(pending_key, "minions")
    answer = batch(
        admin, ["db1", pending_key], "test.ping", tgt_type="list", timeout=2, gather_job_timeout=1
    )
    assert answer.json["return"] == [{"db1": True}]


def test_a_batch_goes_on_after_its_caller_got_504(new_gateway, lab, mark, release_file):
    admin = new_gateway({"rest_timeout": 2}).start().login()
    answer = batch(admin, "web*", "lab.hold", mark, str(release_file), batch=1)
    assert answer.json["jid"] in answer.error(504)
    release_file.touch()
    wait_until(lambda: all(lab.minions[name].has_mark(mark) for name in ("web1", "web2")), "both")


@pytest.mark.parametrize("size", [0, -1, "0%", "some", "", [1]])
def test_a_bad_batch_size_is_named(admin, size):
    assert "`batch`" in batch(admin, "*", "test.ping", batch=size).error(400)


@pytest.mark.parametrize("call", [batch, subset])
def test_stale_grains_take_no_part_beyond_the_rule(lab, login_with, minions_that_ran, mark, call):
    limited = login_with([{"web1": [".*"]}])
    with lab.master.stale_grains("web2", {"role": "db"}):
        assert finished(call(limited, "role:web", "lab.mark", mark, tgt_type="grain")) == ["web1"]
    assert call(limited, "web*", "lab.mark", mark).status == 401
    assert minions_that_ran(mark) == {"web1"}


@pytest.mark.parametrize(
    ("target", "fields", "count"),
    [("web*", {"subset": 1}, 1), ("*", {"sub": "2"}, 2), ("db1", {"subset": 9}, 1)],
)
def test_a_subset_reaches_as_many_as_asked(admin, minions_that_ran, mark, target, fields, count):
    result = subset(admin, target, "lab.mark", mark, **fields).result
    assert len(result) == count
    assert minions_that_ran(mark) == result.keys()


@pytest.mark.parametrize("count", [0, -1, 1.5, "few"])
def test_a_bad_subset_is_named(admin, count):
    assert "`subset`" in subset(admin, "*", "test.ping", subset=count).error(400)
