"""Makes those of Python's own values that a pickle spells as calls. No other class is called."""

import collections
import importlib
from typing import Any

from ckpt._core import Making
from ckpt._objects import LoadedDefaultDict, Object
from ckpt._terms import Call, Parts

_FACTORIES = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (bool, int, float, str, list, tuple, set, dict)
    + (collections.OrderedDict, collections.Counter)
}


def _name_of(value: Any) -> str:
    is_name = isinstance(value, Object) and value._loaded is not None
    return value.class_name if is_name and value._loaded.call.making is Making.NAME else ""


def _dict(call: Call, parts: Parts) -> Any:
    result: Any
    match _name_of(parts.callable), parts.arguments:
        case "collections.OrderedDict", ():
            result = collections.OrderedDict()
        case "collections.Counter", ():
            result = collections.Counter()
        case "collections.defaultdict", (() | (Object() | None,)):
            factory = next(iter(parts.arguments), None)
            result = LoadedDefaultDict(_FACTORIES.get(_name_of(factory)))
            result.origin = call.origin
            result.foreign_factory = None if result.default_factory else factory
        case _:
            return None
    for key, value in (parts.entries or {}).items():
        result[key] = value
    vars(result).update(parts.state or {})
    return result


def builtin_value(call: Call, framework: str) -> Any:
    """None if the call makes no such value."""
    if call.making is not Making.REDUCE:
        return None
    parts = Parts(*call.parts)
    if parts.entries is not None:
        return _dict(call, parts) if isinstance(parts.state, dict | None) else None
    if parts.state is not None:
        return None
    match _name_of(parts.callable), parts.arguments, parts.items:
        case "builtins.bytearray", (bytes(data),), None:
            return bytearray(data)
        case "builtins.frozenset", (list(members),), None:
            return frozenset(members)
        case "builtins.complex", (float(real), float(imaginary)), None:
            return complex(real, imaginary)
        case "builtins.range", (int(start), int(stop), int(step)), None if step != 0:
            return range(start, stop, step)
        case "builtins.slice", (start, stop, step), None:
            return slice(start, stop, step)
        case "collections.deque", (), items:
            return collections.deque(items or ())
        case "collections.deque", (tuple(first) | list(first), int(longest)), items:
            return collections.deque([*first, *(items or ())], longest)
        case "torch.Size", (tuple(sizes),), None if framework == "torch":
            is_shape = all(type(size) is int for size in sizes)
            return importlib.import_module("torch").Size(sizes) if is_shape else sizes
        case "torch.Size" | "oneflow.Size", (tuple(sizes),), None:
            return sizes
    return None
