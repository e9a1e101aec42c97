"""`saltgate check` names every problem in one run, each with its remedy."""

import re
import ssl
from pathlib import Path

import pytest

from lab.environment import is_listening


def check(gateway, status):
    """The report's findings by kind. A problem's text includes its remedy."""
    ran = gateway.sandbox.run([*gateway.command, "check"], check=False)
    assert ran.returncode == status, ran.stdout + ran.stderr
    findings = {"ok": [], "note": [], "PROBLEM": []}
    for finding in re.split(r"\n(?! )", ran.stdout.strip()):
        kind, text = finding.split(maxsplit=1)
        assert ("remedy: " in text) == (kind == "PROBLEM"), finding
        findings[kind].append(text)
    return findings


def assert_names(findings, *words):
    """There is one finding for each of the words, in this order."""
    assert len(findings) == len(words), findings
    for finding, word in zip(findings, words, strict=True):
        assert word in finding


@pytest.mark.smoke
def test_a_sound_set_up_passes_and_is_left_as_it_was(lab, release, new_gateway):
    log = lab.folder / "never-written.log"
    gateway = new_gateway({"api_logfile": log}, tls=True)
    before = set(lab.master.root.glob("var/l*/*")), lab.master.cached_jids()
    findings = check(gateway, 0)
    for word in ("the master answers", "event bus", f"Salt {release}.", "service `login`"):
        assert word in str(findings["ok"])
    assert "disabled: ssh" in str(findings["note"])
    assert "expires soon" in str(findings["note"])
    assert (set(lab.master.root.glob("var/l*/*")), lab.master.cached_jids()) == before
    assert not list(lab.folder.rglob(log.name))
    assert not is_listening(gateway.address, gateway.port)


def test_the_config_folder_may_come_before_or_after(lab, gateway):
    program, folder = gateway.command[0], ["-c", gateway.config_dir]
    before = lab.sandbox.run([program, *folder, "check"]).stdout
    assert before == lab.sandbox.run([program, "check", *folder]).stdout
    assert str(gateway.config_dir) in before


def test_a_folder_without_a_config_is_the_only_problem(new_gateway):
    gateway = new_gateway()
    (gateway.config_dir / "master").unlink()
    assert_names(check(gateway, 1)["PROBLEM"], "-c")


def test_a_config_that_does_not_parse_is_not_checked_as_if_it_were_salts_defaults(new_gateway):
    gateway = new_gateway()
    (gateway.config_dir / "master").write_text("rest_cherrypy:\n\tport: 1\n")
    assert_names(check(gateway, 1)["PROBLEM"], "line 2")


def test_what_a_broken_file_holds_is_not_called_missing(new_gateway):
    gateway = new_gateway({"rest_cherrypy": None, "external_auth": None})
    (gateway.config_dir / "master.d").mkdir(exist_ok=True)
    (gateway.config_dir / "master.d/api.conf").write_text("rest_cherrypy: {port: 1\n")
    assert_names(check(gateway, 1)["PROBLEM"], "api.conf, line 2")


def test_every_problem_is_named_in_one_run(lab, new_gateway, mark):
    gateway = new_gateway(
        {
            "ret_port": lab.reserve_port(),
            "sock_dir": "/nowhere",
            "cachedir": f"/{mark}",
            "auth.pam.service": "nosuch",
            "netapi_enable_clients": ["local", "runners"],
            "rest_cherrypy": {"app": "/nowhere/index.html"},
            "saltgate": {
                "max_worker": 2,
                "python": "/nowhere/python",
                "state_dir": "/etc/passwd/a",
            },
        }
    )
    assert_names(
        check(gateway, 1)["PROBLEM"],
        "did you mean `max_workers`",
        "`rest_cherrypy.app`",
        "the master does not answer",
        "event bus",
        "root key",
        "the job cache",
        "`saltgate.state_dir`",
        "`saltgate.python`",
        "`runners`, which is not a client",
        "/etc/pam.d/nosuch",
    )


def test_no_client_and_no_back_end_are_problems(new_gateway):
    gateway = new_gateway({"netapi_enable_clients": None, "external_auth": None})
    assert_names(check(gateway, 1)["PROBLEM"], "netapi_enable_clients", "external_auth")


