"""What breaks around a gateway costs what it must and no more, and it recovers unaided.

Each disk and limit here is that of one gateway alone.
"""

import json
import resource
import socket
import sqlite3
import struct
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

import msgpack
import pytest

from lab import Api, refusal, results, wait_until
from lab.environment import FULL_SIZE
from lab.relay import BusRelay, HangUpRelay, ReplyRelay

PONG = {"web1": True}


@pytest.fixture
def state_dir(lab, mark):
    (lab.folder / mark).mkdir()
    return lab.folder / mark


@pytest.fixture
def gateway_on(new_gateway, state_dir):
    """Starts a gateway whose state is in `state_dir`."""

    def start():
        gateway = new_gateway({"saltgate": {"state_dir": state_dir}}).start()
        return gateway, Api(gateway.login())

    return start


def logs(gateway, text):
    gateway.wait_until(lambda: text in gateway.log(), f"to log {text!r}", 60)


def accepted(admin):
    return admin.wheel("key.list_all").result["data"]["return"]["minions"]


def test_the_bus_is_cut_in_the_middle_of_a_return(lab, new_gateway, mark):
    real, relayed = lab.master.root / "var/run/salt/master", lab.master.root / mark
    with BusRelay(real, relayed, msgpack.packb("return") + msgpack.packb(mark)) as relay:
        gateway = new_gateway({"sock_dir": f"/{mark}"})
        api = Api(gateway.start().login())
        assert results(api.run("web1", "test.ping"), "return") == PONG
        with api.sse() as stream:
            job = api.run("web1", "lab.mark", mark)
            assert relay.has_swallowed.is_set()
            assert results(job, "return") == {"web1": mark}
            assert "event bus" in stream.until("saltgate/gap")["data"]["reason"]
            gateway.wait_ready()
            stream.until(f"salt/job/{api.run('web1', 'test.ping')['jid']}/ret/web1")
    assert f"salt/job/{job['jid']}/ret/web1" not in stream.tags
    assert lab.minions["web1"].runs(mark) == 1
    logs(gateway, "waiting for the Salt master")


def test_the_reply_to_a_publish_is_lost(lab, new_gateway, mark):
    with ReplyRelay(lab.master.settings["ret_port"], mark.encode()) as relay:
        admin = new_gateway({"ret_port": relay.port, "rest_timeout": 2}).start().login()
        answer = admin.local("web1", "lab.mark", mark)
        assert relay.has_swallowed.is_set()
        assert answer.status == 504
        assert Api(admin).run("web1", "test.ping")["counts"] == {"succeeded": 1}
        link = f"/jobs/{answer.json['jid']}"
        wait_until(lambda: admin.get(link).result == {"web1": mark}, "the return")
    assert lab.minions["web1"].runs(mark) == 1


def test_a_connection_that_closes_under_a_request_is_noticed(lab, new_gateway, mark):
    with HangUpRelay(lab.master.settings["ret_port"], mark.encode()) as relay:
        admin = new_gateway({"ret_port": relay.port}).start().login()
        answer = admin.local("web1", "lab.mark", mark)
        assert answer.status == 504
        assert "the connection closed" in answer.json["return"]
        assert admin.local("web1", "test.ping").result == PONG
    assert lab.minions["web1"].runs(mark) == 0


def test_a_full_disk(lab, state_dir, gateway_on, minions_that_ran, mark, release_file):
    lab.sandbox.run(["mount", "-t", "tmpfs", "-o", "size=64m", "lab", state_dir])
    gateway, api = gateway_on()
    held = api.start("web1", "lab.hold", f"held-{mark}", str(release_file))["jid"]
    with api.sse() as stream:
        lab.sandbox.run(["cp", "/dev/zero", state_dir / "filler"], check=False)
        # The write-ahead log may have room for a few more records.
        wait_until(lambda: api.client.post("/hook/fill", {}).status == 503, "the disk to be full")

        assert refusal(api.start, "web1", "lab.mark", mark).status == 503
        assert "web1" in accepted(api.client)
        release_file.touch()
        returned = stream.until(f"salt/job/{held}/ret/web1")
        logs(gateway, "a job could not be written to the history")
        assert "database or disk is full" in gateway.log()

        lab.sandbox.run(["rm", state_dir / "filler"])
        assert api.finished(held)["counts"] == {"succeeded": 1}
    assert api.run("web1", "test.ping")["counts"] == {"succeeded": 1}
    gateway.restart()
    with api.sse(jid=held) as replay:
        assert replay.until(returned["tag"]) == returned
    assert minions_that_ran(mark) == set()
    gateway.kill()
    lab.sandbox.run(["umount", state_dir])


