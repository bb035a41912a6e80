from __future__ import annotations

import importlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, Literal, NoReturn

import numpy as np

from ckpt import _core
from ckpt._builtins import builtin_value
from ckpt._errors import Error, about, warn, warn_of
from ckpt._forking import read_into
from ckpt._interruption import interruptible
from ckpt._locations import device_for
from ckpt._objects import Object, loaded_object, remember_role
from ckpt._saving import Path
from ckpt._terms import Call, Role

Framework = Literal["numpy", "torch", "paddle", "oneflow"]


def _no_such_dtype(framework: str, dtype: str) -> Error:
    return Error(f"{framework} has no {dtype}; load it with framework='torch'", "unsupported")


def _to_numpy(data: Any, array: _core.Array, _device: None = None) -> Any:
    try:
        dtype = getattr(np, "bool_" if array.dtype == "bool" else array.dtype, None)
        dtype = dtype or getattr(importlib.import_module("ml_dtypes"), array.dtype)
    except (ImportError, AttributeError):
        raise _no_such_dtype("NumPy without ml_dtypes", array.dtype) from None
    return data.view(dtype).reshape(array.shape)


def _to_torch(data: Any, array: _core.Array, device: Any) -> Any:
    torch = importlib.import_module("torch")
    if not hasattr(torch, array.dtype):
        raise Error(f"this torch has no {array.dtype}", "unsupported")
    dtype = getattr(torch, array.dtype)
    if data.size == 0:
        return torch.empty(array.shape, dtype=dtype, device=device or "cpu")
    return torch.from_numpy(data).view(dtype).reshape(array.shape).to(device or "cpu")


def _to_paddle(data: Any, array: _core.Array, device: Any) -> Any:
    # Paddle takes uint16 for the bits of bfloat16.
    if array.dtype == "uint16":
        raise _no_such_dtype("Paddle", array.dtype)
    paddle = importlib.import_module("paddle")
    if array.dtype == "bfloat16":
        tensor = paddle.to_tensor(data.view("u2").reshape(array.shape), place=device)
    elif array.dtype.startswith("float8") and hasattr(paddle, array.dtype):
        bits = paddle.to_tensor(data.view("i1"), place=device)
        tensor = bits.view(getattr(paddle, array.dtype)).reshape(array.shape)
    else:
        tensor = paddle.to_tensor(_to_numpy(data, array), place=device)
    if array.internal_name:
        tensor.name = array.internal_name
    return tensor


def _to_oneflow(data: Any, array: _core.Array, device: Any) -> Any:
    flow = importlib.import_module("oneflow")
    if array.dtype != "bfloat16":
        return flow.tensor(_to_numpy(data, array), device=device)
    widened = (data.view("u2").astype("u4") << 16).view("f4").reshape(array.shape)
    return flow.tensor(widened, device=device).to(flow.bfloat16)


_CONVERTERS: dict[str, Callable[[Any, _core.Array, Any], Any]] = {
    "numpy": _to_numpy,
    "torch": _to_torch,
    "paddle": _to_paddle,
    "oneflow": _to_oneflow,
}


def _require_known(framework: str) -> None:
    if framework not in _CONVERTERS:
        hint = _core.did_you_mean(str(framework), [*_CONVERTERS], "")
        problem = f"{framework!r} is not one of {', '.join(_CONVERTERS)}"
        raise Error(f"{problem}; {hint}" if hint else problem, "usage")


def _read(array: _core.Array, framework: Framework, device: Any) -> Any:
    size = array.nbytes  # It raises for a tensor that has no plain elements.
    is_meta = framework == "torch" and device is not None and device.type == "meta"
    data = np.empty(0 if is_meta else size, np.uint8)
    if not is_meta:
        read_into(array, data)
    # Neither has a tensor for the arrays of a NumPy generator's state.
    if array.bare and array.dtype in ("uint32", "uint64") and framework in ("paddle", "oneflow"):
        framework = "numpy"
    return _CONVERTERS[framework](data, array, device)


def _dress(tensor: Any, role: Role, attributes: Any, framework: str, losses: set[str]) -> Role:
    """Gives it its attributes, and returns the role in which it is saved again."""
    if isinstance(role.subclass, Object):
        losses.add(f"tensors of class {role.subclass.class_name!r} are loaded as plain tensors")
    if framework == "torch" and isinstance(attributes, dict):
        vars(tensor).update(attributes)
    elif attributes is not None:
        losses.add("the Python attributes of tensors are left out")
        # The class may need them.
        role = role._replace(subclass=None)
    if role.parameter or role.requires_grad or role.bare or role.subclass is not None:
        remember_role(tensor, role)
    return role


