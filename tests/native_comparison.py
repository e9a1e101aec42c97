"""Makes one call through a server, notes all that it did, and puts the master's files back."""

import re
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from lab.nodes import read_msgpack

JID = re.compile(r"(?<!\d)20\d{18}(?!\d)")
WATCHED_IN_CACHE = ("minions", "grains", "pillar", "mine", "tokens", "file_lists", "proc", "bank")
PROBES = ("saltutil.find_job", "saltutil.find_cached_job", "match.compound")


@dataclass
class Case:
    """`function` is spelled as in events, such as `runner.jobs.active`."""

    function: str
    fields: dict = field(default_factory=dict)
    #: Prepares the lab's files; they are put back afterwards.
    given: Callable | None = None
    #: Patterns of text that differs from call to call.
    varying: tuple = ()
    #: Whether the call changes files, so that two calls that do nothing cannot pass as equal.
    writes: bool = False
    #: Evens out a known difference between two observations.
    adjust: Callable | None = None
    releases: tuple = ("3006", "3007", "3008")

    @property
    def family(self):
        return self.function.split(".")[0]


def watched_files(lab):
    """The mode, owner and content of each file and folder that a function may change."""
    master = lab.master
    tops = [lab.folder / "srv", master.config_dir / "master.d", *master.pki_dir.glob("minions*")]
    tops += [master.cache_dir / name for name in WATCHED_IN_CACHE]
    found = {}
    for path in (path for top in tops for path in (top, *top.rglob("*"))):
        # Salt's temporary files and locks come and go.
        if path.exists() and not path.is_symlink() and not path.name.startswith(("tmp", ".")):
            status = path.stat()
            content = path.read_bytes() if path.is_file() else None
            found[path] = (status.st_mode, status.st_uid, content)
    return found


def put_back(lab, before):
    now = watched_files(lab)
    for path in sorted(now.keys() - before.keys(), reverse=True):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path, (mode, _, content) in sorted(before.items()):
        if now.get(path) != before[path]:
            path.mkdir(exist_ok=True) if content is None else path.write_bytes(content)
            path.chmod(mode & 0o7777)


def observe(lab, listener, client, case, fields):
    """The HTTP answer, and what of the call must be the same through either server."""
    original = watched_files(lab)
    try:
        if case.given:
            case.given(lab)
        before, old_jobs = watched_files(lab), set(lab.master.cache_dir.glob("jobs/*/*"))
        answer, events = call_and_listen(listener, client, case, fields)
        after = watched_files(lab)
    finally:
        put_back(lab, original)
    record = answer.result["data"]
    changed = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
    seen = {
        "answer": record,
        "files": {str(path.relative_to(lab.folder)): after.get(path) for path in changed},
        "events": [event for event in events if is_telling(event, record["jid"])],
        "published": published(events),
        "stored": take_stored_calls(lab, case, old_jobs),
    }
    if case.adjust:
        case.adjust(seen)
    return answer, evened(seen, case.varying)


def call_and_listen(listener, client, case, fields):
    family, function = case.function.split(".", 1)
    envelope = {"full_return": True} if family == "runner" else {}
    end = uuid.uuid4().hex
    with listener.events() as stream:
        answer = client.post("/", [{"client": family, "fun": function, **fields, **envelope}])
        stream.until(f"salt/*/{answer.result['data']['jid']}/ret")
        assert listener.post(f"/hook/{end}", {}).status == 200
        stream.until(f"salt/netapi/hook/{end}")
    return answer, [{"tag": event["tag"], "data": event["data"]} for event in stream.seen]


def is_telling(event, jid):
    return jid in event["tag"] or event["tag"].startswith(("salt/key", "lab/"))


def published(events):
    jobs = [event["data"] for event in events if re.fullmatch(r"salt/job/\d+/new", event["tag"])]
    fields = ("fun", "arg", "tgt", "tgt_type")
    return [{name: job[name] for name in fields} for job in jobs if job["fun"] not in PROBES]


def take_stored_calls(lab, case, old_jobs):
    """Removes the call from the job cache, so that the next listing does not show it."""
    stored = []
    for folder in set(lab.master.cache_dir.glob("jobs/*/*")) - old_jobs:
        load = read_msgpack(folder / ".load.p") if (folder / ".load.p").exists() else {}
        if load.get("fun") == case.function:
            result = read_msgpack(folder / lab.master.settings["id"] / "return.p")
            if case.family == "wheel" and lab.release != "3008":
                # Salt stores an inner call there, made by nobody.
                load["user"] = load["return"]["user"] = result["return"]["user"] = "anyone"
            stored.append({"load": load, "result": result})
            shutil.rmtree(folder)
    return stored


def evened(value, varying):
    """Without what cannot be the same twice: jids, times, tracebacks and usage texts."""
    if isinstance(value, dict):
        if "_stamp" in value:
            value = {**value, "_stamp": re.sub(r"\d", "0", value["_stamp"])}
        return {evened(key, varying): evened(item, varying) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [evened(item, varying) for item in value]
    if isinstance(value, bytes):
        return evened(value.decode("latin-1"), varying)
    if not isinstance(value, str):
        return value
    if value.startswith("\nPassed invalid arguments: "):
        return "\nPassed invalid arguments"
    if value.startswith("Exception occurred in "):
        return value.split(":")[0], value.splitlines()[-1]
    for pattern in varying:
        value = re.sub(pattern, "…", value, flags=re.DOTALL)
    return JID.sub("JID", value)