def test_an_expired_certificate_and_a_foreign_key_are_both_named(new_gateway):
    gateway, other = new_gateway(tls=True), new_gateway(tls=True)
    certificate = gateway.config_dir / "certificate.pem"
    der = ssl.PEM_cert_to_DER_cert(certificate.read_text())
    # Both of its dates move to the year 2001. Nothing here checks the signature.
    der = re.sub(rb"(?<=\x17\x0d)\d{6}(?=\d{6}Z)", b"010203", der)
    certificate.write_text(ssl.DER_cert_to_PEM_cert(der))
    assert_names(check(gateway, 1)["PROBLEM"], "expired on 2001-02-03")
    (other.config_dir / "key.pem").replace(gateway.config_dir / "key.pem")
    assert_names(check(gateway, 1)["PROBLEM"], "ssl_key", "expired")


def test_rules_that_grant_nothing_are_named(new_gateway):
    sound = [".*", "@jobs", {"@runner": ["jobs.*"]}, {"N@webs": "(?!cmd).*"}]
    sound.append({"web*": [{"test.arg": {"args": [None, "a"], "kwargs": {"b": "c"}}}]})
    flawed = {
        "write `.*` for `*`": "*",
        "`test.(` is not a regular expression": {"web*": ["test.("]},
        "a map with 2 keys": {"web*": ["test.*"], "db*": ["test.*"]},
        "unknown node group": {"N@nosuch": ["test.*"]},
        "`db*` has nothing beneath it": {"db*": None},
        "the pattern `true` is not text": {"*": [{"test.arg": {"kwargs": {"test": True}}}]},
        "not a condition": {"*": [{"test.arg": ["a"]}]},
    }
    users = {"labadmin": sound, "labops": list(flawed.values()), "dev*": [".*"]}
    findings = check(new_gateway({"external_auth": {"pam": users}}), 1)
    assert_names(findings["PROBLEM"], *flawed, "`dev*`")


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"eauth_acl_module": "site"}, "the master decides.*eauth_acl_module"),
        ({"external_auth": {"django": {}}}, "the master decides.*`django` module"),
        ({"external_auth": {"ldap": {"a": [{"ldap(dc=a)": [".*"]}]}}}, "decides.*`a` in"),
        ({"rest_cherrypy": {"thread_pool": 5}}, "`rest_cherrypy.thread_pool` has no meaning"),
        ({"master_job_cache": "mysql"}, "master_job_cache.*jobs.list_jobs"),
        ({"saltgate": {"max_workers": 8}}, "`max_workers: 8`, one user gets 6 .* set it to 11"),
        ({"fileserver_backend": ["gitfs"]}, "fileserver_backend.*fileserver.file_list"),
        ({"saltgate": {"python_runners": "master", "python": Path("/nowhere")}}, "/nowhere"),
    ],
)
def test_what_works_in_another_way_is_a_note(new_gateway, changes, note):
    assert re.search(note, "\n".join(check(new_gateway(changes), 0)["note"]))


def test_a_port_in_use_is_a_note_since_salt_api_may_still_have_it(gateway, new_gateway):
    second = new_gateway({"rest_cherrypy": {"port": gateway.port}})
    assert f"{gateway.port} is in use" in str(check(second, 0)["note"])


def test_kept_rules_leave_pam_users_with_none(new_gateway):
    assert_names(check(new_gateway({"keep_acl_in_token": True}), 1)["PROBLEM"], "keep_acl_in_token")


def test_config_only_fails_for_what_a_reload_would_refuse_and_nothing_else(new_gateway):
    gateway = new_gateway({"external_auth": {"pam": {"ann": ["*"]}}}, tls=True).start()

    def verdicts(changes):
        gateway.configure(changes)
        return gateway.command_line(
            "check", "--config-only", check=False
        ).returncode, gateway.reload()

    assert verdicts({}) == (0, True)
    assert verdicts({"saltgate": {"log_fromat": "json"}}) == (1, False)
    no_key = {"rest_cherrypy": {"ssl_key": gateway.config_dir / "master"}}
    assert verdicts({"saltgate": {"log_fromat": None}, **no_key}) == (1, False)


def test_single_sign_on_rules_that_need_the_master_are_a_problem(lab, new_gateway):
    issuer = {"issuer": f"http://127.0.0.1:{lab.reserve_port()}", "audience": "saltgate"}
    changes = {
        "external_auth": {"sso": {"webs%": [{"web*": ["test.*"]}], "admins%": [".*"]}},
        "keys.cache_driver": "mmap_key",
        "saltgate": {"oidc": {"sso": issuer}},
    }
    findings = check(new_gateway(changes), 1)
    assert_names(findings["PROBLEM"], "`webs%` in `external_auth.sso` is refused")
