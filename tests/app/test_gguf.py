"""GGUF's messages, refusals and rewrites. tests/interop and tests/producers have the judges."""

import json
import shutil
import struct
from pathlib import Path

import pytest
from test_manual import ckpt_on_the_path, commands_of, exit_code_for, run_in_shell  # noqa: F401

Q = "blk.0.attn_q.weight"
PARTS = [f"model-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
U8, U16, U32, I32, BOOL, STRING, ARRAY = 0, 2, 4, 5, 7, 8, 9
F32, Q8_0 = 0, 8


@pytest.fixture(autouse=True)
def files(ckpt, fixtures):
    for file in (fixtures / "gguf").glob("*.gguf"):
        shutil.copy(file, ".")


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def key(name, kind, data):
    return text(name) + struct.pack("<I", kind) + data


def write(keys=(), tensors=(), path="a.gguf", version=3):
    """Each tensor is a name, a shape, a type and its bytes."""
    head = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys)) + b"".join(keys)
    data = b""
    for name, shape, kind, content in tensors:
        head += text(name) + struct.pack(f"<I{len(shape)}Q", len(shape), *reversed(shape))
        head += struct.pack("<IQ", kind, len(data))
        data += content + bytes(-len(content) % 32)
    Path(path).write_bytes(head + bytes(-len(head) % 32) + data)
    return path


def block(scale, *codes):
    return struct.pack("<e32b", scale, *codes, *[0] * (32 - len(codes)))


def keys_of(path):
    """The bytes of the fixture's keys, which end where its first tensor's name starts."""
    return Path(path).read_bytes()[
        16 : Path("model.gguf").read_bytes().index(text("token_embd.weight"))
    ]


def shown(ckpt, path, name):
    return ckpt.json("inspect", path, "--show", name)["value"]


def warned(document):
    return [each["kind"] for each in document["warnings"]]


def findings(ckpt, *arguments):
    found = ckpt.json("verify", *arguments, code=1)["findings"]
    return {each["name"]: each["message"] for each in found}


def test_the_manual():
    commands = list(commands_of("docs/gguf.md"))
    assert len(commands) > 5
    for line, expected in commands:
        assert run_in_shell(line, exit_code_for(expected)) == expected


def test_blocks_are_listed_with_their_shape_and_an_array_is_one_value(ckpt):
    listing = ckpt.json("inspect", "rare.gguf")
    assert listing["tensors"][0] == {
        "name": "iq1_s",
        "dtype": "iq1_s",
        "shape": [2, 256],
        "bytes": 100,
        "layout": "blocks",
    }
    values = {each["name"]: each["value"] for each in ckpt.json("inspect", "types.gguf")["values"]}
    assert len(values) == 26
    assert values["metadata.many.uint64"] == [2**64 - 1, 0]
    assert values["metadata.one.int8"] == -128
    assert shown(ckpt, "types.gguf", "metadata.nested#type") == "[[int32], [string], [[float32]]]"


@pytest.mark.parametrize(
    "flags",
    [
        ["--exclude", "blk.0.ffn_*"],
        ["--include", "blk.*"],
        ["--include", "*norm*"],
        ["--include", "blk.*", "--include", "metadata.*"],
        ["--rename", "norm=ln"],
        ["--add-prefix", "model."],
        ["--cast", "*ffn_down*=bf16"],
        ["--dequantize", "f16"],
        ["--recipe", "rename.json"],
        ["--like", "model.gguf"],
    ],
)
def test_the_keys_last_through_transforms(ckpt, flags):
    step = {"rename": "blk.0.attn_q.weight", "to": "q"}
    Path("rename.json").write_text(json.dumps({"ckpt_recipe": 1, "steps": [step]}))
    assert not warned(ckpt.json("convert", "model.gguf", "out.gguf", "--verify", *flags))
    assert keys_of("out.gguf") == keys_of("model.gguf")
    assert not warned(ckpt.json("verify", "model.gguf", "out.gguf", *flags))


