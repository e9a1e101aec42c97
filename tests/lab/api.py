"""A client of `/api/v1`. Methods give the JSON of a success, and raise `Problem` for an error."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self
from urllib.parse import quote, urlencode

from lab.accounts import PASSWORD
from lab.client import Answer, Client, Headers
from lab.streams import ServerSentEvents, WebSocketEvents

Json = dict[str, Any]


class Problem(Exception):
    """An error answer. `Client` has checked that it is an RFC 9457 document."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer
        self.status = answer.status
        self.code: str = answer.json["code"]
        self.detail: str = answer.json["detail"]
        super().__init__(f"{self.status} {self.code}: {self.detail}")


@dataclass(frozen=True)
class Api:
    client: Client
    prefix: str = "/api/v1"

    def path(self, route: str, **query: object) -> str:
        """A list in the query repeats its name, and `None` leaves it out."""
        given = {name: value for name, value in query.items() if value is not None}
        return self.prefix + route + (f"?{urlencode(given, doseq=True)}" if given else "")

    def send(
        self, method: str, route: str, body: object = None, headers: Headers | None = None
    ) -> Answer:
        """The whole answer, for its status and headers."""
        sent = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **(headers or {})}
        answer = self.client.request(method, self.path(route), sent, headers)
        if answer.status >= 400:
            raise Problem(answer)
        return answer

    def get(self, route: str, **query: object) -> Json:
        return dict(self.send("GET", self.path(route, **query).removeprefix(self.prefix)).json)

    def post(self, route: str, body: object = None, key: str | None = None) -> Json:
        return dict(self.send("POST", route, body, {"Idempotency-Key": key} if key else {}).json)

    def delete(self, route: str) -> None:
        assert self.send("DELETE", route).status == 204

    def pages(self, route: str, **query: object) -> Iterator[Json]:
        yield (page := self.get(route, **query))
        while page["next_cursor"]:
            yield (page := self.get(route, **query, cursor=page["next_cursor"]))

    def items(self, route: str, **query: object) -> list[Json]:
        """A list, through all its pages."""
        return [item for page in self.pages(route, **query) for item in page["items"]]

    def login(self, user: str, password: str = PASSWORD) -> Self:
        token = self.post("/session", {"username": user, "password": password})["token"]
        return replace(self, client=self.client.using(token))

    def start(
        self,
        target: object,
        function: str,
        *args: object,
        key: str | None = None,
        **fields: object,
    ) -> Json:
        """Starts a minion job, with `key` as its `Idempotency-Key`."""
        body = {"target": target, "function": function, "args": args, **fields}
        return self.post("/jobs", body, key)

    def run(self, target: object, function: str, *args: object, **fields: Any) -> Json:
        """A minion job, once it is done."""
        return _done(self.start(target, function, *args, wait_seconds=50, **fields))

    def call(self, kind: str, function: str, *args: object, **kwargs: object) -> Json:
        """A runner or wheel job, once it is done."""
        body = {"kind": kind, "function": function, "args": args, "kwargs": kwargs}
        return _done(self.post("/jobs", {**body, "wait_seconds": 50}))

    def job(self, jid: str, **query: object) -> Json:
        return self.get(f"/jobs/{jid}", **query)

    def finished(self, jid: str) -> Json:
        return _done(self.job(jid, wait_seconds=50))

    def cancel(self, jid: str) -> Json:
        return self.post(f"/jobs/{jid}/cancel")

    def sse(self, after: str | None = None, **query: object) -> ServerSentEvents:
        """Resumes by `Last-Event-ID`, as a browser does."""
        headers = {"Last-Event-ID": after} if after else {}
        return self.client.events(self.path("/events", **query), headers)

    def websocket(self, after: str | None = None, **query: object) -> WebSocketEvents:
        return self.client.websocket(self.path("/events", after=after, **query))


def refusal(function: Any, *args: object, **kwargs: object) -> Problem:
    """The problem that this call must end in."""
    try:
        answer = function(*args, **kwargs)
    except Problem as problem:
        return problem
    raise AssertionError(f"it was not refused: {answer}")


def results(job: Mapping[str, Any], field: str = "outcome") -> Json:
    """One field of each result, by minion."""
    return {result["minion"]: result[field] for result in job["results"]}


def segment(text: str) -> str:
    """Any text as one part of a path."""
    return quote(text, safe="")


def _done(job: Json) -> Json:
    assert job["state"] == "done", job
    return job
