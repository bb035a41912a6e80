"""Writing distributed checkpoints: the flags, the files, and what is refused."""

import argparse
import os
import pickle
import shutil
from pathlib import Path

import pytest
from test_mpi import has_mpi, mpirun

WHOLE = ["rows=random:f32:7x4", "columns=random:bf16:2x6", "bias=random:f32:3"]
RULES = ["--split", "rows=0", "--split", "columns=1"]
both_formats = pytest.mark.parametrize("to", ["torch-dcp", "paddle-dcp"])


def files_of(to, ranks):
    if to == "torch-dcp":
        return sorted([".metadata", *(f"__{rank}_0.distcp" for rank in range(ranks))])
    return sorted(["0.metadata", *(f"{rank}_0.distcp" for rank in range(ranks))])


def listed(folder):
    return sorted(os.listdir(folder))


def warnings_of(report):
    return [each["kind"] for each in report["warnings"]]


@pytest.fixture
def whole(ckpt):
    ckpt("save", "whole.npz", *WHOLE[::2])
    ckpt("save", "whole.safetensors", *WHOLE)
    return "whole.safetensors"


@both_formats
def test_the_flags_choose_the_files_and_also_verify(ckpt, whole, to):
    for folder, flags, ranks in [
        ("one", [], 1),
        ("spread", ["--ranks", 3], 3),
        ("too-many", ["--ranks", 5], 3),
        ("cut", ["--ranks", 5, *RULES], 5),
    ]:
        report = ckpt.json("convert", whole, folder, "--to", to, "--verify", *flags)
        assert (report["tensor_count"], report["total_bytes"]) == (3, 148)
        assert listed(folder) == files_of(to, ranks)
        ckpt("verify", whole, folder, *flags)
        report = ckpt.json("verify", folder, "--safe")
        assert report["unchecked"] == report["warnings"] == []
    assert list(ckpt.tensors("spread")) == list(ckpt.tensors(whole))


def test_a_rank_has_the_pieces_that_its_part_would_have(ckpt, whole):
    flags = ["--ranks", 3, *RULES]
    ckpt("convert", whole, "pieces", "--to", "paddle-dcp", *flags)
    ckpt("convert", whole, "part{rank}.pdparams", *flags)
    for rank in range(3):
        pair = [f"part{rank}.pdparams", f"pieces/{rank}_0.distcp"]
        ckpt("verify", *pair, "--exclude", "bias", "--both")


@both_formats
def test_force_replaces_just_its_own_files(ckpt, whole, to):
    ckpt("convert", whole, "out", "--to", to, "--ranks", 4, *RULES)
    Path("out/notes.txt").write_text("mine")
    fewer = ["convert", "whole.npz", "out", "--to", to, "--ranks", 2]
    assert "already exists" in ckpt.error(*fewer)
    gone = [f"out/{name}" for name in files_of(to, 4) if name not in files_of(to, 2)]
    assert ckpt.json(*fewer, "--force", "--dry-run")["removed"] == gone
    ckpt("verify", whole, "out")
    ckpt(*fewer, "--force")
    assert listed("out") == sorted([*files_of(to, 2), "notes.txt"])
    ckpt("convert", "out", "out", "--to", to, "--force")
    ckpt("verify", "whole.npz", "out")
    other = "paddle-dcp" if to == "torch-dcp" else "torch-dcp"
    assert "is not empty" in ckpt.error("convert", whole, "out", "--to", other, "--force")


def test_force_does_not_remove_several_of_paddles_checkpoints(ckpt, whole):
    ckpt("convert", whole, "out", "--to", "paddle-dcp")
    shutil.copy("out/0.metadata", "out/1.metadata")
    again = ["convert", whole, "out", "--to", "paddle-dcp", "--force"]
    assert "several checkpoints" in ckpt.error(*again)
    os.remove("out/0.metadata")
    assert ckpt.json(*again)["removed"] == ["out/1.metadata"]


@both_formats
def test_parts_are_merged_and_cut_into_pieces(ckpt, whole, to):
    rules = ["--split", "rows=0", "--split", "columns=1:3", "--partial", "bias"]
    ckpt("convert", whole, "p{rank}.pt", "--ranks", 2, *rules)
    ckpt("convert", "p{rank}.pt", "same", "--to", to, "--ranks", 2, *rules)
    ckpt("verify", whole, "same")
    flags = ["--ranks", 2, "--to-ranks", 7, *rules, "--add-prefix", "m.", "--split", "m.rows=0"]
    ckpt("convert", "p{rank}.pt", "more", "--to", to, *flags)
    assert listed("more") == files_of(to, 7)
    ckpt("verify", "p{rank}.pt", "more", *flags)
    ckpt("verify", whole, "more", "--add-prefix", "m.")


