"""What may not be meant is said aloud, and ordinary jobs stay silent."""

import json
import math
import struct
from pathlib import Path

import pytest
from test_mpi import has_mpi, report


def warned(document, kind):
    return [each["name"] for each in document["warnings"] if each["kind"] == kind]


def raw_floats(name, *values):
    Path(f"{name}.raw").write_bytes(struct.pack(f"<{len(values)}f", *values))
    return f"{name}={name}.raw:f32:{len(values)}"


def shown(ckpt, path, name, *flags):
    return ckpt.json("inspect", path, "--show", name, *flags)["value"]


@pytest.mark.parametrize("command", ["inspect a.pt", "verify a.pt", "convert a.pt b.pt"])
def test_quiet_keeps_warnings(ckpt, command):
    ckpt("save", "a.pt", "w=ones:f32:2")
    result = ckpt(*command.split(), "--exclude", "typo", "--allow-unmatched", "--quiet")
    assert result.stderr.startswith("warning: --exclude 'typo' matches nothing")


def test_quiet_leaves_out_notes(ckpt):
    ckpt("save", "a.pt", "w=ones:f32:2x2")
    assert ckpt("convert", "a.pt", "b.pdparams").stderr.startswith("note:")
    assert ckpt("convert", "a.pt", "c.pdparams", "--quiet").stderr == ""


def test_a_cast_that_leaves_only_zeros_is_told(ckpt):
    items = [
        raw_floats("tiny", 1e-10, -1e-10, 0),
        raw_floats("late", *[1e-10] * 100_000, 1),
        raw_floats("minus_zero", -0.0, 0),
        "unused=zeros:f32:3",
        "empty=zeros:f32:0",
    ]
    ckpt("save", "a.pt", *items)
    for command in ("convert a.pt b.pt", "verify a.pt b.pt", "verify a.pt", "save c.npz a.pt"):
        assert warned(ckpt.json(*command.split(), "--cast", "f16"), "cast-to-zero") == ["tiny"]
    assert (
        "'tiny'"
        in ckpt("convert", "a.pt", "-", "--to", "npz", "--cast", "f16", input=b"").stderr.decode()
    )
    assert ckpt.json("convert", "a.pt", "d.pt", "--cast", "bf16")["warnings"] == []


def test_a_cast_to_integers_that_leaves_only_zeros_is_told(ckpt):
    document = ckpt.json("save", "a.pt", raw_floats("w", 0.5, -0.25), "--cast", "w=i8")
    assert warned(document, "cast-to-zero") == ["w"]


@pytest.mark.skipif(not has_mpi, reason="there is no MPI")
def test_the_warnings_of_every_rank_are_heard(ckpt):
    ckpt("save", "in-0.pt", "w=ones:f32:2")
    ckpt("save", "in-1.pt", raw_floats("w", 1e-10, 1e-10))
    each = report(ckpt, 2, "convert", "in-{rank}.pt", "out-{rank}.pt", "--cast", "f16")
    assert warned(each, "cast-to-zero") == ["w"]
    ckpt("save", "both.pt", "a=in-1.pt", "b=in-1.pt", "c=in-0.pt")
    shared = report(ckpt, 2, "convert", "both.pt", "out/", "--cast", "f16")
    assert warned(shared, "cast-to-zero") == ["a.w", "b.w"]


CONFIG = 'config={"dropout": 0.1, "beta1": 0.9, "name": "small"}'


@pytest.mark.parametrize(
    "name", ["config.dropuot", "confg.dropout", "cfg.dropout", "config.extra", "dropout", "epcoh"]
)
def test_set_points_out_a_name_that_seems_mistyped(ckpt, name):
    ckpt("save", "a.pt", "w=ones:f32:2", "--set", CONFIG, "--set", "epoch=1")
    assert warned(ckpt.json("save", "b.pt", "a.pt", "--set", f"{name}=2"), "set-new-name") == [name]
    assert shown(ckpt, "b.pt", name) == 2


@pytest.mark.parametrize(
    "text",
    ["True", "False", "None", "inf", "nan", ".5", "1_000", "0,5", "1e999", "(1, 2)", "'a'", ""]
    + ["{'a': 1}", "[1, 2", '{"a": True}'],
)
def test_set_points_out_text_that_was_hardly_meant_as_a_string(ckpt, text):
    assert warned(ckpt.json("save", "a.pt", "--set", f"x={text}"), "set-as-string") == ["x"]
    assert shown(ckpt, "a.pt", "x") == text


def test_set_points_out_a_string_in_the_place_of_a_number(ckpt):
    document = ckpt.json("save", "a.pt", "--set", CONFIG, "--set", "config.dropout=O.2")
    assert warned(document, "set-as-string") == ["config.dropout"]


def test_ordinary_assignments_are_silent(ckpt):
    assignments = [CONFIG, "config.dropout=0.2", "config.name=large", 'flag="True"', "run=007"]
    assignments += ["version=1.2.3", "train.loss=1", "val.loss=2", "stage1=a", "stage2=b"]
    flags = [word for each in assignments for word in ("--set", each)]
    assert ckpt.json("save", "a.pt", "w=ones:f32:2", *flags)["warnings"] == []


