"""Notifications from a real master, verified by Standard Webhooks' own library.

Gathering, retries and filters are tested in `src/notify/tests.rs`, on a paused clock.
"""

import socket
from contextlib import ExitStack

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from lab import Api, refusal, wait_until
from lab.leaks import leaks_in
from lab.receiver import PATH, SECRET, Receiver
from lab.servers import make_certificate
from lab.services import Postgres


@pytest.fixture
def new_receiver():
    with ExitStack() as receivers:
        yield lambda **options: receivers.enter_context(Receiver(**options))


@pytest.fixture
def receiver(new_receiver):
    return new_receiver()


def notifying(**destinations):
    return {"saltgate": {"notify": destinations}}


def fail(api, mark):
    return api.run("web1", "test.exception", mark)["jid"]


def metrics(api):
    return api.client.get("/metrics").body.decode()


@pytest.mark.smoke
def test_what_goes_wrong_is_told_and_signed(lab, new_gateway, admin, receiver, pending_key, mark):
    before = fail(Api(admin), "before the destination")
    settings = notifying(ops=receiver.settings())
    settings["saltgate"]["public_url"] = "https://salt.invalid"
    api = Api(new_gateway(settings).start().login())
    jid = fail(api, f"argument-{mark}")
    plan = {"target": "web*", "function": "test.retcode", "batch_size": 1, "wait_seconds": 60}
    rollout = api.post("/rollouts", plan)

    (job,) = [it for it in receiver.wait_for("job.failed", jid)["data"]["items"] if it["id"] == jid]
    assert (job["function"], job["source"]) == ("test.exception", "api")
    assert job["failed"] == {"count": 1, "minions": ["web1"]}
    halted = receiver.wait_for("rollout.halted", rollout["id"])
    assert halted["data"]["url"] == f"https://salt.invalid/ui/rollouts/{rollout['id']}"
    receiver.wait_for("key.pending", pending_key)
    assert api.finished(before)["ok"] is False
    assert before not in receiver.ids("job.failed")
    for request in receiver.requests:
        assert (request.path, request.headers["content-type"]) == (PATH, "application/json")
        assert f"argument-{mark}".encode() not in request.body
        with pytest.raises(WebhookVerificationError):
            Webhook(SECRET).verify(request.body + b" ", request.headers)


def test_a_message_outlives_a_kill_and_follows_no_redirect(lab, new_gateway, receiver, mark):
    gateway = new_gateway(notifying(ops=receiver.settings(events=["job.failed"]))).start()
    api = Api(gateway.login())
    receiver.status = 307
    first = fail(api, mark)
    wait_until(lambda: 'notify_failing{destination="ops"} 1' in metrics(api), "the metric")
    report = gateway.command_line("check").stdout
    assert "did not take the gateway's last message: it answered 307" in report
    second = fail(api, f"{mark}-2")
    gateway.command_line("store", "backup", str(lab.folder / mark))
    seen = metrics(api) + report
    gateway.kill()

    seen += gateway.log()
    receiver.status = 200
    api = Api(gateway.start().login())
    receiver.wait_for("job.failed", second)
    assert receiver.ids("job.failed") == [first, second]
    *attempts, _ = receiver.requests
    assert {(it.path, it.headers["webhook-id"], it.body) for it in attempts} == {
        (PATH, attempts[0].headers["webhook-id"], attempts[0].body)
    }
    assert len({it.headers["webhook-timestamp"] for it in attempts}) == len(attempts) > 1
    assert 'notify_failing{destination="ops"} 0' in metrics(api)

    stored = [lab.folder / mark, *(lab.master.root / "var/lib" / gateway.name).iterdir()]
    seen += "".join(file.read_text(errors="replace") for file in stored if file.is_file())
    assert "no redirect is followed" in seen
    assert PATH not in seen
    assert SECRET not in seen


