"""A verdict on a folder covers every checkpoint file in it, and names the files it leaves out."""

import bz2
import json
import os
import shutil
from pathlib import Path

import pytest
from conftest import flip_in_the_middle

WEIGHTS = ["a=random:f32:500", "b=random:f32:100"]
SIDE_FILES = {
    "optimizer.pt": "torch",
    "rng_state_0.pth": "torch",
    "training_args.bin": "torch",
    "pytorch_model.bin": "torch",
    "optimizer.pdopt": "paddle",
    "random_states_0.pkl": "pickle",
    "global_step1/mp_rank_00_model_states.pt": "torch",
    "vae/diffusion_pytorch_model.safetensors": "safetensors",
}


def trainer_folder(ckpt, folder, weights="model.safetensors"):
    for name, kind in {weights: "safetensors", **SIDE_FILES}.items():
        ckpt("save", f"{folder}/{name}", *WEIGHTS, "--to", kind, "--no-sync")
    Path(folder, "config.json").write_text("{}")


def paths(report, member):
    return sorted(each["path"] for each in report[member])


def kinds(report):
    return [each["kind"] for each in report["warnings"]]


def test_verify_names_what_it_checked_and_what_it_did_not(ckpt):
    trainer_folder(ckpt, "job")
    report = ckpt.json("verify", "job")
    assert paths(report, "checked") == sorted(f"job/{name}" for name in SIDE_FILES)
    assert paths(report, "unchecked") == ["job/config.json"]
    assert "not checked: job/config.json\n" in ckpt("verify", "job").stdout
    assert ckpt.json("verify", "job/model.safetensors")["checked"] == []


@pytest.mark.parametrize("weights", ["model.safetensors", "adapter_model.safetensors"])
def test_any_file_that_is_cut_anywhere_fails_the_folder(ckpt, weights):
    trainer_folder(ckpt, "job", weights)
    for name in (weights, *SIDE_FILES):
        path = Path("job", name)
        whole = path.read_bytes()
        for length in (0, 1, 5, len(whole) // 2):
            path.write_bytes(whole[:length])
            [finding] = ckpt.json("verify", "job", code=1)["findings"]
            assert name in finding["message"]
        path.write_bytes(whole)
    ckpt("verify", "job")


def test_what_is_left_of_a_checkpoint_is_damage(ckpt):
    ckpt("save", "job/model.safetensors", *WEIGHTS)
    ckpt("save", "job/optimizer.pt", *WEIGHTS)
    flip_in_the_middle("job/optimizer.pt")
    Path("job/scheduler.pt").write_bytes(bytes(4096))
    Path("job/training_args.bin").write_text("not what it was " * 9)
    Path("job/ema.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    os.symlink("gone", "job/scaler.pt")
    found = str(ckpt.json("verify", "job", code=1)["findings"])
    assert [name for name in os.listdir("job") if name not in found] == ["model.safetensors"]


def test_strangers_are_listed_and_only_possible_weights_are_warned_of(ckpt):
    ckpt("save", "job/model.safetensors", *WEIGHTS)
    harmless = {
        "._model.safetensors": b"\0\5\26\7",
        "EMPTY": b"",
        "code.zip": Path(
            shutil.make_archive("code", "zip", Path(__file__).parents[1] / "consumer")
        ).read_bytes(),
        "logs/1/out": b"step 1\n",
    }
    doubtful = {
        "openvino_model.bin": b"\1\2\3\4" * 99,
        "model.onnx": b"\x08\x07",
        "cut.zip": b"PK\3\4",
        "scaler.pkl": bz2.compress(b"N."),
        "pytorch_model.bin.index.json": json.dumps({"weight_map": {"a": "x.bin"}}).encode(),
    }
    for name, data in {**harmless, **doubtful, ".cache/model.pt": b""}.items():
        Path("job", name).parent.mkdir(parents=True, exist_ok=True)
        Path("job", name).write_bytes(data)
    os.mkfifo("job/pipe")
    os.symlink("..", "job/up")
    report = ckpt.json("verify", "job")
    expected = [*harmless, *doubtful, ".cache", "pipe", "up"]
    assert paths(report, "unchecked") == sorted(f"job/{name}" for name in expected)
    warned = {each["name"] for each in report["warnings"] if each["kind"] == "not-checked"}
    assert warned == {f"job/{name}" for name in doubtful}


def test_a_checkpoints_own_files_are_neither_checked_twice_nor_left_out(ckpt, fixtures):
    ckpt("save", "shards", *WEIGHTS, "--max-shard-size", "2100B")
    ckpt("save", "variables/", *WEIGHTS)
    for folder in ("shards", "variables/", fixtures / "torch/dcp", fixtures / "oneflow/external"):
        report = ckpt.json("verify", folder)
        assert report["checked"] == report["unchecked"] == []
    shutil.copytree(fixtures / "paddle/jit", "shards/inference")
    shutil.copytree(fixtures / "torch/dcp", "shards/optimizer_0")
    shutil.copytree("variables", "shards/ema")
    report = ckpt.json("verify", "shards")
    expected = ["shards/ema", "shards/inference/model.pdiparams", "shards/optimizer_0"]
    assert (paths(report, "checked"), report["unchecked"]) == (expected, [])
    os.remove("shards/ema/snapshot_done")
    assert ckpt.json("verify", "shards", code=1)["findings"][0]["kind"] == "unfinished"
    ckpt("verify", "shards", "--allow-unfinished")


def test_a_checkpoint_among_oneflow_variables_is_checked(ckpt):
    ckpt("save", "job/", *WEIGHTS)
    for place in ("job/optimizer.pt", "job/a/optimizer.pt", "job/state/optimizer.pt"):
        Path(place).parent.mkdir(exist_ok=True)
        Path(place).touch()
        assert place in ckpt.json("verify", "job", code=1)["findings"][0]["message"]
        os.remove(place)


def test_a_subfolder_is_whole_only_with_all_its_files(ckpt):
    ckpt("save", "job/text_encoder/model.safetensors", *WEIGHTS)
    Path("job/text_encoder/pytorch_model.bin").touch()
    [entry] = ckpt.json("verify", "job", code=1)["checked"]
    assert (entry["path"], entry["whole"]) == ("job/text_encoder", False)


def test_a_second_set_of_shards_is_checked_through_its_index(ckpt):
    for kind in ("safetensors", "torch"):
        ckpt("save", "job", *WEIGHTS, "--max-shard-size", "2100B", "--to", kind)
    assert paths(ckpt.json("verify", "job"), "checked") == ["job/pytorch_model.bin.index.json"]
    os.remove("job/pytorch_model-00002-of-00002.bin")
    assert "00002-of" in ckpt.json("verify", "job", code=1)["findings"][0]["message"]


def test_a_folder_of_checkpoints_needs_weights_and_their_index(ckpt):
    ckpt("save", "job/optimizer.pt", *WEIGHTS)
    assert ckpt.error("verify", "job").startswith("unsupported")
    ckpt("save", "job/unet", *WEIGHTS, "--max-shard-size", "2100B")
    assert "job holds 2 whole checkpoints" in ckpt("verify", "job").stdout
    for flags in (["--write-manifest", "m.json"], ["--include", "a"], ["--roundtrip", "all"]):
        assert "name one of those in it" in ckpt.error("verify", "job", *flags)
    os.remove("job/unet/model.safetensors.index.json")
    assert ckpt.json("verify", "job", code=1)["findings"][0]["kind"] == "unfinished"


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("model_world_size_3_rank_{}.pt", {}),
        ("bf16_zero_pp_rank_{}_mp_rank_00_optim_states.pt", {"partition_count": [3, 3]}),
        ("zero_pp_rank_{}_mp_rank_00_optim_states.pt", {"partition_count": 3}),
    ],
)
def test_a_save_that_lacks_a_ranks_file_is_unfinished(ckpt, name, state):
    item = ["--set", f"optimizer_state_dict={json.dumps(state)}"]
    for file in ("mp_rank_00_model_states.pt", *map(name.format, range(3))):
        ckpt("save", f"job/{file}", *WEIGHTS, *item)
    ckpt("verify", "job")
    os.remove(f"job/{name.format(2)}")
    [finding] = ckpt.json("verify", "job", code=1)["findings"]
    assert name.format(2) in finding["message"]


