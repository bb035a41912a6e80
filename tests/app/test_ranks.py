"""Ranks without MPI: launchers, merging and cutting on one machine, and distributed folders."""

import os
import shutil
import struct
from pathlib import Path

import pytest
from conftest import flip_in_the_middle

RULES = ["--split", "*.weight=0", "--split", "head.weight=-1"]
WHOLE = ["fc.weight=random:f32:7x3", "head.weight=random:bf16:2x5", "bias=random:f32:3"]


def shown(ckpt, path, name):
    return ckpt.json("inspect", path, "--show", name)["value"]


@pytest.mark.parametrize(
    ("rank", "size"),
    [
        ("RANK", "WORLD_SIZE"),
        ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("SLURM_PROCID", "SLURM_NTASKS"),
    ],
)
def test_only_the_destination_rank_writes(ckpt, monkeypatch, rank, size):
    monkeypatch.setenv(size, "3")
    for own in range(3):
        monkeypatch.setenv(rank, str(own))
        report = ckpt.json("save", f"{own}/a.pt", "w=ones:f32:2", "--global-dst-rank", 1)
        assert report["written"] == (own == 1)
        for wrong in (3, -1):
            assert "not in [0, 3)" in ckpt.error(
                "save", "b.pt", "w=ones:f32:2", "--global-dst-rank", wrong
            )
        ckpt("save", "--run", f"run{own}", "--id", 1, "w=ones:f32:2", "--global-dst-rank", 2)
        ckpt("save", f"independent{own}.pt", "w=ones:f32:2")
    assert sorted(os.listdir()) == ["1", *(f"independent{own}.pt" for own in range(3)), "run2"]
    ckpt("convert", "only-on-rank-0.pt", "c.pt", "--global-dst-rank", 0)


def test_the_innermost_launcher_counts_and_nonsense_is_refused(ckpt, monkeypatch):
    save = ["save", "a-{rank:02}.pt", "w=ones:f32:2", "--global-dst-rank"]
    assert "not in [0, 1)" in ckpt.error(*save, 1)
    for name, value in {"SLURM_PROCID": 0, "SLURM_NTASKS": 2, "RANK": 5, "WORLD_SIZE": 8}.items():
        monkeypatch.setenv(name, str(value))
    assert ckpt.json(*save, 5)["path"] == "a-05.pt"
    monkeypatch.setenv("RANK", "8")
    assert "RANK=8 is not below" in ckpt.error(*save, 0)
    monkeypatch.setenv("RANK", "x")
    assert "not a count" in ckpt.error(*save, 0)
    ckpt("save", "unaffected.pt", "w=ones:f32:2")


@pytest.mark.parametrize("pattern", ["s-{rank}.pt", "s-{rank}/", "{rank:02}/s.safetensors"])
def test_cutting_and_merging_give_the_whole_back(ckpt, pattern):
    ckpt("save", "whole.pt", *WHOLE, "--cast", "f32")
    ckpt("convert", "whole.pt", pattern, "--ranks", 4, *RULES, "--verify")
    shapes = [ckpt.tensors(pattern.format(rank=rank)) for rank in range(4)]
    assert [each["fc.weight"][1] for each in shapes] == [[2, 3], [2, 3], [2, 3], [1, 3]]
    assert [each["head.weight"][1] for each in shapes] == [[2, 2], [2, 1], [2, 1], [2, 1]]
    last_row = shown(ckpt, "whole.pt", "fc.weight")[-1:]
    assert shown(ckpt, pattern.format(rank=3), "fc.weight") == last_row
    ckpt("convert", pattern, "merged.pt", "--ranks", 4, *RULES)
    ckpt("verify", "whole.pt", "merged.pt")
    ckpt("verify", "whole.pt", pattern, "--ranks", 4, *RULES)
    warnings = ckpt.json("inspect", pattern, "--ranks", 3, *RULES)["warnings"]
    assert [each["kind"] for each in warnings] == ["more-ranks"]


