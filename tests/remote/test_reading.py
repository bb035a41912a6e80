"""Remote checkpoints read as local ones do, in few requests."""

import json
import pickle
import struct
import threading
import zipfile
from pathlib import Path

import pytest
from conftest import MIB, ROOT

FIXTURES = ROOT / "tests" / "fixtures"
SAMPLES = {
    "numpy": "protocol0.pkl protocol2.pkl protocol5.pkl stored.npz deflated.npz fortran.npy",
    "paddle": "protocol2.pdparams nested.pdparams adam.pdopt dcp",
    "pytext": "model.pt",
    "oneflow": "graph module single-file variables external",
    "torch": "dtypes.safetensors legacy.pt module.pt dcp dcp-zstd deflated.pt views.pt script",
    "ckpt-v1": "shards",
}
LARGE = {"a": "1500x1000", "b": "7", "empty": "0x3", "c": "600x500", "d": "3x4"}


def make(ckpt, path, shapes, *flags):
    items = {name: f"random:f32:{shape}" for name, shape in shapes.items()}
    Path("items.json").write_text(json.dumps(items))
    ckpt("save", path, "--items", "items.json", "--no-sync", *flags)
    return path


def many(count, shape="16x16"):
    return {f"w{index}": shape for index in range(count)}


def size_of(path):
    return sum(
        each.stat().st_size for each in [Path(path), *Path(path).rglob("*")] if each.is_file()
    )


def rezip(source, target, compression=zipfile.ZIP_STORED, junk_before=None):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        for name in old.namelist():
            if junk_before and name.endswith(junk_before):
                new.fp.write(b"?" * 64)
                new.start_dir += 64
            new.writestr(name, old.read(name))
    return target


def make_legacy(path, counts):
    """Torch's old stream, with a vector of bytes for each count. Returns where the counts lie."""

    def text(word):
        return b"X" + struct.pack("<I", len(word)) + word.encode()

    def vector(key, count):
        number = b"J" + struct.pack("<i", count)
        storage = b"(" + text("storage") + b"ctorch\nByteStorage\n" + text(key) + text("cpu")
        view = b"K\x00" + number + b"\x85K\x01\x85\x89ccollections\nOrderedDict\n)R"
        return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + number + b"NtQ" + view + b"tR"

    keys = [str(index) for index in range(len(counts))]
    header = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}]
    data = bytearray(b"".join(pickle.dumps(each, 2) for each in header))
    entries = b"".join(text(f"w{key}") + vector(key, count) for key, count in zip(keys, counts))
    data += b"\x80\x02}(" + entries + b"u." + pickle.dumps(keys, 2)
    places = []
    for index, count in enumerate(counts):
        places.append(len(data))
        data += struct.pack("<q", count) + bytes([index % 251]) * count
    Path(path).write_bytes(data)
    return places


