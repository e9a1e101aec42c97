"""A stream that resumes into a wide job, with and without the job's `new` event in the journal."""

import sqlite3
from contextlib import closing

from bench.report import rounded
from bench.testbed import Subject, Testbed
from bench.timing import require

MINIONS = 5_000
TARGET_SECONDS = 0.2


def measure(bed: Testbed) -> None:
    minions = bed.some(MINIONS)
    with bed.subject() as subject:
        jid = subject.fleet.ping(minions)
        subject.await_done(jid, {"succeeded": len(minions)})
        after = subject.first_event_id(jid)
        subject.wait_idle()
        subject.stop()
        with_opening = _resume(subject, jid, after, minions)
        _drop_opening(subject, jid)
        without = _resume(subject, jid, after, minions)
    bed.add(
        f"Resuming into a job of {len(minions):,} whose `new` event has left the journal",
        f"{rounded(without)} s of CPU; {rounded(with_opening)} s with that event",
        f"{TARGET_SECONDS} s",
        without <= TARGET_SECONDS,
    )
    bed.grow("Resuming into a job without its `new` event, s of CPU", without)


def _resume(subject: Subject, jid: str, after: str, minions: list[str]) -> float:
    """Seconds of CPU, in a gateway that has just started and so has no event in memory."""
    subject.gateway.start()
    subject.wait_idle()
    before = subject.cpu()
    events = subject.replay(jid, after=after)
    cpu = subject.cpu() - before
    returned = [event["data"]["id"] for event in events if "/ret/" in event["tag"]]
    require(returned == minions, f"the stream has {len(returned)} of {len(minions)} returns")
    subject.stop()
    return cpu


def _drop_opening(subject: Subject, jid: str) -> None:
    """Does what a sweep does, since no setting can make one end at exactly this event."""
    with closing(sqlite3.connect(subject.store.state_dir / "journal-1.db")) as journal, journal:
        opening = "SELECT number FROM events WHERE tag = ?"
        (number,) = journal.execute(opening, [f"salt/job/{jid}/new"]).fetchone()
        journal.execute("DELETE FROM events WHERE number <= ?", [number])
        journal.execute("UPDATE journal SET floor = ?", [number + 1])
