"""The `ssh` client, against a real sshd."""

import shutil
from dataclasses import replace

import pytest

from lab.peers import Sshd
from lab.settings import FULL_RIGHTS, write_settings

RULES = {
    "labadmin": FULL_RIGHTS,
    "labweb": [{"web*": [".*"]}],
    "labops": [{"*": [{"test.arg": {"args": [None, "safe$"]}}]}],
    "labdb": [{"G@role:web": [".*"]}],
    "labguest": ["test.*"],
}


@pytest.fixture(scope="module")
def hosts(make_lab):
    """A lab whose roster has web1 and db1, and the minion web1 that is another machine."""
    settings = {
        "netapi_enable_clients": ["ssh", "runner"],
        "netapi_allow_raw_shell": True,
        "external_auth": {"pam": RULES},
        "ssh_list_nodegroups": {"backs": ["db1"]},
    }
    lab = make_lab(minions=("web1",), master_settings=settings)
    lab.sshd = Sshd(lab.sandbox, lab.reserve_port())
    lab.daemons.append(lab.sshd)
    entry = lab.sshd.roster_entry
    write_settings(lab.master.config_dir / "roster", {"web1": entry, "db1": entry})
    write_settings(lab.folder / "rosters/other", {"other1": entry})
    lab.master.configure({"rosters": [lab.folder / "rosters"]})
    with lab:
        yield lab


def ssh(client, tgt, fun, *arg, **fields):
    # The first call packs all of Salt, and the host unpacks and compiles it.
    return replace(client, seconds=240).call("ssh", fun, tgt=tgt, arg=arg, **fields)


def returns(answer):
    return {host: result.get("return", result) for host, result in answer.result.items()}


def logins(lab):
    return lab.sshd.log().count("Accepted publickey")


@pytest.mark.smoke
def test_a_call_is_answered_as_by_salt_api_and_stored_under_its_callers_name(hosts):
    admin = hosts.gateway().login()
    with hosts.new_salt_api() as salt_api:
        shutil.copy(hosts.master.config_dir / "roster", salt_api.config_dir)
        ours, theirs = (
            ssh(client, "db1", "test.arg_clean", "1", kwarg={"a": "b"}).result
            for client in (admin, salt_api.start().login())
        )
    assert ours["db1"]["return"] == {"args": [1], "kwargs": {"a": "b"}}
    for result in (ours, theirs):
        result["db1"].update(jid=None, _stamp=None)
    assert ours == theirs
    assert "labadmin" in {job["User"] for job in admin.get("/jobs").result.values()}


def test_a_limited_user_reaches_their_hosts_of_the_roster(hosts):
    answer = ssh(hosts.gateway().login("labweb"), "w*", "test.ping", expr_form="glob", batch=None)
    assert returns(answer) == {"web1": True}


def test_a_limited_user_applies_a_state(hosts):
    (hosts.file_root / "word.sls").write_text("{{ pillar.word }}: test.nop")
    web = hosts.gateway().login("labweb")
    result = ssh(web, "web1", "state.apply", "word", kwarg={"pillar": {"word": "heard"}}).result
    assert "test_|-heard_|-heard_|-nop" in str(result)


@pytest.mark.parametrize(
    ("user", "call", "fields"),
    [
        ("labweb", ["*", "test.ping"], {}),
        ("labweb", ["backs", "test.ping"], {"tgt_type": "nodegroup"}),
        ("labweb", ["web1,db1", "test.ping"], {"tgt_type": "list"}),
        ("labguest", ["web1", "cmd.run", "true"], {}),
        # The grains are those of the minion web1, and say nothing of the host.
        ("labdb", ["web1", "test.ping"], {}),
        ("labweb", ["web1", "true"], {"raw_shell": True}),
        ("labweb", ["web1", "test.ping"], {"roster": "scan"}),
        ("labweb", ["web1", "test.ping"], {"roster_file": "other"}),
        ("labweb", ["web1", "test.ping"], {"ssh_user": "root"}),
        ("labweb", ["web1", "test.ping"], {"thin_extra_mods": "os"}),
        ("labweb", ["web1", "test.ping"], {"extra_filerefs": "salt://word.sls"}),
        # These run on the master.
        ("labweb", ["web1", "slsutil.renderer"], {"kwarg": {"string": "{{ 1 }}"}}),
        ("labweb", ["web1", "publish.publish", "db1", "test.ping"], {}),
        ("labweb", ["web1", "config.get", "id"], {}),
        ("labweb", ["web1", "cp.list_master"], {}),
        ("labweb", ["web1", "state.apply", "word", "localconfig=master"], {}),
    ],
)
def test_what_is_beyond_a_users_rights_reaches_no_host(hosts, user, call, fields):
    before = logins(hosts)
    assert ssh(hosts.gateway().login(user), *call, **fields).error(401)
    assert logins(hosts) == before


def test_an_argument_rule_holds_for_the_arguments_as_the_host_gets_them(hosts):
    ops = hosts.gateway().login("labops")
    assert returns(ssh(ops, "db1", "test.arg", "1", "safe"))["db1"]["args"] == [1, "safe"]
    # On the host the map is a keyword, and `other` comes second.
    assert ssh(ops, "db1", "test.arg", {"a": 1}, "safe", "other").status == 401


def test_a_limited_user_cannot_hide_a_call_in_a_functions_name(hosts):
    assert ssh(hosts.gateway().login("labguest"), "db1", "test.echo word").error(400)


def test_a_name_outside_the_roster_is_no_host_for_a_limited_user(hosts):
    entry, before = hosts.sshd.roster_entry, logins(hosts)
    assert ssh(hosts.gateway().login("labguest"), f"root@{entry['host']}", "test.ping").result == {}
    assert logins(hosts) == before


def test_full_rights_choose_the_roster_a_node_group_and_a_raw_shell(hosts):
    admin = hosts.gateway().login()
    other = ssh(admin, "*", "echo", "heard", raw_shell=True, roster_file="other").result
    assert other["other1"]["stdout"] == "heard\n"
    assert list(ssh(admin, "backs", "true", raw_shell=True, tgt_type="nodegroup").result) == ["db1"]
    assert "nosuch" in ssh(admin, "nosuch", "test.ping", tgt_type="nodegroup").error(400)


def test_a_raw_shell_needs_the_setting_too(hosts):
    with hosts.new_gateway({"netapi_allow_raw_shell": None}) as gateway:
        answer = ssh(gateway.start().login(), "db1", "true", raw_shell=True)
        assert "netapi_allow_raw_shell" in answer.error(401)