def test_finite_covers_the_other_files_unless_tensors_are_selected(ckpt):
    ckpt("save", "job/model.safetensors", *WEIGHTS)
    header = json.dumps({"m": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    Path("job/optimizer.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + b"\xff" * 4
    )
    assert ckpt.json("verify", "job", "--finite", code=1)["findings"][0]["name"] == "m"
    ckpt("verify", "job", "--finite", "--include", "a")


def test_comparing_folders_says_what_it_left_out(ckpt):
    for folder in ("one", "two"):
        ckpt("save", f"{folder}/model.safetensors", *WEIGHTS)
    Path("one/config.json").write_text("{}")
    assert kinds(ckpt.json("verify", "one", "two")) == []
    ckpt("save", "two/state/optimizer.pt", *WEIGHTS)
    report = ckpt.json("verify", "one", "two")
    assert paths(report, "unchecked") == ["one/config.json", "two/state"]
    assert kinds(report) == ["not-compared"]
    assert "not compared: one/config.json, two/state\n" in ckpt("verify", "one", "two").stdout


@pytest.mark.parametrize("weights", ["model.safetensors", "adapter_model.safetensors"])
def test_latest_looks_at_every_file_of_a_trainers_folder(ckpt, weights):
    trainer_folder(ckpt, "run/checkpoint-1", weights)
    for step in (2, 3, 4):
        shutil.copytree("run/checkpoint-1", f"run/checkpoint-{step}")
    flip_in_the_middle("run/checkpoint-2/global_step1/mp_rank_00_model_states.pt")
    os.truncate("run/checkpoint-3/optimizer.pt", 100)
    ckpt("save", "run/checkpoint-5/optimizer.pt", *WEIGHTS)
    os.truncate("run/checkpoint-4/rng_state_0.pth", 0)
    assert ckpt("run", "latest", "run").stdout == "run/checkpoint-2\n"
    report = ckpt.json("run", "latest", "run", "--verify")
    assert report["path"] == "run/checkpoint-1"
    assert kinds(report) == ["passed-over"] * 4
    assert paths(report, "unchecked") == ["run/checkpoint-1/config.json"]
    shown = ckpt("run", "latest", "run", "--verify")
    assert shown.stdout == "run/checkpoint-1\n"
    assert "not checked: run/checkpoint-1/config.json\n" in shown.stderr


def test_a_libai_folder_with_a_file_of_its_own_is_checked_part_by_part(ckpt):
    ckpt("save", "run/model_0000009/model", *WEIGHTS, "--to", "oneflow-external")
    ckpt("save", "run/model_0000009/optimizer", *WEIGHTS, "--to", "oneflow-file")
    Path("run/model_0000009/notes.txt").write_text("mine")
    assert ckpt.json("run", "latest", "run", "--verify")["path"] == "run/model_0000009"
    os.truncate("run/model_0000009/optimizer", 0)
    ckpt.json("run", "latest", "run", "--verify", code=1)
