"""Distributed checkpoints that are written to a bucket, and Megatron's that are read from one."""

import pytest


@pytest.mark.parametrize(
    ("to", "files"),
    [
        ("torch-dcp", [".metadata", "__0_0.distcp", "__1_0.distcp"]),
        ("paddle-dcp", ["0.metadata", "0_0.distcp", "1_0.distcp"]),
    ],
)
def test_a_save_for_fewer_ranks_replaces_all_of_the_old_one(ckpt, s3, to, files):
    ckpt("save", "whole.pt", "w=random:f32:5x7", "b=random:f32:3")
    flags = ["--to", to, "--split", "w=1", "--verify"]
    ckpt("convert", "whole.pt", s3.url("out"), *flags, "--ranks", 4)
    ckpt("convert", s3.url("out"), s3.url("out"), *flags, "--ranks", 2, "--force")
    assert sorted(s3.listed()) == [f"out/{name}" for name in files]
    ckpt("verify", "whole.pt", s3.url("out"))

    for step in "12":
        kept = ["--id", step, "--keep-last", 1, "--ranks", 2]
        ckpt("save", "--run", s3.url("run"), "whole.pt", *flags, *kept)
    saved = [key for key in sorted(s3.listed()) if key.startswith("run/checkpoint")]
    assert saved == [f"run/checkpoint-2/{name}" for name in files]


def test_a_run_of_megatrons_reads_as_on_a_disk(ckpt, s3, fixtures):
    run = fixtures / "megatron-legacy/run"
    s3.upload(run, "run")
    ckpt("verify", run, s3.url("run"))
