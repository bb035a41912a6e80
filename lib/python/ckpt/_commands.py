"""The commands as functions. Each returns what the command prints with `--json`."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ckpt import _core
from ckpt._errors import Error, warn_of
from ckpt._interruption import interruptible
from ckpt._keywords import (
    AverageFlags,
    ConvertFlags,
    DiffFlags,
    InspectFlags,
    Path,
    VerifyFlags,
    command_for,
    is_given,
)
from ckpt._pending import when_saved
from ckpt._progress import progress_bar

if TYPE_CHECKING:
    from typing_extensions import Unpack

Report = dict[str, Any]


def report_of(
    command: _core.Command, flags: Mapping[str, Any], call: Callable[[], bytes]
) -> Report:
    try:
        with progress_bar(command, bool(flags.get("quiet"))):
            report: Report = json.loads(call())
    finally:
        # They may explain an error, too.
        warn_of(command.take_warnings())
    return report


def _paths(given: Path | Sequence[Path]) -> list[Path]:
    return [given] if isinstance(given, (str, bytes, os.PathLike)) else list(given)


@interruptible
def inspect(path: Path, **flags: Unpack[InspectFlags]) -> Report:
    """Lists a checkpoint's `tensors` and plain `values`, as `ckpt inspect --json` does.

    It reads tensor data only for `stats=True`, and for the one value that `show=` names.
    """
    command = command_for("inspect", InspectFlags, flags)
    return report_of(command, flags, lambda: command.inspect(when_saved(path)))


@interruptible
def convert(src: Path, dst: Path, **flags: Unpack[ConvertFlags]) -> Report:
    """Writes a checkpoint in another format, as `ckpt convert --json` does.

    The format is that of `to=`, or of `dst`'s suffix. An existing checkpoint needs `force=True`.
    If `verify=True` finds a difference, nothing is written and the result's `ok` is false.
    """
    command = command_for("convert", ConvertFlags, flags)
    return report_of(command, flags, lambda: command.convert(when_saved(src), when_saved(dst)))


@interruptible
def average(dst: Path, sources: Sequence[Path] = (), **flags: Unpack[AverageFlags]) -> Report:
    """Writes the weighted sum of several checkpoints, as `ckpt average --json` does.

    `weights=` has one number for each source, and is 1/N each by default. `run=` and `last=` take
    the sources from a run folder instead.
    """
    command = command_for("average", AverageFlags, flags)
    paths = [when_saved(source) for source in _paths(sources)]
    return report_of(command, flags, lambda: command.average(when_saved(dst), paths))


@interruptible
def verify(a: Path | Sequence[Path], b: Path | None = None, **flags: Unpack[VerifyFlags]) -> Report:
    """Checks `a`, or compares `b` with it, as `ckpt verify --json` does.

    Damage and differences raise nothing: the result's `ok` is false, and its `findings` list them.
    With `each=True`, `a` may be a list, and every checkpoint in or under the paths is checked.
    """
    own = {name: value for name, value in flags.items() if name != "each"}
    paths = _paths(a) + ([] if b is None else [b])
    if not paths:
        raise Error("there is nothing to verify", "usage")
    each = [when_saved(path) for path in paths] if flags.get("each") else []
    if not each and len(_paths(a)) > 1:
        raise Error("verify takes one checkpoint or compares two; each=True checks more", "usage")
    command = command_for("verify", VerifyFlags, own, each=each)
    compares = len(paths) == 2 and not each
    for name in ("atol", "rtol", "actual_from", "both", "to_ranks"):
        if is_given(flags, name) and not compares:
            raise Error(f"{name}= is for comparing two checkpoints", "usage")
    if compares and is_given(flags, "roundtrip"):
        raise Error("roundtrip= is for one checkpoint, not two", "usage")
    expected = b"" if each else when_saved(paths[0])
    actual = when_saved(paths[1]) if compares else None
    return report_of(command, flags, lambda: command.verify(expected, actual))


@interruptible
def diff(a: Path, b: Path, **flags: Unpack[DiffFlags]) -> Report:
    """Says what changed from `a` to `b`, and by how much, as `ckpt diff --json` does.

    A difference raises nothing: the result's `ok` is false. Selection applies to both sides, and
    other transforms only to `a`, unless `both=True`. `depth=` adds sums by module.
    """
    command = command_for("diff", DiffFlags, flags)
    return report_of(command, flags, lambda: command.diff(when_saved(a), when_saved(b)))
