"""What scripts/demo runs: a small fleet behind saltgate, pepper's calls, a task and a schedule."""

import argparse
import json
import shlex
import signal
import sys

from lab import PASSWORD, Api, Gateway, Lab, LabError, wait_until
from lab.environment import PEPPER
from lab.saltctl import saltctl_binary
from lab.settings import MASTER
from lab.shop import give_own_srv, stock_shop

MINIONS = ("web1", "web2", "db1")
TOP_SLS = "base:\n  '*':\n    - shop\n"
HIGHSTATE = {"function": "state.apply", "seconds": 60, "persist": False}

VERSION = {"$input": "version"}
# It keeps the version in a grain, so that the check has something to read back.
APP_SLS = """app-version:
  grains.present:
    - name: app_version
    - value: "{{ pillar.version }}"
"""
DEPLOY = {
    "description": "Deploy a version of the app, to one web server first",
    "target": "web*",
    "narrow_target": True,
    "function": "state.apply",
    "args": ["app"],
    "kwargs": {"pillar": {"version": VERSION}},
    "inputs": {"version": {"type": "string", "pattern": r"[0-9]+(\.[0-9]+)*"}},
    "rollout": {
        "stages": [1, "100%"],
        "check": {"function": "grains.get", "args": ["app_version"], "expect": VERSION},
    },
}
SETTINGS = {
    "saltgate": {"tasks": {"deploy": DEPLOY}},
    "external_auth": {"pam": MASTER["external_auth"]["pam"] | {"labops": ["@task:deploy"]}},
}

# pepper's arguments, and texts that its output must have.
CALLS = (
    (["*", "test.ping"], ['"ret": true', *MINIONS]),
    (["--client=runner", "-t", "10", "jobs.list_jobs"], ['"User": "labadmin"']),
    (["--client=wheel", "key.list_all"], ['"success": true', *MINIONS]),
)


def call_with_pepper(gateway: Gateway) -> None:
    for arguments, expected in CALLS:
        print(f"\n$ pepper {shlex.join(arguments)}", flush=True)
        pepper = gateway.pepper(*arguments)
        print(pepper.stdout + pepper.stderr, end="", flush=True)
        if pepper.returncode != 0 or not all(text in pepper.stdout for text in expected):
            raise LabError(f"that is not the answer expected; saltgate's log:\n{gateway.log()}")


def run_the_task(gateway: Gateway) -> str:
    """Runs the task as labops, and gives a `saltctl` line that does the same."""
    api = Api(gateway.login("labops"))
    rollout = api.post("/tasks/deploy/run", {"inputs": {"version": "1.0.0"}, "wait_seconds": 120})
    if not rollout["ok"]:
        raise LabError(f"the task did not succeed: {rollout}")
    key = api.post("/api-keys", {"name": "demo"})["token"]
    return (
        f"SALTGATE_URL={gateway.url} SALTGATE_TOKEN={key} \\\n"
        f"    {saltctl_binary()} task run deploy version=1.0.1"
    )


def show_task(gateway: Gateway) -> None:
    print(
        f"""
The task `deploy` has put version 1.0.0 on web1, checked it, and gone on to web2.
To deploy the next one, with an API key that may do nothing else:

  {run_the_task(gateway)}""",
        flush=True,
    )


def show_status(lab: Lab, gateway: Gateway) -> None:
    """Schedules a highstate, which changes a file on each minion and fails on web2."""
    api = Api(gateway.login())
    api.run("*", "schedule.add", "highstate", kwargs=HIGHSTATE)

    def has_run_everywhere() -> bool:
        changes = api.items("/changes", name="/srv/shop/shop.conf")
        return {change["minion"] for change in changes} == set(MINIONS)

    wait_until(has_run_everywhere, "the first scheduled highstates", 180)
    failed = [item["minion"] for item in api.items("/status/minions", status="failed")]
    if failed != ["web2"]:
        raise LabError(f"the highstate should fail on web2 alone, and fails on {failed}")
    print(
        f"""
Each minion now runs a highstate every minute. It fails on web2, which lacks a
certificate; the console's Status page shows that. To see web2 recover:

  touch {lab.minions["web2"].root}/srv/shop/tls.pem""",
        flush=True,
    )


def show_console(gateway: Gateway) -> None:
    if gateway.anonymous.get("/ui").status != 200:
        raise LabError(f"the console is not served; saltgate's log:\n{gateway.log()}")
    print(
        f"""
The console is at {gateway.url}/ui
Log in with the password {PASSWORD} as:
  labadmin   who may do anything
  labweb     who may run test.* on web*
  labops     who may only run the task deploy""",
        flush=True,
    )


def explain(lab: Lab, gateway: Gateway) -> None:
    ping = json.dumps({"client": "local", "tgt": "web*", "fun": "test.ping"})
    print(
        f"""
In another terminal:

  export SALTAPI_URL={gateway.url} SALTAPI_EAUTH=pam
  export SALTAPI_USER=labadmin SALTAPI_PASS={PASSWORD}
  {PEPPER} '*' grains.get role

  curl -c cookies $SALTAPI_URL/login -d eauth=pam -d username=labweb -d password={PASSWORD}
  curl -b cookies $SALTAPI_URL -H 'Content-Type: application/json' \\
       -d '{ping}'
  curl -b cookies -N $SALTAPI_URL/events

Salt's own commands see the same jobs and keys:

  {lab.environment}/bin/salt-run -c {lab.master.config_dir} jobs.list_jobs

Logs are in {lab.folder}. Ctrl-C stops everything and removes that folder.""",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser("scripts/demo", description=__doc__)
    parser.add_argument("--once", action="store_true", help="exit after the calls")
    once = parser.parse_args().once

    print(f"==> Starting a Salt master and the minions {', '.join(MINIONS)}", flush=True)
    # With a queue, a deploy waits for a scheduled highstate where Salt would refuse it.
    lab = Lab(minions=MINIONS, master_settings=SETTINGS, minion_settings={"state_queue": True})
    for minion in lab.minions.values():
        give_own_srv(minion)
    with lab:
        stock_shop(lab, without_certificate=["web2"])
        (lab.file_root / "top.sls").write_text(TOP_SLS)
        (lab.file_root / "app.sls").write_text(APP_SLS)
        print(f"==> Starting saltgate -c {lab.master.config_dir}", flush=True)
        gateway = lab.gateway()
        call_with_pepper(gateway)
        show_task(gateway)
        show_status(lab, gateway)
        show_console(gateway)
        if once:
            print("\nWithout --once, the demo stays up and shows how to go on by hand.")
            return
        try:
            explain(lab, gateway)
            signal.pause()
        except KeyboardInterrupt:
            print("\n==> Stopping")


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
