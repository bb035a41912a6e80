from __future__ import annotations

import builtins
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat

from ckpt import _core, _pending
from ckpt._errors import Error, warn_of
from ckpt._interruption import interruptible
from ckpt._keywords import Path
from ckpt._saving.calls import (
    SaveHandle,
    SaveOptions,
    ShardedSave,
    borrowed,
    core_options,
    finished,
    is_sharded,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

Metrics = Mapping[str, SupportsFloat] | None


@dataclass(frozen=True)
class RunEntry:
    id: str
    path: str
    metrics: dict[str, float]


def _path_of(entry: _core.Entry | None) -> str | None:
    return None if entry is None else os.fsdecode(entry.path)


class Run:
    """A folder of checkpoints from one training job. All its state is in that folder.

    After each save, all but the newest `keep_last` and those that `keep_best` names are removed:
    `keep_best=(2, "loss", "min")`. With neither, all stay.
    """

    @interruptible
    def __init__(
        self,
        folder: Path,
        *,
        keep_last: int | None = None,
        keep_best: tuple[int, str, Literal["min", "max"]] | None = None,
    ) -> None:
        if keep_best is not None and keep_best[2] not in ("min", "max"):
            raise Error("keep_best ends with 'min' or 'max'", "usage")
        best = [] if keep_best is None else [(keep_best[0], keep_best[1], keep_best[2] == "max")]
        self._folder = os.fsencode(folder)
        self._run = _core.Run(self._folder)
        self._keep = _core.Retention(keep_last, best)

    def _commit(self, id: int | str | None, final: bool, metrics: Metrics) -> _core.Commit:
        if final == (id is not None and id != ""):
            raise Error("give either an id or final=True", "usage")
        figures = {name: float(figure) for name, figure in (metrics or {}).items()}
        return _core.Commit("" if final else str(id), figures, self._keep)

    def _sharded(
        self, id: int | str | None, final: bool, metrics: Metrics, options: SaveOptions
    ) -> ShardedSave:
        return ShardedSave(
            self._folder,
            lambda: core_options(options, force=False),
            options.get("timeout"),
            lambda: self._commit(id, final, metrics),
        )

    @interruptible
    def save(
        self,
        value: Any,
        id: int | str | None = None,
        *,
        final: bool = False,
        metrics: Metrics = None,
        **options: Unpack[SaveOptions],
    ) -> str:
        """Writes `checkpoint-ID` or the final snapshot, and returns its path.

        An id that was used before needs `force=True`. With `format="torch-dcp"`, every rank of a
        job calls it, and rank 0's metrics are recorded.
        """
        if is_sharded(self._folder, options):
            return self._sharded(id, final, metrics, options).save(value)
        commit, chosen = self._commit(id, final, metrics), core_options(options, force=False)
        _pending.wait_for_all()
        with borrowed(value, chosen) as checkpoint:
            return finished(self._run.save(checkpoint, commit, chosen))

    @interruptible
    def async_save(
        self,
        value: Any,
        id: int | str | None = None,
        *,
        final: bool = False,
        metrics: Metrics = None,
        sync_other_task: bool = False,
        **options: Unpack[SaveOptions],
    ) -> SaveHandle:
        """Like `save`, in the background, as `ckpt.async_save` is."""
        if is_sharded(self._folder, options):
            return self._sharded(id, final, metrics, options).async_save(value, sync_other_task)
        commit, chosen = self._commit(id, final, metrics), core_options(options, force=False)
        if sync_other_task:
            _pending.wait_for_all()
        with borrowed(value, chosen) as checkpoint:
            return SaveHandle(self._run.async_save(checkpoint, commit, chosen))

    @interruptible
    def list(self) -> builtins.list[RunEntry]:
        """Oldest commit first, without the final snapshot."""
        return [RunEntry(e.id, os.fsdecode(e.path), e.metrics) for e in self._run.list()]

    @interruptible
    def latest(self, *, verify: bool = False) -> str | None:
        """The path of the newest whole checkpoint. `verify` checks every byte of it first."""
        entry, passed_over = self._run.latest(verify)
        warn_of(passed_over)
        return _path_of(entry)

    @interruptible
    def final(self) -> str | None:
        return _path_of(self._run.final())

    @interruptible
    def prune(self, *, dry_run: bool = False) -> builtins.list[str]:
        """Returns the paths that were removed."""
        removed, messages = self._run.prune(self._keep, dry_run)
        warn_of(messages)
        return [os.fsdecode(entry.path) for entry in removed]
