from __future__ import annotations

import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any, NoReturn

import numpy as np

from ckpt import _core
from ckpt._errors import about, warn, warn_of
from ckpt._interruption import interruptible
from ckpt._keywords import Path, ReadFlags, command_for
from ckpt._loading.builtin_values import builtin_value
from ckpt._loading.converting import CONVERTERS, Framework, require_known, to_torch
from ckpt._loading.locations import device_for
from ckpt._loading.reading import Reads
from ckpt._loading.slicing import View, sliced
from ckpt._loading.targets import TorchTarget
from ckpt._objects import Object, loaded_object, remember_role
from ckpt._pending import when_saved
from ckpt._terms import Call, Role

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Loader:
    """Makes a framework's tensors. Those that share the memory that is read into are filled last,
    all together. The others are read one by one, so that the host holds only one of them."""

    def __init__(
        self, command: _core.Command, framework: Framework, map_location: object, mmap: bool = False
    ) -> None:
        require_known(framework)
        self.framework = framework
        self._command = command
        self._device = device_for(framework, map_location)
        self._kind = "cpu" if framework != "torch" or self._device is None else self._device.type
        self._shares = framework in ("numpy", "torch") and self._kind == "cpu"
        self._mapper = _core.Mapper() if mmap and self._shares else None
        self._last = Reads(command)

    def tensor(self, name: str, view: View, is_whole: bool = True) -> Any:
        array, data = view.array, view.array.data()
        dtype, shape = array.dtype, array.shape
        if self._kind == "meta" or (self._kind == "cuda" and not view.flipped):
            tensor = to_torch(None, dtype, shape, self._device)
            if self._kind == "cuda":
                self._last.into_target(name, data, is_whole, TorchTarget(tensor))
            return tensor
        framework = self.framework
        # Neither has a tensor for the arrays of a NumPy generator's state.
        if array.bare and dtype in ("uint32", "uint64") and framework in ("paddle", "oneflow"):
            framework = "numpy"
        memory = self._bytes(name, view, data, is_whole)
        tensor = CONVERTERS[framework](memory, dtype, shape, self._device)
        if framework == "paddle" and array.internal_name and is_whole:
            tensor.name = array.internal_name
        return tensor

    def finish(self) -> None:
        self._last.run()

    def _bytes(self, name: str, view: View, data: _core.Data, is_whole: bool) -> Any:
        shape = view.array.shape
        item_size = data.size // max(math.prod(shape), 1) or 1
        if self._mapper and (mapped := self._mapper.map(data, item_size)) is not None:
            return mapped
        if self._shares and not view.flipped:
            return self._last.into_bytes(name, data, is_whole)
        now = Reads(self._command)
        memory = now.into_bytes(name, data, is_whole)
        now.run()
        if not view.flipped:
            return memory
        return np.flip(memory.reshape(*shape, item_size), view.flipped).copy().reshape(-1)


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
    """A tensor that is still in its file. Basic slicing gives another, and reads nothing."""

    def __init__(
        self,
        view: View,
        keep_alive: object = None,
        role: Role | None = None,
        attributes: Any = None,
        is_whole: bool = True,
    ) -> None:
        self._view = view
        self._keep_alive = keep_alive
        self._role = role
        self._attributes = attributes
        self._is_whole = is_whole
        self.dtype = view.array.dtype
        self.shape = tuple(view.array.shape)

    def __repr__(self) -> str:
        return f"LazyTensor({self.dtype}, {list(self.shape)})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("it is still in its file; read() it first")

    def __copy__(self) -> LazyTensor:
        return LazyTensor(
            self._view, self._keep_alive, self._role, self._attributes, self._is_whole
        )

    def __getitem__(self, index: Any) -> LazyTensor:
        """Takes integers, slices, `...` and None, as NumPy does."""
        return LazyTensor(sliced(self._view, index), self._keep_alive, is_whole=False)

    def _is_tied_to(self, other: LazyTensor) -> bool:
        own, others = ((each._view.array.place, each.dtype, each.shape) for each in (self, other))
        return own == others

    @interruptible
    def read(self, framework: Framework = "numpy", map_location: object = None) -> Any:
        """Reads it. The arguments are those of `load`.

        It checks the CRC, if the file has one. A slice reads only what it covers, and so does not.
        """
        loader = _Loader(_core.Command({}, [], 0), framework, map_location)
        tensor = loader.tensor("", self._view, self._is_whole)
        loader.finish()
        losses: set[str] = set()
        if self._role is not None:
            _dress(tensor, self._role, self._attributes, framework, losses)
        for loss in sorted(losses):
            warn(loss)
        return tensor


