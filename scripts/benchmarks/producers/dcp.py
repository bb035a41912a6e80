"""dcp.py SOURCE.safetensors FOLDER: saves the tensors from two ranks, as FSDP2 would."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

sys.path.append(str(Path(__file__).resolve().parents[3] / "tests" / "interop"))
from forked import run_ranks


def save(source: str, path: Path) -> None:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    with safe_open(source, "pt") as file:
        names = file.keys()
        state = {
            name: distribute_tensor(file.get_tensor(name), mesh, [Shard(0)], src_data_rank=None)
            for name in names
        }
    dcp.save(state, checkpoint_id=path)


def main() -> None:
    path = Path(sys.argv[2], "torch-dcp")
    run_ranks(2, save, sys.argv[1], path)
    row = {"label": "torch-dcp", "path": str(path), "compressed": False, "verify_flags": []}
    print(json.dumps(row))


if __name__ == "__main__":
    main()