def test_keys_go_only_when_they_are_named_or_warned_of(ckpt):
    ckpt("convert", "model.gguf", "a.npz", "--include", "*ffn_down*")
    for flags in (
        ["--tensors-only"],
        ["--exclude", "metadata"],
        ["--include", Q, "--tensors-only"],
    ):
        assert warned(ckpt.json("convert", "model.gguf", "a.gguf", "--force", *flags)) == [
            "no-architecture"
        ]
        assert ckpt.json("inspect", "a.gguf")["values"] == []
    assert "metadata.general.name" in findings(ckpt, "model.gguf", "a.gguf", "--include", Q)
    assert warned(ckpt.json("convert", "model.gguf", "b.gguf", "--exclude", "*norm*")) == [
        "keys-excluded"
    ]
    ckpt("convert", "model.gguf", "c.gguf", "--include", Q, "--include", "metadata.general.*")
    assert len(ckpt.json("inspect", "c.gguf")["values"]) == 2
    hole = ["--exclude", "metadata.tokenizer.ggml.tokens.5"]
    assert "[string]" in ckpt.error("convert", "model.gguf", "d.gguf", *hole)
    assert "collide" in ckpt.error("convert", "model.gguf", "d.gguf", "--rename", f"{Q}=metadata")


def test_a_key_that_is_set_keeps_its_type(ckpt):
    changes = {"one.uint16": "7", "one.float32": "0.1", "many.int8": "[]", "many.string.1": "x"}
    flags = [each for name in changes for each in ("--set", f"metadata.{name}={changes[name]}")]
    ckpt("save", "a.gguf", "types.gguf", "--verify", *flags)
    assert not [name for name in findings(ckpt, "types.gguf", "a.gguf") if "#" in name]
    assert shown(ckpt, "a.gguf", "metadata.one.uint16") == 7
    assert (
        shown(ckpt, "a.gguf", "metadata.one.float32")
        == struct.unpack("f", struct.pack("f", 0.1))[0]
    )
    assert shown(ckpt, "a.gguf", "metadata.many.int8#type") == "[int8]"
    for change in (
        "uint16=65536",
        "uint64=-1",
        "int8=128",
        "uint32=1.5",
        "float32=1e39",
        "bool=1",
        "string=2",
    ):
        assert "cannot hold" in ckpt.error(
            "save", "b.gguf", "types.gguf", "--set", f"metadata.one.{change}"
        )
    assert not Path("b.gguf").exists()


def test_a_new_key_gets_the_usual_type_or_the_one_that_is_named(ckpt):
    new = {
        "k1": "3",
        "k2": "-3",
        "k3": "0.1",
        "k4": "[1]",
        "k5": "word",
        "k6": "3",
        "k6#type": "uint8",
    }
    flags = [each for name in new for each in ("--set", f"metadata.{name}={new[name]}")]
    report = ckpt.json("save", "a.gguf", "model.gguf", "--include", Q, "--verify", *flags)
    assert warned(report) == ["key-type-chosen"]
    types = [shown(ckpt, "a.gguf", f"metadata.k{number}#type") for number in range(1, 7)]
    assert types == ["uint32", "int32", "float32", "[int32]", "string", "uint8"]
    assert shown(ckpt, "a.gguf", "metadata.general.name") == "tiny"
    for change, why in [
        ("metadata.x=null", "a key is a number"),
        ("metadata.split.count=2", "parts of a set"),
        ("metadata.x#type=uint8", "no such key"),
        ("metadata.general.name#type=strng", "did you mean 'string'"),
        ("metadata.general.alignment=48", "power of two"),
        ("epoch=3", "not tensors"),
    ]:
        assert why in ckpt.error("save", "b.gguf", "model.gguf", "--set", change)


def test_keys_go_through_other_formats_as_plain_values(ckpt):
    flags = ["--dequantize", "f32"]
    report = ckpt.json("convert", "model.gguf", "a.pt", *flags, "--write-manifest", "m.json")
    assert warned(report) == ["attributes-lost"]
    assert not warned(ckpt.json("verify", "a.pt", "--manifest", "m.json"))
    assert warned(ckpt.json("verify", "model.gguf", "a.pt", *flags)) == ["not-compared"]
    assert warned(ckpt.json("convert", "a.pt", "a.gguf")) == ["key-type-chosen"]
    assert keys_of("a.gguf") == keys_of("model.gguf")
    ckpt("save", "b.pt", "w=ones:f32:2", "--set", 'metadata={"general": {"rate": 0.1}}')
    ckpt("convert", "b.pt", "b.gguf")
    assert shown(ckpt, "b.gguf", "metadata.general.rate") == 0.1


