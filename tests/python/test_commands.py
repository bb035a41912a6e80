"""The commands as functions, and `testing.assert_equal`."""

import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import flip_in_the_middle

np = pytest.importorskip("numpy")
package = pytest.importorskip("ckpt")
pytestmark = pytest.mark.filterwarnings("error::ckpt.CheckpointWarning")

STATE = {"fc.weight": np.arange(12, dtype="f4").reshape(3, 4), "fc.bias": np.ones(3, "f4")}


@pytest.fixture(autouse=True)
def files(ckpt):
    package.save({"model": STATE, "epoch": 3}, "a.pt")
    package.save({name: array + 0.5 for name, array in STATE.items()}, "b.safetensors")
    package.save(STATE, "c.npz")


SAME = [
    ("inspect a.pt --stats", lambda: package.inspect(Path("a.pt"), stats=True)),
    ("inspect a.pt --show epoch", lambda: package.inspect("a.pt", show="epoch", root=None)),
    (
        "convert a.pt d.safetensors --root model --cast bf16 --cast *.bias=f16 --metadata a=b "
        "--verify --force --rename fc=out",
        lambda: package.convert(
            "a.pt",
            "d.safetensors",
            root="model",
            cast=["bf16", "*.bias=f16"],
            metadata={"a": "b"},
            verify=True,
            force=True,
            rename={"fc": "out"},
            dry_run=False,
        ),
    ),
    (
        "convert c.npz shards --from npz --max-shard-size 50 --dry-run",
        lambda: package.convert("c.npz", "shards", from_="npz", max_shard_size=50, dry_run=True),
    ),
    (
        "average d.pt b.safetensors c.npz --weights 0.75,-1e-05 --force",
        lambda: package.average(
            "d.pt", ["b.safetensors", Path("c.npz")], weights=[0.75, -1e-5], force=True, threads=1
        ),
    ),
    ("verify a.pt --finite --safe", lambda: package.verify("a.pt", finite=True, safe=True)),
    ("verify c.npz b.safetensors", lambda: package.verify("c.npz", "b.safetensors")),
    (
        "verify c.npz b.safetensors --atol 0.5",
        lambda: package.verify("c.npz", "b.safetensors", atol=0.5),
    ),
    ("diff c.npz c.npz", lambda: package.diff("c.npz", Path("c.npz"))),
    (
        "diff a.pt b.safetensors --strip-prefix model. --tensors-only --depth 1",
        lambda: package.diff(
            "a.pt", "b.safetensors", strip_prefix="model.", tensors_only=True, depth=1
        ),
    ),
    ("verify --each a.pt c.npz", lambda: package.verify(["a.pt", "c.npz"], each=True)),
    (
        "verify c.npz --roundtrip torch,npz",
        lambda: package.verify("c.npz", roundtrip=["torch", "npz"]),
    ),
]


@pytest.mark.parametrize(("line", "call"), SAME, ids=[line for line, _ in SAME])
def test_a_function_returns_the_json_of_its_command(ckpt, line, call):
    report = call()
    assert report == ckpt.json(*line.split(), code=0 if report["ok"] else 1)


@pytest.mark.parametrize("name", ["inspect", "convert", "average", "verify", "diff"])
def test_every_flag_has_a_keyword(ckpt, name):
    only_of_the_command = {"help", "version", "json", "mpi", "junit", "html", "all"}
    only_of_the_command |= {"inspect": {"tree", "depth"}, "diff": {"top"}}.get(name, set())
    flags = re.findall(r"^ +(?:-\w, ?)? *--([\w-]+)", ckpt("help", name).stdout, re.MULTILINE)
    keywords = getattr(package, f"{name.title()}Flags").__annotations__
    assert {flag.replace("-", "_") for flag in flags} - only_of_the_command == {
        keyword.rstrip("_") for keyword in keywords
    }


MISTAKES = [
    (lambda: package.convert("a.pt", "c.npz", root="model"), "force=True"),
    (lambda: package.convert("a.pt", "d.npz"), "tensors_only=True"),
    (lambda: package.convert("a.pt", "d.what"), "to="),
    (lambda: package.convert("a.pt", "d.pt", include="x*"), "include='x*' matches nothing"),
    (lambda: package.convert("a.pt", "d.pt", include=[]), "include= is empty"),
    (lambda: package.convert("a.pt", "d.pt", tied="twice"), "is not one of copy|once"),
    (lambda: package.inspect(__file__), "from_="),
    (lambda: package.inspect("a.pt", threads=0), "at least 1"),
    (lambda: package.average("d.pt", ["a.pt"], weights=[1, 2]), "weights= gives 2 weights"),
    (lambda: package.diff("a.pt", "c.npz", depth=0), "depth= must be at least 1"),
    (lambda: package.verify("absent.pt"), "No such file"),
    (lambda: package.verify([], each=True), "nothing to verify"),
    (lambda: package.verify(["a.pt", "c.npz"]), "each=True"),
    (lambda: package.verify("a.pt", atol=0), "atol= is for comparing"),
    (lambda: package.verify("a.pt", allow="x.*"), "allow= needs safe="),
    (lambda: package.verify("a.pt", manifest=""), "empty value"),
]


