"""Folders with a file for each rank read from a bucket as they do from a disk."""

import pytest


@pytest.mark.parametrize("name", ["deepspeed/stage2", "deepspeed/stage3", "fsdp2/placements"])
def test_a_folder_of_ranks_takes_few_requests(ckpt, s3, fixtures, name):
    local = fixtures / name
    files = [path for path in local.rglob("*") if path.is_file()]
    for path in files:
        s3.put(f"job/{path.relative_to(local)}", path.read_bytes())
    report = ckpt.json("convert", s3.url("job"), "out.pt")
    assert report["transfer"]["requests"] <= 2 * len(files) + 8
    ckpt("verify", local, "out.pt")
