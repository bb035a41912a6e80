"""How long a load takes, and how much memory, side by side with torch and safetensors.

Each load runs in a new child process, so that none finds memory that an earlier one has touched.
Usage: FOLDER [ROUNDS [WORKLOAD...]].
"""

from __future__ import annotations

import functools
import multiprocessing
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ckpt
import safetensors.torch
import torch
from timing import Contender, Prepare, cold, spread, touch_free_memory, warm
from workloads import Shapes, shapes_of

State = dict[str, torch.Tensor]
BOUND_MIB = 64


def summed(state: State) -> float:
    """Touches every page."""
    return sum(float(tensor.reshape(-1)[::1024].sum()) for tensor in state.values())


def touched(state: State) -> State:
    summed(state)
    return state


def into(target: State, path: str) -> State:
    ckpt.load_into(target, path)
    return target


def copied_into(target: State, path: str) -> State:
    for name, tensor in torch.load(path).items():
        target[name].copy_(tensor)
    return target


@dataclass
class Race:
    job: str
    suffix: str
    ours: Callable[[State, str], State]
    theirs: Callable[[State, str], State]
    target: float | None = None
    fills: bool = False  # Both are given tensors to fill.


RACES = [
    Race(
        "load, over torch.load",
        ".pt",
        lambda _, path: ckpt.load(path, "torch"),
        lambda _, path: torch.load(path),
        0.8,
    ),
    Race(
        "load, over load_file and a copy",
        ".safetensors",
        lambda _, path: ckpt.load(path, "torch"),
        lambda _, path: {n: t.clone() for n, t in safetensors.torch.load_file(path).items()},
        1,
    ),
    Race(
        "mmap=True, over torch's",
        ".pt",
        lambda _, path: ckpt.load(path, "torch", mmap=True),
        lambda _, path: torch.load(path, mmap=True),
        1,
    ),
    Race(
        "mmap=True and touching every page, over torch's",
        ".pt",
        lambda _, path: touched(ckpt.load(path, "torch", mmap=True)),
        lambda _, path: touched(torch.load(path, mmap=True)),
    ),
    Race("load_into, over torch.load and a copy", ".pt", into, copied_into, fills=True),
]


def in_a_child(work: Callable[[], Any]) -> Any:
    """The parent never computes, so the child is free to start torch's threads."""
    forking = multiprocessing.get_context("fork")
    results = forking.SimpleQueue()
    child = forking.Process(target=lambda: results.put(work()))
    child.start()
    child.join()
    if child.exitcode != 0:
        raise SystemExit("a load failed")
    return results.get()


def write(shapes: Shapes, folder: Path) -> float:
    state = {name: torch.rand(shape) for name, shape in shapes.items()}
    torch.save(state, folder / "model.pt")
    safetensors.torch.save_file(state, folder / "model.safetensors")
    # Only clean pages can be dropped from the cache.
    os.sync()
    return summed(state)


def status_mib(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) / 1024


def measure(
    race: Race, side: int, shapes: Shapes, prepare: Prepare, path: str, total: float
) -> Any:
    """The seconds, and the MiB that it added at its peak."""
    target = {name: torch.zeros(shape) for name, shape in shapes.items() if race.fills}
    # Torch's threads spin for a while after their work.
    time.sleep(0.2 if race.fills else 0)
    prepare(Contender("", [[path]]))
    touch_free_memory(Path(path).stat().st_size)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = status_mib("VmRSS:"), time.perf_counter()
    state = (race.ours, race.theirs)[side](target, path)
    seconds, added = time.perf_counter() - start, status_mib("VmHWM:") - before
    if abs(summed(state) - total) > 1e-9 * total:
        raise SystemExit(f"{race.job}: the values are wrong")
    return seconds, added


def run(race: Race, shapes: Shapes, prepare: Prepare, total: float, rounds: int) -> None:
    results: tuple[list[Any], list[Any]] = ([], [])
    for turn in range(rounds):
        for side in (0, 1)[:: -1 if turn % 2 else 1]:
            given = (race, side, shapes, prepare, f"loading/model{race.suffix}", total)
            results[side].append(in_a_child(functools.partial(measure, *given)))
    ours, theirs = ([seconds for seconds, _ in side] for side in results)
    own_mib, their_mib = (max(added for _, added in side) for side in results)
    ratios = [mine / other for mine, other in zip(ours, theirs)]
    verdict = ""
    if race.target is not None:
        met = statistics.median(ratios) <= race.target
        verdict = f"; {'met' if met else 'MISSED'}: at most {race.target:g}"
    elif race.fills:
        verdict = f"; {'met' if own_mib <= BOUND_MIB else 'MISSED'}: at most {BOUND_MIB} MiB"
    print(f"  {race.job}: {spread(ratios)}{verdict}")
    print(f"    ckpt: {spread(ours)} s, {own_mib:.0f} MiB")
    print(f"    peer: {spread(theirs)} s, {their_mib:.0f} MiB", flush=True)


def main() -> None:
    os.chdir(sys.argv[1])
    rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 7
    folder = Path("loading")
    for name in sys.argv[3:] or "M":
        shapes = shapes_of(name)
        folder.mkdir()
        try:
            total = in_a_child(functools.partial(write, shapes, folder))
            for label, prepare in (("cached", warm), ("cold", cold)):
                print(f"\n{name}, {label}", flush=True)
                for race in RACES:
                    run(race, shapes, prepare, total, rounds)
        finally:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
