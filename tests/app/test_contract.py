"""Exit codes, JSON fields, items and pipes."""

import json
import os
import pickle
import struct
from pathlib import Path

import pytest

COMMANDS = ["inspect", "convert", "save", "verify", "run", "formats", "help", "completion"]
COMMANDS += ["diff", "run scan"]


def test_inspect_json_has_the_agreed_fields(ckpt):
    ckpt("save", "a.pdparams", "fc.weight=zeros:f32:3x4", "--set", "epoch=3")
    listing = ckpt.json("inspect", "a.pdparams")
    assert (listing["format"], listing["total_bytes"]) == ("paddle", 48)
    assert listing["tensors"] == [
        {"name": "fc.weight", "dtype": "float32", "shape": [3, 4], "bytes": 48}
    ]
    assert listing["values"] == [{"name": "epoch", "type": "int", "value": 3}]
    assert listing["foreign_classes"] == []


def test_a_plain_value_is_kept_or_the_conversion_stops(ckpt):
    ckpt("save", "a.pt", "w=ones:f32:2", "--set", "epoch=3")
    message = ckpt.error("convert", "a.pt", "out/")
    assert all(part in message for part in ("'epoch'", "--tensors-only", "safetensors"))
    report = ckpt.json("convert", "a.pt", "out/", "--tensors-only")
    fields = [report[key] for key in ("path", "format", "total_bytes", "dropped")]
    assert fields == ["out/", "oneflow-dir", 8, 1]
    ckpt("verify", "a.pt", "out/", code=1)
    ckpt("verify", "a.pt", "out/", "--tensors-only")


def test_bfloat16_into_a_oneflow_folder_suggests_the_cast(ckpt):
    ckpt("save", "a.pdparams", "w=ones:bf16:2")
    assert "--cast-dtype bfloat16=float32" in ckpt.error("convert", "a.pdparams", "out/")
    ckpt("convert", "a.pdparams", "out/", "--cast-dtype", "bfloat16=float32")
    assert Path("out/w/out").read_bytes() == struct.pack("<2f", 1, 1)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_ends_with_examples(ckpt, command):
    text = ckpt(*command.split(), "--help").stdout
    assert "Examples:" in text
    assert text.rstrip().splitlines()[-1].startswith("  ckpt ")
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    "line",
    [
        "",
        "frobnicate",
        "inspect",
        "inspect a b",
        "inspect a --from caffe",
        "inspect a --threads 0",
        "save a.unknown w=ones:f32:1",
        "save a.pt",
        "save a.pt w=ones:f33:1",
        "save a.pt w=ones:f32:2x",
        "save a.pt w=ones:f32:1 w=ones:f32:1",
        "save a.pt w=ones:f32:1 --set w=3",
        "save a.pt w=ones:f32:1 --metadata a=b",
        "save a.pdparams w=ones:f32:1 --protocol 5",
        "save out/ w=ones:f32:1 --max-shard-size 5XB",
        "save - w=ones:f32:1 --to torch",
        "verify a --rtol 1",
        "diff a",
        "diff - -",
        "diff a b --depth 0",
        "diff a b --top 1 --all",
        "inspect a --show w --html a.html",
    ],
)
def test_a_bad_command_line_is_a_usage_error(ckpt, line):
    assert ckpt.error(*line.split()).startswith("usage: ")
    assert os.listdir() == []


def test_formats_lists_dtypes(ckpt):
    formats = {each["name"]: each for each in ckpt.json("formats")["formats"]}
    assert "bfloat16" in formats["paddle"]["dtypes"]
    assert "bfloat16" not in formats["oneflow-dir"]["dtypes"]
    assert all(name in ckpt("formats").stdout for name in formats)


def test_save_takes_every_kind_of_item(ckpt):
    Path("w.raw").write_bytes(struct.pack("<3h", 1, 2, 3))
    Path("config.json").write_bytes('{"名": [1]}'.encode("utf-16"))
    ckpt("save", "one.npy", "tensor=ones:i8:scalar")
    ckpt("save", "epoch=9-step=10.ckpt", "top=zeros:bool:2", "--set", 'nested={"lr": 1}')
    ckpt(
        *("save", "new/all.pt", "a.b=w.raw:int16:3", "array=one.npy", "epoch=9-step=10.ckpt"),
        *("inner=epoch=9-step=10.ckpt", "--set", "inner.nested.lr=0.5", "--set", "note=hello"),
        *("--set", "config=@config.json"),
    )
    listing = ckpt.json("inspect", "new/all.pt")
    assert [each["name"] for each in listing["tensors"]] == ["a.b", "array", "top", "inner.top"]
    assert {each["name"]: each["value"] for each in listing["values"]} == {
        "nested.lr": 1,
        "inner.nested.lr": 0.5,
        "note": "hello",
        "config.名.0": 1,
    }
    assert ckpt("inspect", "new/all.pt", "--show", "a.b").stdout == "[1 2 3]\n"
    assert "has 6 bytes" in ckpt.error("save", "b.pt", "w=w.raw:int16:4")


def test_what_is_set_survives_the_selection(ckpt, fixtures):
    source = fixtures / "torch" / "lightning.ckpt"
    ckpt("save", "a.pt", source, "--root", "state_dict", "--set", "epoch=9")
    assert ckpt("inspect", "a.pt", "--show", "epoch").stdout == "9\n"


