#!/usr/bin/env python3
"""Stands in for Salt's Python in the pool's tests, to fail on request.

A word anywhere in a request picks the behaviour. The "config file" is a folder, in which it
leaves signs for the test.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(sys.argv[-2])


def pack(value: object) -> bytes:
    if isinstance(value, bool):
        return b"\xc3" if value else b"\xc2"
    if isinstance(value, int):
        return b"\xcf" + value.to_bytes(8, "big")
    if isinstance(value, str):
        return b"\xda" + len(value.encode()).to_bytes(2, "big") + value.encode()
    if isinstance(value, list):
        return bytes([0x90 + len(value)]) + b"".join(map(pack, value))
    if isinstance(value, dict):
        return bytes([0x80 + len(value)]) + b"".join(pack(k) + pack(v) for k, v in value.items())
    raise TypeError(value)


def send(body: bytes) -> None:
    os.write(1, len(body).to_bytes(4, "big") + body)


def sign(name: str, number: int) -> None:
    with (FOLDER / name).open("a") as file:
        print(number, file=file)


def listing() -> dict[str, object]:
    """Each line of the file `runners` is a name and its parameters."""
    sign("listings", os.getpid())
    source = FOLDER / "runners"
    runners = {
        name: {"params": params, "required": 0, "varargs": False, "keywords": False}
        for name, *params in map(str.split, source.read_text().splitlines())
    }
    return {"runners": runners, "stamps": {str(source): source.stat().st_mtime_ns}}


def answer(request: bytes) -> bytes:
    if b"signatures" in request:
        return pack({"value": listing(), "last": False})
    if b"do.raise" in request:
        return pack({"error": "KeyError: 'x'", "last": False})
    if b"do.babble" in request:
        return b"\x82"
    if b"do.escape" in request:
        sign("children", subprocess.Popen(["sleep", "60"], start_new_session=True).pid)
        os._exit(3)
    if b"do.exit" in request:
        os._exit(3)
    if b"do.die" in request:
        os.kill(os.getpid(), signal.SIGKILL)
    if b"do.hang" in request:
        sign("children", subprocess.Popen(["sleep", "60"]).pid)
        time.sleep(60)
    return pack({"value": os.getpid(), "last": b"do.retire" in request})


os.setsid()
if (FOLDER / "broken").exists():
    sys.exit("noise\n" * 50_000 + "No module named 'salt'")
send(pack({"value": True, "last": False}))
while size := int.from_bytes(sys.stdin.buffer.read(4), "big"):
    sign("calls", os.getpid())
    send(answer(sys.stdin.buffer.read(size)))
