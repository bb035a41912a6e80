"""llama.cpp's programs, ggml's own quantizer, and a tiny model for them."""

from __future__ import annotations

import ctypes
import functools
import os
import subprocess
from pathlib import Path
from typing import Any

import gguf
import numpy as np

CACHE = Path(os.environ.get("CKPT_CACHE", Path.home() / ".cache" / "ckpt"))
HOME = CACHE / "llama.cpp"
Type = gguf.GGMLQuantizationType
COMMON = "q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs mxfp4"
RARE = "iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq3_xxs iq3_s tq1_0 tq2_0 nvfp4 q1_0"


@functools.cache
def ggml() -> Any:
    library = ctypes.CDLL(str(HOME / "lib" / "libggml-base.so"))
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    library.ggml_quantize_chunk.argtypes = [ctypes.c_int, pointer, pointer, *[number] * 3, pointer]
    library.ggml_type_name.restype = ctypes.c_char_p
    return library


def quantize(values: Any, name: str) -> Any:
    """A float32 matrix as rows of bytes."""
    kind = Type[name.upper()]
    rows, columns = values.shape
    size = columns // ggml().ggml_blck_size(kind) * ggml().ggml_type_size(kind)
    blocks, importance = np.zeros((rows, size), "u1"), np.ones(columns, "f4")
    ggml().ggml_quantize_chunk(
        kind, values.ctypes.data, blocks.ctypes.data, 0, rows, columns, importance.ctypes.data
    )
    return blocks


def dequantize(blocks: Any, name: str) -> Any:
    values = np.zeros(gguf.quant_shape_from_byte_shape(blocks.shape, Type[name.upper()]), "f4")
    getattr(ggml(), "dequantize_row_" + name.replace("_k", "_K"))(
        ctypes.c_void_p(blocks.ctypes.data),
        ctypes.c_void_p(values.ctypes.data),
        ctypes.c_int64(values.size),
    )
    return values


def run(program: str, *arguments: object) -> str:
    command = [str(HOME / "bin" / program), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, check=False, timeout=300)
    if result.returncode != 0:
        raise RuntimeError(f"{program} failed: {result.stderr.decode('latin-1')[-2000:]}")
    return result.stdout.decode("latin-1")


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_llama(path: str) -> dict[str, Any]:
    """A model of one layer with random weights. Returns their values."""
    width, hidden = 32, 64
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("tiny")
    writer.add_context_length(128)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_block_count(1)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([2, 3, 3] + [6] * 256)
    random = np.random.default_rng(0)
    square = (width, width), "q8_0"
    layout: dict[str, tuple[tuple[int, ...], str]] = {
        "token_embd": ((len(tokens), width), "q4_0"),
        "output_norm": ((width,), "f32"),
        "blk.0.attn_norm": ((width,), "f32"),
        **{f"blk.0.attn_{name}": square for name in ("q", "k", "v", "output")},
        "blk.0.ffn_norm": ((width,), "f32"),
        "blk.0.ffn_gate": ((hidden, width), "q5_1"),
        "blk.0.ffn_up": ((hidden, width), "q5_1"),
        "blk.0.ffn_down": ((width, hidden), "f16"),
    }
    weights = {}
    for layer, (shape, kind) in layout.items():
        name, values = f"{layer}.weight", random.standard_normal(shape, "f4")
        if kind.startswith("f"):
            weights[name] = values.astype("f2" if kind == "f16" else "f4")
            writer.add_tensor(name, weights[name])
        else:
            blocks = quantize(values, kind)
            weights[name] = dequantize(blocks, kind)
            writer.add_tensor(name, blocks, raw_dtype=Type[kind.upper()])
    finish(writer)
    return weights
