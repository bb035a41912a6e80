"""What a path may name, and what writing there does to the things around it."""

import hashlib
import json
import os
import resource
import struct
from pathlib import Path

import pytest

ITEMS = ["a=ones:f32:4", "b=ones:f32:4", "c=ones:f32:4"]
URL = "gs://bucket/thing"


@pytest.fixture(autouse=True)
def source(ckpt):
    ckpt("save", "a.pt", *ITEMS, "--no-sync")


def tree(path):
    return [Path(path), *Path(path).glob("**/*")]


def warnings_of(document, kind):
    return [each for each in document["warnings"] if each["kind"] == kind]


@pytest.mark.parametrize(
    "command",
    [
        f"inspect {URL}",
        f"convert {URL} b.pt",
        f"convert a.pt {URL}.pt",
        f"convert a.pt {URL}/ --dry-run",
        "convert a.pt gs:/bucket/as-pathlib-leaves-it.pt",
        "convert a.pt cache::Other+1://bucket/b.pt",
        f"convert a.pt b.pt --write-manifest {URL}",
        f"convert a.pt b.pt --like {URL}",
        f"convert a.pt b.pt --spec {URL}",
        f"convert a.pt b --to paddle-static --program {URL}",
        f"convert a.pt {URL}-{{rank}}.pt --ranks 2",
        f"save b.pt w={URL}:f32:4",
        f"save b.pt w={URL}.npy",
        f"save b.pt {URL}/step=3/a.pt",
        f"save b.pt --set v=@{URL}",
        f"verify a.pt {URL}",
        f"verify a.pt --manifest {URL}",
        f"verify a.pt --write-manifest {URL}",
        f"verify a.pt --junit {URL}",
    ],
)
def test_an_unknown_scheme_is_refused_wherever_a_path_goes(ckpt, command):
    error = ckpt.error(*command.split())
    assert error.startswith("usage")
    assert "this is a URL" in error
    assert os.listdir() == ["a.pt"]


def test_file_urls_and_folders_named_like_a_scheme_are_local(ckpt):
    target, manifest = (Path(name).absolute().as_uri() for name in ("new one/b.pt", "m.json"))
    ckpt("convert", "a.pt", target, "--write-manifest", manifest)
    ckpt("verify", "new one/b.pt", target, "--manifest", manifest)
    assert "three slashes" in ckpt.error("inspect", "file://a.pt")
    ckpt("convert", "a.pt", "./gs://bucket/b/")
    ckpt("verify", "a.pt", "gs:/bucket/b")
    assert "this is a URL" in ckpt.error("inspect", "gs://bucket/b")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("--to torch", "--to torch"),
        ("--to oneflow-dir --exclude c", "--to oneflow-dir"),
        ("--max-shard-size 20B", "--max-shard-size 40B"),
        ("--max-shard-size 1GB", "--max-shard-size 20B"),
        ("--to paddle-static --optimizer b", "--to paddle-static --optimizer c"),
    ],
)
def test_what_is_replaced_keeps_its_mode_owner_and_group(ckpt, before, after):
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    flags = ["--write-manifest", "in/manifest.json", "--force"]
    ckpt("convert", "a.pt", "in/out", *before.split(), *flags)
    ckpt("verify", "a.pt", "--junit", "in/report.xml")
    for path in tree("in"):
        os.chown(path, *owner)
        path.chmod(0o2750 if path.is_dir() else 0o640)
    ckpt("convert", "a.pt", "in/out", *after.split(), *flags)
    ckpt("verify", "a.pt", "in/out", "--junit", "in/report.xml")
    for path in tree("in"):
        status = path.stat()
        assert status.st_mode & 0o7777 == (0o2750 if path.is_dir() else 0o640), path
        assert (status.st_uid, status.st_gid) == owner, path


