"""A child that is forked at any moment, as a data loader's workers are, can use the package."""

import subprocess
import sys

import pytest

pytest.importorskip("numpy")
pytest.importorskip("ckpt")
pytestmark = pytest.mark.usefixtures("ckpt")

PRELUDE = """
import os, signal, threading, time, ckpt, numpy

def in_a_child(work):
    if os.fork() == 0:
        signal.alarm(20)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.wait()[1] == 0
"""

DURING_THE_FIRST_SAVE = """
def first_save():
    state, options = {"w": numpy.ones(2)}, {"format": format, "sync": False}
    handle = ckpt.async_save(state, f"parent-{format}", verify=True, **options)
    time.sleep(turn * 2e-5)
    path = f"child-{format}"
    in_a_child(lambda: (ckpt.save(state, path, **options), ckpt.load(path)))
    handle.wait()

for turn in range(30):
    for format in ("torch", "oneflow-dir"):
        in_a_child(first_save)
"""

DURING_A_READ = """
numpy.savez_compressed("a.npz", w=numpy.arange(300_000))
tensor, reading = ckpt.open("a.npz")["w"], True

def read():
    while reading:
        tensor.read()

threading.Thread(target=read, daemon=True).start()
for _ in range(10):
    time.sleep(0.002)
    in_a_child(tensor.read)
reading = False
"""


@pytest.mark.parametrize("program", [DURING_THE_FIRST_SAVE, DURING_A_READ], ids=["save", "read"])
def test_a_forked_child_does_not_hang(program):
    subprocess.run([sys.executable, "-c", PRELUDE + program], check=True, timeout=120)


def test_a_child_does_not_unpack_over_what_its_parent_has_unpacked():
    program = """
numpy.savez_compressed("a.npz", **{name: numpy.full(300_000, ord(name)) for name in "abc"})
lazy, (done, tell) = ckpt.open("a.npz"), os.pipe()
lazy["a"].read()
if os.fork() == 0:
    signal.alarm(20)
    os.read(done, 1)
    lazy["b"].read()
    os._exit(0)
lazy["c"].read()
os.write(tell, b".")
assert os.wait()[1] == 0
assert (lazy["c"].read() == ord("c")).all()
"""
    subprocess.run([sys.executable, "-c", PRELUDE + program], check=True, timeout=120)
