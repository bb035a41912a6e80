"""NumPy's basic slicing, on a tensor that is still in its file."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ckpt import _core


class View(NamedTuple):
    """The library has no negative strides, so the axes in `flipped` are turned after reading."""

    array: _core.Array
    flipped: tuple[int, ...] = ()


def _spelled_out(index: Any, rank: int) -> list[Any]:
    """With one slice or integer for each axis, and None for each new one."""
    parts = list(index) if isinstance(index, tuple) else [index]
    for at, part in enumerate(parts):
        if part is None or part is ... or isinstance(part, slice):
            continue
        is_integer = hasattr(part, "__index__") and getattr(part, "ndim", 0) == 0
        if isinstance(part, bool) or not is_integer:
            raise TypeError("a LazyTensor takes integers, slices, ... and None; read() it first")
        parts[at] = operator.index(part)
    if parts.count(...) > 1:
        raise IndexError("an index can have only one ...")
    given = sum(part is not None and part is not ... for part in parts)
    if given > rank:
        raise IndexError(f"the tensor has {rank} dimensions, but the index has {given}")
    at = parts.index(...) if ... in parts else len(parts)
    parts[at : at + 1] = [slice(None)] * (rank - given)
    return parts


def sliced(view: View, index: Any) -> View:
    _, offset, old_strides = view.array.place
    sizes: Sequence[int] = view.array.shape
    shape: list[int] = []
    strides: list[int] = []
    flipped: list[int] = []
    axis = 0
    for part in _spelled_out(index, len(sizes)):
        if part is None:
            shape.append(1)
            strides.append(0)
            continue
        size, stride = sizes[axis], old_strides[axis]
        positions = range(size)[:: -1 if axis in view.flipped else 1]
        if not isinstance(part, slice):
            if not -size <= part < size:
                raise IndexError(f"index {part} is outside axis {axis}, which has size {size}")
            offset += positions[part] * stride
        else:
            positions = positions[part]
            if positions.step < 0:
                flipped.append(len(shape))
                positions = positions[::-1]
            offset += positions.start * stride if positions else 0
            shape.append(len(positions))
            strides.append(positions.step * stride if len(positions) > 1 else stride)
        axis += 1
    return View(view.array.view(offset, shape, strides), tuple(flipped))
