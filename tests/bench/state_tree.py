"""A tree of SLS files with 300 states for each role, and real minions' runs of it."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from bench.timing import require
from lab import Lab, crowd, wait_until
from lab.nodes import read_msgpack

States = dict[str, dict[str, Any]]

STATES = 300
FUNCTION = "state.apply"
#: Their ids are as long as those that `crowd` makes up, so one can be written over the other.
MINIONS = {role: f"{role}99999" for role in crowd.ROLES}
MINION_SETTINGS = {
    "schedule": {"highstate": {"function": FUNCTION, "days": 1, "run_on_start": False}}
}

COMMON = (
    "base.users base.sysctl base.apt security.sshd security.sudo security.auditd net.chrony "
    "net.nftables logs.rsyslog logs.logrotate monitoring.telegraf backup.restic"
)
BY_ROLE = {
    "app": "web.nginx web.uwsgi shop.checkout",
    "cache": "cache.redis cache.varnish web.haproxy",
    "queue": "mq.rabbitmq mq.kafka mail.postfix",
}
WORDS = (
    "access acl admin agent alerts archive auth backend banner bridge buffer ca certs client cron "
    "cluster daily debug default deploy disk dns env errors export filter forward gzip health "
    "hooks hosts index ipv6 journal kernel keys ldap limits listen local lock mail main metrics "
    "mirror mounts net nightly ops pam peers plugins policy pool proxy quota relay remote replica "
    "reports rules runtime server site socket spool ssl stats swap sync tls tuning upstream vault"
)
KINDS = {"managed": 10, "directory": 3, "unless": 3, "onchanges": 1, "symlink": 1, "absent": 1}
#: In the SLS files, the folder that stands for a minion's `/`.
HOST = "{{ opts.root_dir }}/host"
ID = "{{ grains.id }}"
DRIFTING = ("etc/motd", "etc/resolv.conf", "etc/security/limits.conf")


@dataclass(frozen=True)
class RealRuns:
    clean: States
    #: Three files were put right, a command failed, and so did the state that requires it.
    troubled: States
    #: The other fields of a scheduled run's return.
    scheduled_fields: dict[str, Any]


def run_highstates(lab: Lab) -> dict[str, RealRuns]:
    """For each role. The lab must have `MINIONS`, with `MINION_SETTINGS`."""
    _write_tree(lab.file_root)
    # The first run makes the files, so that the second changes nothing.
    for _ in range(2):
        lab.master.salt("--timeout=120", "*", FUNCTION)
    jid = max(jid for jid, load in lab.master.cached_jobs().items() if load["fun"] == FUNCTION)
    for daemon in lab.minions.values():
        for path in DRIFTING:
            (daemon.root / "host" / path).write_text("# Changed during an outage\nretries 9\n")
        (daemon.root / "host/broken").touch()
    lab.master.salt("*", "schedule.run_job", "highstate")

    def scheduled() -> dict[str, Any] | None:
        loads = {job["id"]: job for job in lab.master.cached_jobs().values() if "schedule" in job}
        return loads if len(loads) == len(MINIONS) else None

    loads, runs = wait_until(scheduled, "the scheduled highstates", 120), {}
    for role, minion in MINIONS.items():
        host = f"{lab.minions[minion].root}/host"
        clean = read_msgpack(lab.master.job_folder(jid) / minion / "return.p")["return"]
        clean, troubled = json.loads(
            json.dumps([clean, loads[minion].pop("return")]).replace(host, "")
        )
        require(
            len(clean) == STATES and list(troubled) == list(clean),
            f"the real highstate of {minion} gave {str(clean)[:500]}",
        )
        counts = [len(notable(run)) for run in (clean, troubled)]
        require(counts == [0, 5], f"the real highstates changed or failed {counts} states")
        runs[role] = RealRuns(clean, troubled, loads[minion])
    return runs


def notable(states: States) -> States:
    """Those that changed or failed."""
    return {key: one for key, one in states.items() if one["changes"] or not one["result"]}


def _write_tree(root: Path) -> None:
    files = {"base.host": _host_states(), "base.finish": _closing_states()}
    common = COMMON.split()
    files |= {sls: _service_states(sls, 17) for sls in common}
    left = STATES - sum(map(len, files.values()))
    top = {}
    for role, names in BY_ROLE.items():
        own = names.split()
        files |= {sls: _service_states(sls, (left + at) // len(own)) for at, sls in enumerate(own)}
        top[f"{role}*"] = ["base.host", *common, *own, "base.finish"]
    for sls, content in {**files, "top": {"base": top}}.items():
        path = root / f"{sls.replace('.', '/')}.sls"
        path.parent.mkdir(exist_ok=True)
        path.write_text(yaml.safe_dump(content, sort_keys=False, width=1000))


def _state(function: str, name: str, **arguments: object) -> dict[str, Any]:
    return {function: [{"name": name}, *({key: value} for key, value in arguments.items())]}


def _file(path: str, text: str) -> dict[str, Any]:
    return _state("file.managed", f"{HOST}/{path}", contents=text, makedirs=True, mode="0644")


def _host_states() -> States:
    states = {"etc-dir": _state("file.directory", f"{HOST}/etc", makedirs=True)}
    for path in DRIFTING:
        states[Path(path).stem] = _file(path, f"# Managed by Salt for {ID}\nretries 2\ntimeout 1")
    return states


def _closing_states() -> States:
    check = "echo 'inventory.example.org: connection refused' >&2; exit 7"
    return {
        "register-host": _state("cmd.run", check, unless=f"test ! -e {HOST}/broken"),
        "registered": _state("file.directory", f"{HOST}/etc", require=["register-host"]),
        "state-dir": _state("file.directory", f"{HOST}/var/lib/misc", makedirs=True),
    }


def _service_states(sls: str, count: int) -> States:
    chance, service = random.Random(sls), sls.rpartition(".")[2]
    states = {f"{service}-config": _file(f"etc/{service}/{service}.conf", f"name {ID}")}
    for word in chance.sample(WORDS.split(), count - 1):
        (kind,) = chance.choices(list(KINDS), list(KINDS.values()))
        # One state in twenty names its minion.
        name = f"{word}-{ID}" if chance.random() < 0.05 else word
        config = f"{HOST}/etc/{service}/{service}.conf"
        ending = chance.choice(["conf", "conf", "yml", "pem", "sh"])
        states[f"{service}-{word}"] = {
            "managed": _file(f"etc/{service}/conf.d/{name}.{ending}", f"{word} on"),
            "directory": _state("file.directory", f"{HOST}/srv/{service}/{name}", makedirs=True),
            "unless": _state("cmd.run", f"{service}-admin add {name}", unless=f"test -s {config}"),
            "onchanges": _state("cmd.run", f"echo reload {name}", onchanges=[f"{service}-config"]),
            "symlink": _state("file.symlink", f"{HOST}/etc/{service}/{name}", target=config),
            "absent": _state("file.absent", f"{HOST}/etc/cron.d/{service}-{name}"),
        }[kind]
    return states
