"""Saving from one rank of a job, and the frameworks' tensors that are spread over its ranks."""

import sys
from collections.abc import Callable
from typing import Any

from ckpt._errors import Error
from ckpt._exporting import torch_memory_of


def framework_world() -> tuple[int, int] | None:
    """The rank and world size, for processes that were spawned without a launcher's variables."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _gatherer(value: Any) -> Callable[[], Any] | None:
    """The collective call that makes a global tensor whole; None for any other value."""
    torch, paddle, flow = map(sys.modules.get, ("torch", "paddle", "oneflow"))
    if torch is not None and isinstance(value, torch.Tensor) and hasattr(value, "full_tensor"):
        return lambda: value.detach().full_tensor()
    if paddle is not None and isinstance(value, paddle.Tensor) and value.is_dist():
        return lambda: paddle.distributed.unshard_dtensor(value)
    if flow is not None and isinstance(value, flow.Tensor) and value.is_global:
        everywhere = flow.placement("cpu", list(range(flow.env.get_world_size())))
        return lambda: value.detach().to_global(everywhere, flow.sbp.broadcast).to_local()
    return None


def is_own_piece(whole: Any, spread: Any) -> bool:
    """Whether gathering took no memory, as when every rank has all of the tensor already."""
    if hasattr(spread, "_local_value"):
        piece = spread._local_value()
        return bool(piece._is_initialized() and piece.data_ptr() == whole.data_ptr())
    if hasattr(spread, "full_tensor") and hasattr(spread, "to_local"):
        return torch_memory_of(spread.to_local()) == torch_memory_of(whole) != (0, 0)
    return False


def gatherer(value: Any, may_gather: bool) -> Callable[[], Any] | None:
    """As `_gatherer`, but refuses a global tensor unless every rank is saving."""
    gather = _gatherer(value)
    if gather is not None and not may_gather:
        raise Error(
            "this tensor is spread over several ranks; save on every rank with global_dst_rank=0"
            + (', or with format="torch-dcp"' if hasattr(value, "full_tensor") else ""),
            "unsupported",
        )
    return gather
