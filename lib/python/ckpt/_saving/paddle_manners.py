"""Lets `save` and `async_save` take the arguments of Paddle's functions of those names."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from ckpt import _core
from ckpt._errors import Error

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_NAMES = {"obj": "value", "path": "target"}
_FORMATS = {"use_binary_format": "paddle-binary", "safetensors": "safetensors"}


def with_paddles_names(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        for theirs, ours in _NAMES.items():
            if theirs in keywords and ours not in keywords:
                keywords[ours] = keywords.pop(theirs)
        return function(*arguments, **keywords)

    return call


def from_paddles_configs(given: Mapping[str, Any], protocol: int | None) -> dict[str, Any]:
    """The same options, in our own terms."""
    options = dict(given)
    if (older := options.pop("pickle_protocol", None)) is not None:
        protocol = older
    for config, format in _FORMATS.items():
        if options.pop(config, False):
            if options.setdefault("format", format) != format:
                raise Error(f"{config}=True does not go with {options['format']!r}", "usage")
            protocol = None  # Paddle ignores it for a file that is no pickle.
    return options if protocol is None else {**options, "protocol": protocol}


def as_paddle_writes_it(value: Any, given: Mapping[str, Any]) -> Any:
    """Its binary format holds one tensor, and not the name that a parameter has."""
    return value.detach() if given.get("use_binary_format") and hasattr(value, "detach") else value


def wants_paddles_format(target: object, has_paddle_tensors: bool) -> bool:
    """`target` is a path as bytes, or a file object. Paddle itself writes to any name."""
    if not isinstance(target, bytes):
        return has_paddle_tensors
    name = os.fsdecode(target).lower()
    looks_like_paddles = has_paddle_tensors or os.path.splitext(name)[1].startswith(".pd")
    return looks_like_paddles and not name.endswith(tuple(_core.suffixes()))
