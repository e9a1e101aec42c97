"""The event stream as a subscriber sees it, over server-sent events or a WebSocket."""

import http.client
import json
import socket
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from fnmatch import fnmatchcase
from typing import Any, NoReturn, Self

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

Event = dict[str, Any]


def strict_json(text: str | bytes) -> Any:
    """Python's parser, without its tolerance of NaN, infinities and repeated keys."""

    def refuse(constant: str) -> NoReturn:
        raise AssertionError(f"{constant} is not JSON")

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        assert len(dict(pairs)) == len(pairs), f"a key is repeated in {pairs}"
        return dict(pairs)

    decoded = text.decode() if isinstance(text, bytes) else text
    return json.loads(decoded, parse_constant=refuse, object_pairs_hook=unique)


class EventStream(ABC):
    """Reads only when asked to. `seen` has all that it has read."""

    _socket: socket.socket

    def __init__(self) -> None:
        self.seen: list[Event] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def until(self, tag: str, seconds: float = 30) -> Event:
        """The first event whose tag matches the glob, whether it has been read already or not."""
        deadline = time.monotonic() + seconds
        for event in self.seen:
            if fnmatchcase(event["tag"], tag):
                return event
        while arrived := self._next(deadline, f"the event {tag}"):
            if fnmatchcase(arrived["tag"], tag):
                return arrived
        raise AssertionError(f"the stream ended before {tag}, after {self.tags[-20:]}")

    def until_end(self, seconds: float = 30) -> None:
        """Returns when the server has ended the stream."""
        deadline = time.monotonic() + seconds
        while self._next(deadline, "the end of the stream"):
            pass

    def cut(self) -> None:
        """Breaks the connection without a goodbye, and drops what has not been read."""
        self._socket.shutdown(socket.SHUT_RDWR)
        self._cleanup.close()

    @property
    def tags(self) -> list[str]:
        return [event["tag"] for event in self.seen]

    def _next(self, deadline: float, awaited: str) -> Event | None:
        try:
            event = self._read(deadline)
        except TimeoutError:
            raise AssertionError(f"waited in vain for {awaited}, after {self.tags[-20:]}") from None
        if event:
            self.seen.append(event)
        return event

    @abstractmethod
    def _read(self, deadline: float) -> Event | None:
        """The next event, or `None` at the end of the stream."""


class ServerSentEvents(EventStream):
    def __init__(self, connection: http.client.HTTPConnection) -> None:
        super().__init__()
        self._socket = connection.sock
        self._cleanup.callback(connection.close)
        self.response = self._cleanup.enter_context(connection.getresponse())
        assert self.response.status == 200, (self.response.status, self.response.read())
        assert self.response.headers.get_content_type() == "text/event-stream"
        #: Every line so far, as it was sent.
        self.lines: list[str] = []

    def _read(self, deadline: float) -> Event | None:
        while not self.response.isclosed():
            self._socket.settimeout(_time_left(deadline))
            if not (line := self.response.readline().decode()):
                break
            self.lines.append(line)
            if line.startswith("data: "):
                return dict(strict_json(line.removeprefix("data: ")))
        return None


class WebSocketEvents(EventStream):
    READY = "websocket client ready"
    ACKNOWLEDGEMENT = "server received message"

    def __init__(self, url: str, headers: Mapping[str, str], trust: ssl.SSLContext | None) -> None:
        super().__init__()
        self.socket = self._cleanup.enter_context(
            connect(
                url,
                additional_headers=headers,
                ssl=trust,
                proxy=None,
                compression=None,
                ping_interval=None,
                close_timeout=1,
                max_size=None,
            )
        )
        self._socket = self.socket.socket
        #: Every message so far, as it was sent.
        self.messages: list[str | bytes] = []

    def subscribe(self) -> Self:
        """Asks for events as a client of `/ws` does, and waits until the server has heard it."""
        self.socket.send(self.READY)
        while (message := self.socket.recv(30)) != self.ACKNOWLEDGEMENT:
            self.seen.append(self._parse(message))
        return self

    def _read(self, deadline: float) -> Event | None:
        try:
            while (message := self.socket.recv(_time_left(deadline))) == self.ACKNOWLEDGEMENT:
                pass
        except ConnectionClosed:
            return None
        return self._parse(message)

    def _parse(self, message: str | bytes) -> Event:
        assert isinstance(message, str), "events are text messages"
        self.messages.append(message)
        return dict(strict_json(message.removeprefix("data: ")))


def _time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left