@pytest.mark.parametrize(("mistake", "words"), MISTAKES)
def test_what_would_exit_with_2_raises_in_pythons_terms(mistake, words):
    with pytest.raises(package.Error, match=re.escape(words)) as caught:
        mistake()
    assert not re.search(r"(^|[ (])--\w", str(caught.value))
    assert not [name for name in os.listdir() if name.startswith("d.")]


def test_a_keyword_of_the_wrong_name_or_type():
    with pytest.raises(TypeError, match="did you mean 'tensors_only'"):
        package.inspect("a.pt", tensor_only=True)
    for flags in ({"force": "no"}, {"root": ["a"]}, {"ranks": 1.5}, {"include": [1]}, {"to": 1}):
        with pytest.raises(TypeError, match=f"as {next(iter(flags))}="):
            package.convert("a.pt", "d.pt", **flags)


def test_a_warning_is_issued_and_reported():
    with pytest.warns(package.CheckpointWarning, match="exclude='x' matches nothing") as caught:
        report = package.inspect("a.pt", exclude="x", allow_unmatched=True)
    assert [each["message"] for each in report["warnings"]] == [str(caught[0].message)]
    assert caught[0].filename == __file__


def write_zeros_that_take_no_disk(path, size):
    header = f'{{"w":{{"dtype":"F32","shape":[{size // 4}],"data_offsets":[0,{size}]}}}}'.encode()
    with open(path, "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + size)


def test_a_terminal_shows_progress_and_ctrl_c_stops_it():
    write_zeros_that_take_no_disk("huge.safetensors", 1 << 40)
    code = """
import ckpt
ckpt._progress._DELAY = 0
try:
    ckpt.verify("huge.safetensors", finite=True, threads=1)
except KeyboardInterrupt:
    print(ckpt.verify("a.pt")["ok"])
"""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", code],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
    ) as process:
        os.close(theirs)
        try:
            shown = b""
            while b"left" not in shown:
                shown += os.read(ours, 1000)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[0] == b"True\n"
            shown += os.read(ours, 100_000)
        finally:
            process.kill()
            os.close(ours)
    assert re.match(r"\r\w+ [█░]+ +\d+% of 1.0 TiB, .*/s, \d+:\d\d left", shown.decode())
    assert shown.endswith(b"\r\x1b[K")


def test_other_threads_run_and_ctrl_c_leaves_no_output():
    write_zeros_that_take_no_disk("huge.safetensors", 2 << 30)
    # Not in this process, where OneFlow may have put a handler that ends it.
    code = """
import os, signal, threading, time, ckpt
before = set(os.listdir())

def interrupt():
    while set(os.listdir()) == before:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

threading.Thread(target=interrupt, daemon=True).start()
try:
    ckpt.convert("huge.safetensors", "d.npz", threads=1)
except KeyboardInterrupt:
    print(set(os.listdir()) == before)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"True\n", b"")


def test_assert_equal_takes_paths_and_values():
    equal = package.testing.assert_equal
    equal("a.pt", Path("c.npz"), root="model")
    equal("a.pt", STATE, root="model")
    equal({"model": STATE, "epoch": 3}, "a.pt")
    equal({"model": STATE}, "c.npz", root="model")
    equal(STATE, "b.safetensors", atol=0.5)
    equal({**STATE, "epoch": 1}, {**STATE, "epoch": 2}, exclude="epoch", both=True)
    equal(STATE["fc.weight"].T, STATE["fc.weight"].T.copy())
    for a, b in [(np.zeros(1), -np.zeros(1)), ({"n": 1}, {"n": 2}), (STATE, {}), ({}, {})]:
        with pytest.raises(AssertionError):
            equal(a, b)
    with pytest.raises(package.Error, match="No such file"):
        equal(STATE, "absent.pt")


def test_a_failure_of_assert_equal_reads_as_the_commands(ckpt):
    other = {"fc.weight": STATE["fc.weight"].T, "module.fc.bias": STATE["fc.bias"]}
    package.save(other, "other.npz")
    for value, path in ((other, "other.npz"), (package.load("b.safetensors"), "b.safetensors")):
        *findings, verdict = ckpt("verify", "c.npz", path, code=1).stdout.splitlines()
        for actual in (value, path):
            with pytest.raises(AssertionError) as caught:
                package.testing.assert_equal("c.npz", actual)
            heading, *lines = str(caught.value).splitlines()
            assert heading == verdict.replace("FAILED", "the checkpoints are not equal")
            assert [line.split("hint:")[0] for line in lines] == [
                line.split("hint:")[0] for line in findings
            ]


def test_assert_equal_fails_on_damage():
    state = {"w": np.ones(1000)}
    package.save(state, "d.pt")
    flip_in_the_middle("d.pt")
    with pytest.raises(AssertionError, match="checksum"):
        package.testing.assert_equal(state, "d.pt")
    os.truncate("d.pt", 500)
    with pytest.raises(AssertionError, match="truncated"):
        package.testing.assert_equal(state, "d.pt")


def test_importing_it_brings_no_framework():
    code = """
import sys, ckpt
ckpt.testing.assert_equal
assert not {"torch", "paddle", "oneflow", "lightning", "concurrent"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
