"""What `inspect` lists is there, and listing it keeps the memory bound."""

import json
import pickle
import random
import re
from pathlib import Path

import pytest
from conftest import MIB


def dump(value):
    Path("a.pkl").write_bytes(pickle.dumps(value, 4))


def save_tensors(ckpt, path, names):
    Path("items.json").write_text(json.dumps(dict.fromkeys(names, "zeros:f32:2")))
    ckpt("save", path, "--items", "items.json")


def expanded(name):
    """The names that a folded one stands for."""
    braces = re.search(r"\{(.*?)\}", name)
    if braces is None:
        return [name]
    numbers = []
    for part in re.findall(r"\d+,\d+,\.\.\.,\d+|\d+\.\.\d+|\d+", braces[1]):
        ends = re.findall(r"\d+", part)
        step = int(ends[1]) - int(ends[0]) if len(ends) == 3 else 1
        run = range(int(ends[0]), int(ends[-1]) + 1, step)
        numbers += [str(number).zfill(len(ends[0])) for number in run]
    rests = expanded(name[braces.end() :])
    return [name[: braces.start()] + number + rest for number in numbers for rest in rests]


@pytest.mark.parametrize(
    "names",
    [
        [f"a.{i}" for i in range(0, 3000, 2)],
        [f"a.{i}" for i in range(1200) if i not in (7, 9, 500)],
        [f"a.{i:04}" for i in range(1200)] + ["a.5", "a.6"],
        [f"a.{i}.b.{j}" for i in range(40) for j in range(30 if i % 2 else 35)],
        [f"a.{i}.b.{j}" for i in range(40) for j in range(30) if (i, j) != (3, 4)],
    ],
    ids=["even", "holes", "padded", "ragged", "one-missing"],
)
def test_folded_rows_stand_for_exactly_the_names_that_are_there(ckpt, names):
    dump(dict.fromkeys(names, 1))
    save_tensors(ckpt, "a.pt", names)
    for path in ("a.pkl", "a.pt"):
        rows = [row.split() for row in ckpt("inspect", path).stdout.splitlines() if row[:2] == "a."]
        assert len(rows) <= 3
        assert sorted(name for row in rows for name in expanded(row[0])) == sorted(names)


def test_names_that_follow_no_rule_fold_without_a_range(ckpt):
    dump({f"a.{i}.b.{i}": 1 for i in range(2000)} | {f"c.{i * i}": 1 for i in range(2, 2000)})
    listing = ckpt("inspect", "a.pkl").stdout
    assert "a.*.b.*" in listing
    assert "c.{4,9,16,25,36,49,64,81 and 1,990 more}" in listing


def test_the_tree_names_no_absent_layer(ckpt):
    save_tensors(ckpt, "a.pt", [f"layers.{i}.weight" for i in (0, 2, 4)])
    assert "{0,2,4}" in ckpt("inspect", "a.pt", "--tree").stdout


def test_the_tree_counts_tied_tensors_once(ckpt, fixtures):
    path = fixtures / "torch" / "lightning.ckpt"
    flags = ["--root", "state_dict", "--add-prefix", "all."]
    listing = ckpt("inspect", path, "--tree", *flags).stdout
    rows = listing.splitlines()
    assert rows[1].split()[2] == re.search(r"(\S+) elements", listing)[1]
    assert rows[1].endswith(" 1 tied")
    assert sum("tied to all.model.embed.weight" in row for row in rows) == 1


@pytest.mark.parametrize("flags", [[], ["--show", "s"]])
def test_json_that_fails_late_is_one_object_that_says_so(ckpt, flags):
    value = ()
    for _ in range(60):
        value = (value, value)
    # Hashing it would never end, so the opcodes around it make the frozenset.
    inner = pickle.dumps(value, 2)[2:-1]
    Path("a.pkl").write_bytes(b"\x80\x04}\x8c\x01aK\x01s\x8c\x01s(" + inner + b"\x91s.")
    assert ckpt.error("inspect", "a.pkl", *flags).startswith("limit")


def test_long_values_come_out_whole(ckpt):
    text = "a" + '名"\n😀' * 3000
    data = random.Random(0).randbytes(5000)
    dump({"text": text, "data": data, "set": set(range(2000)), "keyed": {text: 1}})
    values = [each["value"] for each in ckpt.json("inspect", "a.pkl")["values"]]
    assert values == [text, data.decode("latin1"), list(range(2000)), 1]
    assert json.loads(ckpt("inspect", "a.pkl", "--show", "keyed").stdout) == {text: 1}
    rows = ckpt("inspect", "a.pkl", "--exclude", "keyed").stdout.splitlines()[1:4]
    assert all(row.endswith("…") and len(row) < 100 for row in rows)


def test_long_metadata_comes_out_whole(ckpt):
    metadata = {"empty": "", "format": "pt", "tags": "a" + '名"' * 5000}
    flags = [f"--metadata={key}={value}" for key, value in metadata.items()]
    ckpt("save", "a.safetensors", "w=ones:f32:1", *flags)
    assert ckpt.json("inspect", "a.safetensors")["metadata"] == metadata


@pytest.mark.parametrize("flags", ["", "--json", "--show blob", "--show blob --json"])
def test_a_large_value_keeps_the_bound(ckpt, flags):
    dump({"blob": bytes(range(14, 32)) * (MIB // 2)})
    ckpt.bounded("inspect", "a.pkl", *flags.split(), values=1, text=9 * MIB)


@pytest.mark.parametrize("flags", ["", "--all", "--json", "--show losses"])
def test_many_values_keep_the_bound(ckpt, flags):
    dump({"losses": list(range(500_000))})
    ckpt.bounded("inspect", "a.pkl", *flags.split(), values=500_000)


def test_a_tensor_of_many_dimensions_is_shown_within_the_bound(ckpt):
    ckpt("save", "a.npy", "tensor=ones:i64:" + "x".join("2" * 19))
    assert ckpt.bounded("inspect", "a.npy", "--show", "tensor").stdout.count("1") == 2**19


def test_many_patterns_choose_what_each_would_alone(ckpt):
    save_tensors(ckpt, "a.pt", [f"layers.{i}.attention.weight" for i in range(100)])
    patterns = [f"layers.{i}.attention.weight" for i in range(30)] + ["*.4?.*", "*7.attention*"]
    patterns += [f"vision.{i}.*" for i in range(30)]
    flags = [f"--include={pattern}" for pattern in patterns]
    document = ckpt.json("inspect", "a.pt", *flags, "--allow-unmatched")
    kept = [int(each["name"].split(".")[1]) for each in document["tensors"]]
    assert kept == [i for i in range(100) if i < 30 or i // 10 == 4 or i % 10 == 7]
    searched = ["nearest" in each["message"] for each in document["warnings"]]
    assert searched == [True] * 3 + [False] * 27
