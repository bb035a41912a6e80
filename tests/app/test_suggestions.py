"""A mistyped name is refused with the nearest one."""

import json
import os
from pathlib import Path

import pytest

SLIPS = [
    # Commands
    ("covnert a.pt b.pt", "'convert'"),
    ("Inspect a.pt", "'inspect'"),
    ("--threads 2 verfy a.pt", "'verify'"),
    ("run lastest runs", "'latest'"),
    ("latest runs", "'run latest'"),
    ("version", "'--version'"),
    ("hlep", "'help'"),
    ("help covnert", "'convert'"),
    ("help run prnue", "'prune'"),
    # Flags
    ("inspect a.pt --tere", "'--tree'"),
    ("inspect a.pt --TREE", "'--tree'"),
    ("convert a.pt b.pt --dry_run", "'--dry-run'"),
    ("convert a.pt b.pt -dry-run", "'--dry-run'"),
    ("convert a.pt b.pt -force", "'--force'"),
    ("convert a.pt b.pt -from torch", "'--from'"),
    ("convert a.pt b.pt -F", "'-f'"),
    ("convert a.pt b.pt --csat=bf16", "'--cast'"),
    ("convert a.pt b.pt --cast=bf16 -fq --verfiy", "'--verify'"),
    ("convert a.pt --ot npz b", "'--to'"),
    ("convert a.pt b.pt --shard-size 1GB", "'--max-shard-size'"),
    ("run prune runs --keep-bast 1", "'--keep-last' or '--keep-best'"),
    ("--formats", "'formats'"),
    # Behind an argument that is missing
    ("inspect --stast", "'--stats'"),
    ("convert a.pt --froce", "'--force'"),
    ("inspect a.pt --depth 2 --tre", "'--tree'"),
    # Formats
    ("convert a.pt b --to safetensor", "'safetensors'"),
    ("convert a.pt b --to=oneflow_dir", "'oneflow-dir'"),
    ("convert a.pt b --to pdparams", "'paddle'"),
    ("convert a.pt b.safetensor", "'.safetensors'"),
    ("inspect a.pt --from pytorch", "'torch'"),
    ("verify a.pt a.pt --actual-from troch", "'torch'"),
    ("verify a.pt --roundtrip npz,padle", "'paddle'"),
    ("verify a.pt --roundtrip ALL", "'all'"),
    # Dtypes
    ("convert a.pt b.pt --cast bf61", "'bf16'"),
    ("convert a.pt b.pt --cast w=flaot16", "'float16'"),
    ("convert a.pt b.pt --cast-dtype f32=bfolat16", "'bfloat16'"),
    ("inspect a.pt --view-dtype unit16=bf16", "'uint16'"),
    ("save b.pt w=ones:flot32:3", "'float32'"),
    # Other choices
    ("convert a.pt b.pt --preset torch_to_paddle", "'torch-to-paddle'"),
    ("convert a.pt b.pt --tied Once", "'once'"),
    ("inspect a.pt --paddle-names intrenal", "'internal'"),
    ("run prune runs --keep-best 1:loss:mni", "'min'"),
    ("save b.pt w=zeroes:f32:3", "'zeros'"),
    ("save b.pt w=rand:f32:3", "'random'"),
    ("save b.pt w=ones:f32:scaler", "'scalar'"),
    ("completion fsih", "'fish'"),
]


@pytest.fixture(autouse=True)
def checkpoint(ckpt):
    ckpt("save", "a.pt", "w=ones:f32:3")


@pytest.mark.parametrize(("line", "nearest"), SLIPS)
def test_a_slip_suggests_the_nearest_name_and_does_nothing(ckpt, line, nearest):
    result = ckpt(*line.split(), code=2)
    assert result.stdout == ""
    assert result.stderr.endswith(f" did you mean {nearest}?\n")
    assert ckpt.error(*line.split()).endswith(f" did you mean {nearest}?")
    assert os.listdir() == ["a.pt"]


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("train", "usage: 'train' is not a command of 'ckpt'; see 'ckpt --help'"),
        ("help run stop", "usage: 'stop' is not a command of 'ckpt run'; see 'ckpt run --help'"),
        (
            "run list d -x",
            "usage: '-x' is not a flag of 'ckpt run list'; see 'ckpt run list --help'",
        ),
        ("inspect a.pt --from onnx", "usage: 'onnx' is not a format; the formats are oneflow-dir,"),
        ("inspect a.pt --cast text", "usage: 'text' is not a dtype; use a name such as float32,"),
        ("completion elvish", "usage: the shell 'elvish' is not one of bash|zsh|fish"),
        ("save b.pt w=w.raw:f32:3", "io: w.raw: 'w': cannot open"),
        # These are values and paths, however much they look like flags.
        ("inspect --root --tre", "usage: PATH is required"),
        ("convert -", "usage: DST is required"),
    ],
)
def test_nothing_is_suggested_when_nothing_is_near(ckpt, line, error):
    message = ckpt.error(*line.split())
    assert message.startswith(error)
    assert "did you mean" not in message


def test_a_word_after_two_dashes_is_no_flag(ckpt):
    assert "DST is required" in ckpt("convert", "--", "--froce", code=2).stderr


def test_a_flag_of_another_command_names_that_command(ckpt):
    assert ckpt.error("convert", "a.pt", "b.pt", "--manifest", "m.json") == (
        "usage: '--manifest' is not a flag of 'ckpt convert', but of 'ckpt verify'; "
        "did you mean '--write-manifest'?"
    )
    assert ckpt.error("--force", "convert", "a.pt", "b.pt") == (
        "usage: '--force' is not a flag of 'ckpt', but of 'ckpt convert', 'ckpt save' and "
        "'ckpt average'; see 'ckpt --help'"
    )


def test_a_file_named_almost_like_a_generator_is_a_file(ckpt):
    assert ckpt.error("save", "b.pt", "w=zero:u8:1").startswith("io: zero: 'w': cannot open")
    Path("zero").write_bytes(b"\7")
    ckpt("save", "b.pt", "w=zero:u8:1")
    assert ckpt("inspect", "b.pt", "--show", "w").stdout == "[7]\n"


def test_a_mistyped_field_of_an_item(ckpt):
    Path("items.json").write_text(json.dumps([{"name": "w", "soruce": "a.pt"}]))
    assert ckpt.error("save", "b.pt", "--items", "items.json").endswith("did you mean 'source'?")


@pytest.mark.parametrize(
    "line", ["{}", "help {}", "completion {}", "inspect --{}", "inspect a.pt --from {}"]
)
def test_what_was_typed_is_escaped(ckpt, line):
    shown = ckpt(*line.format("a\x1b[2J\n\udcff").split(" "), code=2).stderr
    assert "a\\x1b[2J\\n\\xff'" in shown
    assert shown.count("\n") == 1


def test_a_slip_before_help_is_named_beside_the_help(ckpt):
    assert "did you mean 'convert'?" in ckpt("covnert", "--help").stderr
    assert ckpt("convert", "a.pt", "--help").stderr == ""
