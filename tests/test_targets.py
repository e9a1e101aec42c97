"""Every kind of target reaches the minions that it names, and no others."""

import pytest

WEBS = {"web1", "web2"}

TARGETS = [
    ("glob", "*1", {"web1", "db1"}),
    ("glob", "web[!1]", {"web2"}),
    ("pcre", r"(?!db)\w+\d", WEBS),
    ("list", ["web2", "db1"], {"web2", "db1"}),
    ("list", "web1,web2", WEBS),
    ("grain", "role:WEB", WEBS),
    ("grain_pcre", "role:(db|cache)", {"db1"}),
    ("pillar", "tier:fr*", WEBS),
    ("pillar_pcre", "tier:b.ck", {"db1"}),
    ("pillar_exact", "tier:front", WEBS),
    ("ipcidr", "127.0.1.2", {"web2"}),
    ("ipcidr", "127.0.1.0/31", {"web1"}),
    ("nodegroup", "webs", WEBS),
    ("nodegroup", "firsts", {"web1", "db1"}),
    ("nodegroup", "nested", {"web1"}),
    ("compound", "G@role:web and not L@web1", {"web2"}),
    ("compound", "( I@tier:back or E@web1 ) and S@127.0.1.0/24", {"web1", "db1"}),
    ("compound", "N@webs and web2", {"web2"}),
]


@pytest.mark.parametrize(
    ("kind", "target", "minions"), TARGETS, ids=[f"{t[0]} {t[1]}" for t in TARGETS]
)
def test_a_target_reaches(admin, login_with, minions_that_ran, mark, kind, target, minions):
    # A limited user's target is published in another form, which must mean the same.
    limited = login_with([{f"L@{','.join(minions)}": ["lab.mark"]}])
    for client in (admin, limited):
        assert client.local(target, "lab.mark", mark, tgt_type=kind).result == dict.fromkeys(
            minions, mark
        )
    assert minions_that_ran(mark) == minions


@pytest.mark.smoke
def test_a_target_on_cached_grains_pillar_and_addresses(admin, web):
    target = "G@role:web and I@tier:front and not S@127.0.1.1"
    for client in (admin, web):
        assert client.local(target, "test.ping", tgt_type="compound").result == {"web2": True}


def test_a_delimiter_of_the_callers_choice(admin, web):
    for client in (admin, web):
        answer = client.local("role|web", "test.ping", tgt_type="grain", delimiter="|")
        assert answer.result.keys() == WEBS


@pytest.mark.parametrize("client", ["local", "local_async"])
def test_a_target_that_matches_nobody_gives_an_empty_result(admin, web, client):
    for user in (admin, web):
        assert user.call(client, "test.ping", tgt="nobody*").result == {}


def test_a_listed_name_without_a_key_is_reported(admin):
    result = admin.local(["web1", "nobody"], "test.ping", tgt_type="list").result
    assert result["web1"] is True
    assert result["nobody"].startswith("Minion did not return.")
