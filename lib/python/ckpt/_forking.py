"""Makes a fork wait for the tensors that other threads are reading.

A read holds locks of its open checkpoint, which a child that inherits them could never take.
"""

from __future__ import annotations

import os
import threading
from typing import Any

from ckpt import _core

_gate = threading.Lock()
_reads: set[threading.Lock] = set()


def read_into(array: _core.Array, data: Any) -> None:
    read = threading.Lock()
    with read:
        with _gate:
            _reads.add(read)
        try:
            array.read_into(data)
        finally:
            _reads.discard(read)


def _wait_for_reads() -> None:
    _gate.acquire()
    for read in _reads.copy():
        with read:
            pass


os.register_at_fork(
    before=_wait_for_reads, after_in_parent=_gate.release, after_in_child=_gate.release
)
