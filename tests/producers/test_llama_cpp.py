"""llama.cpp judges our GGUF files. It needs the torch environment, for the gguf package."""

import re

import pytest

gguf = pytest.importorskip("gguf")
np = pytest.importorskip("numpy")
llama_cpp = pytest.importorskip("llama_cpp")
pytestmark = pytest.mark.skipif(not llama_cpp.HOME.is_dir(), reason="llama.cpp is not installed")


def continuation(path):
    return llama_cpp.run("llama-simple", "-m", path, "-n", 24, "-ngl", 0, "Hello")


def hashes(path):
    return re.findall(r"^xxh64 +(\w+) ", llama_cpp.run("llama-gguf-hash", path), re.MULTILINE)


def test_blocks_dequantize_to_the_bits_of_ggml(ckpt):
    random = np.random.default_rng(0)
    values = random.standard_normal((40, 2048), "f4") * np.logspace(-9, 4, 40, dtype="f4")[:, None]
    values[20] = 0
    writer, expected = gguf.GGUFWriter("a.gguf", "test"), {}
    for name in llama_cpp.COMMON.split():
        blocks = llama_cpp.quantize(values, name)
        writer.add_tensor(name, blocks, raw_dtype=llama_cpp.Type[name.upper()])
        expected[name] = llama_cpp.dequantize(blocks, name)
    llama_cpp.finish(writer)
    ckpt("convert", "a.gguf", "a.npz", "--dequantize", "f32", "--tensors-only")
    with np.load("a.npz") as ours:
        assert [name for name in expected if ours[name].tobytes() != expected[name].tobytes()] == []


def test_every_block_type_has_the_name_and_size_that_ggml_gives_it(ckpt):
    ggml, expected = llama_cpp.ggml(), {}
    writer = gguf.GGUFWriter("a.gguf", "test")
    for kind in llama_cpp.Type:
        length, size = ggml.ggml_blck_size(kind), ggml.ggml_type_size(kind)
        if length > 1:
            writer.add_tensor_info(kind.name, (16, length), np.dtype("f4"), 16 * size, kind)
            writer.tensors[-1][kind.name].tensor = np.ones(16 * size, "u1")
            expected[kind.name] = (ggml.ggml_type_name(kind).decode().lower(), 16 * size)
    llama_cpp.finish(writer)
    listed = ckpt.json("inspect", "a.gguf")["tensors"]
    assert {each["name"]: (each["dtype"], each["bytes"]) for each in listed} == expected
    ckpt("convert", "a.gguf", "b.gguf", "--add-prefix", "x.")
    assert len(hashes("b.gguf")) == len(expected) + 1
    assert hashes("b.gguf") == hashes("a.gguf")


@pytest.mark.parametrize("shape", ["scalar", "1x1x1x3", "0", "3x0"])
def test_ggml_loads_odd_shapes_and_the_longest_name(ckpt, shape):
    ckpt("save", "a.gguf", "first=ones:i8:3", f"{'w' * 63}=ones:f32:{shape}")
    assert len(hashes("a.gguf")) == 3


def test_a_model_says_the_same_after_our_changes(ckpt):
    llama_cpp.write_llama("model.gguf")
    expected = continuation("model.gguf")
    assert len(set(expected)) > 10
    llama_cpp.run("llama-gguf-split", "--split-max-tensors", 4, "model.gguf", "set")
    ckpt("convert", "set-00001-of-00003.gguf", "renamed.gguf", "--rename", "norm=ln")
    changes = [
        "general.name=other",
        "llama.context_length=256",
        "general.alignment=4096",
        "llama.rope.freq_base=1e4",
    ]
    settings = [each for change in changes for each in ("--set", f"metadata.{change}")]
    ckpt(
        "save",
        "changed.gguf",
        "renamed.gguf",
        "--include",
        "*.weight",
        "--rename",
        "ln=norm",
        *settings,
    )
    assert continuation("changed.gguf") == expected

    # ggml rounds activations to suit each type of weight, so its own dequantizer makes the twin.
    llama_cpp.run("llama-quantize", "--allow-requantize", "model.gguf", "theirs.gguf", "F32")
    ckpt("convert", "model.gguf", "plain.safetensors", "--dequantize", "f32", "--cast", "f32")
    ckpt("convert", "plain.safetensors", "plain.gguf")
    ckpt("verify", "plain.gguf", "theirs.gguf", "--tensors-only", "--both")
    assert continuation("plain.gguf") == continuation("theirs.gguf")

    llama_cpp.run("llama-quantize", "theirs.gguf", "their-halves.gguf", "F16")
    ckpt("convert", "plain.gguf", "halves.gguf", "--cast", "f16", "--cast", "*norm*=f32")
    assert continuation("halves.gguf") == continuation("their-halves.gguf")


def test_norms_that_are_cast_deserve_their_warning(ckpt):
    llama_cpp.write_llama("model.gguf")
    assert "float32" in ckpt("convert", "model.gguf", "a.gguf", "--cast", "f16").stderr
    with pytest.raises(RuntimeError, match="unsupported types"):
        continuation("a.gguf")