def test_partial_tensors_add_up_or_stop(ckpt):
    for rank, numbers in enumerate([(1, 100), (2, 20), (-4, 7), (0, 1)]):
        Path("raw").write_bytes(struct.pack("2b", *numbers))
        ckpt("save", f"{rank}.pt", "sum=raw:int8:2")
    ckpt("convert", "{rank}.pt", "sum.pt", "--ranks", 3, "--partial", "sum")
    assert shown(ckpt, "sum.pt", "sum") == [-1, 127]
    assert "overflows int8" in ckpt.error(
        "convert", "{rank}.pt", "no.pt", "--ranks", 4, "--partial", "*"
    )
    ckpt("convert", "sum.pt", "cut{rank}.pt", "--ranks", 2, "--partial", "sum")
    assert [shown(ckpt, f"cut{rank}.pt", "sum") for rank in (0, 1)] == [[-1, 127], [0, 0]]


def test_replicas_that_differ_are_named_unless_left_out(ckpt):
    for rank in range(2):
        items = ["same=ones:f32:2", "rng=random:u8:9", f"size=ones:f32:{rank + 1}"]
        ckpt(
            "save",
            f"{rank}.pt",
            *items,
            "--seed",
            rank,
            "--set",
            f"step={rank}",
            "--set",
            f"only{rank}=1",
        )
    error = ckpt.error("convert", "{rank}.pt", "whole.pt", "--ranks", 2)
    for name in ("rng", "size", "step", "only0", "only1"):
        assert f"- '{name}': " in error
    assert "'same'" not in error
    assert not Path("whole.pt").exists()
    ckpt("convert", "{rank}.pt", "whole.pt", "--ranks", 2, "--include", "s??e", "--split", "size=0")
    assert ckpt.tensors("whole.pt") == {"same": ("float32", [2]), "size": ("float32", [3])}


def test_ties_survive_a_cut_and_a_merge(ckpt, fixtures):
    rules = ["--ranks", 2, "--split", "*.embed.weight=0", "--split", "*.head.weight=0"]
    ckpt("convert", fixtures / "torch/lightning.ckpt", "{rank}.pt", *rules)
    tensors = ckpt.json("inspect", "{rank}.pt", *rules)["tensors"]
    assert [each["name"] for each in tensors if "same_as" in each] == [
        "state_dict.model.head.weight"
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("whole.pt new{rank}.pt --ranks 2 --split bias=1", "no axis 1"),
        ("whole.pt new{rank}.pt --ranks 2 --split bias", "GLOB=AXIS"),
        ("whole.pt new{rank}.pt --ranks 2 --split bais=0", "nearest names are 'bias'"),
        ("whole.pt new{rank}.pt --ranks 2 --split bias=0 --partial bias", "both"),
        ("whole.pt new{rank}.pt --ranks 0", "--ranks"),
        ("whole.pt new{rank}.pt --ranks 2 --write-manifest m.json", "needs {rank}"),
        ("whole.pt new.pt --ranks 2", "needs {rank}"),
        ("whole.pt new.pt --split bias=0", "need --ranks"),
        ("{rank}.pt new.pt", "--ranks N merges"),
        ("{rank}.pt new.pt --ranks 3", "2.pt: cannot open"),
        ("{rank}.pt new.pt --ranks 2 --split *.weight=0", "only axis 0 may differ"),
        ("whole.pt {rank}.pt --ranks 3", "already exists"),
    ],
)
def test_a_bad_plan_writes_nothing(ckpt, line, cause):
    ckpt("save", "whole.pt", *WHOLE)
    ckpt("convert", "whole.pt", "{rank}.pt", "--ranks", 2, *RULES)
    assert cause in ckpt.error("convert", *line.split())
    assert sorted(os.listdir()) == ["0.pt", "1.pt", "whole.pt"]


