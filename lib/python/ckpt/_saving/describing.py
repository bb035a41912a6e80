"""Decides how each value that is not of a builtin type is saved.

Outside objects, a subclass of a builtin type is saved as that type, so that the file loads without
any class and with `weights_only=True`. An object needs its class anyway, so all in it keep theirs.
"""

from __future__ import annotations

import collections
import sys
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from ckpt import _core, _exporting, _pieces
from ckpt._core import Making, Origin
from ckpt._devices import HostCopies
from ckpt._errors import Error, about, warn
from ckpt._exporting import is_tensor_of
from ckpt._objects import LoadedDefaultDict, Object, describe_loaded, role_of
from ckpt._saving import ranks
from ckpt._saving.reducing import by_name, reduced
from ckpt._terms import Call, Memory, Parts


def _is_plain(value: Any, depth: int = 4) -> bool:
    """Whether an attribute can be kept without making the file harder to load."""
    if value is None or isinstance(value, (int, float, str, bytes, np.number, Object)):
        return True
    if depth == 0:
        return False
    if isinstance(value, (dict, list, tuple, set)):
        held = [*value, *dict.values(value)] if isinstance(value, dict) else value
        return all(_is_plain(each, depth - 1) for each in held)
    torch = sys.modules.get("torch")
    if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return torch is not None and isinstance(value, (torch.dtype, torch.device))
    problem = _exporting.torch_problem(torch, value, _exporting.torch_memory_of(value))
    return not problem and _is_plain(vars(value), depth - 1)


def _container(kind: type, parts: Parts, origin: Origin = Origin.PYTHON) -> Call:
    return Call(kind.__name__, Making.REDUCE, parts, origin, is_object=False)


def _torch_version(tensor: Any) -> int:
    """It rises with each change in place."""
    try:
        return int(tensor._version)
    except RuntimeError:  # Tensors of inference mode do not count.
        return 0


