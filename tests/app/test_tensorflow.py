"""TensorFlow's checkpoints: what a path means, missing and damaged pieces, and refusals."""

import os
import shutil
import struct
from pathlib import Path

import pytest
from conftest import flip_in_the_middle


@pytest.fixture(autouse=True)
def samples(ckpt, fixtures):
    shutil.copytree(fixtures / "tensorflow", ".", dirs_exist_ok=True)


def kinds(report, part="warnings"):
    return [each["kind"] for each in report[part]]


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (crc & 1) * 0x82F63B78
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def row(key, value):
    return b"\0" + varint(len(key)) + varint(len(value)) + key + value


def entry(dtype=4, count=4, offset=0, size=4, more=b""):
    axis = b"\x08" + varint(count)
    shape = b"\x12" + varint(len(axis)) + axis
    head = bytes([8, dtype, 0x12, len(shape)]) + shape
    return head + b"\x20%b\x28%b\x35%b" % (varint(offset), varint(size), masked_crc(b"data")) + more


def write_bundle(*rows, header=b"\x08\x01", snappy=False, listed_size=None):
    """One that TensorFlow would not write, under the prefix `made`."""

    def block(rows):
        body = rows + struct.pack("<II", 0, 1)
        if snappy:  # As one literal.
            body = varint(len(body)) + bytes([60 << 2, len(body) - 1]) + body
        body += bytes([snappy])
        return body + masked_crc(body)

    data, meta = block(row(b"", header) + b"".join(rows)), block(b"")
    listing = block(row(b"\xff", b"\0" + varint(listed_size or len(data) - 5)))
    places = (len(data), len(meta) - 5, len(data + meta), len(listing) - 5)
    footer = b"".join(map(varint, places)).ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")
    Path("made.index").write_bytes(data + meta + listing + footer)
    Path("made.data-00000-of-00001").write_bytes(b"data")


def test_a_folder_means_its_newest_checkpoint_and_says_so(ckpt):
    report = ckpt.json("convert", "training", "out.pt")
    assert "read 'ckpt-2', the newest of the folder's 2" in str(report["warnings"])
    ckpt("verify", "training/ckpt-2.index", "out.pt")
    ckpt("verify", "training/ckpt-1", "out.pt", code=1)
    assert "--tensors-only" in ckpt.error("convert", "training", "out.npz")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("path", ["/gone/", "../", "C:\\\\gone\\\\", "gone/"])
def test_the_folder_may_have_moved_and_been_edited(ckpt, encoding, path):
    for file in Path("v1").glob("model.*"):
        file.rename(file.with_name("é" + file.name))
    text = f'\r\nmodel_checkpoint_path:  "{path}\\303\\251model.ckpt-7" \r\n'
    Path("v1/checkpoint").write_bytes(text.encode(encoding))
    assert ckpt.tensors("v1")["embed.table"] == ("float32", [200, 1])


def test_the_usual_weights_of_a_models_folder_come_first(ckpt):
    ckpt("save", "v1/model.safetensors", "w=zeros:f32:2")
    assert list(ckpt.tensors("v1")) == ["w"]
    report = ckpt.json("verify", "v1")
    assert [each["path"] for each in report["checked"]] == ["v1/model.ckpt-7.index"]


def test_a_saved_model_says_what_is_not_read(ckpt):
    assert kinds(ckpt.json("inspect", "saved-model")) == ["graph-not-read"]
    ckpt("verify", "--safe", "saved-model", code=1)
    ckpt("verify", "--safe", "saved-model", "--allow", "SavedModel")
    os.remove("saved-model/variables/variables.index")
    assert "is missing: 'variables/variables.index'" in ckpt.error("inspect", "saved-model")
    shutil.rmtree("saved-model/variables")
    assert "has no variables" in ckpt.error("inspect", "saved-model")


def test_a_flipped_bit_in_a_slice_stops_verify_and_convert(ckpt):
    assert ckpt.json("verify", "sharded/ckpt")["checksummed"]
    flip_in_the_middle("sharded/ckpt.data-00001-of-00003")
    [finding] = ckpt.json("verify", "sharded/ckpt", code=1)["findings"]
    assert (finding["kind"], finding["name"]) == ("checksum", "big")
    assert "data-00001-of-00003' does not match its CRC-32C" in finding["message"]
    assert "checksum mismatch" in ckpt.error("convert", "sharded/ckpt", "out.pt", "--cast", "f16")
    assert not Path("out.pt").exists()


