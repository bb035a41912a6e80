"""Within one store, the parts that are unchanged are copied by the server."""

from pathlib import Path

import pytest

from .s3_support import weights
from .servers import Response, first, s3_error

PART = 8 << 20
SIZE = 3 * PART + (2 << 20)
RENAME = ["--add-prefix", "model."]


def is_copy(request):
    return "x-amz-copy-source" in request.headers


@pytest.fixture
def source(ckpt, s3):
    """Its URL. What a local conversion makes of it is in local.safetensors."""
    Path("in.safetensors").write_bytes(weights(SIZE))
    ckpt("convert", "in.safetensors", "local.safetensors", *RENAME, "--no-sync")
    return s3.upload("in.safetensors")


def convert(ckpt, source, bucket, *flags):
    report = ckpt.json("convert", source, bucket.url("out.safetensors"), *RENAME, *flags)
    expected = Path("local.safetensors").read_bytes()
    assert bucket.get("out.safetensors") == expected
    assert bucket.open_uploads() == []
    assert report["transfer"]["bytes_written"] - (len(expected) - report["shared_bytes"]) < 10_000
    return report


def test_only_the_part_with_the_header_passes_through(ckpt, s3, minio, source):
    for bucket in (s3, minio.new_bucket()):
        report = convert(ckpt, source, bucket)
        assert report["shared_bytes"] == report["files"][0]["bytes"] - PART
        assert report["transfer"]["bytes_read"] < PART + (1 << 20)
    assert convert(ckpt, source, s3, "--force", "--verify")["shared_bytes"] > 2 * PART


def test_a_file_is_renamed_in_place(ckpt, s3, source):
    assert ckpt.json("convert", source, source, *RENAME, "--force")["shared_bytes"] > 2 * PART
    assert s3.get("in.safetensors") == Path("local.safetensors").read_bytes()


def test_no_clone_and_run_folders_ask_for_no_copy(ckpt, s3, proxy, source):
    assert convert(ckpt, source, s3, "--no-clone")["shared_bytes"] == 0
    saved = ckpt.json("save", "--run", s3.url("run"), "--id", 1, "--to", "safetensors", source)
    assert saved["shared_bytes"] == 0
    sources = [each.headers["x-amz-copy-source"] for each in filter(is_copy, proxy.requests)]
    assert not [each for each in sources if each.endswith("in.safetensors")]


@pytest.mark.parametrize(
    "answer",
    [
        s3_error(501, "NotImplemented"),
        s3_error(403, "AccessDenied"),
        Response(200, b"", {"ETag": '"1"'}),
    ],
    ids=["unknown", "denied", "taken for an empty part"],
)
def test_a_store_that_does_not_copy_gets_uploads(ckpt, s3, proxy, source, answer, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    proxy.hook = lambda request: answer if is_copy(request) else None
    assert convert(ckpt, source, s3)["shared_bytes"] == 0


@pytest.mark.parametrize("is_pinned", [True, False], ids=["pinned", "a store without pins"])
def test_a_source_that_is_replaced_meanwhile_is_not_mixed_in(ckpt, s3, proxy, source, is_pinned):
    def replace(request):
        s3.put("in.safetensors", weights(SIZE, seed=1))
        return (
            None if is_pinned else Response(200, b"<CopyPartResult><ETag>1</ETag></CopyPartResult>")
        )

    # The last part, with one worker: nothing else is read or copied afterwards.
    proxy.hook = first(1, replace, lambda each: is_copy(each) and each.query["partNumber"] == "4")
    assert "changed" in ckpt.error("convert", source, s3.url("out.safetensors"), "--threads", 1)
    assert (s3.listed(), s3.open_uploads()) == (["in.safetensors"], [])


def test_the_crc_of_what_the_server_copies_is_checked(ckpt, s3, source):
    ckpt("save", "in.pt", "first=random:f32:300000", "in.safetensors", "--no-sync")
    ckpt("convert", "in.pt", "local.pt", *RENAME, "--no-sync")
    url = s3.upload("in.pt")
    assert ckpt.json("convert", url, s3.url("out.pt"), *RENAME)["shared_bytes"] == 2 * PART
    assert s3.get("out.pt") == Path("local.pt").read_bytes()
    damaged = bytearray(Path("in.pt").read_bytes())
    damaged[2 * PART + 100] ^= 1
    s3.put("in.pt", bytes(damaged))
    for output in ("bad.pt", "bad.safetensors"):
        assert "checksum mismatch" in ckpt.error("convert", url, s3.url(output))
    assert s3.listed("bad") == []


def test_members_that_were_lined_up_are_listed_without_a_request_for_each(ckpt, s3):
    ckpt("save", "in/", *(f"w{i}=random:u8:{(1 << 20) + i}" for i in range(20)), "--no-sync")
    ckpt("convert", "in/", "lined-up.pt", "--no-sync")
    url = s3.upload("lined-up.pt")
    assert ckpt.json("inspect", url)["transfer"]["requests"] <= 4
    ckpt("verify", "in/", url)
