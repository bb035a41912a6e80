"""Checkpoints that several real torch processes wrote, over gloo and sharded on two axes."""

import shutil
from pathlib import Path

import pytest
from launch import launch

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

WAYS = ["dcp", "dcp-by-rank", "dcp-zstd", "dcp-safetensors", "dcp-many-files"]


@pytest.mark.parametrize("ranks", [2, 4])
def test_every_way_of_saving_reads_as_the_whole(ckpt, ranks):
    launch(ranks, "torch_ranks.py", "--large", "--package")
    whole = torch.load("whole.pt")
    for way in WAYS:
        assert ckpt.json("inspect", way)["foreign_classes"] == []
        ckpt.bounded("convert", way, "out.pt", "--force", tensors=30)
        loaded = torch.load("out.pt", weights_only=True)
        assert loaded.pop("tags") == ["a", None]
        torch.testing.assert_close(loaded, {key: whole[key] for key in loaded}, rtol=0, atol=0)
        assert loaded.keys() == whole.keys() - {"tags"}

    ckpt("convert", "dcp/", "model.safetensors", "--root", "model")
    model = safetensors.load_file("model.safetensors")
    torch.testing.assert_close(model, whole["model"], rtol=0, atol=0)

    assert [path.name for path in Path().glob("gathered-*")] == ["gathered-1.pt"]
    ckpt("verify", "whole.pt", "gathered-1.pt")

    shutil.copytree("dcp-by-rank", "gap")
    for path in Path("gap").glob(f"__{ranks - 1}*"):
        path.unlink()
    assert "its pieces leave a gap" in ckpt.error("convert", "gap", "no.pt")


@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_cutting_and_merging_agree_with_torch(ckpt, ranks):
    whole = {"rows": torch.randn(5, 4), "turned": torch.randn(9, 6, 2).permute(2, 0, 1)}
    torch.save(whole, "whole.pt")
    rules = ["--ranks", ranks, "--split", "rows=0", "--split", "turned=-2"]
    ckpt("convert", "whole.pt", "cut-{rank}.pt", *rules)
    sums = {}
    for rank in range(ranks):
        part = torch.load(f"cut-{rank}.pt", weights_only=True)
        assert torch.equal(part["rows"], whole["rows"].tensor_split(ranks, 0)[rank])
        assert torch.equal(part["turned"], whole["turned"].tensor_split(ranks, 1)[rank])
        for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.int16, torch.complex64):
            name = f"sum.{dtype}"
            part[name] = (torch.randn(300) * 50).to(dtype)
            sums[name] = sums[name] + part[name] if rank else part[name]
        torch.save(part, f"own-{rank}.pt")
    ckpt("convert", "own-{rank}.pt", "merged.pt", *rules, "--partial", "sum.*")
    torch.testing.assert_close(torch.load("merged.pt"), {**whole, **sums}, rtol=0, atol=0)
