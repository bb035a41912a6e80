"""The files that the ranks of a real FSDP2 job write, each for itself."""

import pytest

torch = pytest.importorskip("torch")

JOB = """
import fsdp_jobs
from forked_ranks import run_ranks

def job():
    fsdp_jobs.fsdp2_over_tensor_parallelism("model")
    fsdp_jobs.fsdp2_optimizer("optimizer")

run_ranks(4, job)
"""


def test_the_ranks_files_merge_into_what_torch_gathers(ckpt, run_in):
    run_in("torch", JOB)
    ckpt("convert", "model", "merged.pt")
    merged = torch.load("merged.pt", weights_only=True)
    torch.testing.assert_close(merged, torch.load("model.pt"), rtol=0, atol=0)

    ckpt("convert", "optimizer/optim_world_size_4_rank_{rank}.pt", "moments.pt", "--ranks", 4)
    merged, whole = torch.load("moments.pt", weights_only=True), torch.load("optimizer.pt")
    torch.testing.assert_close(merged["state"], whole["state"], rtol=0, atol=0)
    assert merged["param_groups"] == whole["param_groups"]
