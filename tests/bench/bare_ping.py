"""The least that a ping can take: a publish on an open channel, and its returns on the bus."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bench.timing import require
from lab import Lab

PING = """
import sys, time, salt.channel.client, salt.config, salt.utils.event, salt.utils.jid
config, key_file, *minions = sys.argv[1:]
opts = salt.config.client_config(config)
uri = f"tcp://{opts['interface']}:{opts['ret_port']}"
channel = salt.channel.client.ReqChannel.factory(opts, crypt="clear", master_uri=uri)
load = {"cmd": "publish", "tgt": "*", "tgt_type": "glob", "fun": "test.ping", "arg": [], "ret": ""}
load |= {"user": "root", "key": open(key_file).read()}
print("ready", flush=True)
for _ in sys.stdin:
    # A listener that stayed would first have to read the other calls' events.
    with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=True) as bus:
        bus.get_event(wait=0.1)
        jid, silent = salt.utils.jid.gen_jid(opts), set(minions)
        started = time.perf_counter()
        channel.send({**load, "jid": jid})
        while silent:
            answer = bus.get_event(wait=60, tag=f"salt/job/{jid}/ret/")
            assert answer["return"] is True
            silent.remove(answer["id"])
        taken = time.perf_counter() - started
    print(taken * 1000, flush=True)
"""


@contextmanager
def bare_ping(lab: Lab) -> Iterator[Callable[[], float]]:
    """Gives a function that pings every minion, and tells the milliseconds."""
    files = (lab.master.config_dir / "master", lab.master.root_key_file)
    with subprocess.Popen(
        lab.sandbox.inside(["python", "-c", PING, *files, *lab.minions]),
        env=lab.sandbox.environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def answer() -> str:
            line = process.stdout.readline() if process.stdout else ""
            require(bool(line), "the bare ping failed")
            return line

        def ping() -> float:
            print(file=process.stdin, flush=True)
            return float(answer())

        answer()
        yield ping
