"""Writes a model as TensorFlow and Keras do. Usage: tensorflow_keras.py SOURCE FOLDER"""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

# The scripts beside this one would hide the packages of their names.
sys.path = [each for each in sys.path if Path(each).resolve() != Path(__file__).resolve().parent]
tf: Any = importlib.import_module("tensorflow")
keras: Any = importlib.import_module("keras")


def report(label: str, path: Path, *flags: str) -> None:
    row = {"label": label, "path": str(path), "compressed": False, "verify_flags": flags}
    print(json.dumps(row), flush=True)


def write_tensorflow(arrays: dict[str, Any], folder: Path) -> None:
    checkpoint = tf.train.Checkpoint(**{name: tf.Variable(each) for name, each in arrays.items()})
    checkpoint.write(str(folder / "tensorflow/ckpt"))
    report("TensorFlow checkpoint", folder / "tensorflow/ckpt.index")
    size = sum(each.nbytes for each in arrays.values())
    policy = tf.train.experimental.MaxShardSizePolicy(size // 8)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    checkpoint.write(str(folder / "tensorflow-sliced/ckpt"), options)
    report("TensorFlow checkpoint in slices", folder / "tensorflow-sliced/ckpt.index")


def write_keras(arrays: dict[str, Any], folder: Path) -> None:
    def store(_: Any, group: Any) -> None:
        for name, array in arrays.items():
            group[name] = array

    # Keras would number the variables. Under their own names, they need only lose `vars.`.
    model = type("Weights", (keras.Model,), {"save_own_variables": store})()
    model.built = True
    model.save_weights(folder / "model.weights.h5")
    report("Keras weights", folder / "model.weights.h5", "--root", "vars")
    model.save(folder / "model.keras")
    report("Keras model (.keras)", folder / "model.keras", "--root", "vars")


def main() -> None:
    arrays = load_file(sys.argv[1])
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    write_tensorflow(arrays, folder)
    write_keras(arrays, folder)


if __name__ == "__main__":
    main()
