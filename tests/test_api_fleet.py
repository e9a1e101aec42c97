"""Minions, keys and previews on /api/v1."""

import pytest

from lab import Api, refusal
from lab.api import segment
from lab.nodes import is_probe


def ids(items):
    return [item["id"] for item in items]


def folders_with(lab, key):
    return {path.parent.name for path in lab.master.pki_dir.glob("minions*/*") if path.name == key}


def preview(api, target, function=None, **fields):
    return api.post("/preview", {"target": target, "function": function, **fields})


@pytest.mark.smoke
def test_the_inventory_has_keys_presence_and_grains(api, pending_key):
    minions = {minion["id"]: minion for minion in api.items("/minions", grains="role,ipv4,none")}
    assert list(minions) == ["db1", pending_key, "web1", "web2"]
    assert minions["web1"].pop("last_seen")
    assert minions["web1"] == {
        "id": "web1",
        "key_state": "accepted",
        "presence": "connected",
        "grains": {"role": "web", "ipv4": ["127.0.1.1"]},
    }
    expected = {"key_state": "pending", "last_seen": None, "grains": {}}
    assert minions[pending_key].items() >= expected.items()


def test_the_inventory_is_filtered_and_paged(api, pending_key):
    def listed(**query):
        return ids(api.items("/minions", **query))

    assert listed(limit=1) == ["db1", pending_key, "web1", "web2"]
    assert listed(key_state="pending") == [pending_key]
    assert listed(presence="connected", limit=2) == ["db1", "web1", "web2"]
    assert listed(target="*1", key_state="accepted") == ["db1", "web1"]
    assert listed(target="role:db", target_type="grain") == ["db1"]
    assert listed(target="firsts", target_type="nodegroup") == ["db1", "web1"]


def test_a_limited_user_lists_their_minions_without_grains(web_api, login_with, pending_key):
    minions = web_api.items("/minions", grains="*")
    assert {minion["id"]: minion["grains"] for minion in minions} == {"web1": {}, "web2": {}}
    assert web_api.items("/minions", target="tier:back", target_type="pillar") == []
    reader = Api(login_with(["test.ping", {"db1": ["grains.items"]}]))
    shown = [minion["grains"] for minion in reader.items("/minions", grains="role")]
    assert shown == [{"role": "db"}, {}, {}]


def test_reading_the_fleet_publishes_nothing(api, admin, mark):
    with admin.events() as events:
        api.items("/minions", target="role:web", target_type="grain", grains="*")
        api.items("/keys")
        preview(api, "role:web", "test.ping", target_type="grain")
        jid = api.start("web1", "test.echo", mark)["jid"]
        events.until(f"salt/job/{jid}/new")
    published = [event["data"] for event in events.seen if event["tag"].endswith("/new")]
    assert [job["jid"] for job in published if not is_probe(job["user"], job["fun"])] == [jid]


@pytest.mark.smoke
def test_keys_have_salts_fingerprints(lab, api, pending_key):
    salts = lab.master.salt_key("--finger-all")
    keys = api.items("/keys", limit=1)
    assert {key["id"]: key["fingerprint"] for key in keys} == salts["minions"] | salts[
        "minions_pre"
    ]
    assert ids(api.items("/keys", state="pending")) == [pending_key]


def test_a_key_is_accepted_only_with_its_fingerprint(lab, api, pending_key):
    route = f"/keys/{pending_key}/accept"
    (key,) = api.items("/keys", state="pending")
    assert refusal(api.post, route, {"fingerprint": "00:11"}).status == 409
    assert refusal(api.post, route, {"fingerprint": ""}).status == 409
    assert "fingerprint" in refusal(api.post, f"{route}?fingerprint=00:11").detail
    assert folders_with(lab, pending_key) == {"minions_pre"}
    assert api.post(route, {"fingerprint": key["fingerprint"]}) == {**key, "state": "accepted"}
    assert folders_with(lab, pending_key) == {"minions"}


def test_keys_are_searched_and_many_are_accepted_at_once(lab, api, pending_key):
    page = api.get("/keys", search=pending_key.upper())
    (key,) = page["items"]
    assert page["total"] == 1
    assert key in api.items("/keys", search=key["fingerprint"][:11])
    held = {"id": pending_key, "fingerprint": key["fingerprint"]}
    assert refusal(api.post, "/accept-keys", {"keys": [held, held]}).status == 422
    answer = api.post("/accept-keys", {"keys": [{**held, "fingerprint": "00"}, held]})
    assert [item["accepted"] for item in answer["items"]] == [False, True]
    assert folders_with(lab, pending_key) == {"minions"}


