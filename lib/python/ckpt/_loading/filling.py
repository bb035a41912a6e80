"""`load_into`: matches a checkpoint with a live model, and fills that in place."""

from __future__ import annotations

import collections
import math
import sys
from collections.abc import Hashable, Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from ckpt import _core, _exporting
from ckpt._errors import Error, about, raise_at, warn
from ckpt._interruption import interruptible
from ckpt._keywords import Path, ReadFlags, is_given
from ckpt._loading.calls import LazyTensor, Reader, open_with, reading_command
from ckpt._loading.reading import Reads, are_equal
from ckpt._loading.slicing import View, sliced
from ckpt._loading.targets import Target, target_of
from ckpt._objects import Object, label_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

_EXTRA_STATE = "_extra_state"  # What torch's modules make anew for each state dict.
_MOST_SHOWN = 20


class Unmatched(NamedTuple):
    """The names that `load_into` found only in its target, and only in its source."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def _is_module_of(framework: str, class_name: str, value: Any) -> bool:
    return isinstance(
        value, getattr(getattr(sys.modules.get(framework), "nn", None), class_name, ())
    )


def _torch_state(module: Any) -> Any:
    def memory_of(tensor: Any) -> int:
        return _exporting.torch_memory_of(getattr(tensor, "_local_tensor", tensor))[0]

    state = module.state_dict(keep_vars=True)
    own = [*module.parameters(), *module.buffers()]
    ids = {id(tensor) for tensor in own}
    others = {
        name: value
        for name, value in state.items()
        if id(value) not in ids and _exporting.is_tensor_of("torch", value) and value.numel() > 0
    }
    memories = {memory_of(tensor) for tensor in own} - {0} if others else set()
    copies = [
        name
        for name, tensor in others.items()
        if not name.endswith(_EXTRA_STATE) and memory_of(tensor) not in memories
    ]
    if copies:
        problem = "the state dict has a copy, so filling that would not change the module"
        raise Error(about(copies, f"{problem}; use load_state_dict(ckpt.load(...))"), "unsupported")
    return state


def _state_of(target: Any) -> Any:
    if _is_module_of("torch", "Module", target):
        return _torch_state(target)
    if _is_module_of("paddle", "Layer", target):
        return target.state_dict(use_hook=False)  # The hook of mixed precision makes copies.
    if _is_module_of("oneflow", "Module", target):
        return target.state_dict(keep_vars=True)
    if not isinstance(target, (Mapping, list, tuple)) and target_of(target) is None:
        raise TypeError(
            f"load_into() fills a module or a state dict, not a {type(target).__name__}"
        )
    return target


def _children(value: Any, name: str | None) -> Iterator[tuple[Any, str, Any]]:
    """The key, the dotted name and the value of each."""
    entries = value.items() if isinstance(value, Mapping) else enumerate(value)
    for position, (key, child) in enumerate(entries):
        label = label_of(key, position)
        yield key, label if name is None else f"{name}.{label}", child


def _leaves(value: Any, name: str | None = None) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, (Mapping, list, tuple)):
        yield "tensor" if name is None else name, value  # The library's name for one alone.
        return
    for _, child_name, child in _children(value, name):
        yield from _leaves(child, child_name)


def _with_values(value: Any, values: dict[str, Any], name: str | None = None) -> Any:
    """Replaces plain values: in place, except that a tuple is made anew."""
    if not isinstance(value, (Mapping, list, tuple)):
        return values.get(name or "", value)
    edited: Any = list(value) if isinstance(value, tuple) else value
    changed = False
    for key, child_name, child in list(_children(value, name)):
        if (new := _with_values(child, values, child_name)) is not child:
            edited[key], changed = new, True
    if isinstance(value, tuple) and changed:
        return getattr(value, "_make", type(value))(edited)
    return value


def _reference(targets: dict[str, Target], ties: dict[str, Hashable]) -> _core.Borrowed:
    """The targets as a preset's reference."""
    memories = {ties[name]: target.as_reference() for name, target in targets.items()}
    return _core.Borrowed({name: memories[ties[name]] for name in targets}, lambda each, *_: each)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_SHOWN:,} more" if len(names) > _MOST_SHOWN else ""
    return ", ".join(map(repr, names[:_MOST_SHOWN])) + more


def _prefix(longer: list[str], shorter: list[str]) -> str:
    """What most of the shorter names have before them among the longer ones; else empty."""
    wanted, counts = set(shorter), collections.Counter[str]()
    for name in longer:
        ends = [at + 1 for at, letter in enumerate(name) if letter == "."]
        counts.update(name[:end] for end in ends if name[end:] in wanted)
    prefix, count = (counts.most_common(1) or [("", 0)])[0]
    return prefix if 2 * count > len(shorter) else ""


