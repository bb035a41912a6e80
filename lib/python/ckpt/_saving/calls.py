from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, TypedDict, TypeVar

from ckpt import _core, _pending
from ckpt._errors import Error, warn_of
from ckpt._interruption import interruptible
from ckpt._keywords import Path
from ckpt._saving.describing import Describer
from ckpt._saving.link import Link
from ckpt._saving.paddle_manners import (
    as_paddle_writes_it,
    from_paddles_configs,
    wants_paddles_format,
    with_paddles_names,
)
from ckpt._saving.ranks import framework_world

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Started = TypeVar("_Started")


class _Options(TypedDict, total=False):
    format: str
    force: bool
    verify: bool
    sync: bool
    clone: bool
    manifest: Path
    max_shard_size: int
    metadata: Mapping[str, str]
    optimizer: Sequence[str]
    program: Path
    global_dst_rank: int | None
    timeout: float | None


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
        if name == "timeout":
            continue  # Only a sharded save waits for anybody.
        setattr(options, name, os.fspath(value) if isinstance(value, os.PathLike) else value)
    if options.global_dst_rank is not None and (world := framework_world()) is not None:
        options.set_world(*world)
    return options


def _options_of_save(given: Mapping[str, Any], protocol: int | None) -> _core.Options:
    return core_options(from_paddles_configs(given, protocol), force=True)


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


def is_sharded(target: object, options: Mapping[str, Any]) -> bool:
    return (
        options.get("format") == "torch-dcp"
        and options.get("global_dst_rank") is None
        and not hasattr(target, "write")
        and framework_world() is not None
    )


class ShardedSave:
    """One rank's call. The others wait for it, so they are told of whatever makes it fail."""

    def __init__(
        self,
        target: Any,
        options: Callable[[], _core.Options],
        timeout: float | None,
        commit: Callable[[], _core.Commit] | None = None,
    ) -> None:
        self._target, self._options, self._timeout, self._commit = target, options, timeout, commit

    def save(self, value: Any) -> str:
        link = Link()
        with self._started(link, value, _core.save_sharded, _pending.wait_for_all) as report:
            link.close()
            return finished(report)

    def async_save(self, value: Any, after_others: bool) -> SaveHandle:
        look_back = _pending.wait_for_all if after_others else _core.throw_failed_save
        with self._started(Link(), value, _core.async_save_sharded, look_back) as handle:
            return SaveHandle(handle, None if self._commit else os.fsencode(self._target))

    @contextlib.contextmanager
    def _started(
        self, link: Link, value: Any, start: Callable[..., _Started], look_back: Callable[[], None]
    ) -> Iterator[_Started]:
        earlier_failure = None
        try:
            # It is raised last. If each rank left out the save after it had learnt of a failure,
            # they could make each other fail in turn for ever.
            try:
                look_back()
            except Error as error:
                earlier_failure = error
            if self._timeout is not None:
                if not self._timeout > 0:
                    raise Error("timeout= must be more than 0 seconds", "usage")
                link.timeout = float(self._timeout)
            options, commit = self._options(), self._commit() if self._commit else None
            describer = Describer(gathers=False, is_destination=True, in_pieces=True)
            checkpoint = _core.Borrowed(value, describer)
            describer.require_unmoved()
            sharding = _core.Sharding(link, describer.spread, commit)
            earlier = _pending.unheard()
            started = start(checkpoint, sharding, os.fsencode(self._target), options)
        except BaseException as error:
            if isinstance(error, Error):
                link.close(error.kind, str(error))
            else:
                link.close("usage", repr(error))
            error.__context__ = error.__context__ or earlier_failure
            raise
        yield started
        if earlier_failure is not None:
            raise earlier_failure
        describer.warn()
        _pending.warn_of_finished(earlier)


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

    With `format="torch-dcp"` in a job of `torch.distributed`, every rank calls it and writes its
    own pieces. `timeout` is how many seconds they wait for each other; by default, the job's own.
    """
    choose = functools.partial(_options_of_save, options, protocol)
    if is_sharded(target, options):
        ShardedSave(target, choose, options.get("timeout")).save(value)
        return
    chosen = choose()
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
    Only a sharded save is started even then, since the other ranks count on it.
    """
    choose = functools.partial(_options_of_save, options, protocol)
    if is_sharded(target, options):
        return ShardedSave(target, choose, options.get("timeout")).async_save(
            value, sync_other_task
        )
    chosen = choose()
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