def test_verify_and_manifests_see_bytes_block_types_and_key_types(ckpt):
    def variant(path, kind=U32, block_type=2, last=0):
        tensor = ("w", [2, 64], block_type, bytes(71) + bytes([last]))
        return write([key("n", kind, bytes(4))], [tensor], path)

    ckpt("verify", variant("a.gguf"), "--write-manifest", "m.json")
    ckpt("verify", "a.gguf", "--manifest", "m.json")
    for change, name, message in [
        ({"last": 1}, "w", "1 of 72 bytes differs, first in the q4_0 block at index [1, 32]"),
        ({"block_type": 20}, "w", "the dtype is blocks iq4_nl, not blocks q4_0"),
        ({"kind": I32}, "metadata.n#type", 'it is "int32", not "uint32"'),
    ]:
        assert findings(ckpt, "a.gguf", variant("b.gguf", **change)) == {name: message}
        assert len(findings(ckpt, "b.gguf", "--manifest", "m.json")) == 1


def test_checks_of_values_look_at_the_values_of_blocks(ckpt):
    write([], [("w", [2, 32], Q8_0, block(0.5, 1, 2) + block(2, -100))])
    write([], [("w", [2, 32], Q8_0, block(0.25, 2, 4) + block(2, -101))], "b.gguf")
    assert shown(ckpt, "a.gguf", "w")[0][:3] == [0.5, 1, 0]
    assert ckpt.json("inspect", "a.gguf", "--stats")["tensors"][0]["stats"]["min"] == -200
    ckpt("verify", "a.gguf", "b.gguf", "--atol", 2)
    assert "1 of 64 elements differs" in findings(ckpt, "a.gguf", "b.gguf", "--atol", 1)["w"]
    ckpt("convert", "a.gguf", "a.npz", "--dequantize", "f16")
    ckpt("verify", "a.npz", "a.gguf", "--atol", 0)
    assert "dtype" in findings(ckpt, "a.npz", "a.gguf")["w"]
    ckpt("verify", "a.gguf", "--finite", "--nonzero", "w", "--write-manifest", "m.json")
    ckpt("verify", "a.gguf", "--manifest", "m.json")
    write(
        [], [("w", [2, 32], Q8_0, block(1) + block(float("inf"), 1)), ("z", [32], Q8_0, block(1))]
    )
    assert findings(ckpt, "a.gguf", "--finite", "--nonzero", "z") == {
        "w": "31 NaN and 1 infinite, first at index [1, 0]",
        "z": "it has no element that is not zero",
    }


def test_rare_types_are_refused_by_name_where_their_values_are_needed(ckpt):
    for command in (
        ["convert", "rare.gguf", "a.gguf", "--dequantize", "f32"],
        ["convert", "rare.gguf", "a.safetensors"],
        ["verify", "rare.gguf", "--finite"],
        ["verify", "rare.gguf", "--nonzero", "iq1_s"],
        ["inspect", "rare.gguf", "--show", "iq1_s"],
    ):
        assert "iq1_s" in ckpt.error(*command).split("dequantize", 1)[1]
    assert "stats" not in ckpt.json("inspect", "rare.gguf", "--stats")["tensors"][0]
    ckpt("verify", "rare.gguf", "rare.gguf", "--rtol", 0.1)


