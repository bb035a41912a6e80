"""`verify --safe` on wrappers, .pt2 archives and joblib dumps. No pickle here is ever loaded."""

import bz2
import gzip
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest
from test_archives import entry, tar_of, zstd_of
from test_gates import CALL, FOREIGN, PLAIN, text, torch_zip, unsafe, write, zip_of

WRAPPER = b"cjoblib.numpy_pickle\nNumpyArrayWrapper\n"


def dtype(code, flags=0):
    state = b"(K\3" + text("|") + b"NNN" + b"J\xff\xff\xff\xff" * 2 + b"K" + bytes([flags]) + b"tb"
    return b"cnumpy\ndtype\n" + text(code) + b"\x89\x88\x87R" + state


def array(data, kind=None, made=WRAPPER + b")\x81", padding=b"\1\xff"):
    """The opcodes of a joblib array of bytes, and its data."""
    fields = {"subclass": b"cnumpy\nndarray\n", "order": text("C"), "dtype": kind or dtype("u1")}
    fields["shape"] = b"K" + bytes([len(data)]) + b"\x85"
    fields["numpy_array_alignment_bytes"] = b"K\x10" if padding else b"N"
    state = b"}(" + b"".join(text(key) + value for key, value in fields.items()) + b"u"
    return made + state + b"b" + padding + data


def dump(*values):
    return b"\x80\2](" + b"".join(values) + b"e."


def zip_link(name):
    link = zipfile.ZipInfo(name)
    link.create_system, link.external_attr = 3, 0o120777 << 16
    return link


HIDING_PLACES = {
    "a.gz": gzip.compress(FOREIGN),
    "no-suffix": zlib.compress(FOREIGN),
    "a.zst": zstd_of(torch_zip(FOREIGN)),
    "second-stream.pkl": gzip.compress(PLAIN) + b"\0\0" + gzip.compress(FOREIGN),
    "skipped-frame.pt": b"V*M\x18"
    + struct.pack("<I", 40)
    + (b"\n" + FOREIGN).ljust(40)
    + zstd_of(PLAIN),
    "unread-member.tar": tar_of(("a.pkl", PLAIN), ("__MACOSX/.notes", FOREIGN)),
    "repeated.tar": tar_of(("a.pkl", FOREIGN), ("a.pkl", PLAIN)),
    "deep.tgz": gzip.compress(tar_of(("a.zip", zip_of(("b.pt.gz", gzip.compress(FOREIGN)))))),
    "like-a-storage.zip": zip_of(("a.pkl", PLAIN), ("a/model.pt", torch_zip(FOREIGN))),
    "link.pt": zip_of((zip_link("a/data.pkl"), FOREIGN), ("a/version", "3")),
    "weight.pt2": zip_of(("p/archive_format", "pt2"), ("p/data.pkl", PLAIN), ("p/data/0", FOREIGN)),
    "object.pt2": zip_of(("p/archive_format", "pt2"), ("p/data/constants/opaque_obj_0", FOREIGN)),
    "inputs.pt2": zip_of(
        ("serialized_exported_program.json", "{}"),
        ("serialized_example_inputs.pt", torch_zip(FOREIGN)),
    ),
    "after-an-array.joblib": dump(array(b"\xff."), CALL),
    "among-objects.joblib": dump(
        array(b"\x80\2" + CALL + b"}b.", kind=dtype("O8", flags=63), padding=b"")
    ),
    # pickle.load would run what joblib takes for data.
    "as-opcodes.pkl": dump(array(CALL + b".", padding=b"")),
    "compressed.joblib": zlib.compress(dump(array(b"abc"), CALL)),
}


@pytest.mark.parametrize("name", HIDING_PLACES)
def test_a_global_is_found_in_any_wrapper(ckpt, name):
    assert "math.sqrt" in unsafe(ckpt, write(name, HIDING_PLACES[name]))


UNREADABLE = {
    "cut.gz": gzip.compress(PLAIN)[:-4],
    "more.pkl": zlib.compress(PLAIN) + b"more",
    "two.tar": tar_of(("a.pkl", PLAIN)) + tar_of(("b.pkl", FOREIGN)),
    "bzip2.tar": tar_of(("a.pkl", bz2.compress(FOREIGN))),
    "escaping.tar": tar_of(("a.pkl", PLAIN), ("../b.txt", b"")),
    "link.tar": tar_of(("a.pkl", PLAIN), entry("b", tarfile.SYMTYPE, "../c")),
    "bomb.tar": tar_of(("a.pkl", PLAIN), ("b", zstd_of(b"x", zeros=1000))),
    "used-again.joblib": dump(array(b"abc", made=WRAPPER + b")\x81q\0"), b"h\0"),
    "made-otherwise.joblib": dump(array(b"abc", made=WRAPPER + b")R")),
    "false-flags.joblib": dump(array(b"abc", kind=dtype("u1", flags=63))),
    "alias.joblib": dump(b"cnumpy\ndtype\n" + dtype("u1") + b"\x85R", array(b"abc")),
    "in-a-frame.joblib": b"\x80\4\x95"
    + struct.pack("<Q", len(array(b"abc")) + 1)
    + array(b"abc")
    + b".",
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_cannot_be_followed_in_a_wrapper_never_passes(ckpt, name):
    assert unsafe(ckpt, write(name, UNREADABLE[name]), "--allow", "*")


def test_wrapped_data_passes(ckpt, fixtures):
    paths = [
        path for path in (fixtures / "wrappers").iterdir() if path.suffix not in (".pt2", ".json")
    ]
    for path in [*paths, write("a.joblib", dump(array(FOREIGN)))]:
        assert " and safe to load" in ckpt("verify", path, "--safe").stdout


def test_a_program_passes_only_by_its_name(ckpt, fixtures):
    for name in ("export.pt2", "export-2.6.pt2"):
        assert unsafe(ckpt, fixtures / "wrappers" / name) == {"ExportedProgram"}
        ckpt("verify", fixtures / "wrappers" / name, "--safe", "--allow", "ExportedProgram")


def test_the_items_of_an_archived_distributed_checkpoint_count(ckpt, fixtures):
    data = Path(shutil.copytree(fixtures / "torch/dcp", "all/dcp"), "__1_0.distcp")
    ckpt("verify", shutil.make_archive("a", "tar", "all"), "--safe")
    write(data, data.read_bytes().replace(b"\nOrderedDict\n", b"\nUserStrings\n", 1))
    assert "collections.UserStrings" in unsafe(ckpt, shutil.make_archive("a", "zip", "all"))


def test_the_shards_of_a_compressed_index_count(ckpt):
    ckpt("save", "m", "w=ones:f32:2", "--to", "torch", "--max-shard-size", "1KB")
    write("m/a.bin", Path("m/pytorch_model.bin").read_bytes() + FOREIGN)
    index = write("m/a.bin.index.json.gz", gzip.compress(b'{"weight_map": {"w": "a.bin"}}'))
    assert unsafe(ckpt, index) == {"math.sqrt"}
