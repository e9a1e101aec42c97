"""An HTTP client for tests. It holds every answer of the gateway to the rules in `_check`."""

import http.client
import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import urlencode

from lab.accounts import PASSWORD
from lab.environment import LOOPBACK
from lab.leaks import note_tokens
from lab.streams import ServerSentEvents, WebSocketEvents, strict_json

Headers = Mapping[str, str]


@dataclass(frozen=True)
class Answer:
    status: int
    headers: http.client.HTTPMessage = field(repr=False)
    body: bytes

    @property
    def json(self) -> Any:
        return strict_json(self.body)

    @property
    def result(self) -> Any:
        """The result of a request's only command, which must have been answered with 200."""
        assert self.status == 200, self
        (result,) = self.json["return"]
        return result

    def error(self, status: int) -> str:
        """The cause of an error, which must have this status."""
        assert self.status == status, self
        return str(self.json["return"])


@dataclass(frozen=True)
class Client:
    address: str
    port: int
    trust: ssl.SSLContext | None = None
    #: False for salt-api, which does not keep the gateway's rules.
    strict: bool = True
    token: str | None = None
    seconds: float = 60
    #: The loopback address to come from.
    source: str = LOOPBACK

    @property
    def url(self) -> str:
        return f"{'https' if self.trust else 'http'}://{self.address}:{self.port}"

    def connect(self) -> http.client.HTTPConnection:
        source = (self.source, 0)
        if self.trust:
            return http.client.HTTPSConnection(
                self.address,
                self.port,
                timeout=self.seconds,
                source_address=source,
                context=self.trust,
            )
        return http.client.HTTPConnection(self.address, self.port, self.seconds, source)

    def request(
        self, method: str, path: str, body: bytes | None = None, headers: Headers | None = None
    ) -> Answer:
        connection = self.connect()
        try:
            connection.request(method, path, body, self._with_token(headers))
            response = connection.getresponse()
            answer = Answer(response.status, response.headers, response.read())
        finally:
            connection.close()
        note_tokens(answer.body)
        if self.strict and method != "HEAD":
            _check(path, answer)
        return answer

    def get(self, path: str, headers: Headers | None = None) -> Answer:
        return self.request("GET", path, headers=headers)

    def post(self, path: str, value: object = None, headers: Headers | None = None) -> Answer:
        body = None if value is None else json.dumps(value).encode()
        return self.request(
            "POST", path, body, {"Content-Type": "application/json", **(headers or {})}
        )

    def post_form(self, path: str, fields: Mapping[str, object]) -> Answer:
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return self.request("POST", path, urlencode(fields, doseq=True).encode(), headers)

    def try_login(self, user: str, password: str = PASSWORD, eauth: str = "pam") -> Answer:
        return self.post("/login", {"username": user, "password": password, "eauth": eauth})

    def login(self, user: str, password: str = PASSWORD, eauth: str = "pam") -> Self:
        return self.using(self.try_login(user, password, eauth).result["token"])

    def using(self, token: str | None) -> Self:
        return replace(self, token=token)

    def call(self, client: str, fun: object, **fields: object) -> Answer:
        return self.post("/", [{"client": client, "fun": fun, **fields}])

    def local(self, tgt: object, fun: object, *arg: object, **fields: object) -> Answer:
        return self.call("local", fun, **{"tgt": tgt, "arg": arg, **fields})

    def local_async(self, tgt: object, fun: object, *arg: object, **fields: object) -> Answer:
        return self.call("local_async", fun, **{"tgt": tgt, "arg": arg, **fields})

    def runner(self, fun: str, /, **fields: object) -> Answer:
        return self.call("runner", fun, **fields)

    def wheel(self, fun: str, **fields: object) -> Answer:
        return self.call("wheel", fun, **fields)

    def events(self, path: str = "/events", headers: Headers | None = None) -> ServerSentEvents:
        connection = self.connect()
        connection.request("GET", path, headers=self._with_token(headers))
        return ServerSentEvents(connection)

    def websocket(self, path: str = "/ws", headers: Headers | None = None) -> WebSocketEvents:
        url = self.url.replace("http", "ws", 1) + path
        return WebSocketEvents(url, self._with_token(headers), self.trust)

    def _with_token(self, headers: Headers | None) -> dict[str, str]:
        return {**({"X-Auth-Token": self.token} if self.token else {}), **(headers or {})}


def _check(path: str, answer: Answer) -> None:
    kind = answer.headers.get_content_type()
    assert answer.status != 500, answer
    assert "X-Salt-Version" not in answer.headers, "it makes pepper send arguments differently"
    if kind.endswith("json"):
        strict_json(answer.body)
    is_own_api = "/api/v1/" in f"{path}/"
    if answer.status < 400 or (kind == "application/x-yaml" and not is_own_api):
        return
    assert kind.endswith("json"), f"an error as {kind}: {answer}"
    assert answer.json["status"] == answer.status, answer
    if is_own_api:
        assert kind == "application/problem+json", answer
        assert all(answer.json[field] for field in ("type", "title", "code", "detail")), answer
        assert PASSWORD not in answer.json["detail"], answer
    else:
        assert isinstance(answer.json["return"], str), answer
        assert answer.json["return"], f"an error without its cause: {answer}"
        assert PASSWORD not in answer.json["return"], answer
