"""The gateway outlives its master, and a call that it turned away never runs later."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

from lab import Api, results, wait_until


@pytest.fixture
def master(spare_lab):
    """The spare lab's master, which is brought back if the test fails with it down."""
    yield spare_lab.master
    if not spare_lab.master.is_running:
        spare_lab.master.start()
        spare_lab.wait_for_minions()


def was_published(lab, mark):
    return lab.minions["web1"].has_mark(mark) or mark in str(lab.master.cached_jobs())


@pytest.mark.smoke
def test_the_gateway_rejoins_a_master_that_has_a_new_root_key(spare_lab, master, mark):
    running = spare_lab.gateway()
    admin = running.login()
    assert admin.local("web1", "test.ping").result == {"web1": True}
    old_key = master.root_key_file.read_text()

    with admin.events() as stream, spare_lab.new_gateway() as newcomer:
        master.kill()
        # 3006 makes a new one at each start; the others only when it is gone.
        master.root_key_file.unlink()
        wait_until(lambda: admin.get("/readyz").status == 503, "the gateway to miss its master")
        newcomer.launch().wait_listening()

        for gateway in (running, newcomer):
            assert gateway.anonymous.get("/healthz").status == 200
            assert gateway.anonymous.get("/readyz").status == 503
            client = gateway.login()
            for kind in ("local", "local_async"):
                started = time.monotonic()
                assert "master" in client.call(kind, "lab.mark", tgt="web1", arg=[mark]).error(503)
                assert time.monotonic() - started < 2

        master.start()
        spare_lab.wait_for_minions()
        assert master.root_key_file.read_text() != old_key
        for gateway in (running, newcomer):
            result = (
                gateway.wait_ready().login().local("web1", "test.ping", full_return=True).result
            )
            assert result["web1"]["ret"] is True
        # The stream that was open all along goes on.
        stream.until(f"salt/job/{result['web1']['jid']}/ret/web1")
    assert not was_published(spare_lab, mark)


def test_the_gateway_starts_before_the_master_has_ever_run(make_lab):
    with closing(make_lab(minions=())) as lab:
        gateway = lab.new_gateway().launch().wait_listening()
        admin = gateway.login()
        assert admin.get("/readyz").status == 503
        assert admin.local("*", "test.ping").status == 503
        lab.master.start()
        gateway.wait_ready()
        assert admin.local("*", "test.ping").result == {}


def test_a_hung_master_gets_504_if_it_may_have_the_job_and_503_if_not(spare_lab, master, mark):
    with spare_lab.new_gateway({"rest_timeout": 2}) as gateway:
        admin = gateway.start().login()
        master.freeze()
        try:
            answer = admin.local("web1", "lab.mark", mark)
        finally:
            master.thaw()
        assert spare_lab.gateway().wait_ready().login().local("web1", "test.ping").result == {
            "web1": True
        }
    jids = [jid for jid, job in master.cached_jobs().items() if mark in job.get("arg", ())]
    if answer.status == 504:
        assert jids in ([], [answer.json["jid"]])
    else:
        assert (answer.status, jids) == (503, [])


def test_jobs_outlive_a_master_that_is_frozen_and_then_killed(
    spare_lab, master, in_background, mark
):
    minion, first, second = spare_lab.minions["web1"], f"{mark}-first", f"{mark}-second"
    with spare_lab.new_gateway({"timeout": 1, "gather_job_timeout": 150}) as gateway:
        admin = gateway.start().login()
        api = Api(admin)
        ends_while_frozen = api.start("web1", "lab.hold", first, first)["jid"]
        waiting = in_background(
            replace(admin, seconds=240).local, "web1", "lab.hold", second, second
        )
        wait_until(lambda: minion.has_mark(first) and minion.has_mark(second), "the jobs to start")

        master.freeze()
        try:
            (minion.root / first).touch()
            assert api.job(ends_while_frozen, wait_seconds=1)["state"] == "running"
            assert "web1" in admin.wheel("key.list_all").result["data"]["return"]["minions"]
        finally:
            master.thaw()
        job = api.finished(ends_while_frozen)
        assert results(job, "return") == {"web1": first}, job

        master.kill()
        wait_until(lambda: admin.get("/readyz").status == 503, "the gateway to miss its master")
        master.start()
        gateway.wait_ready()
        # A minion drops what it returns while it is signing in again.
        spare_lab.wait_for_minions()
        assert not waiting.done()
        (minion.root / second).touch()
        assert waiting.result().result == {"web1": second}
        assert admin.local("web1", "test.ping").result == {"web1": True}
    assert (minion.runs(first), minion.runs(second)) == (1, 1)
