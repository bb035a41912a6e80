"""Tensors on devices: whether `_core` can read them there, and the framework's copy if not."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ckpt import _core
from ckpt._errors import Error, warn

_NOT_CUDA = "ckpt reads only the memory of CUDA devices itself"
# DLPack's numbers for the kinds of device.
_DLPACK_CPU = 1
_DLPACK_HOST = (_DLPACK_CPU, 3)
_DLPACK_CUDA = (2, 13)

_announced: set[str] = set()


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from a view's start to its furthest."""
    return 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True) if step > 0)


def torch_shows_memory(tensor: Any) -> bool:
    """Whether its storage, offset and strides say where its elements are. XLA's do not."""
    return bool(tensor.is_cpu or tensor.is_cuda or tensor.device.type in ("xpu", "mps"))


def _cuda_problem(address: int | None) -> str:
    """Why `_core` cannot read there, or without an address on any CUDA device; empty if it can."""
    try:
        _core.check_cuda_memory(id(_announced) if address is None else address)
    except Error as error:
        # A runtime that works refuses an address on the host as a mistake of ours.
        return "" if address is None and error.kind == "usage" else str(error)
    return ""


class _StorageCopy:
    """The host's copy of a torch storage, of which only the parts that views need are filled.

    The pages of the rest are never touched, and so cost nothing.
    """

    def __init__(self, torch: Any, size: int) -> None:
        self._bytes = torch.from_numpy(np.empty(size, np.uint8))
        self._edges: list[int] = []  # Where each filled stretch begins and ends, in order.

    def gaps(self, begin: int, end: int) -> list[tuple[int, int]]:
        first, last = bisect.bisect_right(self._edges, begin), bisect.bisect_left(self._edges, end)
        edges = [begin, *self._edges[first:last], end][first % 2 :]
        return list(zip(edges[::2], edges[1::2], strict=False))

    def view_like(self, tensor: Any, begin: int, end: int) -> Any:
        """`tensor` lies between those bytes of the storage."""
        on_device = tensor.new_empty(0, dtype=self._bytes.dtype).set_(tensor.untyped_storage())
        for start, stop in self.gaps(begin, end):
            self._bytes[start:stop].copy_(on_device[start:stop])
        first, last = bisect.bisect_left(self._edges, begin), bisect.bisect_right(self._edges, end)
        self._edges[first:last] = [begin] * (1 - first % 2) + [end] * (1 - last % 2)
        return self._bytes[begin:end].view(tensor.dtype).as_strided(tensor.shape, tensor.stride())


