"""A published model on the real Hub. These tests are skipped where it cannot be reached."""

import json
import os
import struct
import urllib.request

import pytest

NAME = "distilbert/distilgpt2"
# As they are before any test changes them. The model needs no token.
SETTINGS = {
    name: value
    for name, value in os.environ.items()
    if name == "HF_ENDPOINT"
    or name.lower().endswith("_proxy")
    or "CA_BUNDLE" in name
    or "SSL_CERT" in name
}
OFFLINE = os.environ.get("HF_HUB_OFFLINE", "0").lower() not in ("", "0", "false")
ENDPOINT = SETTINGS.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
WEIGHTS = f"{ENDPOINT}/{NAME}/resolve/main/model.safetensors"


def fetch(start, size):
    request = urllib.request.Request(
        WEIGHTS, headers={"Range": f"bytes={start}-{start + size - 1}"}
    )
    with urllib.request.urlopen(request, timeout=20) as answer:
        return answer.read(size)


@pytest.fixture
def weights(isolated, monkeypatch):
    """The header of its safetensors file, and where the data starts."""
    if OFFLINE:
        pytest.skip("HF_HUB_OFFLINE is set")
    monkeypatch.delenv("HF_ENDPOINT")
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)
    try:
        head = fetch(0, 1 << 16)
    except OSError as error:
        pytest.skip(f"the Hub cannot be reached: {error}")
    start = 8 + struct.unpack_from("<Q", head)[0]
    return json.loads(head[8:start]), start


def test_it_is_listed_and_read_in_part_without_a_download(ckpt, weights):
    header, start = weights
    del header["__metadata__"]
    listing = ckpt.json("inspect", f"hf://{NAME}")
    shapes = {each["name"]: each["shape"] for each in listing["tensors"]}
    assert shapes == {name: each["shape"] for name, each in header.items()}
    assert listing["transfer"]["requests"] <= 16
    assert listing["transfer"]["bytes_read"] < listing["total_bytes"] / 100

    name = "transformer.ln_f.weight"
    begin, end = header[name]["data_offsets"]
    with open("raw", "wb") as raw:
        raw.write(fetch(start + begin, end - begin))
    ckpt("save", "a.safetensors", f"{name}=raw:f32:768", "--no-sync")
    for location in (f"hf://{NAME}@main/model.safetensors", WEIGHTS):
        ckpt("verify", location, "a.safetensors", "--include", name)
    assert "'no-such-branch'" in ckpt.error("inspect", f"hf://{NAME}@no-such-branch")
