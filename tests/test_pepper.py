"""Stock pepper prints through saltgate what it prints through salt-api."""

import json
import re

import pytest

from lab import wait_until
from lab.nodes import is_probe


def output(server, *arguments):
    """What pepper prints, with zeros for the digits of this call's own jid and time."""
    pepper = server.pepper(*arguments)
    assert pepper.returncode == 0, pepper.stdout + pepper.stderr
    own = r'"(jid|tag|_stamp)": "[^"]*"'
    return re.sub(own, lambda field: re.sub(r"\d", "0", field[0]), pepper.stdout)


def without_probes(jobs):
    return {
        jid: job
        for jid, job in jobs.items()
        if not (isinstance(job, dict) and is_probe(job.get("User"), job.get("Function")))
    }


@pytest.mark.smoke
def test_ping(gateway, salt_api):
    ours = output(gateway, "*", "test.ping")
    assert ours == output(salt_api, "*", "test.ping")
    assert all(minion in ours for minion in ("web1", "web2", "db1"))


@pytest.mark.smoke
def test_list_jobs(lab, admin, gateway, salt_api):
    jid = admin.local_async("web1", "test.arg", 1, "two", kwarg={"three": [3]}).result["jid"]
    wait_until(lambda: jid in lab.master.cached_jobs(), "the job to be cached")
    arguments = ("--client=runner", "-t", "10", "jobs.list_jobs")
    # Ours first: salt-api's call adds itself to the cache afterwards.
    ours, theirs = (
        json.loads(output(server, *arguments), object_hook=without_probes)
        for server in (gateway, salt_api)
    )
    assert ours == theirs
    assert jid in str(ours)


@pytest.mark.smoke
def test_list_keys(gateway, salt_api, pending_key):
    ours = output(gateway, "--client=wheel", "key.list_all")
    assert ours == output(salt_api, "--client=wheel", "key.list_all")
    assert pending_key in ours


def test_a_refusal_is_reported_as_through_salt_api(gateway, salt_api):
    ours, theirs = (
        server.pepper("db1", "test.ping", user="labweb") for server in (gateway, salt_api)
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        theirs.returncode,
        theirs.stdout,
        theirs.stderr,
    )
    assert ours.returncode != 0
