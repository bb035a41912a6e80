"""Assertions for tests."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ckpt import _core
from ckpt._commands import Report, report_of
from ckpt._errors import Error
from ckpt._interruption import interruptible
from ckpt._keywords import CompareFlags, command_for, is_given
from ckpt._pending import when_saved
from ckpt._saving.describing import Describer

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["assert_equal"]

_MOST_SHOWN = 50
# One cause tends to explain all findings of these kinds, so their hint is given once.
_SHARE_HINTS = ("missing", "unexpected", "unsafe")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _failure(report: Report) -> str:
    findings, lines, shared_hints = report["findings"], [], set()
    for finding in findings[:_MOST_SHOWN]:
        name = f"{finding['name']}: " if finding["name"] else ""
        lines.append(f"{finding['kind']:<10} {name}{finding['message']}")
        if "hint" in finding and finding["kind"] in _SHARE_HINTS:
            shared_hints.add(f"hint: {finding['hint']}")
        elif "hint" in finding:
            lines.append(f"{'':<10} hint: {finding['hint']}")
    if len(findings) > _MOST_SHOWN:
        lines.append(f"and {len(findings) - _MOST_SHOWN:,} more")
    heading = f"the checkpoints are not equal: {_counted(len(findings), 'finding')}"
    if report["compared"] > 0:
        size = _core.format_size(report["total_bytes"])
        heading += f" in {_counted(report['compared'], 'name')}, {size}"
    return "\n".join(map(_core.printable, [heading, *lines, *sorted(shared_hints)]))


@interruptible
def _compare(a: Any, b: Any, flags: CompareFlags) -> Report:
    command = command_for("assert_equal", CompareFlags, flags)
    is_path = [isinstance(side, (str, os.PathLike)) for side in (a, b)]
    if all(is_path):
        return report_of(command, flags, lambda: command.verify(when_saved(a), when_saved(b)))
    for name in ("safe", "to_ranks"):
        if is_given(flags, name):
            raise Error(f"{name}= is for comparing two paths", "usage")
    describer = Describer(gathers=False, is_destination=True)
    expected, actual = (
        when_saved(side) if named else _core.Borrowed(side, describer)
        for side, named in zip((a, b), is_path, strict=True)
    )
    describer.require_unmoved()
    return report_of(command, flags, lambda: command.compare(expected, actual))


def assert_equal(a: Any, b: Any, **flags: Unpack[CompareFlags]) -> None:
    """Raises `AssertionError`, with every difference, unless `ckpt verify` finds them equal.

    Each is the path of a checkpoint, or anything that `ckpt.save` takes. Tensors must have the same
    dtypes and bits, unless `atol=` or `rtol=` is given. Transforms apply to `a`, and with
    `both=True` to `b` too.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    try:
        report = _compare(a, b, flags)
    except Error as error:
        if error.kind != "damaged":
            raise
        raise AssertionError(f"a checkpoint is damaged: {error}") from None
    if not report["ok"]:
        raise AssertionError(_failure(report))
