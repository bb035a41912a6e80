"""Checkpoints that several real Paddle processes wrote, over gloo and sharded on two axes."""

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
