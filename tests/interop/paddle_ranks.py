"""Run once for each rank: saves one state from several ranks, in each way that Paddle can."""

import sys

import numpy as np
import paddle
import paddle.distributed as dist
from paddle.distributed import ShardedWeight


def main():
    dist.init_parallel_env()
    rank, size = dist.get_rank(), dist.get_world_size()
    generator = np.random.default_rng(0)

    def random(*shape):
        return paddle.to_tensor(generator.standard_normal(shape, "float32"))

    grid, flat, bias = random(4, 6), random(3, 4), random(5)
    half = random(size, 3).astype("bfloat16")
    width = 6 // (size // 2)
    top, left = rank % 2 * 2, rank // 2 * width
    stretch = slice(12 // size * rank, 12 // size * (rank + 1))
    pieces = {
        "grid": ShardedWeight(
            "grid",
            grid[top : top + 2, left : left + width].clone(),
            (2, width),
            (4, 6),
            (top, left),
        ),
        "half": ShardedWeight("half", half[rank : rank + 1].clone(), (1, 3), (size, 3), (rank, 0)),
        "flat": ShardedWeight(
            "flat", flat.flatten()[stretch].clone(), (3, 4), (3, 4), (0, 0), True, stretch
        ),
    }
    steps = paddle.to_tensor(3)
    state = {"model": {**pieces, "fc.bias": bias}, "steps": steps}
    dist.save_state_dict(state, "dcp")
    dist.save_state_dict(state, "dcp-replicas", save_replicas=True)
    dist.save_state_dict(state, "dcp-safetensors", safetensors=True)
    if rank == 0:
        model = {"grid": grid, "half": half, "flat": flat, "fc.bias": bias}
        paddle.save({"model": model, "steps": steps}, "whole.pdparams")
    if "--package" in sys.argv:
        import ckpt

        spread = dist.shard_tensor(grid, dist.ProcessMesh(list(range(size))), [dist.Shard(0)])
        ckpt.save({"grid": spread}, f"own-{rank}.pdparams", global_dst_rank=size - 1)
    dist.barrier()


if __name__ == "__main__":
    main()
