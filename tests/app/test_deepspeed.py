"""DeepSpeed's folders: what is said of them, and what is refused."""

import os
import shutil
import struct
import zipfile
from pathlib import Path

import pytest

TAG = Path("job/global_step1")
MODEL = "mp_rank_00_model_states.pt"


def optimizer(rank):
    return TAG / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt"


def own_model(rank):
    return TAG / f"zero_pp_rank_{rank}_{MODEL}"


def patch(path, old, new):
    """For the fixtures that have no CRCs."""
    data = path.read_bytes()
    assert len(old) == len(new)
    assert old in data
    path.write_bytes(data.replace(old, new, 1))


def set_number(path, key, number):
    """Changes the small integer that follows a key in the pickle."""
    data = bytearray(path.read_bytes())
    at = data.index(b"K", data.index(key.encode()) + len(key) + 2)
    data[at + 1] = number
    path.write_bytes(data)


def flip_record(path, key):
    with zipfile.ZipFile(path) as archive:
        [start] = [each.header_offset for each in archive.infolist() if each.filename.endswith(key)]
    data = bytearray(path.read_bytes())
    data[start + 30 + sum(struct.unpack_from("<HH", data, start + 26))] ^= 1
    path.write_bytes(data)


def warnings_of(document):
    return {each["kind"]: each["message"] for each in document["warnings"]}


@pytest.fixture
def job(ckpt, fixtures):
    return lambda name: shutil.copytree(fixtures / "deepspeed" / name, "job")


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_ties_stay_ties_and_what_is_left_is_named(ckpt, job, stage):
    job(f"stage{stage}")
    listing = ckpt.json("inspect", "job")
    assert listing["format"] == "deepspeed"
    assert listing["foreign_classes"] == []
    [(kind, message)] = warnings_of(listing).items()
    assert kind == "left-behind"
    assert "'epoch'" in message
    assert "optimizer" in message
    ckpt("convert", TAG, "once.safetensors", "--tied", "once")
    assert ckpt.tensors("job").keys() - ckpt.tensors("once.safetensors").keys() == {
        "2.weight",
        "3.weight",
    }


def test_latest_chooses_the_save(ckpt, job, fixtures):
    job("stage2")
    shutil.copytree(fixtures / "deepspeed/stage3/global_step1", "job/global_step9")
    for text in (b"global_step1", b"\xef\xbb\xbfglobal_step1\r\n"):
        Path("job/latest").write_bytes(text)
        ckpt("verify", "job", TAG)
    Path("job/zero_to_fp32.py").touch()
    Path("job/latest").write_text("global_step5")
    assert "'global_step5', which is missing" in ckpt.error("inspect", "job")
    Path("job/latest").write_text("../job/global_step1")
    assert "not hold the name of a subfolder" in ckpt.error("inspect", "job")
    os.remove("job/latest")
    assert "'global_step1', 'global_step9'" in ckpt.error("inspect", "job").replace(" and", ",")
    assert len(ckpt.json("verify", "job")["checked"]) == 2


def test_only_a_save_makes_a_folder_deepspeeds(ckpt, job):
    job("stage2")
    Path("job/latest_checkpointed_iteration.txt").write_text("1")  # As Megatron-DeepSpeed has.
    assert ckpt.json("inspect", "job")["format"] == "deepspeed"
    shutil.rmtree(TAG)
    Path("job/zero_to_fp32.py").touch()
    ckpt("save", "job/final.pt", "w=zeros:f32:2")
    ckpt("verify", "job")


def test_quantized_frozen_parameters_are_not_passed_off_as_weights(ckpt):
    ckpt("save", "module.pt", "w=zeros:f16:0", "b=ones:f16:2")
    ckpt("save", "codes.pt", "w=ones:i8:4")
    ckpt("save", "shapes.pt", "--set", "w=[4]")
    parts = ["module=module.pt", "frozen_param_fragments=codes.pt", "frozen_param_shapes=shapes.pt"]
    ckpt("save", own_model(0), *parts, "--set", "dp_world_size=1")
    assert "'w'" in warnings_of(ckpt.json("inspect", TAG))["missing-parameter"]
    assert list(ckpt.tensors(TAG)) == ["b"]


