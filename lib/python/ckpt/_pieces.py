"""Where a rank's piece of a DTensor or ShardedTensor lies. Nothing here talks to another rank."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ckpt._errors import Error

Index = tuple[slice, ...]


class Box(NamedTuple):
    shape: Sequence[int]
    offset: Sequence[int]  # In the whole tensor.
    own_offset: Sequence[int]  # In the rank's tensor.


def is_dtensor(tensor: Any) -> bool:
    return hasattr(tensor, "device_mesh") and hasattr(tensor, "to_local")


def local_of(dtensor: Any) -> Any:
    with sys.modules["torch"].no_grad():
        local = dtensor.to_local()
    # What `redistribute(async_op=True)` returns may still be on its way.
    return local.wait() if type(local).__name__ == "AsyncCollectiveTensor" else local


def _placed(runs: list[range]) -> list[tuple[slice, slice]]:
    """Each run of positions, and where it lies among them all."""
    ends = itertools.accumulate(map(len, runs))
    return [
        (slice(run.start, run.stop), slice(end - len(run), end))
        for run, end in zip(runs, ends, strict=True)
    ]


def _chunk(runs: list[range], count: int, which: int) -> list[range]:
    """Of all those positions, as `torch.chunk` cuts them, with empty chunks at the end."""
    size = -(-sum(map(len, runs)) // count)
    starts = (which * size - place.start for _, place in _placed(runs))
    cut = (run[max(at, 0) : max(at + size, 0)] for run, at in zip(runs, starts, strict=True))
    return [run for run in cut if run]


def unknown_placement(dtensor: Any) -> Any:
    """The first that `held_runs` does not take; None if there is none."""
    known = ("Replicate", "Shard", "_StridedShard")
    return next((each for each in dtensor.placements if type(each).__name__ not in known), None)


def held_runs(dtensor: Any) -> list[list[range]] | None:
    """This rank's runs of positions along each axis. None if it is not in the mesh."""
    mesh = dtensor.device_mesh
    if (coordinate := mesh.get_coordinate()) is None:
        return None
    held = [[range(size)] for size in dtensor.shape]
    for level, placement in enumerate(dtensor.placements):
        if placement.is_replicate():
            continue
        runs = held[placement.dim]
        # With FSDP over tensor parallelism, a rank has its share of each of several parts.
        count = getattr(placement, "split_factor", 1)
        parts = [_chunk(runs, count, part) for part in range(count)] if count > 1 else [runs]
        shares = [_chunk(part, mesh.size(level), coordinate[level]) for part in parts]
        held[placement.dim] = [run for share in shares for run in share]
    return held


def shape_problem(held: list[list[range]], local_shape: Sequence[int]) -> str:
    """Empty if the rank's tensor has the shape of its runs."""
    shape = [sum(map(len, runs)) for runs in held]
    if shape == list(local_shape) or (0 in shape and 0 in local_shape):
        return ""
    return (
        f"this rank's piece has the shape {list(local_shape)}, but its placements give it {shape}"
    )


def indexes(held: list[list[range]]) -> Iterator[tuple[Index, Index]]:
    """Each box that the runs make: in the whole tensor, and in the rank's."""
    for runs in itertools.product(*map(_placed, held)):
        yield tuple(whole for whole, _ in runs), tuple(own for _, own in runs)


def _dtensor_piece(dtensor: Any) -> tuple[Any, list[Box]]:
    if (placement := unknown_placement(dtensor)) is not None:
        raise Error(
            f"a DTensor with the placement {placement!r} cannot be saved in pieces; "
            "redistribute() it to Shard or Replicate first",
            "unsupported",
        )
    local = local_of(dtensor)
    if (held := held_runs(dtensor)) is None:
        return local, []
    if problem := shape_problem(held, local.shape):
        raise Error(problem, "unsupported")
    return local, [
        Box([s.stop - s.start for s in own], [s.start for s in whole], [s.start for s in own])
        for whole, own in indexes(held)
    ]


def _sharded_tensor_piece(sharded: Any) -> tuple[Any, list[Box]]:
    shards = sharded.local_shards()
    if len(shards) > 1:
        problem = "a ShardedTensor with several shards on one rank cannot be saved; use a DTensor"
        raise Error(problem, "unsupported")
    if not shards:
        return sys.modules["torch"].empty(0, dtype=sharded.dtype), []
    local, offset = shards[0].tensor, shards[0].metadata.shard_offsets
    return local, [Box(list(local.shape), offset, [0] * len(offset))]


def piece_of(tensor: Any) -> tuple[Any, list[Box]] | None:
    """The rank's own tensor, and its boxes. None for a torch tensor that is whole."""
    if is_dtensor(tensor):
        return _dtensor_piece(tensor)
    return _sharded_tensor_piece(tensor) if hasattr(tensor, "local_shards") else None
