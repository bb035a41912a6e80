"""How long a training loop stands still for a save, side by side with the alternatives.

Each round times a bare copy into touched memory, `ckpt.async_save` and torch's distributed
`async_save`, with warm buffers and no earlier save under way. Usage: FOLDER [ROUNDS].
"""

from __future__ import annotations

import shutil
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ckpt
import torch
import torch.distributed.checkpoint as dcp

Shapes = dict[str, tuple[int, ...]]


def gpt2_medium() -> Shapes:
    width = 1024
    shapes: Shapes = {"wte": (50257, width), "wpe": (1024, width)}
    shapes.update({"ln_f.weight": (width,), "ln_f.bias": (width,)})
    matrices = {"attn": (1, 3), "proj": (1, 1), "up": (1, 4), "down": (4, 1)}
    for layer in range(24):
        for name, (rows, columns) in matrices.items():
            shapes[f"h.{layer}.{name}.weight"] = (rows * width, columns * width)
            shapes[f"h.{layer}.{name}.bias"] = (columns * width,)
        for name in ("ln_1.weight", "ln_1.bias", "ln_2.weight", "ln_2.bias"):
            shapes[f"h.{layer}.{name}"] = (width,)
    return shapes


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


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def main() -> None:
    warnings.simplefilter("ignore")
    rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 7
    workloads: dict[str, Shapes] = {"L": {"w": (10, 1 << 26)}, "M": gpt2_medium()}
    for name, shapes in workloads.items():
        times = measure(shapes, Path(sys.argv[1]) / "stall", rounds)
        print(f"{name}: ckpt stalls {spread([ours for _, ours, _ in times])} s")
        print(f"  over a bare copy: {spread([ours / bare for bare, ours, _ in times])}")
        print(f"  over torch's async_save: {spread([ours / theirs for _, ours, theirs in times])}")


if __name__ == "__main__":
    main()
