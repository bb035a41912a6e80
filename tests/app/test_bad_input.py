"""Bad input gets a clear error, and nothing is lost."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest


def snapshot():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>Sign in</html>", "web page"),
        (b"\x80\x02cjoblib.numpy_pickle\nNDArrayWrapper\n)\x81.", "joblib 0.9"),
        (b"\x1f\x8b\x08\x00", "gzip"),
        (b"Some notes.", "not a checkpoint in any known format"),
        (None, "No such file"),
    ],
)
def test_an_impostor_is_named_and_the_old_output_stays(ckpt, content, cause):
    ckpt("save", "out.pt", "w=ones:f32:2")
    if content is not None:
        Path("model.pdparams").write_bytes(content)
    before = snapshot()
    message = ckpt.error("convert", "model.pdparams", "out.pt", "--force")
    assert "model.pdparams" in message
    assert cause in message
    assert snapshot() == before


def test_half_a_file_is_truncated_at_an_offset(ckpt):
    ckpt("save", "a.pdparams", "w=ones:f32:1000")
    os.truncate("a.pdparams", 2000)
    assert "truncated" in ckpt.error("inspect", "a.pdparams")
    [finding] = ckpt.json("verify", "a.pdparams", code=1)["findings"]
    assert finding["kind"] == "damaged"
    assert "byte 2000" in finding["message"]


def test_an_out_of_the_wrong_size_names_the_tensor(ckpt):
    ckpt("save", "a/", "w=ones:f32:4")
    os.truncate("a/w/out", 15)
    assert "15 bytes" in ckpt.error("convert", "a", "b.pt")
    assert ckpt.json("verify", "a", code=1)["findings"][0]["name"] == "w"


def test_a_folder_without_its_marker_is_unfinished(ckpt):
    ckpt("save", "a/", "w=ones:f32:4")
    os.remove("a/snapshot_done")
    Path("a/notes.txt").write_text("mine")
    warnings = ckpt.json("inspect", "a")["warnings"]
    assert [each["kind"] for each in warnings] == ["stray-file", "unfinished"]
    assert ckpt.json("verify", "a", code=1)["findings"][0]["kind"] == "unfinished"
    assert "--allow-unfinished" in ckpt.error("convert", "a", "b.pt")
    ckpt("convert", "a", "b.pt", "--allow-unfinished")
    ckpt("verify", "a", "b.pt", "--allow-unfinished")


def test_variables_without_meta_need_a_spec(ckpt):
    ckpt("save", "a/", "w=random:f32:2x3")
    spec = ckpt("inspect", "a", "--json").stdout
    shutil.copytree("a", "bare")
    os.remove("bare/w/meta")
    assert ckpt.json("inspect", "bare")["tensors"][0]["bytes"] == 24
    assert "--spec" in ckpt.error("convert", "bare", "b.pt")
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        Path("spec.json").write_text(spec, encoding, newline="\r\n")
        ckpt("convert", "bare", "b.pt", "--spec", "spec.json", "--force")
        ckpt("verify", "a", "b.pt")
    wrong_size = json.dumps({"tensors": [{"name": "w", "dtype": "f32", "shape": [5]}]})
    for text, cause in [("{", "line 1"), ("{}", "missing"), (wrong_size, "does not fit")]:
        Path("spec.json").write_text(text)
        message = ckpt.error("convert", "bare", "c.pt", "--spec", "spec.json")
        assert message.startswith("usage")
        assert cause in message


@pytest.mark.parametrize("name", ["oneflow-dir", "oneflow-external", "safetensors"])
def test_force_replaces_a_checkpoint_and_nothing_else(ckpt, name):
    shards = ["--max-shard-size", 4] if name == "safetensors" else []
    ckpt("save", "out/", "--to", name, "a=ones:f32:1", "b=ones:f32:1", "c=ones:f32:1", *shards)
    ckpt("save", "fresh/", "--to", name, "z=ones:f32:2")
    Path("out/notes.txt").write_text("mine")
    assert "--force" in ckpt.error("convert", "fresh", "out/", "--to", name)
    ckpt("convert", "fresh", "out/", "--to", name, "--force")
    assert sorted(os.listdir("out")) == sorted([*os.listdir("fresh"), "notes.txt"])
    ckpt("verify", "fresh", "out")


def test_what_is_not_a_checkpoint_is_never_replaced(ckpt):
    ckpt("save", "old/", "w=ones:f32:1")
    for path in ("old/w/notes.txt", "project/build/out", "folder.pt/file", "plain"):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text("mine")
    os.mkfifo("pipe.pt")
    before = snapshot()
    for target in ("old/", "project/", "folder.pt", "plain/", "pipe.pt"):
        assert ckpt.error("save", target, "w=ones:f32:2", "--force").startswith("usage")
    assert ckpt.error("verify", "old", "--write-manifest", "plain").startswith("usage")
    assert ckpt.error("verify", "old", "--junit", "plain").startswith("usage")
    assert snapshot() == before


def test_force_spares_checkpoints_of_another_family(ckpt):
    ckpt("save", "variables/", "w=ones:f32:1")
    ckpt("save", "variables/", "--to", "safetensors", "v=ones:f32:1")
    assert sorted(os.listdir("variables")) == ["model.safetensors", "snapshot_done", "w"]
    ckpt("save", "hub/pytorch_model.bin", "w=ones:f32:1")
    assert "not even --force" in ckpt.error("convert", "hub/pytorch_model.bin", "hub/", "--force")


def test_a_stale_tensor_folder_gets_a_warning(ckpt):
    ckpt("save", "a/", "--to", "oneflow-external", "w=ones:f32:1")
    shutil.copytree("a/tensor_0", "a/tensor_9")
    assert [each["name"] for each in ckpt.json("verify", "a")["warnings"]] == ["tensor_9"]


def test_a_checkpoint_converts_onto_itself_and_through_a_link(ckpt):
    ckpt("save", "real.pt", "w=random:f32:1000")
    shutil.copy("real.pt", "copy.pt")
    os.symlink("real.pt", "link.pt")
    ckpt("convert", "link.pt", "link.pt", "--force", "--cast", "f16")
    assert os.path.islink("link.pt")
    ckpt("verify", "copy.pt", "real.pt", "--cast", "f16")


def test_an_empty_folder_needs_no_force_and_keeps_its_mode(ckpt):
    os.mkdir("private", 0o700)
    ckpt("save", "private/", "w=ones:f32:1")
    assert os.stat("private").st_mode & 0o777 == 0o700
    os.mkdir("here")
    ckpt("convert", "../private", "./", cwd="here")
    ckpt("verify", "private", "here")


def test_a_failed_write_leaves_nothing(ckpt):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    result = ckpt("save", "new/a.pt", "w=ones:f32:1000", code=2, preexec_fn=limit)
    assert "File too large" in result.stderr
    assert os.listdir() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_the_old_checkpoint(ckpt, number):
    ckpt("save", "a.pt", "w=ones:f32:1")
    before = snapshot()
    command = [ckpt.binary, "save", "a.pt", "w=random:f32:1000000000", "--force"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(Path().glob(".ckpt-*/new/a.pt")):
            time.sleep(0.001)
        process.send_signal(number)
    assert process.returncode == -number
    if number == signal.SIGKILL:
        # What a killed save leaves goes with the next one.
        ckpt("save", "b.pt", "w=ones:f32:1")
        os.remove("b.pt")
    assert snapshot() == before


def test_many_variables_need_few_descriptors(ckpt):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    ckpt("save", "a/", *(f"w{i}=random:f32:4" for i in range(1000)), preexec_fn=limit)
    ckpt("convert", "a", "b/", "--verify", "--threads", 32, preexec_fn=limit)


def test_a_folder_names_the_checkpoints_that_lie_just_below_it(ckpt, fixtures):
    shutil.copytree(fixtures / "fsdp2/rows", "global_step_10/actor")
    assert "name one of those in it: 'actor'" in ckpt.error("inspect", "global_step_10")
