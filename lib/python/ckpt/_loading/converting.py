"""Makes each framework's tensors of bytes. NumPy's and torch's share them, on the CPU."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ckpt import _core
from ckpt._errors import Error

Framework = Literal["numpy", "torch", "paddle", "oneflow"]
Shape = Sequence[int]


def _no_such_dtype(framework: str, dtype: str) -> Error:
    return Error(f"{framework} has no {dtype}; load it with framework='torch'", "unsupported")


def to_numpy(data: Any, dtype: str, shape: Shape, _device: None = None) -> Any:
    try:
        kind = getattr(np, "bool_" if dtype == "bool" else dtype, None)
        kind = kind or getattr(importlib.import_module("ml_dtypes"), dtype)
    except (ImportError, AttributeError):
        raise _no_such_dtype("NumPy without ml_dtypes", dtype) from None
    return data.view(kind).reshape(shape)


def to_torch(data: Any, dtype: str, shape: Shape, device: Any = None) -> Any:
    """Without data, the tensor is left uninitialized."""
    torch = importlib.import_module("torch")
    if not hasattr(torch, dtype):
        raise Error(f"this torch has no {dtype}", "unsupported")
    if data is None or data.size == 0:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=device or "cpu")
    tensor = torch.from_numpy(data).view(getattr(torch, dtype)).reshape(shape)
    return tensor if device is None else tensor.to(device)


def to_paddle(data: Any, dtype: str, shape: Shape, device: Any) -> Any:
    # Paddle takes uint16 for the bits of bfloat16.
    if dtype == "uint16":
        raise _no_such_dtype("Paddle", dtype)
    paddle = importlib.import_module("paddle")
    if dtype == "bfloat16":
        return paddle.to_tensor(data.view("u2").reshape(shape), place=device)
    if dtype.startswith("float8") and hasattr(paddle, dtype):
        bits = paddle.to_tensor(data.view("i1"), place=device)
        return bits.view(getattr(paddle, dtype)).reshape(shape)
    return paddle.to_tensor(to_numpy(data, dtype, shape), place=device)


def to_oneflow(data: Any, dtype: str, shape: Shape, device: Any) -> Any:
    flow = importlib.import_module("oneflow")
    if dtype != "bfloat16":
        return flow.tensor(to_numpy(data, dtype, shape), device=device)
    widened = (data.view("u2").astype("u4") << 16).view("f4").reshape(shape)
    return flow.tensor(widened, device=device).to(flow.bfloat16)


CONVERTERS: dict[str, Callable[[Any, str, Shape, Any], Any]] = {
    "numpy": to_numpy,
    "torch": to_torch,
    "paddle": to_paddle,
    "oneflow": to_oneflow,
}


def require_known(framework: str) -> None:
    if framework not in CONVERTERS:
        hint = _core.did_you_mean(str(framework), [*CONVERTERS], "")
        problem = f"{framework!r} is not one of {', '.join(CONVERTERS)}"
        raise Error(f"{problem}; {hint}" if hint else problem, "usage")
