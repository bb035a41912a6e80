"""torch_ranks.py SOURCE.safetensors FOLDER: saves the tensors from two ranks, as FSDP2 would."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

sys.path.append(str(Path(__file__).resolve().parents[3] / "tests" / "interop"))
from forked_ranks import run_ranks


def save(source: str, folder: Path) -> None:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    with safe_open(source, "pt") as file:
        names = file.keys()
        state = {
            name: distribute_tensor(file.get_tensor(name), mesh, [Shard(0)], src_data_rank=None)
            for name in names
        }
    dcp.save(state, checkpoint_id=folder / "torch-dcp")
    (folder / "torch-ranks").mkdir(exist_ok=True)
    torch.save(state, folder / f"torch-ranks/model_world_size_2_rank_{dist.get_rank()}.pt")


def main() -> None:
    folder = Path(sys.argv[2])
    run_ranks(2, save, sys.argv[1], folder)
    for name in ("torch-dcp", "torch-ranks"):
        row = {"label": name, "path": str(folder / name), "compressed": False}
        print(json.dumps({**row, "verify_flags": []}))


if __name__ == "__main__":
    main()
