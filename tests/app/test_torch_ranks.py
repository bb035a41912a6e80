"""A file of DTensors or ShardedTensors for each rank."""

import json
import os
import shutil
import struct
from pathlib import Path

import pytest
from test_deepspeed import flip_record, patch, warnings_of
from test_mpi import MPIRUN, has_mpi


def file_of(rank, size):
    return Path(f"job/model_world_size_{size}_rank_{rank}.pt")


@pytest.fixture
def job(ckpt, fixtures):
    return lambda name: shutil.copytree(fixtures / name, "job")


@pytest.mark.parametrize(("name", "size"), [("fsdp2/placements", 4), ("fsdp1/sharded", 2)])
def test_a_path_with_rank_gives_what_the_folder_gives(ckpt, job, name, size):
    job(name)
    listing = ckpt.json("inspect", "job")
    assert (listing["format"], listing["warnings"]) == ("torch-ranks", [])
    assert listing["foreign_classes"] == []
    # The files' numbers play no part.
    for rank in range(size):
        shutil.copy(file_of(rank, size), f"part-{size - 1 - rank}.pt")
    ckpt("convert", "part-{rank}.pt", "out.safetensors", "--ranks", size, "--tensors-only")
    ckpt("verify", "job", "out.safetensors")


def test_patterns_see_only_whole_tensors(ckpt, job):
    job("fsdp2/rows")
    flags = ["--ranks", 3, "--exclude", "*0.*"]
    assert list(ckpt.tensors(file_of("{rank}", 3), *flags)) == ["seen", "1.weight", "2.weight"]


def test_a_tie_on_every_rank_stays_a_tie(ckpt, job):
    job("fsdp2/rows")
    ckpt("convert", "job", "once.safetensors", "--tied", "once")
    assert ckpt.tensors("job").keys() - ckpt.tensors("once.safetensors").keys() == {"2.weight"}


@pytest.mark.parametrize(
    ("name", "size", "said"),
    [("fsdp2/rows", 3, "no file has the piece at [2]"), ("fsdp1/sharded", 2, "leave a gap")],
)
def test_a_missing_rank_is_named(ckpt, job, name, size, said):
    job(name)
    last = file_of(size - 1, size)
    last.unlink()
    assert last.name in ckpt.error("convert", "job", "out.pt")
    assert last.name in ckpt.json("verify", "job", code=1)["findings"][0]["message"]
    assert said in ckpt.error("convert", file_of("{rank}", size), "out.pt", "--ranks", size - 1)
    shutil.copy(file_of(0, size), last)
    assert said in ckpt.error("convert", "job", "out.pt")


def test_a_stage_that_is_left_out_gets_a_warning(ckpt, job):
    job("fsdp2/placements")
    for rank, source in enumerate((0, 2)):
        ckpt("convert", file_of(source, 4), f"{rank}.pt", "--include", "sub")
    assert (
        "had 4 ranks" in warnings_of(ckpt.json("inspect", "{rank}.pt", "--ranks", 2))["more-ranks"]
    )


def test_buffers_that_differ_are_not_merged_and_are_no_damage(ckpt, job):
    job("fsdp1/sharded")
    patch(file_of(1, 2), struct.pack("<3q", 0, 1, 2), struct.pack("<3q", 0, 1, 3))
    error = ckpt.error("convert", "job", "out.pt")
    assert "copies on rank 0 and rank 1 differ" in error
    assert f"'{file_of('{rank}', 2)}' with --ranks 2 and --exclude" in error
    assert len(ckpt.json("verify", "job")["checked"]) == 2
    merge = ["convert", file_of("{rank}", 2), "out.pt", "--ranks", 2]
    assert "copies on rank 0 and rank 1 differ" in ckpt.error(*merge)
    ckpt(*merge, "--exclude", "seen")


def test_a_run_of_verl_is_not_taken_for_megatrons(ckpt, fixtures):
    shutil.copytree(fixtures / "fsdp2/rows", "run/global_step_10/actor")
    Path("run/latest_checkpointed_iteration.txt").write_text("10")
    assert [each["format"] for each in ckpt.json("verify", "run")["checked"]] == ["torch-ranks"]


def test_rules_cut_the_output_of_a_merge_by_placements(ckpt, job):
    job("fsdp2/rows")
    ranks = file_of("{rank}", 3)
    flags = ["--ranks", 3, "--split", "0.weight=1"]
    ckpt("convert", ranks, "dcp", "--to", "torch-dcp", *flags, "--to-ranks", 4)
    assert len(list(Path("dcp").glob("*.distcp"))) == 4
    ckpt("verify", "job", "dcp")
    ckpt("verify", ranks, "dcp", *flags)
    assert ckpt.json("convert", ranks, "{rank}.pt", *flags)["warnings"] == []
    assert ckpt.tensors("0.pt")["0.weight"] == ("float32", [7, 2])
    ckpt("verify", ranks, "{rank}.pt", *flags)
    convert = ["convert", ranks, "other", "--to", "torch-dcp", "--ranks", 3]
    assert "matches no tensor" in ckpt.error(*convert, "--split", "typo=0")
    assert "leave out --partial" in ckpt.error(*convert, "--partial", "0.bias")


