"""Checkpoints that several real Paddle processes write and load, over gloo."""

from pathlib import Path

import pytest
from launch import launch

paddle = pytest.importorskip("paddle")


@pytest.mark.parametrize("ranks", [2, 4])
def test_every_way_of_saving_reads_as_the_whole(ckpt, ranks):
    launch(ranks, "paddle_ranks.py", "--package")
    whole = paddle.load("whole.pdparams")["model"]
    for way in ["dcp", "dcp-replicas", "dcp-safetensors"]:
        ckpt("verify", "whole.pdparams", way)
        ckpt("convert", way, "model.pdparams", "--root", "model", "--force")
        loaded = paddle.load("model.pdparams")
        assert loaded.keys() == whole.keys()
        for name, tensor in whole.items():
            assert loaded[name].dtype == tensor.dtype
            assert loaded[name].numpy().tolist() == tensor.numpy().tolist()
    assert [path.name for path in Path().glob("own-*")] == [f"own-{ranks - 1}.pdparams"]
    assert paddle.load(f"own-{ranks - 1}.pdparams")["grid"].tolist() == whole["grid"].tolist()


def test_metadata_that_a_second_save_left_stale_is_noticed(ckpt):
    save = paddle.distributed.save_state_dict
    save({"w": paddle.ones([2, 3])}, "dcp")
    save({"w": paddle.ones([2, 3]), "new": paddle.ones([1])}, "dcp")
    assert [each["name"] for each in ckpt.json("inspect", "dcp")["warnings"]] == ["new"]
    save({"w": paddle.ones([3, 2])}, "dcp")
    assert "stale" in ckpt.error("inspect", "dcp")
    save({"w": paddle.ones([4])}, "dcp", unique_id=1)
    assert ckpt.tensors("dcp") == ckpt.tensors("dcp/1.metadata") == {"w": ("float32", [4])}


def test_paddle_loads_our_folders_on_other_ranks_and_another_axis(ckpt):
    model = {
        "grid": paddle.randn([7, 4]),
        "half": paddle.randn([5, 2]).astype("bfloat16"),
        "qkv": paddle.randn([12, 6]),
        "flags": paddle.rand([3]) > 0.5,
        "nothing": paddle.zeros([0, 2], "int32"),
    }
    paddle.save({"model": model, "steps": paddle.to_tensor(3)}, "whole.pdparams")
    rows = ["--split", "model.grid=0", "--split", "model.half=0", "--split", "model.qkv=0:2,1,1"]
    ways = {"one": [], "spread": ["--ranks", 4], "cut": ["--ranks", 3, *rows]}
    whole = {f"model.{name}": tensor for name, tensor in model.items()}
    whole["steps"] = paddle.to_tensor(3)
    for folder, flags in ways.items():
        ckpt("convert", "whole.pdparams", folder, "--to", "paddle-dcp", "--verify", *flags)
        loaded = {name: paddle.zeros_like(tensor) for name, tensor in whole.items()}
        # Paddle remembers the files of a path, and other tests have the same relative ones.
        paddle.distributed.load_state_dict(loaded, str(Path(folder).resolve()))
        for name, tensor in whole.items():
            assert loaded[name].dtype == tensor.dtype
            assert loaded[name].numpy().tolist() == tensor.numpy().tolist()
    paddle.save(whole, "flat.pdparams")
    launch(2, "paddle_loading.py", "flat.pdparams", *ways)
