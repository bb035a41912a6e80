"""Each framework's tensors, as places that a load writes to."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from ckpt import _exporting, _pieces
from ckpt._devices import HostCopies, torch_shows_memory
from ckpt._errors import Error
from ckpt._loading import converting
from ckpt._loading.converting import Shape
from ckpt._pieces import Index
from ckpt._terms import Memory


class Target:
    """A NumPy array, and what the tensors of all frameworks have in common."""

    framework = "numpy"
    cuda_device: Any = None  # Set if `write` only queues its copy, on that device's stream.

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.shape = tuple(tensor.shape)

    @property
    def dtype(self) -> str:
        return str(self.tensor.dtype.name)

    @property
    def item_size(self) -> int:
        return int(self.tensor.itemsize)

    def problem(self) -> str:
        """Why it cannot be filled; empty if it can."""
        return "" if self.tensor.flags.writeable else "this array is read-only"

    def identity(self) -> Hashable:
        """Equal for tied tensors."""
        tensor = self.tensor
        return (tensor.ctypes.data, tensor.dtype, self.shape, tensor.strides)

    def pieces(self) -> Iterator[tuple[Index | None, Target]]:
        """What this process holds of it, each with its place in the whole. None: all of it."""
        yield None, self

    def as_reference(self) -> Memory:
        """What a preset needs of it. Zeros stand for its values, which may be out of reach."""
        zero = np.zeros(1, "c16" if self.item_size == 16 else f"u{self.item_size}")
        zeros = np.lib.stride_tricks.as_strided(zero, self.shape, [0] * len(self.shape))
        return Memory(zeros, self.dtype)

    def address(self) -> int | None:
        """Of its elements, if they lie in C order in the host's memory."""
        is_plain = self.tensor.flags.c_contiguous and self.tensor.dtype.isnative
        return self.tensor.ctypes.data if is_plain else None

    def write(self, index: Index, data: Any, shape: Shape) -> None:
        self.tensor[index or ...] = converting.to_numpy(data, self.dtype, shape)

    def note_change(self) -> None:
        """So that a backward pass which still needs the old values fails."""


class _FrameworkTarget(Target):
    @property
    def dtype(self) -> str:
        return _exporting.dtype_name(self.tensor.dtype)

    @property
    def item_size(self) -> int:
        return int(self.tensor.element_size())


class TorchTarget(_FrameworkTarget):
    framework = "torch"

    def __init__(self, tensor: Any) -> None:
        super().__init__(tensor)
        self._torch = sys.modules["torch"]
        self.cuda_device = tensor.device if tensor.is_cuda else None

    def problem(self) -> str:
        torch, tensor = self._torch, self.tensor
        if tensor.is_meta:
            return "a meta tensor has no memory to fill; call its module's to_empty() first"
        memory = _exporting.torch_memory_of(tensor)
        if _exporting.torch_problem(torch, tensor, memory) or _exporting.is_wrapper(torch, tensor):
            return "only a dense tensor that has memory for its shape can be filled"
        axes = zip(self.shape, tensor.stride(), strict=True)
        if tensor.numel() > 0 and any(size > 1 and stride == 0 for size, stride in axes):
            return "an expanded tensor has no memory for each of its elements"
        return ""

    def identity(self) -> Hashable:
        tensor = self.tensor
        address = _exporting.torch_memory_of(tensor)[0] if torch_shows_memory(tensor) else 0
        place = (tensor.device, address, tensor.storage_offset(), tensor.stride())
        return (place, tensor.dtype, self.shape) if address else id(tensor)

    def address(self) -> int | None:
        tensor = self.tensor
        is_plain = tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
        return tensor.data_ptr() if tensor.is_cpu and is_plain else None

    def write(self, index: Index, data: Any, shape: Shape) -> None:
        piece = converting.to_torch(data, self.dtype, shape)
        queues = self.cuda_device is not None
        # A lazy device may look at the piece only after its buffer has been filled again.
        piece = piece if queues or self.tensor.is_cpu else piece.clone()
        with self._torch.inference_mode(self.tensor.is_inference()):
            self.tensor.detach()[index].copy_(piece, non_blocking=queues)

    def note_change(self) -> None:
        increment = getattr(self._torch.autograd.graph, "increment_version", None)
        if increment is not None and not self.tensor.is_inference():
            increment(self.tensor)