class HostCopies:
    """The copies that the frameworks make for one save. Tensors that are tied share theirs.

    Each entry keeps its original alive, so that no other tensor gets the same address.
    """

    def __init__(self) -> None:
        self._views: dict[Hashable, list[tuple[Any, Any]]] = {}
        self._storages: dict[Hashable, _StorageCopy] = {}
        self._reasons: dict[str, str] = {}  # With the first device that each applied to.

    def announce(self) -> None:
        """Says why the frameworks had to copy, once for each reason in the life of the process."""
        for reason, device in self._reasons.items():
            if reason not in _announced:
                _announced.add(reason)
                warn(
                    f"tensors on {device} are first copied to the host by their framework, which "
                    f"takes more time and memory; {reason}"
                )

    def readable_torch(self, torch: Any, tensor: Any) -> Any:
        """The tensor itself if `_core` can read it, or else its copy on the host."""
        if tensor.is_cpu:
            return tensor
        if tensor.numel() == 0:
            return tensor.cpu()
        is_cuda = tensor.is_cuda and not getattr(torch.version, "hip", None)
        if not (reason := _cuda_problem(tensor.data_ptr()) if is_cuda else _NOT_CUDA):
            return tensor
        self._reasons.setdefault(reason, str(tensor.device))
        if not torch_shows_memory(tensor):
            return self._copy_opaque(torch, tensor)
        if not hasattr(tensor, "untyped_storage"):  # Before torch 2.
            return self._copy_once(tensor, (tensor.device, tensor.data_ptr()), tensor.stride())
        return self._copy_with_storage(torch, tensor)

    def readable_paddle(self, paddle: Any, tensor: Any) -> Any:
        """Likewise."""
        if tensor.place.is_cpu_place():
            return tensor
        if 0 in tensor.shape:
            return tensor.cpu()
        is_cuda = tensor.place.is_gpu_place() and not paddle.is_compiled_with_rocm()
        if not (reason := _cuda_problem(tensor.data_ptr()) if is_cuda else _NOT_CUDA):
            return tensor
        self._reasons.setdefault(reason, str(tensor.place))
        return self._copy_once(tensor, (str(tensor.place), tensor.data_ptr()), tensor.strides)

    def readable_dlpack(self, array: Any) -> Any:
        """Likewise for an array of any other library. The copy is a capsule or a NumPy array."""
        kind = array.__dlpack_device__()[0] if hasattr(array, "__dlpack_device__") else _DLPACK_CPU
        if kind in _DLPACK_HOST:
            return array
        if not (reason := _cuda_problem(None) if kind in _DLPACK_CUDA else _NOT_CUDA):
            return array
        self._reasons.setdefault(reason, str(getattr(array, "device", "a device")))
        try:
            return array.__dlpack__(dl_device=(_DLPACK_CPU, 0), copy=True)
        except (TypeError, ValueError, BufferError, RuntimeError):
            # Older libraries cannot be asked that way. CuPy has `get`, and most others `__array__`.
            return np.asarray(array.get() if hasattr(array, "get") else array)

    def note_oneflow(self, tensor: Any) -> None:
        """Its tied weights are one Python object, which is described only once."""
        if tensor.is_cuda:
            self._reasons.setdefault("OneFlow does not tell their addresses", str(tensor.device))

    def _copies_of(self, tensor: Any, start: Hashable, strides: Sequence[int]) -> list[Any]:
        key = (start, tensor.dtype, tuple(tensor.shape), tuple(strides))
        return self._views.setdefault(key, [])

    def _copy_once(self, tensor: Any, start: Hashable, strides: Sequence[int]) -> Any:
        if not (known := self._copies_of(tensor, start, strides)):
            known.append((tensor, tensor.cpu()))
        return known[0][1]

    def _copy_with_storage(self, torch: Any, tensor: Any) -> Any:
        storage = tensor.untyped_storage()
        place = (tensor.device, storage.data_ptr(), storage.nbytes())
        begin = tensor.storage_offset() * tensor.element_size()
        if not (known := self._copies_of(tensor, (place, begin), tensor.stride())):
            elements = span(tensor.shape, tensor.stride())
            end = begin + elements * tensor.element_size()
            whole = self._storages.get(place)
            # A thin slice would bring all the gaps between its elements along.
            if elements > tensor.numel() and (whole is None or whole.gaps(begin, end)):
                known.append((tensor, tensor.cpu()))
            else:
                whole = self._storages[place] = whole or _StorageCopy(torch, storage.nbytes())
                known.append((tensor, whole.view_like(tensor, begin, end)))
        return known[0][1]

    # Two rows of one matrix can give the same storage, offset and strides, so the bits must agree.
    def _copy_opaque(self, torch: Any, tensor: Any) -> Any:
        try:
            start = (tensor.untyped_storage()._cdata, tensor.storage_offset())
        except (AttributeError, RuntimeError):  # It has no storage to share.
            return tensor.cpu()
        known, copy = self._copies_of(tensor, start, tensor.stride()), tensor.cpu().contiguous()

        def bits(host: Any) -> Any:
            return host.as_strided([host.numel()], [1]).view(torch.uint8)

        for _, earlier in known:
            if torch.equal(bits(earlier), bits(copy)):
                return earlier
        known.append((tensor, copy))
        return copy
