"""Turns the `map_location` of a load into the framework's own device, before anything is read."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ckpt._errors import Error


def _numpy_device(location: Any) -> None:
    if str(location) != "cpu":
        raise ValueError("its arrays are always on the CPU")


def _torch_device(location: Any) -> Any:
    torch = importlib.import_module("torch")
    return torch.empty(0, device=torch.device(location)).device


def _require_gpu(name: str, count: Callable[[], int]) -> None:
    """Paddle and OneFlow can end the process over a GPU that is not there."""
    match = re.fullmatch(r"(?:gpu|cuda)(?::(\d+))?", name.lower())
    if match and int(match[1] or 0) >= count():
        raise ValueError(f"it sees {count()} GPU{'' if count() == 1 else 's'}")


def _paddle_device(location: Any) -> Any:
    paddle = importlib.import_module("paddle")
    if isinstance(location, str):
        _require_gpu(location, paddle.device.cuda.device_count)
        location = location.replace("cuda", "gpu")
    return paddle.to_tensor(np.zeros(1, "f4"), place=location).place


def _oneflow_device(location: Any) -> Any:
    flow = importlib.import_module("oneflow")
    _require_gpu(str(location), flow.cuda.device_count)
    return location if isinstance(location, flow.device) else flow.device(location)


_FINDERS: dict[str, Callable[[Any], Any]] = {
    "numpy": _numpy_device,
    "torch": _torch_device,
    "paddle": _paddle_device,
    "oneflow": _oneflow_device,
}


def device_for(framework: str, location: object) -> Any:
    """None leaves the choice to the framework's converter."""
    if location is None:
        return None
    if callable(location) or isinstance(location, dict):
        raise Error("map_location takes a device or its name, not a function or a dict", "usage")
    if framework != "torch" and str(location) == "meta":
        raise Error("map_location='meta' needs framework='torch'", "usage")
    try:
        return _FINDERS[framework](location)
    except Exception as error:
        # Each framework has its own idea of what to raise, down to AssertionError.
        if isinstance(error, ImportError) and error.name == framework:
            raise
        cause = str(error).strip().partition("\n")[0]
        message = f"framework={framework!r} cannot load to map_location={location!r}: {cause}"
        raise Error(message, "usage") from error
