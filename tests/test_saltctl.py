"""saltctl against a real gateway. Its permutations are in client/tests."""

import json
import re
import signal
from http.cookiejar import CookieJar
from urllib.error import HTTPError
from urllib.parse import parse_qsl, urlsplit
from urllib.request import HTTPRedirectHandler

import pytest

from lab import PASSWORD, Api, refusal
from lab.jobs import StateRun
from lab.oidc import Provider, sign_on, user_agent
from lab.saltctl import Saltctl, ended, with_token
from lab.servers import make_certificate
from lab.settings import FULL_RIGHTS


@pytest.fixture
def ctl(gateway, admin, tmp_path):
    return with_token(tmp_path, gateway.url, admin.token)


def test_each_command_reads_the_real_gateways_answers(lab, ctl, write_sls, pending_key, mark):
    sls = write_sls("s", **{mark: "test.fail_with_changes"})
    assert f"failed {mark} (test.fail_with_changes)" in ctl.run(
        f"saltctl run db1 state.sls {sls}", 1
    )
    (job,) = json.loads(
        ctl.run("saltctl job list --json --function state.sls --limit 1 2>/dev/null")
    )["items"]
    for line, shown in {
        "job list --minion db1 --since 1h": job["jid"],
        "status -G role:db": "1 failed",
        "status --states": mark,
        f"changes --name {mark} --diff": "Something pretended to change",
        "minions -L web1,db1 --grains role": "role=db",
        "keys": pending_key,
        "masters": "reachable",
        "whoami": "labadmin (pam)",
        f"events --jid {job['jid']} 'salt/job/*/ret/*'": "/ret/db1",
        "runner test.arg 1.0 a=b": "a: b",
        "wheel key.name_match match=db1": "- db1",
        "completions bash": "--hold-after",
    }.items():
        assert shown in ctl.run(f"saltctl {line}"), line
    ctl.run("saltctl status db1 --exit-status", 1)
    ctl.run("saltctl run nobody test.ping", 5)
    ctl.run(f"saltctl run db1 state.single test.succeed_without_changes {mark}")

    ctl.run(f"saltctl keys accept {pending_key} --fingerprint 00:11", 5)
    with ctl.on_terminal(f"saltctl keys reject {pending_key}") as terminal:
        terminal.expect("[y/N]")
        assert re.search(r"(\w\w:){15}", terminal.shown)
        terminal.type("y")
        assert terminal.process.wait(30) == 0
    assert (lab.master.pki_dir / "minions_rejected" / pending_key).exists()
    ctl.run(f"saltctl keys delete {pending_key}")
    assert pending_key not in ctl.run("saltctl keys")


def test_a_terminal_gets_a_question_and_a_bar_and_ctrl_c_leaves_the_job(lab, ctl, api, mark):
    with ctl.on_terminal(f"saltctl run '*' lab.mark {mark}-asked") as terminal:
        terminal.expect("Run lab.mark on 3 minions (db1, web1, web2)? [y/N]")
        terminal.type("")
        assert terminal.process.wait(30) == 5
    ctl.run(f"saltctl run '*' lab.mark {mark}-asked")
    assert [minion.runs(f"{mark}-asked") for minion in lab.minions.values()] == [1, 1, 1]

    run = StateRun(lab, "web1", mark)
    (sls,) = run.call()["args"]
    try:
        with ctl.on_terminal(
            f"saltctl run web1 state.apply {sls} 'pillar={{mark: {mark}}}'"
        ) as terminal:
            terminal.expect("\x1b[2K")
            run.wait_until_begun()
            terminal.process.send_signal(signal.SIGINT)
            terminal.expect("saltctl job cancel")
            assert terminal.process.wait(30) == 3
        (jid,) = re.findall(r"saltctl job follow (\d+)", terminal.shown)
        assert api.get(f"/jobs/{jid}")["kwargs"]["state_events"] is True
    finally:
        run.let_go()
    assert "web1: succeeded" in ctl.run(f"saltctl job follow {jid}")
    assert run.marks() == 1


class StopAtLoopback(HTTPRedirectHandler):
    def redirect_request(self, *arguments):
        is_ours = urlsplit(arguments[-1]).path == "/callback"
        return None if is_ours else super().redirect_request(*arguments)


def test_single_sign_on_needs_the_secret_that_only_saltctl_has(lab, new_gateway, tmp_path):
    gateway, ctl = (
        new_gateway({"external_auth": {"sso": {"admins%": FULL_RIGHTS}}}),
        Saltctl(tmp_path),
    )
    with Provider(lab.sandbox, lab.reserve_port()) as provider:
        gateway.configure({"saltgate": {"oidc": provider.settings(gateway.url)}})
        provider.start()
        api = Api(gateway.start().anonymous)
        with ctl.start(f"saltctl login {gateway.url}") as login:
            cookies = CookieJar()
            sign_on(user_agent(cookies), login.stdout.readline().split()[-1], "ann")
            assert "as ann (sso)" in ended(login, 0)
        assert "session_id" not in {cookie.name for cookie in cookies}
        ctl.run("saltctl run web1 test.ping")
        ctl.run("saltctl logout")

        # As over SSH, where the browser cannot reach saltctl.
        with ctl.on_terminal(f"saltctl login {gateway.url}") as terminal:
            terminal.expect("paste")
            (url,) = re.findall(r"open: (\S+)", terminal.shown)
            with pytest.raises(HTTPError) as stopped:
                sign_on(user_agent(CookieJar(), StopAtLoopback()), url, "ann")
            callback = stopped.value.headers["Location"]
            other = api.post("/oidc/sso/login", {"port": urlsplit(callback).port})
            seen = dict(parse_qsl(urlsplit(callback).query)) | {"secret": other["secret"]}
            for proof in (seen, seen | {"state": other["state"]}):
                assert refusal(api.post, "/oidc/sso/session", proof).status == 401
            terminal.type(callback.replace("state=", "state=x"))
            terminal.expect("not the address of this login")
            terminal.type(re.sub("&code=.*", "", callback))
            assert terminal.process.wait(30) == 4


def test_the_certificate_is_verified(new_gateway, tmp_path):
    gateway, ctl = new_gateway(tls=True).start(), Saltctl(tmp_path)
    own, (other, _) = (
        gateway.config_dir / "certificate.pem",
        make_certificate(tmp_path, gateway.address),
    )
    login = f"saltctl login {gateway.url} --user labweb --password-stdin"
    by_name = login.replace(gateway.address, "localhost")
    for untrusted in (login, f"{login} --ca-file {other}", f"{by_name} --ca-file {own}"):
        assert "is not trusted" in ctl.run(untrusted, 5, PASSWORD)
    ctl.run(f"{login} --ca-file {own}", 4, "wrong")
    ctl.run(f"{login} --ca-file {own}", 0, PASSWORD)
    assert "labweb" in ctl.run("saltctl whoami")
