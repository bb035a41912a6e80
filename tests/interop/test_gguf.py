"""The gguf package makes the inputs and judges the outputs."""

from pathlib import Path

import pytest

gguf = pytest.importorskip("gguf")
np = pytest.importorskip("numpy")

Type = gguf.GGMLQuantizationType
COMMON = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"


def write(path, tensors, alignment=None, **options):
    """Each tensor is an array and its type, which is None unless the array has blocks."""
    writer = gguf.GGUFWriter(path, "test", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_uint16("test.small", 3)
    writer.add_float32("test.norm", 1e-5)
    writer.add_token_list(["a", "é", ""])
    for name, (array, kind) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_blocks(kind, rows, blocks):
    size = blocks * gguf.GGML_QUANT_SIZES[kind][1]
    return np.random.default_rng(kind).integers(0, 256, (rows, size), "u1"), kind


def keys_in(path):
    fields = gguf.GGUFReader(path).fields.items()
    return [(name, each.types, each.contents()) for name, each in fields if name[:5] != "GGUF."]


def tensors_in(path):
    return [
        (each.name, each.tensor_type, list(each.shape), each.data.tobytes())
        for each in gguf.GGUFReader(path).tensors
    ]


def test_any_bytes_dequantize_to_the_bits_of_the_package(ckpt):
    # Random bytes have every scale: subnormal, minus zero, infinite and NaN.
    tensors = {name: random_blocks(Type[name], 3, 700) for name in COMMON.split()}
    write("a.gguf", tensors)
    ckpt("convert", "a.gguf", "a.npz", "--dequantize", "f32", "--tensors-only")
    with np.load("a.npz") as ours, np.errstate(all="ignore"):
        for name, (blocks, kind) in tensors.items():
            expected, actual = gguf.dequantize(blocks, kind), ours[name]
            numbers = ~np.isnan(expected)
            assert np.array_equal(np.isnan(actual), ~numbers), name
            assert actual[numbers].tobytes() == expected[numbers].tobytes(), name


@pytest.mark.parametrize("alignment", [None, 8, 4096])
def test_every_type_of_the_package_is_listed_and_carried(ckpt, alignment):
    # The package has the wrong size for Q8_1, which no model file uses.
    kinds = [
        kind
        for kind, (length, _) in gguf.GGML_QUANT_SIZES.items()
        if length > 1 and kind != Type.Q8_1
    ]
    write("a.gguf", {kind.name: random_blocks(kind, 3, 2) for kind in kinds}, alignment)
    assert ckpt.tensors("a.gguf") == {
        kind.name: (kind.name.lower(), [3, 2 * gguf.GGML_QUANT_SIZES[kind][0]]) for kind in kinds
    }
    ckpt("convert", "a.gguf", "b.gguf")
    assert Path("a.gguf").read_bytes() == Path("b.gguf").read_bytes()


def test_a_changed_file_has_the_same_keys_types_and_order(ckpt):
    plain = np.random.default_rng(0).random((2, 3), "f4")
    blocks = random_blocks(Type.Q4_K, 2, 1)
    write("a.gguf", {"z.norm": (plain, None), "gone": (plain, None), "a": blocks}, 64)
    flags = ["--include", "z.*", "--include", "a", "--rename", "norm=ln", "--cast", "f16"]
    ckpt("save", "b.gguf", "a.gguf", *flags, "--set", "metadata.test.small=9")
    assert keys_in("b.gguf") == [
        (name, types, 9 if name == "test.small" else value)
        for name, types, value in keys_in("a.gguf")
    ]
    assert tensors_in("b.gguf") == [
        ("z.ln", Type.F16, [3, 2], plain.astype("f2").tobytes()),
        ("a", Type.Q4_K, [256, 2], blocks[0].tobytes()),
    ]


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_the_parts_of_the_package_become_its_one_file(ckpt, small_first_shard):
    tensors = {f"w{rows}": random_blocks(Type.Q8_0, rows, 1) for rows in range(1, 6)}
    write("whole.gguf", tensors)
    write("set.gguf", tensors, split_max_tensors=2, small_first_shard=small_first_shard)
    ckpt("convert", min(Path().glob("set-*")), "ours.gguf")
    assert Path("ours.gguf").read_bytes() == Path("whole.gguf").read_bytes()


def test_the_package_reads_arrays_from_elsewhere(ckpt):
    random = np.random.default_rng(0)
    codes = ["f2", "f4", "f8", "i1", "i2", "i4", "i8"]
    arrays = {code: (random.random((2, 3, 5)) * 100).astype(code).T for code in codes}
    np.savez("a.npz", **arrays)
    ckpt("convert", "a.npz", "a.gguf")
    for tensor, (name, array) in zip(
        gguf.GGUFReader("a.gguf").tensors, arrays.items(), strict=True
    ):
        assert (tensor.name, tensor.data.dtype) == (name, array.dtype)
        assert np.array_equal(tensor.data, array)


def test_a_big_endian_file_is_refused_by_name(ckpt):
    write("a.gguf", {"w": (np.ones(3, "f4"), None)}, endianess=gguf.GGUFEndian.BIG)
    assert "big-endian" in ckpt.error("inspect", "a.gguf")
