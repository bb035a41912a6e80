from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, TypedDict

from ckpt import _core, _pending
from ckpt._describing import Describer
from ckpt._errors import Error, warn_of
from ckpt._interruption import interruptible
from ckpt._keywords import Path
from ckpt._paddle_manners import (
    as_paddle_writes_it,
    from_paddles_configs,
    wants_paddles_format,
    with_paddles_names,
)
from ckpt._ranks import framework_world

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Options(TypedDict, total=False):
    format: str
    force: bool
    verify: bool
    sync: bool
    manifest: Path
    max_shard_size: int
    metadata: Mapping[str, str]
    optimizer: Sequence[str]
    program: Path
    global_dst_rank: int | None


class SaveOptions(_Options, total=False):
    """The keywords of every save. They mean what the flags of `ckpt convert` do."""

    protocol: int


class _OptionsAndConfigs(_Options, total=False):
    """With those of `paddle.save`."""

    use_binary_format: bool
    pickle_protocol: int
    safetensors: bool


def core_options(given: Mapping[str, Any], force: bool) -> _core.Options:
    options = _core.Options()
    options.force = force
    for name, value in given.items():
        if name not in SaveOptions.__annotations__:
            hint = _core.did_you_mean(name, [*SaveOptions.__annotations__], "see ckpt.SaveOptions")
            raise TypeError(f"{name!r} is not an option of saving; {hint}")
        setattr(options, name, os.fspath(value) if isinstance(value, os.PathLike) else value)
    if options.global_dst_rank is not None and (world := framework_world()) is not None:
        options.set_world(*world)
    return options


@contextlib.contextmanager
def borrowed(value: Any, options: _core.Options, target: object = None) -> Iterator[_core.Borrowed]:
    """Warnings come after the save, which they must not stop where they are made errors."""
    describer = Describer(options.global_dst_rank is not None, options.is_destination())
    checkpoint = _core.Borrowed(value, describer)
    describer.require_unmoved()
    is_open = target is not None and not options.format and not options.max_shard_size
    if is_open and wants_paddles_format(target, describer.has_paddle_tensors):
        options.format = "paddle"
    earlier = _pending.unheard()
    yield checkpoint
    describer.warn()
    _pending.warn_of_finished(earlier)


def finished(report: _core.Report) -> str:
    if report.failure:
        raise Error(f"the output did not read back equal: {report.failure}", "damaged")
    warn_of(report.warnings)
    return os.fsdecode(report.path)


def _target(target: Path | IO[bytes]) -> object:
    return target if hasattr(target, "write") else os.fsencode(target)


class SaveHandle:
    """A save that may still be under way. Dropping the handle does not cancel it."""

    def __init__(self, handle: _core.Handle, target: object = None) -> None:
        self._handle = handle
        _pending.note(handle, target)

    def done(self) -> bool:
        return self._handle.done()

    def wait(self) -> str:
        """Returns the path once the output is durable, or raises why it is not."""
        _pending.wait_interruptibly(self._handle)
        _pending.forget(self._handle)
        return finished(self._handle.wait())

    def _succeeds(self) -> bool:
        """Waits, for a thread that leaves the failure and the warnings to a later `wait`."""
        try:
            return not self._handle.wait().failure
        except Error:
            return False


@interruptible
@with_paddles_names
def save(
    value: Any,
    target: Path | IO[bytes],
    protocol: int | None = None,
    **options: Unpack[_OptionsAndConfigs],
) -> None:
    """Writes nested values and tensors. An older checkpoint there stays whole until the new one is.

    The path's suffix chooses the format; a file object needs `format=`. Pending
    background saves are finished first, so that none of them can land on top of this one.

    It takes the arguments of `paddle.save` too. As there, Paddle's tensors go into a Paddle file
    if nothing chooses another format.

    With `global_dst_rank`, every rank calls it. Global tensors are gathered, and that rank writes.
    """
    chosen = core_options(from_paddles_configs(options, protocol), force=True)
    _pending.wait_for_all()
    with borrowed(as_paddle_writes_it(value, options), chosen, _target(target)) as checkpoint:
        finished(_core.save(checkpoint, _target(target), chosen))


@interruptible
@with_paddles_names
def async_save(
    value: Any,
    target: Path | IO[bytes],
    protocol: int | None = None,
    sync_other_task: bool = False,
    **options: Unpack[_OptionsAndConfigs],
) -> SaveHandle:
    """Like `save`, but returns once the tensors are copied. Changing them after that is safe.

    If an earlier save failed and nobody waited for it, its error is raised and nothing is started.
    """
    chosen = core_options(from_paddles_configs(options, protocol), force=True)
    chosen.sync_other_task = sync_other_task
    if sync_other_task:
        _pending.wait_for_all()
    with borrowed(as_paddle_writes_it(value, options), chosen, _target(target)) as checkpoint:
        return SaveHandle(_core.async_save(checkpoint, _target(target), chosen), _target(target))


def clear_async_save_task_queue() -> None:
    """Waits for all pending saves, and raises the oldest failure that nobody has waited for."""
    _pending.finish_all()


def set_staging_budget(size: int) -> None:
    """The most bytes that pending saves may hold.

    At first it is a quarter of the machine's memory, or of the cgroup's limit if that is less,
    divided among the ranks on the machine.
    """
    _core.set_staging_budget(size)