class _Maker:
    """Makes the values that `_core` cannot. Without a loader, tensors stay in their file."""

    def __init__(self, loader: _Loader | None, keep_alive: object) -> None:
        self._loader = loader
        self._framework = loader.framework if loader else ""
        self._keep_alive = keep_alive
        self._tensors: dict[str, Any] = {}
        self._roles: dict[int, Role] = {}
        self.losses: set[str] = set()

    def tensor(
        self, array: _core.Array, origin: _core.Origin, subclass: Any, attributes: Any, name: str
    ) -> Any:
        role = Role(array.parameter, array.requires_grad, array.bare, origin, subclass)
        if self._loader is None:
            return LazyTensor(View(array), self._keep_alive, role, attributes)
        view = repr((array.place, array.dtype, array.shape))
        if view not in self._tensors:
            self._tensors[view] = self._loader.tensor(name, View(array))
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
        value = builtin_value(call, self._framework)
        return loaded_object(call, self._roles) if value is None else value

    def reference(self) -> Object:
        return Object("<cycle>", {})


def reading_command(function: str, format: str, flags: ReadFlags) -> _core.Command:
    given = {**flags, "from_": format} if format else flags
    return command_for(function, ReadFlags, given, for_from="format")


def open_with(
    command: _core.Command, source: Path | IO[bytes], model: _core.Borrowed | None = None
) -> tuple[_core.Checkpoint, object]:
    """The checkpoint, and what has to live as long as it is read."""
    copy = None
    if not isinstance(source, (str, bytes, os.PathLike)):
        # Formats are read at random, which a file object may not allow.
        suffix = os.path.splitext(str(getattr(source, "name", "")))[1]
        copy = tempfile.NamedTemporaryFile(suffix=suffix)  # noqa: SIM115
        shutil.copyfileobj(source, copy)
        copy.flush()
        source = copy.name
    try:
        return command.open(when_saved(source), model), copy
    finally:
        warn_of(command.take_warnings())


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
def open(source: Path | IO[bytes], *, format: str = "", **flags: Unpack[ReadFlags]) -> Reader:
    """Reads the index of a checkpoint in any format, and no tensor data. See `load` for `flags`."""
    return Reader(*open_with(reading_command("open", format, flags), source))


@interruptible
def load(
    source: Path | IO[bytes],
    framework: Framework = "numpy",
    map_location: object = None,
    mmap: bool = False,
    *,
    format: str = "",
    **flags: Unpack[ReadFlags],
) -> Any:
    """Reads a checkpoint in any format into nested values with that framework's tensors.

    Nothing in the file is run: an object of any other class comes back as an `Object`,
    which can be edited and saved again. `flags` are the command's, such as `cast="bf16"`.

    `map_location` is a device of the framework, or its name. With torch's "meta", no tensor data is
    read. Without it, Paddle's tensors go to its current device, and all others to the CPU.

    With `mmap`, NumPy's and torch's tensors on the CPU are copy-on-write views of the file, where
    their bytes lie in it as they are. Their CRCs are not checked. The file may be replaced by a
    rename or deleted, but must not be written to or cut while they live.
    """
    command = reading_command("load", format, flags)
    loader = _Loader(command, framework, map_location, mmap)
    checkpoint, keep_alive = open_with(command, source)
    maker = _Maker(loader, keep_alive)
    value = checkpoint.values(False, maker)
    loader.finish()
    for loss in sorted(maker.losses):
        warn(loss)
    return value
