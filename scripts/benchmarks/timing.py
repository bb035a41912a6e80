"""Times whole processes side by side, and prints the ratios."""

from __future__ import annotations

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


def time_once(contender: Contender, prepare: Callable[[], None]) -> tuple[float, float]:
    """With and without Python's imports. Short commands are repeated, for their median."""
    runs: list[tuple[float, float]] = []
    while not runs or (contender.output is None and sum(each[0] for each in runs) < 0.3):
        prepare()
        results = [run(command) for command in contender.commands]
        whole = sum(seconds for seconds, _ in results)
        work = sum(float(err.split()[-1]) for _, err in results) if contender.is_script else whole
        runs.append((whole, work))
    return statistics.median_low(runs)


def clear(contender: Contender) -> None:
    if contender.output is not None:
        remove(contender.output)
        os.sync()


def rehearse(contender: Contender) -> float:
    """Warms the cache, checks the output, and returns the peak memory in MiB."""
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
    prepare: Callable[[], None] = lambda: None,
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
    print(f"\n{job}: {spread(own)} s, {peaks[0]:.0f} MiB")
    for peer, theirs, peak in zip(peers, times[1:], peaks[1:]):
        for column in range(2 if peer.is_script else 1):
            seconds = [each[column] for each in theirs]
            ratios = [mine / other for mine, other in zip(own, seconds)]
            verdict = ""
            if peer.target is not None and column == 0:
                met = statistics.median(ratios) <= peer.target
                verdict = f"{'met' if met else 'MISSED'}: at most {peer.target:g}"
            name = "  without imports" if column else peer.name
            about = f"{statistics.median(seconds):.3g} s" + ("" if column else f", {peak:.0f} MiB")
            print(f"  over {name:22} {spread(ratios):30} {about:20} {verdict}".rstrip(), flush=True)
