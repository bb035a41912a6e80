"""The terms in which the package describes a value to `_core`, beside Python's builtin types."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ckpt._core import Making, Origin


@dataclass
class Memory:
    """A tensor."""

    exporter: object  # Anything with DLPack or the buffer protocol.
    dtype: str | None = None  # None: the exporter's own.
    stream: int = 0
    parameter: bool = False
    internal_name: str = ""
    requires_grad: bool = False
    bare: bool = False  # It stays a NumPy array in the formats of its origin.
    origin: Origin = Origin.NONE
    subclass: object = None
    attributes: dict[str, Any] | None = None


class Role(NamedTuple):
    """What a file says of a tensor that the loaded one does not show, as fields of `Memory`."""

    parameter: bool
    requires_grad: bool
    bare: bool
    origin: Origin
    subclass: object


class Parts(NamedTuple):
    """A call, and what is done to its result, as in a pickle."""

    callable: Any
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] | None = None
    state: Any = None
    items: list[Any] | None = None
    entries: dict[Any, Any] | None = None


@dataclass
class Call:
    """An object, or with `Making.NAME` a class or function, whose parts are (module, name)."""

    class_name: str
    making: Making
    parts: tuple[Any, ...]
    origin: Origin
    is_object: bool = True  # Otherwise it only spells a container.
    roles: dict[int, Role] | None = None  # Of a loaded object's tensors, by their id.


@dataclass
class Again:
    """A reference to `value`, which may enclose it."""

    value: object
