"""Run once for each rank: saves one state from several ranks, in each way that torch can."""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor


def state(spread, large):
    torch.manual_seed(0)
    model = {
        "grid.weight": spread(torch.randn(7, 5), Shard(0), Shard(1)),
        "columns": spread(torch.randn(2, 3, 5).bfloat16(), Replicate(), Shard(2)),
        "twice": spread(torch.arange(18).reshape(3, 6), Shard(0), Shard(0)),
        "bias": torch.randn(5),
        "steps": torch.tensor(3),
    }
    if large:
        model["large"] = spread(torch.randn(5001, 4001), Shard(0), Shard(1))
    optimizer = {"moments": [spread(torch.randn(4, 2), Shard(1), Shard(0))], "lr": 0.5}
    return {"model": model, "optimizer": optimizer, "epoch": 3, "tags": ["a", None]}


def main(large):
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2, dist.get_world_size() // 2))
    spread = state(lambda tensor, *placements: distribute_tensor(tensor, mesh, placements), large)
    dcp.save(spread, checkpoint_id="dcp")
    dcp.save(spread, checkpoint_id="dcp-by-rank", use_collectives=False)
    for name, options in {
        "dcp-zstd": {"_extensions": [ZStandard()]},
        "dcp-safetensors": {"serialization_format": SerializationFormat.SAFETENSORS},
        "dcp-many-files": {"single_file_per_rank": False},
    }.items():
        dcp.save(spread, storage_writer=dcp.FileSystemWriter(name, **options))
    if dist.get_rank() == 0:
        torch.save(state(lambda tensor, *_: tensor, large), "whole.pt")
    if "--package" in sys.argv:
        import ckpt

        ckpt.save(spread, f"gathered-{dist.get_rank()}.pt", global_dst_rank=1)
    dist.destroy_process_group()


if __name__ == "__main__":
    main("--large" in sys.argv)
