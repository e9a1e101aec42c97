"""Runs the manual's `sh session` blocks. A `text` block after one is what it must print."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```sh session\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.M | re.S)
PAGES = ["README.md", "docs/api.md", "docs/outcomes.md", "docs/events.md", "docs/rollouts.md"]


def examples(page):
    return EXAMPLE.findall((ROOT / page).read_text())


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_print_what_the_page_shows(page, gateway, tmp_path):
    (login, _), *_ = examples("docs/api.md")
    commands, outputs = zip(*examples(page), strict=True)
    script = "\n".join([f"set -euo pipefail; SALTGATE={gateway.url}", login, *commands])
    ran = subprocess.run(
        ["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout == "".join(outputs) != ""
