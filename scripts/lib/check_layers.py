"""Checks that includes follow the order of the layers. Run it from the project's root."""

from __future__ import annotations

import re
import sys
from pathlib import Path

LAYERS = [
    "model",
    "io",
    "kernels",
    "sources",
    "codecs",
    "formats",
    "ops",
    "training",
    "distributed",
]


def breaches(folder: Path, allowed: list[str]) -> list[str]:
    return [
        f"{path}: includes from {layer}/"
        for path in sorted([*folder.rglob("*.h"), *folder.rglob("*.cpp")])
        for layer in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
        if layer in LAYERS and layer not in allowed
    ]


def main() -> str | None:
    found = [
        each for name in ("app", "lib/include", "lib/python") for each in breaches(Path(name), [])
    ]
    for folder in sorted(Path("lib/src").iterdir()):
        found += breaches(folder, LAYERS[: LAYERS.index(folder.name) + 1])
    return "\n".join(found) or None


if __name__ == "__main__":
    sys.exit(main())
