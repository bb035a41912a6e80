"""Saves and loads model checkpoints: atomically, in the background, and without running them."""

from ckpt import _core
from ckpt._errors import CheckpointWarning, Error
from ckpt._loading import LazyTensor, Reader, load, open
from ckpt._objects import Object
from ckpt._run import Run, RunEntry
from ckpt._saving import (
    SaveHandle,
    SaveOptions,
    async_save,
    clear_async_save_task_queue,
    save,
    set_staging_budget,
)

__version__ = _core.version
__all__ = [
    "CheckpointWarning",
    "Error",
    "LazyTensor",
    "Object",
    "Reader",
    "Run",
    "RunEntry",
    "SaveHandle",
    "SaveOptions",
    "async_save",
    "clear_async_save_task_queue",
    "load",
    "open",
    "save",
    "set_staging_budget",
]
