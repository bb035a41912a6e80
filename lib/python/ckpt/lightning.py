"""A plugin for Lightning: `Trainer(plugins=[ckpt.lightning.CheckpointIO()])`."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import re
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from ckpt._errors import Error, warn
from ckpt._keywords import Path
from ckpt._saving.calls import SaveHandle, SaveOptions, async_save, core_options
from ckpt._saving.ranks import framework_world

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["CheckpointIO"]

# Lightning is published under two names, and each has classes of its own.
_PACKAGES = ("lightning.fabric", "lightning_fabric")


def _lightning() -> str:
    imported = [name for name in _PACKAGES if name in sys.modules]
    installed = (name for name in _PACKAGES if importlib.util.find_spec(name.partition(".")[0]))
    return imported[0] if imported else next(installed, _PACKAGES[0])


_PACKAGE = _lightning()
_TorchCheckpointIO: Any = importlib.import_module(f"{_PACKAGE}.plugins").TorchCheckpointIO


def _is_needed_at_once(path: str) -> bool:
    """Whether Lightning will count on the file, in a way that a plugin is not told of."""
    folder, name = os.path.split(path)
    # It finds a free name, such as best-v2, by looking at the files that are there.
    has_no_counter = not re.search(r"\d", re.sub(r"-v\d+", "", name))
    return (
        (has_no_counter and not os.path.exists(path))
        # It is about to point that link to this file.
        or os.path.islink(os.path.join(folder, "last" + os.path.splitext(name)[1]))
        # It is about to have SLURM end the job.
        or name.startswith("hpc_ckpt_")
    )


class _Notice:
    """Says in the job's store that rank 0 has saves pending. Only that rank is asked to save.

    A barrier would hang where one rank fails, or has a trainer that the others do not have.
    """

    _KEY = "ckpt/lightning/pending"

    def __init__(self) -> None:
        self._rank, size = framework_world() or (0, 1)
        self._store: Any = None
        if size > 1:
            self._store = sys.modules["torch.distributed"].distributed_c10d._get_default_store()

    def post(self) -> None:
        if self._store is not None and self._rank == 0:
            self._store.set(self._KEY, "")

    def clear(self) -> None:
        """Rank 0 takes it down, and the others wait for that, unless they are failing."""
        if self._store is None:
            return
        # The store ends with rank 0, which has then finished its saves.
        with contextlib.suppress(RuntimeError):
            if self._rank == 0:
                self._store.delete_key(self._KEY)
            elif sys.exc_info()[0] is None:
                deadline = time.monotonic() + self._store.timeout.total_seconds()
                while self._store.check([self._KEY]) and time.monotonic() < deadline:
                    time.sleep(0.01)


class CheckpointIO(_TorchCheckpointIO):  # type: ignore[misc]
    """Writes Lightning's checkpoints atomically, in the background, as torch files.

    An old checkpoint is removed only once the saves before that request are on disk. A save that
    failed raises `ckpt.Error` from the plugin's next call, at the latest when `fit` ends. Loading
    is Lightning's own. With `background=False`, every save is waited for. `options` are those of
    `ckpt.save`, such as `verify=True`.
    """

    def __init__(self, background: bool = True, **options: Unpack[SaveOptions]) -> None:
        super().__init__()
        self._options: SaveOptions = {"format": "torch", **options}
        if core_options(self._options, force=True).format != "torch":
            raise Error("Lightning loads only the format 'torch'", "usage")
        self._background = background
        self._saves: list[tuple[str, SaveHandle]] = []
        self._removals: list[tuple[str, Future[None]]] = []
        self._remover: ThreadPoolExecutor | None = None
        # After a fit, nothing would wait for a save. A later one shows by the step moving on.
        self._has_ended = False
        self._step_at_end: list[object] = []
        for name in _PACKAGES:
            if plugins := sys.modules.get(f"{name}.plugins"):
                plugins.CheckpointIO.register(CheckpointIO)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_saves": [], "_removals": [], "_remover": None}

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Path, storage_options: Any = None
    ) -> None:
        name = os.fspath(path)
        self._settle(wait=any(name == removed for removed, _ in self._removals))
        # Lightning reaches more stores than we do, and words the refusal of `storage_options`.
        if storage_options is not None or re.match(r"(?!s3:|file:)[\w+.:-]+://", name):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        is_local = "://" not in name
        if is_local and not os.path.exists(name) and any(name == at for at, _ in self._saves):
            warn(
                f"{name} is saved again before its first save is on disk, so Lightning could not "
                "choose another name; put {step} into the filename"
            )
        if is_local:  # Lightning may put a link there as soon as this returns.
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        waits = not self._is_training(checkpoint) or (is_local and _is_needed_at_once(name))
        self._saves.append((name, async_save(checkpoint, name, **self._options)))
        if waits or not self._background:
            self._settle(wait=True)
        else:
            _Notice().post()

    def load_checkpoint(self, path: Path, *arguments: Any, **keywords: Any) -> Any:
        self._settle_on_all_ranks()
        self._refresh(path)
        return super().load_checkpoint(path, *arguments, **keywords)

    def remove_checkpoint(self, path: Path) -> None:
        self._settle(wait=False)
        if not self._saves:
            self._remove_after([], path)
            return
        self._remover = self._remover or ThreadPoolExecutor(1)
        name = os.fspath(path)
        # The working folder may change meanwhile.
        place = name if "://" in name else os.path.abspath(name)
        removal = self._remover.submit(self._remove_after, [save for _, save in self._saves], place)
        self._removals.append((name, removal))

    def teardown(self) -> None:
        """Waits for the saves and removals. Lightning calls it when `fit` ends, in any way."""
        self._has_ended, self._step_at_end = True, []
        self._settle_on_all_ranks()

    def _settle_on_all_ranks(self) -> None:
        try:
            self._settle(wait=True)
        finally:
            _Notice().clear()

    def _is_training(self, checkpoint: dict[str, Any]) -> bool:
        if self._has_ended:
            step = [checkpoint.get("global_step")]
            self._step_at_end = self._step_at_end or step
            self._has_ended = step == self._step_at_end
        return not self._has_ended

    @staticmethod
    def _refresh(path: Path) -> None:
        """A store's listing that fsspec remembers does not have what we wrote."""
        files = importlib.import_module(f"{_PACKAGE}.utilities.cloud_io").get_filesystem(path)
        files.invalidate_cache()

    def _remove_after(self, saves: list[SaveHandle], path: Path) -> None:
        if all(save._succeeds() for save in saves):
            self._refresh(path)
            super().remove_checkpoint(path)

    def _settle(self, wait: bool) -> None:
        """Raises the first failure among what is done, or with `wait` among all, after the rest."""
        failures: list[Exception] = []
        while self._saves and (wait or self._saves[0][1].done()):
            try:
                self._saves[0][1].wait()
            except Error as error:
                failures.append(error)
            finally:
                # Ctrl-C leaves it for the teardown.
                self._saves = self._saves[self._saves[0][1].done() :]
        while self._removals and (wait or self._removals[0][1].done()):
            if isinstance(failure := self._removals.pop(0)[1].exception(), Exception):
                failures.append(failure)
        if wait and self._remover is not None:
            self._remover.shutdown()
            self._remover = None
        if failures:
            raise failures[0]
