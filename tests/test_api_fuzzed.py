"""Schemathesis finds no 5xx, and no answer that departs from the served document."""

import json
import os
import subprocess

import pytest

from lab import PASSWORD, Api
from lab.environment import API_TOOLS, REPOSITORY

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]
SEED = os.environ.get("SALTGATE_FUZZ_SEED", "1")
EXAMPLES = os.environ.get("SALTGATE_FUZZ_EXAMPLES", "10")


@pytest.mark.timeout(600)
def test_generated_requests_get_documented_answers(make_lab, tmp_path):
    login = {"username": "labweb", "password": PASSWORD}
    with make_lab(minions=("web1",)) as lab:
        gateway = lab.gateway()
        api = Api(gateway.anonymous).login("labweb")
        document = api.get("/openapi.json")
        environment = {
            "SCHEMATHESIS_HOOKS": str(REPOSITORY / "tests/clients/fuzzing_hooks.py"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "SALTGATE": gateway.url,
            "SALTGATE_TOKEN": api.client.token,
            "SALTGATE_LOGIN": json.dumps(login),
            "SALTGATE_JID": api.run("web1", "test.ping")["jid"],
        }
        command = [API_TOOLS / "schemathesis", "run", f"{gateway.url}/api/v1/openapi.json"]
        command += ["--checks", ",".join(CHECKS), "--seed", SEED, "--max-examples", EXAMPLES]
        command += ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all"]
        command += ["--generation-database", "none", "--request-timeout", "60", "--no-shrink"]
        # No answer may lead it away from the lab.
        command += ["--max-redirects", "0", "--no-color"]
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        print(ran.stdout, ran.stderr)
        assert ran.returncode == 0
        assert api.get("/session")["user"] == "labweb", "the session must last the whole run"
        assert "panicked" not in gateway.log()

    answers = set((tmp_path / "answers").read_text().splitlines())
    operations = {
        f"{method.upper()} {path}"
        for path, methods in document["paths"].items()
        for method in methods
    }
    # Nothing ends that stream, and Schemathesis leaves out the route of the document itself.
    left_out = operations - {answer.rpartition(" ")[0] for answer in answers}
    assert left_out == {"GET /events", "GET /api/v1/openapi.json"}
    assert answers >= {
        "POST /api/v1/jobs 201",
        "GET /api/v1/jobs/{jid} 200",
        "POST /api/v1/rollouts 201",
        "GET /api/v1/rollouts/{id} 200",
        "GET /api/v1/events 200",
        "POST / 200",
    }
