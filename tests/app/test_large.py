"""Real sizes, inside the memory bound."""

import json
import os
import shutil
import struct
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("large_disk")
WEIGHT = "fc_0.w_0=random:float32:10x67108864"


def flip_bit(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def test_the_main_job_in_every_oneflow_layout(ckpt):
    ckpt.bounded("save", "big.pdparams", WEIGHT)
    ckpt.bounded("convert", "big.pdparams", "big/")
    assert "[10, 67108864]" in ckpt.bounded("inspect", "big/").stdout
    ckpt.bounded("verify", "big.pdparams", "big/")

    flip_bit("big/fc_0.w_0/out", 4 * (9 * 67108864 + 12345))
    shown = ckpt.bounded("verify", "big.pdparams", "big/", "--threads", 64, code=1).stdout
    assert "fc_0.w_0" in shown
    assert "[9, 12345]" in shown
    shutil.rmtree("big")

    Path("model.mlir").write_text('"oneflow.variable"() {op_name = "fc_0.w_0"}\n')
    for layout, flags in [("external", []), ("file", []), ("graph", ["--program", "model.mlir"])]:
        ckpt.bounded("convert", "big.pdparams", "out/it", "--to", f"oneflow-{layout}", *flags)
        assert f"oneflow-{layout}" in ckpt.bounded("inspect", "out/it").stdout
        ckpt.bounded("verify", "big.pdparams", "out/it")
        shutil.rmtree("out")


def test_the_main_job_at_protocol_2(ckpt):
    ckpt.bounded("save", "big.pdparams", WEIGHT, "--protocol", 2)
    assert ckpt.tensors("big.pdparams", "--from", "pickle") == {
        f"fc_0.w_0@@.{index}": ("float32", [size])
        for index, size in enumerate([268435455, 268435455, 134217730])
    }
    ckpt.bounded("convert", "big.pdparams", "big/", "--threads", 64)
    assert "[10, 67108864]" in ckpt.bounded("inspect", "big/").stdout
    ckpt.bounded("verify", "big.pdparams", "big/")


def test_a_tensor_above_4_gib(ckpt):
    items = ["w=random:uint8:4400000000", "after=random:f32:3"]
    ckpt.bounded("save", "big.pdparams", *items, "--write-manifest", "m.json")
    ckpt.bounded("convert", "big.pdparams", "big/")
    assert "[4400000000]" in ckpt.bounded("inspect", "big/").stdout
    flip_bit("big/w/out", 4_399_999_999)
    assert "[4399999999]" in ckpt.bounded("verify", "big.pdparams", "big/", code=1).stdout
    shutil.rmtree("big")

    ckpt.bounded("convert", "big.pdparams", "big.pt")
    os.remove("big.pdparams")
    with zipfile.ZipFile("big.pt") as archive:
        assert archive.getinfo("archive/data/0").file_size == 4_400_000_000
        assert len(archive.read("archive/data/1")) == 12
    ckpt.bounded("convert", "big.pt", "shards", "--max-shard-size", "1GB")
    ckpt.bounded("verify", "shards", "--manifest", "m.json")


@pytest.mark.parametrize("threads", [2, 64])
def test_transforms_of_a_tensor_larger_than_the_bound(ckpt, threads):
    steps = ["--transpose", "w", "--cast", "bf16", "--threads", threads]
    ckpt("save", "a.npz", "w=random:f32:32064x4096", "--no-sync")
    ckpt.bounded("convert", "a.npz", "b.pdiparams", *steps, "--verify")
    ckpt.bounded("verify", "b.pdiparams", "a.npz", *steps[:2], *steps[4:], "--rtol", 0.01)
    ckpt.bounded("inspect", "a.npz", "--stats", *steps)
    with open("a.npz", "rb") as source:
        ckpt(*("convert", "-", "c.safetensors"), stdin=source)


def test_many_tensors(ckpt):
    count = 100_000
    Path("items.json").write_text(json.dumps({f"l.{i}.w": "random:f32:8" for i in range(count)}))
    ckpt.bounded("save", "a.pt", "--items", "items.json", tensors=count)
    for source, target in [("a.pt", "b.pdparams"), ("b.pdparams", "c.safetensors")]:
        ckpt.bounded("convert", source, target, tensors=count)
    ckpt.bounded("verify", "a.pt", "c.safetensors", tensors=2 * count)


def write_snapshot_with_vocabulary(path, words):
    """As PyText's would be: the words in a list, and as the keys of two dicts."""

    def text(string):
        return b"X" + struct.pack("<I", len(string)) + string.encode()

    def table():
        return b"}(" + b"".join(struct.pack("<cIcI", b"j", i, b"J", i) for i in range(words)) + b"u"

    listed = b"".join(text(f"word{i}") + struct.pack("<cI", b"r", i) for i in range(words))
    vocabulary = b"cpytext.data.utils\nVocabulary\n)\x81}("
    vocabulary += text("_vocab") + b"](" + listed + b"e"
    vocabulary += text("idx") + table() + text("counts") + table() + b"ub"
    pickle = b"\x80\x02}(" + text("config_json") + b"}" + text("model_state") + b"}"
    pickle += text("tensorizers") + b"}" + text("tokens") + vocabulary + b"su."
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("snapshot/data.pkl", pickle)


def test_a_pytext_snapshot_with_a_million_words(ckpt):
    words = 1_000_000
    write_snapshot_with_vocabulary("a.pt", words)
    size = {"values": 3 * words, "text": 10 * words}
    assert "_vocab.{0..999999}" in ckpt.bounded("inspect", "a.pt", **size).stdout
    ckpt.bounded("convert", "a.pt", "b.pt", "--to", "pytext", **size)
    ckpt.bounded("convert", "b.pt", "c.pt", "--verify", **size)
    ckpt.bounded("verify", "a.pt", "c.pt", "--root", "tensorizers", "--both", **size)
