"""Masters that keep their data outside their own files."""

import pytest

from lab import Api, refusal, results, wait_until
from lab.environment import LOOPBACK
from lab.jobs import first_batch, forge, result_once
from lab.services import DATABASE_PASSWORD, Postgres, Redis
from lab.settings import FULL_RIGHTS, IMPATIENT

USERS = {
    "labadmin": FULL_RIGHTS,
    "labweb": [{"web*": ["test.*"]}],
    "labops": [{"G@role:db": ["test.*", "grains.items"]}],
}

PGJSONB_TABLES = """
CREATE TABLE jids (jid text PRIMARY KEY, load jsonb);
CREATE TABLE salt_returns (
    fun text, jid text, return jsonb, id text, success text, full_ret jsonb, alter_time timestamptz
);
"""


@pytest.fixture(scope="module")
def lab(make_lab):
    """Its minions' data is in `lab.redis`, and its job cache in `lab.postgres`."""
    lab = make_lab(minions=("web1", "db1"), master_settings={"external_auth": {"pam": USERS}})
    lab.redis = Redis(lab.sandbox, lab.reserve_port()).start()
    lab.postgres = Postgres(lab.sandbox, lab.reserve_port()).start()
    lab.postgres.query(PGJSONB_TABLES)
    server = {"host": LOOPBACK, "port": lab.postgres.port, "db": "postgres"}
    login = {"user": "lab", "pass": DATABASE_PASSWORD}
    pgjsonb = {f"returner.pgjsonb.{name}": value for name, value in (server | login).items()}
    lab.master.configure({**lab.redis.master_settings, **pgjsonb, "master_job_cache": "pgjsonb"})
    for minion in lab.minions.values():
        minion.configure(pgjsonb)
    with lab:
        yield lab


@pytest.fixture(scope="module")
def api(lab):
    return Api(lab.new_gateway(IMPATIENT).start().login())


def grains(api, target=None, kind="compound", **query):
    kind = kind if target else None
    items = api.items("/minions", target=target, target_type=kind, **{"grains": "role", **query})
    return {minion["id"]: minion["grains"] for minion in items}


def preview(api, target, function=None):
    return api.post("/preview", {"target": target, "target_type": "compound", "function": function})


def test_minions_are_listed_from_redis(lab, api):
    assert not list(lab.master.cache_dir.glob("[gm]*/web1*")), "its data is in the files"
    web, db = {"web1": {"role": "web"}}, {"db1": {"role": "db"}}
    assert grains(api, "role:web", "grain") == web
    assert grains(api, limit=1) == grains(api, presence="connected") == db | web
    assert grains(api, "I@tier:back") == grains(api, "S@127.0.1.2") == db
    assert grains(api, "not G@role:web") == grains(api, "G@*:db") == db
    assert grains(api, "G@role:none") == {}
    (one,) = api.items("/minions", target="web1", grains="*")
    assert (one["presence"], one["grains"]["ipv4"]) == ("connected", ["127.0.1.1"])
    assert one["last_seen"]
    counts = api.get("/counts/minions")
    assert (counts["presence"], counts["os"]) == ({"connected": 2}, {one["grains"]["os"]: 2})


def test_previews_and_rollouts_match_by_redis(api):
    forecast = preview(api, "G@role:web")
    assert (forecast["minions"], forecast["undecided"]) == (["web1"], [])
    body = {"target": "role:db", "target_type": "grain", "function": "test.ping", "batch_size": 1}
    rollout = api.get(f"/rollouts/{api.post('/rollouts', body)['id']}", wait_seconds=55)
    assert results(rollout) == {"db1": "succeeded"}


def test_limited_users_see_only_their_minions_in_redis(api):
    by_id, by_grain = api.login("labweb"), api.login("labops")
    assert grains(by_id) == grains(by_id, "G@role:web") == {"web1": {}}
    assert grains(by_id, "G@role:w*") == grains(by_id, "G@role:db") == {}
    assert by_id.get("/counts/minions")["os"] == {}
    assert preview(by_id, "G@role:web", "test.ping")["allowed"] is True
    unknown = preview(by_id, "G@role:d*", "test.ping")
    assert (unknown["minions"], unknown["undecided"], unknown["allowed"]) == ([], ["web1"], None)
    assert refusal(by_id.start, "role:db", "test.ping", target_type="grain").status == 403

    assert grains(by_grain) == grains(by_grain, "G@role:*") == {"db1": {"role": "db"}}
    assert by_grain.get("/counts/minions")["total"] == 1
    assert preview(by_grain, "*")["minions"] == ["db1"]


def test_while_redis_is_away_a_listing_is_an_error_and_not_empty(lab, api):
    lab.redis.stop()
    try:
        problem = refusal(grains, api, "G@role:web")
    finally:
        lab.redis.start()
    assert (problem.status, problem.code) == (503, "worker_unavailable")
    assert f":{lab.redis.port}" in problem.detail
    assert list(grains(api, "G@role:web")) == ["web1"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"cache": "absent"}, "`absent` does not load"),
        ({"saltgate": {"python": "/bin/false"}}, "/bin/false"),
    ],
)
def test_without_a_way_to_the_cache_each_route_names_the_cause(new_gateway, changes, cause):
    api = Api(new_gateway(changes).start().login())
    rollout = {"target": "role:db", "target_type": "grain", "function": "test.ping"}
    for problem in (
        refusal(grains, api),
        refusal(grains, api, "G@role:web"),
        refusal(api.get, "/counts/minions"),
        refusal(preview, api, "G@role:web"),
        refusal(api.post, "/rollouts", {**rollout, "batch_size": 1}),
    ):
        assert problem.status == 503
        assert cause in problem.detail