def test_no_step_takes_blocks_for_numbers(ckpt):
    Path("r.json").write_text(json.dumps({"ckpt_recipe": 1, "steps": [{"scale": Q, "by": 2}]}))
    Path("adapter").mkdir()
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2}
    Path("adapter/adapter_config.json").write_text(json.dumps(config))
    halves = [
        f"base_model.model.blk.0.attn_q.lora_{each}"
        for each in ("A.weight=ones:f32:2x32", "B.weight=ones:f32:32x2")
    ]
    ckpt("save", "adapter/adapter_model.safetensors", *halves)
    for flags in (
        ["--transpose", Q],
        ["--recipe", "r.json"],
        ["--lora", "adapter"],
        ["--preset", "torch-to-paddle"],
    ):
        assert "--dequantize" in ckpt.error("convert", "model.gguf", "a.gguf", *flags)
    ckpt("convert", "model.gguf", "merged.gguf", "--lora", "adapter", "--dequantize", "f32")
    assert keys_of("merged.gguf") == keys_of("model.gguf")
    assert "--dequantize" in ckpt.error("convert", "model.gguf", "a.pt")
    assert "--dequantize" in ckpt.error("average", "a.gguf", "model.gguf", "model.gguf")
    ckpt("average", "mean.gguf", "model.gguf", PARTS[0], "--dequantize", "f32")
    assert keys_of("mean.gguf") == keys_of("model.gguf")
    assert "cannot be split" in ckpt.error(
        "convert", "model.gguf", "a{rank}.gguf", "--ranks", 2, "--split", f"{Q}=0"
    )
    assert "q8_0" in ckpt.error("convert", "model.gguf", "a.gguf", "--view-dtype", "bits8=uint8")
    report = ckpt.json("convert", "model.gguf", "a.gguf", "--cast", "bf16")
    assert warned(report) == ["cast-quantized", "cast-vectors"]
    ckpt("verify", "model.gguf", "a.gguf", "--include", Q, "--both")


def test_dequantizing_leaves_plain_tensors_alone_whatever_their_names(ckpt):
    write(
        [],
        [
            ("w", [32], Q8_0, block(1)),
            ("a.weight", [2, 2], 24, bytes(4)),
            ("a.input_scale", [1], F32, bytes(4)),
        ],
    )
    assert ckpt.tensors("a.gguf", "--dequantize", "bf16") == {
        "w": ("bfloat16", [32]),
        "a.weight": ("int8", [2, 2]),
        "a.input_scale": ("float32", [1]),
    }


def test_what_ggml_would_not_load_is_written_only_if_the_source_had_it(ckpt):
    for item, why in [
        ("w" * 64 + "=ones:f32:1", "63 bytes"),
        ("w=ones:f32:1x1x1x1x1", "4 dimensions"),
        ("w=ones:u8:1", "uint8"),
        ("w=ones:f32:0x3", "without rows"),
    ]:
        assert why in ckpt.error("save", "b.gguf", item)
    write([], [("w" * 64, [1], F32, bytes(4)), ("v", [1] * 5, F32, bytes(4))])
    ckpt("convert", "a.gguf", "b.gguf")
    assert Path("a.gguf").read_bytes() == Path("b.gguf").read_bytes()
    assert "63 bytes" in ckpt.error("convert", "model.gguf", "c.gguf", "--add-prefix", "x" * 50)


def test_a_set_is_read_whole_or_not_at_all(ckpt):
    Path("set").mkdir()
    for part in PARTS:
        shutil.copy(part, "set")
        assert not warned(ckpt.json("verify", "model.gguf", part))
    assert not warned(ckpt.json("verify", "set"))
    for part in PARTS:
        Path("set", part).rename("aside")
        ckpt("verify", "set", code=1)
        assert part in ckpt.error("inspect", next(Path("set").iterdir()))
        Path("aside").rename(Path("set", part))
    shutil.copy(PARTS[0], "renamed.gguf")
    assert "ends in -00001-of-00003.gguf" in ckpt.error("inspect", "renamed.gguf")
    shutil.copy(PARTS[1], PARTS[2])
    assert "its keys say part 2 of 3" in ckpt.error("inspect", PARTS[0])


def test_the_parts_of_a_set_must_agree(ckpt):
    def write_part(number, name, total=2, more=()):
        keys = [
            key("split.no", U16, struct.pack("<H", number)),
            key("split.count", U16, struct.pack("<H", 2)),
            key("split.tensors.count", I32, struct.pack("<i", total)),
        ]
        return write(
            [*keys, *more], [(name, [1], F32, bytes(4))], f"a-0000{number + 1}-of-00002.gguf"
        )

    first = write_part(0, "a")
    assert warned(ckpt.json("inspect", write_part(1, "b", more=[key("k", U8, b"\1")]))) == [
        "unlisted-key"
    ]
    assert "in an earlier part too" in ckpt.error("inspect", write_part(1, "a"))
    write_part(1, "b", total=3)
    assert "with 3 tensors, not 2" in ckpt.error("inspect", first)
    assert "the parts hold 2 tensors" in ckpt.error("inspect", write_part(0, "a", total=3))


