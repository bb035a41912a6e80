"""`diff` beside `verify --rtol`. Usage: BUILD_FOLDER ROUNDS, in an empty folder."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from timing import Command, Contender, race, remove, run
from workloads import random_items, shapes_of

CKPT, ROUNDS = Path(sys.argv[1]) / "ckpt", int(sys.argv[2])


def made(path: str, workload: str, dtype: str = "f32", seed: int = 0) -> str:
    Path("items.json").write_text(json.dumps(random_items(shapes_of(workload), dtype)))
    run([CKPT, "save", path, "--items", "items.json", "--seed", seed, "--no-sync"])
    return path


def converted(source: str, path: str, *flags: str) -> str:
    run([CKPT, "convert", source, path, *flags, "--no-sync"])
    return path


def exiting(code: int, *arguments: str) -> list[Command]:
    """Both contenders go through a shell, which turns the right exit code into 0."""
    return [["sh", "-c", f'"$@"; [ $? = {code} ]', "sh", CKPT, *arguments]]


def compare(job: str, before: str, after: str, *flags: str, code: int = 1) -> None:
    """`verify` passes, and so stays on its fastest path."""
    os.sync()
    own = Contender("ckpt", exiting(code, "diff", before, after))
    verify = exiting(0, "verify", before, after, "--rtol", "1e-2", *flags)
    race(job, own, [Contender("verify --rtol", verify, target=1.5)], ROUNDS)
    remove(after)


def main() -> None:
    source = made("M.safetensors", "M")
    compare("M, diff, equal", source, made("twin.safetensors", "M"), code=0)
    narrow = converted(source, "narrow.safetensors", "--cast", "bf16")
    compare("M, diff, all differ", source, converted(narrow, "near.safetensors", "--cast", "f32"))
    compare("M, diff, against torch", source, converted(narrow, "near.pt", "--cast", "f32"))
    compare("M, diff, against bfloat16", source, narrow)
    prefix = ("--add-prefix", "model.")
    compare("M, diff, all renamed", source, converted(source, "new.safetensors", *prefix), *prefix)
    remove(source)

    half = made("half.safetensors", "M", "bf16")
    other = made("other.safetensors", "M", "bf16", seed=1)
    compare("M in bfloat16, diff, all differ", half, other, "--atol", "2")
    remove(half)

    small = made("S.safetensors", "S")
    other = made("other.safetensors", "S", seed=1)
    compare("S, diff, all differ", small, other, "--atol", "2")
    remove(small)


if __name__ == "__main__":
    main()
