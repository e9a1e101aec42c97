"""A relay that can lose one message, as a network or a stalled master does."""

import re
import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from lab.environment import LOOPBACK


class Relay:
    """Passes all on to `port`, until either side first sends `bait`: that message never arrives."""

    def __init__(self, port: int, bait: bytes) -> None:
        self.has_swallowed = threading.Event()
        self._bait = bait
        self._upstream = port
        self._sockets = ExitStack()
        self._listener = self._own(self._listen())

    @property
    def port(self) -> int:
        return int(self._listener.getsockname()[1])

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._sockets.close()

    def _listen(self) -> socket.socket:
        return socket.create_server((LOOPBACK, 0))

    def _connect(self) -> socket.socket:
        return socket.create_connection((LOOPBACK, self._upstream))

    def _swallow(self, data: bytes, sink: socket.socket) -> None:
        self.has_swallowed.set()

    def _own(self, opened: socket.socket) -> socket.socket:
        self._sockets.enter_context(opened)
        self._sockets.callback(_shut, opened)
        return opened

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._own(self._listener.accept()[0])
                server = self._own(self._connect())
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self._bait in data and not self.has_swallowed.is_set():
                    self._swallow(data, sink)
                else:
                    sink.sendall(data)
        _shut(sink)


class HangUpRelay(Relay):
    """Closes the connection in place of that message."""

    def _swallow(self, data: bytes, sink: socket.socket) -> None:
        self.has_swallowed.set()
        _shut(sink)


class ReplyRelay(Relay):
    """Passes on the publish that holds `bait`, and loses the master's reply to it."""

    _is_published = False

    def _swallow(self, data: bytes, sink: socket.socket) -> None:
        if self._is_published:
            super()._swallow(data, sink)
            return
        # The reply shares nothing with its request but the jid.
        (self._bait,) = re.findall(rb"jid.(\d{20})", data)
        self._is_published = True
        sink.sendall(data)


class BusRelay(Relay):
    """Offers a master's bus in `folder`, and hangs up in the first event that holds `bait`."""

    def __init__(self, sock_dir: Path, folder: Path, bait: bytes) -> None:
        self._real, self._own_end = (place / "master_event_pub.ipc" for place in (sock_dir, folder))
        folder.mkdir()
        (folder / "master_event_pull.ipc").symlink_to(sock_dir / "master_event_pull.ipc")
        super().__init__(0, bait)

    def _listen(self) -> socket.socket:
        return socket.create_server(str(self._own_end), family=socket.AF_UNIX)

    def _connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self._real))
        return connection

    def _swallow(self, data: bytes, sink: socket.socket) -> None:
        self.has_swallowed.set()
        sink.sendall(data.partition(self._bait)[0])
        _shut(sink)


def _shut(opened: socket.socket) -> None:
    with suppress(OSError):
        opened.shutdown(socket.SHUT_RDWR)
