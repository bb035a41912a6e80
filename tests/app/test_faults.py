"""Real processes that are killed or get in each other's way, and awkward targets."""

import os
import random
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from conftest import BINARY

KILLS = 40
NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can own files as another user")


def model(seed):
    return [*(f"w{index}=random:f32:300000" for index in range(6)), "--seed", str(seed)]


def seen_by_others(path):
    """The bytes that a program finds which knows nothing of hidden files."""
    if Path(path).is_file():
        return Path(path).read_bytes()
    return {each.name: seen_by_others(each) for each in Path(path).glob("[!.]*")}


def leftovers():
    return [*Path().glob("**/.ckpt-tmp-*"), *Path().glob("**/.ckpt-journal")]


def kill_at_random_moments(command_for, check):
    """Alternates between two checkpoints, until enough saves have died on their way."""
    moments = random.Random(0)
    start = time.perf_counter()
    subprocess.run([BINARY, *command_for(0)], check=True, capture_output=True)
    longest = time.perf_counter() - start
    kills = 0
    for turn in range(1, 50 * KILLS):
        with subprocess.Popen([BINARY, *command_for(turn)], stdout=subprocess.DEVNULL) as saver:
            time.sleep(moments.uniform(0, 1.2 * longest))
            saver.kill()
        assert saver.returncode in (0, -9)
        # One that died before it wrote anything proves little.
        kills += saver.returncode == -9 and bool(leftovers())
        assert saver.returncode == -9 or not leftovers()
        check()
        if kills == KILLS:
            break
    assert kills == KILLS
    subprocess.run([BINARY, *command_for(0)], check=True, capture_output=True)
    assert not leftovers()


@pytest.mark.parametrize(
    ("flags", "one_rename"),
    [
        ("--to torch", True),
        ("--to oneflow-dir", True),
        ("--max-shard-size 3MB", True),
        ("--max-shard-size 3MB", False),
        ("--to paddle-static --optimizer w5", False),
    ],
)
def test_a_killed_save_leaves_the_old_checkpoint_or_the_new(ckpt, flags, one_rename):
    for seed in range(2):
        ckpt(
            "save", f"whole{seed}", *model(seed), *flags.split(), "--write-manifest", f"{seed}.json"
        )
    if "shard" in flags and not one_rename:
        Path("target").mkdir()
        Path("target/config.json").write_text("mine")
    wholes = [seen_by_others(f"whole{seed}") for seed in range(2)]

    def check():
        ckpt("verify", "target", "--write-manifest", "found.json")
        assert Path("found.json").read_text() in {
            Path(f"{seed}.json").read_text() for seed in (0, 1)
        }
        assert not one_rename or seen_by_others("target") in wholes

    kill_at_random_moments(
        lambda turn: ["save", "target", *model(turn % 2), *flags.split(), "-fq"], check
    )
    assert "shard" not in flags or one_rename or Path("target/config.json").read_text() == "mine"


def test_a_killed_save_leaves_a_run_to_resume_from(ckpt):
    for seed in range(2):
        ckpt("save", f"whole{seed}.pt", *model(seed))

    def command_for(turn):
        return [
            "save",
            "--run",
            "run",
            "--id",
            str(turn),
            *model(turn % 2),
            "--keep-last",
            "2",
            "-f",
        ]

    def check():
        latest = ckpt.json("run", "latest", "run", "--verify")
        assert latest["warnings"] == []
        seed = int(latest["checkpoint"]["id"]) % 2
        assert seen_by_others(latest["path"]) == seen_by_others(f"whole{seed}.pt")

    kill_at_random_moments(command_for, check)
    assert len(seen_by_others("run")) == 2


@pytest.mark.parametrize(
    "flags",
    ["--to torch", "--to oneflow-dir", "--to paddle-static --optimizer w5", "--max-shard-size 3MB"],
)
def test_writers_that_race_leave_one_of_their_checkpoints(ckpt, flags):
    for seed in range(3):
        ckpt("save", f"whole{seed}.pt", *model(seed))
    for _ in range(5):
        commands = [
            [BINARY, "save", "target", *model(seed), *flags.split(), "-fq"] for seed in range(3)
        ]
        assert [saver.wait() for saver in [subprocess.Popen(each) for each in commands]] == [0] * 3
        verdicts = [
            subprocess.run(
                [BINARY, "verify", f"whole{seed}.pt", "target"], capture_output=True, check=False
            ).returncode
            for seed in range(3)
        ]
        assert sorted(verdicts) == [0, 1, 1]
        assert not leftovers()


