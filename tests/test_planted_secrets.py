"""A distinct secret goes in by every way, and is searched for in all that the gateway keeps."""

import hmac
import json
import re
import shutil
import sqlite3
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

import pytest
import zstandard

from lab import Api, Gateway, refusal, results, wait_until
from lab.environment import REPOSITORY
from lab.limited_users import (
    RULES,
    limited_users,
    open_streams,
    read_routes,
    read_stream,
)
from lab.services import Postgres

SECRETS = re.compile(r"SECRET-\w+|pillar-secret")
#: What a state prints is kept. Finding it shows that the search can find.
PRINTED = "printed-by-a-state"
STATES = f"""
complain:
  test.configurable_test_state:
    - result: False
    - changes: False
    # Long enough for the return to be stored compressed.
    - comment: {{{{ pillar.get('says', '{PRINTED}') }}}}{" and so on" * 120}
"""
HOOK_SECRET = "lab-hook-secret"
HOOK_BODY = b'{"planted": true}'
HOOK_DIGEST = hmac.new(HOOK_SECRET.encode(), HOOK_BODY, "sha256").hexdigest()
COMMANDS = (
    "true mysql -pSECRET-mysql; true curl -u ann:SECRET-curl; true sshpass -p SECRET-sshpass;"
    "true --api-key SECRET-option; echo IDENTIFIED BY \\'SECRET-sql\\'; PGPASSWORD=SECRET-env true"
)


@dataclass
class Scene:
    #: One on SQLite, and one on PostgreSQL. Both hear every job.
    gateways: list[Gateway]
    postgres: Postgres
    jobs: dict[str, dict]
    #: All that an admin's stream, and then each limited user's streams, carried meanwhile.
    heard: str
    heard_by_limited_users: str


def state_dir(lab, gateway):
    return lab.folder / f"state-{gateway.port}"


def decompressed(frames):
    """The text of each zstd frame. One that fails alone needs another's text as its dictionary."""
    texts = []
    for frame in sorted(frames, key=len, reverse=True) * 2:
        for dictionary in (b"", *texts):
            reader = zstandard.ZstdDecompressor(zstandard.ZstdCompressionDict(dictionary))
            with suppress(zstandard.ZstdError):
                texts.append(reader.decompress(frame))
                frames = [other for other in frames if other != frame]
                break
    assert not frames, "a binary cell cannot be read"
    return b"".join(texts).decode()


def in_files(*files):
    """Their raw bytes, free pages included, and the text of each compressed cell."""
    frames = []
    for file in (file for file in files if file.suffix == ".db"):
        with closing(sqlite3.connect(file)) as database:
            # The only binary column of `state_runs` holds digests, which are not compressed.
            tables = (
                "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE '%sqlx%'"
                " AND name <> 'state_runs'"
            )
            for (table,) in database.execute(tables).fetchall():
                cells = (cell for row in database.execute(f"SELECT * FROM {table}") for cell in row)
                frames += [cell for cell in cells if isinstance(cell, bytes)]
    raw = "".join(file.read_bytes().decode(errors="replace") for file in files)
    return raw + decompressed(frames)


def in_postgres(server):
    """Every row, and the text of each cell that starts as a zstd frame does."""
    tables = server.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").split()
    rows = server.query(" UNION ALL ".join(f"SELECT it::text FROM {name} it" for name in tables))
    frames = re.findall(rf"\\x({zstandard.FRAME_HEADER.hex()}[0-9a-f]+)", rows)
    return rows + decompressed([bytes.fromhex(frame) for frame in frames])


def journalled(folder, text):
    with closing(sqlite3.connect(folder / "journal-1.db")) as journal:
        return journal.execute("SELECT 1 FROM events WHERE instr(json, ?)", [text]).fetchone()


