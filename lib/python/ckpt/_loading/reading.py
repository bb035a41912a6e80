"""Brings tensor data into memory: all of it in one call, or in pieces through two buffers."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ckpt import _core
from ckpt._errors import Error, about
from ckpt._loading.forking import read
from ckpt._loading.targets import Target
from ckpt._pieces import Index

_LARGE_PAGE = 2 << 20
_BUFFER = 16 << 20
_ALIGNMENT = 64


def allocate(size: int) -> Any:
    return _core.allocate(size) if size >= _LARGE_PAGE else np.empty(size, np.uint8)


def _boxes(shape: tuple[int, ...], item_size: int) -> Iterator[tuple[Index, tuple[int, ...]]]:
    """Cuts a tensor into parts that fit a buffer, and that follow each other in C order."""
    row = math.prod(shape[1:]) * item_size
    if not shape or shape[0] * row <= _BUFFER:
        yield (), shape
        return
    step = max(_BUFFER // row, 1)
    for start in range(0, shape[0], step):
        stop = min(start + step, shape[0])
        for index, rest in _boxes(shape[1:], item_size):
            yield (slice(start, stop), *index), (stop - start, *rest)


def _buffer(size: int, cuda_device: Any) -> Any:
    if cuda_device is not None:
        torch = sys.modules["torch"]
        # Pinning sets up the current device, which may not be ours. Ordinary memory is only slower.
        with contextlib.suppress(RuntimeError), torch.cuda.device(cuda_device):
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
    return allocate(size)


class _Relay:
    """Fills targets through a buffer. While a GPU copies from that, a second one is filled."""

    def __init__(self, command: _core.Command, size: int, devices: set[Any]) -> None:
        self._command = command
        self._devices = devices
        device = next(iter(devices), None)
        self._buffers = [_buffer(size, device) for _ in range(2 if devices else 1)]
        self._used = 0
        self._reads: list[_core.Read] = []
        self._writes: list[tuple[Target, Index, Any, tuple[int, ...]]] = []

    def add(self, name: str, data: _core.Data, target: Target) -> None:
        offset = 0
        for index, shape in _boxes(target.shape, target.item_size):
            size = math.prod(shape) * target.item_size
            if self._used + size > self._buffers[0].size:
                self.flush()
            room = self._buffers[0][self._used : self._used + size]
            self._reads.append((data, offset, room.ctypes.data, size, name))
            self._writes.append((target, index, room, shape))
            self._used += size + -size % _ALIGNMENT
            offset += size

    def flush(self) -> None:
        read(self._command, self._reads, [])
        self.wait()  # For the other buffer, which is filled next.
        for target, index, room, shape in self._writes:
            target.write(index, room, shape)
        self._buffers.reverse()
        self._used, self._reads, self._writes = 0, [], []

    def wait(self) -> None:
        for device in self._devices:
            sys.modules["torch"].cuda.current_stream(device).synchronize()


class Reads:
    """Collects what is to be read, so that the workers can share all of it."""

    def __init__(self, command: _core.Command) -> None:
        self._command = command
        self._owners: list[Any] = []
        self._direct: list[_core.Read] = []
        self._relayed: list[tuple[str, _core.Data, Target]] = []
        self._checks: list[_core.Check] = []

    def into_bytes(self, name: str, data: _core.Data, is_whole: bool) -> Any:
        """New memory, which `run` fills."""
        memory = allocate(data.size)
        self._add_direct(name, data, memory.ctypes.data, memory)
        self._checks.append((data, is_whole, name))
        return memory

    def into_target(self, name: str, data: _core.Data, is_whole: bool, target: Target) -> None:
        if data.size != math.prod(target.shape) * target.item_size:
            raise Error(about([name], f"packed {target.dtype} cannot be loaded"), "unsupported")
        if data.size == 0:
            return
        if (address := target.address()) is not None:
            self._add_direct(name, data, address, target)
        else:
            self._relayed.append((name, data, target))
        self._checks.append((data, is_whole, name))

    def run(self) -> None:
        """Reads, and then checks the CRCs. Of a part of a tensor, only those that it covers."""
        if self._relayed:
            self._relay()
        read(self._command, self._direct, self._checks)

    def _add_direct(self, name: str, data: _core.Data, address: int, owner: object) -> None:
        self._owners.append(owner)
        self._direct.append((data, 0, address, data.size, name))

    def _relay(self) -> None:
        size = sum(data.size + _ALIGNMENT for _, data, _ in self._relayed)
        devices = {target.cuda_device for _, _, target in self._relayed} - {None}
        relay = _Relay(self._command, min(size, _BUFFER), devices)
        try:
            for name, data, target in self._relayed:
                relay.add(name, data, target)
            relay.flush()
        finally:
            relay.wait()


def are_equal(command: _core.Command, name: str, one: _core.Data, other: _core.Data) -> bool:
    """Whether two of one size hold the same bytes."""
    step = _BUFFER // 4
    for offset in range(0, one.size, step):
        size = min(step, one.size - offset)
        first, second = np.empty((2, size), np.uint8)
        rooms = ((one, first), (other, second))
        read(command, [(data, offset, room.ctypes.data, size, name) for data, room in rooms], [])
        if not np.array_equal(first, second):
            return False
    return True