class DistributedTarget(TorchTarget):
    """A DTensor. Nothing here talks to another rank."""

    def __init__(self, tensor: Any) -> None:
        super().__init__(tensor)
        self._local = TorchTarget(_pieces.local_of(tensor))

    def problem(self) -> str:
        if (placement := _pieces.unknown_placement(self.tensor)) is not None:
            return f"a DTensor with the placement {placement!r} cannot be filled"
        if (held := _pieces.held_runs(self.tensor)) is None:
            return ""
        return _pieces.shape_problem(held, self._local.shape) or self._local.problem()

    def identity(self) -> Hashable:
        return self._local.identity(), self.shape

    def pieces(self) -> Iterator[tuple[Index | None, Target]]:
        if (held := _pieces.held_runs(self.tensor)) is None:
            return
        if self._local.shape == self.shape:
            yield None, self._local
            return
        for in_whole, in_piece in _pieces.indexes(held):
            yield in_whole, TorchTarget(self._local.tensor.detach()[in_piece])

    def note_change(self) -> None:
        super().note_change()
        self._local.note_change()


class PaddleTarget(_FrameworkTarget):
    framework = "paddle"

    def as_reference(self) -> Memory:
        """The values of a fresh Paddle layer tell some of its settings."""
        paddle = sys.modules["paddle"]
        if self.address() is not None:
            return _exporting.from_paddle(paddle, self.tensor, HostCopies(), to_host=False)
        memory = super().as_reference()
        memory.internal_name = _exporting.paddle_parameter_name(paddle, self.tensor)
        return memory

    def problem(self) -> str:
        if self.tensor.is_dist():
            return "Paddle's distributed tensors cannot be filled"
        unfit = _exporting.paddle_problem(self.tensor)
        return "only a dense tensor that has memory for its shape can be filled" if unfit else ""

    def identity(self) -> Hashable:
        tensor = self.tensor
        if 0 in self.shape:
            return id(tensor)
        return (str(tensor.place), tensor.data_ptr(), self.dtype, self.shape, tuple(tensor.strides))

    def address(self) -> int | None:
        is_plain = self.tensor.place.is_cpu_place() and self.tensor.is_contiguous()
        return self.tensor.data_ptr() if is_plain else None

    def write(self, index: Index, data: Any, shape: Shape) -> None:
        piece = converting.to_paddle(data, self.dtype, shape, self.tensor.place)
        with sys.modules["paddle"].no_grad():
            self.tensor[index or ...] = piece

    def note_change(self) -> None:
        self.tensor._bump_inplace_version()


class OneFlowTarget(_FrameworkTarget):
    framework = "oneflow"

    def problem(self) -> str:
        return "OneFlow's global tensors cannot be filled" if self.tensor.is_global else ""

    def identity(self) -> Hashable:
        return id(self.tensor)

    def address(self) -> None:
        return None  # It computes in the background, so only its own copies are in order.

    def write(self, index: Index, data: Any, shape: Shape) -> None:
        piece = converting.to_oneflow(data, self.dtype, shape, self.tensor.device)
        with sys.modules["oneflow"].no_grad():
            if index:
                self.tensor[index] = piece
            else:
                self.tensor.copy_(piece)


def target_of(value: Any) -> Target | None:
    """None if it is no tensor."""
    target: Target
    if _exporting.is_tensor_of("torch", value):
        if sys.modules["torch"].nn.parameter.is_lazy(value):
            raise Error("this tensor has no shape yet; run a batch through its module", "usage")
        target = DistributedTarget(value) if _pieces.is_dtensor(value) else TorchTarget(value)
    elif _exporting.is_tensor_of("paddle", value):
        target = PaddleTarget(value)
    elif _exporting.is_tensor_of("oneflow", value):
        target = OneFlowTarget(value)
    elif isinstance(value, np.ndarray):
        target = Target(value)
    elif hasattr(type(value), "__dlpack__"):
        raise Error(f"a {type(value).__name__} cannot be filled in place", "unsupported")
    else:
        return None
    return target