def test_a_source_and_a_target_inside_each_other_lose_nothing(ckpt):
    ckpt("save", "whole.pt", *model(0))
    ckpt("convert", "whole.pt", "folder/")
    ckpt("convert", "folder", "folder/inner.pt")
    ckpt("convert", "folder", "folder/nested/")
    ckpt("convert", "folder/inner.pt", "folder/", "--force")
    ckpt("convert", "folder/nested", "folder/", "--force")
    ckpt("convert", "folder", "folder/", "--force", "--verify")
    for path in ("folder", "folder/inner.pt", "folder/nested"):
        ckpt("verify", "whole.pt", path)
    ckpt("convert", "whole.pt", "shards", "--max-shard-size", "3MB")
    ckpt("convert", "shards", "shards", "--max-shard-size", "2MB", "--force")
    ckpt("verify", "whole.pt", "shards")


def test_a_target_that_is_a_device_a_pipe_or_a_loop_of_links_is_refused(ckpt):
    os.mkfifo("pipe")
    os.symlink("loop", "loop")
    os.symlink("pipe", "link")
    for target, cause in {
        "/dev/null": "device",
        "pipe": "pipe",
        "link": "pipe",
        "loop": "links",
    }.items():
        assert cause in ckpt.error("save", target, "w=ones:f32:2", "--to", "torch", "--force")
    assert sorted(os.listdir()) == ["link", "loop", "pipe"]
    assert Path("pipe").is_fifo()


def test_a_link_to_a_folder_or_to_nothing_yet_stays_a_link(ckpt):
    os.symlink("elsewhere/real", "link")
    for seed in range(2):
        ckpt("save", "link/", *model(seed), "--force")
        ckpt("verify", "link", "elsewhere/real")
    assert Path("link").is_symlink()


def test_a_read_only_folder_is_named_and_can_still_be_read(ckpt):
    # Root has to give up its right to ignore modes.
    powerless = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    ckpt("save", "locked/a.pt", "w=ones:f32:2")
    os.chmod("locked", 0o555)
    for target in ("locked/a.pt", "locked/new/deeper/"):
        result = ckpt("save", target, "w=zeros:f32:2", "--force", code=2, prefix=powerless)
        assert "Permission denied" in result.stderr
    ckpt("verify", "locked/a.pt", "--nonzero", "w", prefix=powerless)
    os.chmod("locked", 0o755)
    assert os.listdir("locked") == ["a.pt"]


def test_a_closed_pipe_or_a_full_device_is_an_error_and_no_manifest_is_left(ckpt):
    command = [BINARY, "save", "-", "--to", "torch", *model(0), "--write-manifest", "m.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as saver:
        saver.stdout.read(100)
        saver.stdout.close()
        assert b"Broken pipe" in saver.stderr.read()
    assert saver.returncode == 2
    for line in (command, [BINARY, "formats"]):
        with open("/dev/full", "w") as full:
            result = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, check=False)
        assert (result.returncode, b"No space left" in result.stderr) == (2, True)
    assert os.listdir() == []


def test_a_source_that_shrinks_while_it_is_read_is_an_error(ckpt):
    ckpt("save", "a.safetensors", "w=random:f32:20000000")
    command = [BINARY, "convert", "a.safetensors", "-", "--to", "torch"]
    # The pipe holds the reader back until the source has been cut.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as converter:
        converter.stdout.read(100)
        os.truncate("a.safetensors", 1000)
        assert b"a.safetensors: the file shrank" in converter.communicate()[1]
    assert converter.returncode == 2


@as_root
def test_a_strangers_journal_in_a_shared_folder_is_not_obeyed(ckpt):
    os.chmod(".", 0o1777)
    ckpt("save", "mine.pt", "w=ones:f32:2")
    ckpt("save", "theirs.pt", "other=ones:f32:2")
    Path(".ckpt-tmp-0/new").mkdir(parents=True)
    shutil.move("theirs.pt", ".ckpt-tmp-0/new/mine.pt")
    Path(".ckpt-journal").write_text("ckpt-journal 1\0.ckpt-tmp-0\0+mine.pt\0end\0")
    assert list(ckpt.tensors("mine.pt")) == ["other"]
    for name in (".ckpt-journal", ".ckpt-tmp-0"):
        os.chown(name, NOBODY, NOBODY)
    ckpt("save", "next.pt", "w=ones:f32:2")
    assert list(ckpt.tensors("mine.pt")) == ["w"]
    pair = ["--to", "paddle-static", "--optimizer", "b", "a=ones:f32:2", "b=ones:f32:2"]
    assert "another user's journal" in ckpt.error("save", "pair", *pair)
