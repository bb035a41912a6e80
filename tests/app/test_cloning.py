"""Unchanged data is cloned, on real XFS and Btrfs images."""

import json
import os
import random
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from plain_files import write_safetensors
from test_mpi import has_mpi, mpirun

MIB = 1 << 20
# Odd sizes, so that no tensor but the first begins at a block.
SIZES = {"a": 5 * MIB + 40, "bias": 24, "b": 9 * MIB + 8, "c": 3 * MIB + 1000}
TOTAL = sum(SIZES.values())
RENAME = ["--add-prefix", "a.longer.name."]


@pytest.fixture(scope="module", params=["xfs", "btrfs"])
def mount_point(request, tmp_path_factory):
    mkfs = shutil.which(f"mkfs.{request.param}", path=f"{os.environ['PATH']}:/usr/sbin")
    if mkfs is None:
        pytest.skip(f"there is no mkfs.{request.param}")
    folder = tmp_path_factory.mktemp(request.param)
    image = folder.with_suffix(".img")
    with image.open("wb") as file:
        file.truncate(512 * MIB)
    subprocess.run([mkfs, "-q", image], check=True, capture_output=True)
    mount = subprocess.run(["mount", "-o", "loop", image, folder], capture_output=True, check=False)
    if mount.returncode == 0:
        yield folder
        subprocess.run(["umount", "--lazy", folder], check=True)
    image.unlink()
    if mount.returncode != 0:
        pytest.skip(f"an image of {request.param} cannot be mounted here")