def _hint(unmatched: Unmatched, found: Mapping[str, Any]) -> str:
    missing, unexpected = unmatched
    if prefix := _prefix(unexpected, missing):
        is_everywhere = all(name.startswith(prefix) for name in unexpected)
        return f'use strip_prefix="{prefix}"' if is_everywhere else f'use root="{prefix[:-1]}"'
    if prefix := _prefix(missing, unexpected):
        return f'use add_prefix="{prefix}"'
    if not missing and not any(isinstance(found[name], LazyTensor) for name in unexpected):
        return "use tensors_only=True to leave plain values out"
    return ""


def _name_problems(unmatched: Unmatched, found: Mapping[str, Any]) -> list[str]:
    places = ("the checkpoint lacks", "the target has no place for")
    lines = [f"{it} {_listed(names)}" for it, names in zip(places, unmatched, strict=True) if names]
    if hint := _hint(unmatched, found):
        lines[-1] += f"; {hint}"
    return lines


def _misfit(target: Target | None, stored: Any) -> str:
    """Why the stored value cannot go there; empty if it can."""
    if target is None or not isinstance(stored, LazyTensor):
        if target is None and not isinstance(stored, LazyTensor):
            return ""
        return f"only the {'checkpoint' if target is None else 'target'} has a tensor here"
    stored._view.array.data()  # It raises for one that has no plain elements.
    if stored.shape != target.shape:
        turned = len(target.shape) == 2 and stored.shape == target.shape[::-1]
        hint = "; use preset= or transpose=" if turned else ""
        return f"the checkpoint has {list(stored.shape)}, and the target {list(target.shape)}{hint}"
    # Such a weight means nothing without its scales.
    if stored.dtype != target.dtype and stored.dtype.startswith(("float8", "float6", "float4")):
        return (
            f"the checkpoint has {stored.dtype}, and the target {target.dtype}; use "
            f'dequantize="{target.dtype}", or cast="{target.dtype}" if it has no scales'
        )
    return ""


