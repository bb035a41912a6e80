from __future__ import annotations

import importlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, Literal

import numpy as np

from ckpt import _core
from ckpt._errors import Error, warn_of
from ckpt._saving import Path

Framework = Literal["numpy", "torch", "paddle", "oneflow"]


@dataclass(eq=False)
class Object:
    """An object of a class that was not imported: its name, and what the file holds of it."""

    class_name: str
    members: dict[str, Any]


def _no_such_dtype(framework: str, dtype: str) -> Error:
    return Error(f"{framework} has no {dtype}; load it with framework='torch'", "unsupported")


def _to_numpy(data: Any, array: _core.Array) -> Any:
    try:
        dtype = getattr(np, "bool_" if array.dtype == "bool" else array.dtype, None)
        dtype = dtype or getattr(importlib.import_module("ml_dtypes"), array.dtype)
    except (ImportError, AttributeError):
        raise _no_such_dtype("NumPy without ml_dtypes", array.dtype) from None
    return data.view(dtype).reshape(array.shape)


def _to_torch(data: Any, array: _core.Array) -> Any:
    torch = importlib.import_module("torch")
    if not hasattr(torch, array.dtype):
        raise Error(f"this torch has no {array.dtype}", "unsupported")
    dtype = getattr(torch, array.dtype)
    if data.size == 0:
        return torch.empty(array.shape, dtype=dtype)
    return torch.from_numpy(data).view(dtype).reshape(array.shape)


def _to_paddle(data: Any, array: _core.Array) -> Any:
    # Paddle takes uint16 for the bits of bfloat16.
    if array.dtype == "uint16":
        raise _no_such_dtype("Paddle", array.dtype)
    paddle = importlib.import_module("paddle")
    if array.dtype == "bfloat16":
        tensor = paddle.to_tensor(data.view("u2").reshape(array.shape))
    elif array.dtype.startswith("float8") and hasattr(paddle, array.dtype):
        bits = paddle.to_tensor(data.view("i1"))
        tensor = bits.view(getattr(paddle, array.dtype)).reshape(array.shape)
    else:
        tensor = paddle.to_tensor(_to_numpy(data, array))
    if array.internal_name:
        tensor.name = array.internal_name
    return tensor


def _to_oneflow(data: Any, array: _core.Array) -> Any:
    flow = importlib.import_module("oneflow")
    if array.dtype != "bfloat16":
        return flow.tensor(_to_numpy(data, array))
    widened = (data.view("u2").astype("u4") << 16).view("f4").reshape(array.shape)
    return flow.tensor(widened).to(flow.bfloat16)


_CONVERTERS = {"numpy": _to_numpy, "torch": _to_torch, "paddle": _to_paddle, "oneflow": _to_oneflow}


class LazyTensor:
    """A tensor that is still in its file."""

    def __init__(self, array: _core.Array, keep_alive: object = None) -> None:
        self._array = array
        self._keep_alive = keep_alive
        self.dtype = array.dtype
        self.shape = tuple(array.shape)

    def __repr__(self) -> str:
        return f"LazyTensor({self.dtype}, {list(self.shape)})"

    def read(self, framework: Framework = "numpy") -> Any:
        """Reads it, and checks its CRC if the file has one."""
        if framework not in _CONVERTERS:
            raise Error(f"{framework!r} is not one of {', '.join(_CONVERTERS)}", "usage")
        data = np.empty(self._array.nbytes, np.uint8)
        self._array.read_into(data)
        return _CONVERTERS[framework](data, self._array)


def _open(
    source: Path | IO[bytes], format: str, allow_unfinished: bool
) -> tuple[_core.Checkpoint, object]:
    """The checkpoint, and what has to live as long as it is read."""
    if isinstance(source, (str, bytes, os.PathLike)):
        return _core.open(os.fsencode(source), format, allow_unfinished), None
    # Formats are read at random, which a file object may not allow.
    suffix = os.path.splitext(str(getattr(source, "name", "")))[1]
    copy = tempfile.NamedTemporaryFile(suffix=suffix)  # noqa: SIM115
    shutil.copyfileobj(source, copy)
    copy.flush()
    return _core.open(os.fsencode(copy.name), format, allow_unfinished), copy


class Reader(Mapping[str, Any]):
    """Every tensor and plain value of a checkpoint by its dotted name. Tensors are `LazyTensor`."""

    def __init__(self, checkpoint: _core.Checkpoint, keep_alive: object) -> None:
        self.format = checkpoint.format
        self._values: dict[str, Any] = checkpoint.values(
            True, lambda array: LazyTensor(array, keep_alive), Object
        )

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        self._values = {}


def open(source: Path | IO[bytes], *, format: str = "", allow_unfinished: bool = False) -> Reader:
    """Reads the index of a checkpoint in any format, and no tensor data."""
    checkpoint, keep_alive = _open(source, format, allow_unfinished)
    warn_of(checkpoint.warnings)
    return Reader(checkpoint, keep_alive)


def load(
    source: Path | IO[bytes],
    framework: Framework = "numpy",
    *,
    format: str = "",
    allow_unfinished: bool = False,
) -> Any:
    """Reads a checkpoint in any format into nested values with that framework's tensors.

    Nothing in the file is run: an object of any other class comes back as an `Object`.
    """
    checkpoint, _keep_alive = _open(source, format, allow_unfinished)
    warn_of(checkpoint.warnings)
    tensors: dict[str, Any] = {}

    def read_once(array: _core.Array) -> Any:
        view = repr((array.place, array.dtype, array.shape))
        if view not in tensors:
            tensors[view] = LazyTensor(array).read(framework)
        return tensors[view]

    return checkpoint.values(False, read_once, Object)
