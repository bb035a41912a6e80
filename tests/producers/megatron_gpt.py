"""A tiny GPT of Megatron-core on the CPU, spread over all ranks by tensor parallelism."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.tensor_parallel import random
from megatron.core.transformer import TransformerConfig

WIDTH = 8


def tiny_gpt(seed: int) -> Any:
    """It has what docs/examples/megatron-layers.json assumes: 2 groups of 2 query heads."""
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda *_: None
    random.CudaRNGStatesTracker.fork = lambda *_: contextlib.nullcontext()
    size = dist.get_world_size()
    parallel_state.initialize_model_parallel(size)
    torch.manual_seed(seed)
    config = TransformerConfig(
        num_layers=2,
        hidden_size=WIDTH,
        num_attention_heads=4,
        num_query_groups=2,
        ffn_hidden_size=6,
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        normalization="RMSNorm",
        add_bias_linear=False,
        tensor_model_parallel_size=size,
        use_cpu_initialization=True,
    )
    spec = get_gpt_layer_local_spec(normalization="RMSNorm")
    model = GPTModel(config, spec, 10, 4, position_embedding_type="none")
    for name, weight in model.named_parameters():
        if "norm" in name:
            torch.nn.init.normal_(weight)
    return model


def whole(part: torch.Tensor, axis: int) -> torch.Tensor:
    parts = [torch.empty(part.shape) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, part.detach().contiguous())
    return torch.cat(parts, axis)


@torch.no_grad()
def plain_weights(model: Any) -> dict[str, torch.Tensor]:
    """By the recipe's names. The fused ones come from what the layers make of a unit matrix."""
    unit = torch.eye(WIDTH).unsqueeze(1)
    weights = {
        "embedding.word_embeddings.weight": whole(model.embedding.word_embeddings.weight, 0),
        "decoder.final_layernorm.weight": model.decoder.final_layernorm.weight.detach(),
        "output_layer.weight": whole(model.output_layer.weight, 0),
    }
    for number, layer in enumerate(model.decoder.layers):
        attention, mlp = layer.self_attention, layer.mlp
        query, key, value = attention.get_query_key_value_tensors(unit)
        gate, up = mlp.linear_fc1(unit)[0].chunk(2, -1)
        outputs = {
            "self_attention.q_proj": query,
            "self_attention.k_proj": key,
            "self_attention.v_proj": value,
            "mlp.gate_proj": gate,
            "mlp.up_proj": up,
        }
        own = {f"{name}.weight": whole(each.flatten(1).T, 0) for name, each in outputs.items()}
        own["self_attention.linear_proj.weight"] = whole(attention.linear_proj.weight, 1)
        own["mlp.linear_fc2.weight"] = whole(mlp.linear_fc2.weight, 1)
        own["self_attention.linear_qkv.layer_norm_weight"] = layer.input_layernorm.weight.detach()
        own["mlp.linear_fc1.layer_norm_weight"] = layer.pre_mlp_layernorm.weight.detach()
        weights.update({f"decoder.layers.{number}.{name}": each for name, each in own.items()})
    return weights
