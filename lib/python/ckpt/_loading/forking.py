"""Makes a fork wait for the tensors that other threads are reading.

A read holds locks of its open checkpoint, which a child that inherits them could never take.
"""

from __future__ import annotations

import os
import threading

from ckpt import _core

_gate = threading.Lock()
_reads: set[threading.Lock] = set()


def read(command: _core.Command, reads: list[_core.Read], checks: list[_core.Check]) -> None:
    reading = threading.Lock()
    with reading:
        with _gate:
            _reads.add(reading)
        try:
            command.read(reads, checks)
        finally:
            _reads.discard(reading)


def _wait_for_reads() -> None:
    _gate.acquire()
    for reading in _reads.copy():
        with reading:
            pass


os.register_at_fork(
    before=_wait_for_reads, after_in_parent=_gate.release, after_in_child=_gate.release
)
