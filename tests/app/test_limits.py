"""Input past the documented limits is refused quickly, and in little memory."""

import io
import json
import struct
import xml.etree.ElementTree as xml
import zipfile
from pathlib import Path

import pytest

CONFINED = ["prlimit", f"--as={2 << 30}", "timeout", "20"]


def text(word):
    return b"X" + struct.pack("<I", len(word)) + word


def doubling(levels, seed=b"K\1"):
    """A tuple of two of the tuple before, and so on."""
    return seed + b"2\x86" * levels


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def safetensors(header):
    return struct.pack("<Q", len(header)) + header


def expanded_view():
    storage = (
        b"(" + text(b"storage") + b"ctorch\nFloatStorage\n" + text(b"0") + text(b"cpu") + b"K\1tQ"
    )
    shape = b"J\0\0\0\1J\0\0\0\1\x86K\0K\0\x86"
    pickled = b"\x80\2ctorch._utils\n_rebuild_tensor\n(" + storage + b"K\0" + shape + b"tR."
    return zipped({"a/data.pkl": pickled, "a/data/0": bytes(4)})


def copies_of_a_list():
    shared = b"cbuiltins\nset\nq\0](" + b"N" * 1_000_000 + b"e\x85q\1"
    return b"\x80\2" + shared + b"](" + b"h\0h\1R" * 100_000 + b"e."


def copies_of_a_name():
    return b"\x80\4" + text(b"m" * 1_000_000) + b"q\0](" + b"h\0h\0\x93" * 100_000 + b"e."


HOSTILE = {
    "nested-lists.pkl": (
        lambda: b"\x80\2" + b"]" * 1_000_000 + b"a" * 999_999 + b".",
        "1000 levels",
    ),
    "nested-key.pkl": (lambda: b"\x80\2})" + b"\x85" * 1_000_000 + b"Ns.", "1000 levels"),
    "nested-json.safetensors": (lambda: safetensors(b'{"a":' + b"[" * 1_000_000), "levels deep"),
    "nested-dtype.npy": (
        lambda: b"\x93NUMPY\2\0" + struct.pack("<I", 900_009) + b"{'descr':" + b"[" * 900_000,
        "header",
    ),
    "many-values.pkl": (
        lambda: b"\x80\2(" + b"N" * 33_000_000 + b"l.",
        "more than 32000000 values",
    ),
    "many-marks.pkl": (lambda: b"\x80\2" + b"(" * 33_000_000 + b"N.", "more than 32000000 values"),
    "many-names.pkl": (lambda: b"\x80\2" + doubling(200) + b".", "too many names"),
    "long-names.pkl": (
        lambda: b"\x80\2" + doubling(60, b"}" + text(b"k" * 1_000_000) + b"Ns") + b".",
        "too many names",
    ),
    "shared-in-a-set.pkl": (lambda: b"\x80\4(" + doubling(200) + b"\x91.", "too many"),
    "copied-list.pkl": (copies_of_a_list, "64 times"),
    "copied-name.pkl": (copies_of_a_name, "64 times"),
    "huge-string.pkl": (lambda: b"\x80\4\x8d" + struct.pack("<Q", 1 << 60) + b".", "truncated"),
    "huge-integer.pkl": (lambda: b"\x80\2L" + b"9" * 5_000_000 + b"\n.", "integer"),
    "huge-header.safetensors": (lambda: struct.pack("<Q", 1 << 40) + b"{}", "100 MB"),
    "huge-header.npy": (
        lambda: b"\x93NUMPY\2\0" + struct.pack("<I", 2 << 20) + bytes(2 << 20),
        "header",
    ),
    "inflating.pt": (
        lambda: zipped({"a/data.pkl": b"\x80\2" + text(bytes(200 << 20)) + b"."}),
        "inflates",
    ),
    "expanded.pt": (expanded_view, "a view expands"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_input_past_a_limit_is_refused(ckpt, name):
    make, cause = HOSTILE[name]
    Path(name).write_bytes(make())
    error = json.loads(
        ckpt("convert", name, "out.safetensors", "--json", code=2, prefix=CONFINED).stdout
    )["error"]
    assert cause in f"{error['kind']}: {error['message']}"
    assert "out of memory" not in error["message"]
    for command in (["inspect", name], ["verify", name, name], ["convert", name, "out.pt"]):
        result = ckpt(*command, "--json", code=None, prefix=CONFINED)
        assert result.returncode in (0, 1, 2)
        assert "out of memory" not in result.stderr


def test_names_stay_text_everywhere(ckpt):
    names = [b"\x1b[2Jclear", b"a\nb\r\0", b"<x>&\"']]>", "\u202e\x9b\ufffe".encode()]
    entries = b"".join(text(name) + text(name) for name in names) + b"C\2\xff\xfeN"
    classes = text(b"c") + text(b"m\x1b[1m") + text(b"\x07") + b"\x93"
    Path("a.pkl").write_bytes(b"\x80\4}(" + entries + classes + b"u.")
    ckpt("save", "b.pt", "\x1b]0;title\x07=ones:f32:1")
    runs = [
        ckpt("inspect", "a.pkl"),
        ckpt("inspect", "b.pt", "--tree", "--stats"),
        ckpt("convert", "a.pkl", "c.npz", code=2),
        ckpt("convert", "b.pt", "c.npz", "--add-prefix", "p", "--dry-run"),
        ckpt("inspect", "a.pkl", "--root", "clear", code=2),
        ckpt("verify", "a.pkl", "b.pt", "--junit", "report.xml", code=1),
        ckpt("inspect", "a.pkl", "--json"),
    ]
    for run in runs:
        assert (run.stdout + run.stderr).replace("\n", "").isprintable()
    listed = [value["name"] for value in json.loads(runs[-1].stdout)["values"]]
    assert listed[:4] == [name.decode() for name in names]
    cases = {case.get("name") for case in xml.parse("report.xml").iter("testcase")}
    assert {"\\x1b[2Jclear", "<x>&\"']]>", "\\xff\\xfe"} <= cases