def test_save_builds_a_pytext_snapshot(ckpt):
    Path("config.json").write_text('{"version": 48}')
    ckpt("save", "w.npz", "w=ones:f32:2")
    parts = ["model_state=w.npz", "--set", "config_json=@config.json"]
    Path("s.pt").write_bytes(ckpt("save", "-", "--to", "pytext", *parts, input=b"").stdout)
    assert "version 3; parts config_json, model_state" in ckpt("inspect", "s.pt").stdout
    assert len(ckpt.json("inspect", "s.pt")["values"]) == 5


def test_old_paddle_programs_name_their_streams(ckpt, corpus):
    model = corpus / "paddle" / "jit" / "PNet"
    os.mkdir("old")
    Path("old/__model__").write_bytes(model.with_suffix(".pdmodel").read_bytes())
    Path("old/__params__").write_bytes(model.with_suffix(".pdiparams").read_bytes())
    ckpt("verify", model, "old")
    assert "conv1.weight" in ckpt.tensors(model, "--paddle-names", "structured")
    ckpt("convert", model, "new/PNet.pdiparams")
    for name in os.listdir(model.parent):
        assert Path("new", name).read_bytes() == (model.parent / name).read_bytes()


def test_paddles_spelling_of_a_static_tensor_is_no_call_of_eval(ckpt):
    ckpt("save", "w.npy", "tensor=ones:f32:2")
    array = ckpt("convert", "w.npy", "-", "--to", "pickle", input=b"").stdout[2:-1]
    call = b"cbuiltins\neval\n(\x8c\x04data}\x8c\x04data" + array + b"stR"
    Path("a").write_bytes(b"\x80\x05" + call + b".")
    listing = ckpt.json("inspect", "a")
    assert (listing["format"], listing["foreign_classes"]) == ("paddle", [])
    ckpt("verify", "w.npy", "a")


def test_an_items_file_takes_any_name(ckpt):
    items = [
        "plain=ones:f32:1",
        {"name": "a=b", "source": "zeros", "dtype": "i8", "shape": [2]},
        {"name": "step", "value": 7},
    ]
    Path("items.json").write_text(json.dumps(items, indent=1), "utf-8-sig", newline="\r\n")
    ckpt("save", "a.pt", "--items", "items.json")
    assert ckpt.tensors("a.pt") == {"plain": ("float32", [1]), "a=b": ("int8", [2])}
    Path("items.json").write_text('{"w": "ones:f32:1", "w": "ones:f32:2"}')
    assert "'w' appears twice" in ckpt.error("save", "b.pt", "--items", "items.json")


def test_random_values_depend_on_seed_and_name_alone(ckpt):
    items = ["a=random:f16:3000001", "b=random:f16:3000001"]
    ckpt("save", "one.npz", *items, "--threads", 1)
    ckpt("save", "many.npz", *reversed(items), "--threads", 7)
    ckpt("save", "other.npz", *items, "--seed", 1)
    ckpt("verify", "one.npz", "many.npz", "--finite")
    assert len(ckpt.json("verify", "one.npz", "other.npz", code=1)["findings"]) == 2
    first, second = ckpt.json("inspect", "one.npz", "--stats")["tensors"]
    assert first["stats"]["mean"] != second["stats"]["mean"]


def test_the_last_cast_wins_across_both_flags(ckpt):
    ckpt("save", "a.pt", "w=ones:f32:1")
    by_dtype, by_name = ["--cast-dtype", "f32=f16"], ["--cast", "w=F64"]
    assert ckpt.tensors("a.pt", *by_dtype, *by_name)["w"][0] == "float64"
    assert ckpt.tensors("a.pt", *by_name, *by_dtype)["w"][0] == "float16"


@pytest.mark.parametrize(
    "name",
    ["oneflow-file", "paddle", "paddle-binary", "pickle", "torch", "safetensors", "npz", "npy"],
)
def test_pipes_carry_every_single_file_format(ckpt, name):
    ckpt("save", "a.pt", "tensor=random:f32:1500x1000")
    data = ckpt("convert", "a.pt", "-", "--to", name, input=b"").stdout
    assert json.loads(ckpt("inspect", "-", "--json", input=data).stdout)["format"] == name
    ckpt("verify", "a.pt", "-", input=data)


def test_a_damaged_source_leaves_a_pipe_short(ckpt):
    ckpt("save", "a.pt", "w=ones:f32:100")
    Path("a.pt").write_bytes(Path("a.pt").read_bytes().replace(b"\x80\x3f", b"\x81\x3f", 1))
    assert ckpt("convert", "a.pt", "-", "--to", "npz", input=b"", code=2).stdout == b""


def test_non_finite_numbers_are_strings_in_json(ckpt):
    Path("a.pkl").write_bytes(pickle.dumps([float("nan"), float("-inf")]))
    assert [each["value"] for each in ckpt.json("inspect", "a.pkl")["values"]] == ["nan", "-inf"]


def test_nothing_in_a_file_is_run(ckpt):
    Path("a.pkl").write_bytes(b"cos\nsystem\n(S'touch ran'\ntR.")
    listing = ckpt.json("inspect", "a.pkl")
    assert listing["foreign_classes"] == ["os.system"]
    assert [each["kind"] for each in listing["warnings"]] == ["runs-code"]
    assert os.listdir() == ["a.pkl"]