@pytest.fixture(scope="module")
def scene(lab):
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(lab.sandbox, lab.reserve_port())).start()
        gateways = []
        for database in ({}, {"database": postgres.url()}):
            gateway = stack.enter_context(lab.new_gateway({"external_auth": {"pam": RULES}}))
            folder = state_dir(lab, gateway)
            own = {"state_dir": folder, "audit_file": folder / "audit.log", **database}
            own |= {"secret_functions": ["test.rand_str"]}
            gateway.configure({"saltgate": own | {"webhooks": {"a": {"secret": HOOK_SECRET}}}})
            gateways.append(gateway.launch())
        admin, other = (Api(gateway.wait_ready().login()) for gateway in gateways)
        sls = lab.file_root / "planted.sls"
        sls.write_text(STATES)
        stack.callback(sls.unlink)
        with ExitStack() as streams:
            users = limited_users(gateways[0]).values()
            limited = [stream for api in users for stream in open_streams(streams, api)]
            whole = streams.enter_context(admin.sse())
            jobs = plant(lab, admin, other, whole)
            last = admin.run("web1", "test.ping")["jid"]
            heard = [read_stream(stream, last) for stream in (whole, *limited)]
        for gateway in gateways:
            wait_until(lambda it=gateway: journalled(state_dir(lab, it), last), "the journal")
        other.finished(last)
        yield Scene(gateways, postgres, jobs, heard[0], "".join(heard[1:]))


def plant(lab, admin, other, stream):
    def inline(name):
        return {"pillar": {"any": f"SECRET-{name}"}}

    def schedule(name, **entry):
        admin.run("web1", "schedule.add", name, kwargs={"days": 9, "persist": False, **entry})
        try:
            admin.run("web1", "schedule.run_job", name)
        finally:
            admin.run("web1", "schedule.delete", name, kwargs={"persist": False})

    jobs = {
        "inline": admin.run("web1", "state.apply", "planted", kwargs=inline("inline")),
        "pillar": admin.run("web*", "pillar.items", kwargs=lab.unmasked_pillar),
        "hash": admin.run("web1", "shadow.gen_password", "SECRET-password"),
        "by setting": admin.run("web1", "test.rand_str", kwargs={"hash_type": "sha256"}),
        "commands": admin.run("web1", "cmd.shell", COMMANDS),
        "keywords": admin.run("web1", "test.arg", kwargs={"psk": "SECRET-psk", "auth": "SECRET-a"}),
        "env": admin.run("web1", "cmd.run", "echo open", kwargs={"env": {"A": "SECRET-A"}}),
        "grain": admin.run("web1", "grains.setval", "db_password", "SECRET-grain"),
        "runner": admin.call("runner", "test.arg", password="SECRET-runner"),
        "cache": admin.call("runner", "cache.pillar", "web1"),
        "orchestration": admin.call("runner", "state.orchestrate", "planted", **inline("orch")),
    }
    admin.run("web1", "grains.delkey", "db_password")
    client = admin.client
    client.local("web1", "state.apply", arg=["planted", "pillar={any: SECRET-text}"])
    client.local("web1", ["test.ping", "pillar.items"], arg=[[], []])
    says = {"pillar": {"says": "SECRET-nocache"}}
    client.local("web1", "state.apply", arg=["planted"], kwarg=says, nocache=True)
    schedule(
        "a",
        function="hashutil.base64_b64decode",
        job_args=["U0VDUkVULXNjaGVkdWxl"],
        return_job="nocache",
    )
    stream.until("salt/job/nocache/ret/web1")
    plan = {"target": "web*", "function": "state.apply", "args": ["planted"], "batch_size": 1}
    plan |= {"kwargs": inline("rollout"), "max_failures": 2, "wait_seconds": 50}
    checked = {"target": "web1", "function": "test.ping", "batch_size": 1, "wait_seconds": 50}
    checked["check"] = {"function": "test.arg", "kwargs": {"password": "SECRET-check"}}
    for api in (other, admin):
        assert api.post("/rollouts", checked)["ok"]
        jobs["rollout"] = api.post("/rollouts", plan)
        assert jobs["rollout"]["state"] == "done"
    headers = {"X-Hub-Signature-256": f"sha256={HOOK_DIGEST}", "X-Gitea-Signature": HOOK_DIGEST}
    headers |= {"Content-Type": "application/json"}
    assert client.request("POST", "/hook/a", HOOK_BODY, headers).status == 200
    return jobs


