"""Writes a safetensors file's tensors as GGUF, in one file and as a set of parts.

Usage: gguf_files.py SOURCE.safetensors FOLDER
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import gguf
from safetensors.numpy import load_file


def main() -> None:
    tensors, folder = load_file(sys.argv[1]), Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for label, name, most in [("gguf", "one", 0), ("gguf, split", "set", -(-len(tensors) // 4))]:
        writer = gguf.GGUFWriter(folder / f"{name}.gguf", "gpt2", split_max_tensors=most)
        for tensor_name, array in tensors.items():
            writer.add_tensor(tensor_name, array)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        path = str(min(folder.glob(f"{name}*.gguf")))
        row = {"label": label, "path": path, "compressed": False}
        print(json.dumps({**row, "verify_flags": ["--tensors-only"]}))


if __name__ == "__main__":
    main()
