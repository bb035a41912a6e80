"""Saves and loads model checkpoints: atomically, in the background, and without running them."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ckpt import _core
from ckpt._commands import average, convert, diff, inspect, verify
from ckpt._errors import CheckpointWarning, Error
from ckpt._keywords import (
    AverageFlags,
    CompareFlags,
    ConvertFlags,
    DiffFlags,
    InspectFlags,
    ReadFlags,
    VerifyFlags,
)
from ckpt._loading.calls import LazyTensor, Reader, load, open
from ckpt._loading.filling import Unmatched, load_into
from ckpt._objects import Object
from ckpt._run import Run, RunEntry
from ckpt._saving.calls import (
    SaveHandle,
    SaveOptions,
    async_save,
    clear_async_save_task_queue,
    save,
    set_staging_budget,
)

__version__ = _core.version
__all__ = [
    "AverageFlags",
    "CheckpointWarning",
    "CompareFlags",
    "ConvertFlags",
    "DiffFlags",
    "Error",
    "InspectFlags",
    "LazyTensor",
    "Object",
    "ReadFlags",
    "Reader",
    "Run",
    "RunEntry",
    "SaveHandle",
    "SaveOptions",
    "Unmatched",
    "VerifyFlags",
    "async_save",
    "average",
    "clear_async_save_task_queue",
    "convert",
    "diff",
    "inspect",
    "load",
    "load_into",
    "open",
    "save",
    "set_staging_budget",
    "verify",
]

if TYPE_CHECKING:
    from ckpt import lightning as lightning
    from ckpt import testing as testing
else:

    def __getattr__(name: str) -> ModuleType:
        """These are imported when they are first used, since Lightning takes seconds."""
        if name in ("lightning", "testing"):
            return importlib.import_module(f"ckpt.{name}")
        raise AttributeError(f"module 'ckpt' has no attribute {name!r}")
