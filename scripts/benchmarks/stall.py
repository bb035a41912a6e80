"""How long a training loop stands still for a save, side by side with the alternatives.

Each round times a bare copy into touched memory, `ckpt.async_save` and torch's distributed
`async_save`, with warm buffers and no earlier save under way. Without a GPU, two gloo ranks also
do the same with DTensors, and the slower rank's time counts.
Usage: FOLDER [ROUNDS [WORKLOAD...]].
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ckpt
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from timing import spread
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, ones
from torch.multiprocessing.spawn import spawn
from workloads import Shapes, shapes_of

RANKS = 2
Times = list[tuple[float, float, float]]


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    # Torch's threads spin for a while after a copy, and would take a core from whatever is next.
    time.sleep(0.5)
    # glibc returns what torch's last save has freed at the next large `free`, whoever calls that.
    bytearray(100_000)
    if dist.is_initialized():
        dist.barrier()
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def measure(shapes: Shapes, folder: Path, rounds: int) -> Times:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    state = {name: torch.ones(shape, device=device) for name, shape in shapes.items()}
    copies = {
        name: torch.ones(shape, pin_memory=device == "cuda") for name, shape in shapes.items()
    }

    def bare_copy() -> None:
        for name, tensor in state.items():
            copies[name].copy_(tensor, non_blocking=True)
        if device == "cuda":
            torch.cuda.synchronize()

    times = []
    for _ in range(rounds + 1):
        bare, _ = timed(bare_copy)
        ours, handle = timed(lambda: ckpt.async_save(state, folder / "ours.pt"))
        handle.wait()
        theirs, future = timed(lambda: dcp.async_save(state, checkpoint_id=folder / "theirs"))
        future.result()
        shutil.rmtree(folder)
        times.append((bare, ours, theirs))
    return times[1:]


def measure_sharded(shapes: Shapes, folder: Path, rounds: int) -> Times:
    mesh = init_device_mesh("cpu", (RANKS,))
    state = {
        name: ones(shape, device_mesh=mesh, placements=[Shard(0)]) for name, shape in shapes.items()
    }
    pairs = [(each.to_local().clone(), each.to_local()) for each in state.values()]

    times = []
    for _ in range(rounds + 1):
        bare, _ = timed(lambda: [copy.copy_(piece) for copy, piece in pairs])
        ours, handle = timed(lambda: ckpt.async_save(state, folder / "ours", format="torch-dcp"))
        handle.wait()
        theirs, future = timed(lambda: dcp.async_save(state, checkpoint_id=folder / "theirs"))
        future.result()
        slowest = torch.tensor([bare, ours, theirs])
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        if dist.get_rank() == 0:
            shutil.rmtree(folder)
        bare, ours, theirs = slowest.tolist()
        times.append((bare, ours, theirs))
    return times[1:]


def report(label: str, times: Times) -> None:
    print(f"\n{label}: ckpt stalls {spread([ours for _, ours, _ in times])} s")
    print(f"  over a bare copy: {spread([ours / bare for bare, ours, _ in times])}")
    ratios = spread([ours / theirs for _, ours, theirs in times])
    print(f"  over torch's async_save: {ratios}", flush=True)


def choose_warnings() -> None:
    warnings.simplefilter("ignore")
    # Otherwise it might time the framework's copy in place of ours.
    warnings.simplefilter("error", ckpt.CheckpointWarning)


def run_rank(rank: int, store: str, name: str, folder: Path, rounds: int) -> None:
    choose_warnings()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCAL_WORLD_SIZE=str(RANKS))
    torch.set_num_threads(max(torch.get_num_threads() // RANKS, 1))
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    times = measure_sharded(shapes_of(name), folder, rounds)
    if rank == 0:
        report(f"{name} on {RANKS} ranks", times)
    dist.destroy_process_group()


def main() -> None:
    choose_warnings()
    folder, names = Path(sys.argv[1]) / "stall", sys.argv[3:] or "LM"
    rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 7
    # These come first, while this process holds no staging memory.
    for name in () if torch.cuda.is_available() else names:
        with tempfile.TemporaryDirectory() as work:
            spawn(run_rank, (f"{work}/store", name, folder, rounds), RANKS)
    for name in names:
        report(name, measure(shapes_of(name), folder, rounds))


if __name__ == "__main__":
    main()
