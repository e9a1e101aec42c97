"""What a runner in a worker starts: minion jobs, salt-ssh runs, and further runner and wheel calls.

Each is noted in the runner's lock file before it starts, so that a cancel finds them all.
So is each state of an orchestration, and which of them started what. `src/salt/files/call_locks.rs`
describes that file. Forked steps inherit it, and with it the lock.
"""

import contextlib
import contextvars
import fcntl
import functools
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import salt.client
import salt.client.mixins
import salt.client.ssh.client
import salt.loader.lazy
import salt.runner
import salt.state
import salt.utils.jid
import salt.wheel

Map = dict[str, Any]

ENDED = b"ended"
WRONG_ARGUMENTS = "\nPassed invalid arguments"
#: Past this size of the lock file, no further such line is written. The rest is for a cancel.
ROOM = {"step": 4 << 20, "child": 12 << 20}
LONGEST_NAME = 200


@dataclass(frozen=True)
class Call:
    jid: str
    user: str
    folder: str
    #: The open lock file, unless the gateway could make none.
    lock: int | None

    def note(self, line: str) -> None:
        """Written before the check, so that the gateway either reads it or has stopped it."""
        if self.lock is not None:
            data = f"{line}\n".encode()
            if os.write(self.lock, data) < len(data):
                raise OSError("the call's lock file takes no more")
            self.check()

    def note_return(self, record: Map) -> None:
        """For a gateway that is away, on a master that stores no results."""
        value = record.get("return")
        # Salt calls a function with the wrong arguments a success.
        is_usage = isinstance(value, str) and value.startswith(WRONG_ARGUMENTS)
        failed = record.get("success") is False or record.get("retcode") or is_usage
        line = f"returned {self.jid} {'false' if failed else 'true'}\n"
        if self.lock is not None:
            with contextlib.suppress(OSError):
                os.write(self.lock, line.encode())

    def describe(self, word: str, fields: Map) -> None:
        """For the gateway to show. The call goes on whether or not this can be written."""
        with contextlib.suppress(OSError):
            if self.lock is not None and os.fstat(self.lock).st_size < ROOM[word]:
                os.write(self.lock, f"{word} {json.dumps(fields)}\n".encode())

    def describe_child(self, jid: str, runner: str | None = None) -> None:
        parent, step = place.get() or (self.jid, None)
        self.describe("child", {"jid": str(jid), "parent": parent, "step": step, "runner": runner})

    def check(self) -> None:
        if self.lock is not None and ENDED in os.pread(self.lock, 1 << 24, 0).splitlines():
            raise SystemExit(f"job {self.jid} has been ended")


current: Call | None = None
#: The jid of the innermost call, and the key of its step. Threads and forks have their own.
place: contextvars.ContextVar[tuple[str, str | None] | None] = contextvars.ContextVar(
    "place", default=None
)


@contextlib.contextmanager
def placed(jid: str, step: str | None) -> Iterator[None]:
    token = place.set((jid, step))
    try:
        yield
    finally:
        place.reset(token)


@contextlib.contextmanager
def running(jid: str, user: str, lock_file: str | None) -> Iterator[Call]:
    """Hold the call's lock, which shows that it runs even when the gateway has gone."""
    global current
    with contextlib.ExitStack() as stack:
        lock = None
        if lock_file is not None:
            lock = os.open(lock_file, os.O_RDWR | os.O_APPEND)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_SH)
        call = Call(jid, user, os.path.dirname(lock_file or ""), lock)
        call.check()
        current = call
        try:
            yield call
        finally:
            current = None


@contextlib.contextmanager
def nested(call: Call, jid: str, function: str) -> Iterator[Call]:
    """Give a call inside the runner a lock file of its own, which the gateway removes."""
    if call.lock is None:
        yield call
        return
    lock = os.open(os.path.join(call.folder, jid), os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH)
        call.note(f"call {jid} {''.join(function.split())}")
        yield Call(jid, call.user, call.folder, lock)
    finally:
        os.close(lock)


