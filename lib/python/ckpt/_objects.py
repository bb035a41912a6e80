"""Objects that were loaded without their classes, and their way back into a file."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ckpt._core import Making, Origin
from ckpt._errors import Error
from ckpt._terms import Again, Call, Parts, Role

_GONE = object()


@dataclass(eq=False)
class Object:
    """An object of a class that was not imported: its name, and what the file holds of it.

    Saving it writes the object back, with the changes that were made to `members`.
    """

    class_name: str
    members: dict[str, Any]
    _loaded: _Loaded | None = field(default=None, init=False, repr=False)
    _target: object = field(default=None, init=False, repr=False)  # Of a "<cycle>".


@dataclass
class _Loaded:
    call: Call
    counts: dict[str, int] = field(default_factory=dict)  # How often each label occurs.
    roles: dict[str, Role] = field(default_factory=dict)


class LoadedDefaultDict(collections.defaultdict[Any, Any]):
    """A defaultdict that stays one when it is saved again."""

    origin = Origin.PYTHON
    foreign_factory: Object | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return (collections.defaultdict, *super().__reduce__()[1:])


_roles: dict[int, tuple[weakref.ref[Any], Role]] = {}


def remember_role(tensor: Any, role: Role) -> None:
    # OneFlow's tensors take no weak references. Within an object, that has their roles.
    if type(tensor).__weakrefoffset__:
        key, forget = id(tensor), _roles.pop
        _roles[key] = weakref.ref(tensor, lambda _: forget(key, None)), role


def role_of(tensor: Any) -> Role | None:
    known = _roles.get(id(tensor))
    return known[1] if known is not None and known[0]() is tensor else None


def label_of(key: Any, position: int) -> str:
    if isinstance(key, bytes):
        return key.decode(errors="surrogateescape")
    if isinstance(key, Object) and key._loaded and key._loaded.call.making is Making.NAME:
        return key.class_name
    return str(key) if type(key) in (str, int) else f"#{position}"


def _is_slots_state(state: Any) -> bool:
    if type(state) is not tuple or len(state) != 2:
        return False
    return isinstance(state[0], dict | None) and isinstance(state[1], dict)


_Visit = Callable[[str, Any, bool], Any]


def _map_level(level: Any, visit: _Visit) -> Any:
    if level is None:
        return None
    if _is_slots_state(level):
        return tuple(_map_level(each, visit) for each in level)
    if not isinstance(level, dict):
        return type(level)(visit(str(index), each, False) for index, each in enumerate(level))
    is_module = all(isinstance(level.get(key), dict) for key in ("_parameters", "_modules"))
    mapped = {}
    for position, (key, value) in enumerate(dict.items(level)):
        if is_module and key in ("_parameters", "_buffers", "_modules") and isinstance(value, dict):
            mapped[key] = _map_level(value, visit)
        else:
            mapped[key] = visit(label_of(key, position), value, True)
    if all(mapped[key] is level[key] for key in mapped):
        return level
    edited = level.copy()
    edited.clear()
    for key, value in mapped.items():
        if value is not _GONE:
            edited[key] = value
    return edited


def _map_members(parts: Parts, visit: _Visit) -> Parts:
    """With each member replaced by `visit(label, value, is_in_a_dict)`.

    The labels are those of dotted names, to which the parts of a call add no level.
    """
    arguments, keywords, items, entries = (
        _map_level(level, visit)
        for level in (parts.arguments, parts.keywords, parts.items, parts.entries)
    )
    is_level = isinstance(parts.state, dict | None) or _is_slots_state(parts.state)
    state = _map_level(parts.state, visit) if is_level else visit("__state__", parts.state, False)
    return Parts(parts.callable, arguments, keywords, state, items, entries)


def loaded_object(call: Call, roles: dict[int, Role]) -> Object:
    """`roles` has those of the loaded tensors, by their id."""
    result = Object(call.class_name, {})
    loaded = result._loaded = _Loaded(call)

    def note(label: str, value: Any, _keyed: bool) -> Any:
        result.members[label] = value
        loaded.counts[label] = loaded.counts.get(label, 0) + 1
        if id(value) in roles:
            loaded.roles[label] = roles[id(value)]
        return value

    if call.making is not Making.NAME:
        _map_members(Parts(*call.parts), note)
    return result


def _with_added(call: Call, parts: Parts, added: dict[str, Any]) -> Parts:
    if parts.entries is not None:
        return parts._replace(entries={**parts.entries, **added})
    if _is_slots_state(parts.state):
        return parts._replace(state=(parts.state[0], {**parts.state[1], **added}))
    is_blank = parts.state is None and call.making is not Making.REDUCE and not parts.arguments
    if not is_blank and not isinstance(parts.state, dict):
        raise Error(f"a {call.class_name} has no place for {next(iter(added))!r}", "unsupported")
    return parts._replace(state={**(parts.state or {}), **added})


def describe_loaded(value: Object) -> Call | Again:
    if value._target is not None:
        return Again(value._target)
    loaded = value._loaded
    if loaded is None or loaded.call.making is Making.UNKNOWN:
        raise Error(
            f"an Object of class {value.class_name!r} cannot be saved, since ckpt.load did not "
            "find how it is made",
            "unsupported",
        )
    call, members, left = loaded.call, value.members, dict(loaded.counts)
    if value.class_name != call.class_name:
        raise Error(f"the class of a loaded {call.class_name} cannot be changed", "unsupported")
    if call.making is Making.NAME:
        if members:
            raise Error(f"{call.class_name} is a name, and has no members", "unsupported")
        return call

    def edit(label: str, old: Any, keyed: bool) -> Any:
        left[label] -= 1
        if label not in members and not keyed:
            raise Error(
                f"a {call.class_name} cannot do without its member {label!r}", "unsupported"
            )
        # Where a label occurs twice, `members` has the last. A dict whose entries are also its
        # attributes has each twice, and both follow an edit.
        return members.get(label, _GONE) if left[label] == 0 or is_mirrored(label, old) else old

    def is_mirrored(label: str, old: Any) -> bool:
        twin = parts.state.get(label, _GONE) if isinstance(parts.state, dict) else _GONE
        return twin is old or (type(twin) is type(old) in (int, float, str) and bool(twin == old))

    parts = Parts(*call.parts)
    edited = _map_members(parts, edit)
    if added := {label: each for label, each in members.items() if label not in loaded.counts}:
        edited = _with_added(call, edited, added)
    # A tensor that has taken a parameter's place is a parameter.
    roles = {id(members[label]): role for label, role in loaded.roles.items() if label in members}
    return Call(call.class_name, call.making, edited, call.origin, roles=roles)