def test_no_planted_secret_is_kept_or_shown_to_a_limited_user(lab, scene, mark):
    planted = "inline password mysql curl sshpass option sql env psk a A grain runner orch text"
    planted += " nocache schedule rollout check"
    expected = {"pillar-secret", *(f"SECRET-{name}" for name in planted.split())}
    assert set(SECRETS.findall(scene.heard)) == expected, "a listener gets them all"
    generated = results(scene.jobs["by setting"], "return")["web1"]
    jids = {name: job["jid"] for name, job in scene.jobs.items() if "jid" in job}

    places = {"PostgreSQL": in_postgres(scene.postgres)}
    places["limited users' streams"] = scene.heard_by_limited_users
    for number, gateway in enumerate(scene.gateways):
        backup = lab.folder / f"{mark}-{number}.db"
        gateway.command_line("store", "backup", str(backup))
        places[f"backup {number}"] = in_files(backup)
        places[f"state folder {number}"] = in_files(*state_dir(lab, gateway).iterdir())
    assert [name for name, text in places.items() if PRINTED not in text] == [
        "limited users' streams",
        # Its journal leaves that return to PostgreSQL.
        "state folder 1",
    ]
    assert '["planted"' in places["state folder 1"]
    for number, gateway in enumerate(scene.gateways):
        places[f"log {number}"] = gateway.log_file.read_text()
        places[f"audit trail {number}"] = json.dumps(Api(gateway.login()).items("/audit"))
    for name, api in limited_users(scene.gateways[0]).items():
        places[f"routes of {name}"] = read_routes(api, jids)
    for name, text in places.items():
        assert SECRETS.findall(text) == [], name
        assert generated not in text, name
        assert HOOK_DIGEST not in text, name


def test_secrets_are_read_from_salts_cache_until_it_drops_them(lab, scene):
    gateway, names = scene.gateways[0], ("inline", "pillar", "env", "runner", "cache")
    jobs, rollout = [scene.jobs[name] for name in names], scene.jobs["rollout"]
    # Its memory holds no event now.
    api = Api(gateway.restart().login())

    def replay(job):
        with api.sse(jid=job["jid"]) as stream:
            stream.until_end()
        return stream

    listed = {job["jid"]: job for job in api.items("/jobs")}
    for job in jobs:
        assert api.job(job["jid"]) == job
        assert listed[job["jid"]]["kwargs"] == job["kwargs"]
        assert SECRETS.search(json.dumps(job))
        events = replay(job)
        assert "saltgate/gap" not in events.tags
        for event in events.seen:
            (live,) = (line for line in scene.heard.splitlines() if f'"{event["id"]}"' in line)
            assert SECRETS.findall(json.dumps(event)) == SECRETS.findall(live), event
    assert api.get(f"/rollouts/{rollout['id']}")["kwargs"] == {"pillar": {"any": "SECRET-rollout"}}

    for job in (*jobs, *rollout["results"]):
        shutil.rmtree(lab.master.job_folder(job["jid"]))
    inline, pillar, env, runner, cache = (api.job(job["jid"]) for job in jobs)
    assert (inline["args"], inline["kwargs"]) == (["planted"], {"pillar": "<redacted>"})
    assert inline["results"] == scene.jobs["inline"]["results"]
    assert results(env, "return") == {"web1": "open"}
    for job in (inline, env, runner, api.get(f"/rollouts/{rollout['id']}")):
        assert job["arguments_gone"]
    for job in (pillar, runner, cache):
        assert {(it["outcome"], it["return"], it["return_gone"]) for it in job["results"]} == {
            ("succeeded", None, True)
        }
    assert all("saltgate/gap" in replay(job).tags for job in jobs)
    again = {name: inline[name] for name in ("target", "function", "args", "kwargs")}
    for route, more in (("/jobs", {}), ("/rollouts", {"batch_size": 1})):
        problem = refusal(api.post, route, again | more)
        assert (problem.status, "kwargs.pillar" in problem.detail) == (422, True)


