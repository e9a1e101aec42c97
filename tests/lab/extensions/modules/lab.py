"""An execution module that every lab minion has."""

import datetime
import time
from pathlib import Path
from typing import Any

__opts__: dict[str, Any]


def mark(name: str) -> str:
    """Leaves proof that this minion ran the job."""
    marks = Path(__opts__["root_dir"], "marks")
    marks.mkdir(exist_ok=True)
    with (marks / name).open("a") as runs:
        runs.write("ran\n")
    return name


def hold(name: str, release: str) -> str:
    """Leaves a mark, then stays busy until the file `release` exists, for two minutes at most.

    A relative path is below the minion's own root, so that each can be let go by itself.
    """
    mark(name)
    deadline = time.monotonic() + 120
    while not Path(__opts__["root_dir"], release).exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    return name


def has_file(path: str) -> bool:
    """Whether the file exists, which is found as for `hold`."""
    return Path(__opts__["root_dir"], path).exists()


def lines(megabytes: int) -> str:
    """Text of this size."""
    return ("x" * 99 + "\n") * (megabytes * 10_000)


def beyond_json() -> dict[str, object]:
    """Values that Salt carries and JSON has no place for."""
    return {
        "bytes": b"a\xff\xfeb",
        "timestamp": datetime.datetime(2026, 1, 2, 3, 4, 5, 678901),
        "nan": float("nan"),
        "infinities": [float("inf"), float("-inf")],
        "number_keys": {1: "one"},
    }
