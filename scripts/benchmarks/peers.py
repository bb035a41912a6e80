"""What a competent user would write with the real libraries. It reads only the benchmark's files.

Usage: convert[-unflushed] SRC DST [PROTOCOL] | compare A B | list PATH. The last line on stderr is
the seconds that the work took after the imports.
"""

from __future__ import annotations

import importlib
import json
import os
import pickle
import re
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]
LIBRARIES = {".pt": "torch", ".safetensors": "safetensors.numpy"}


def load_variable(folder: Path) -> Any:
    shape = tuple(int(each) for each in re.findall(r"dim: (\d+)", (folder / "meta").read_text()))
    return np.memmap(folder / "out", "float32", "r", shape=shape).view(np.ndarray)


def load(path: Path) -> Arrays:
    if path.suffix == ".pt":
        tensors = sys.modules["torch"].load(path, mmap=True, weights_only=True)
        return {name: tensor.numpy() for name, tensor in tensors.items()}
    if path.suffix == ".safetensors":
        return dict(sys.modules["safetensors.numpy"].load_file(path))
    if path.is_dir():
        return {each.name: load_variable(each) for each in path.iterdir() if each.is_dir()}
    with path.open("rb") as file:
        return dict(pickle.load(file))


def save(arrays: Arrays, path: Path, protocol: int) -> None:
    if path.suffix == ".pt":
        torch = sys.modules["torch"]
        torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, path)
    elif path.suffix == ".safetensors":
        sys.modules["safetensors.numpy"].save_file(arrays, path)
    elif path.suffix == ".pkl":
        with path.open("wb") as file:
            pickle.dump(arrays, file, protocol)
    else:
        for name, array in arrays.items():
            (path / name).mkdir(parents=True)
            array.tofile(path / name / "out")
            dimensions = "".join(f"  dim: {each}\n" for each in array.shape)
            (path / name / "meta").write_text(f"shape {{\n{dimensions}}}\ndata_type: kFloat\n")
        (path / "snapshot_done").touch()


def flush(path: Path) -> None:
    if path.is_dir():
        os.sync()
        return
    with path.open("rb") as file:
        os.fsync(file.fileno())


def list_shapes(path: Path) -> None:
    if path.suffix == ".safetensors":
        with sys.modules["safetensors"].safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in list(file.keys())}
            listed = {name: (each.get_dtype(), each.get_shape()) for name, each in slices.items()}
    else:
        listed = {name: (str(array.dtype), array.shape) for name, array in load(path).items()}
    print(json.dumps(listed))


def main(job: str, *arguments: str) -> None:
    warnings.simplefilter("ignore")
    paths = [Path(each) for each in arguments[:2]]
    for path in paths:
        importlib.import_module(LIBRARIES.get(path.suffix, "numpy"))
    start = time.perf_counter()
    if job in ("convert", "convert-unflushed"):
        save(load(paths[0]), paths[1], int(arguments[2]) if len(arguments) > 2 else 4)
        if job == "convert":
            flush(paths[1])
    elif job == "compare":
        first, second = load(paths[0]), load(paths[1])
        if first.keys() != second.keys() or not all(
            np.array_equal(first[name], second[name]) for name in first
        ):
            sys.exit("they differ")
    else:
        list_shapes(paths[0])
    print(time.perf_counter() - start, file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