def test_a_master_that_caches_nothing_refuses_a_listing_by_grain(new_gateway):
    api = Api(new_gateway({"minion_data_cache": False}).start().login())
    problem = refusal(grains, api, "G@role:web")
    assert (problem.status, problem.code) == (409, "data_moved")
    assert grains(api, "web*") == {"web1": {}}


@pytest.mark.parametrize(
    "cache",
    [{}, {"master_job_cache": None, "ext_job_cache": "pgjsonb"}],
    ids=["master_job_cache", "ext_job_cache"],
)
def test_returns_that_came_during_a_restart_are_found_in_postgres(lab, new_gateway, mark, cache):
    gateway = new_gateway({**IMPATIENT, **cache}).start()
    api = Api(gateway.login())
    body = {"target": "*", "function": "lab.hold", "args": [mark, mark], "batch_size": 1}
    rollout = api.post("/rollouts", body)["id"]
    wait_until(lambda: lab.minions["db1"].has_mark(mark), "the first batch")
    jid = results(api.get(f"/rollouts/{rollout}"), "jid")["db1"]
    gateway.kill()
    for minion in lab.minions.values():
        (minion.root / mark).touch()
    stored = f"SELECT id FROM salt_returns WHERE jid = '{jid}'"
    wait_until(lambda: lab.postgres.query(stored), "the return in PostgreSQL")

    gateway.start()
    assert results(api.finished(jid), "return") == {"db1": mark}
    ended = api.get(f"/rollouts/{rollout}", wait_seconds=55)
    assert (ended["state"], ended["counts"]) == ("done", {"succeeded": 2})


def test_no_job_is_lost_while_the_job_cache_cannot_be_read(lab, new_gateway, mark):
    gateway = new_gateway(IMPATIENT).start()
    api = Api(gateway.login())
    jid = api.start("db1", "lab.hold", mark, mark)["jid"]
    gateway.kill()
    (lab.minions["db1"].root / mark).touch()
    stored = f"SELECT id FROM salt_returns WHERE jid = '{jid}'"
    wait_until(lambda: lab.postgres.query(stored), "the return in PostgreSQL")
    lab.postgres.query("ALTER TABLE salt_returns RENAME TO away")
    try:
        gateway.start()

        def reason():
            return result_once(api, jid, "db1", "pending")["reason"]

        wait_until(lambda: "cannot be read now" in reason(), "the verdict to be put off")
    finally:
        lab.postgres.query("ALTER TABLE away RENAME TO salt_returns")
    assert results(api.finished(jid), "return") == {"db1": mark}


def test_a_runners_missed_or_cut_return_is_found_in_postgres(lab, new_gateway, release_file):
    gateway = new_gateway().start()
    started = release_file.with_suffix(".started")
    command = f"touch {started}; until [ -e {release_file} ]; do sleep 0.05; done; echo over"
    call = {"kind": "runner", "function": "salt.cmd", "args": ["cmd.shell", command]}
    jid = Api(gateway.login()).post("/jobs", call)["jid"]
    wait_until(started.exists, "the runner to begin")
    gateway.process.kill()
    gateway.wait_exit()
    release_file.touch()
    stored = f"SELECT id FROM salt_returns WHERE jid = '{jid}'"
    wait_until(lambda: lab.postgres.query(stored), "the return in PostgreSQL")

    api = Api(gateway.start().login())
    lab.master.salt_run("salt.cmd", "cmd.run", "seq 220000")
    assert results(api.finished(jid), "return") == {"lab-master": "over"}
    large = api.finished(api.get("/jobs", function="salt.cmd")["items"][0]["jid"])
    assert results(large, "return")["lab-master"][-7:] == "\n220000"


def test_secrets_are_read_from_postgres_and_its_jids_cannot_be_taken(lab, api, new_gateway):
    kwargs = {"pillar": {"inline": "a secret"}, **lab.unmasked_pillar}
    job = api.run("web1", "pillar.items", kwargs=kwargs)
    again = api.job(job["jid"])
    assert (again["kwargs"], again["arguments_gone"]) == (kwargs, False)
    assert results(again, "return")["web1"]["inline"] == "a secret"
    # This one has never heard of the job.
    stranger = new_gateway().start().login("labweb")
    assert "in use" in stranger.local("web1", "test.ping", jid=job["jid"]).error(400)


def test_a_rollout_goes_by_postgres_and_not_by_a_forged_return(lab, api, release_file):
    command = f"until [ -e {release_file} ]; do sleep 0.1; done; echo real; exit 3"
    body = {"target": "*", "function": "cmd.shell", "args": [command], "batch_size": 1}
    rollout = api.post("/rollouts", body)["id"]
    jid = first_batch(api, rollout)
    result_once(api, jid, "db1", "running")
    with api.sse(tag="salt/job/*/new") as published:
        forge(api, "web1", jid, "db1")
        # The gateway misses the return in the cache, and looks for the job on the minion.
        while published.until("*")["data"]["fun"] != "file.find":
            published.seen.clear()
    release_file.touch()
    halted = api.get(f"/rollouts/{rollout}", wait_seconds=50)
    assert (halted["state"], results(halted)) == ("halted", {"db1": "failed", "web1": "pending"})
    assert result_once(api, jid, "db1", "failed")["return"] == "real"
