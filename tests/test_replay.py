"""`/api/v1/events`: each event once and in order, or else a gap."""

import base64
import os
import socket
import sqlite3
from contextlib import closing

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from lab import PASSWORD, Api, refusal, wait_until
from lab.environment import FULL_SIZE

GAP = "saltgate/gap"
BURST, BURSTS = 2000 if FULL_SIZE else 300, 10

# Each burst waits for a file, so that the test can cut in while it is being fired.
FIRE_IN_BURSTS = """
import pathlib, sys, time, salt.utils.event
tag, gates, burst, bursts = sys.argv[1], pathlib.Path(sys.argv[2]), *map(int, sys.argv[3:])
with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False) as bus:
    for turn in range(bursts):
        while not (gates / f"go{turn}").exists():
            time.sleep(0.01)
        for number in range(turn * burst, (turn + 1) * burst):
            assert bus.fire_event({"number": number}, f"{tag}/{number}", timeout=60000)
        (gates / f"fired{turn}").touch()
"""


@pytest.fixture(scope="module")
def lab(rough_lab):
    """Not the usual lab, whose gateways other tests would find busy with these events."""
    return rough_lab


@pytest.fixture(scope="module")
def gateway(lab):
    with lab.new_gateway({"saltgate": {"cors_origins": ["https://ops.example"]}}) as gateway:
        yield gateway.start()


@pytest.fixture(scope="module")
def api(gateway):
    return Api(gateway.login())


@pytest.fixture(scope="module", autouse=True)
def idle_streams(api):
    """Opened first and read last, so that the wait for a heartbeat costs no time."""
    client, path = api.client, api.path("/events", tag="never")
    with (
        api.sse(tag="never") as sse,
        socket.create_connection((client.address, client.port)) as raw,
    ):
        raw.sendall(
            f"GET {path} HTTP/1.1\r\nHost: lab\r\nX-Auth-Token: {client.token}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n\r\n".encode()
        )
        yield sse, raw


def ping(api):
    return api.run("web1", "test.ping")["jid"]


def whole(stream):
    stream.until_end()
    return stream.seen


class Subscriber:
    """Keeps all that it has read, over any number of connections."""

    def __init__(self, open_stream, prefix):
        self.open_stream, self.prefix, self.seen = open_stream, prefix, []
        self.connect()

    def connect(self):
        after = self.seen[-1]["id"] if self.seen else None
        self.stream = self.open_stream(tag=f"{self.prefix}/*", after=after)

    def cut_at(self, number):
        self.stream.until(f"{self.prefix}/{number}", 120)
        self.stream.cut()
        self.seen.extend(self.stream.seen)