@both_formats
def test_a_run_keeps_and_prunes_them(ckpt, whole, to):
    for step in "123":
        first = ["--to", to] if step == "1" else []
        flags = ["--id", step, "--keep-last", 2, "--ranks", 3, *RULES, *first]
        ckpt("save", "--run", "run", whole, *flags)
    assert listed("run") == [".ckpt-run", "checkpoint-2", "checkpoint-3"]
    assert listed("run/checkpoint-3") == files_of(to, 3)
    assert ckpt("run", "latest", "run", "--verify").stdout.strip() == "run/checkpoint-3"
    ckpt("save", "--run", "plain", "--id", 1, whole)
    assert "is for torch-dcp" in ckpt.error(
        "save", "--run", "plain", "--id", 2, whole, "--ranks", 2
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--to torch --ranks 2", "or the format torch-dcp or paddle-dcp"),
        ("--to torch-dcp --split rows=0", "need --ranks"),
        ("--to torch-dcp --ranks 2 --partial bias", "--partial needs {rank} in the input"),
        ("--to torch-dcp --ranks 2 --to-ranks 3", "--to-ranks needs {rank} in the input"),
        ("--to torch-dcp --ranks 2 --split row=0", "matches no tensor"),
        ("--to torch-dcp --ranks 2 --split rows=2", "no axis 2"),
        ("--to paddle-dcp --ranks 2 --split rows=0:2", "does not divide"),
        ("--to torch-dcp --max-shard-size 1KB", "cannot be sharded"),
    ],
)
def test_flags_that_do_not_fit_are_refused(ckpt, whole, flags, message):
    assert message in ckpt.error("convert", whole, "out", *flags.split())
    assert not Path("out").exists()


def test_a_rule_may_match_nothing_on_request(ckpt, whole):
    flags = ["--ranks", 6, *RULES, "--split", "absent=0", "--allow-unmatched"]
    report = ckpt.json("convert", whole, "out", "--to", "torch-dcp", *flags)
    assert warnings_of(report) == ["unmatched"]
    assert listed("out") == files_of("torch-dcp", 6)


def test_a_training_checkpoint_keeps_its_values(ckpt, fixtures):
    source = fixtures / "torch/lightning.ckpt"
    flags = ["--to", "torch-dcp", "--ranks", 2, "--verify", "--write-manifest", "m.json"]
    assert warnings_of(ckpt.json("convert", source, "out", *flags)) == ["keys-lost"]
    ckpt("verify", source, "out")
    ckpt("verify", "out", "--manifest", "m.json")
    assert "not tensors" in ckpt.error("convert", source, "no", "--to", "paddle-dcp")


def contains_itself():
    settings = {}
    settings["own"] = settings
    return {"settings": settings}


def object_that_knows_its_holder():
    holder = {}
    holder["args"] = argparse.Namespace(holder=holder)
    return {"holder": holder}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a.b": 1, "a": {"b": 2}}, "two values of one name ('a.b')"),
        ({"a": {1: 1, "1": 2}}, "two values of one name ('a.1')"),
        ({"a": {(1, 2): 1}}, "'a' has a key of type tuple"),
        ({b"\xff": 1}, "not UTF-8"),
        (argparse.Namespace(a=1), "holds a dict"),
        (contains_itself(), "'settings.own' refers back"),
        (object_that_knows_its_holder(), "'holder.args.holder' refers back"),
    ],
)
def test_what_names_cannot_tell_is_refused(ckpt, value, message):
    Path("in.pkl").write_bytes(pickle.dumps(value))
    assert message in ckpt.error("convert", "in.pkl", "out", "--to", "torch-dcp")
    assert not Path("out").exists()


def test_empty_dicts_come_back(ckpt):
    Path("in.pkl").write_bytes(pickle.dumps({"a": {}, "b": [{}, 1], "c": [], "": {"": 2}}))
    ckpt("convert", "in.pkl", "out", "--to", "torch-dcp", "--verify")
    ckpt("verify", "in.pkl", "out")


@pytest.mark.skipif(not has_mpi, reason="there is no MPI")
def test_mpi_ranks_share_the_files_or_gather_parts(ckpt, whole):
    flags = ["--to", "torch-dcp", *RULES]
    ckpt("convert", whole, "alone", *flags, "--ranks", 2)
    ckpt("convert", whole, "shared", *flags, "--mpi", "--verify", prefix=mpirun(2))
    for name in files_of("torch-dcp", 2):
        assert Path("shared", name).read_bytes() == Path("alone", name).read_bytes()
    ckpt("convert", whole, "p{rank}.pt", "--ranks", 2, *RULES)
    ckpt("convert", "p{rank}.pt", "gathered", *flags, "--mpi", prefix=mpirun(2))
    assert listed("gathered") == files_of("torch-dcp", 2)
    ckpt("verify", whole, "gathered")
    flags += ["--mpi", "--global-dst-rank", 0]
    result = ckpt("convert", whole, "doubled", *flags, prefix=mpirun(2), code=2)
    assert "needs {rank} in the input" in result.stderr
