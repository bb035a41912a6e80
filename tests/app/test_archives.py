"""Checkpoints inside compressed files and archives."""

import bz2
import gzip
import io
import lzma
import os
import random
import resource
import shutil
import signal
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest
from conftest import flip_in_the_middle
from test_gates import PLAIN, torch_zip, verdicts, write, zip_of
from test_manual import ckpt_on_the_path, commands_of, exit_code_for, run_in_shell  # noqa: F401


def entry(name, kind, target=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


def tar_of(*members):
    """Each is a name and its data, or an `entry`."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for member in members:
            info, data = member if isinstance(member, tuple) else (member, b"")
            info = tarfile.TarInfo(info) if isinstance(info, str) else info
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return stream.getvalue()


def zstd_of(data, zeros=0):
    """A frame with `data` as it is, and then that many blocks of 128 KiB of zeros."""
    blocks = [(0, len(data), data)] + [(1, 128 << 10, b"\0")] * zeros
    frame = b"\x28\xb5\x2f\xfd\0\x50"
    for i, (kind, size, body) in enumerate(blocks):
        frame += struct.pack("<I", size << 3 | kind << 1 | (i == zeros))[:3] + body
    return frame


def warnings_of(report):
    return {each["kind"]: each["message"] for each in report["warnings"]}


@pytest.fixture
def weights(ckpt):
    ckpt("save", "w.safetensors", "w=random:f32:64x64", "b=ones:f32:4")
    return Path("w.safetensors").read_bytes()


SAMPLES = {
    "deepspeed": "stage3",
    "flax": "chunked.msgpack",
    "fsdp2": "rows",
    "gguf": "model-00001-of-00003.gguf",
    "keras": "sharded model.keras",
    "megatron": "gpt",
    "numpy": "protocol4.pkl deflated.npz fortran.npy",
    "oneflow": "variables graph external single-file",
    "orbax": "ocdbt files",
    "paddle": "dcp static/model nested.pdparams",
    "paddle-legacy": "jit/model",
    "pytext": "model.pt",
    "tensorflow": "v1 dtypes.index",
    "torch": "dcp script views.pt",
    "ckpt-v1": "shards",
    "wrappers": "export.pt2 arrays.joblib",
}


@pytest.mark.parametrize(
    "sample", [f"{family}/{name}" for family, names in SAMPLES.items() for name in names.split()]
)
def test_every_format_reads_the_same_in_an_archive(ckpt, fixtures, sample):
    original = fixtures / sample
    if sample.startswith("keras") and "module" in ckpt("inspect", original, code=None).stderr:
        pytest.skip("this build has no HDF5 module")
    if original.is_dir():
        shutil.copytree(original, "all/deep/inside")
    else:
        os.makedirs("all/deep/inside")
        start = original.stem if sample.endswith("index") else original.name.split("001-of")[0]
        for part in original.parent.glob(start + "*"):
            shutil.copy(part, "all/deep/inside")
    write("all/README", "Notes\n")
    write("all/__MACOSX/deep/._model.pt", "x")
    for kind in ("tar", "zip", "gztar"):
        report = ckpt.json("verify", shutil.make_archive("a", kind, "all"), original)
        assert report["compared"] > 0
        assert warnings_of(report)["stray-file"].endswith("left behind: 'README'")
        assert "unlisted-member" not in warnings_of(report)


def test_the_other_checkpoints_of_an_archived_folder_are_verified(ckpt, fixtures, weights):
    def verify(state, *flags, code=0):
        members = tar_of(("m/model.safetensors", weights), ("m/optimizer.pt", state))
        return ckpt("verify", write("a.tar", members), *flags, code=code).stdout

    state = torch_zip(PLAIN)
    assert "also whole: a.tar/m/optimizer.pt" in verify(state)
    assert "a.tar/m/optimizer.pt: truncated" in verify(state[:-9], code=1)
    assert verdicts(ckpt, "a.tar", code=1) == {"a.tar": {"damaged"}}
    write("outer.zip", zip_of(("a.tar", Path("a.tar").read_bytes()), ("w.safetensors", weights)))
    assert "outer.zip/a.tar/m/optimizer.pt" in ckpt("verify", "outer.zip", code=1).stdout
    shutil.copytree(fixtures / "tensorflow/training", "run")
    flip_in_the_middle("run/ckpt-1.index")
    assert "ckpt-1" in ckpt("verify", shutil.make_archive("a", "gztar", "run"), code=1).stdout


def test_zstd_counts_as_checksummed_if_every_frame_is(ckpt, fixtures):
    checked = (fixtures / "wrappers/weights.safetensors.zst").read_bytes()
    assert "its checksums match" in ckpt("verify", write("a", checked)).stdout
    assert "no checksum" in ckpt("verify", write("a", checked + zstd_of(b""))).stdout
    ckpt("verify", write("a", checked[:-1] + bytes([checked[-1] ^ 1])), code=1)


def test_a_keras_config_is_judged_wherever_keras_would_find_it(ckpt, weights):
    config = b'{"class_name": "Lambda"}'
    link = entry("m/config.json", tarfile.SYMTYPE, "other")
    for members in (
        [("m.keras/config.json", config)],
        [("m/model.weights.npz", b""), ("m/other", config), link],
    ):
        write("a.tar", tar_of(("w.safetensors", weights), *members))
        assert "keras.layers.Lambda" in ckpt("verify", "a.tar", "--safe", code=1).stdout


def test_to_hf_leaves_the_weights_of_other_frameworks_behind(ckpt, fixtures, weights):
    kept = [
        "config.json",
        "faiss.index",
        "model.safetensors",
        "tokenizer_model.zip",
        "vocab.pkl.gz",
    ]
    left = ["tf_model.h5", "flax_model.msgpack", "q4.gguf", "w.pt.gz", "best_model.zip"]
    left += ["checkpoint", "checkpoint_10", "v.index", "v.meta", "v.data-00000-of-00001"]
    for name in [*kept, *left, "params/_METADATA", "params/d/0"]:
        write(f"m/{name}", weights if name == "model.safetensors" else "{}")
    ckpt("convert", "m", "out", "--to", "hf")
    assert sorted(os.listdir("out")) == kept
    porting = {"gguf/model.gguf": ["--dequantize", "f32"], "flax/checkpoint_1000": []}
    for source, flags in porting.items():
        flags += ["--to", "hf", "--companions", "m", "--tensors-only"]
        assert "would not find it" in ckpt.error("convert", fixtures / source, "ported", *flags)


def test_wrappers_nest_and_come_through_a_pipe(ckpt, weights):
    inner = zip_of(("dir\\w.safetensors.zst", zstd_of(weights)))
    data = gzip.compress(tar_of(("./inner.zip", inner)))
    ckpt("verify", "-", "w.safetensors", "--safe", input=data)
    assert "inside zstd in zip in tar in gzip" in ckpt("inspect", write("a.tgz", data)).stdout
    assert "limit: " in ckpt.error("inspect", write("a.tgz.gz", gzip.compress(data)))


def test_the_streams_of_a_gzip_file_are_joined(ckpt):
    ckpt("save", "w.pt", "w=random:f32:400x1000")
    data = Path("w.pt").read_bytes()
    cuts = [0, *sorted(random.Random(0).sample(range(len(data)), 40)), len(data)]
    streams = [gzip.compress(data[a:b], 1) + b"\0" * (a % 3) for a, b in zip(cuts, cuts[1:])]
    assert ckpt.json("verify", write("a", b"".join(streams)), "w.pt")["warnings"] == []
    for stream in (gzip.compress(data, 1), zlib.compress(data, 1)):
        report = ckpt.json("verify", write("a", stream + b"xy"), "w.pt")
        assert "2 B of the file" in warnings_of(report)["trailing-data"]


def test_several_checkpoints_go_under_their_names(ckpt, weights):
    names = ["run/a.safetensors", "run/b.pt", "run/b.bin", "run/rank0/c.safetensors.gz", "run/d"]
    members = [(name, gzip.compress(weights) if ".gz" in name else weights) for name in names]
    found = ckpt.tensors(write("a.tar", tar_of(*members)), "--include", "*.w")
    assert set(found) == {"a.w", "b.pt.w", "b.bin.w", "rank0.c.w", "d.w"}
    ckpt("verify", "a.tar", "w.safetensors", "--root", "rank0.c")


def test_a_root_tells_a_policy_from_its_optimizer(ckpt, fixtures):
    agent = fixtures / "wrappers/agent.zip"
    assert set(ckpt.tensors(agent, "--root", "policy")) == {"fc.weight", "fc.bias"}
    assert set(ckpt.tensors(agent, "--root", "policy.optimizer")) == {"state.0.exp_avg"}


def test_a_zipped_folder_is_not_taken_for_an_npz_or_a_torch_file(ckpt, fixtures, weights):
    array = (fixtures / "numpy/fortran.npy").read_bytes()
    for other in (("m/mean.npy", array), ("m/data.pkl", PLAIN)):
        assert "w.w" in ckpt.tensors(write("a.zip", zip_of(other, ("m/w.safetensors", weights))))


def test_a_models_folder_brings_its_companions(ckpt, weights):
    files = {"config.json": b'{"model_type": "x"}', "vocab.txt": b"some words\n" * 9}
    members = {**files, "model.safetensors": weights, "optimizer.pt": torch_zip(PLAIN)}
    data = zip_of(*[(f"m/{name}", content) for name, content in members.items()])
    ckpt("convert", "-", "out", "--to", "hf", input=data)
    assert Path("out/vocab.txt").read_bytes() == files["vocab.txt"]
    assert sorted(os.listdir("out")) == ["config.json", "model.safetensors", "vocab.txt"]
    report = ckpt.json("verify", write("m.zip", data), "out")
    assert "m/optimizer.pt" in warnings_of(report)["unlisted-member"]
    write("bad.zip", data.replace(b"some words", b"some wordz", 1))
    assert "checksum" in ckpt.error("convert", "bad.zip", "bad", "--to", "hf")
    ckpt("verify", "bad.zip", code=1)


def test_what_a_nemo_archive_leaves_behind_is_named(ckpt, fixtures):
    report = ckpt.json("convert", fixtures / "wrappers/old.nemo", "a.safetensors")
    assert "model_config.yaml" in warnings_of(report)["stray-file"]


def test_a_flipped_bit_is_found_by_the_wrappers_checksum(ckpt, weights):
    files = {"a.gz": gzip.compress(weights, 0), "a.z": zlib.compress(weights, 0)}
    files["a.zip"] = zip_of(("w.safetensors", weights))
    for name, data in files.items():
        assert "its checksums match" in ckpt("verify", write(name, data)).stdout
        flip_in_the_middle(name)
        assert "checksum mismatch" in ckpt.error("convert", name, "out.pt")
        ckpt("verify", name, code=1)
    write("v.zip", zip_of(("v.pkl", PLAIN)).replace(b"aK\1s", b"aK\2s"))
    assert "checksum mismatch" in ckpt.error("convert", "v.zip", "out.pt")


def test_a_cut_wrapper_is_truncated(ckpt, weights):
    tar = tar_of(("w.safetensors", weights), ("x.safetensors", weights))
    first = 512 + -(-len(weights) // 512) * 512
    for data in (tar[:first], tar[:2000], gzip.compress(weights)[:-1], zstd_of(weights)[:-1]):
        assert "truncated" in ckpt.error("inspect", write("a", data))


def test_links_lead_to_files_in_the_archive(ckpt, weights):
    links = [
        entry("m/a.pt", tarfile.SYMTYPE, "../.blobs/0"),
        entry("m/b.pt", tarfile.LNKTYPE, ".blobs/0"),
    ]
    write("a.tar", tar_of((".blobs/0", weights), *links))
    assert set(ckpt.tensors("a.tar", "--include", "*.w")) == {"a.w", "b.w"}
    ckpt("verify", "a.tar", "--safe")
    link = zipfile.ZipInfo("a.pt")
    link.create_system, link.external_attr = 3, 0o120777 << 16
    ckpt("verify", write("a.zip", zip_of((".0", weights), (link, ".0"))), "w.safetensors")


def sparse():
    info = tarfile.TarInfo("GNUSparseFile.0/w.pt")
    info.pax_headers = {"GNU.sparse.major": "1", "GNU.sparse.name": "w.pt"}
    return info


REFUSED = {
    "outside the archive's folder": tar_of(("../a.pkl", PLAIN)),
    "'/a.pkl' would lie outside": zip_of(("/a.pkl", PLAIN)),
    "two members of the archive are named 'a.pkl'": tar_of(("a.pkl", PLAIN), ("./a.pkl", PLAIN)),
    "'a' is no folder": tar_of(("a", b""), ("a/b.pkl", PLAIN)),
    "a link to '../w.safetensors'": tar_of(entry("a.pt", tarfile.SYMTYPE, "../w.safetensors")),
    "a link to 'a.pt'": tar_of(entry("a.pt", tarfile.SYMTYPE, "a.pt")),
    "a device or a pipe": tar_of(entry("a.pt", tarfile.FIFOTYPE)),
    "'w.pt' is sparse": tar_of((sparse(), b"1\n")),
    "is no file, but has data": tar_of((entry("d", tarfile.DIRTYPE), tar_of(("a.pkl", PLAIN)))),
    "over 64 folders deep": tar_of(("d/" * 70 + "a.pkl", PLAIN)),
    "holds no checkpoint that ckpt reads: it has 'a.txt'": zip_of(("a.txt", "Text")),
    "a/b.pt: not a checkpoint": tar_of(("a.pkl", PLAIN), ("b.pt", b"Some text")),
    "in its gzip data: not a checkpoint": gzip.compress(b"Some text"),
    "unpacks to more than": zstd_of(b"x", zeros=1000),
    "needs a window of 128": b"\x28\xb5\x2f\xfd\0\x88\1\0\0",
    "torch's earliest format": tar_of(*[(name, b"") for name in ("pickle", "storages", "tensors")]),
    "torch.package": zip_of(("p/.data/extern_modules", ""), ("p/model/model.pkl", PLAIN)),
    "AOTInductor": zip_of(
        ("p/archive_format", "pt2"), ("p/archive_version", "0"), ("p/data/aotinductor/m/m.so", "")
    ),
    "a bzip2 file": bz2.compress(PLAIN),
    "an xz file": lzma.compress(PLAIN),
    "an lzma file": lzma.compress(PLAIN, lzma.FORMAT_ALONE),
    "an lz4 file": b"\x04\x22\x4d\x18\x60",
    "a 7z archive": b"7z\xbc\xaf\x27\x1c\0\4",
    "a rar archive": b"Rar!\x1a\x07\1\0",
    "a TFLite model": b"\x1c\0\0\0TFL3\0\0",
    "before GGUF": b"tjgg\3\0\0\0",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_not_read_is_refused_by_its_name(ckpt, cause):
    assert cause in ckpt.error("inspect", write("a", REFUSED[cause]))


def test_formats_without_a_signature_are_named_by_their_suffix(ckpt):
    assert "an ONNX model" in ckpt.error("inspect", write("m.onnx", b"\x08\x07\x12\x07pytorch"))
    assert "frozen TensorFlow graph" in ckpt.error("inspect", write("m.pb", b"\n\x20\n\x01x"))


def test_an_output_never_pretends_to_be_wrapped(ckpt, weights):
    for name in ("x.pt.gz", "x.pt.ZST", "x.tgz", "x.pt.xz", "x.nemo", "x.pt2"):
        assert "ckpt does not" in ckpt.error("convert", "w.safetensors", name, "--to", "torch")
    assert os.listdir() == ["w.safetensors"]


def test_a_full_temporary_folder_is_named(ckpt, weights):
    def restrict():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    for data in (gzip.compress(weights), zstd_of(weights)):
        assert "TMPDIR" in ckpt("verify", write("a", data), code=2, preexec_fn=restrict).stderr


def test_a_compressed_pickle_cannot_fill_the_memory(ckpt):
    text = b"\x80\4X" + struct.pack("<I", 600 << 17)
    padding = zstd_of(b"") * 2000
    write("a.pkl", zstd_of(text, zeros=600) + padding + zstd_of(b"."))
    assert ckpt.error("inspect", "a.pkl").startswith("limit: ")


def test_a_checkpoint_in_a_folder_is_checked_if_it_is_worth_unpacking(ckpt, weights):
    write("runs/a.safetensors.gz", gzip.compress(weights))
    write("runs/b.pt.gz", gzip.compress(weights)[:-9])
    write("runs/c.zip", zip_of(("w.safetensors", weights[:-4])))
    write("runs/d.tar", tar_of(("w.safetensors", weights)))
    write("runs/model.tar.gz", gzip.compress(tar_of(("w.safetensors", weights))))
    write("runs/other.tar.gz", gzip.compress(tar_of(("w.safetensors", weights))))
    write("runs/code.zip", zip_of(("a.txt", "Text")))
    write("runs/log.gz", gzip.compress(b"Text")[:-1])
    whole = dict.fromkeys(["runs/a.safetensors.gz", "runs/d.tar", "runs/model.tar.gz"], set())
    damaged = dict.fromkeys(["runs/b.pt.gz", "runs/c.zip"], {"damaged"})
    assert verdicts(ckpt, "runs", code=1) == {**whole, **damaged}
    assert "other.tar.gz" in warnings_of(ckpt.json("verify", "runs", code=1))["not-checked"]
    assert verdicts(ckpt, "runs/other.tar.gz") == {"runs/other.tar.gz": set()}


def test_the_manual_shows_what_happens(ckpt):
    for line, shown in commands_of("docs/archives.md"):
        assert shown in (None, run_in_shell(line, exit_code_for(shown or ""))), line
