"""`ckpt average`. Torch judges the arithmetic, in tests/interop/test_surgery.py."""

import struct
from pathlib import Path

import pytest
from conftest import flip_in_the_middle


def made(ckpt, path, *values, dtype="f32", count=5, flags=()):
    Path("w.raw").write_bytes(struct.pack(f"<{len(values)}d", *values))
    Path("n.raw").write_bytes(struct.pack("<q", count))
    items = [f"w=w.raw:f64:{len(values)}", "n=n.raw:i64:1"]
    ckpt("save", *([path] if path else []), *items, "--cast", dtype, *flags)
    return path


def shown(ckpt, path, name="w"):
    return ckpt.json("inspect", path, "--show", name)["value"]


def test_sources_of_any_formats_and_dtypes_give_the_last_ones_dtype(ckpt):
    sources = [
        made(ckpt, "a.pdparams", 1, 10, dtype="f64"),
        made(ckpt, "b/", 2, 20),
        made(ckpt, "c.safetensors", 6, 60, dtype="bf16"),
    ]
    report = ckpt.json("average", "avg.pt", *sources, "--verify", "--preset", "none")
    assert (report["sources"], report["warnings"]) == (sources, [])
    assert ckpt.tensors("avg.pt")["w"] == ("bfloat16", [2])
    assert shown(ckpt, "avg.pt") == [3, 30]


def test_weights_are_used_as_they_are(ckpt):
    sources = [made(ckpt, "a.pt", 1, 2), made(ckpt, "b.pt", 10, 20)]
    ckpt("average", "avg.pt", *sources, "--weights", "-1,0.5")
    assert shown(ckpt, "avg.pt") == [4, 8]


def test_the_sum_is_taken_in_float64(ckpt):
    sources = [made(ckpt, f"{i}.pt", value) for i, value in enumerate([2.0**40, 1, -(2.0**40)])]
    ckpt("average", "avg.pt", *sources, "--weights", "1,1,1")
    assert shown(ckpt, "avg.pt") == [1]


def test_what_is_not_averaged_comes_from_the_last_source_with_a_note(ckpt):
    made(ckpt, "a.pt", 1, count=1, flags=["--set", "epoch=1", "--set", "lr=1", "--set", "old=1"])
    made(ckpt, "b.pt", 3, count=2, flags=["--set", "epoch=2", "--set", "lr=1"])
    note = ckpt("average", "avg.pt", "a.pt", "b.pt").stderr
    assert note.startswith("note:")
    assert note.endswith("'epoch', 'n', 'old'\n")
    assert [shown(ckpt, "avg.pt", name) for name in ("w", "n", "epoch")] == [[2], [2], 2]


def test_the_selection_applies_to_each_source_and_the_rest_to_the_average(ckpt):
    ckpt("save", "a.pt", "model=" + made(ckpt, "1.pt", 1), "extra=ones:f32:2")
    ckpt("save", "b.pt", "model=" + made(ckpt, "2.pt", 2), "extra=ones:f32:3")
    assert "'extra': the shape is [2], not [3]" in ckpt.error("average", "avg.pt", "a.pt", "b.pt")
    ckpt("average", "avg.pt", "a.pt", "b.pt", "--root", "model", "--add-prefix", "x.")
    assert shown(ckpt, "avg.pt", "x.w") == [1.5]


def test_a_run_gives_its_newest_checkpoints(ckpt):
    for step, value in ((8, 100), (9, 1), (10, 2)):
        made(ckpt, None, value, flags=["--run", "run", "--id", step])
    made(ckpt, None, 100, flags=["--run", "run", "--final"])
    output = ckpt("average", "avg.pt", "--run", "run", "--last", 2, "--weights", "1,10").stdout
    assert output.startswith("source: run/checkpoint-9\nsource: run/checkpoint-10\n")
    assert shown(ckpt, "avg.pt") == [21]
    assert "with --run DIR and --last N" in ckpt.error("average", "b.pt", "run")
    assert "is the output" in ckpt("average", "avg.pt", "run/checkpoint-9", code=2).stderr
    assert "has 3 checkpoints" in ckpt.error("average", "b.pt", "--run", "run", "--last", 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to average"),
        (["a.pt", "a.pt", "--weights", "1"], "gives 1 weight for 2 sources"),
        (["a.pt", "a.pt", "--weights", "1;1"], "is not a list of numbers"),
        (["a.pt", "a.pt", "--weights", "1,nan"], "must be finite"),
        (["a.pt", "a.pt", "--weights", "1e39,1"], "overflows float32"),
        (["a.pt", "--last", 2], "--last needs --run"),
        (["--run", "run"], "--run needs --last"),
        (["--run", "run", "--last", 1], "No such file"),
        (["a.pt", "--run", "run", "--last", 1], "name only the output"),
        (["other.pt", "a.pt"], "'w': only the other has it"),
        (["ints.pt", "a.pt"], "'w' is int8 here, and float32 in 'a.pt'"),
        (["ints.pt", "ints.pt"], "no floating-point tensor"),
    ],
)
def test_what_cannot_be_averaged_is_refused(ckpt, arguments, message):
    made(ckpt, "a.pt", 1)
    ckpt("convert", "a.pt", "other.pt", "--rename", "w=v")
    ckpt("convert", "a.pt", "ints.pt", "--cast", "w=i8")
    assert message in ckpt.error("average", "avg.pt", *arguments)
    assert not Path("avg.pt").exists()


def test_quantized_weights_are_averaged_only_by_their_real_values(ckpt):
    for path, scale in (("a.pt", 2), ("b.pt", 4)):
        Path("s.raw").write_bytes(struct.pack("<f", scale))
        ckpt("save", path, "fc.weight=ones:float8_e4m3fn:1x2", "fc.weight_scale=s.raw:f32:1")
    assert "use --dequantize" in ckpt.error("average", "avg.pt", "a.pt", "b.pt")
    ckpt("average", "avg.pt", "a.pt", "b.pt", "--dequantize", "f32")
    assert shown(ckpt, "avg.pt", "fc.weight") == [[3, 3]]


def test_damage_in_an_earlier_source_stops_it(ckpt):
    for path in ("a.pt", "b.pt"):
        ckpt("save", path, "w=random:f32:256x256")
    flip_in_the_middle("a.pt")
    error = ckpt.error("average", "avg.pt", "a.pt", "b.pt")
    assert "checksum" in error
    assert "a.pt" in error


@pytest.mark.usefixtures("large_disk")
def test_large_tensors_are_averaged_within_the_memory_bound(ckpt):
    ckpt("save", "a.safetensors", "w=random:f32:10x67108864", "--no-sync")
    sources = ["a.safetensors"] * 3
    flags = ["--weights", "2,-2,1", "--no-sync", "--threads", 32]
    ckpt.bounded("average", "b.safetensors", *sources, *flags, tensors=3)
    ckpt("verify", "a.safetensors", "b.safetensors", "--atol", 0)
