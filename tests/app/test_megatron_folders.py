"""Megatron's layouts, from the folders that megatron-core 0.21 and 0.12 wrote."""

import os
import shutil
from pathlib import Path

import pytest
from conftest import ROOT

RECIPE = ["--recipe", ROOT / "docs/examples/megatron-layers.json"]
TRACKER = Path("run/latest_checkpointed_iteration.txt")
OLD = Path("run/iter_0000010")


@pytest.fixture
def run(ckpt, fixtures):
    shutil.copytree(fixtures / "megatron-legacy/run", "run")


def test_the_recipe_gives_the_layers_own_weights_and_can_be_undone(ckpt, fixtures):
    saved = fixtures / "megatron/gpt"
    ckpt("convert", saved, "layers.pt", *RECIPE)
    ckpt("verify", fixtures / "megatron/by-layer.safetensors", "layers.pt", "--tensors-only")
    ckpt("convert", "layers.pt", "again", *RECIPE, "--reverse", "--to", "torch-dcp")
    ckpt("verify", saved, "again")
    metadata = Path("again/.metadata").read_bytes()
    assert b"common_state/shard_0_1" in metadata
    assert b"common_state/shard_0_1.0" not in metadata


@pytest.mark.usefixtures("run")
def test_the_values_of_common_pt_are_read_and_judged(ckpt):
    for name, value in [("iteration", "10"), ("args.num_layers", "2"), ("optimizer", "0.5")]:
        assert value in ckpt("inspect", OLD, "--show", name).stdout
    report = ckpt.json("verify", OLD)
    assert report["checked"] == report["unchecked"] == []
    assert "argparse.Namespace" in ckpt("verify", OLD, "--safe", code=1).stdout


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("lost", ["common.pt", "metadata.json", ".metadata"])
def test_a_folder_that_lacks_a_file_is_unfinished(ckpt, lost):
    (OLD / lost).unlink()
    [finding] = ckpt.json("verify", OLD, code=1)["findings"]
    assert (finding["kind"], f"no {lost}" in finding["message"]) == ("unfinished", True)
    assert len(ckpt.json("verify", "run", code=1)["findings"]) == 1
    assert lost in ckpt.error("convert", "run", "out.pt")
    if lost != ".metadata":
        ckpt("convert", "run", "out.pt", "--allow-unfinished")


@pytest.mark.usefixtures("run")
def test_a_run_reads_as_the_iteration_that_it_names(ckpt, fixtures):
    shutil.copytree(fixtures / "megatron/gpt", "run/release")
    shutil.copytree(fixtures / "megatron/gpt", "run/iter_0000020")
    for text, folder in [
        (b"\xef\xbb\xbf10\r\n\r\n", OLD),
        ("20\n".encode("utf-16"), "run/iter_0000020"),
        (b"release\n", "run/release"),
    ]:
        TRACKER.write_bytes(text)
        assert ckpt.tensors("run") == ckpt.tensors(folder)
    verdicts = ckpt.json("verify", "--each", "run")["checkpoints"]
    assert [each["path"] for each in verdicts] == [str(OLD), "run/iter_0000020", "run/release"]
    (OLD / "__1_0.distcp").unlink()
    assert "__1_0.distcp" in ckpt("verify", "run", code=1).stdout
    for text, message in [("30", "'iter_0000030', which is missing"), ("../x", "neither")]:
        TRACKER.write_text(text)
        assert message in ckpt.error("inspect", "run")


@pytest.mark.usefixtures("run")
def test_force_takes_megatrons_files_along(ckpt):
    ckpt("save", OLD, "w=random:f32:2", "--to", "torch-dcp", "--force")
    assert sorted(os.listdir(OLD)) == [".metadata", "__0_0.distcp"]
    assert "is not empty" in ckpt.error("convert", OLD, "run", "--to", "torch-dcp", "--force")


def test_nemos_folder_reads_as_its_weights(ckpt, fixtures):
    shutil.copytree(fixtures / "megatron-legacy" / OLD, "nemo/weights")
    os.mkdir("nemo/context")
    assert ckpt.json("inspect", "nemo")["warnings"] == []
    ckpt("verify", "nemo/weights", "nemo")
    ckpt("save", "nemo/ema.pt", "w=random:f32:2")
    assert [each["name"] for each in ckpt.json("inspect", "nemo")["warnings"]] == ["ema.pt"]


def test_the_zarr_backend_is_refused_by_name(ckpt):
    ckpt("save", "old/common.pt", "--set", "iteration=1")
    Path("old/metadata.json").write_text('{"sharded_backend": "zarr"}')
    assert "the backend 'zarr'" in ckpt.error("inspect", "old")


def test_a_file_for_each_rank_is_refused_with_the_way_to_read_it(ckpt):
    ckpt("save", "whole.pt", "model.w=random:f32:4x2")
    parts = "run/iter_0000001/mp_rank_{rank:02}/model_optim_rng.pt"
    ckpt("convert", "whole.pt", parts, "--ranks", 2, "--split", "model.w=0")
    TRACKER.write_text("1")
    assert f"'{parts}' with --ranks 2, --root model and --split" in ckpt.error("inspect", "run")
    ckpt("convert", parts, "merged.pt", "--ranks", 2, "--root", "model", "--split", "w=0")
    ckpt("verify", "whole.pt", "merged.pt", "--root", "model")
    assert len(ckpt.json("verify", "run")["checked"]) == 2

    os.chdir("run/iter_0000001")
    os.rename("mp_rank_01", "mp_rank_00_001")
    os.rename("mp_rank_00", "mp_rank_00_000")
    message = ckpt.error("inspect", ".")
    assert "each pipeline stage" in message
    assert "mp_rank_{rank:02}_000/model_optim_rng.pt' with --ranks 1" in message
    shutil.rmtree("mp_rank_00_001")
    assert "name its file" in ckpt.error("inspect", ".")
