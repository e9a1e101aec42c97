"""Stock generators make working clients. The commands and programs are those of docs/clients.md."""

import os
import re
import subprocess

import pytest

from lab.environment import API_TOOLS, NODE_MODULES, REPOSITORY

PAGE = (REPOSITORY / "docs/clients.md").read_text()


def blocks(heading):
    """The code blocks of a section, by language."""
    section = PAGE.split(f"\n## {heading}")[1].split("\n## ")[0]
    return dict(re.findall(r"^```(\w+)\n(.*?)^```$", section, re.M | re.S))


@pytest.fixture
def shell(gateway, tmp_path):
    """Runs a command that must succeed, as a rule without a warning, and gives what it printed."""
    path = os.pathsep.join(map(str, [API_TOOLS, NODE_MODULES / ".bin", os.environ["PATH"]]))
    environment = {"PATH": path, "HOME": str(tmp_path), "SALTGATE": gateway.url}
    # Java would spend most of a short run on optimising its code.
    environment["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

    def run(command, may_warn=False):
        ran = subprocess.run(
            ["bash", "-ec", command], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        printed = ran.stdout + ran.stderr
        assert ran.returncode == 0, printed
        assert may_warn or not re.findall(r"^.*(?:\bwarn|⚠).*$", printed, re.I | re.M)
        return printed

    return run


def test_a_python_client_runs_a_job(shell, tmp_path):
    example = blocks("Python")
    shell(example["sh"])
    (tmp_path / "example.py").write_text(example["python"])
    assert shell("python example.py") == example["text"]


def test_a_typescript_client_runs_a_job(shell, tmp_path):
    example = blocks("TypeScript")
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)
    shell(example["sh"])
    (tmp_path / "example.mts").write_text(example["typescript"])
    shell(re.search(r"`(tsc .*?)`", PAGE)[1])
    assert shell("node example.mjs") == example["text"]


def test_a_go_client_generates(shell, tmp_path):
    # This generator warns of every OpenAPI 3.1 document.
    shell(blocks("Go")["sh"], may_warn=True)
    assert "func (a *JobsAPIService) StartJob(" in (tmp_path / "saltgate/api_jobs.go").read_text()
