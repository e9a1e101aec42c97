"""A cgroup that caps one program's memory, below ours so that our own limits still hold."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
JOIN = 'echo 0 >"$0" && exec "$@"'


@contextmanager
def memory_cap(megabytes: int) -> Iterator[list[str]]:
    """What to put before a command to cap it. Nothing, where this host gives us no such cgroup."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    ours = {line.split(":", 2)[1]: line.split(":", 2)[2].lstrip("/") for line in lines}
    limit = str(megabytes * 1_000_000)
    if "memory" in ours:
        parent = CGROUPS / "memory" / ours["memory"]
        cap, swap, no_swap = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", limit
    else:
        parent = CGROUPS / ours.get("", "")
        cap, swap, no_swap = "memory.max", "memory.swap.max", "0"
    group, prefix = parent / f"saltgate-bench-{os.getpid()}", []
    with ExitStack() as cleanup:
        with suppress(OSError):
            group.mkdir()
            cleanup.callback(group.rmdir)
            if (group / cap).exists():
                (group / cap).write_text(limit)
                if (group / swap).exists():
                    (group / swap).write_text(no_swap)
                prefix = ["sh", "-c", JOIN, str(group / "cgroup.procs")]
        yield prefix
