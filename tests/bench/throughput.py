"""Asks for one page over and over, with so little work that the server is what is measured."""

import re
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack

from bench.timing import require
from lab import Client

CONNECTIONS = 8
LENGTH = re.compile(rb"\r\nContent-Length: (\d+)", re.IGNORECASE)


def requests_a_second(
    client: Client, path: str, is_right: Callable[[bytes], bool], seconds: float
) -> float:
    request = f"GET {path} HTTP/1.1\r\nHost: lab\r\nX-Auth-Token: {client.token}\r\n\r\n".encode()
    answered, checked = 0, None
    with ExitStack() as stack:
        waiting = stack.enter_context(selectors.DefaultSelector())
        started = time.perf_counter()
        for _ in range(CONNECTIONS):
            opened = stack.enter_context(socket.create_connection((client.address, client.port)))
            waiting.register(opened, selectors.EVENT_READ, (opened, bytearray()))
            opened.sendall(request)
        while waiting.get_map():
            ready = waiting.select(client.seconds)
            require(bool(ready), f"{client.url} does not answer")
            for key, _ in ready:
                opened, received = key.data
                received += (more := opened.recv(1 << 16))
                require(bool(more), "a connection was closed")
                head, end, body = received.partition(b"\r\n\r\n")
                if not (end and (length := LENGTH.search(head)) and len(body) == int(length[1])):
                    continue
                if body != checked:
                    is_good = head[9:12] == b"200" and is_right(bytes(body))
                    require(is_good, f"{client.url} gave a wrong answer: {received[:500]!r}")
                answered, checked = answered + 1, body
                received.clear()
                if time.perf_counter() - started < seconds:
                    opened.sendall(request)
                else:
                    waiting.unregister(opened)
        return answered / (time.perf_counter() - started)