class LazyTensor:
    """A tensor that is still in its file."""

    def __init__(
        self,
        array: _core.Array,
        keep_alive: object = None,
        role: Role | None = None,
        attributes: Any = None,
    ) -> None:
        self._array = array
        self._keep_alive = keep_alive
        self._role = role
        self._attributes = attributes
        self.dtype = array.dtype
        self.shape = tuple(array.shape)

    def __repr__(self) -> str:
        return f"LazyTensor({self.dtype}, {list(self.shape)})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("it is still in its file; read() it first")

    def __copy__(self) -> LazyTensor:
        return LazyTensor(self._array, self._keep_alive, self._role, self._attributes)

    @interruptible
    def read(self, framework: Framework = "numpy", map_location: object = None) -> Any:
        """Reads it, and checks its CRC if the file has one. The arguments are those of `load`."""
        _require_known(framework)
        tensor = _read(self._array, framework, device_for(framework, map_location))
        losses: set[str] = set()
        if self._role is not None:
            _dress(tensor, self._role, self._attributes, framework, losses)
        for loss in sorted(losses):
            warn(loss)
        return tensor


class _Maker:
    """Makes the values that `_core` cannot. Without a framework, tensors stay in their file."""

    def __init__(self, framework: Framework | None, keep_alive: object, device: Any = None) -> None:
        self._framework = framework
        self._device = device
        self._keep_alive = keep_alive
        self._tensors: dict[str, Any] = {}
        self._roles: dict[int, Role] = {}
        self.losses: set[str] = set()

    def tensor(
        self, array: _core.Array, origin: _core.Origin, subclass: Any, attributes: Any
    ) -> Any:
        role = Role(array.parameter, array.requires_grad, array.bare, origin, subclass)
        if self._framework is None:
            return LazyTensor(array, self._keep_alive, role, attributes)
        view = repr((array.place, array.dtype, array.shape))
        if view not in self._tensors:
            self._tensors[view] = _read(array, self._framework, self._device)
        tensor = self._tensors[view]
        # A parameter and its entry in a state dict are one tensor here, which stays a parameter.
        if id(tensor) in self._roles and self._roles[id(tensor)].parameter:
            role = self._roles[id(tensor)]
        self._roles[id(tensor)] = _dress(tensor, role, attributes, self._framework, self.losses)
        return tensor

    def left_out(self, name: str) -> None:
        self.losses.add(
            about([name], "this attribute has no plain elements, and is loaded as None")
        )

    def foreign(
        self, class_name: str, making: _core.Making, parts: list[Any], origin: _core.Origin
    ) -> Any:
        if making is _core.Making.UNKNOWN and not parts:
            return Object(class_name, {})
        call = Call(class_name, making, tuple(parts), origin)
        value = builtin_value(call, self._framework or "")
        return loaded_object(call, self._roles) if value is None else value

    def reference(self) -> Object:
        return Object("<cycle>", {})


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
        self._values: dict[str, Any] = checkpoint.values(True, _Maker(None, keep_alive))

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


@interruptible
def open(source: Path | IO[bytes], *, format: str = "", allow_unfinished: bool = False) -> Reader:
    """Reads the index of a checkpoint in any format, and no tensor data."""
    checkpoint, keep_alive = _open(source, format, allow_unfinished)
    warn_of(checkpoint.warnings)
    return Reader(checkpoint, keep_alive)


@interruptible
def load(
    source: Path | IO[bytes],
    framework: Framework = "numpy",
    map_location: object = None,
    *,
    format: str = "",
    allow_unfinished: bool = False,
) -> Any:
    """Reads a checkpoint in any format into nested values with that framework's tensors.

    Nothing in the file is run: an object of any other class comes back as an `Object`,
    which can be edited and saved again.

    `map_location` is a device of the framework, or its name. With torch's "meta", no tensor data is
    read. Without it, Paddle's tensors go to its current device, and all others to the CPU.
    """
    _require_known(framework)
    device = device_for(framework, map_location)
    checkpoint, keep_alive = _open(source, format, allow_unfinished)
    warn_of(checkpoint.warnings)
    maker = _Maker(framework, keep_alive, device)
    value = checkpoint.values(False, maker)
    for loss in sorted(maker.losses):
        warn(loss)
    return value
