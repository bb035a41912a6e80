"""Jobs that leave a file for each rank. Each saves FOLDER/, and the whole as FOLDER.pt."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def network() -> nn.Sequential:
    """Of 3 ranks, the last gets none of the 4 rows."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 7), nn.Linear(7, 4, bias=False), nn.Linear(4, 7, bias=False))
    model[2].weight = model[0].weight
    model.register_buffer("seen", torch.arange(3))
    return model


def save(state: Any, whole: Any, folder: str, prefix: str = "model") -> None:
    Path(folder).mkdir(exist_ok=True)
    name = f"{prefix}_world_size_{dist.get_world_size()}_rank_{dist.get_rank()}.pt"
    torch.save(state, f"{folder}/{name}")
    if dist.get_rank() == 0:
        torch.save(whole, f"{folder}.pt")


def fsdp2(folder: str) -> None:
    model = fsdp.fully_shard(network(), mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    save(model.state_dict(), network().state_dict(), folder)


def fsdp2_optimizer(folder: str) -> None:
    model = fsdp.fully_shard(network(), mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(2, 4)).sum().backward()
    optimizer.step()
    state = optimizer.state_dict()
    moments = {
        index: {key: each.full_tensor() if each.ndim else each for key, each in own.items()}
        for index, own in state["state"].items()
    }
    save(state, {**state, "state": moments}, folder, "optim")


def fsdp2_over_tensor_parallelism(folder: str) -> None:
    """Its rows are strided, and do not divide evenly."""
    mesh = init_device_mesh("cpu", (dist.get_world_size() // 2, 2), mesh_dim_names=("dp", "tp"))
    model = network()[:2]
    parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    fsdp.fully_shard(model, mesh=mesh["dp"])
    save(model.state_dict(), network()[:2].state_dict(), folder)


def placements(folder: str) -> None:
    """For 4 ranks, on a mesh whose order is not theirs."""
    torch.manual_seed(0)
    mesh = DeviceMesh("cpu", [[0, 2], [1, 3]], mesh_dim_names=("a", "b"))
    pair = DeviceMesh("cpu", [2, 3])
    whole = {name: torch.randn(3, 5) for name in ("grid", "copied", "sub", "pair")}
    state = {
        "grid": distribute_tensor(whole["grid"], mesh, [Shard(1), Shard(0)]),
        "copied": distribute_tensor(whole["copied"], mesh, [Replicate(), Shard(1)]),
        "sub": distribute_tensor(whole["sub"], mesh["b"], [Shard(0)]),
        "pair": distribute_tensor(whole["pair"], pair, [Shard(0)]),
    }
    terms = torch.randn(2, 2, 3)
    row, column = mesh.get_coordinate() or ()
    state["sum"] = DTensor.from_local(terms[row, column].clone(), mesh, [Partial(), Shard(0)])
    whole["sum"] = terms.sum(0).flatten()
    # As a later stage of a pipeline has.
    whole["late"] = whole["pair"]
    if dist.get_rank() >= 2:
        state["late"] = state["pair"]
    save(state, whole, folder)


def fsdp1(folder: str, with_mesh: bool) -> None:
    """It saves DTensors if it has a mesh, and otherwise ShardedTensors."""
    mesh = init_device_mesh("cpu", (dist.get_world_size(),)) if with_mesh else None
    wrapper = fsdp.FullyShardedDataParallel
    model = wrapper(network(), device_id=torch.device("cpu"), device_mesh=mesh)
    with wrapper.state_dict_type(model, fsdp.StateDictType.SHARDED_STATE_DICT):
        save(model.state_dict(), network().state_dict(), folder)
