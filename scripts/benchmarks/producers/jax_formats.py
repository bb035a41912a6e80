"""Writes a safetensors file's tensors with Flax and Orbax, and prints a line for each layout.

Usage: jax_formats.py SOURCE.safetensors FOLDER
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import serialization, traverse_util
from safetensors.numpy import load_file


def report(label: str, path: Path, compressed: bool) -> None:
    line = {"label": label, "path": str(path), "compressed": compressed, "verify_flags": []}
    print(json.dumps(line), flush=True)


def in_columns(array: Any) -> Any:
    devices = jax.devices()
    if array.ndim != 2 or array.shape[1] % len(devices) != 0:
        return array
    mesh = jax.sharding.Mesh(np.array(devices), ("x",))
    return jax.device_put(
        array, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(None, "x"))
    )


def main() -> None:
    folder = Path(sys.argv[2]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    tree = traverse_util.unflatten_dict(load_file(sys.argv[1]), sep=".")

    (folder / "model.msgpack").write_bytes(serialization.to_bytes(tree))
    report("Flax", folder / "model.msgpack", False)

    def save(label: str, name: str, value: Any, compressed: bool) -> None:
        handler = ocp.PyTreeCheckpointHandler(use_compression=compressed)
        ocp.Checkpointer(handler).save(folder / name, value, force=True)
        report(label, folder / name, compressed)

    save("Orbax, uncompressed", "orbax-raw", tree, False)
    save("Orbax, zstd", "orbax", tree, True)
    save("Orbax, zstd, in 4 columns", "orbax-columns", jax.tree.map(in_columns, tree), True)


if __name__ == "__main__":
    main()
