"""The checkpoints that the benchmarks use, as the shapes of their float32 tensors."""

from __future__ import annotations

Shapes = dict[str, tuple[int, ...]]


def gpt2_medium(layers: int = 24) -> Shapes:
    width = 1024
    shapes: Shapes = {"wte": (50257, width), "wpe": (1024, width)}
    shapes.update({"ln_f.weight": (width,), "ln_f.bias": (width,)})
    matrices = {"attn": (1, 3), "proj": (1, 1), "up": (1, 4), "down": (4, 1)}
    for layer in range(layers):
        for name, (rows, columns) in matrices.items():
            shapes[f"h.{layer}.{name}.weight"] = (rows * width, columns * width)
            shapes[f"h.{layer}.{name}.bias"] = (columns * width,)
        for name in ("ln_1.weight", "ln_1.bias", "ln_2.weight", "ln_2.bias"):
            shapes[f"h.{layer}.{name}"] = (width,)
    return shapes


def small_tensors(count: int) -> Shapes:
    return {f"block.{index // 10}.w{index % 10}": (32, 32) for index in range(count)}


def shapes_of(workload: str) -> Shapes:
    if count := {"S0": 100, "S": 20_000, "S10": 200_000}.get(workload):
        return small_tensors(count)
    if workload == "M10":
        return {
            f"{copy}.{name}": shape for copy in range(10) for name, shape in gpt2_medium().items()
        }
    single: dict[str, Shapes] = {"L": {"w": (10, 1 << 26)}, "E": {"w": (128256, 4096)}}
    return single.get(workload) or gpt2_medium()


def random_items(shapes: Shapes, dtype: str = "f32") -> dict[str, str]:
    """As `ckpt save --items` takes them."""
    return {name: f"random:{dtype}:{'x'.join(map(str, shape))}" for name, shape in shapes.items()}


def layer_matrices() -> Shapes:
    """Those of M, by their modules."""
    return {
        name.removesuffix(".weight"): shape
        for name, shape in gpt2_medium().items()
        if name.startswith("h.") and len(shape) == 2
    }


LORA_CONFIG = {"peft_type": "LORA", "r": 16, "lora_alpha": 32, "fan_in_fan_out": True}


def lora_items(rank: int) -> dict[str, str]:
    """An adapter for every matrix in the layers of M."""
    shapes: Shapes = {}
    for module, (inputs, outputs) in layer_matrices().items():
        shapes[f"base_model.model.{module}.lora_A.weight"] = (rank, inputs)
        shapes[f"base_model.model.{module}.lora_B.weight"] = (outputs, rank)
    return random_items(shapes)


FP8_CONFIG = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}


def fp8_items() -> dict[str, str]:
    """M in bfloat16, with the matrices in its layers as blocks of FP8."""
    items = random_items(gpt2_medium(), "bf16")
    for module, (rows, columns) in layer_matrices().items():
        items |= random_items({f"{module}.weight": (rows, columns)}, "float8_e4m3fn")
        items |= random_items({f"{module}.weight_scale_inv": (rows // 128, columns // 128)})
    return items