def test_json_takes_the_numbers_that_python_writes(ckpt):
    state = [1, math.inf, 'NaN \\" Infinity', -2.5, math.nan, 10**30, 0.0, {"NaN": -math.inf}]
    Path("state.json").write_text(json.dumps(state))
    Path("items.json").write_text(json.dumps([{"name": "item", "value": state}]))
    assignments = ["--set", "file=@state.json", "--set", f"text={json.dumps(state)}"]
    assert ckpt.json("save", "a.pt", "--items", "items.json", *assignments)["warnings"] == []
    for name in ("item", "file", "text"):
        assert shown(ckpt, "a.pt", name) == [
            *state[:1],
            "inf",
            *state[2:4],
            "nan",
            *state[5:7],
            {"NaN": "-inf"},
        ]
    types = {each["name"]: each["type"] for each in ckpt.json("inspect", "a.pt")["values"]}
    assert {types[f"{name}.{i}"] for name in ("item", "file", "text") for i in (1, 4)} == {"float"}
    Path("state.json").write_text("[NaN, NaNs]")
    assert "column 7" in ckpt.error("save", "b.pt", "--set", "x=@state.json")


def test_view_dtype_keeps_the_bits(ckpt):
    Path("w.raw").write_bytes(struct.pack("<2H", 0x3FC0, 0xC000))
    ckpt("save", "a.safetensors", "w=w.raw:u16:2", "n=ones:i16:1", "--metadata", "format=np")
    assert warned(ckpt.json("inspect", "a.safetensors"), "probably-bfloat16") == ["w"]
    flags = ["--view-dtype", "uint16=bf16", "--cast", "f32"]
    assert ckpt.json("convert", "a.safetensors", "b.pt", *flags, "--verify")["warnings"] == []
    assert shown(ckpt, "b.pt", "w") == [1.5, -2]
    ckpt("verify", "a.safetensors", "b.pt", *flags)
    assert ckpt.json("inspect", "a.safetensors", "--view-dtype", "u16=u16")["warnings"] == []
    swapped = ckpt.tensors("a.safetensors", "--view-dtype", "u16=i16", "--view-dtype", "i16=u16")
    assert swapped == {"w": ("int16", [2]), "n": ("uint16", [1])}
    assert "sizes differ" in ckpt.error("inspect", "b.pt", "--view-dtype", "f32=f16")
    assert "matches no tensor" in ckpt.error("inspect", "b.pt", "--view-dtype", "u8=i8")


def test_parts_are_summed_in_the_dtype_that_they_are_viewed_as(ckpt):
    Path("w.raw").write_bytes(struct.pack("<H", 0x3FC0))
    for rank in (0, 1):
        ckpt("save", f"{rank}.npz", "weight=w.raw:u16:1")
    flags = ["--ranks", 2, "--partial", "weight", "--view-dtype", "u16=bf16"]
    assert shown(ckpt, "{rank}.npz", "weight", *flags) == [3]


def test_only_integers_named_like_weights_are_doubted_without_a_label(ckpt):
    ckpt("save", "a.npz", "fc.weight=ones:u16:2", "tokens=ones:u16:2")
    [warning] = ckpt.json("inspect", "a.npz")["warnings"]
    assert "'fc.weight':" in warning["message"]
    assert ckpt.json("inspect", "a.npz", "--include", "tokens")["warnings"] == []


@pytest.mark.parametrize(
    ("source", "flags", "doubted"),
    [
        ("a.pdparams", "", True),
        ("a.pdparams", "--preset none", True),
        ("a.pdparams", "--metadata format=np", False),
        ("a.pdparams", "--preset paddle-to-torch", False),
        ("a.pt", "", False),
        ("a.pt", "--preset torch-to-paddle", True),
        ("np.safetensors", "", False),
        ("np.safetensors", "--preset paddle-to-torch", True),
    ],
)
def test_a_label_that_does_not_fit_the_weights_is_told(ckpt, source, flags, doubted):
    label = ["--metadata", "format=np"] if source == "np.safetensors" else []
    ckpt("save", source, "fc.weight=ones:f32:2x2", "fc.bias=ones:f32:2", *label)
    document = ckpt.json("convert", source, "out.safetensors", *flags.split())
    assert bool(warned(document, "format-label")) == doubted


def test_optimizer_state_among_the_parameters_is_told(ckpt):
    items = ["fc_0.w_0=ones:f32:2", "fc_0.w_0_moment1_0=ones:f32:2", "--to", "paddle-static"]
    kind = "optimizer-state-misplaced"
    assert warned(ckpt.json("save", "a", *items), kind) == ["fc_0.w_0_moment1_0"]
    assert ckpt.json("save", "b", *items, "--optimizer", "*_moment*")["warnings"] == []


@pytest.mark.parametrize("key", ["training_state", "config_json", "pytext_serialization_version"])
def test_a_snapshot_that_pytext_would_not_load_is_told(ckpt, key):
    ckpt("save", "w.pt", "w=ones:f32:2")
    ckpt("save", "a.pt", "model_state=w.pt", "--set", 'config_json={"a": 1}', "--to", "pytext")
    [warning] = ckpt.json("convert", "a.pt", "b.pt", "--exclude", key)["warnings"]
    assert f"'{key}'" in warning["message"]
    assert ckpt.json("convert", "a.pt", "c.pt")["warnings"] == []
    assert ckpt.json("convert", "a.pt", "d.pt", "--root", "model_state")["warnings"] == []


def test_only_zeros_and_ones_are_viewed_as_bools(ckpt):
    ckpt("save", "mask.pt", "mask=ones:u8:4", "--view-dtype", "uint8=bool")
    assert ckpt.tensors("mask.pt") == {"mask": ("bool", [4])}
    assert "other than 0 and 1" in ckpt.error(
        "save", "b.pt", "x=random:u8:4", "--view-dtype", "uint8=bool"
    )
