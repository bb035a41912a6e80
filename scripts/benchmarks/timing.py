"""Times whole processes side by side, and prints the ratios."""

from __future__ import annotations

import mmap
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[object]


@dataclass
class Contender:
    name: str
    commands: Sequence[Command]
    output: str | None = None  # Removed before each run.
    target: float | None = None  # The most that our time may be, over this one's.
    is_script: bool = False  # Each command ends its stderr with its time without the imports.
    check: Command | None = None  # Proves that the output is right.
    is_limit: bool = False  # Only moves the bytes, so nothing can be much faster.
    undo: Sequence[Command] = ()  # They remove outputs that are not one local path.


Prepare = Callable[[Contender], None]


def run(command: Command) -> tuple[float, str]:
    words = [str(word) for word in command]
    start = time.perf_counter()
    result = subprocess.run(
        words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False
    )
    seconds = time.perf_counter() - start
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed: {result.stderr}")
    return seconds, result.stderr


def remove(path: str | None) -> None:
    if path is not None and Path(path).is_dir():
        shutil.rmtree(path)
    elif path is not None:
        Path(path).unlink(missing_ok=True)


def inputs_of(contender: Contender) -> set[Path]:
    named = [Path(word) for each in contender.commands for word in each if isinstance(word, str)]
    paths = [path for path in named if not path.is_absolute()]
    return {file for path in paths for file in (path, *path.rglob("*")) if file.is_file()}


def warm(contender: Contender) -> None:
    """Before every run, since some systems evict pages that lie idle for a minute."""
    room = bytearray(1 << 20)
    for path in inputs_of(contender):
        with path.open("rb", buffering=0) as file:
            while file.readinto(room):
                pass


def cold(contender: Contender) -> None:
    for path in inputs_of(contender):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def touch_free_memory(output_size: int) -> None:
    """A virtual machine may hand free memory back to its host, and then waits for each new page."""
    size = output_size * 3 // 2
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for at in range(0, size, mmap.PAGESIZE):
            memory[at] = 1


def await_fresh_memory() -> None:
    """Linux reports free memory to the host after 2 s. So whoever runs sooner after another
    program gets that one's pages, and the order of a race would decide it."""
    time.sleep(3)


def warm_with_fresh_memory(contender: Contender) -> None:
    warm(contender)
    await_fresh_memory()


def warm_with_free_memory(contender: Contender) -> None:
    warm(contender)
    touch_free_memory(sum(path.stat().st_size for path in inputs_of(contender)))


def time_once(contender: Contender, prepare: Prepare) -> tuple[float, float]:
    """With and without Python's imports. Short commands are repeated, for their median."""
    runs: list[tuple[float, float]] = []
    repeats = contender.output is None and not contender.undo and prepare is warm
    prepare(contender)
    while not runs or (repeats and sum(each[0] for each in runs) < 0.3):
        results = [run(command) for command in contender.commands]
        whole = sum(seconds for seconds, _ in results)
        work = sum(float(err.split()[-1]) for _, err in results) if contender.is_script else whole
        runs.append((whole, work))
    return statistics.median_low(runs)


def clear(contender: Contender) -> None:
    for command in contender.undo:
        run(command)
    if contender.output is not None or contender.undo:
        remove(contender.output)
        os.sync()


def rehearse(contender: Contender) -> float:
    """Checks the output, and returns the peak memory in MiB."""
    timed = [["/usr/bin/time", "-f", "%M", *command] for command in contender.commands]
    peak = max(int(run(command)[1].split()[-1]) for command in timed)
    if contender.check is not None:
        run(contender.check)
    clear(contender)
    return peak / 1024


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def race(
    job: str,
    ours: Contender,
    peers: Sequence[Contender],
    rounds: int,
    prepare: Prepare = warm,
) -> None:
    """Each round runs all of them, and the order turns around each time."""
    everyone = [ours, *peers]
    peaks = [rehearse(each) for each in everyone]
    times: list[list[tuple[float, float]]] = [[] for _ in everyone]
    for turn in range(rounds):
        for index in list(range(len(everyone)))[:: -1 if turn % 2 else 1]:
            times[index].append(time_once(everyone[index], prepare))
            clear(everyone[index])

    own = [whole for whole, _ in times[0]]
    limits = [theirs for peer, theirs in zip(peers, times[1:]) if peer.is_limit]
    print(f"\n{job}: {spread(own)} s, {peaks[0]:.0f} MiB")
    for peer, theirs, peak in zip(peers, times[1:], peaks[1:]):
        for column in range(2 if peer.is_script else 1):
            seconds = [each[column] for each in theirs]
            ratios = [mine / other for mine, other in zip(own, seconds)]
            verdict = ""
            if peer.target is not None and column == 0:
                met = statistics.median(ratios) <= peer.target
                verdict = f"{'met' if met else 'MISSED'}: at most {peer.target:g}"
                if limits and not peer.is_limit:
                    floor = [bare[0] / other for bare, other in zip(limits[0], seconds)]
                    verdict += f"; the bare loop has {spread(floor)}"
            name = "  without imports" if column else peer.name
            about = f"{statistics.median(seconds):.3g} s" + ("" if column else f", {peak:.0f} MiB")
            print(f"  over {name:28} {spread(ratios):30} {about:20} {verdict}".rstrip(), flush=True)