def test_a_locked_database(state_dir, gateway_on, minions_that_ran, mark):
    gateway, api = gateway_on()
    jid = api.run("web1", "test.ping")["jid"]
    with closing(sqlite3.connect(state_dir / "saltgate.db", timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert refusal(api.start, "web1", "lab.mark", mark).code == "store_unavailable"
        assert api.job(jid)["counts"] == {"succeeded": 1}
        assert "web1" in accepted(api.client)
        logs(gateway, "database is locked")
    assert api.run("web1", "test.ping")["counts"] == {"succeeded": 1}
    assert minions_that_ran(mark) == set()


DAMAGE = {
    "half": lambda path, whole: path.write_bytes(whole[: len(whole) // 2]),
    "empty": lambda path, _: path.write_bytes(b""),
    "endless": lambda path, _: path.write_bytes(b"\xdd\xff\xff\xff\xff"),
    "folder": lambda path, _: path.mkdir(),
    "loop": lambda path, _: path.symlink_to(path),
}


@contextmanager
def damaged(path, damage):
    whole = path.read_bytes()
    path.unlink()
    try:
        DAMAGE[damage](path, whole)
        yield
    finally:
        path.rmdir() if damage == "folder" else path.unlink()
        path.write_bytes(whole)


@pytest.fixture(scope="module")
def two_jobs(lab, api):
    jids = [api.run("web*", "test.ping")["jid"] for _ in range(2)]
    files = [lab.master.job_folder(jids[0]) / minion / "return.p" for minion in ("web1", "web2")]
    wait_until(lambda: all(file.exists() for file in files), "the master to store the returns")
    return jids


@pytest.mark.parametrize("damage", DAMAGE)
def test_one_bad_file_costs_one_entry(lab, gateway, admin, two_jobs, damage):
    folder, cache = lab.master.job_folder(two_jobs[0]), lab.master.cache_dir
    grains = next(
        filter(lambda file: file.exists(), [cache / "grains/web1.p", cache / "minions/web1/data.p"])
    )

    def jobs():
        return admin.runner("jobs.list_jobs").result.keys() & two_jobs

    def returns():
        return admin.runner("jobs.lookup_jid", jid=two_jobs[0]).result.keys()

    def cached():
        found = admin.runner("cache.grains", tgt="web*").result
        return {minion for minion, grains in found.items() if grains}

    for path, listing, entry in [
        (folder / ".load.p", jobs, two_jobs[0]),
        (folder / "web1/return.p", returns, "web1"),
        (grains, cached, "web1"),
    ]:
        whole = listing()
        assert len(whole) == 2
        with damaged(path, damage):
            assert listing() == whole - {entry}
        assert listing() == whole
        assert str(path) in gateway.log()


def test_descriptors_are_used_up(lab, gateway_on, in_background, mark):
    gateway, api = gateway_on()
    admin, process = api.client, gateway.process
    jid = api.run("web1", "test.ping")["jid"]

    def call(connection, **command):
        headers = {"X-Auth-Token": admin.token, "Content-Type": "application/json"}
        connection.request("POST", "/", json.dumps(command), headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()

    with ExitStack() as connections:
        early = [connections.enter_context(closing(admin.connect())) for _ in range(4)]
        for connection in early:
            assert call(connection, client="wheel", fun="key.list_all")[0] == 200
        process.rlimit(resource.RLIMIT_NOFILE, (process.num_fds() + 20,) * 2)
        for _ in range(60):
            connections.enter_context(socket.create_connection((gateway.address, gateway.port)))
        logs(gateway, "cannot accept a connection")

        jobs = [
            in_background(call, one, client="local_async", tgt="web1", fun="lab.mark", arg=[mark])
            for one in early
        ]
        statuses = [job.result()[0] for job in jobs]
        assert set(statuses) <= {200, 503}
        # A listing that cannot be read is an error, and never an empty one.
        for client, function, entry in [
            ("wheel", "key.list_all", "web1"),
            ("runner", "jobs.list_jobs", jid),
        ]:
            status, body = call(early[0], client=client, fun=function)
            assert entry in body or status == 503 or "Too many open files" in body, body

    assert gateway.wait_ready().login().local("web1", "test.ping").result == PONG
    assert jid in admin.runner("jobs.list_jobs").result
    wait_until(lambda: lab.minions["web1"].runs(mark) == statuses.count(200), "those that passed")


def test_clients_that_stall_drip_or_vanish_leave_nothing_behind(new_gateway):
    gateway = new_gateway({"saltgate": {"read_timeout": 1}}).start()
    admin = gateway.login()
    head = f"HTTP/1.1\r\nHost: lab\r\nX-Auth-Token: {admin.token}\r\n"
    post = f"POST / {head}Content-Type: application/json\r\nContent-Length: 9999\r\n\r\n["
    upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    upgrade += f"Sec-WebSocket-Key: {'A' * 22}==\r\n"

    def open_with(request):
        client = clients.enter_context(socket.create_connection((gateway.address, gateway.port)))
        client.sendall(request.encode())
        return client

    def held_by_the_gateway():
        return [
            one
            for one in gateway.process.net_connections()
            if one.raddr and one.laddr.port == gateway.port
        ]

    with ExitStack() as clients:
        for request in ("", "GET / HT", post) * 30:
            open_with(request)
        streams = [
            open_with(f"GET {path} {head}{extra}\r\n")
            for path, extra in [
                ("/events", ""),
                ("/ws", upgrade),
                ("/api/v1/events", ""),
                ("/api/v1/events", upgrade),
            ]
            * 20
        ]
        assert {stream.recv(12) for stream in streams} == {b"HTTP/1.1 200", b"HTTP/1.1 101"}
        assert admin.local("web1", "test.ping").result == PONG

        dripping = open_with(post)
        dripping.settimeout(0.1)

        def is_answered_after_one_more_byte():
            with suppress(TimeoutError):
                dripping.sendall(b" ")
                return dripping.recv(12)

        assert wait_until(is_answered_after_one_more_byte, "an answer") == b"HTTP/1.1 408"
        for stream in streams:
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            stream.close()
        wait_until(lambda: not held_by_the_gateway(), "the gateway to let go of them all")
    assert "saltgate_subscribers 0\n" in admin.get("/metrics").body.decode()


def test_a_huge_return_holds_up_no_other_call(make_lab, in_background):
    megabytes = 100 if FULL_SIZE else 50
    roomy = {"max_event_size": 200 << 20}
    # Or the minion sends it again while the master is still reading it.
    patient = {"return_retry_timer": 250, "return_retry_timer_max": 250}
    lab = make_lab(minions=("web1",), master_settings=roomy, minion_settings=roomy | patient)
    # Closed without the search for secrets, which would read all of it again.
    with closing(lab):
        gateway = lab.start().gateway()
        admin, process = replace(gateway.login(), seconds=280), gateway.process

        def fetch():
            call = {"client": "local", "tgt": "web1", "fun": "lab.lines", "arg": [megabytes]}
            headers = {"X-Auth-Token": admin.token, "Content-Type": "application/json"}
            with closing(admin.connect()) as connection:
                connection.request("POST", "/", json.dumps(call | {"timeout": 280}), headers)
                return connection.getresponse().read()

        # On the gateway's processor time, which a busy machine does not stretch.
        large, waits = in_background(fetch), []
        while not wait([large], 0.05).done:
            before = process.cpu_times().user
            assert accepted(admin) == ["web1"]
            waits.append(process.cpu_times().user - before)
        (result,) = json.loads(large.result())["return"]
        assert len(result["web1"]) == megabytes * 1_000_000
        assert result["web1"].count("x") == megabytes * 990_000
        assert admin.local("web1", "test.ping").result == PONG
        assert max(waits) < megabytes / 100, sorted(waits)[-5:]
