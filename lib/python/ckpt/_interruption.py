"""Lets Ctrl-C end a call that is reading, running a command or waiting for a remote store."""

import functools
import signal
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ckpt import _core

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _would_raise_here() -> bool:
    """A program with a handler of its own may want its last save finished."""
    return (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )


def interruptible(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if not _would_raise_here():
            return function(*arguments, **keywords)
        return _core.call_interruptibly(lambda: function(*arguments, **keywords))

    return call