def note_publishes() -> None:
    """Choose each job's jid here, in place of the master, so that it is known beforehand."""
    prepare = salt.client.LocalClient._prep_pub

    @functools.wraps(prepare)
    def prepare_noted(self: Any, *args: Any, **kwargs: Any) -> Map:
        load: Map = prepare(self, *args, **kwargs)
        if current is None:
            return load
        if load["fun"] == "saltutil.find_job":
            current.check()
        else:
            load["jid"] = load.get("jid") or salt.utils.jid.gen_jid(self.opts)
            current.describe_child(load["jid"])
            current.note(f"job {load['jid']}")
        return load

    salt.client.LocalClient._prep_pub = prepare_noted


def note_ssh_runs() -> None:
    """Nothing can stop what salt-ssh has begun on a host, so a cancel says that there was some."""
    prepare = salt.client.ssh.client.SSHClient._prep_ssh

    @functools.wraps(prepare)
    def prepare_noted(self: Any, *args: Any, **kwargs: Any) -> Any:
        if current is not None:
            current.note("ssh")
        return prepare(self, *args, **kwargs)

    salt.client.ssh.client.SSHClient._prep_ssh = prepare_noted


def note_nested_calls(account: str) -> None:
    """Also name the caller, where Salt would record `UNKNOWN` or the master's account."""
    run = salt.client.mixins.SyncClientMixin.low

    @functools.wraps(run)
    def run_noted(
        self: Any, fun: str, low: Map, print_event: bool = True, full_return: bool = False
    ) -> Any:
        if current is None or low.get("__jid__") == current.jid:
            return run(self, fun, low, print_event, full_return)
        jid = low.get("__jid__")
        low = low | {"__jid__": jid or salt.utils.jid.gen_jid(self.opts)}
        if low.get("__user__", "UNKNOWN") in ("UNKNOWN", account):
            low["__user__"] = current.user
        # A jid that a step chose itself becomes a file name.
        if not salt.utils.jid.is_jid(low["__jid__"]) or os.sep in low["__jid__"]:
            current.check()
            return run(self, fun, low, print_event, full_return)
        current.describe_child(low["__jid__"], fun if self.client == "runner" else None)
        with (
            nested(current, low["__jid__"], f"{self.client}.{fun}") as step,
            placed(step.jid, None),
        ):
            record = run(self, fun, low, print_event, full_return=True)
            step.note_return(record)
        return record if full_return else record["return"]

    salt.client.mixins.SyncClientMixin.low = run_noted


@dataclass
class StateRun:
    """The steps of one run of states. A step's name and comment may be secret, and are left out."""

    call: Call
    #: The jid of the call whose steps they are.
    jid: str
    total: int = 0
    #: The state whose turn it is, from before its requisites until it has run.
    chunk: Map | None = None
    #: By Salt's key of the state.
    steps: dict[str, Map] = field(default_factory=dict)
    unfinished: set[str] = field(default_factory=set)

    def begin(self, low: Map) -> str:
        """Gives the step's key. A retry or a `watch` runs a state again, and is the same step."""
        tag = salt.state._gen_tag(low)
        if tag not in self.steps:
            sls = low.get("__sls__")
            self.steps[tag] = {
                "call": self.jid,
                "step": f"{time.time_ns()}-{os.getpid()}",
                "id": str(low["__id__"])[:LONGEST_NAME],
                "sls": str(sls)[:LONGEST_NAME] if sls else None,
                "function": f"{low['state']}.{low['fun']}"[:LONGEST_NAME],
                "total": self.total,
                "started_at": time.time(),
            }
            self.unfinished.add(tag)
            self.call.describe("step", self.steps[tag])
        return str(self.steps[tag]["step"])

    def end_finished(self, state: Any, running: Map) -> None:
        for tag in [tag for tag in self.unfinished if isinstance(running.get(tag), dict)]:
            ret = running[tag]
            # 3008 keeps a `parallel` state's process in `procs`, earlier releases in its result.
            if "proc" not in ret and tag not in getattr(state, "procs", ()):
                self.unfinished.remove(tag)
                ending = {
                    "ended_at": time.time(),
                    "result": None if ret.get("result") is None else bool(ret["result"]),
                    "has_changes": bool(ret.get("changes")),
                    "run_number": ret.get("__run_num__"),
                }
                self.call.describe("step", self.steps[tag] | ending)


