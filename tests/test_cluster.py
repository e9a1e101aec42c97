"""Salt's own master cluster, with a gateway beside each peer and one PostgreSQL.

web1 is attached to the first peer, and edge1 to the second. On 3007 the peers share their
`cachedir`, as Salt's tutorial has it. On 3008, which copies returns between peers, they do not.
"""

import json
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from lab import Api, Gateway, Lab, refusal, results
from lab.oidc import Provider
from lab.receiver import Receiver
from lab.services import Postgres
from lab.settings import FULL_RIGHTS

pytestmark = pytest.mark.only_on("3007", "3008")

RULES = {"pam": {"labadmin": FULL_RIGHTS}, "sso": {"webs%": [{"web*": ["test.*"]}]}}
BOTH_SUCCEEDED = {"edge1": "succeeded", "web1": "succeeded"}


@dataclass
class Cluster:
    lab: Lab
    gateways: list[Gateway]
    apis: list[Api]
    provider: Provider
    receiver: Receiver


@pytest.fixture(scope="module")
def cluster(make_lab, release):
    lab = make_lab(topology="cluster", minions=("web1",), master_settings={"rotate_aes_key": False})
    with ExitStack() as stack:
        stack.push(lab)
        if release == "3007":
            lab.share_cluster_cache()
        lab.master.launch()
        postgres = Postgres(lab.sandbox, lab.reserve_port()).start()
        provider = Provider(lab.sandbox, lab.reserve_port())
        receiver = stack.enter_context(Receiver())
        own = {
            "database": postgres.url(),
            "notify": {"ops": receiver.settings()},
            "oidc": provider.settings("http://127.0.0.1"),
        }
        changes = {"saltgate": own, "external_auth": RULES}
        gateways = [lab.new_gateway(changes, master=it) for it in (lab.master, lab.second_master)]
        provider.start()
        if release == "3007":
            # In a shared `cachedir`, the second peer's start replaces the first one's root key.
            gateways[0].start()
        lab.start()
        yield Cluster(lab, gateways, [Api(it.login()) for it in gateways], provider, receiver)


def test_it_is_one_master_and_nothing_comes_twice(cluster, mark):
    one, other = cluster.apis
    # A gateway does not forget its peer's root key when it restarts.
    cluster.gateways[0].restart()
    with one.sse() as first, other.sse() as second:
        jobs = [one.run("*", "lab.mark", mark), other.run("*", "test.exception", mark)]
        call = one.call("runner", "error.error", name="Exception")
        for stream in (first, second):
            for job in (*jobs, call):
                stream.until(f"saltgate/job/{job['jid']}/done")
                tags = [tag for tag in stream.tags if job["jid"] in tag]
                told = [tag for tag in tags if "/ret" in tag or tag.endswith(("/new", "/done"))]
                assert len(told) == len(set(told)) == len(job["results"]) + 2, tags
    assert results(jobs[0]) == BOTH_SUCCEEDED
    assert [minion.runs(mark) for minion in cluster.lab.minions.values()] == [1, 1]
    for api in cluster.apis:
        listed = {job["jid"]: (job["master"], job["counts"]) for job in api.items("/jobs")}
        assert [listed[job["jid"]] for job in (*jobs, call)] == [
            ("lab-cluster", counts) for counts in ({"succeeded": 2}, {"failed": 2}, {"failed": 1})
        ]
        (master,) = api.get("/masters")["items"]
        assert (master["name"], master["minions"], len(master["gateways"])) == ("lab-cluster", 2, 2)
        assert results(api.job(call["jid"])) == {"lab-cluster": "failed"}

    cluster.lab.master.offer_key(mark)
    cluster.receiver.wait_for("key.pending", mark)
    cluster.receiver.wait_for("job.failed", jobs[1]["jid"])
    assert other.post(f"/keys/{mark}/accept")["state"] == "accepted"
    assert mark in [key["id"] for key in one.items("/keys", state="accepted")]
    one.delete(f"/keys/{mark}")
    assert cluster.lab.second_master.salt_key("-L")["minions"] == ["edge1", "web1"]
    assert cluster.receiver.ids("key.pending") == [mark]
    assert cluster.receiver.ids("job.failed").count(jobs[1]["jid"]) == 1


def test_target_rules_hold_for_single_sign_on_and_api_keys(cluster):
    key = cluster.apis[0].post("/api-keys", {"name": "ci", "rules": [{"web*": ["test.*"]}]})
    for gateway in cluster.gateways:
        for token in (key["token"], cluster.provider.machine_token()):
            api = Api(gateway.anonymous.using(token))
            assert results(api.run("web*", "test.ping")) == {"web1": "succeeded"}
            assert refusal(api.run, "edge1", "test.ping").status == 403
            assert [minion["id"] for minion in api.items("/minions")] == ["web1"]


def test_inventory_previews_and_rollouts_cover_every_peers_minions(cluster):
    for api in cluster.apis:
        presence = {minion["id"]: minion["presence"] for minion in api.items("/minions")}
        assert presence == {"edge1": "unknown", "web1": "unknown"}
        assert api.post("/preview", {"target": "*1"})["minions"] == ["edge1", "web1"]
    (cluster.lab.file_root / "once.sls").write_text("once: test.succeed_with_changes")
    plan = {"target": "*", "function": "state.apply", "args": ["once"], "batch_size": 1}
    rollout = cluster.apis[0].post("/rollouts", {**plan, "wait_seconds": 55})
    assert (rollout["state"], rollout["counts"]) == ("done", {"succeeded": 2})
    changes = cluster.apis[1].items("/changes")
    assert sorted(change["minion"] for change in changes) == ["edge1", "web1"]


def test_the_masters_own_keys_read_as_salt_reads_them(cluster):
    calls = {"list_all": {}, "master_key_str": {}, "finger_master": {}, "finger": {"match": "*"}}
    code = "import json, sys, salt.loader; wheels = salt.loader.wheels(opts)\n"
    code += f"print(json.dumps([wheels['key.' + name](**it) for name, it in {calls}.items()]))"
    ours = [cluster.apis[0].client.wheel(f"key.{name}", **it) for name, it in calls.items()]
    assert {answer.headers["X-Saltgate-Served-By"] for answer in ours} == {"native"}
    salts = json.loads(cluster.lab.master.python(code))
    assert [answer.result["data"]["return"] for answer in ours] == salts


def test_a_silent_minion_of_another_peer_is_not_called_offline(cluster):
    cluster.gateways[0].configure({"timeout": 1, "gather_job_timeout": 1})
    assert cluster.gateways[0].reload()
    with cluster.lab.minions["edge1"].frozen():
        job = cluster.apis[0].run("edge1", "test.ping")
    assert results(job) == {"edge1": "unresponsive"}
    assert "any peer of the master cluster" in results(job, "reason")["edge1"]
