"""An event bus for one gateway, faster than Salt's. Its other requests go to the real master."""

import select
import socket
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import msgpack


def pack(data: Mapping[str, object], packed_return: bytes | None = None) -> bytes:
    """A map as msgpack. A `return` that is msgpack already goes in as it is."""
    if packed_return is None:
        return bytes(msgpack.packb(data))
    return bytes(msgpack.packb({**data, "return": None})[:-1] + packed_return)


def frame(tag: str, data: Mapping[str, object], packed_return: bytes | None = None) -> bytes:
    stamped = {**data, "_stamp": datetime.now(UTC).replace(tzinfo=None).isoformat()}
    body = tag.encode() + b"\n\n" + pack(stamped, packed_return)
    message = msgpack.packb({"head": {}, "body": body})
    return bytes(len(message).to_bytes(4, "big") + message)


class StandInBus:
    """The gateway may be restarted: events go to whoever connected last."""

    def __init__(self, root_dir: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=root_dir))
        #: For the gateway.
        self.settings = {"sock_dir": f"/{self._folder.name}"}
        self._readers = self._listen("master_event_pub.ipc")
        self._writers = self._listen("master_event_pull.ipc")
        self._reader = socket.socket(socket.AF_UNIX)
        self._sending = threading.Lock()
        self._closing, self._closed = socket.socketpair()
        self._thread = threading.Thread(target=self._relay, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()
        self._thread.join()

    def send(self, frames: bytes) -> None:
        """Waits while the gateway does not read."""
        with self._sending:
            self._reader.sendall(frames)

    def _listen(self, name: str) -> socket.socket:
        return socket.create_server(str(self._folder / name), family=socket.AF_UNIX)

    def _relay(self) -> None:
        """The gateway joins only when it hears its own greeting."""
        sockets = [self._closed, self._readers, self._writers]
        while (ready := _first_readable(sockets)) is not self._closed:
            if ready is self._readers:
                self._reader.close()
                self._reader = ready.accept()[0]
                self._reader.settimeout(120)
                continue
            if ready is self._writers:
                sockets.append(ready.accept()[0])
                continue
            with suppress(OSError):
                if data := ready.recv(1 << 16):
                    self.send(data)
                    continue
            sockets.remove(ready)
            ready.close()
        for opened in (*sockets, self._reader):
            opened.close()


def _first_readable(sockets: list[socket.socket]) -> socket.socket:
    # Not `select`, which fails with a descriptor past 1,023.
    waiting = select.poll()
    for opened in sockets:
        waiting.register(opened, select.POLLIN)
    ready = dict(waiting.poll())
    return next(opened for opened in sockets if opened.fileno() in ready)
