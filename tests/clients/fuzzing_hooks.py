"""Schemathesis loads this. It steers generated requests to real jobs, and keeps them short."""

import gc
import json
import os
import zlib

import requests
import schemathesis

URL, TOKEN = os.environ["SALTGATE"], os.environ["SALTGATE_TOKEN"]
LOGIN = json.loads(os.environ["SALTGATE_LOGIN"])
LOGOUTS = {"DELETE /api/v1/session", "POST /logout"}
LONGEST_WAIT = 0.05

# Schemathesis holds many objects, and Python would go through them again and again.
gc.set_threshold(100_000)


@schemathesis.auth(refresh_interval=None)
class Bearer:
    def get(self, case, context):
        """A logout gets a session of its own, or all that follows would be a 401."""
        if case.operation.label not in LOGOUTS:
            return TOKEN
        return requests.post(f"{URL}/api/v1/session", json=LOGIN, timeout=60).json()["token"]

    def set(self, case, token, context):
        case.headers["Authorization"] = f"Bearer {token}"


def is_stream(operation):
    answers = operation.definition.raw["responses"]
    return "text/event-stream" in answers.get("200", {}).get("content", {})


@schemathesis.hook
def before_load_schema(context, document):
    """Leaves out the streams that nothing can end."""
    for operations in document["paths"].values():
        for method, operation in list(operations.items()):
            streams = "text/event-stream" in operation["responses"].get("200", {}).get(
                "content", {}
            )
            if streams and all(each["name"] != "jid" for each in operation.get("parameters", [])):
                del operations[method]


@schemathesis.hook
def before_call(context, case, kwargs):
    if is_stream(case.operation) and not (case.query or {}).get("jid"):
        case.query = {**(case.query or {}), "jid": os.environ["SALTGATE_JID"]}
    for fields in (case.query, *(case.body if isinstance(case.body, list) else [case.body])):
        if isinstance(fields, dict):
            shorten_wait(fields)
            aim(fields)


def shorten_wait(fields):
    try:
        if LONGEST_WAIT < float(fields["wait_seconds"]) <= 300:
            fields["wait_seconds"] = LONGEST_WAIT
    except (KeyError, TypeError, ValueError, OverflowError):
        pass


def aim(fields):
    """Chance would never name a function that the user may run, so some requests are given one."""
    if zlib.crc32(repr(fields).encode()) % 3:
        return
    real = {"function": "test.arg", "target": "web1", "fun": "test.arg", "tgt": "web1"}
    for name, value in real.items():
        if isinstance(fields.get(name), str) and fields[name]:
            fields[name] = value


@schemathesis.hook
def after_call(context, case, response):
    with open("answers", "a") as answers:
        print(case.operation.label, response.status_code, file=answers)