def test_deleting_a_jobs_data_leaves_its_outcomes_alone(lab, scene, mark):
    gateway = scene.gateways[0]
    admin, users = Api(gateway.login()), limited_users(gateway)
    owner, folder = users["labweb"], state_dir(lab, gateway)
    job = owner.run("web*", "cmd.run", f"echo {mark} | rev")
    route, printed = f"/jobs/{job['jid']}/data", mark[::-1]
    with admin.sse(jid=job["jid"]) as before:
        before.until_end()
    assert printed in in_files(*folder.iterdir())
    bare = lab.folder / f"{mark}.db"
    gateway.command_line("store", "backup", "--without-job-data", str(bare))
    assert job["jid"] in in_files(bare)
    assert not re.search(f"{mark}|{printed}|{PRINTED}", in_files(bare))

    assert refusal(users["labops"].delete, route).status == 403
    owner.delete(route)
    admin.delete(route)
    kept = in_files(*folder.iterdir())
    assert printed not in kept
    assert not journalled(folder, mark)
    after = admin.job(job["jid"])
    assert (after["args"], after["data_deleted"]) == (["<redacted>"], True)
    assert results(after) == results(job)
    assert results(after, "return_gone") == {"web1": True, "web2": True}
    with admin.sse(jid=job["jid"]) as replay:
        replay.until_end()
    assert replay.tags == before.tags
    assert not re.search(f"{mark}|{printed}", "".join(replay.lines))
    records = admin.items("/audit", action="job_data_delete", jid=job["jid"])
    assert [record["user"] for record in records] == ["labadmin", "labweb"]


def test_with_runner_returns_off_no_runners_return_is_stored(lab, new_gateway, mark):
    folder = lab.folder / mark
    gateway = new_gateway({"runner_returns": False, "saltgate": {"state_dir": folder}}).start()
    api = Api(gateway.login())
    native = api.call("runner", "cache.grains", "web1")
    in_worker = api.call("runner", "salt.cmd", "hashutil.base64_b64decode", "U0VDUkVULXJ1bg==")
    assert "saltversion" in str(results(native, "return"))
    assert results(in_worker, "return") == {"lab-master": "SECRET-run"}
    last = api.run("web1", "test.ping")["jid"]
    wait_until(lambda: journalled(folder, last), "the journal")
    for job in (native, in_worker):
        assert not (lab.master.job_folder(job["jid"]) / "lab-master").exists()
        assert results(api.job(job["jid"]), "return_gone") == {"lab-master": True}
    assert "SECRET-run" not in in_files(*folder.iterdir())


def test_one_command_takes_the_secrets_out_of_a_released_store(lab, new_gateway, mark):
    released = REPOSITORY / "tests/data/stores/0.1.0"
    jid = json.loads((released / "known.json").read_text())["jid"]
    folder = shutil.copytree(released, lab.folder / mark, ignore=shutil.ignore_patterns("*.json"))
    command = json.dumps("mysql -pSECRET-old")
    columns = {
        "saltgate.db": [("jobs", "call_json"), ("results", "return_json"), ("audit", "json")],
        "journal-1.db": [("events", "json")],
    }
    for file, places in columns.items():
        with closing(sqlite3.connect(folder / file)) as database, database:
            for table, column in places:
                update = f"UPDATE {table} SET {column} = replace({column}, '\"é\"', ?)"
                database.execute(update, [command])
            if file == "saltgate.db":
                database.execute(
                    "UPDATE rollouts SET call_json = json_set(call_json, '$.arg', json(?))",
                    [f"[{command}]"],
                )
    long = dict.fromkeys(("history_seconds", "journal_seconds", "audit_seconds"), 315_360_000)
    gateway = new_gateway({"saltgate": {"state_dir": folder, **long}}).start()
    api = Api(gateway.login())
    assert results(api.job(jid), "return")["web1"] == "mysql -pSECRET-old"
    said = gateway.command_line("store", "forget-secrets").stdout
    assert said == "Took secrets out of 1 jobs, 1 rollouts, 3 events and 1 audit records.\n"
    assert "SECRET-old" not in in_files(*folder.iterdir())
    assert api.job(jid)["args"] == ["mysql -p<redacted>"]
    assert (
        "0 jobs, 0 rollouts, 0 events and 0"
        in gateway.command_line("store", "forget-secrets").stdout
    )
