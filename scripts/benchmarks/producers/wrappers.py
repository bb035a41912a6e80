"""Writes the tensors of SOURCE.safetensors into FOLDER as a .pt2, a joblib dump and in wrappers."""

from __future__ import annotations

import gzip
import json
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path
from typing import Any

import joblib
import safetensors.torch
import torch
import zstandard


class Holder(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x + 1


def module_of(tensors: dict[str, Any]) -> Any:
    root = Holder()
    for name, tensor in tensors.items():
        *path, last = name.split(".")
        module = root
        for part in path:
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = getattr(module, part)
        module.register_parameter(last, torch.nn.Parameter(tensor))
    return root


def report(label: str, path: Path, compressed: bool = False) -> None:
    row = {"label": label, "path": str(path), "compressed": compressed, "verify_flags": []}
    print(json.dumps(row), flush=True)


def main() -> None:
    tensors = {
        name: each.clone() for name, each in safetensors.torch.load_file(sys.argv[1]).items()
    }
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)

    program = torch.export.export(module_of(tensors), (torch.ones(1),))
    torch.export.save(program, folder / "model.pt2")
    report("pt2", folder / "model.pt2")
    joblib.dump({name: each.numpy() for name, each in tensors.items()}, folder / "model.joblib")
    report("joblib", folder / "model.joblib")

    plain = folder / "model.pt"
    torch.save(tensors, plain)
    with tarfile.open(folder / "model.tar", "w") as tar:
        tar.add(plain, plain.name)
    report("torch in tar", folder / "model.tar")
    with zipfile.ZipFile(folder / "model.zip", "w") as archive:
        archive.write(plain, plain.name)
    report("torch in zip", folder / "model.zip")
    with plain.open("rb") as source, gzip.open(folder / "model.pt.gz", "wb", 1) as gzipped:
        shutil.copyfileobj(source, gzipped)
    report("torch in gzip", folder / "model.pt.gz", compressed=True)
    with plain.open("rb") as source, (folder / "model.pt.zst").open("wb") as target:
        zstandard.ZstdCompressor(level=1).copy_stream(source, target)
    report("torch in zstd", folder / "model.pt.zst", compressed=True)
    plain.unlink()


if __name__ == "__main__":
    main()
