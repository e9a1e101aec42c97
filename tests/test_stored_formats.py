"""What a released version has stored must open, whole, in every later one.

Each folder in data/stores is a state folder, with the answers that its gateway gave. To add this
version's, run with SALTGATE_REGENERATE=1. One that is there is never rewritten.
"""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from lab import Api
from lab.environment import REPOSITORY

STORES = REPOSITORY / "tests/data/stores"
#: Ten years, the longest that there is.
LONG = 315_360_000
KEEP = dict.fromkeys(("history_seconds", "journal_seconds", "audit_seconds"), LONG)
#: Its return is large enough to be stored compressed.
TASK = {
    "target": "web*",
    "function": "state.single",
    "args": ["test.succeed_with_changes", "stored"],
    "kwargs": {"comment": {"$input": "comment"}},
    "inputs": {"comment": {"type": "string", "pattern": "[a-z ]+"}},
    "rollout": {"stages": [1, "100%"], "check": {"function": "test.ping"}},
}


def gateway_on(new_gateway, folder):
    return new_gateway({"token_expire": LONG, "saltgate": {**KEEP, "state_dir": folder}})


def holds(stored, now):
    """Whether an answer has all that it had; later versions may add fields."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return all(name in now and holds(value, now[name]) for name, value in stored.items())
    if isinstance(stored, list) and isinstance(now, list):
        return len(stored) == len(now) and all(map(holds, stored, now))
    return stored == now


def write_store(gateway, state, folder):
    gateway.configure({"saltgate": {"tasks": {"stored": TASK}}})
    api = Api(gateway.start().login())
    key = api.post("/api-keys", {"name": "ci", "rules": ["test.*"], "expires_in_seconds": LONG})
    job = api.run(["web1", "ghost"], "test.echo", "é")
    with api.sse(jid=job["jid"]) as stream:
        stream.until_end()
    plan = {"target": "web*", "function": "test.ping", "batch_size": 1, "wait_seconds": 50}
    rollout = api.post("/rollouts", plan)["id"]
    routes = [f"/jobs/{job['jid']}", f"/rollouts/{rollout}", f"/audit?jid={job['jid']}", "/session"]
    run = api.post("/tasks/stored/run", {"inputs": {"comment": "word " * 300}, "wait_seconds": 50})
    assert run["ok"], run
    routes += [f"/rollouts/{run['id']}", f"/jobs/{run['results'][0]['jid']}"]
    routes += ["/changes?name=stored", "/status/minions/web1"]
    answers = {route: api.get(route) for route in (*routes, "/api-keys")}
    gateway.stop()
    folder.mkdir(parents=True)
    for file in state.glob("*.db"):
        with closing(sqlite3.connect(file)) as database:
            database.execute("VACUUM INTO ?", [str(folder / file.name)])
    tokens = {"login": api.client.token, "key": key["token"]}
    known = {**tokens, "answers": answers, "jid": job["jid"], "events": stream.seen}
    (folder / "known.json").write_text(json.dumps(known, indent=1) + "\n")


def test_this_version_has_a_store(lab, new_gateway, mark):
    gateway = gateway_on(new_gateway, lab.folder / mark)
    folder = STORES / gateway.sandbox.run([gateway.command[0], "--version"]).stdout.split()[1]
    if "SALTGATE_REGENERATE" in os.environ and not folder.exists():
        write_store(gateway, lab.folder / mark, folder)
    assert (folder / "saltgate.db").exists()


@pytest.mark.parametrize("version", sorted(folder.name for folder in STORES.glob("*")))
def test_a_released_store_opens_whole(lab, new_gateway, mark, version):
    known = json.loads((STORES / version / "known.json").read_text())
    state = shutil.copytree(STORES / version, lab.folder / mark)
    # The gateway would import the last test's state run, which outdates the stored status.
    lab.master.expire_jobs(seconds=0)
    anonymous = gateway_on(new_gateway, state).start().anonymous
    api, key = (Api(anonymous.using(known[token])) for token in ("login", "key"))
    for route, stored in known["answers"].items():
        assert holds(stored, api.get(route)), (stored, api.get(route))
    found = api.items("/audit", function="test.ec*", minion="web1")
    assert [record["jid"] for record in found] == [known["jid"]]
    with api.sse(jid=known["jid"]) as stream:
        stream.until_end()
    assert holds(known["events"], stream.seen)
    assert key.job(known["jid"])["arguments_hidden"], "the key did not start it"


def test_a_key_owns_the_jobs_that_it_started_under_the_first_release(lab, new_gateway, mark):
    known = json.loads((STORES / "0.1.0/known.json").read_text())
    state = shutil.copytree(STORES / "0.1.0", lab.folder / mark)
    with closing(sqlite3.connect(state / "saltgate.db")) as database, database:
        with_key = "json_set(json, '$.api_key', (SELECT id FROM api_keys))"
        database.execute(f"UPDATE audit SET json = {with_key} WHERE jid = ?", [known["jid"]])
    key = Api(gateway_on(new_gateway, state).start().anonymous.using(known["key"]))
    assert key.job(known["jid"])["args"] == ["é"]
    with key.sse(jid=known["jid"]) as stream:
        stream.until_end()
    assert holds(known["events"], stream.seen)


def test_check_reads_a_released_store_and_does_not_migrate_it(lab, new_gateway, mark):
    state = shutil.copytree(STORES / "0.1.0", lab.folder / mark)
    gateway, before = gateway_on(new_gateway, state), (state / "saltgate.db").read_bytes()
    gateway.configure({"external_auth": {"pam": {}}})
    assert "`labadmin` (pam) has no rules" in gateway.command_line("check").stdout
    assert (state / "saltgate.db").read_bytes() == before


def test_a_backup_is_made_and_restored_while_gateways_run(lab, new_gateway, mark):
    old, file = new_gateway().start(), str(lab.folder / mark)
    key = Api(old.login()).post("/api-keys", {"name": "ci"})["token"]
    job = Api(old.anonymous.using(key)).run("web1", "test.ping")
    old.command_line("store", "backup", file)
    assert "exists" in old.command_line("store", "backup", file, check=False).stderr
    new = new_gateway().start()
    assert (
        new.command_line("store", "restore", str(new.config_dir / "master"), check=False).returncode
        == 1
    )
    assert "--with-api-keys" in new.command_line("store", "restore", file).stdout
    assert new.anonymous.using(key).get("/api/v1/session").status == 401
    assert Api(new.login()).job(job["jid"]) == job
    new.command_line("store", "restore", file, "--with-api-keys")
    assert Api(new.anonymous.using(key)).job(job["jid"]) == job