def flip(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1
    Path(path).write_bytes(data)


def listing(report):
    warnings = [(each["kind"], each.get("name")) for each in report["warnings"]]
    return report["format"], report["tensors"], warnings


@pytest.mark.parametrize("family", SAMPLES)
def test_every_format_reads_as_on_a_disk(ckpt, s3, family):
    for name in SAMPLES[family].split():
        local = FIXTURES / family / name
        url = s3.upload(local, f"{name}-folder/{name}")
        here, there = (ckpt.json("inspect", each, "--stats") for each in (local, url))
        assert listing(there) == listing(here), name
        ckpt("verify", local, url)


@pytest.mark.parametrize(
    ("path", "flags"),
    [
        ("m.safetensors", []),
        ("m.pt", []),
        ("m.npz", []),
        ("m.pkl", []),
        ("m.pdiparams", []),
        ("m/", []),
        ("m/", ["--to", "torch", "--max-shard-size", "2MB"]),
    ],
)
def test_larger_files_are_fetched_once(ckpt, s3, path, flags):
    url = s3.upload(make(ckpt, path, LARGE, *flags))
    for companion in Path().glob("*.info"):
        s3.upload(companion)
    for command in (
        ["convert", url, "out.safetensors", "--cast", "bf16", "--no-sync"],
        ["verify", url, "--write-manifest", "manifest.json"],
    ):
        transfer = ckpt.json(*command)["transfer"]
        assert transfer["requests"] <= 24, command
        assert transfer["bytes_read"] <= 1.05 * size_of(path), command
    ckpt("convert", path, "local.safetensors", "--cast", "bf16", "--no-sync")
    assert Path("out.safetensors").read_bytes() == Path("local.safetensors").read_bytes()
    ckpt("verify", path, "--manifest", "manifest.json")


@pytest.mark.parametrize("path", ["m.safetensors", "m.pt", "rezipped.pt", "legacy.pt"])
def test_listing_takes_few_requests_and_bytes(ckpt, s3, path):
    if path == "legacy.pt":
        make_legacy(path, [100_000, 0, 5] * 100)
    elif path == "rezipped.pt":
        rezip(make(ckpt, "m.pt", many(100, "25000")), path)
    else:
        make(ckpt, path, many(100, "25000"))
    report = ckpt.json("inspect", s3.upload(path))
    assert listing(report) == listing(ckpt.json("inspect", path))
    assert report["transfer"]["requests"] <= 6
    assert report["transfer"]["bytes_read"] < 0.02 * size_of(path)


@pytest.mark.parametrize("path", ["m.safetensors", "m.pt", "m.npz", "m.pkl"])
def test_many_small_tensors_take_few_requests(ckpt, s3, path):
    url = s3.upload(make(ckpt, path, many(2000)))
    make(ckpt, "order.pkl", {f"w{index * 7919 % 2000}": "16x16" for index in range(2000)})
    for command in (
        ["inspect", url],
        ["convert", url, "out.pt", "--like", "order.pkl", "--no-sync"],
        ["verify", "out.pt", url],
    ):
        assert ckpt.json(*command)["transfer"]["requests"] <= 16, command


def test_views_take_few_requests(ckpt, s3):
    """A transposed view, slices of columns, and those slices merged again."""
    url = s3.upload(make(ckpt, "m.pt", {"w": "1500x1600"}))
    report = ckpt.json("convert", url, "t.pt", "--transpose", "w", "--no-sync")
    assert report["transfer"]["requests"] <= 16
    assert report["transfer"]["bytes_read"] <= 1.05 * size_of("m.pt")
    ckpt("verify", "m.pt", "t.pt", "--transpose", "w")

    ranks = ["--ranks", 2, "--split", "w=1", "--no-sync"]
    assert ckpt.json("convert", url, "r{rank}.pt", *ranks)["transfer"]["requests"] <= 24
    for rank in range(2):
        s3.upload(f"r{rank}.pt")
    report = ckpt.json("convert", s3.url("r{rank}.pt"), "whole.pt", *ranks)
    assert report["transfer"]["requests"] <= 24
    assert report["transfer"]["bytes_read"] <= 1.05 * size_of("m.pt")
    ckpt("verify", "m.pt", "whole.pt")


def test_a_selection_fetches_only_its_tensors(ckpt, s3):
    url = s3.upload(make(ckpt, "m.pt", LARGE))
    report = ckpt.json("convert", url, "out.pt", "--include", "c", "--no-sync")
    assert report["transfer"]["bytes_read"] < 600 * 500 * 4 + MIB // 4


@pytest.mark.parametrize(
    ("path", "flags", "suffix"),
    [
        ("m/", [], "/meta"),
        ("m/", ["--to", "safetensors", "--max-shard-size", "300KB"], ".safetensors"),
        ("m.npz", [], ".npz"),
    ],
)
def test_parts_are_opened_at_the_same_time(ckpt, s3, proxy, path, flags, suffix):
    url = s3.upload(make(ckpt, path, many(8, "60000"), *flags))
    together = threading.Event()
    waiting = []

    def wait_for_others(request):
        start = int(request.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        is_inner = path != "m.npz" or 0 < start < size_of(path) - 100_000
        if request.path.endswith(suffix) and is_inner:
            waiting.append(request)
            if len(waiting) >= 6:
                together.set()
            assert together.wait(20)

    proxy.hook = wait_for_others
    assert len(ckpt.tensors(url)) == 8
    assert together.is_set()


def test_deflated_members_are_fetched_once(ckpt, s3):
    rezip(make(ckpt, "m.npz", {"a": "300000", "b": "5"}), "z.npz", zipfile.ZIP_DEFLATED)
    transfer = ckpt.json("verify", "m.npz", s3.upload("z.npz"))["transfer"]
    assert transfer["requests"] <= 10
    assert transfer["bytes_read"] <= 1.01 * size_of("z.npz")


@pytest.mark.parametrize("member", ["data/1", "data/2", "data/3"])
def test_a_damaged_zip_header_is_found_with_its_data(ckpt, s3, member):
    with zipfile.ZipFile(make(ckpt, "m.pt", LARGE)) as archive:
        (info,) = (each for each in archive.infolist() if each.filename.endswith(member))
    flip("m.pt", info.header_offset)
    url = s3.upload("m.pt")
    cause = f"at byte {info.header_offset} is corrupt"
    assert cause in ckpt.error("inspect", "m.pt")
    assert cause in ckpt.error("convert", url, "out.pt")
    assert cause in ckpt("verify", url, code=1).stdout
    assert not Path("out.pt").exists()


def test_damaged_data_fails_its_crc(ckpt, s3):
    flip(make(ckpt, "m.pt", LARGE), 5_000_000)
    assert "checksum mismatch" in ckpt.error("convert", s3.upload("m.pt"), "out.safetensors")


@pytest.mark.parametrize("storage", [1, 2, 3])
def test_a_damaged_legacy_count_is_found_with_its_data(ckpt, s3, storage):
    flip("m.pt", make_legacy("m.pt", [200_000, 0, 200_000, 0])[storage])
    url = s3.upload("m.pt")
    assert "where the pickle says" in ckpt.error("convert", url, "out.pt")
    assert "where the pickle says" in ckpt("verify", url, code=1).stdout


def test_bytes_that_belong_to_no_record_are_reported(ckpt, s3):
    rezip(make(ckpt, "m.pt", LARGE), "junk.pt", junk_before="data/3")
    make_legacy("long.pt", [200_000, 5])
    with Path("long.pt").open("ab") as file:
        file.write(b"more")
    for path in ("junk.pt", "long.pt"):
        warnings = ckpt.json("inspect", path)["warnings"]
        assert [each["kind"] for each in warnings] == ["trailing-data"]
        assert ckpt.json("inspect", s3.upload(path))["warnings"] == warnings
