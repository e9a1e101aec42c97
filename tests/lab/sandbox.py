"""A folder with mount and PID namespaces of its own, in which all of a lab's programs run.

The mount namespace has the lab's accounts and PAM services in /etc. The PID namespace is what
cleans up: its first process waits on a pipe from us, so however we end, it exits and the kernel
kills the rest.
"""

import os
import stat
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import psutil

from lab.accounts import ACCOUNTS, GROUP_IDS, write_accounts
from lab.environment import PYTHON_LDAP
from lab.waiting import LabError

Command = Sequence[str | Path]

# Runs outside the namespaces and outlives them, so the folder goes even if we are killed.
KEEPER = 'folder=$1; shift; "$@"; [ -n "$SALTGATE_KEEP_LABS" ] || rm -rf "$folder"'
# A shell reaps orphans while it waits for a command, as a first process has to.
FIRST_PROCESS = "echo started; cat; exit"


class Sandbox:
    def __init__(self, programs: Path) -> None:
        # Not under TMPDIR, which may be long: the path of a Unix socket has at most 107 bytes.
        self.folder = Path(tempfile.mkdtemp(prefix="saltgate-", dir="/tmp"))
        self.is_root = os.geteuid() == 0
        self.environment = {
            "PATH": f"{programs}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(PYTHON_LDAP),
        }
        unshare = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        if not self.is_root:
            unshare.append("--map-root-user")
        self._keeper = subprocess.Popen(
            ["sh", "-c", KEEPER, "lab", self.folder, *unshare, "sh", "-c", FIRST_PROCESS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        assert self._keeper.stdout
        if (said := self._keeper.stdout.readline().strip()) != "started":
            self.close()
            raise LabError(f"a lab needs root, or a kernel that allows user namespaces: {said}")
        self._namespaces_of = psutil.Process(self._keeper.pid).children()[0].children()[0].pid

        # PostgreSQL and libfaketime leave files there when they are killed.
        self.run(["mount", "-t", "tmpfs", "lab", "/dev/shm"])
        write_accounts(self.folder / "etc")
        for path in (self.folder / "etc").iterdir():
            self.run(["mount", "--bind", path, Path("/etc", path.name)])

    def close(self) -> None:
        self._keeper.communicate(timeout=60)

    def inside(self, command: Command, user: str = "root") -> list[str]:
        """The command line that runs `command` in the sandbox, in a session of its own."""
        enter = ["nsenter", f"--target={self._namespaces_of}", "--mount", "--pid", "--no-fork"]
        if not self.is_root:
            enter += ["--user", "--preserve-credentials"]
        # Only a child enters a PID namespace. nsenter's own fork would freeze along with it.
        enter += ["setsid", "--fork", "--wait"]
        if user != "root":
            group = next(account.groups[0] for account in ACCOUNTS if account.name == user)
            enter += ["setpriv", f"--reuid={user}", f"--regid={group}", "--init-groups"]
        return [*enter, *map(str, command)]

    def run(
        self, command: Command, *, check: bool = True, user: str = "root", seconds: float = 120
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            self.inside(command, user),
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=seconds,
            check=False,
        )
        if check and result.returncode != 0:
            words = " ".join(map(str, command))
            raise LabError(f"`{words}` gave {result.returncode}:\n{result.stdout}{result.stderr}")
        return result

    def let_group_read_shadow(self, group: str) -> None:
        """Without this, pam_unix checks no password for a daemon that is not root."""
        shadow = self.folder / "etc/shadow"
        os.chown(shadow, 0, GROUP_IDS[group])
        shadow.chmod(0o640)

    def share_with_other_users(self, folders: Sequence[Path]) -> None:
        """Lets the lab's accounts reach `folders`, which may lie in a closed home directory.

        In the sandbox, such a directory is replaced by an open one that holds nothing else.
        """
        if not self.is_root:
            raise LabError("only root can run a lab's daemon as another user")
        self.folder.chmod(0o755)
        hidden = {
            folder: (closed[-1], tempfile.mkdtemp(dir=self.folder))
            for folder in folders
            if (closed := [up for up in folder.parents if not up.stat().st_mode & stat.S_IXOTH])
        }
        for folder, (_, aside) in hidden.items():
            self.run(["mount", "--bind", folder, aside])
        for closed_parent in {parent for parent, _ in hidden.values()}:
            self.run(["mount", "-t", "tmpfs", "-o", "mode=755", "lab", closed_parent])
        for folder, (_, aside) in hidden.items():
            self.run(["mount", "-o", "X-mount.mkdir", "--bind", aside, folder])