def run_of(state: Any) -> StateRun | None:
    if current is None:
        return None
    jid, _ = place.get() or (current.jid, None)
    run: StateRun = vars(state).setdefault("saltgate_run", StateRun(current, jid))
    return run


def note_states() -> None:
    """Note each state as it begins and ends. Salt's `args` event lacks its end and its job."""
    state_class = salt.state.State
    call_chunk, call = state_class.call_chunk, state_class.call
    reconcile_procs = state_class.reconcile_procs

    @functools.wraps(call_chunk)
    def call_chunk_noted(
        self: Any, low: Map, running: Map, chunks: list[Map], *args: Any, **kwargs: Any
    ) -> Any:
        if (run := run_of(self)) is None:
            return call_chunk(self, low, running, chunks, *args, **kwargs)
        outer, run.chunk, run.total = run.chunk, low, max(run.total, len(chunks))
        try:
            returned = call_chunk(self, low, running, chunks, *args, **kwargs)
        finally:
            run.chunk = outer
        # 3008 also returns whether the state has to wait.
        results = returned[0] if isinstance(returned, tuple) else returned
        if salt.state._gen_tag(low) in results:
            run.begin(low)  # if its requisites kept it from running
        run.end_finished(self, results)
        return returned

    @functools.wraps(call)
    def call_noted(self: Any, low: Map, *args: Any, **kwargs: Any) -> Any:
        run = run_of(self)
        # A `prereq` tries its state out before the real run.
        if run is None or run.chunk is None or low.get("__prereq__"):
            return call(self, low, *args, **kwargs)
        with placed(run.jid, run.begin(run.chunk)):
            return call(self, low, *args, **kwargs)

    @functools.wraps(reconcile_procs)
    def reconcile_procs_noted(self: Any, running: Map) -> Any:
        have_ended = reconcile_procs(self, running)
        if run := run_of(self):
            run.end_finished(self, running)
        return have_ended

    state_class.call_chunk = call_chunk_noted
    state_class.call = call_noted
    state_class.reconcile_procs = reconcile_procs_noted


def stay_the_masters_account(account: str) -> None:
    """Keep an orchestration's steps under the master's account, as they are with `salt-run`.

    An orchestration puts its caller's name in `opts["user"]`. Salt then takes that for the
    master's account: a step reads that user's key, and gives them the files that it writes.
    """

    def as_account(opts: Any) -> Any:
        if not opts or opts.get("user") == account:
            return opts
        return dict(opts.items()) | {"user": account}

    def give_account(client: Any) -> None:
        make = client.__init__

        @functools.wraps(make)
        def make_as_account(self: Any, opts: Any, *args: Any, **kwargs: Any) -> None:
            make(self, as_account(opts), *args, **kwargs)

        client.__init__ = make_as_account

    give_account(salt.runner.RunnerClient)
    give_account(salt.wheel.WheelClient)


def run_in_threads(parallel_map: Callable[..., Any]) -> Callable[..., Any]:
    """Salt starts the threads of `salt.parallel_runners` without its loader's context."""

    def map_in_context(function: Callable[[Any], Any], inputs: list[Any]) -> Any:
        context = contextvars.copy_context()
        return parallel_map(lambda item: context.copy().run(function, item), inputs)

    return map_in_context


def mend_modules() -> None:
    """Each loader runs a module's source anew, so these are mended as they are loaded."""
    load_module = salt.loader.lazy.LazyLoader._load_module

    @functools.wraps(load_module)
    def load_mended(self: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        loaded = load_module(self, name, *args, **kwargs)
        if name == "saltutil" and (step := self._dict.get("saltutil.runner")):
            # It would become the caller. The worker is the master's account already.
            step.__globals__["_master_user_runas"] = lambda opts: None
        if name == "saltmod" and (step := self._dict.get("salt.parallel_runners")):
            names = step.__globals__
            if "_parallel_map" in names:
                names["_parallel_map"] = run_in_threads(names["_parallel_map"])
        return loaded

    salt.loader.lazy.LazyLoader._load_module = load_mended


def install(account: str) -> None:
    note_publishes()
    note_ssh_runs()
    note_nested_calls(account)
    note_states()
    stay_the_masters_account(account)
    mend_modules()
