"""The jobs of docs/recipes.md. Porting between frameworks is proved in interop/."""

import json
import os
import struct
from pathlib import Path
from xml.etree import ElementTree


def test_publish_weights(ckpt, fixtures):
    source = fixtures / "torch" / "lightning.ckpt"
    steps = ["--root", "state_dict", "--strip-prefix", "model.", "--cast", "bf16"]
    ckpt("convert", source, "out/", *steps, "--max-shard-size", "5GB", "--verify")
    assert os.listdir("out") == ["model.safetensors"]
    tensors = ckpt.tensors("out")
    assert tensors["sub_model.weight"] == ("bfloat16", [2, 2])
    assert tensors["1.num_batches_tracked"] == ("int64", [])
    assert tensors["embed.weight"] == tensors["head.weight"] == ("bfloat16", [5, 4])
    ckpt("verify", source, "out", *steps)

    report = ckpt.json("convert", source, "once.safetensors", *steps, "--tied", "once")
    assert report["dropped"] == 1
    assert set(tensors) - set(ckpt.tensors("once.safetensors")) == {"head.weight"}
    ckpt("verify", source, "once.safetensors", *steps, "--tied", "once")

    ckpt("convert", source, "tied.pt", *steps)
    listed = {each["name"]: each for each in ckpt.json("inspect", "tied.pt")["tensors"]}
    assert listed["head.weight"]["same_as"] == "embed.weight"


def test_a_dry_run_shows_each_decision_and_writes_nothing(ckpt, fixtures):
    source = fixtures / "paddle" / "protocol4.pdparams"
    plan = ckpt("convert", source, "new/a.pt", "--preset", "paddle-to-torch", "--dry-run").stdout
    [line] = [line for line in plan.splitlines() if line.startswith("transpose")]
    assert "0.weight" in line
    assert "linear_0.w_0" in line
    assert "new/a.pt" in plan
    assert os.listdir() == []


def test_gate_a_release(ckpt):
    def save(path, *values):
        Path("w.raw").write_bytes(struct.pack("<3f", *values))
        ckpt("save", path, "w<\x01>=w.raw:f32:3", "b=ones:f32:96", "--force")

    gate = ["verify", "ref/", "new.pt", "--rtol", "1e-5", "--finite", "--junit", "r.xml"]
    save("ref/", 1, 100, 3)
    save("new.pt", 1, 100.0005, 3)
    ckpt(*gate)
    assert ElementTree.parse("r.xml").getroot().attrib["failures"] == "0"

    save("new.pt", 1, 101, float("inf"))
    value, non_finite = ckpt.json(*gate, code=1)["findings"]
    assert (value["mismatched"], value["max_abs"], value["first_index"]) == (2, "inf", [1])
    assert non_finite["kind"] == "non-finite"
    cases = ElementTree.parse("r.xml").iter("testcase")
    assert [(case.attrib["name"], len(case)) for case in cases] == [
        ("w<\\x01>", 1),
        ("w<\\x01>", 1),
        ("b", 0),
    ]

    os.remove("new.pt")
    ckpt(*gate, code=2)
    assert ElementTree.parse("r.xml").getroot().attrib["errors"] == "1"


def test_catch_bit_rot(ckpt):
    ckpt("save", "a.pt", "z=random:f32:50000", "a=ones:i8:3", "--write-manifest", "m.json")
    manifest = Path("m.json").read_text()
    assert list(json.loads(manifest)["tensors"]) == ["a", "z"]
    ckpt("convert", "a.pt", "b/", "--write-manifest", "again.json", "--threads", 5)
    assert Path("again.json").read_text() == manifest
    Path("m.json").write_text(json.dumps(json.loads(manifest), indent=3), "utf-8-sig")
    ckpt("verify", "b", "--manifest", "m.json")

    with open("b/z/out", "r+b") as data:
        data.seek(150_000)
        data.write(b"rot")
    ckpt("verify", "b")
    [finding] = ckpt.json("verify", "b", "--manifest", "m.json", code=1)["findings"]
    assert (finding["kind"], finding["name"]) == ("checksum", "z")
    Path("m.json").write_text(manifest[:-20])
    assert "not valid JSON" in ckpt.error("verify", "b", "--manifest", "m.json")


def test_look_inside(ckpt):
    items = {
        f"layers.{layer}.experts.{expert}.{part}": "ones:f32:2x2"
        for layer in range(100)
        for expert in range(100)
        for part in ("up", "down")
    }
    Path("items.json").write_text(json.dumps(items))
    ckpt("save", "a.safetensors", "--items", "items.json")
    table = ckpt("inspect", "a.safetensors").stdout
    assert "layers.{0..99}.experts.{0..99}.up" in table
    tree = ckpt("inspect", "a.safetensors", "--tree").stdout
    assert "20,000" in tree.splitlines()[1]
    assert len(table.splitlines()) < 10
    assert len(tree.splitlines()) < 12
    assert len(ckpt("inspect", "a.safetensors", "--all").stdout.splitlines()) > 20_000

    Path("w.raw").write_bytes(struct.pack("<4f", 1, 3, float("nan"), float("inf")))
    ckpt("save", "b.pt", "w=w.raw:f32:2x2", "--set", 'config={"a": [1]}')
    stats = ckpt.json("inspect", "b.pt", "--stats")["tensors"][0]["stats"]
    assert stats.pop("histogram") == [1, *[0] * 7, 1]
    assert (stats.pop("histogram_start"), stats.pop("bin_width")) == (1, 0.25)
    assert stats == {"min": 1, "max": 3, "mean": 2, "std": 1, "nan": 1, "inf": 1}
    assert ckpt("inspect", "b.pt", "--show", "w").stdout == "[[ 1.  3.]\n [nan inf]]\n"
    assert json.loads(ckpt("inspect", "b.pt", "--show", "config").stdout) == {"a": [1]}


def test_prove_a_round_trip(ckpt):
    ckpt("save", "a.pdparams", "fc_0.w_0=random:bf16:3x4", "fc_0.b_0=zeros:bf16:4")
    command = ["verify", "a.pdparams", "--work-dir", "work", "--roundtrip"]
    trips = ckpt.json(*command, "all", "--nonzero", "*.w_0")["roundtrips"]
    status = {trip["format"]: trip["status"] for trip in trips}
    assert status["torch"] == status["oneflow-file"] == status["paddle-binary"] == "passed"
    assert status["oneflow-dir"] == status["npz"] == "skipped"
    assert all(trip["reason"] for trip in trips if trip["status"] == "skipped")
    assert len(ckpt.json(*command, "torch,safetensors")["roundtrips"]) == 2
    assert "bfloat16" in ckpt.error(*command, "torch,npz")
    assert ckpt.json(*command, "all", "--nonzero", "*", code=1)["findings"][0]["kind"] == "all-zero"
    assert os.listdir() == ["a.pdparams"]
