"""Runs a function as the ranks of a torch job. They are forks, so torch is imported only once."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from typing import Any, Callable

import torch
import torch._dynamo  # Otherwise each rank would import it for itself.
import torch.distributed as dist


def _run_rank(rank: int, size: int, store: str, job: Callable[..., None], *arguments: Any) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    os.environ.update(GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    job(*arguments)
    dist.barrier()


def run_ranks(size: int, job: Callable[..., None], *arguments: Any) -> None:
    """Call it from a process that has not computed anything with torch yet."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as work:
        ranks = [
            fork.Process(target=_run_rank, args=(rank, size, f"{work}/store", job, *arguments))
            for rank in range(size)
        ]
        for each in ranks:
            each.start()
        try:
            for each in ranks:
                each.join(600)
                if each.exitcode != 0:
                    raise RuntimeError(f"a rank ended with {each.exitcode}")
        finally:
            for each in ranks:
                each.kill()