class _Filling:
    def __init__(self, state: Any, flags: ReadFlags) -> None:
        self._flags = flags
        self._names: list[str] = []
        self.targets: dict[str, Target] = {}
        self.ties: dict[str, Hashable] = {}
        self.notes: dict[str, list[str]] = collections.defaultdict(list)
        for name, value in _leaves(state):
            try:
                self._add(name, value)
            except Error as error:
                raise_at(name, error)
        counts = collections.Counter(self._names)
        if clashes := [name for name, count in counts.items() if count > 1]:
            raise Error(about(clashes, "two values of the target have this name"), "usage")

    def _add(self, name: str, value: Any) -> None:
        if (target := target_of(value)) is not None:
            if problem := target.problem():
                raise Error(problem, "usage")
            self.targets[name], self.ties[name] = target, target.identity()
        if target is not None or not self._flags.get("tensors_only"):
            self._names.append(name)

    def match(self, found: Mapping[str, Any], strict: bool) -> Unmatched:
        """Raises, with every reason, unless the load can go ahead."""
        own = set(self._names)
        filled = {self.ties[name] for name in found if name in self.ties}
        unmatched = Unmatched(
            [
                name
                for name in self._names
                if name not in found and self.ties.get(name) not in filled
            ],
            [name for name in found if name not in own],
        )
        misfits = []
        for name in filter(own.__contains__, found):
            try:
                if misfit := _misfit(self.targets.get(name), found[name]):
                    misfits.append(about([name], misfit))
            except Error as error:
                raise_at(name, error)
        if len(misfits) > _MOST_SHOWN:
            misfits[_MOST_SHOWN:] = [f"and {len(misfits) - _MOST_SHOWN:,} more"]
        # Not even `strict=False` means to load nothing at all.
        if any(unmatched) and (strict or own.isdisjoint(found)):
            misfits[:0] = _name_problems(unmatched, found)
        if misfits:
            raise Error(
                "\n  - ".join(["the checkpoint does not fit the target:", *misfits]), "usage"
            )
        return unmatched

    def note_porting(self, source_format: str, found: Mapping[str, Any]) -> None:
        """A square weight has the right shape either way round."""
        if any(is_given(self._flags, name) for name in ("preset", "transpose", "recipe")):
            return
        for name, target in self.targets.items():
            way = f"{source_format.partition('-')[0]}-to-{target.framework}"
            is_square = len(target.shape) == 2 and target.shape[0] == target.shape[1] > 1
            if is_square and name in found and way in ("paddle-to-torch", "torch-to-paddle"):
                loss = "if this is a Linear's weight, torch and Paddle store it transposed"
                self.notes[f'{loss}; use preset="{way}", or preset="none"'].append(name)

    def _pieces(self, name: str, stored: LazyTensor) -> list[tuple[_core.Data, bool, Target]]:
        target, whole = self.targets[name], stored._view.array
        pieces = []
        for index, piece in target.pieces():
            array = whole if index is None else sliced(View(whole), index).array
            cast = array.cast(target.dtype, name, bool(self._flags.get("allow_overflow")))
            pieces.append((cast.data(), index is None, piece))
        is_float = "float" in target.dtype or "complex" in target.dtype
        may_round = 0 < target.item_size * math.prod(target.shape) <= whole.data().size
        if stored.dtype != target.dtype and is_float and may_round:
            loss = f"rounded from {stored.dtype} to the target's {target.dtype}"
            self.notes[f'{loss}; cast="{target.dtype}" says that this is meant'].append(name)
        return pieces

    def fill(self, command: _core.Command, found: Mapping[str, Any]) -> None:
        reads = Reads(command)
        first_of: dict[Hashable, tuple[str, list[_core.Data]]] = {}
        # In the checkpoint's order, which is usually that of its bytes.
        for name in filter(self.targets.__contains__, found):
            pieces = self._pieces(name, found[name])
            own = [data for data, _, _ in pieces]
            first, firsts = first_of.setdefault(self.ties[name], (name, own))
            if first == name:
                for data, is_whole, piece in pieces:
                    reads.into_target(name, data, is_whole, piece)
            elif not found[first]._is_tied_to(found[name]) and not all(
                are_equal(command, name, *pair) for pair in zip(firsts, own, strict=True)
            ):
                problem = (
                    f"{first!r} and {name!r} are tied in the target, but differ in the checkpoint"
                )
                raise Error(f"{problem}; leave one out with exclude=", "usage")
        for name, _ in first_of.values():
            self.targets[name].note_change()
        reads.run()

    def plain_values(self, found: Mapping[str, Any]) -> dict[str, Any]:
        values = {n: found[n] for n in self._names if n in found and n not in self.targets}
        objects = [name for name, value in values.items() if isinstance(value, Object)]
        self.notes["the checkpoint has an object here, so the target keeps its own"] += objects
        return {name: value for name, value in values.items() if not isinstance(value, Object)}


def _set_extra_state(module: Any, state: Any, found: Mapping[str, Any]) -> None:
    for name, value in state.items():
        if name.rpartition(".")[2] == _EXTRA_STATE and any(
            leaf in found for leaf, _ in _leaves(value, name)
        ):
            module.get_submodule(name.rpartition(".")[0]).set_extra_state(value)


@interruptible
def load_into(
    target: Any,
    source: Path | IO[bytes],
    strict: bool = True,
    *,
    format: str = "",
    **flags: Unpack[ReadFlags],
) -> Unmatched:
    """Fills the tensors of a module or a state dict in place, on any device, with no second copy.

    `flags` are the command's, such as `root="state_dict"` or `preset="paddle-to-torch"`. A DTensor
    reads only its own piece. Of tied names, the checkpoint needs only one. A tensor is cast to its
    target's dtype, with a warning if that rounds it. A state dict's plain values are replaced.

    With `strict`, a name that only one side has raises `Error`. Otherwise such names are returned.
    Names, shapes and dtypes are checked before anything is written. If reading fails after that,
    the target is left partly filled.
    """
    command = reading_command("load_into", format, flags)
    state = _state_of(target)
    filling = _Filling(state, flags)
    ports = flags.get("preset") not in (None, "none") and not is_given(flags, "like")
    reference = _reference(filling.targets, filling.ties) if ports else None
    reader = Reader(*open_with(command, source, reference))
    # An empty container holds nothing to load.
    found = {
        name: value
        for name, value in reader.items()
        if not isinstance(value, (dict, list, tuple)) or value
    }
    unmatched = filling.match(found, strict)
    filling.note_porting(reader.format, found)
    filling.fill(command, found)
    if values := filling.plain_values(found):
        _with_values(state, values)
    if _is_module_of("torch", "Module", target):
        _set_extra_state(target, state, found)
    for message, names in filling.notes.items():
        if names:
            warn(about(names, message))
    return unmatched