def test_one_master_is_all_masters(api):
    (master,) = api.get("/masters")["items"]
    assert (master["own"], master["reachable"], master["minions"]) == (True, True, 3)
    page = api.get("/minions", masters="all")
    assert [minion["connected_to"] for minion in page["items"]] == [[master["name"]]] * 3
    assert page["warnings"] == []
    assert api.get("/minions").keys() == {"items", "next_cursor"}
    assert api.get("/counts/status", masters=master["name"])["total"] == 3
    unknown = refusal(api.get, "/changes", masters="nowhere")
    assert (unknown.status, master["name"] in unknown.detail) == (422, True)
    assert refusal(api.delete, f"/masters/{master['name']}").status == 409


def test_a_rejected_key_is_not_accepted_in_the_checked_ones_place(lab, api, pending_key):
    another = (lab.master.pki_dir / "minions/web1").read_text()
    (lab.master.pki_dir / "minions_rejected" / pending_key).write_text(another)
    (key,) = api.items("/keys", state="pending")
    accepted = api.post(f"/keys/{pending_key}/accept", {"fingerprint": key["fingerprint"]})
    assert accepted["fingerprint"] == key["fingerprint"]


def test_a_key_goes_through_its_states(lab, api, pending_key):
    for action, folder in [
        ("reject", "minions_rejected"),
        ("accept", "minions"),
        ("accept", "minions"),
        ("reject", "minions_rejected"),
    ]:
        assert api.post(f"/keys/{pending_key}/{action}")["state"] == f"{action}ed"
        assert folders_with(lab, pending_key) == {folder}
    api.delete(f"/keys/{pending_key}")
    assert folders_with(lab, pending_key) == set()


@pytest.mark.parametrize("ending", ["*", "?", "[a]", ",web1", " é"])
def test_an_odd_id_names_only_its_own_key(lab, api, pending_key, ending):
    odd, neighbour = pending_key + ending, pending_key + "a"
    lab.master.offer_key(odd)
    lab.master.offer_key(neighbour)
    assert api.post(f"/keys/{segment(odd)}/accept")["id"] == odd
    api.delete(f"/keys/{segment(odd)}")
    assert ids(api.items("/keys")) == ["db1", pending_key, neighbour, "web1", "web2"]


@pytest.mark.parametrize(
    "name", ["ghost", "*", "../minions/web1", "../master.pub", "a\0", "x" * 999]
)
def test_an_unknown_key_is_a_404(api, name):
    route = f"/keys/{segment(name)}"
    assert refusal(api.post, f"{route}/accept").status == 404
    assert refusal(api.post, f"{route}/reject").status == 404
    assert refusal(api.delete, route).status == 404


def test_keys_need_their_rights(lab, web_api, login_with, pending_key):
    assert refusal(web_api.get, "/keys").status == 403
    for name in (pending_key, "ghost"):
        assert refusal(web_api.post, f"/keys/{name}/accept").status == 403
    one_key = Api(login_with([{"@key": [{"accept": {"kwargs": {"match": f"{pending_key}$"}}}]}]))
    assert refusal(one_key.post, "/keys/web1/accept").status == 403
    assert refusal(one_key.delete, f"/keys/{pending_key}").status == 403
    assert one_key.post(f"/keys/{pending_key}/accept")["state"] == "accepted"


def test_a_preview_gives_the_minions_the_verdict_and_the_rule(api, web_api):
    assert preview(web_api, "role:web", "test.ping", target_type="grain") == {
        "minions": ["web1", "web2"],
        "undecided": [],
        "complete": True,
        "allowed": True,
        "reason": None,
        "rules": [{"web*": ["test.*"]}],
    }
    for target, function in [("*", "test.ping"), ("web*", "cmd.run")]:
        refused = preview(web_api, target, function)
        assert (refused["allowed"], refused["rules"]) == (False, [])
        assert function in refused["reason"]
        assert refused["minions"] == ["web1", "web2"]
    assert preview(api, "*1").items() >= {"minions": ["db1", "web1"], "allowed": None}.items()


def test_a_preview_names_minions_without_cached_data(lab, api, pending_key):
    lab.master.offer_key(pending_key, "minions")
    forecast = preview(api, "role:db", target_type="grain")
    assert (forecast["minions"], forecast["undecided"]) == (["db1"], [pending_key])