def test_a_replaced_file_keeps_its_acl(ckpt):
    anyone = 0xFFFFFFFF
    entries = [(1, 6, anyone), (2, 4, 1234), (4, 0, anyone), (16, 4, anyone), (32, 0, anyone)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr("a.pt", "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    ckpt("save", "a.pt", "w=zeros:f32:4", "--force")
    assert os.getxattr("a.pt", "system.posix_acl_access") == acl


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can own files as another user")
def test_an_owner_that_cannot_be_kept_does_not_stop_the_save(ckpt):
    os.chown("a.pt", 1234, 5678)
    os.chmod("a.pt", 0o660)
    ckpt("save", "a.pt", *ITEMS, "--force", prefix=["setpriv", "--bounding-set=-chown"])
    assert (os.stat("a.pt").st_uid, os.stat("a.pt").st_mode & 0o777) == (0, 0o660)


def test_a_blob_of_a_hub_cache_keeps_its_contents(ckpt):
    data = Path("a.pt").read_bytes()
    blob = Path("models--a--b/blobs", hashlib.sha256(data).hexdigest())
    link = Path("models--a--b/snapshots/0123/weights.pt")
    for path in (blob, link):
        path.parent.mkdir(parents=True)
    blob.write_bytes(data)
    link.symlink_to(Path("../../blobs", blob.name))
    Path("latest.pt").symlink_to(link)
    new = ["w=zeros:f32:2", "--to", "torch", "--force"]
    assert "blob of a Hub cache" in ckpt.error("save", blob, *new)
    assert warnings_of(ckpt.json("save", "latest.pt", *new), "cache-link")
    assert blob.read_bytes() == data
    assert list(ckpt.tensors(link)) == ["w"]
    assert Path("latest.pt").is_symlink()


@pytest.mark.parametrize("manifest", ["out/m.json", "out/checks/m.json", "./out/../out/m.json"])
@pytest.mark.parametrize("flags", ["--to oneflow-dir", "--max-shard-size 20B"])
def test_a_manifest_may_lie_in_the_output_folder(ckpt, flags, manifest):
    for more in (["--exclude", "c"], ["--force"]):
        ckpt("convert", "a.pt", "out", *flags.split(), "--write-manifest", manifest, *more)
        ckpt("verify", "out", "--manifest", manifest)
    ckpt("verify", "a.pt", "out")


@pytest.mark.parametrize(
    "command",
    [
        "b.pt --write-manifest ./b.pt",
        "out/ --write-manifest out",
        "out/ --write-manifest out/a/m.json",
        "out --max-shard-size 20B --write-manifest out/model.safetensors.index.json",
        "out --to paddle-static --optimizer b --write-manifest out.pdopt --dry-run",
    ],
)
def test_a_manifest_cannot_take_the_place_of_the_outputs_own_files(ckpt, command):
    assert "cannot both go there" in ckpt.error("convert", "a.pt", *command.split())
    assert os.listdir() == ["a.pt"]


def test_a_manifest_does_not_replace_a_checkpoint_that_mentions_one(ckpt):
    ckpt("convert", "a.pt", "b.safetensors", "--metadata", "ckpt_manifest=1")
    assert "not a manifest" in ckpt.error("verify", "a.pt", "--write-manifest", "b.safetensors")


@pytest.mark.parametrize(
    ("text", "is_report"),
    [
        ("", True),
        ('\ufeff<?xml version="1.0"?>\n<!-- a > b -->\n<testsuite name="x"/>', True),
        ('<?xml version="1.0"?>\n<project><testsuites/></project>', False),
        ("<testimony/>", False),
        ("notes on <testsuites>", False),
    ],
)
def test_junit_replaces_only_a_report(ckpt, text, is_report):
    Path("r.xml").write_text(text, encoding="utf-8")
    ckpt("verify", "a.pt", "--junit", "r.xml", code=0 if is_report else 2)
    assert (Path("r.xml").read_text(encoding="utf-8") != text) == is_report


def test_a_report_that_cannot_be_finished_leaves_the_earlier_one(ckpt):
    Path("r.xml").write_text("<testsuites/>")

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    result = ckpt("verify", "a.pt", "--junit", "r.xml", code=2, preexec_fn=small_files)
    assert "File too large" in result.stderr
    assert Path("r.xml").read_text() == "<testsuites/>"
    assert sorted(os.listdir()) == ["a.pt", "r.xml"]


def test_a_report_can_go_to_a_pipe(ckpt):
    assert ckpt("verify", "a.pt", "-q", "--junit", "/dev/stdout").stdout.endswith("</testsuites>\n")


@pytest.mark.parametrize(
    ("before", "after"),
    [("--max-shard-size 20B", "--max-shard-size 1GB"), ("", "--include a")],
)
def test_a_dry_run_lists_just_what_the_save_then_removes(ckpt, before, after):
    ckpt("convert", "a.pt", "out/", *before.split())
    command = ["convert", "a.pt", "out/", *after.split(), "--force"]
    old = set(Path("out").iterdir())
    lines = ckpt(*command, "--dry-run").stdout.splitlines()
    planned = ckpt.json(*command, "--dry-run")["removed"]
    assert ckpt.json(*command)["removed"] == planned != []
    assert set(map(Path, planned)) == old - set(Path("out").iterdir())
    assert [line for line in lines if "remove" in line] == [f"would remove {p}" for p in planned]


SHARDS = "/ --max-shard-size 20B"
TRANSFORMERS = {"transformers_version": "5.0"}


@pytest.mark.parametrize(
    ("old", "config", "target", "loader"),
    [
        ("model.safetensors", {}, f"{SHARDS} --to torch", "transformers"),
        ("model.safetensors.index.json", TRANSFORMERS, "/pytorch_model.bin", "transformers"),
        ("model.fp16.safetensors", {}, "/pytorch_model.fp16.bin", "transformers"),
        ("w.safetensors", {"transformers_weights": "w.safetensors"}, SHARDS, "transformers"),
        ("model.safetensors.index.json", {}, "/model.safetensors", "PaddleNLP"),
        ("model_state.pdparams.index.json", {}, "/model_state.pdparams", "PaddleNLP"),
        ("model.safetensors", TRANSFORMERS, f"{SHARDS} --to paddle", "PaddleNLP"),
        ("diffusion_pytorch_model.bin", {}, SHARDS, "diffusers"),
        (
            "diffusion_pytorch_model.safetensors.index.json",
            {},
            "/diffusion_pytorch_model.safetensors",
            "diffusers",
        ),
        ("adapter_model.safetensors", {}, "/adapter_model.bin", "PEFT"),
        ("snapshot_done", {}, SHARDS, "ckpt"),
        ("model.safetensors", {}, SHARDS, None),
        ("model.safetensors", {}, "/backup.pt", None),
        ("model.fp16.safetensors", {}, "/pytorch_model.bin", None),
        ("pytorch_model.bin", {}, "/model.safetensors", None),
        ("pytorch_model.bin", {}, "/model_state.pdparams", None),
        ("model.safetensors.index.json", TRANSFORMERS, "/model.safetensors", None),
    ],
)
def test_old_weights_that_a_loader_would_prefer_are_named(ckpt, old, config, target, loader):
    os.mkdir("out")
    Path("out", old).write_text("old")
    Path("out/config.json").write_text(json.dumps(config))
    document = ckpt.json("convert", "a.pt", *f"out{target}".split(), "--force", "--dry-run")
    told = [(each["name"], loader in each["message"]) for each in warnings_of(document, "shadowed")]
    assert told == ([(f"out/{old}", True)] if loader else [])


def test_a_name_that_promises_another_format_is_pointed_out(ckpt):
    assert "keras can be read but not written" in ckpt.error("save", "w.h5", "w=ones:f32:2")
    [warning] = ckpt.json("save", "w.gguf", "w=ones:f32:2", "--max-shard-size", "1MB")["warnings"]
    assert "suggests gguf, but --max-shard-size writes a folder of safe" in warning["message"]
