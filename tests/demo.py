"""What scripts/demo runs: a small fleet behind saltgate, and pepper's three kinds of call."""

import argparse
import json
import shlex
import signal
import sys

from lab import PASSWORD, Gateway, Lab, LabError
from lab.environment import PEPPER

MINIONS = ("web1", "web2", "db1")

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


def show_console(gateway: Gateway) -> None:
    if gateway.anonymous.get("/ui").status != 200:
        raise LabError(f"the console is not served; saltgate's log:\n{gateway.log()}")
    print(
        f"""
The console is at {gateway.url}/ui
Log in with the password {PASSWORD} as:
  labadmin   who may do anything
  labweb     who may run test.* on web*""",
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
    with Lab(minions=MINIONS) as lab:
        print(f"==> Starting saltgate -c {lab.master.config_dir}", flush=True)
        gateway = lab.gateway()
        call_with_pepper(gateway)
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
