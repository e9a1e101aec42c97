"""A TCP relay that can lose one request, as a network or a stalled master does."""

import socket
import threading
from contextlib import ExitStack, suppress
from typing import Self

from lab.environment import LOOPBACK


class Relay:
    """Passes all on to `port`, until a client first sends `bait`: that request never arrives."""

    def __init__(self, port: int, bait: bytes) -> None:
        self.has_swallowed = threading.Event()
        self._bait = bait
        self._upstream = (LOOPBACK, port)
        self._sockets = ExitStack()
        self._listener = self._own(socket.create_server((LOOPBACK, 0)))
        self.port: int = self._listener.getsockname()[1]

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._sockets.close()

    def _own(self, opened: socket.socket) -> socket.socket:
        self._sockets.enter_context(opened)
        self._sockets.callback(_shut, opened)
        return opened

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._own(self._listener.accept()[0])
                server = self._own(socket.create_connection(self._upstream))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self._bait in data and not self.has_swallowed.is_set():
                    self.has_swallowed.set()
                else:
                    sink.sendall(data)
        _shut(sink)


def _shut(opened: socket.socket) -> None:
    with suppress(OSError):
        opened.shutdown(socket.SHUT_RDWR)