class Describer:
    """The `adapt` of one `_core.Borrowed`, which remembers what there is to say of the values."""

    def __init__(self, gathers: bool, is_destination: bool, in_pieces: bool = False) -> None:
        self.has_paddle_tensors = False
        self.spread: list[_core.Spread] = []
        self._in_pieces = in_pieces
        self._gathers = gathers
        self._is_destination = is_destination
        self._copies = HostCopies()
        self._losses: dict[str, list[str]] = collections.defaultdict(list)
        self._borrowed: list[tuple[str, Any, tuple[int, int], int]] = []

    def __call__(self, value: Any, within: Call | None, hashed: bool, name: str) -> object:
        if isinstance(value, np.generic):
            if value.dtype.kind in "biufUS" and not isinstance(value, np.longdouble):
                return value.item()
            value = np.asarray(value)
        if _exporting.is_paddles_static_tensor(value):
            self.has_paddle_tensors = True
            return _exporting.from_paddles_static_tensor(value)
        self.has_paddle_tensors |= is_tensor_of("paddle", value)
        if self._in_pieces and is_tensor_of("torch", value) and (own := _pieces.piece_of(value)):
            self.spread.append((name, list(value.shape), own[1]))
            return self._piece(own[0], name)
        to_host = False
        if (gather := ranks.gatherer(value, self._gathers)) is not None:
            spread, value = value, gather()
            # The other ranks keep none of it, but take the same way through the values.
            value = value if self._is_destination else np.empty(0)
            # A model may be spread because no device has room for all of it.
            to_host = self._is_destination and not ranks.is_own_piece(value, spread)
        if isinstance(value, Object):
            return describe_loaded(value)
        if isinstance(value, (type, types.FunctionType)):
            return by_name(value, value.__qualname__, within is None)
        if (memory := self._tensor(value, within, name, to_host)) is not None:
            return self._with_role(memory, value, within)
        if (container := self._container(value, within, hashed, name)) is not None:
            return container
        return reduced(value, within is None)

    def require_unmoved(self) -> None:
        """Describing one value may have run code that freed another."""
        for name, tensor, memory, _ in self._borrowed:
            if _exporting.torch_memory_of(tensor) != memory:
                message = "this tensor was freed or resized while the values were collected"
                raise Error(about([name], message), "usage")

    def warn(self) -> None:
        """For when the tensors have been read."""
        for name, tensor, _, version in self._borrowed:
            if _torch_version(tensor) != version:
                self._losses["changed during the save, so old and new values may be mixed"].append(
                    name
                )
        if self._is_destination:
            for message, names in self._losses.items():
                warn(about(names, message))
            self._copies.announce()

    def _tensor(self, value: Any, within: Call | None, name: str, to_host: bool) -> Memory | None:
        if is_tensor_of("torch", value):
            return self._torch_tensor(sys.modules["torch"], value.cpu() if to_host else value, name)
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "USO":
                return None
            memory = _exporting.from_numpy(value)
            if within is not None and within.roles is None:
                memory.bare, memory.origin = True, Origin.PYTHON
            self._note_subclass(value, (np.ndarray, np.memmap), name)
            return memory
        if is_tensor_of("paddle", value):
            return _exporting.from_paddle(sys.modules["paddle"], value, self._copies, to_host)
        if is_tensor_of("oneflow", value):
            flow = sys.modules["oneflow"]
            self._note_subclass(value, (flow.Tensor, flow.nn.Parameter), name)
            return _exporting.from_oneflow(flow, value, self._copies)
        if hasattr(type(value), "__dlpack__"):
            return _exporting.from_dlpack(value, self._copies)
        if isinstance(value, bytearray) or (within is not None and type(value) is not memoryview):
            return None
        try:
            buffer = memoryview(value)
        except TypeError:
            return None
        return _exporting.from_numpy(np.asarray(buffer))

    def _torch_tensor(self, torch: Any, tensor: Any, name: str) -> Memory | None:
        storage = _exporting.torch_memory_of(tensor)
        if problem := _exporting.torch_problem(torch, tensor, storage):
            raise Error(problem, "unsupported")
        if not storage[0] and _exporting.is_wrapper(torch, tensor):
            if not torch._utils._get_obj_state(tensor):
                raise Error(f"a {type(tensor).__name__} has no data to save", "unsupported")
            return None
        memory = _exporting.from_torch(torch, tensor, self._copies)
        self._borrowed.append((name, tensor, storage, _torch_version(tensor)))
        self._note_subclass(tensor, (torch.Tensor, torch.nn.Parameter), name)
        if attributes := vars(tensor):
            memory.attributes = self._plain_attributes(attributes, name) or None
        return memory

    def _piece(self, local: Any, name: str) -> Memory:
        if (memory := self._torch_tensor(sys.modules["torch"], local, name)) is None:
            problem = f"a piece that is a {type(local).__name__} has no elements of its own to save"
            raise Error(problem, "unsupported")
        return memory

    def _note_subclass(self, tensor: Any, plain: tuple[type, ...], name: str) -> None:
        if type(tensor) not in plain:
            loss = f"saved as a plain tensor, without the class {type(tensor).__qualname__}"
            self._losses[loss].append(name)

    def _note_attributes(self, lost: list[str], name: str) -> None:
        if lost:
            listed = ", ".join(map(repr, lost))
            self._losses[f"saved without the attribute{'s'[: len(lost) - 1]} {listed}"].append(name)

    def _plain_attributes(self, attributes: dict[str, Any], name: str) -> dict[str, Any]:
        kept = {key: each for key, each in attributes.items() if _is_plain(each)}
        self._note_attributes([key for key in attributes if key not in kept], name)
        return kept

    def _with_role(self, memory: Memory, tensor: Any, within: Call | None) -> Memory:
        # As in a state dict, a tensor outside an object does not come back asking for gradients.
        memory.requires_grad &= memory.parameter or within is not None
        role = ((within and within.roles) or {}).get(id(tensor)) or role_of(tensor)
        if role is not None and not memory.parameter:
            memory.parameter, memory.requires_grad, memory.bare, memory.origin = role[:4]
            memory.subclass = role.subclass
        # paddle.load makes no tensors of those in an object.
        if (
            within is not None
            and within.origin in (Origin.PYTHON, Origin.PYTHON_ITERABLE)
            and not memory.bare
        ):
            within.origin = Origin.ONEFLOW if is_tensor_of("oneflow", tensor) else Origin.TORCH
        return memory

    def _container(self, value: Any, within: Call | None, hashed: bool, name: str) -> object:
        """None unless it is one of Python's containers, or is saved as one."""
        kind, torch = type(value), sys.modules.get("torch")
        if kind is LoadedDefaultDict:
            factory = value.default_factory or value.foreign_factory
            parts = Parts(
                collections.defaultdict, (factory,) if factory else (), entries=dict(value)
            )
            return _container(kind, parts, value.origin)
        if torch is not None and kind is torch.Size:
            return _container(kind, Parts(kind, (tuple(value),)), Origin.TORCH)
        if torch is not None and torch.is_storage(value):
            raise Error("a storage cannot be saved; save a tensor of it", "unsupported")
        if kind is collections.OrderedDict:
            return self._ordered_dict(value, within, name)
        if within is not None:
            return None
        if isinstance(value, bytearray):
            return _container(kind, Parts(bytearray, (bytes(value),)))
        if isinstance(value, frozenset) and hashed:
            return _container(kind, Parts(frozenset, (list(value),)))
        if isinstance(value, (dict, list, tuple, set, frozenset)):
            # Some dicts show their entries as attributes too.
            shown = {*value} if isinstance(value, dict) else ()
            own = vars(value) if kind.__dictoffset__ else {}
            public = [key for key, each in own.items() if each is not None and str(key)[:1] != "_"]
            lost = [key for key in public if key not in shown]
            self._note_attributes(lost, name)
            if isinstance(value, collections.Counter):
                return _container(kind, Parts(collections.Counter, entries=dict(value)))
            return value
        return dict(value) if isinstance(value, Mapping) else None

    def _ordered_dict(self, value: Any, within: Call | None, name: str) -> object:
        attributes = vars(value)
        if attributes.keys() <= {"_metadata"}:
            return value
        state = dict(attributes) if within else self._plain_attributes(attributes, name)
        parts = Parts(type(value), state=state or None, entries=dict(value))
        return _container(type(value), parts, Origin.TORCH)
