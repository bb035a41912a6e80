"""Converts M from each layout of one real producer, beside a plain convert.

Usage: BUILD_FOLDER ROUNDS PRODUCER, in an empty folder, with the Python that has the producer.

`producers/PRODUCER.py SOURCE FOLDER` writes the layouts, and prints a line of JSON for each. That
has its `label` and `path`, whether it is `compressed`, the `verify_flags` that make it equal to
SOURCE, and perhaps the command of the producer's own `script` for the job.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from timing import Contender, race, remove, run
from workloads import random_items, shapes_of

CKPT, ROUNDS = Path(sys.argv[1]) / "ckpt", int(sys.argv[2])
PRODUCER = Path(__file__).with_name("producers") / f"{sys.argv[3]}.py"
SOURCE, OUTPUT = "M.safetensors", "out.safetensors"


def convert(name: str, source: str, *flags: str, target: float | None = None) -> Contender:
    command = [CKPT, "convert", source, OUTPUT, *flags]
    return Contender(name, [command], OUTPUT, target, check=[CKPT, "verify", SOURCE, OUTPUT])


def race_layout(layout: dict[str, Any]) -> None:
    # Only relative paths are brought into the page cache.
    own = convert("ckpt", os.path.relpath(layout["path"]), *layout["verify_flags"])
    has_target = not layout["compressed"] and "script" not in layout
    peers = [convert("the plain convert", SOURCE, target=1.25 if has_target else None)]
    if script := layout.get("script"):
        peers.append(Contender("its own script", [script, ["sync"]], "made/by-script", 1 / 3))
    race(f"M, from {layout['label']}", own, peers, ROUNDS)


def main() -> None:
    Path("items.json").write_text(json.dumps(random_items(shapes_of("M"))))
    run([CKPT, "save", SOURCE, "--items", "items.json", "--no-sync"])
    Path("made").mkdir()
    lines = subprocess.check_output([sys.executable, PRODUCER, SOURCE, "made"], text=True)
    os.sync()
    for line in lines.splitlines():
        race_layout(json.loads(line))
    for name in os.listdir():
        remove(name)


if __name__ == "__main__":
    main()
