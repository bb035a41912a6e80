"""How long a training loop stands still for a save, side by side with the alternatives.

Each round times a bare copy into touched memory, `ckpt.async_save` and torch's distributed
`async_save`, with warm buffers and no earlier save under way.
Usage: FOLDER [ROUNDS [WORKLOAD...]].
"""

from __future__ import annotations

import shutil
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ckpt
import torch
import torch.distributed.checkpoint as dcp
from timing import spread
from workloads import Shapes, shapes_of


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    # Torch's threads spin for a while after a copy, and would take a core from whatever is next.
    time.sleep(0.5)
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def measure(shapes: Shapes, folder: Path, rounds: int) -> list[tuple[float, float, float]]:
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


def main() -> None:
    warnings.simplefilter("ignore")
    # Otherwise it might time the framework's copy in place of ours.
    warnings.simplefilter("error", ckpt.CheckpointWarning)
    rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 7
    for name in sys.argv[3:] or "LM":
        times = measure(shapes_of(name), Path(sys.argv[1]) / "stall", rounds)
        print(f"\n{name}: ckpt stalls {spread([ours for _, ours, _ in times])} s")
        print(f"  over a bare copy: {spread([ours / bare for bare, ours, _ in times])}")
        print(f"  over torch's async_save: {spread([ours / theirs for _, ours, theirs in times])}")


if __name__ == "__main__":
    main()
