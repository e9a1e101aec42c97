"""An event bus for one gateway, faster than Salt's. Its other requests go to the real master."""

import socket
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import msgpack


def frame(tag: str, data: Mapping[str, object]) -> bytes:
    stamped = {**data, "_stamp": datetime.now(UTC).replace(tzinfo=None).isoformat()}
    message = msgpack.packb({"head": {}, "body": tag.encode() + b"\n\n" + msgpack.packb(stamped)})
    return bytes(len(message).to_bytes(4, "big") + message)


class StandInBus:
    def __init__(self, root_dir: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=root_dir))
        #: For the gateway.
        self.settings = {"sock_dir": f"/{self._folder.name}"}
        self._sockets = ExitStack()
        self._readers = self._listen("master_event_pub.ipc")
        self._writers = self._listen("master_event_pull.ipc")

    def __enter__(self) -> Self:
        threading.Thread(target=self._relay, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._sockets.close()

    def send(self, frames: bytes) -> None:
        """Waits while the gateway does not read."""
        self._reader.sendall(frames)

    def _listen(self, name: str) -> socket.socket:
        listener = socket.create_server(str(self._folder / name), family=socket.AF_UNIX)
        return self._sockets.enter_context(listener)

    def _relay(self) -> None:
        """The gateway joins only when it hears its own greeting."""
        with suppress(OSError):
            self._reader = self._sockets.enter_context(self._readers.accept()[0])
            self._reader.settimeout(120)
            while True:
                with self._writers.accept()[0] as writer:
                    while data := writer.recv(1 << 16):
                        self.send(data)
