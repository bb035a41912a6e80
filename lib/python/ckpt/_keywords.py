"""The command's flags as keywords. The library parses their values, so the two always agree."""

import functools
import json
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict

from ckpt import _core
from ckpt._errors import Error

Path = str | os.PathLike[str]
Texts = str | Sequence[str]
Paths = Path | Sequence[Path]
Rules = str | Sequence[str] | Mapping[str, Any]  # "KEY=VALUE", several of those, or a dict.


class ReadFlags(TypedDict, total=False):
    """How a checkpoint is opened, merged and transformed. See `ckpt help convert` for each."""

    from_: str
    spec: Path
    allow_unfinished: bool
    program: Path
    paddle_names: Literal["structured", "internal"]
    variant: str
    companions: Path
    root: str
    state_dict: bool
    include: Texts
    exclude: Texts
    tensors_only: bool
    view_dtype: Rules
    dequantize: str
    lora: Paths
    recipe: Paths
    reverse: bool
    strip_prefix: Texts
    add_prefix: str
    rename: Rules
    preset: Literal["torch-to-paddle", "paddle-to-torch", "none"]
    transpose: Texts
    no_transpose: Texts
    cast: Rules
    cast_dtype: Rules
    like: Path
    allow_overflow: bool
    allow_unmatched: bool
    ranks: int
    split: Rules
    partial: Texts
    threads: int


class _CommandFlags(ReadFlags, total=False):
    quiet: bool


class InspectFlags(_CommandFlags, total=False):
    """The keywords of `inspect`."""

    stats: bool
    show: str


class _WriteFlags(_CommandFlags, total=False):
    to: str
    protocol: int
    force: bool
    verify: bool
    dry_run: bool
    no_sync: bool
    no_clone: bool
    write_manifest: Path
    max_shard_size: int | str
    tied: Literal["copy", "once"]
    metadata: Rules
    config: Rules
    optimizer: Texts


class ConvertFlags(_WriteFlags, total=False):
    """The keywords of `convert`."""

    global_dst_rank: int
    to_ranks: int


class AverageFlags(_WriteFlags, total=False):
    """The keywords of `average`."""

    weights: Sequence[float]
    run: Path
    last: int


class CompareFlags(_CommandFlags, total=False):
    """The keywords of `testing.assert_equal`."""

    atol: float
    rtol: float
    actual_from: str
    both: bool
    tied: Literal["copy", "once"]
    safe: bool
    allow: Texts
    finite: bool
    nonzero: Texts
    manifest: Path
    write_manifest: Path
    to_ranks: int


class VerifyFlags(CompareFlags, total=False):
    """The keywords of `verify`."""

    each: bool
    roundtrip: Texts
    work_dir: Path
    device: str


class DiffFlags(_CommandFlags, total=False):
    """The keywords of `diff`."""

    actual_from: str
    both: bool
    tied: Literal["copy", "once"]
    to_ranks: int
    depth: int


_TAKES = {bool: _core.Takes.NOTHING, int: _core.Takes.NUMBER, float: _core.Takes.NUMBER}
_NEEDS = {"reverse": "recipe", "allow": "safe", "work_dir": "roundtrip", "device": "roundtrip"}
_EXCLUDES = {"show": "stats"}


@functools.cache
def _spellings(flags: type, for_from: str) -> dict[str, tuple[str, _core.Takes]]:
    spellings = {
        name: (name, _TAKES.get(kind, _core.Takes.TEXT))
        for name, kind in flags.__annotations__.items()
    }
    return {**spellings, "from": (for_from, _core.Takes.TEXT)}


def _entry(name: str, key: str, value: Any) -> str:
    return f"{key}={json.dumps(value) if name == 'config' else value}"


def _texts(name: str, kind: object, value: Any) -> Iterator[bytes]:
    """What follows the flag, each time that it would be given."""
    if kind is bool:
        if value not in (True, False):
            raise TypeError
        values = [""] * bool(value)
    elif kind is float:
        values = [repr(float(value))]
    elif isinstance(value, (str, bytes, os.PathLike)):
        values = [os.fsdecode(value)]
    elif kind in (int, int | str):
        values = [str(operator.index(value))]
    elif kind == Sequence[float]:
        values = [",".join(repr(float(each)) for each in value)]
    elif kind == Rules and isinstance(value, Mapping):
        values = [_entry(name, *entry) for entry in value.items()]
    elif kind in (Texts, Paths, Rules) and not isinstance(value, Mapping):
        values = list(value)
    else:
        raise TypeError
    # Giving no such flag would keep everything, which is the opposite.
    if name == "include" and not values:
        raise Error("include= is empty, so nothing would be left", "usage")
    return map(os.fsencode, values)


def is_given(flags: Mapping[str, Any], name: str) -> bool:
    return flags.get(name) is not None and flags[name] is not False


def _settings(function: str, flags: type, given: Mapping[str, Any]) -> list[tuple[str, bytes]]:
    kinds, settings = flags.__annotations__, []
    for keyword, value in given.items():
        name = "from_" if keyword == "from" else keyword
        if name not in kinds:
            hint = _core.did_you_mean(name, [*kinds], f"see ckpt.{flags.__name__}")
            raise TypeError(f"{name!r} is not a keyword of {function}(); {hint}")
        if value is None or name in ("threads", "quiet"):
            continue
        try:
            settings += [(name.rstrip("_"), text) for text in _texts(name, kinds[name], value)]
        except (TypeError, ValueError):
            raise TypeError(
                f"{function}() cannot take a {type(value).__name__} as {name}="
            ) from None
    named = {name for name, _ in settings}
    for name in sorted(named):
        if name in _NEEDS and _NEEDS[name] not in named:
            raise Error(f"{name}= needs {_NEEDS[name]}=", "usage")
        if _EXCLUDES.get(name) in named:
            raise Error(f"{name}= does not go with {_EXCLUDES[name]}=", "usage")
    return settings


def command_for(
    function: str,
    flags: type,
    given: Mapping[str, Any],
    *,
    each: Iterable[bytes] = (),
    for_from: str = "from_",
) -> _core.Command:
    """`flags` has the keywords that `function` takes. Its messages spell `--from` as `for_from`."""
    settings = _settings(function, flags, given) + [("each", path) for path in each]
    threads = given.get("threads")
    if threads is not None and operator.index(threads) < 1:
        raise Error("threads= must be at least 1", "usage")
    return _core.Command(_spellings(flags, for_from), settings, min(threads or 0, 1024))
