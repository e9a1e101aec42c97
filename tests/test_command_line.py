"""salt-api's flags work, so that a unit file changes in one word."""

import re
import socket

import pytest

from lab import wait_until
from lab.environment import is_listening


@pytest.fixture
def folder(lab, mark):
    return lab.folder / mark


def with_flags(gateway, *flags):
    gateway.command = [gateway.command[0], "-c", gateway.config_dir, *flags]
    return gateway


def test_version(lab, gateway):
    printed = lab.sandbox.run([gateway.command[0], "--version"]).stdout
    assert re.fullmatch(r"saltgate \d+\.\d+\.\d+\n", printed)


@pytest.mark.smoke
@pytest.mark.parametrize("flag", ["-V", "--versions-report"])
def test_the_versions_report_names_salt_too(lab, release, gateway, flag):
    assert f"Salt {release}." in lab.sandbox.run([*gateway.command, flag]).stdout


def test_a_daemon_detaches_and_keeps_its_pid_file_and_log_where_the_config_says(
    lab, new_gateway, mark
):
    pid_file, log = lab.master.root / f"{mark}/pid", lab.master.root / f"{mark}/log"
    files = {"api_pidfile": f"/{mark}/pid", "api_logfile": f"/{mark}/log"}
    gateway = new_gateway(files | {"log_level_logfile": None})
    lab.sandbox.run(with_flags(gateway, "-d", "--disable-keepalive").command, seconds=30)
    pid = wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the pid file")
    try:
        assert gateway.login().local("web1", "test.ping").result == {"web1": True}
    finally:
        lab.sandbox.run(["kill", pid])
    wait_until(lambda: not pid_file.exists(), "the pid file to go")
    assert not is_listening(gateway.address, gateway.port)
    assert "joined the Salt master" in log.read_text()


def test_a_daemon_that_cannot_serve_says_so_before_it_detaches(lab, gateway, new_gateway):
    second = with_flags(new_gateway({"rest_cherrypy": {"port": gateway.port}}), "--daemon")
    ran = lab.sandbox.run(second.command, check=False)
    assert ran.returncode == 1
    assert f"{gateway.port}" in ran.stderr


def test_pid_file_names_the_process_until_it_stops(lab, new_gateway, folder):
    gateway = with_flags(new_gateway(), f"--pid-file={folder}/pid").start()
    lab.sandbox.run(["kill", "-INT", (folder / "pid").read_text()])
    assert gateway.wait_exit() == 0
    assert not (folder / "pid").exists()


@pytest.mark.parametrize(
    ("settings", "flags", "console", "file"),
    [
        ({}, ["-l", "warning", "--log-file-level", "debug"], {"WARN"}, {"WARN", "INFO", "DEBUG"}),
        (
            {},
            ["--log-level=GARBAGE", "--log-file-level=critical"],
            {"WARN", "INFO", "DEBUG"},
            set(),
        ),
        ({"log_level": "quiet", "log_level_logfile": "info"}, [], set(), {"WARN", "INFO"}),
        ({"log_level": "warning", "log_level_logfile": None}, [], {"WARN"}, {"WARN"}),
    ],
)
def test_log_levels(new_gateway, folder, settings, flags, console, file):
    gateway = with_flags(new_gateway(settings), "--log-file", folder / "log", *flags).start()
    assert gateway.anonymous.try_login("labadmin", "wrong").status == 401
    assert gateway.stop() == 0
    logs = gateway.log(), (folder / "log").read_text()
    assert [set(re.findall(r"\b(?:WARN|INFO|DEBUG)\b", log)) for log in logs] == [console, file]


def test_a_log_file_that_cannot_be_written_is_named_and_stops_nothing(new_gateway):
    gateway = with_flags(new_gateway(), "--log-file=/etc/passwd/log").start()
    assert "not logging to /etc/passwd/log" in gateway.log()


@pytest.mark.parametrize(
    ("variable", "name"), [("SALT_CONFIG_DIR", ""), ("SALT_MASTER_CONFIG", "master")]
)
def test_the_environment_can_name_the_config(new_gateway, variable, name):
    gateway = new_gateway()
    gateway.command = gateway.command[:1]
    gateway.environment[variable] = str(gateway.config_dir / name)
    assert gateway.start().anonymous.get("/").status == 200


def test_systemd_is_told_when_the_port_is_served(lab, new_gateway, mark):
    gateway = new_gateway()
    gateway.environment["NOTIFY_SOCKET"] = str(lab.folder / mark)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(gateway.environment["NOTIFY_SOCKET"])
        manager.settimeout(30)
        gateway.launch()
        assert manager.recv(100).strip() == b"READY=1"
    assert is_listening(gateway.address, gateway.port)


@pytest.mark.parametrize("flags", [["-l", "loud"], ["--listen", "8000"], ["--nosuch"]])
def test_a_bad_flag_is_named(lab, gateway, flags):
    ran = lab.sandbox.run([gateway.command[0], *flags], check=False)
    assert ran.returncode == 2
    assert flags[-1] in ran.stderr
