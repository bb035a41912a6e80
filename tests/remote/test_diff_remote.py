"""`diff` and `run scan` on locations that are remote."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
def test_a_diff_reads_each_side_once(ckpt, s3, web, suffix):
    before, after = f"a.{suffix}", f"b.{suffix}"
    items = [f"{name}=random:f32:600x600" for name in ("kept", "cast", "old", "gone")]
    ckpt("save", before, *items, "--no-sync")
    flags = ["--cast", "cast=bf16", "--rename", "old=new", "--exclude", "gone", "--no-sync"]
    ckpt("convert", before, after, *flags)
    report = ckpt.json("diff", s3.upload(before), web.upload(after), code=1)
    assert report["tensors"] == ckpt.json("diff", before, after, code=1)["tensors"]
    size = Path(before).stat().st_size + Path(after).stat().st_size
    assert report["transfer"]["bytes_read"] < 1.1 * size
    assert report["transfer"]["requests"] < 20


def test_a_scan_in_a_bucket(ckpt, s3, fixtures):
    local = fixtures / "orbax/best"
    [step] = ckpt.json("run", "scan", s3.upload(local))["checkpoints"]
    [own] = ckpt.json("run", "scan", local)["checkpoints"]
    assert (step["norm"], step["metrics"]) == (own["norm"], {"loss": 1})
