"""Real Open MPI ranks on this machine, talking over TCP on loopback."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import BINARY, MIB, flip_in_the_middle

has_mpi = shutil.which("mpirun") and Path(BINARY).with_name("libckpt_mpi.so").exists()
pytestmark = pytest.mark.skipif(not has_mpi, reason="there is no MPI")

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
for setting in ("pml ob1", "btl self,tcp", "btl_tcp_if_include lo"):
    MPIRUN += ["--mca", *setting.split()]
# Open MPI 5, which comes with prte, refuses to confine its launcher to loopback.
if not shutil.which("prte"):
    MPIRUN += ["--mca", "oob_tcp_if_include", "lo"]

RULES = ["--split", "rows=0", "--split", "columns=1"]
WHOLE = ["rows=random:f32:1001x3000", "columns=random:f16:900x4001", "bias=random:f32:7"]
MODEL = [f"layer{index}.weight=random:f32:{100 + index}x1000" for index in range(9)]


def mpirun(ranks, *wrapper):
    return [*MPIRUN, "-n", str(ranks), *wrapper]


def in_own_folder(ranks):
    """Each rank starts in a folder of its own, and so sees only its own files."""
    return mpirun(ranks, "sh", "-c", 'cd "node$OMPI_COMM_WORLD_RANK" && exec "$@"', "sh")


def report(ckpt, ranks, *arguments, code=0):
    """The one JSON object that the whole job prints."""
    return json.loads(ckpt(*arguments, "--mpi", "--json", code=code, prefix=mpirun(ranks)).stdout)


def files_in(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.mark.parametrize(("ranks", "destination"), [(2, 0), (4, 3)])
def test_the_destination_pulls_what_only_the_others_can_see(ckpt, ranks, destination):
    ckpt("save", "whole.pt", *WHOLE, "sum=ones:i32:5")
    rules = [*RULES, "--partial", "sum"]
    ckpt("convert", "whole.pt", "node{rank}/shard-{rank}.pt", "--ranks", ranks, *rules)
    save = ["save", "whole/", "shard-{rank}.pt", "--mpi", "--global-dst-rank", destination]
    result = ckpt(*save, *rules, "--verify", prefix=in_own_folder(ranks))
    assert result.stdout.count("wrote") == 1
    assert [str(path) for path in Path().glob("*/whole")] == [f"node{destination}/whole"]
    ckpt("verify", "whole.pt", f"node{destination}/whole")
    shutil.copy("whole.pt", "node0")
    ckpt("verify", "whole.pt", "shard-{rank}.pt", "--mpi", *rules, prefix=in_own_folder(ranks))


def test_large_parts_are_pulled_inside_the_memory_bound_on_every_rank(ckpt):
    ckpt(
        "save", "{rank}.pt", "w=random:f32:4096x65536", "--ranks", 4, "--split", "w=1", "--no-sync"
    )
    timed = mpirun(4, "sh", "-c", '/usr/bin/time -f %M -o "peak$OMPI_COMM_WORLD_RANK" "$@"', "sh")
    ckpt("save", "w.pt", "{rank}.pt", "--mpi", "--split", "w=1", "--no-sync", prefix=timed)
    assert max(int(Path(f"peak{rank}").read_text()) for rank in range(4)) * 1024 <= 64 * MIB
    ckpt.bounded("verify", "w.pt", "{rank}.pt", "--ranks", 4, "--split", "w=1")


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("flags", ["--max-shard-size 1MB", "--max-shard-size 1MB --to torch", ""])
def test_shared_work_gives_the_bytes_of_one_process(ckpt, ranks, flags):
    ckpt("save", "model.pt", *MODEL)
    convert = ["convert", "model.pt", *flags.split(), "--verify", "--write-manifest"]
    alone = ckpt.json(*convert, "alone.json", "out/")
    os.rename("out", "alone")
    assert report(ckpt, ranks, *convert, "shared.json", "out/") == alone
    assert files_in("out") == files_in("alone")
    assert Path("shared.json").read_text() == Path("alone.json").read_text()


def test_each_rank_writes_some_of_the_shards(ckpt):
    ckpt("save", "model.pt", *MODEL)
    # A file's mode tells which rank made it.
    marked = mpirun(4, "sh", "-c", 'umask "00$((OMPI_COMM_WORLD_RANK * 2))" && exec "$@"', "sh")
    ckpt("convert", "model.pt", "out", "--mpi", "--max-shard-size", "500KB", prefix=marked)
    assert {path.stat().st_mode & 6 for path in Path("out").glob("*-of-*")} == {0, 2, 4, 6}


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_shared_verify_gives_the_report_of_one_process(ckpt, ranks):
    ckpt("save", "a.pt", *MODEL)
    ckpt("convert", "a.pt", "same.safetensors")
    ckpt("save", "b.pt", *MODEL[1:], "--transpose", "layer3.*")
    flip_in_the_middle("b.pt")
    assert report(ckpt, ranks, "verify", "a.pt", "same.safetensors")["compared"] == 9
    verify = ["verify", "a.pt", "b.pt", "--finite", "--junit"]
    alone = ckpt.json(*verify, "alone.xml", code=1)
    assert {each["kind"] for each in alone["findings"]} >= {"missing", "value", "checksum", "shape"}
    assert report(ckpt, ranks, *verify, "shared.xml", code=1) == alone
    assert Path("shared.xml").read_text() == Path("alone.xml").read_text()


def test_each_rank_cuts_its_own_part_or_none_does(ckpt):
    ckpt("save", "whole.pt", *WHOLE)
    Path("part-2.pt").write_text("in the way")
    cut = ["convert", "whole.pt", "part-{rank}.pt", *RULES]
    assert "(on rank 2)" in report(ckpt, 4, *cut, code=2)["error"]["message"]
    assert sorted(os.listdir()) == ["part-2.pt", "whole.pt"]
    report(ckpt, 4, *cut, "--force")
    ckpt("verify", "whole.pt", "part-{rank}.pt", "--ranks", 4, *RULES)


@pytest.mark.parametrize(
    ("spoil", "flags", "cause"),
    [
        (lambda: os.remove("2.pt"), RULES, "2.pt: cannot open"),
        (lambda: os.remove("0.pt"), RULES, "0.pt: cannot open"),
        (lambda: flip_in_the_middle("3.pt"), RULES, "checksum mismatch"),
        (lambda: None, RULES[:2], "'columns': it is"),
        (lambda: None, [*RULES, "--global-dst-rank", 4], "not in [0, 4)"),
    ],
)
def test_a_failure_on_any_rank_ends_the_job_with_nothing_written(ckpt, spoil, flags, cause):
    ckpt("save", "{rank}.pt", *WHOLE, "--ranks", 4, *RULES)
    spoil()
    before = sorted(os.listdir())
    assert (
        cause in ckpt("save", "out/", "{rank}.pt", "--mpi", *flags, code=2, prefix=mpirun(4)).stderr
    )
    assert sorted(os.listdir()) == before


def test_shared_work_stops_on_damage_and_without_a_shared_file_system(ckpt):
    convert = ["convert", "model.pt", "out", "--max-shard-size", "1MB"]
    ckpt("save", "model.pt", *MODEL)
    ckpt("save", "node0/model.pt", *MODEL)
    ckpt("save", "node1/model.pt", *MODEL[1:])
    assert "other work" in ckpt(*convert, "--mpi", code=2, prefix=in_own_folder(2)).stderr
    flip_in_the_middle("model.pt")
    assert "checksum mismatch" in report(ckpt, 4, *convert, code=2)["error"]["message"]
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["model.pt"] * 3


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize(
    "flags", [["--max-shard-size", "1GB"], ["--to", "torch", "--split", "*=0"]]
)
def test_a_rank_that_dies_ends_the_job_and_the_old_checkpoint_stays(ckpt, victim, flags):
    ckpt("save", "out", "old=ones:f32:2", *flags[:2])
    items = [f"w{index}=random:f32:250000000" for index in range(4)]
    noted = mpirun(4, "sh", "-c", 'echo $$ >"pid$OMPI_COMM_WORLD_RANK" && exec "$@"', "sh")
    command = [*noted, BINARY, "save", "out", *items, "--mpi", "--force", *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None and not any(
            path.is_file() for path in Path().glob("**/.ckpt-tmp-*/**/*")
        ):
            time.sleep(0.01)
        os.kill(int(Path(f"pid{victim}").read_text()), signal.SIGKILL)
        assert job.wait(60) != 0
    # A rank that is still in a write outlives mpirun for a moment, and keeps its lock until then.
    for staging in list(Path().glob(".ckpt-tmp-*")):
        with contextlib.suppress(FileNotFoundError):
            folder = os.open(staging, os.O_RDONLY)
            fcntl.flock(folder, fcntl.LOCK_EX)
            os.close(folder)
    assert list(ckpt.tensors("out")) == ["old"]
    ckpt("save", "out", "new=ones:f32:2", *flags[:2], "--force")
    assert not list(Path().glob("**/.ckpt-*"))


def test_mpi_is_loaded_only_when_asked_for(ckpt, monkeypatch):
    own = mpirun(2, "sh", "-c", '"$@" "own$OMPI_COMM_WORLD_RANK.pt" w=ones:f32:2', "sh")
    monkeypatch.setenv("CKPT_MPI_MODULE", "/no/such/module.so")
    ckpt("save", prefix=own)
    assert sorted(os.listdir()) == ["own0.pt", "own1.pt"]
    assert "cannot be loaded" in ckpt.error("verify", "own0.pt", "--mpi")
    assert "libmpi" not in subprocess.check_output(["ldd", BINARY], text=True)


def test_another_launchers_ranks_are_not_taken_for_one_each(ckpt, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "MPI sees this one alone" in ckpt.error("save", "a.pt", "w=ones:f32:2", "--mpi")
