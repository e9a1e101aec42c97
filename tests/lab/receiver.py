"""A destination for notifications on loopback. The Standard Webhooks library verifies them."""

import base64
import json
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from standardwebhooks import Webhook

from lab.settings import Settings
from lab.waiting import wait_until

# `lab.leaks` looks for both.
SECRET = "whsec_" + base64.b64encode(b"the lab signs with this!").decode()
PATH = "/hooks/lab-url-secret"

Message = dict[str, Any]


@dataclass(frozen=True)
class Request:
    path: str
    #: The names are in lower case.
    headers: dict[str, str]
    body: bytes
    #: What it was answered, or `None` if it was left waiting.
    status: int | None

    def verified(self) -> Message:
        Webhook(SECRET).verify(self.body, self.headers)
        message: Message = json.loads(self.body)
        return message


class Receiver:
    """Give a gateway `{"saltgate": {"notify": {"ops": receiver.settings()}}}`."""

    def __init__(self, tls: tuple[Path, Path] | None = None) -> None:
        """`tls` is a certificate and its key."""
        #: The answer to the next requests. `None` leaves them waiting.
        self.status: int | None = 200
        self.requests: list[Request] = []
        self._closed = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                receiver._answer(self)

            def do_GET(self) -> None:
                receiver._answer(self)

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}{PATH}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def settings(self, **changes: object) -> Settings:
        return {"url": self.url, "secret": SECRET, **changes}

    def messages(self, kind: str | None = None) -> list[Message]:
        """Those that were taken, in their order. A wrong signature raises an error."""
        taken = [request.verified() for request in list(self.requests) if request.status == 200]
        return [message for message in taken if kind in (None, message.get("type"))]

    def ids(self, kind: str) -> list[str]:
        """The minions, jobs or rollouts that the messages of this kind name, with any repeats."""
        return [item["id"] for one in self.messages(kind) for item in one["data"]["items"]]

    def wait_for(self, kind: str, subject: str) -> Message:
        """The last message of this kind that names this minion, job or rollout."""

        def naming() -> list[Message]:
            return [
                message
                for message in self.messages(kind)
                if any(item["id"] == subject for item in message["data"]["items"])
            ]

        return wait_until(naming, f"{kind} for {subject}")[-1]

    def _answer(self, handler: BaseHTTPRequestHandler) -> None:
        status = self.status
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in handler.headers.items()}
        self.requests.append(Request(handler.path, headers, body, status))
        if status is None:
            self._closed.wait()
            return
        with suppress(ConnectionError):
            handler.send_response(status)
            handler.send_header("Location", "/elsewhere")
            handler.send_header("Content-Length", "0")
            handler.end_headers()