def test_cut_off_ten_times_in_thousands_of_events(lab, new_gateway, in_background, mark):
    gates = lab.folder / mark
    gates.mkdir()
    gateway = new_gateway({"saltgate": {"state_dir": gates / "state"}}).start()
    api = Api(gateway.login())
    subscribers = [Subscriber(api.sse, mark), Subscriber(api.websocket, mark)]
    firing = in_background(
        lab.master.python, FIRE_IN_BURSTS, mark, str(gates), str(BURST), str(BURSTS), seconds=280
    )

    def cut_at(number):
        for subscriber in subscribers:
            subscriber.cut_at(number)

    def resume():
        for subscriber in subscribers:
            subscriber.connect()

    for turn in range(4):
        (gates / f"go{turn}").touch()
        cut_at(turn * BURST + BURST // 3)
        resume()

    # The subscribers are behind when the gateway stops, and a whole burst passes without it.
    (gates / "go4").touch()
    cut_at(4 * BURST + 100)
    assert gateway.stop() == 0
    (gates / "go5").touch()
    wait_until((gates / "fired5").exists, "the burst that nobody reads", 120)
    gateway.start()
    resume()

    for turn in range(6, BURSTS):
        (gates / f"go{turn}").touch()
        cut_at(turn * BURST + BURST // 3)
        resume()
    cut_at(BURST * BURSTS - 100)
    resume()
    cut_at(BURST * BURSTS - 1)
    firing.result()

    seen = subscribers[0].seen
    assert subscribers[1].seen == seen
    tags = [event["tag"] for event in seen]
    assert tags.count(GAP) == 1
    gap = tags.index(GAP)
    numbers = [event["data"].get("number") for event in seen]
    assert numbers[:gap] == list(range(gap))
    assert numbers[gap + 1 :] == list(range(numbers[gap + 1], BURST * BURSTS))
    assert 4 * BURST + 100 < gap <= 5 * BURST < numbers[gap + 1] <= 6 * BURST
    assert len({event["id"] for event in seen}) == len(seen)

    gateway.stop()
    with closing(sqlite3.connect(gates / "state/journal-1.db")) as journal:
        query = "SELECT tag FROM events WHERE tag GLOB ? ORDER BY number"
        read = [tag for (tag,) in journal.execute(query, [f"{mark}/*"])]
    assert read == tags[:gap] + tags[gap + 1 :]


def test_after_kill_9_an_id_resumes_with_a_gap_and_is_not_used_again(new_gateway, follow):
    gateway = new_gateway().start()
    api = Api(gateway.login())
    before = follow(api)
    before.until(f"saltgate/job/{ping(api)}/done")
    gateway.kill()
    gateway.start()
    after = follow(api, after=before.seen[-1]["id"])
    after.until(f"saltgate/job/{ping(api)}/done")
    assert after.tags.count(GAP) == 1
    assert not {event["id"] for event in before.seen} & {event["id"] for event in after.seen}


def test_events_that_have_left_the_journal_are_a_gap(lab, new_gateway, follow, mark):
    gateway = new_gateway({"saltgate": {"journal_megabytes": 1}}).start()
    api = Api(gateway.login())
    jid = ping(api)
    first = whole(follow(api, jid=jid))[0]
    live = follow(api, tag=f"{mark}/last")
    lab.master.fire_event(mark, {"padding": "x" * 1000}, times=1500)
    lab.master.fire_event(f"{mark}/last", {})
    live.until(f"{mark}/last")
    gateway.restart()

    wait_until(lambda: whole(follow(api, jid=jid))[0]["tag"] == GAP, "the sweep")
    gone = whole(follow(api, jid=jid))
    assert [event["tag"] for event in gone] == [GAP, f"saltgate/job/{jid}/done"]
    assert gone[-1]["data"]["counts"] == {"succeeded": 1}
    assert api.client.get(api.path("/events", jid=jid, after=gone[-1]["id"])).status == 204

    resumed = follow(api, after=first["id"], tag=f"{mark}*")
    resumed.until(f"{mark}/last")
    assert resumed.tags[:2] == [GAP, mark]
    assert "left the journal" in resumed.seen[0]["data"]["reason"]


def test_an_id_from_another_journal_is_a_gap(api, new_gateway, follow):
    other = Api(new_gateway().start().login())
    foreign = whole(follow(other, jid=ping(other)))[0]["id"]
    for unknown in (foreign, "no id at all"):
        stream = follow(api, after=unknown)
        stream.until(f"saltgate/job/{ping(api)}/done")
        assert (stream.tags[0], stream.tags.count(GAP)) == (GAP, 1)
        # The gap's own id resumes like any other.
        again = follow(api, after=stream.seen[0]["id"])
        again.until(stream.tags[-1])
        assert again.seen == stream.seen[1:]


def test_filters_choose_by_any_of_their_globs_and_rights_still_hold(gateway, api, follow):
    globs = ["salt/job/*/ret/db?", "saltgate/job/*/outcome/web1"]
    chosen, limited = follow(api, tag=globs), follow(Api(gateway.login("labweb")), tag=globs)
    first, last = api.run("db1", "test.ping")["jid"], api.run("web*", "test.ping")["jid"]
    outcome = f"saltgate/job/{last}/outcome/web1"
    chosen.until(outcome)
    limited.until(outcome)
    assert chosen.tags == [f"salt/job/{first}/ret/db1", outcome]
    assert limited.tags == [outcome]
    assert refusal(api.get, "/events", tag=["a"] * 65).status == 422


def test_the_stream_of_one_job_starts_at_its_start_and_ends_after_done(lab, api, follow, mark):
    (lab.minions["web1"].root / mark).touch()
    jid = api.start("web*", "lab.hold", mark, mark)["jid"]
    wait_until(lambda: api.job(jid)["counts"].get("succeeded"), "the first return")
    ping(api)
    midway = follow(api, jid=jid)
    (lab.minions["web2"].root / mark).touch()
    events = whole(midway)
    # A slow machine may find a minion running first, and only some releases fire `publish`, or an
    # event under the bare jid.
    told = [event["tag"] for event in events if event["data"].get("outcome") != "running"]
    assert [tag for tag in told if tag != jid and not tag.endswith("/publish")] == [
        f"salt/job/{jid}/new",
        f"salt/job/{jid}/ret/web1",
        f"saltgate/job/{jid}/outcome/web1",
        f"salt/job/{jid}/ret/web2",
        f"saltgate/job/{jid}/outcome/web2",
        f"saltgate/job/{jid}/done",
    ]
    assert whole(follow(api, jid=jid)) == events
    assert whole(follow(api, jid=jid, after=events[2]["id"])) == events[3:]
    # This is what stops a browser's EventSource from coming back for ever.
    assert api.client.get(api.path("/events", jid=jid, after=events[-1]["id"])).status == 204
    assert refusal(api.get, "/events", jid="20200101000000000000").status == 404


def test_a_stream_opened_as_its_job_ends_has_no_gap(api, follow):
    for _ in range(30):
        jid = api.post("/jobs", {"kind": "runner", "function": "test.arg"})["jid"]
        tags = [event["tag"] for event in whole(follow(api, jid=jid))]
        assert [tag for tag in tags if "/outcome/" not in tag] == [
            f"salt/run/{jid}/new",
            f"salt/run/{jid}/ret",
            f"saltgate/job/{jid}/done",
        ]


def test_a_browser_connects_by_cookie_or_by_protocol(gateway, api):
    browser, jid = gateway.anonymous, ping(api)
    login = Api(browser).send("POST", "/session", {"username": "labadmin", "password": PASSWORD})
    cookie = {"Cookie": login.headers["Set-Cookie"].split(";")[0]}
    path, done = api.path("/events", jid=jid), f"saltgate/job/{jid}/done"
    for origin in (gateway.url, "https://ops.example"):
        for open_stream in (browser.events, browser.websocket):
            with open_stream(path, {**cookie, "Origin": origin}) as stream:
                stream.until(done)

    elsewhere = "https://elsewhere.example"
    for headers, status in [({**cookie, "Origin": elsewhere}, 403), ({}, 401)]:
        with pytest.raises(InvalidStatus) as refused:
            browser.websocket(path, headers)
        assert refused.value.response.status_code == status

    url, offer = (
        gateway.url.replace("http", "ws") + path,
        ["saltgate", f"bearer.{api.client.token}"],
    )
    with connect(url, origin=elsewhere, subprotocols=offer, proxy=None) as websocket:
        assert websocket.subprotocol == "saltgate"
        assert done in list(websocket)[-1]


def test_an_idle_stream_gets_heartbeats(api, idle_streams):
    sse, raw = idle_streams
    lines = iter(sse.response.readline, b"")
    assert b": heartbeat\n" in lines
    # It moves the id on, so that a narrow filter does not fall out of the journal.
    bookmark = next(lines).decode().removeprefix("id: ").strip()
    with api.sse(after=bookmark, tag="*/done") as resumed:
        resumed.until(f"saltgate/job/{ping(api)}/done", 60)
    assert GAP not in resumed.tags

    raw.settimeout(60)
    with raw.makefile("rb") as answer:
        assert b" 101 " in answer.readline()
        assert b"\r\n" in iter(answer.readline, b"")
        assert answer.read(2) == b"\x89\x00", "a ping"