def test_two_gateways_send_once_to_each_destination(lab, new_gateway, new_receiver, mark):
    shared, own = new_receiver(), new_receiver()
    with Postgres(lab.sandbox, lab.reserve_port()) as postgres:
        database = postgres.start().new_database(mark)

        def start(**receivers):
            events = ["job.failed", "rollout.waiting"]
            notify = {name: one.settings(events=events) for name, one in receivers.items()}
            return new_gateway({"saltgate": {"database": database, "notify": notify}}).start()

        # Both see the job on the bus. Only the second pauses the rollout, and it lacks `own`.
        gateways = [start(shared=shared, own=own), start(shared=shared)]
        api = Api(gateways[1].login())
        plan = {"target": "web*", "function": "test.ping", "batch_size": 1}
        rollout = api.post("/rollouts", {**plan, "batch_wait_seconds": 600})["id"]
        api.post(f"/rollouts/{rollout}/pause")
        jid = fail(api, mark)
        for receiver in (shared, own):
            receiver.wait_for("job.failed", jid)
            receiver.wait_for("rollout.waiting", rollout)
        for gateway in gateways:
            assert gateway.stop() == 0
        left = "SELECT sum(waiting + message_notices) FROM notice_queues"
        assert postgres.query(left, mark).strip() == "0"
    assert len(shared.requests) == len(own.requests) == 2


def test_a_reload_adds_a_destination_and_refuses_a_bad_one(lab, new_gateway, receiver, mark):
    gateway = new_gateway().start()
    gateway.configure(notifying(chat=receiver.settings(format="teams")))
    assert not gateway.reload()
    assert "`saltgate.notify.chat.format` must be one of json, slack" in gateway.log()
    gateway.configure(notifying(chat=receiver.settings(format="slack", target=f"{mark}*")))
    assert gateway.reload()
    key = lab.master.offer_key(f"{mark}<!channel>")
    try:
        (message,) = wait_until(receiver.messages, "the message")
    finally:
        key.unlink()
    assert message["text"].startswith(f"*1 key is pending*\n`{mark}&lt;!channel&gt;`\n")
    assert f"<{gateway.url}/ui/keys|" in message["text"]


def test_check_and_test_find_bad_destinations(lab, new_gateway, new_receiver, mark):
    (folder := lab.folder / mark).mkdir()
    certificate, key = make_certificate(folder, "127.0.0.1", is_authority=False)
    receiver = new_receiver(tls=(certificate, key))
    (url_file := folder / "url").touch(0o600)
    url_file.write_text(receiver.url + "\n")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        settings = notifying(
            good={"url_file": url_file, "secret": SECRET, "ca_file": certificate},
            untrusted=receiver.settings(),
            closed={"url": f"http://127.0.0.1:{unused.getsockname()[1]}{PATH}"},
        )
        gateway = new_gateway(settings)
        checked = gateway.command_line("check", check=False)
        tried = {
            name: gateway.command_line("notify", "test", name, check=False)
            for name in ("untrusted", "closed", "absent")
        }
    assert checked.returncode == 1
    assert "ok       `saltgate.notify.good` takes connections" in checked.stdout
    assert "PROBLEM  `saltgate.notify.untrusted` cannot be reached" in checked.stdout
    assert "PROBLEM  `saltgate.notify.closed` cannot be reached" in checked.stdout
    for name, words in {"untrusted": "certificate", "closed": "refused", "absent": "good"}.items():
        assert (tried[name].returncode, words in tried[name].stderr) == (1, True), tried[name]
    assert leaks_in(f"{checked.stdout} {[ran.stderr for ran in tried.values()]}") == []
    assert receiver.requests == []

    assert "took the test message" in gateway.command_line("notify", "test", "good").stdout
    assert [message["type"] for message in receiver.messages()] == ["test"]
    receiver.status = 404
    assert "it answered 404" in gateway.command_line("notify", "test", "good", check=False).stderr


def test_a_limited_user_cannot_read_a_destination(login_with, receiver):
    rules = [{"@runner": ["config.get"]}]
    api = Api(login_with(rules, **notifying(ops=receiver.settings())))
    for key in ("saltgate", "saltgate:notify:ops:url", r'"\x73altgate":notify'):
        assert refusal(api.call, "runner", "config.get", key).status == 403
    assert "lab-master" in str(api.call("runner", "config.get", "id"))
