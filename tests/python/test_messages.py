"""Errors and warnings reach Python's callers, in their own terms."""

import os
import re
import subprocess
import sys
import time

import pytest

np = pytest.importorskip("numpy")
package = pytest.importorskip("ckpt")
pytestmark = pytest.mark.usefixtures("ckpt")

STATE = {"w": np.ones(2)}
MISTAKES = [
    (lambda: package.save({}, "a.pt", force=False), "force=True"),
    (lambda: package.save({}, "a.what"), "format="),
    (lambda: package.save({}, "b", format="troch"), "did you mean 'torch'?"),
    (lambda: package.load("a.pt", format="safetensor"), "did you mean 'safetensors'?"),
    (lambda: package.load("a.pt", "Torch"), "did you mean 'torch'?"),
    (lambda: package.save({}, "b.pt", protocol=4), "protocol=4"),
    (lambda: package.async_save({}, "b.pt", optimizer=["*"]).wait(), "optimizer="),
    (lambda: package.save({}, "b.pt", global_dst_rank=3), "global_dst_rank=3"),
    (lambda: package.save(STATE, "b", format="oneflow-graph"), "program="),
    (lambda: package.save({"epoch": 1}, "b.npz"), "values that are not tensors ('epoch')\n"),
    (lambda: package.save({"w": np.ones(1, "u4")}, "b.pdparams"), "uint32 tensors ('w')\n"),
    (lambda: package.Run(".").prune(), "keep_last= or keep_best="),
    (lambda: package.load(__file__), "format="),
]


@pytest.mark.parametrize(("mistake", "remedy"), MISTAKES)
def test_errors_name_keywords(mistake, remedy):
    package.save({}, "a.pt")
    with pytest.raises(package.Error, match=re.escape(remedy)) as caught:
        mistake()
    assert not re.search(r"(^|[ (])--\w", str(caught.value))


def test_names_and_paths_are_left_alone():
    package.save({}, "my --force x.pt")
    with pytest.raises(package.Error, match="^my --force x.pt: .*force=True"):
        package.save({}, "my --force x.pt", force=False)
    with pytest.raises(package.Error, match=re.escape("""('it's --to', '--root')""")):
        package.save({"it's --to": 1, "--root": 2}, "a.npz")


def test_warnings_name_keywords():
    package.save({"w": np.ones(2, "u2")}, "a.bin", format="pickle")
    either = 'format="pickle" or format="paddle"'
    with pytest.warns(package.CheckpointWarning, match=either), pytest.raises(package.Error):
        package.load("a.bin")
    package.save({"w": np.ones(2), "b": np.ones(2)}, "net.pdiparams", format="paddle-binary")
    os.remove("net.pdiparams.info")
    with pytest.warns(package.CheckpointWarning, match="its tensors are numbered; .*program="):
        package.load("net.pdiparams")


def test_a_background_warning_comes_with_the_next_save_or_wait(recwarn):
    run = package.Run("run", keep_last=1, keep_best=(1, "los", "min"))
    run.save({}, 0, metrics={"loss": 1})
    recwarn.clear()
    handle = run.async_save({}, 1, metrics={"loss": 1})
    while not handle.done():
        time.sleep(0.001)
    package.async_save({}, "a.pt")
    assert ["'los'" in str(each.message) for each in recwarn] == [True]
    run.async_save({}, 2, metrics={"loss": 1}).wait()
    package.clear_async_save_task_queue()
    assert len(recwarn) == 2
    run.async_save({}, 3, metrics={"loss": 1})
    package.clear_async_save_task_queue()
    assert [each.filename for each in recwarn] == [__file__] * 3


def test_a_background_warning_comes_at_exit():
    program = """
import ckpt
run = ckpt.Run("run", keep_last=1, keep_best=(1, "los", "min"))
for step in range(2):
    run.async_save({}, step, metrics={"loss": 1})
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert "'los'" in done.stderr


def test_a_mistyped_keyword_suggests_the_nearest():
    with pytest.raises(TypeError, match="did you mean 'verify'"):
        package.save({}, "b.pt", verfy=True)
