"""Asks a live object how it is made, as `pickle` does."""

import copyreg
import operator
import sys
from collections.abc import Iterable
from typing import Any

from ckpt._core import Making, Origin
from ckpt._errors import Error
from ckpt._terms import Call, Parts

_MODULE_CLASSES = [("torch.nn", "Module"), ("paddle.nn", "Layer"), ("oneflow.nn", "Module")]


def _refusal(value: Any, reason: object) -> Error:
    kind = type(value).__qualname__
    return Error(f"a value of type {kind} cannot be saved: {reason}", "unsupported")


def _origin(value: Any, is_outermost: bool) -> Origin:
    # paddle.load raises on an iterable object, but does not look inside any other.
    return Origin.PYTHON_ITERABLE if is_outermost and isinstance(value, Iterable) else Origin.PYTHON


def by_name(value: Any, name: str, is_outermost: bool) -> Call:
    """A class, a function, or a constant such as `torch.float32`."""
    module = getattr(value, "__module__", None) or type(value).__module__
    try:
        found = operator.attrgetter(name)(sys.modules[module])
    except (KeyError, AttributeError):
        found = None
    if found is not value:
        raise Error(
            f"{module}.{name} cannot be saved, since no loader could import it by that name",
            "unsupported",
        )
    return Call(f"{module}.{name}", Making.NAME, (module, name), _origin(value, is_outermost))


def reduced(value: Any, is_outermost: bool) -> Call:
    if type(value) is object:
        raise _refusal(value, "it has no content")
    if any(isinstance(value, getattr(sys.modules.get(m), n, ())) for m, n in _MODULE_CLASSES):
        raise _refusal(value, "save its state_dict()")
    try:
        reducer: Any = copyreg.dispatch_table.get(type(value))
        answer = reducer(value) if reducer else value.__reduce_ex__(2)
    except Exception as error:
        raise _refusal(value, error) from error
    if isinstance(answer, str):
        return by_name(value, answer, is_outermost)
    function, arguments, state, items, entries, setter = (*answer, None, None, None, None)[:6]
    if setter is not None:
        raise _refusal(value, "a function sets its state")
    making, keywords = Making.NEW_OBJECT, None
    if getattr(function, "__name__", "") == "__newobj__":
        function, *arguments = arguments
    elif getattr(function, "__name__", "") == "__newobj_ex__":
        function, arguments, keywords = arguments
    else:
        making = Making.REDUCE
    items = None if items is None else list(items)
    entries = None if entries is None else dict(entries)
    parts = Parts(
        function, tuple(arguments), keywords or None, state, items or None, entries or None
    )
    return Call(type(value).__qualname__, making, parts, _origin(value, is_outermost))
