"""The memory bound holds for every kind of value."""

import json
import pickle
import random
import struct
from pathlib import Path

import pytest

MIB = 1 << 20


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_long_bytes_value(ckpt, protocol):
    blob = random.Random(0).randbytes(60 * MIB)
    Path("a.pkl").write_bytes(pickle.dumps({"blob": blob}, protocol))
    for command in (["inspect", "a.pkl"], ["convert", "a.pkl", "b.pt", "--no-sync"]):
        ckpt.bounded(*command, values=1, text=len(blob))
    ckpt.bounded("verify", "a.pkl", "b.pt", values=2, text=2 * len(blob))


def test_a_million_numpy_scalars(ckpt):
    count = 1_000_000
    start = b"\x80\4cnumpy.core.multiarray\nscalar\nq\0cnumpy\ndtype\n\x8c\2f8\x89\x88\x87Rq\1"
    start += b"(K\3\x8c\1<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb00]("
    scalars = (b"h\0h\1C\x08%s\x94\x86\x94R\x94" % struct.pack("<d", i / 7) for i in range(count))
    Path("a.pkl").write_bytes(start + b"".join(scalars) + b"e.")
    ckpt.bounded("convert", "a.pkl", "b.pt", "--no-sync", values=count, text=24 * count)


@pytest.mark.parametrize("flags", [[], ["--cast", "bf16"]], ids=str)
def test_a_verified_convert_of_many_tensors(ckpt, flags):
    count = 100_000
    entries = {
        f"model.layers.{i}.mlp.experts.down_proj.weight": {
            "dtype": "F32",
            "shape": [2, 2],
            "data_offsets": [16 * i, 16 * i + 16],
        }
        for i in range(count)
    }
    header = json.dumps(entries).encode()
    Path("a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(16 * count))
    ckpt.bounded("convert", "a.safetensors", "a.pt", "--no-sync", tensors=count)
    ckpt.bounded("convert", "a.pt", "b.pt", "--verify", "--no-sync", *flags, tensors=count)
