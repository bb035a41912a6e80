"""The workloads' files, and the programs that commands.py times on them."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from timing import Command, Contender, Prepare, clear, cold, remove, run, time_once, warm
from workloads import random_items, shapes_of

BUILD = Path(sys.argv[1])
CKPT = BUILD / "ckpt"
BARE = BUILD / "scripts/benchmarks/ckpt_bare"
EMPTY = BUILD / "scripts/benchmarks/ckpt_empty"
SCRIPT = [sys.executable, Path(__file__).with_name("peers.py")]

SUFFIXES = {"pickle": ".pkl", "folder": "/", "torch": ".pt", "safetensors": ".safetensors"}
# Each format is read once and written once.
RING = list(zip(SUFFIXES, [*list(SUFFIXES)[1:], "pickle"]))


def saved(path: str, items: dict[str, str], *flags: object) -> None:
    Path("items.json").write_text(json.dumps(items))
    run([CKPT, "save", path, "--items", "items.json", "--no-sync", *flags])
    os.sync()


def made(workload: str, form: str = "safetensors", *flags: object, stem: str = "") -> str:
    """The workload in that format, flushed and in the cache."""
    path = f"{stem or workload}{SUFFIXES[form]}"
    if not Path(path).exists():
        saved(path, random_items(shapes_of(workload)), *flags)
    return path


def forget_workloads() -> None:
    for name in os.listdir():
        remove(name)
    os.sync()


def ours(*arguments: object) -> Contender:
    return Contender("ckpt", [[CKPT, *arguments]])


def convert(
    source: str, form: str, *flags: object, name: str = "ckpt", target: float | None = None
) -> Contender:
    output = "out" + SUFFIXES[form]
    transforms = flags if {"--cast", "--transpose"} & set(flags) else ()
    return Contender(
        name,
        [[CKPT, "convert", source, output, *flags]],
        output,
        target,
        check=[CKPT, "verify", source, output, *transforms],
    )


def script_convert(source: str, form: str, target: float, *protocol: int) -> Contender:
    output = "out" + SUFFIXES[form]
    return Contender(
        "the script",
        [[*SCRIPT, "convert", source, output, *protocol]],
        output,
        target,
        True,
        [CKPT, "verify", source, output],
    )


def cp(source: str, target: float, flushed: bool = True) -> Contender:
    commands: list[Command] = [["cp", "-r", source, "copy"], ["sync"]]
    return Contender(
        "cp, sync" if flushed else "cp", commands[: 2 if flushed else 1], "copy", target
    )


def bare_variant(
    job: str, way: str, threads: int, files: tuple[str, ...], target: float | None
) -> Contender:
    output = "copy" if job == "copy" else None
    command = [BARE, job, way, threads, *files, *([output] if output else [])]
    return Contender(
        f"bare {job} {way} x{threads}",
        [command],
        output,
        target,
        check=["cmp", files[0], output] if output else None,
        is_limit=True,
    )


@cache
def bare(job: str, *files: str, target: float | None = None, prepare: Prepare = warm) -> Contender:
    """The fastest way to do that job, found by trying."""
    cores = len(os.sched_getaffinity(0))
    counts = {"copy": [cores, 4 * cores], "read": [2]}.get(job, [cores])
    ways = ["pread", "map", "direct" if prepare is cold else "populate"]
    variants = [bare_variant(job, way, count, files, target) for way in ways for count in counts]

    def trial(variant: Contender) -> float:
        seconds = time_once(variant, prepare)[0]
        clear(variant)
        return seconds

    trials = [[trial(each) for each in variants] for _ in range(2)]
    bests = [min(column) for column in zip(*trials)]
    return variants[bests.index(min(bests))]


@contextmanager
def inside_mount(*what: str) -> Iterator[bool]:
    """Works in a new mount. False if it cannot be made."""
    Path("mount").mkdir()
    if subprocess.run(["mount", *what, "mount"], check=False).returncode != 0:
        print(f"\nskipped, since `mount {' '.join(what)}` failed. It needs root.")
        yield False
        return
    try:
        os.chdir("mount")
        yield True
    finally:
        os.chdir("..")
        run(["umount", "mount"])
