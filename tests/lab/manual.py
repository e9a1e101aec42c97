"""Runs the `sh session` examples of a page of the manual."""

import os
import re
from pathlib import Path

from lab.environment import REPOSITORY
from lab.saltctl import saltctl_binary
from lab.servers import Gateway

EXAMPLE = re.compile(r"^```sh session\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.M | re.S)


def check_examples(page: str, gateway: Gateway, folder: Path) -> None:
    """They must print what the page shows. They run in `folder`, which stands for /etc/salt."""
    path = f"{Path(gateway.command[0]).parent}:{saltctl_binary().parent}:{os.environ['PATH']}"
    setting = f"""set -euo pipefail; cd {folder}
        export SALTGATE={gateway.url} SALT_CONFIG_DIR={gateway.config_dir} PATH={path}"""
    (login, _), *_ = EXAMPLE.findall((REPOSITORY / "docs/api.md").read_text())
    examples = EXAMPLE.findall((REPOSITORY / page).read_text().replace("/etc/salt/", f"{folder}/"))
    # What is not shown must only succeed.
    commands = [command if shown else f"{{ {command}}} >/dev/null" for command, shown in examples]
    printed = gateway.sandbox.run(["bash", "-c", "\n".join([setting, login, *commands])]).stdout
    shown = "".join(shown for _, shown in examples)
    assert printed == shown != "", f"{page} shows:\n{shown}\nbut its examples print:\n{printed}"
