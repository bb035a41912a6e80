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
