"""The lab's Unix accounts and PAM services, as files that a sandbox mounts over those in /etc."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

PASSWORD = "lab-secret"
FIRST_ID = 61000


@dataclass(frozen=True)
class Account:
    name: str
    #: The first is the primary group.
    groups: tuple[str, ...] = ("labusers",)
    #: The shadow file's password field; `{hash}` is the hash of `PASSWORD`.
    password: str = "{hash}"
    #: Days since 1970. A change on day 0 means that the password must be changed.
    changed: int = 20000
    expires: int | None = None


ACCOUNTS = (
    Account("labadmin"),
    Account("labweb", groups=("labusers", "labwebs")),
    Account("labdb", groups=("labdbs",)),
    # These have no rule until a test gives them one.
    Account("labops"),
    Account("labguest"),
    Account("lab.dmin"),
    # PAM lets none of these in.
    Account("labexpired", expires=1),
    Account("labmustchange", changed=0),
    Account("lablocked", password="!{hash}"),
    Account("labempty", password=""),
    # The account of a packaged master.
    Account("salt", groups=("salt",), password="!"),
    # sshd does not start without it.
    Account("sshd", password="!"),
)
GROUPS = ("labusers", "labwebs", "labdbs", "salt")

USER_IDS = {account.name: FIRST_ID + index for index, account in enumerate(ACCOUNTS)}
GROUP_IDS = {name: FIRST_ID + index for index, name in enumerate(GROUPS)}

# `nullok` is Debian's default, and so is the pause after a wrong password in `lab-slow`.
PAM_SERVICES = {
    "login": "auth required pam_unix.so nullok nodelay\naccount required pam_unix.so\n",
    "lab-slow": "auth optional pam_faildelay.so delay=3000000\n"
    "auth required pam_unix.so nullok\naccount required pam_unix.so\n",
    "other": "auth required pam_deny.so\naccount required pam_deny.so\n",
}


def write_accounts(etc: Path) -> None:
    """Writes passwd, group, shadow and pam.d. No password of the host's is read or copied."""
    password_hash = subprocess.check_output(["openssl", "passwd", "-6", PASSWORD], text=True)
    passwd = _host_entries("passwd", without=USER_IDS)
    group = _host_entries("group", without=GROUP_IDS)
    shadow = ["root:*:20000::::::"]
    for account in ACCOUNTS:
        name, primary = account.name, GROUP_IDS[account.groups[0]]
        password = account.password.format(hash=password_hash.strip())
        passwd.append(f"{name}:x:{USER_IDS[name]}:{primary}::/:/bin/sh")
        shadow.append(f"{name}:{password}:{account.changed}:::::{account.expires or ''}:")
    for name, number in GROUP_IDS.items():
        members = ",".join(account.name for account in ACCOUNTS if name in account.groups[1:])
        group.append(f"{name}:x:{number}:{members}")

    (etc / "pam.d").mkdir(parents=True)
    for name, lines in (("passwd", passwd), ("group", group), ("shadow", shadow)):
        (etc / name).write_text("\n".join(lines) + "\n")
    (etc / "shadow").chmod(0o600)
    for name, rules in PAM_SERVICES.items():
        (etc / "pam.d" / name).write_text(rules)


def _host_entries(database: str, without: dict[str, int]) -> list[str]:
    lines = Path("/etc", database).read_text().splitlines()
    return [line for line in lines if line.partition(":")[0] not in without]