def test_damage_on_any_rank_stops_a_merge(ckpt):
    ckpt("save", "{rank}.pt", "w=random:f32:2x9000", "--ranks", 2, "--split", "w=0")
    flip_in_the_middle("1.pt")
    error = ckpt.error("convert", "{rank}.pt", "w.pt", "--ranks", 2, "--split", "w=0")
    assert "checksum mismatch" in error
    assert "1.pt" in error


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_a_distributed_folder_names_what_it_lacks(ckpt, fixtures, framework):
    shutil.copytree(fixtures / framework / "dcp", "dcp")
    assert ckpt.json("inspect", "dcp")["format"] == f"{framework}-dcp"
    ckpt("convert", "dcp", "m.safetensors", "--root", "model", "--verify")
    [lost] = Path("dcp").glob("*2_0.distcp")
    lost.unlink()
    assert f"missing: '{lost.name}'" in ckpt.error("convert", "dcp", "out.pt")
    next(Path("dcp").glob("*.metadata")).unlink()
    assert ckpt.json("verify", "dcp", code=1)["findings"][0]["kind"] == "unfinished"


def test_one_ranks_file_is_not_taken_for_the_checkpoint(ckpt, fixtures):
    assert "name the folder" in ckpt.error("inspect", fixtures / "torch/dcp/__0_0.distcp")


def counting(ckpt, path, count):
    Path("w.raw").write_bytes(struct.pack(f"<{count}i", *range(count)))
    ckpt("save", path, f"w=w.raw:i32:1x{count}")


@pytest.mark.parametrize(
    ("rule", "parts"),
    [
        ("w=1:3", [[0, 1, 4, 5, 8, 9], [2, 3, 6, 7, 10, 11]]),
        ("w=-1:8,2,2", [[0, 1, 2, 3, 8, 10], [4, 5, 6, 7, 9, 11]]),
        ("w=1:4", [[0, 1, 3, 4, 6, 7, 9, 10], [2, 5, 8, 11]]),
    ],
)
def test_each_rank_has_its_share_of_every_section(ckpt, rule, parts):
    counting(ckpt, "a.pt", 12)
    ckpt("convert", "a.pt", "{rank}.pt", "--ranks", 2, "--split", rule)
    assert [shown(ckpt, f"{rank}.pt", "w")[0] for rank in range(2)] == parts
    ckpt("verify", "a.pt", "{rank}.pt", "--ranks", 2, "--split", rule)


def test_parts_are_cut_again_for_another_number_of_ranks(ckpt):
    counting(ckpt, "a.pt", 24)
    rule = ["--split", "w=1:4,1,1"]
    ckpt("convert", "a.pt", "four-{rank}.pt", "--ranks", 4, *rule)
    recut = ["four-{rank}.pt", "two-{rank}.pt", "--ranks", 4, "--to-ranks", 2, *rule]
    assert len(ckpt.json("convert", *recut)["files"]) == 2
    assert shown(ckpt, "two-1.pt", "w") == [[*range(8, 16), 18, 19, 22, 23]]
    ckpt("verify", *recut)


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("a.pt", ["--ranks", 2, "--split", "w=1:5"], "does not divide into 5 equal sections"),
        ("a.pt", ["--ranks", 4, "--split", "w=1:8,2,2"], "do not divide evenly among 4 ranks"),
        ("a.pt", ["--ranks", 2, "--split", "w=1:0"], "does not end in a count"),
        ("a.pt", ["--ranks", 2, "--split", "w=1:"], "does not end in a count"),
        ("a.pt", ["--ranks", 2, "--to-ranks", 4], "needs {rank} in both paths"),
        ("a{rank}.pt", ["--to-ranks", 4], "needs --ranks N"),
    ],
)
def test_sections_and_counts_that_do_not_fit_are_refused(ckpt, source, flags, message):
    counting(ckpt, "a.pt", 12)
    assert message in ckpt.error("convert", source, "{rank}.pt", *flags)
    assert not Path("0.pt").exists()
