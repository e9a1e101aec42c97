"""docs/recipes.md, with its own settings and commands, on real minions."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from lab import PASSWORD, Api, wait_until
from lab.environment import LOOPBACK, REPOSITORY
from lab.jobs import StateRun, first_batch
from lab.saltctl import Saltctl, ended, with_token
from lab.settings import FULL_RIGHTS, PATIENT

PAGE = (REPOSITORY / "docs/recipes.md").read_text()
DEPLOY, RESTART, NIGHTLY = re.findall(r"^(?:ExecStart=/usr/bin/)?(saltctl task .*)$", PAGE, re.M)
(MAKE_KEY,) = re.findall(r"^saltgate (api-key .*)$", PAGE, re.M)
# The version's first number says how the state behaves.
APP = """
{% set kind = pillar['version'].split('.')[0] %}
{% if kind == '3' %}{{ no_such_name.at_all }}{% endif %}
deploy:
  module.run:
    - lab.{{ 'hold' if kind == '4' else 'mark' }}:
      - name: v{{ pillar['version'] }}
      {% if kind == '4' %}- release: v{{ pillar['version'] }}{% endif %}
{% if kind == '2' %}
broken: test.fail_without_changes
{% endif %}
"""


class Health(BaseHTTPRequestHandler):
    status = 200
    has_failed = threading.Event()

    def do_GET(self):
        if self.status != 200:
            self.has_failed.set()
        self.send_response(self.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def gateway(lab):
    app = lab.file_root / "recipe_app.sls"
    app.write_text(APP)
    with ThreadingHTTPServer((LOOPBACK, 0), Health) as health:
        threading.Thread(target=health.serve_forever, daemon=True).start()
        # The lab's own names, and shorter waits.
        page = PAGE
        for theirs, ours in {
            "args: [app]": f"args: [{app.stem}]",
            "127.0.0.1:8080": f"{LOOPBACK}:{health.server_port}",
            "timeout_seconds: 60": "timeout_seconds: 12",
            "deployer:": "labops:",
            "helpdesk%": "labdbs%",
            "nightly:": "labguest:",
        }.items():
            assert theirs in page
            page = page.replace(theirs, ours)
        rules, tasks = {"labadmin": FULL_RIGHTS}, {}
        for block in map(yaml.safe_load, re.findall(r"^```yaml\n(.*?)^```$", page, re.M | re.S)):
            if "tasks" in block["saltgate"]:
                rules |= block["external_auth"]["pam"]
                tasks |= block["saltgate"]["tasks"]
        settings = {"external_auth": {"pam": rules}, "saltgate": {"tasks": tasks}}
        with lab.new_gateway({**settings, **PATIENT}) as gateway:
            yield gateway.start()
        health.shutdown()
    app.unlink()


def with_key(gateway, home, user):
    key = gateway.command_line(*MAKE_KEY.replace("deployer", user).split()).stdout.strip()
    return with_token(home, gateway.url, key)


@pytest.fixture
def ci(gateway, tmp_path):
    return with_key(gateway, tmp_path, "labops")


def deploy(ci, version, status):
    ci.variables["VERSION"] = version
    return ci.run(DEPLOY, status)


def runs(lab, mark):
    return [lab.minions[name].runs(mark) for name in ("web1", "web2", "db1")]


def test_a_deploy_that_fails_stops_at_its_canary(lab, ci, monkeypatch):
    monkeypatch.setattr(Health, "status", 503)
    # It is still set if this process has run the test on another Salt release.
    Health.has_failed.clear()
    ci.variables["VERSION"] = "1.10"
    with ci.start(DEPLOY) as unhealthy:
        # The other failures fill the time until its check runs out.
        wait_until(Health.has_failed.is_set, "the canary's check to begin")
        assert "failed broken (test.fail_without_changes)" in deploy(ci, "2.0", 1)
        assert runs(lab, "v2.0") == [1, 0, 0]
        assert "no_such_name" in deploy(ci, "3.0", 1)
        assert "version" in deploy(ci, "1; reboot", 2)
        ci.run("saltctl run web1 state.apply recipe_app", 4)
        printed = ended(unhealthy, 1)
    assert "web1: check failed" in printed
    assert runs(lab, "v1.10") == [1, 0, 0]
    monkeypatch.undo()
    (retry,) = re.findall(r"saltctl rollout retry \w+", printed)
    assert "Rollout done: 2 succeeded" in ci.run(retry)
    assert runs(lab, "v1.10") == [2, 1, 0]


def test_a_deploy_outlasts_a_killed_gateway(lab, gateway, ci):
    ci.variables["VERSION"] = "4.0"
    with ci.start(DEPLOY) as deploying:
        wait_until(lambda: runs(lab, "v4.0")[0], "the canary to begin")
        gateway.kill()
        for name in ("web1", "web2"):
            (lab.minions[name].root / "v4.0").touch()
        gateway.start()
        printed = ended(deploying, 0)
    assert "web2: check passed" in printed
    assert runs(lab, "v4.0") == [1, 1, 0]


def test_a_dead_minion_is_neither_a_success_nor_a_failure(lab, gateway, ci):
    key = lab.master.offer_key("web0", "minions")
    try:
        # Only the dead canary gets the job, so no live minion has to answer this quickly.
        gateway.configure({"gather_job_timeout": 1})
        assert gateway.reload()
        assert "silent: web0" in deploy(ci, "1.2", 3)
    finally:
        key.unlink()
        gateway.configure(PATIENT)
        assert gateway.reload()
    assert runs(lab, "v1.2") == [0, 0, 0]


def test_the_help_desk_restarts_one_service_and_no_other(lab, gateway, tmp_path):
    desk = Saltctl(tmp_path)
    desk.run(f"saltctl login {gateway.url} --user labdb --password-stdin", stdin=PASSWORD)
    assert "Restart a service" in desk.run("saltctl task list")
    assert "nginx | app" in desk.run("saltctl task show restart")
    assert "web2: succeeded" in desk.run(RESTART)
    desk.run(RESTART.replace("nginx", "sshd"), 2)
    desk.run(RESTART.replace("web2", "db1"), 2)
    desk.run("saltctl run web2 service.restart nginx", 4)
    assert runs(lab, "restarted-nginx") == [0, 1, 0]


def test_the_nightly_highstate_waits_for_a_queued_run(lab, gateway, tmp_path, mark, write_sls):
    api, timer = Api(gateway.login()), with_key(gateway, tmp_path, "labguest")
    sls = write_sls("night", night={"module.run": [{"lab.mark": [{"name": f"{mark}-night"}]}]})
    top = lab.file_root / "top.sls"
    busy = StateRun(lab, "db1", mark).start(api)
    try:
        with top.open("x") as file:
            yaml.dump({"base": {"*": [sls]}}, file)
        busy.wait_until_begun()
        with timer.start(NIGHTLY) as nightly:
            (rollout,) = re.findall(r"Rollout (\w+):", nightly.stdout.readline())
            queued = StateRun(lab, "db1", mark, first_batch(api, rollout))
            queued.wait_until_queued(api)
            assert "is queued" in timer.run(f"saltctl job follow {queued.jid} --timeout 0.1", 3)
            busy.let_go()
            assert "Rollout done: 3 succeeded" in ended(nightly, 0)
    finally:
        busy.let_go()
        top.unlink()
    assert runs(lab, f"{mark}-night") == [1, 1, 1]
