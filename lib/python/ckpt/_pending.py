"""Sees to it that background saves are finished, however the process ends normally."""

import atexit
import multiprocessing.util
import os
import time

from ckpt import _core

_newest: tuple[int, _core.Handle] | None = None  # With the process that started it.
_exiting = False


def wait_interruptibly(handle: _core.Handle) -> None:
    """Sleeps in Python, where Ctrl-C works."""
    while not handle.done():
        time.sleep(0.001)


def wait_for_all() -> None:
    # Saves finish in order.
    if _newest is not None and _newest[0] == os.getpid():
        wait_interruptibly(_newest[1])
    _core.wait_for_saves()


def note(handle: _core.Handle) -> None:
    global _newest
    if _newest is None or _newest[0] != os.getpid():
        # The workers of multiprocessing end without running atexit.
        multiprocessing.util.Finalize(None, _finish, exitpriority=100)
    _newest = (os.getpid(), handle)
    if _exiting:
        wait_for_all()


# The library would finish them anyway, but saves to file objects need the interpreter for that.
@atexit.register
def _finish() -> None:
    global _exiting
    _exiting = True
    wait_for_all()
