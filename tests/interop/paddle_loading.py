"""paddle_loading.py WHOLE FOLDER...: each rank loads its columns, and checks them by WHOLE."""

import sys

import paddle
import paddle.distributed as dist


def main(expected, *folders):
    dist.init_parallel_env()
    rank, size = dist.get_rank(), dist.get_world_size()
    # Paddle moves to the GPU what it sends to another rank, and gloo takes it from the CPU.
    paddle.Tensor.cuda = paddle.Tensor.clone
    matrices = {
        name: each for name, each in paddle.load(expected).items() if each.dtype == paddle.float32
    }
    assert matrices
    for folder in folders:
        state, wanted = {}, {}
        for name, whole in matrices.items():
            width = whole.shape[1] // size
            wanted[name] = whole.numpy()[:, rank * width : (rank + 1) * width]
            own = paddle.zeros(wanted[name].shape, whole.dtype)
            shapes = tuple(own.shape), tuple(whole.shape)
            state[name] = dist.ShardedWeight(name, own, *shapes, (0, rank * width))
        dist.load_state_dict(state, folder)
        for name, columns in wanted.items():
            assert state[name].local_tensor.numpy().tolist() == columns.tolist(), (folder, name)
    dist.barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])
