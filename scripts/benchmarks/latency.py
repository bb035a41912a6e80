"""A proxy on loopback that adds a round trip to each connection and each request.

The kernel moves the bytes, so it carries about all that loopback does. It does not model the slow
start of TCP, or a limit on one connection's speed.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import threading
import time
from collections.abc import Callable

PIPE_SIZE = 1 << 20


def pump(source: socket.socket, target: socket.socket, before_bytes: Callable[[], None]) -> None:
    out_end, in_end = os.pipe()
    with contextlib.suppress(OSError):
        fcntl.fcntl(in_end, fcntl.F_SETPIPE_SZ, PIPE_SIZE)
    with contextlib.suppress(OSError):
        while left := os.splice(source.fileno(), in_end, PIPE_SIZE):
            before_bytes()
            while left:
                left -= os.splice(out_end, target.fileno(), left)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
    os.close(out_end)
    os.close(in_end)


class LatencyProxy:
    """Listens at `url` until the process ends."""

    def __init__(self, port: int, seconds: float) -> None:
        self.port = port
        self.seconds = seconds
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        time.sleep(self.seconds)
        # HTTP's two sides take turns, so the client's first bytes after an answer begin a request.
        answered = threading.Event()
        answered.set()

        def delay_request() -> None:
            if answered.is_set():
                answered.clear()
                time.sleep(self.seconds)

        with client, socket.create_connection(("127.0.0.1", self.port)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(
                target=pump, args=[server, client, answered.set], daemon=True
            )
            answers.start()
            pump(client, server, delay_request)
            answers.join()