def test_sharded_tensors_are_safe_only_if_allowed(ckpt, job):
    job("fsdp1/sharded")
    ckpt("verify", "job", "--safe", code=1)
    allowed = ["torch.distributed._shard.*", "torch.distributed.remote_device.*"]
    ckpt("verify", "job", "--safe", "--allow", allowed[0], "--allow", allowed[1])


def test_damage_to_a_copy_is_not_taken_for_a_difference(ckpt, job):
    job("fsdp2/rows")
    flip_record(file_of(2, 3), "/data/0")
    error = ckpt.error("convert", "job", "out.pt")
    assert "checksum mismatch" in error
    assert file_of(2, 3).name in error


def test_plain_values_must_agree_unless_they_are_left_out(ckpt, job):
    job("fsdp2/rows")
    for rank in range(3):
        more = ["--set", "note=1"] if rank == 2 else []
        ckpt("save", f"{rank}.pt", f"model={file_of(rank, 3)}", "--set", f"step={rank // 2}", *more)
    merge = ["convert", "{rank}.pt", "out.pt", "--ranks", 3]
    assert "it is 0 on rank 0, but 1 on rank 2" in ckpt.error(*merge)
    said = warnings_of(ckpt.json(*merge, "--root", "model"))
    assert "'step'" in said["ranks-differ"]
    assert "'note'" in said["left-behind"]
    ckpt("verify", "job", "out.pt")


def test_a_later_ranks_tensor_goes_into_its_dict(ckpt, job):
    job("fsdp2/placements")
    for rank in range(4):
        ckpt("save", f"{rank}.pt", f"model={file_of(rank, 4)}")
    assert "late" in ckpt.tensors("{rank}.pt", "--ranks", 4, "--root", "model")


def test_files_of_different_jobs_are_refused(ckpt, job, fixtures):
    job("fsdp2/rows")
    shutil.copy(fixtures / "fsdp1/dtensor/model_world_size_2_rank_1.pt", file_of(1, 3))
    assert "not of one save" in ckpt.error("inspect", "job")
    shutil.copytree(fixtures / "fsdp1/dtensor", "job", dirs_exist_ok=True)
    assert "model_world_size_2_rank_{rank}.pt' with --ranks 2" in ckpt.error("inspect", "job")


def test_a_piece_must_have_the_shape_that_its_placement_gives(ckpt, job):
    job("fsdp2/strided")
    patch(file_of(1, 4), b"K\x07K\x04\x86", b"K\x07K\x05\x86")
    assert "leaves this rank" in ckpt.error("inspect", "job")


def test_other_reductions_and_too_many_ranks_are_refused(ckpt, job):
    job("fsdp2/placements")
    data = file_of(0, 4).read_bytes()
    file_of(0, 4).write_bytes(data.replace(b"\x00sum", b"\x00max"))
    assert "Partial('max')" in ckpt.error("inspect", "job")
    shutil.rmtree("job")
    ckpt("save", file_of(0, 10**9), "w=zeros:f32:2")
    assert ckpt.error("inspect", "job").startswith("limit")


def test_one_file_alone_points_to_the_whole(ckpt, job):
    job("fsdp2/rows")
    one = file_of(1, 3)
    assert "name its folder" in warnings_of(ckpt.json("inspect", one))["rank-piece"]
    assert "name the folder 'job'" in ckpt.error("convert", one, "out.pt", "--tensors-only")
    assert "--ranks N" in ckpt.error("convert", one, "out.safetensors")
    ckpt("convert", one, "optim_world_size_3_rank_1.pt", "--verify")
    error = ckpt.error("inspect", "optim_world_size_3_rank_1.pt", "--tensors-only")
    assert "'optim_world_size_3_rank_{rank}.pt' with --ranks 3" in error
    error = ckpt.error("inspect", file_of("{rank}", 3), "--ranks", 3, "--split", "seen=0")
    assert "leave out --split" in error


def test_a_model_folder_takes_the_config_that_verl_saved(ckpt, job):
    job("fsdp2/rows")
    os.mkdir("job/huggingface")
    Path("job/huggingface/config.json").write_text('{"model_type": "made_up"}')
    Path("job/huggingface/tokenizer.json").write_text("{}")
    ckpt("convert", "job", "hf", "--to", "hf", "--tied", "copy")
    assert sorted(os.listdir("hf")) == ["config.json", "model.safetensors", "tokenizer.json"]
    assert json.loads(Path("hf/config.json").read_text())["model_type"] == "made_up"


@pytest.mark.skipif(not has_mpi, reason="there is no MPI")
def test_an_mpi_job_is_told_to_merge_in_one_process(ckpt, job):
    job("fsdp1/dtensor")
    command = ["convert", file_of("{rank}", 2), "out.pt", "--mpi"]
    result = ckpt(*command, prefix=[*MPIRUN, "-n", "2"], code=2)
    assert "use --ranks 2 in place of --mpi" in result.stderr
    assert not Path("out.pt").exists()
