"""Writes small checkpoints with chosen bits."""

import json
import struct
from pathlib import Path

CODES = {"F64": "d", "F32": "f", "F16": "e", "I64": "q", "U64": "Q", "I32": "i", "I8": "b"}


def tensor(values, dtype="F32", shape=None):
    if dtype == "C64":
        data = b"".join(struct.pack("<2f", each.real, each.imag) for each in values)
    else:
        data = struct.pack(f"<{len(values)}{CODES[dtype]}", *values)
    return dtype, shape or [len(values)], data


def write_safetensors(path, tensors):
    """Each is a list of float32 values, or what `tensor` gives."""
    header, parts, size = {}, [], 0
    for name, each in tensors.items():
        dtype, shape, data = tensor(each) if isinstance(each, list) else each
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [size, size + len(data)]}
        parts.append(data)
        size += len(data)
    text = json.dumps(header).encode()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + b"".join(parts))
    return path
