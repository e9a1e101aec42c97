"""Real servers that Salt itself talks to: an LDAP directory and an SSH host."""

import subprocess
from collections.abc import Mapping, Sequence

from lab.accounts import PASSWORD
from lab.daemon import Daemon
from lab.environment import LOOPBACK, SERVERS, is_listening
from lab.sandbox import Command, Sandbox
from lab.settings import Settings
from lab.waiting import LabError

SUFFIX = "dc=lab,dc=test"


class Peer(Daemon):
    def __init__(self, sandbox: Sandbox, name: str, arguments: Command, port: int) -> None:
        if not (SERVERS / "installed").exists():
            raise LabError(f"{name} is not in {SERVERS}; scripts/test puts it there")
        super().__init__(sandbox, name, [SERVERS / "usr/sbin" / name, *arguments])
        self.environment["LD_LIBRARY_PATH"] = ":".join(map(str, SERVERS.glob("usr/lib/*-linux-*")))
        self.port = port

    def is_ready(self) -> bool:
        return is_listening(LOOPBACK, self.port)


class Slapd(Peer):
    """A directory with these users, each in the groups given and with the lab's password."""

    def __init__(self, sandbox: Sandbox, port: int, users: Mapping[str, Sequence[str]]) -> None:
        folder = sandbox.folder / "slapd"
        config, entries = folder / "slapd.conf", folder / "entries.ldif"
        listen = ["-h", f"ldap://{LOOPBACK}:{port}", "-d", "stats"]
        super().__init__(sandbox, "slapd", ["-f", str(config), *listen], port)
        (folder / "data").mkdir(parents=True)
        schemas = [SERVERS / f"etc/ldap/schema/{name}.schema" for name in ("core", "cosine", "nis")]
        config.write_text(
            "".join(f'include "{schema}"\n' for schema in schemas)
            + f'database ldif\nsuffix "{SUFFIX}"\ndirectory "{folder}/data"\n'
        )
        entries.write_text(_entries(users))
        add = [self.command[0], "-T", "add", "-f", config, "-l", entries]
        subprocess.run(add, env=self.environment, check=True)

    @property
    def master_settings(self) -> Settings:
        """What makes a master's `ldap` back end ask this directory."""
        return {
            "auth.ldap.server": LOOPBACK,
            "auth.ldap.port": self.port,
            "auth.ldap.basedn": SUFFIX,
            "auth.ldap.binddn": f"uid={{{{ username }}}},{SUFFIX}",
            "auth.ldap.groupou": "Groups",
        }


class Sshd(Peer):
    """Lets root in with `key`, into the sandbox. Only root can run it."""

    def __init__(self, sandbox: Sandbox, port: int) -> None:
        folder = sandbox.folder / "sshd"
        super().__init__(sandbox, "sshd", ["-D", "-e", "-f", folder / "config"], port)
        folder.mkdir()
        self.key = folder / "client_key"
        for key in (self.key, folder / "host_key"):
            sandbox.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
        settings = {
            "ListenAddress": f"{LOOPBACK}:{port}",
            "HostKey": folder / "host_key",
            "AuthorizedKeysFile": f"{self.key}.pub",
            "PasswordAuthentication": "no",
            "StrictModes": "no",
            "PidFile": "none",
            "SetEnv": f"PATH={sandbox.environment['PATH']} HOME={folder}",
            "Subsystem": "sftp internal-sftp",
        }
        # Since 9.8 sshd starts helpers, by paths that are built in.
        for helper in SERVERS.glob("usr/lib/openssh/sshd-*"):
            settings[f"Sshd{helper.name.removeprefix('sshd-').title()}Path"] = helper
        (folder / "config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
        # sshd insists on /run/sshd, which must not be left on the host.
        sandbox.run(["mount", "-t", "tmpfs", "-o", "mode=755", "lab", "/run"])
        sandbox.run(["mkdir", "/run/sshd"])
        self._thin_dir = folder / "thin"

    @property
    def roster_entry(self) -> Settings:
        """This host, for a salt-ssh roster. Several ids may share it."""
        return {
            "host": LOOPBACK,
            "port": self.port,
            "user": "root",
            "priv": self.key,
            "thin_dir": self._thin_dir,
            "ssh_options": ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"],
        }


def _entries(users: Mapping[str, Sequence[str]]) -> str:
    entries = [
        f"dn: {SUFFIX}\nobjectClass: domain\ndc: lab\n",
        f"dn: ou=Groups,{SUFFIX}\nobjectClass: organizationalUnit\nou: Groups\n",
    ]
    for user in users:
        entries.append(
            f"dn: uid={user},{SUFFIX}\nobjectClass: account\nobjectClass: simpleSecurityObject\n"
            f"uid: {user}\nuserPassword: {PASSWORD}\n"
        )
    for number, group in enumerate(sorted({group for its in users.values() for group in its})):
        members = "".join(f"memberUid: {user}\n" for user, its in users.items() if group in its)
        entries.append(
            f"dn: cn={group},ou=Groups,{SUFFIX}\nobjectClass: posixGroup\n"
            f"cn: {group}\ngidNumber: {5000 + number}\n{members}"
        )
    return "\n".join(entries)