ONE = ("w", [1], F32, bytes(4))


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ({"version": 1}, "GGUF version 1"),
        ({"version": 4}, "GGUF version 4"),
        ({"version": 3 << 24}, "big-endian"),
        ({"tensors": [("w", [32], 4, bytes(32))]}, "retired, or newer"),
        ({"tensors": [("w", [33], Q8_0, bytes(68))]}, "not whole q8_0 blocks"),
        ({"tensors": [("w", [100], F32, bytes(4))]}, "truncated"),
        ({"tensors": [("w", [2**62, 2**62], F32, b"")]}, "impossibly large"),
        ({"tensors": [("v", [1], F32, bytes(64)), ONE]}, "the tensors before it end at 32"),
        ({"tensors": [ONE, ONE]}, "this tensor twice"),
        ({"keys": [key("k", U8, b"\1")] * 2}, "this key twice"),
        ({"keys": [key("k", 13, b"\1")]}, "no type"),
        ({"keys": [key("k", BOOL, b"\2")]}, "neither 0 nor 1"),
        ({"keys": [key("k", ARRAY, struct.pack("<IQ", U8, 2**60))]}, "too short"),
        ({"keys": [key("k", ARRAY, struct.pack("<IQ", ARRAY, 1) * 2000)]}, "nested more than"),
        ({"keys": [key("general.alignment", U32, bytes(4))]}, "power of two"),
        ({"keys": [key("general.alignment", U32, struct.pack("<I", 1 << 31))]}, "the limit"),
        ({"keys": [key("k", U8, b"\1")] * 100_001}, "the limit is 100000"),
    ],
)
def test_what_cannot_be_read_is_named(ckpt, file, message):
    assert message in ckpt.error("inspect", write(**file))


def test_version_2_and_trailing_bytes(ckpt):
    write([], [ONE], version=2)
    with open("a.gguf", "ab") as file:
        file.write(b".")
    assert warned(ckpt.json("verify", "a.gguf", "--safe")) == ["trailing-data"]


def test_a_large_vocabulary_stays_readable_and_inside_the_memory_bound(ckpt):
    count = 128_000

    def with_vocabulary(path, word):
        words = struct.pack("<IQ", STRING, count) + b"".join(
            text(f"{word}{i}") for i in range(count)
        )
        kinds = struct.pack("<IQ", I32, count) + bytes(4 * count)
        keys = [
            key("tokens", ARRAY, words),
            key("merges", ARRAY, words),
            key("types", ARRAY, kinds),
        ]
        return write(keys, [ONE], path)

    bound = {"values": 3 * count, "text": 20 * count}
    assert len(ckpt.bounded("inspect", with_vocabulary("a.gguf", "a"), **bound).stdout) < 1000
    ckpt.bounded(
        "convert", "a.gguf", "b.gguf", "--include", "w", "--rename", "^w=v", "--verify", **bound
    )
    assert Path("a.gguf").stat().st_size == Path("b.gguf").stat().st_size
    other = with_vocabulary("c.gguf", "c")
    report = ckpt.bounded("verify", "a.gguf", other, code=1, values=6 * count).stdout
    assert "and 127999 more in 'metadata.merges'" in report


@pytest.mark.parametrize("between", ["a.msgpack", "a.safetensors"])
def test_arrays_that_were_taken_apart_are_joined_again(ckpt, between):
    arrays = {"tokens": list("abcdefghijkl"), "nested": [[1], [2, 3]]}
    sets = [f"--set=metadata.{name}={json.dumps(value)}" for name, value in arrays.items()]
    ckpt("save", between, "w=ones:f32:2", *sets, "--set=metadata.layer.1=7")
    ckpt("convert", between, "a.gguf", "--rename", "w=v")
    assert b"tokens.0" not in Path("a.gguf").read_bytes()
    for name, value in {**arrays, "layer.1": 7}.items():
        assert json.loads(ckpt("inspect", "a.gguf", "--show", f"metadata.{name}").stdout) == value
