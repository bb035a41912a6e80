"""Jobs that train with DeepSpeed. Each saves FOLDER/, and its true weights as FOLDER.pt."""

from __future__ import annotations

import os
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

os.environ["DS_ACCELERATOR"] = "cpu"
import deepspeed  # noqa: E402

# It would be compiled at the first use.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


def config_for(stage: int, **zero: Any) -> dict[str, Any]:
    sizes = {"reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    return {
        "train_micro_batch_size_per_gpu": 2,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": stage, **sizes, **zero},
        "bf16": {"enabled": stage > 0},
    }


def start_engine(model: nn.Module, optimizer: Any, config: dict[str, Any]) -> Any:
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def network() -> nn.Sequential:
    """Layer 2 shares a trained weight, and layer 3 a frozen one."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 7), nn.Linear(7, 5))
    model.extend([nn.Linear(5, 7, bias=False), nn.Linear(7, 5, bias=False)])
    model[2].weight = model[0].weight
    model[3].weight = model[1].weight.requires_grad_(False)
    model.register_buffer("shift", torch.randn(3).bfloat16())
    model.register_buffer("seen", torch.arange(2))
    return model


def true_weights(model: nn.Module) -> dict[str, torch.Tensor]:
    weights = dict(model.named_buffers())
    for name, parameter in model.named_parameters(remove_duplicate=False):
        master = (
            deepspeed.utils.safe_get_full_fp32_param(parameter) if parameter.requires_grad else None
        )
        with deepspeed.zero.GatheredParameters([parameter]):
            weights[name] = (parameter if master is None else master).detach().clone()
    return {
        name: each.float() if each.is_floating_point() else each for name, each in weights.items()
    }


def train(folder: str, config: dict[str, Any], steps: int = 1, **saving: Any) -> None:
    model = network()
    # Two groups, in another order than the model's.
    groups = [{"params": [model[1].bias, model[0].bias]}, {"params": [model[0].weight]}]
    optimizer = torch.optim.Adam(groups, lr=0.01)
    engine = start_engine(model, optimizer, config)
    dtype = torch.bfloat16 if config["bf16"]["enabled"] else torch.float32
    for _ in range(steps):
        engine.backward(engine(torch.randn(2, 5, dtype=dtype)).sum())
        engine.step()
        engine.save_checkpoint(folder, client_state={"epoch": 1}, **saving)
    weights = true_weights(model)
    if dist.get_rank() == 0:
        torch.save(weights, f"{folder}.pt")
