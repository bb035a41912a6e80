"""Checkpoints that several real torch processes write and load, over gloo."""

import argparse
import shutil
from pathlib import Path

import pytest
from launch import launch

torch = pytest.importorskip("torch")

WAYS = ["dcp", "dcp-by-rank", "dcp-zstd", "dcp-safetensors", "dcp-many-files"]


@pytest.mark.parametrize("ranks", [2, 4])
def test_every_way_of_saving_reads_as_the_whole(ckpt, ranks):
    safetensors = pytest.importorskip("safetensors.torch")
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


class Settings(dict):
    pass


def training_state(seed):
    """Adam has integer keys. Plain SGD has an empty dict, which must not become an item."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(5, 6), torch.nn.BatchNorm1d(6))
    adam = torch.optim.Adam(model.parameters(), lr=seed + 1)
    sgd = torch.optim.SGD(model.parameters(), lr=seed + 1)
    for weight in model.parameters():
        weight.grad = torch.randn_like(weight)
    adam.step()
    tied = torch.randn(4, 7).bfloat16().T
    return {
        "model": model.state_dict(),
        "adam": adam.state_dict(),
        "sgd": sgd.state_dict(),
        "grids": [[tied], tied, seed],
        "qkv": torch.randn(12, 3),
        "nothing": torch.empty(0, 3),
        "flags": torch.rand(3, 4) > 0.5,
        "pair": (torch.randn(2), seed),
        "settings": Settings(width=seed),
        "args": argparse.Namespace(seed=seed),
    }


def plain(value):
    """Comparable with ==, and with the text keys that torch gives every dict."""
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if isinstance(value, torch.Tensor):
        value = value.full_tensor() if hasattr(value, "full_tensor") else value
        return value.dtype, value.shape, value.tolist()
    return value


def load_by_columns(folders):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    mesh = init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    for folder in folders:
        state = training_state(seed=1)
        places = [(state["model"], "0.weight"), (state["adam"]["state"][0], "exp_avg")]
        for holder, key in [*places, (state["grids"], 1), (state, "qkv")]:
            holder[key] = distribute_tensor(holder[key].contiguous(), mesh, [Shard(1)])
        dcp.load(state, checkpoint_id=folder)
        assert plain(state) == plain(training_state(seed=0))


def test_torch_loads_our_folders_on_other_ranks_and_another_axis(ckpt):
    from forked_ranks import run_ranks
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    torch.save(training_state(seed=0), "whole.pt")
    rows = ["model.0.weight=0", "adam.*.exp_avg*=0", "grids=0", "nothing=1", "qkv=0:2,1,1"]
    ways = {
        "one": [],
        "spread": ["--ranks", 4],
        "cut": ["--ranks", 3, *(f"--split={rule}" for rule in rows)],
    }
    expected = plain(training_state(seed=0))
    del expected["sgd"]["state"]  # As from torch's own folders.
    for folder, flags in ways.items():
        report = ckpt.json("convert", "whole.pt", folder, "--to", "torch-dcp", "--verify", *flags)
        assert [each["kind"] for each in report["warnings"]] == ["keys-lost"]
        ckpt("verify", "whole.pt", folder, *flags)
        dcp_to_torch_save(folder, "back.pt")
        assert plain(torch.load("back.pt", weights_only=False)) == expected
    run_ranks(2, load_by_columns, list(ways))