def write_source(path="in.safetensors"):
    numbers = random.Random(0)
    tensors = {name: ("F32", [size // 4], numbers.randbytes(size)) for name, size in SIZES.items()}
    write_safetensors("unpadded.safetensors", tensors)
    # The reference writer pads its header to a multiple of 8.
    data = Path("unpadded.safetensors").read_bytes()
    header = data[8:-TOTAL] + b" " * (-(len(data) - TOTAL) % 8)
    Path(path).write_bytes(len(header).to_bytes(8, "little") + header + data[-TOTAL:])
    Path("unpadded.safetensors").unlink()


@pytest.fixture
def cloning(ckpt, mount_point, monkeypatch):
    """Works in an empty folder of the image, but for in.safetensors."""
    folder = mount_point / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    write_source()
    yield ckpt
    shutil.rmtree(folder)


def contents(path):
    path = Path(path)
    files = [each for each in (path, *path.rglob("*")) if each.is_file()]
    return {str(each.relative_to(path)): each.read_bytes() for each in files}


def free_space():
    os.sync()
    return shutil.disk_usage(".").free


def shared_by(ckpt, source, name, *flags):
    """The bytes that a conversion shares. Its output must be what --no-clone writes."""
    report = ckpt.json("convert", source, f"cloned/{name}", *flags)
    written = ckpt.json("convert", source, f"written/{name}", *flags, "--no-clone")
    assert written["shared_bytes"] == 0
    assert contents(f"cloned/{name}") == contents(f"written/{name}")
    return report["shared_bytes"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("out.safetensors", RENAME),
        ("out.safetensors", [*RENAME, "--no-sync", "--threads", "7"]),
        ("out.safetensors", ["--metadata", "note=" + "x" * 5000, "--verify"]),
        ("shards", ["--max-shard-size", "6MiB"]),
    ],
)
def test_safetensors_shares_all_but_the_edges_of_its_files(cloning, name, flags):
    assert TOTAL - 6 * 4096 <= shared_by(cloning, "in.safetensors", name, *flags) <= TOTAL


def test_what_is_reported_as_shared_takes_no_space(cloning):
    before = free_space()
    result = cloning("convert", "in.safetensors", "out.safetensors", *RENAME)
    assert "17.0 MiB cloned from the source" in result.stdout
    assert before - free_space() < TOTAL * 0.02
    cloning("convert", "in.safetensors", "anew.safetensors", *RENAME, "--no-clone")
    assert before - free_space() > TOTAL


@pytest.mark.parametrize(
    ("first", "second"), [("in.pt", "out.pt"), ("in/", "out/"), ("in/", "out.pt")]
)
def test_each_large_tensor_is_shared_by_zips_and_folders(cloning, first, second):
    cloning("convert", "in.safetensors", first, "--no-clone")
    assert shared_by(cloning, first, second, *RENAME) >= TOTAL - 7 * 4096
    cloning("verify", "in.safetensors", f"cloned/{second}", *RENAME)
    if second == "out.pt":
        assert zipfile.ZipFile("cloned/out.pt").testzip() is None


def test_a_changed_tensor_is_written_between_shared_ones(cloning):
    view = ["--cast", "b=i32", "--allow-overflow"]
    shared = shared_by(cloning, "in.safetensors", "out.safetensors", *view)
    assert 0 <= TOTAL - SIZES["b"] - shared <= 4 * 4096


def test_damage_in_shared_data_is_still_found(cloning):
    cloning("convert", "in.safetensors", "in.pt", "--no-clone")
    with open("in.pt", "r+b") as file:
        file.seek(10 * MIB)
        file.write(b"damage")
    for output in ("out.pt", "out.safetensors"):
        assert "checksum mismatch" in cloning.error("convert", "in.pt", output)
    assert sorted(os.listdir()) == ["in.pt", "in.safetensors"]


def test_the_output_outlives_its_source(cloning):
    cloning("convert", "in.safetensors", "out.safetensors", *RENAME, "--write-manifest", "m.json")
    with open("in.safetensors", "r+b") as file:
        file.write(bytes(TOTAL))
    cloning("verify", "out.safetensors", "--manifest", "m.json")
    again = cloning.json("convert", "out.safetensors", "out.safetensors", "-f", "--metadata", "a=b")
    assert again["shared_bytes"] > TOTAL * 0.99
    cloning("verify", "out.safetensors", "--manifest", "m.json")


def test_another_file_system_gets_the_same_bytes(cloning, tmp_path):
    assert cloning.json("convert", "in.safetensors", "out.safetensors", *RENAME)["shared_bytes"] > 0
    elsewhere = tmp_path / "out.safetensors"
    assert cloning.json("convert", "in.safetensors", elsewhere, *RENAME)["shared_bytes"] == 0
    assert elsewhere.read_bytes() == Path("out.safetensors").read_bytes()


def test_a_run_folder_shares_nothing(cloning):
    source = "in.safetensors"
    for step in (1, 2):
        before = free_space()
        report = cloning.json("save", "--run", "run", "--id", step, "--to", "safetensors", source)
        assert report["shared_bytes"] == 0
        assert before - free_space() > TOTAL
        source = report["path"]
    for by_hand in ("run/checkpoint-3", "run/checkpoint-4/", "run/checkpoint-5/model.safetensors"):
        assert cloning.json("convert", source, by_hand, "--to", "safetensors")["shared_bytes"] == 0


def test_ranks_report_the_sum_of_what_they_shared(cloning):
    if not has_mpi:
        pytest.skip("there is no MPI")
    flags = ["--max-shard-size", "6MiB", "--mpi", "--json"]
    result = cloning("convert", "in.safetensors", "out", *flags, prefix=mpirun(2))
    alone = shared_by(cloning, "in.safetensors", "out", *flags[:2])
    assert json.loads(result.stdout)["shared_bytes"] == alone
    assert contents("out") == contents("written/out")


def test_a_pipe_gives_and_gets_the_same_bytes(ckpt):
    write_source()
    ckpt("convert", "in.safetensors", "out.safetensors", *RENAME)
    source = Path("in.safetensors").read_bytes()
    piped = ckpt("convert", "-", "-", "--to", "safetensors", *RENAME, input=source)
    assert piped.stdout == Path("out.safetensors").read_bytes()
