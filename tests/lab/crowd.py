"""Made-up minions and finished jobs in a real master's files, for scale. They never answer."""

import hashlib
import os
import random
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgpack

from lab.nodes import Master

Return = tuple[Any, int]

SYSTEMS = (("Debian", "12"), ("Ubuntu", "24.04"), ("Debian", "13"), ("Rocky", "9.4"))
ROLES = ("app", "cache", "queue")


def add_minions(master: Master, count: int) -> list[str]:
    """Each gets an accepted key, and about 4 kB of grains, as a real one has."""
    key = (master.pki_dir / "master.pub").read_text().strip()
    names = [f"{ROLES[number % len(ROLES)]}{number:05}" for number in range(count)]
    for number, name in enumerate(names):
        system, release = SYSTEMS[number % len(SYSTEMS)]
        grains = {f"fact{other}": f"fact {other} about {name} in full" for other in range(110)}
        grains |= {"id": name, "role": name.rstrip("0123456789"), "os": system}
        grains |= {"osrelease": release, "saltversion": "3007.16" if number % 9 else "3006.29"}
        addresses = {"ipv4": [f"198.18.{number // 256 % 256}.{number % 256}"]}
        (master.pki_dir / "minions" / name).write_text(key)
        _cache_grains(master, name, grains | addresses)
    return sorted(names)


def _cache_grains(master: Master, minion: str, grains: Mapping[str, object]) -> None:
    # 3008 keeps grains in a file of their own.
    if (master.cache_dir / "grains").exists():
        (master.cache_dir / f"grains/{minion}.p").write_bytes(msgpack.packb(grains))
    else:
        folder = master.cache_dir / "minions" / minion
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "data.p").write_bytes(msgpack.packb({"grains": grains, "pillar": {}}))


def state_run(has_failed: bool) -> Return:
    states = {}
    for number in range(5):
        is_bad, path = has_failed and number == 3, f"/etc/app/part{number}.conf"
        states[f"file_|-part{number}_|-{path}_|-managed"] = {
            "__id__": f"part{number}",
            "__sls__": "app",
            "__run_num__": number,
            "name": path,
            "result": not is_bad,
            "comment": "No space left on device" if is_bad else "It is in the correct state",
            "changes": {},
            "duration": random.uniform(2, 30),
        }
    return states, 2 if has_failed else 0


def add_job(
    master: Master, started: datetime, function: str, returns: Mapping[str, Return], *args: str
) -> str:
    """A job that these minions have answered. Gives its jid."""
    jid = f"{started:%Y%m%d%H%M%S%f}"
    # The master's sweep removes a folder that has no jid yet, so it is moved in whole.
    aside = master.cache_dir / f"job-{jid}"
    aside.mkdir()
    load = {"jid": jid, "fun": function, "arg": args, "user": "root", "tgt_type": "list"}
    (aside / "jid").write_text(jid)
    (aside / ".load.p").write_bytes(msgpack.packb({**load, "tgt": list(returns)}))
    os.utime(aside / ".load.p", (started.timestamp(), started.timestamp()))
    (aside / ".minions.p").write_bytes(msgpack.packb(list(returns)))
    for minion, (value, retcode) in returns.items():
        stored = {"return": value, "retcode": retcode, "success": not retcode}
        (aside / minion).mkdir()
        (aside / minion / "return.p").write_bytes(msgpack.packb(stored))
    digest = hashlib.sha256(jid.encode()).hexdigest()
    shelf = master.cache_dir / "jobs" / digest[:2]
    shelf.mkdir(parents=True, exist_ok=True)
    aside.rename(shelf / digest[2:])
    return jid


def add_history(master: Master, minions: Sequence[str], jobs: int, hours: float = 12) -> datetime:
    """Jobs on three minions each, spread over the last hours. Gives the start of the oldest."""
    chance, now = random.Random(0), datetime.now(UTC)
    for number in range(jobs):
        function, *args = chance.choice([["test.ping"], ["state.apply", "app"], ["cmd.run", "id"]])
        returns = {}
        for minion in sorted(chance.sample(minions, 3)):
            has_failed = chance.random() < 0.05
            plain = ("It went wrong", 1) if has_failed else (True, 0)
            returns[minion] = state_run(has_failed) if function == "state.apply" else plain
        age = timedelta(hours=hours * (number + 1 - chance.random() / 2) / jobs, minutes=1)
        add_job(master, now - age, function, returns, *args)
    return now - age


def add_wide_job(master: Master, minions: Sequence[str]) -> str:
    """A state run on all these minions, which failed on the one in the middle."""
    odd = minions[len(minions) // 2]
    returns = {minion: state_run(minion == odd) for minion in minions}
    return add_job(master, datetime.now(UTC), "state.apply", returns, "app")
