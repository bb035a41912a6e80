"""Real overlays and bind mounts, and a preloaded library that answers as NFS and FUSE may."""

import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

LAYOUTS = {
    "file": "--to torch",
    "oneflow": "--to oneflow-dir",
    "shards": "--max-shard-size 20B",
    "pair": "--to paddle-static --optimizer b",
}
each_layout = pytest.mark.parametrize("flags", LAYOUTS.values(), ids=LAYOUTS)


@pytest.fixture(autouse=True)
def old_and_new(ckpt):
    ckpt("save", "old.pt", "a=zeros:f32:4", "b=zeros:f32:4", "gone=zeros:f32:4", "--no-sync")
    ckpt("save", "new.pt", "a=ones:f32:4", "b=ones:f32:4", "--no-sync")


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    """The environment in which the file system has an oddity of odd_file_system.c."""
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler")
    library = tmp_path_factory.mktemp("preload") / "odd.so"
    source = Path(__file__).with_name("odd_file_system.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return lambda oddity, **more: dict(os.environ, LD_PRELOAD=str(library), ODDITY=oddity, **more)


def mounted(mount):
    """The prefix of a command that runs after `mount`, which no other process sees."""
    prefix = ["unshare", "--mount", "sh", "-c", f'mount {mount} && exec "$@"', "sh"]
    if (
        shutil.which("unshare") is None
        or subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode != 0
    ):
        pytest.skip("this cannot be mounted here")
    return prefix


def leftovers():
    return list(Path().glob("**/.ckpt-*"))


@each_layout
@pytest.mark.parametrize("oddity", ["interrupts", "resends"])
def test_calls_that_fail_in_appearance_only_do_not_stop_a_save(ckpt, odd, oddity, flags):
    reports = ["--write-manifest", "manifest.json", "--verify"]
    ckpt("convert", "old.pt", "in/out", *flags.split(), *reports, env=odd(oddity))
    ckpt("convert", "new.pt", "in/out", *flags.split(), *reports, "--force", env=odd(oddity))
    for _ in range(2):
        checks = ["--manifest", "manifest.json", "--junit", "report.xml"]
        ckpt("verify", "new.pt", "in/out", *checks, env=odd(oddity))
    assert not leftovers()


@pytest.mark.parametrize("layout", ["shards", "pair"])
def test_no_failed_look_up_is_taken_for_a_missing_file(ckpt, odd, layout):
    flags = [*LAYOUTS[layout].split(), "--force", "--no-sync"]

    def with_each_failure(*command):
        for number in itertools.count(1):
            result = ckpt(*command, code=None, env=odd("bad look-up", FAILING=str(number)))
            if "injected" not in result.stderr:
                assert number > 5
                return
            assert result.returncode == 0 or "Input/output error" in result.stderr
            yield result.returncode

    def holds(source):
        return ckpt("verify", source, "out", code=None).returncode == 0

    ckpt("convert", "old.pt", "out", *flags)
    assert set(with_each_failure("verify", "old.pt", "out")) <= {0, 2}
    for code in with_each_failure("convert", "new.pt", "out", *flags):
        if code == 0 or not holds("old.pt"):
            assert holds("new.pt")
            ckpt("convert", "old.pt", "out", *flags)


def test_inode_numbers_need_not_last(ckpt, odd):
    ckpt("save", "many/", *(f"w{index}=random:f32:4" for index in range(80)), "--no-sync")
    few_files = ["prlimit", "--nofile=100"]
    ckpt("convert", "many", "many.pt", env=odd("new inodes"), prefix=few_files)
    ckpt("verify", "many", "many.pt")


def test_an_object_mount_gets_its_blocks_in_order(ckpt, odd):
    items = ["w=random:f32:3000000", "--threads", "4"]
    ckpt("save", "uploaded.safetensors", *items, env=odd("uploads"))
    ckpt("save", "plain.safetensors", *items, "--no-sync")
    assert Path("uploaded.safetensors").read_bytes() == Path("plain.safetensors").read_bytes()


@pytest.mark.parametrize("beside_other_file", [False, True])
@pytest.mark.parametrize("layout", ["oneflow", "shards"])
def test_a_folder_of_an_overlays_lower_layer_is_replaced(ckpt, layout, beside_other_file):
    flags = LAYOUTS[layout].split()
    ckpt("convert", "old.pt", "lower/out", *flags)
    if beside_other_file:
        Path("lower/out/config.json").write_text("{}")
    for folder in ("upper", "work", "merged"):
        os.mkdir(folder)
    layers = "lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=off"
    overlay = mounted(f"-t overlay overlay -o {layers} merged")
    result = ckpt("convert", "new.pt", "merged/out", *flags, "--force", "--json", prefix=overlay)
    moves_folders = layout == "oneflow" or not beside_other_file
    kinds = [warning["kind"] for warning in json.loads(result.stdout)["warnings"]]
    assert kinds == ["not-atomic"] * moves_folders
    ckpt("verify", "new.pt", "merged/out", prefix=overlay)
    assert not leftovers()


def test_a_mounted_folder_is_filled_from_inside(ckpt):
    ckpt("convert", "old.pt", "volume/")
    os.mkdir("out")
    ckpt("convert", "new.pt", "out/", "--force", prefix=mounted("--bind volume out"))
    ckpt("verify", "new.pt", "volume")


def test_a_mounted_folder_is_known_on_a_kernel_that_does_not_say_so(ckpt, odd):
    os.mkdir("out")
    twice = '"$0" convert old.pt out/ && "$0" convert new.pt out/ --force && "$0" verify new.pt out'
    command = [*mounted("-t tmpfs none out"), "sh", "-c", twice, ckpt.binary]
    subprocess.run(command, env=odd("old kernel"), check=True)


def test_a_mounted_file_is_refused_for_a_checkpoint_and_overwritten_for_a_report(ckpt):
    Path("host").touch()
    Path("out").touch()
    bound = mounted("--bind host out")
    for command in (
        ["convert", "new.pt", "out", "--to", "torch", "--force"],
        ["convert", "new.pt", "out", "--to", "torch", "--force", "--dry-run"],
        ["verify", "new.pt", "--write-manifest", "out"],
    ):
        assert "is a mount point" in ckpt(*command, code=2, prefix=bound).stderr
    assert Path("host").read_text() == ""
    ckpt("verify", "new.pt", "--junit", "out", prefix=bound)
    assert "<testsuites" in Path("host").read_text()