@pytest.mark.parametrize(
    ("file", "spoil", "cause"),
    [
        ("data-00000-of-00001", os.remove, "a data file is missing: 'ckpt-{}.data-00000-of-00001'"),
        ("data-00000-of-00001", lambda path: os.truncate(path, 99), "truncated"),
        ("index", lambda path: os.truncate(path, 99), "truncated"),
        ("index", flip_in_the_middle, "index"),
    ],
)
@pytest.mark.parametrize("step", [1, 2])
def test_damage_to_any_checkpoint_fails_its_folder(ckpt, file, spoil, cause, step):
    spoil(f"training/ckpt-{step}.{file}")
    for path in (f"training/ckpt-{step}", "training"):
        assert cause.format(step) in ckpt.json("verify", path, code=1)["findings"][0]["message"]


def test_a_newest_checkpoint_that_is_gone_is_named(ckpt):
    os.remove("training/ckpt-2.index")
    assert "'ckpt-2.index' is missing" in ckpt.error("inspect", "training")
    assert "'ckpt-2.index' is missing" in ckpt.error(
        "inspect", "training/ckpt-2.data-00000-of-00001"
    )


def test_data_without_its_index_fails_its_folder(ckpt):
    os.remove("training/ckpt-1.index")
    [finding] = ckpt.json("verify", "training", code=1)["findings"]
    assert "its index 'ckpt-1.index' is missing" in finding["message"]


def test_another_programs_index_is_no_damage(ckpt):
    Path("training/voices.index").write_bytes(b"IwFl" * 99)
    ckpt("verify", "training")
    ckpt("verify", "--safe", "training/ckpt-1")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("single-file.ckpt", "write_version=1"),
        ("dtypes.data-00000-of-00001", "name its index, 'dtypes.index'"),
        ("saved-model/saved_model.pb", "name the folder around it"),
        ("training/checkpoint", "name the folder around it"),
        ("sharded", "name one of those in it: 'ckpt.index'"),
        ("clash", "another value is named 'a.b' too"),
    ],
)
def test_what_is_not_read_is_refused_by_name(ckpt, path, cause):
    error = ckpt.error("inspect", path)
    assert error.startswith("unsupported")
    assert cause in error


def test_what_is_changed_or_left_behind_is_warned_of(ckpt):
    assert kinds(ckpt.json("inspect", "quantized")) == ["quantized-type"]
    with open("dtypes.data-00000-of-00001", "ab") as file:
        file.write(b"more")
    assert kinds(ckpt.json("verify", "dtypes")) == ["trailing-data"]


@pytest.mark.parametrize("snappy", [False, True])
def test_blocks_may_be_compressed(ckpt, snappy):
    write_bundle(row(b"w", entry()), snappy=snappy)
    assert ckpt.tensors("made") == {"w": ("uint8", [4])}
    ckpt("verify", "made")


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([], {"header": b"\x08\x01\x10\x01"}, "big-endian"),
        ([], {"header": b"\x08" + varint(2**31 - 1)}, "limit"),
        ([], {"listed_size": 2**64 - 3}, "malformed"),
        ([b"\0" + varint(2**32 - 1) + b"\2wx"], {}, "malformed"),
        ([row(b"b", entry()), row(b"a", entry())], {}, "out of order"),
        ([row(b"a", entry()), row(b"b", entry(offset=1))], {}, "overlap"),
        ([row(b"w", entry(dtype=29))], {}, "int4 is not supported"),
        ([row(b"w", entry(count=5))], {}, "does not fit uint8 [5]"),
        ([row(b"w", entry(offset=2**64 - 1))], {}, "truncated"),
        ([row(b"w", entry(more=b"\x18\x01"))], {}, "shard 1"),
        ([row(b"w", entry(dtype=7, count=2**40))], {}, "goes past the end"),
        ([row(b"w", entry(more=b"\x3a\x02\x0a\x00"))], {}, "slice at [0] is missing"),
        ([row(b"\0w\0\1\1\1\x80\x84", entry())], {}, "which no variable lists"),
        (
            [
                row(b"\0w\0\1\1\1\x80\x84", entry()),
                row(b"w", entry(count=8, size=0, more=b"\x3a\x04\x0a\x02\x10\x04")),
            ],
            {},
            "damaged",
        ),
    ],
)
def test_an_index_with_right_crcs_is_not_trusted(ckpt, rows, options, cause):
    write_bundle(*rows, **options)
    assert cause in ckpt.error("inspect", "made")
