"""Gets at the memory of each framework's tensors, without copying it and without importing any."""

import functools
import sys
from typing import Any

import numpy as np

from ckpt._core import Origin
from ckpt._devices import HostCopies, span, torch_shows_memory
from ckpt._errors import Error
from ckpt._terms import Memory

_NO_MEMORY = (
    "this tensor has a shape, but not the memory for it; it may be freed, offloaded or sharded, "
    "or only traced"
)
_UNINITIALIZED = "this tensor is not initialized yet"


def is_tensor_of(framework: str, value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get(framework), "Tensor", ()))


@functools.cache
def dtype_name(dtype: object) -> str:
    return str(dtype).rpartition(".")[2].lower()


def from_numpy(array: Any) -> Memory:
    dtype = array.dtype
    is_number = dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"
    is_long_double = dtype.type in (np.longdouble, np.clongdouble)
    if isinstance(array, np.ma.MaskedArray) or not is_number or is_long_double:
        raise Error(f"a {type(array).__name__} of dtype {dtype} cannot be saved", "unsupported")
    array = np.asarray(array)
    if not dtype.isnative or any(step < 0 or step % dtype.itemsize for step in array.strides):
        array = array.astype(dtype.newbyteorder("="), order="C")
    # Neither protocol knows every dtype, but both know every size.
    return Memory(array.view(f"u{dtype.itemsize}") if dtype.itemsize <= 8 else array, dtype.name)


def torch_memory_of(tensor: Any) -> tuple[int, int]:
    """The address and size of its storage. One that is missing, or only pretends, is (0, 0)."""
    try:
        storage = (
            tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
        )
        return storage.data_ptr(), storage.nbytes()
    except (RuntimeError, ValueError):
        return 0, 0


def _lacks_memory(tensor: Any, memory: tuple[int, int]) -> bool:
    if (count := tensor.numel()) == 0:
        return False
    address, size = memory
    needed = count if tensor.is_contiguous() else span(tensor.shape, tensor.stride())
    return not address or size < (tensor.storage_offset() + needed) * tensor.element_size()


def torch_problem(torch: Any, tensor: Any, memory: tuple[int, int]) -> str:
    """Why its elements cannot be read; empty if they can, or if it wraps others."""
    is_subclass = type(tensor) not in (torch.Tensor, torch.nn.Parameter)
    if is_subclass and torch.nn.parameter.is_lazy(tensor):
        return _UNINITIALIZED + "; run a batch through its module first"
    if tensor.is_quantized:
        return "a quantized tensor cannot be saved; dequantize() it, or save its int_repr()"
    if tensor.is_nested:
        return "a nested tensor cannot be saved; unbind() it"
    if tensor.layout != torch.strided:
        return f"a tensor of layout {tensor.layout} cannot be saved; use its to_dense()"
    if tensor.is_meta:
        return "a meta tensor has no data to save"
    if is_subclass:
        if hasattr(tensor, "to_local") or hasattr(tensor, "local_shards"):
            return "this is one rank's piece of a tensor; gather it first"
        if type(tensor).__module__.startswith("torch._subclasses."):
            return f"a {type(tensor).__name__} has no data to save"
        if is_wrapper(torch, tensor):
            return ""
    return _NO_MEMORY if torch_shows_memory(tensor) and _lacks_memory(tensor, memory) else ""


def is_wrapper(torch: Any, tensor: Any) -> bool:
    """Whether it stands for other tensors, which are its attributes."""
    dispatches = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return dispatches and torch_memory_of(tensor)[0] == 0 and tensor.numel() > 0


