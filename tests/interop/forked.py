"""Runs a function as a job of gloo ranks. They are forked, so torch is imported only once."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist


def run_ranks(size: int, work: Callable[..., None], *arguments: Any) -> None:
    def main(rank: int, store: str) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        # The parent's OpenMP threads are not in a child.
        torch.set_num_threads(1)
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
        work(*arguments)
        dist.barrier()
        dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=main, args=(each, f"{folder}/store")) for each in range(size)]
        try:
            for rank in ranks:
                rank.start()
            for rank in ranks:
                rank.join(300)
                assert rank.exitcode == 0
        finally:
            for rank in ranks:
                if rank.is_alive():
                    rank.kill()
