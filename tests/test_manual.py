"""The manual's commands, settings, messages and links are real."""

import re
from pathlib import Path

import pytest
import yaml

from lab.environment import REPOSITORY
from lab.manual import EXAMPLE, check_examples
from lab.receiver import SECRET
from lab.servers import make_certificate

SETTINGS = re.compile(r"^```yaml\n(.*?)^```$", re.M | re.S)
PAGES = {
    str(page.relative_to(REPOSITORY)): page.read_text()
    for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
}
# test_masters.py has the lab that the examples of masters.md need.
WITH_EXAMPLES = [it for it in PAGES if EXAMPLE.search(PAGES[it]) and it != "docs/masters.md"]
# Troubleshooting quotes these from the system, SQLite, sqlx and clients.
OTHERS_MESSAGES = {
    "Address already in use",
    "HTTP Error",
    "Operation not permitted",
    "Pepper error: Authentication denied",
    "Received HTTP/",
    "Service Unavailable",
    "when not allowed",
    "Permission denied",
    "Read-only file system",
    "Too many open files",
    "database is locked",
    "database or disk is full",
    "pool timed out",
}


def tasks_of(page):
    settings = [yaml.safe_load(example) for example in SETTINGS.findall(PAGES[page])]
    defined = [example.get("saltgate", {}).get("tasks", {}) for example in settings]
    return {name: task for tasks in defined for name, task in tasks.items()}


@pytest.fixture
def app_sls(lab):
    """The state file that the manual's tasks apply."""
    (file := lab.file_root / "app.sls").write_text("app-{{ pillar.version }}: test.nop")
    yield
    file.unlink()


@pytest.mark.usefixtures("app_sls")
@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_print_what_the_page_shows(page, lab, new_gateway, mark):
    folder = lab.folder / mark
    folder.mkdir()
    (secret := folder / "deploy-hook.secret").touch(mode=0o600)
    secret.write_text(mark)
    # The new gateway would import the state runs of other pages into its status.
    lab.master.expire_jobs(seconds=0)
    own = {"webhooks": {"deploy": {"secret_file": secret}}, "tasks": tasks_of(page)}
    gateway = new_gateway({"saltgate": own}).start()
    check_examples(page, gateway, folder)


@pytest.mark.parametrize(
    "example", [example for text in PAGES.values() for example in SETTINGS.findall(text)]
)
def test_a_gateway_starts_with_the_example_settings(example, lab, new_gateway, mark):
    folder = lab.folder / mark
    folder.mkdir()
    example = example.replace("/etc/salt/", f"{folder}/")
    for made, name in zip(make_certificate(folder, "127.0.0.1"), ("crt", "key"), strict=True):
        made.rename(folder / f"api.{name}")
    database = f"postgres://saltgate@{folder.as_posix().replace('/', '%2F')}/saltgate"
    secrets = {"url": f"http://127.0.0.1:{lab.reserve_port()}", "secret": SECRET}
    for key, file in re.findall(r"(\w+)_file: ([^\s}]+)", example):
        Path(file).touch(mode=0o600)
        Path(file).write_text(secrets.get(key, database))
    settings = yaml.safe_load(example)
    if listener := settings.get("rest_cherrypy"):
        del listener["port"]
    new_gateway(settings).launch().wait_listening()


def test_the_messages_in_troubleshooting_are_the_gateways():
    source = "".join(file.read_text() for file in REPOSITORY.glob("src/**/*.rs"))
    seen = [row.split(" | ")[0] for row in PAGES["docs/troubleshooting.md"].splitlines()]
    quoted = [
        "".join(quote)
        for cell in seen
        if cell.startswith("|")
        for quote in re.findall(r"`` ?(.+?) ?``(?!`)|`([^`]+)`", cell)
    ]
    parts = {part.strip(" :(),") for quote in quoted for part in re.split(r"…|\d+", quote)}
    assert len(parts) > 50
    assert {part for part in parts if part not in source} <= OTHERS_MESSAGES


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", PAGES[page]):
        target = (REPOSITORY / page).parent / path if path else REPOSITORY / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)$", target.read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{path}#{anchor}"
