"""Gets at the memory of each framework's tensors, without copying it and without importing any."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ckpt._errors import Error


@dataclass
class Memory:
    exporter: object  # Anything with DLPack or the buffer protocol.
    dtype: str | None = None  # None: the exporter's own.
    stream: int = 0
    parameter: bool = False
    internal_name: str = ""
    frozen: bool = False


def _dtype_name(dtype: object) -> str:
    return str(dtype).rpartition(".")[2].lower()


def _from_numpy(array: Any) -> Memory:
    dtype = array.dtype
    if isinstance(array, np.ma.MaskedArray) or (
        dtype.kind not in "biufc" and dtype.type.__module__ != "ml_dtypes"
    ):
        raise Error(f"a {type(array).__name__} of dtype {dtype} cannot be saved", "unsupported")
    if not dtype.isnative or any(step < 0 or step % dtype.itemsize for step in array.strides):
        array = array.astype(dtype.newbyteorder("="), order="C")
    # Neither protocol knows every dtype, but both know every size.
    return Memory(array.view(f"u{dtype.itemsize}") if dtype.itemsize <= 8 else array, dtype.name)


def _from_torch(torch: Any, tensor: Any) -> Memory:
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) or not hasattr(tensor, "to_local")
    special = tensor.is_quantized or tensor.is_meta or tensor.is_nested
    if special or not plain or tensor.layout != torch.strided:
        raise Error("only dense, local tensors with data can be saved", "unsupported")
    data = tensor.detach().resolve_conj().resolve_neg()
    if not data.is_cuda:
        data = data.cpu()
    same_size = {1: torch.uint8, 2: torch.int16}.get(data.element_size())
    data = data if same_size is None else data.view(same_size)
    return Memory(
        torch.utils.dlpack.to_dlpack(data),
        _dtype_name(tensor.dtype),
        torch.cuda.current_stream(data.device).cuda_stream if data.is_cuda else 0,
        isinstance(tensor, torch.nn.Parameter),
        frozen=not tensor.requires_grad,
    )


def _from_paddle(paddle: Any, tensor: Any) -> Memory:
    on_gpu = tensor.place.is_gpu_place()
    data = tensor.detach() if on_gpu or tensor.place.is_cpu_place() else tensor.detach().cpu()
    if any(step < 0 for step in data.strides):
        data = data.contiguous()
    stream = 0
    if on_gpu:
        place = paddle.CUDAPlace(tensor.place.gpu_device_id())
        stream = paddle.device.current_stream(place).stream_base.cuda_stream
    capsule = paddle.utils.dlpack.to_dlpack(data)
    # Only parameters keep their names from run to run, and optimizers find their state by them.
    name = tensor.name if isinstance(tensor, paddle.base.framework.EagerParamBase) else ""
    return Memory(
        capsule, _dtype_name(tensor.dtype), stream, bool(name), name, tensor.stop_gradient
    )


def _from_oneflow(flow: Any, tensor: Any) -> Memory:
    # OneFlow computes in the background, and this is the call that waits for it. On the CPU it
    # shares the memory, but it widens bfloat16.
    array = tensor.detach().numpy()
    if tensor.dtype == flow.bfloat16:
        memory = Memory(np.asarray(array.view("u4") >> 16).astype("u2"), "bfloat16")
    else:
        memory = _from_numpy(array)
    memory.parameter = isinstance(tensor, flow.nn.Parameter)
    memory.frozen = not tensor.requires_grad
    return memory


def adapt(value: Any) -> object:
    """A `Memory`, or one of Python's own values, for a value that is neither."""
    if isinstance(value, np.ndarray):
        return _from_numpy(value)
    if isinstance(value, np.generic):
        is_number = value.dtype.kind in "biuf" and value.dtype.itemsize <= 8
        return value.item() if is_number else _from_numpy(np.asarray(value))
    for name, export in (
        ("torch", _from_torch),
        ("paddle", _from_paddle),
        ("oneflow", _from_oneflow),
    ):
        framework = sys.modules.get(name)
        if framework is not None and isinstance(value, framework.Tensor):
            return export(framework, value)
    if isinstance(value, bytearray):
        return bytes(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__dlpack__"):
        return Memory(value)
    try:
        return _from_numpy(np.asarray(memoryview(value)))
    except TypeError:
        raise Error(
            f"a value of type {type(value).__qualname__} cannot be saved: only tensors, real "
            "numbers, text, bytes and containers of them can (for a module, save its state_dict())",
            "unsupported",
        ) from None