def test_a_trainers_own_weights_come_first(ckpt, job):
    job("stage2")
    ckpt("save", "job/model.safetensors", "w=zeros:f32:2")
    assert list(ckpt.tensors("job")) == ["w"]
    assert "0.weight" in ckpt.tensors("job", "--from", "deepspeed")


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("stage2", optimizer(0)),
        ("stage2", optimizer(2)),
        ("stage2", TAG / MODEL),
        ("stage3", own_model(1)),
    ],
)
def test_a_missing_file_is_named(ckpt, job, name, file):
    job(name)
    file.unlink()
    assert file.name in ckpt.error("convert", "job", "out.pt")
    [finding] = ckpt.json("verify", "job", code=1)["findings"]
    assert file.name in finding["message"]


def test_rounded_weights_are_given_only_on_request(ckpt, job):
    job("stage2")
    ckpt("convert", "job", "masters.pt")
    for rank in range(3):
        optimizer(rank).unlink()
    assert "optim_states.pt, are missing" in ckpt.error("convert", "job", "out.pt")
    report = ckpt.json("convert", "job", "out.pt", "--allow-unfinished")
    assert "rounded-weights" in warnings_of(report)
    ckpt("verify", "masters.pt", "out.pt", code=1)
    ckpt("verify", TAG / MODEL, "--write-manifest", "m.json", "--root", "module", "--cast", "f32")
    ckpt("verify", "out.pt", "--manifest", "m.json")


def test_only_verify_reads_the_moments(ckpt, job):
    job("stage2")
    flip_record(optimizer(1), "/data/1")
    ckpt("convert", "job", "out.pt")
    [finding] = ckpt.json("verify", "job", code=1)["findings"]
    assert finding["kind"] == "checksum"
    assert optimizer(1).name in finding["message"]
    flip_record(optimizer(1), "/data/7")
    assert optimizer(1).name in ckpt.error("convert", "job", "damaged.pt")


def test_files_of_different_saves_are_refused(ckpt, job, fixtures):
    job("stage3")
    set_number(own_model(1), "global_steps", 2)
    assert "its global_steps is 2" in ckpt.error("inspect", "job")
    patch(optimizer(1), struct.pack("<f", 1) + b"PK", struct.pack("<f", 2) + b"PK")
    assert "it has step 2, and that has 1" in ckpt.error("inspect", "job")
    shutil.copy(fixtures / "deepspeed/stage1/global_step1" / optimizer(1).name, TAG)
    assert "another ZeRO stage" in ckpt.error("inspect", "job")
    shutil.copy(own_model(0), TAG / MODEL)
    assert "mixes two saves" in ckpt.error("inspect", "job")


def test_a_file_of_an_earlier_larger_job_is_named(ckpt, job):
    job("stage2")
    shutil.copy(optimizer(1), optimizer(3))
    assert optimizer(3).name in warnings_of(ckpt.json("inspect", "job"))["unlisted-shard"]


def test_shapes_must_account_for_the_flat_data(ckpt, job):
    job("stage3")
    patch(own_model(0), b"K\x07K\x05\x86", b"K\x06K\x05\x86")
    assert "shapes of its parameters account for" in ckpt.error("inspect", "job")


def test_a_count_of_ranks_is_not_trusted(ckpt, job):
    job("stage3")
    set_number(optimizer(0), "partition_count", 0)
    assert "from 0 ranks" in ckpt.error("inspect", "job")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("mp_rank_01_model_states.pt", "tensor or pipeline parallelism"),
        ("layer_01-model_00-model_states.pt", "pipeline parallelism"),
        ("layer_0_expert_1_mp_rank_00_model_states.pt", "mixture of experts"),
        ("offloaded_tensors/rank0/a.pt", "NVMe"),
        ("zero/0.weight/fp32.pt", "universal"),
    ],
)
def test_other_layouts_are_refused_by_name_and_verified_file_by_file(ckpt, job, name, said):
    job("stage0")
    ckpt("save", TAG / name, "w=zeros:f32:2")
    error = ckpt.error("convert", "job", "out.pt")
    assert error.startswith("unsupported")
    assert said in error
    assert len(ckpt.json("verify", TAG)["checked"]) == 2


def test_one_tensor_parallel_rank_is_not_taken_for_the_model(ckpt, job):
    job("stage1")
    set_number(TAG / MODEL, "mp_world_size", 2)
    assert "tensor or pipeline parallelism" in ckpt.error("inspect", "job")


def test_one_file_alone_points_to_its_folder(ckpt, job):
    job("stage3")
    for file in (optimizer(0), own_model(0)):
        assert "name its folder" in warnings_of(ckpt.json("inspect", file))["rank-piece"]
