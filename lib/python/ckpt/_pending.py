"""Sees to it that background saves are finished and heard, however the process ends normally."""

import atexit
import multiprocessing.util
import os
import time

from ckpt import _core
from ckpt._errors import warn_of

_newest: tuple[int, _core.Handle] | None = None  # With the process that started it.
# Those whose warnings nobody has had, oldest first, each with its path if it was given one.
_unheard: dict[_core.Handle, bytes] = {}
_exiting = False
_given_up = False
os.register_at_fork(after_in_child=_unheard.clear)


def wait_interruptibly(handle: _core.Handle) -> None:
    """Sleeps in Python, where Ctrl-C works."""
    while not handle.done():
        time.sleep(0.001)


def wait_for_all() -> None:
    # Saves finish in order.
    if _newest is not None and _newest[0] == os.getpid():
        wait_interruptibly(_newest[1])
    _core.wait_for_saves()


def forget(handle: _core.Handle) -> bool:
    """Takes over the duty to issue its warnings. False if another has."""
    return _unheard.pop(handle, None) is not None


def unheard() -> list[_core.Handle]:
    return list(_unheard)


def warn_of_finished(handles: list[_core.Handle]) -> None:
    for handle in handles:
        if handle.done() and forget(handle):
            warn_of(handle.warnings())


def finish_all() -> None:
    try:
        wait_for_all()
    finally:
        warn_of_finished(unheard())


def _place(path: bytes) -> bytes:
    return path.rstrip(b"/") if b"://" in path else os.path.abspath(path)


def when_saved(path: str | bytes | os.PathLike[str]) -> bytes:
    """The path, once the saves to it are done. Until then it has the older checkpoint."""
    encoded = os.fsencode(path)
    for handle, place in _unheard.copy().items():
        if place == _place(encoded):
            wait_interruptibly(handle)
            if forget(handle):
                warn_of(handle.warnings() if handle.is_reported() else handle.wait().warnings)
    return encoded


def note(handle: _core.Handle, target: object) -> None:
    global _newest
    if _newest is None or _newest[0] != os.getpid():
        # The workers of multiprocessing end without running atexit.
        multiprocessing.util.Finalize(None, _finish, exitpriority=100)
    _newest = (os.getpid(), handle)
    _unheard[handle] = _place(target) if isinstance(target, bytes) else b""
    if _exiting:
        finish_all()


def is_given_up() -> bool:
    """Whether the saves are to stop waiting for other ranks."""
    return _given_up


# The library would finish them anyway, but sharded ones and file objects need the interpreter.
@atexit.register
def _finish() -> None:
    global _exiting, _given_up
    _exiting = True
    while True:
        try:
            return finish_all()
        except (KeyboardInterrupt, SystemExit):
            # To leave now would shut Python down under the thread that saves.
            _given_up = True