def from_torch(torch: Any, tensor: Any, copies: HostCopies) -> Memory:
    """Given one without a `torch_problem`."""
    data = torch.Tensor.detach(tensor).resolve_conj().resolve_neg()
    data = copies.readable_torch(torch, data)
    same_size = {1: torch.uint8, 2: torch.int16}.get(data.element_size())
    data = data if same_size is None else data.view(same_size)
    # A subclass, or a mode such as FakeTensorMode, may have answered with anything.
    if type(data) is not torch.Tensor and _lacks_memory(data, torch_memory_of(data)):
        raise Error(_NO_MEMORY, "unsupported")
    return Memory(
        torch.utils.dlpack.to_dlpack(data),
        dtype_name(tensor.dtype),
        torch.cuda.current_stream(data.device).cuda_stream if data.is_cuda else 0,
        isinstance(tensor, torch.nn.Parameter),
        requires_grad=tensor.requires_grad,
        origin=Origin.TORCH,
    )


def paddle_problem(tensor: Any) -> str:
    # In this order, since asking more of a cleared tensor crashes Paddle.
    if not tensor.is_dense() and not tensor.is_dist():
        sparse = tensor._is_initialized()
        return "a sparse tensor cannot be saved; use its to_dense()" if sparse else _UNINITIALIZED
    if 0 in tensor.shape or tensor.is_dist():
        return ""
    if not tensor._is_initialized():
        return _UNINITIALIZED + ", or its memory was freed"
    if not hasattr(tensor, "_holder_size"):  # Paddle 2 does not tell.
        return ""
    needed = tensor._offset() + span(tensor.shape, tensor.strides) * tensor.element_size()
    return _NO_MEMORY if tensor._holder_size() < needed else ""


def paddle_parameter_name(paddle: Any, tensor: Any) -> str:
    """Only parameters keep their names from run to run, and optimizers find their state by them."""
    return str(tensor.name) if isinstance(tensor, paddle.base.framework.EagerParamBase) else ""


def from_paddle(paddle: Any, tensor: Any, copies: HostCopies, to_host: bool) -> Memory:
    """With `to_host`, nothing keeps the tensor's memory on its device."""
    if problem := paddle_problem(tensor):
        raise Error(problem, "unsupported")
    data = tensor.detach().cpu() if to_host else copies.readable_paddle(paddle, tensor.detach())
    # The releases without `__dlpack__` export every view as if it were contiguous.
    if any(step < 0 for step in data.strides) or not hasattr(data, "__dlpack__"):
        data = data.contiguous()
    stream = 0
    if data.place.is_gpu_place():
        place = paddle.CUDAPlace(tensor.place.gpu_device_id())
        stream = paddle.device.current_stream(place).stream_base.cuda_stream
    capsule = paddle.utils.dlpack.to_dlpack(data)
    name = paddle_parameter_name(paddle, tensor)
    dtype = dtype_name(tensor.dtype)
    return Memory(capsule, dtype, stream, bool(name), name, not tensor.stop_gradient)


def is_paddles_static_tensor(value: Any) -> bool:
    kind = type(value)
    return kind.__name__ in ("DenseTensor", "LoDTensor") and kind.__module__.startswith("paddle.")


def from_paddles_static_tensor(tensor: Any) -> Memory:
    """It shows only a copy of its memory, and bfloat16 as uint16."""
    if not tensor._is_initialized():
        raise Error(_UNINITIALIZED, "unsupported")
    memory = from_numpy(np.array(tensor))
    return Memory(memory.exporter, "bfloat16") if memory.dtype == "uint16" else memory


def from_dlpack(array: Any, copies: HostCopies) -> Memory:
    readable = copies.readable_dlpack(array)
    return from_numpy(readable) if isinstance(readable, np.ndarray) else Memory(readable)


def from_oneflow(flow: Any, tensor: Any, copies: HostCopies) -> Memory:
    if tensor.is_lazy:
        raise Error("a tensor of a graph that is being built has no data to save", "unsupported")
    copies.note_oneflow(tensor)
    # OneFlow computes in the background, and this is the call that waits for it. On the CPU it
    # shares the memory, but it widens bfloat16.
    array = tensor.detach().numpy()
    if tensor.dtype == flow.bfloat16:
        memory = Memory(np.asarray(array.view("u4") >> 16).astype("u2"), "bfloat16")
    else:
        memory = from_numpy(array)
    memory.parameter = isinstance(tensor, flow.nn.Parameter)
    memory.requires_grad = tensor.requires_grad
    return memory
