"""The package with remote locations, against MinIO and the servers of tests/remote."""

# ruff: noqa: F811

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from remote.conftest import closed_port, isolated, minio, proxy, s3, serve, web  # noqa: F401
from remote.servers import STALL, first, s3_error

numpy = pytest.importorskip("numpy")
package = pytest.importorskip("ckpt")
pytestmark = pytest.mark.usefixtures("ckpt")

PRELUDE = """
import os, signal, sys, ckpt, numpy
url, state = sys.argv[1], {"w": numpy.arange(50000.0)}
"""


def state(fill=1):
    return {"w": numpy.full((300, 100), fill, "f4"), "step": fill}


def assert_is_state(loaded, fill=1):
    assert loaded.keys() == {"w", "step"}
    assert loaded["step"] == fill
    assert numpy.array_equal(loaded["w"], state(fill)["w"])


def start(code, url):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + code, url], stdout=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize("name", ["a b#1%20.pt", "a.safetensors", "a.pdparams"])
def test_saves_and_loads(ckpt, s3, name):
    package.save(state(), s3.url(name), verify=True, manifest=s3.url("m.json"))
    assert os.listdir() == []
    assert_is_state(package.load(s3.url(name)))
    ckpt("verify", s3.url(name), "--manifest", s3.url("m.json"))
    with pytest.raises(package.Error, match="force=True"):
        package.save(state(2), s3.url(name), force=False)


def test_open_reads_only_what_is_asked_for_and_only_its_version(s3, proxy):
    url, large = s3.url("a.safetensors"), numpy.arange(1 << 20, dtype="f8")
    package.save({"first": large, "second": large + 1, "third": large + 2}, url)
    proxy.requests.clear()
    with package.open(url) as reader:
        assert numpy.array_equal(reader["second"].read(), large + 1)
        assert sum(request.sent for request in proxy.requests) < 2 * large.nbytes
        package.save(state(), url)
        with pytest.raises(package.Error, match="changed"):
            reader["first"].read()


def test_loads_from_a_web_server(web):
    package.save(state(), "a.pt")
    url = web.upload("a.pt")
    assert_is_state(package.load(url))
    with pytest.raises(package.Error, match="404|No such") as caught:
        package.load(f"{url}x?signature=hidden")
    assert "hidden" not in str(caught.value)


def test_a_url_that_went_through_pathlib_is_not_taken_for_a_folder(s3):
    with pytest.raises(package.Error, match="URL"):
        package.save(state(), Path(s3.url("a.pt")))
    assert os.listdir() == []


def test_a_background_save_returns_before_the_store_answers(s3, proxy):
    may_answer, value = threading.Event(), state()
    proxy.hook = lambda request: may_answer.wait(60) and None
    handle = package.async_save(value, s3.url("a.pt"))
    value["w"][:] = 7
    assert not handle.done()
    may_answer.set()
    assert handle.wait() == s3.url("a.pt")
    assert_is_state(package.load(s3.url("a.pt")))

    proxy.hook = lambda request: s3_error(403, "AccessDenied") if request.method == "PUT" else None
    with pytest.raises(package.Error, match="AccessDenied"):
        package.async_save(value, s3.url("a.pt")).wait()
    assert_is_state(package.load(s3.url("a.pt")))


def test_a_run_in_a_bucket(s3):
    run = package.Run(s3.url("run"), keep_last=1, keep_best=(1, "loss", "min"))
    assert run.latest() is None
    for step, loss in ((1, 0.1), (2, 0.5), (3, 0.4)):
        run.async_save(state(step), step, metrics={"loss": loss})
    final = run.save(state(4), final=True)
    again = package.Run(s3.url("run"))
    assert [entry.id for entry in again.list()] == ["1", "3"]
    assert again.latest(verify=True) == s3.url("run/checkpoint-3")
    assert_is_state(package.load(again.latest()), 3)
    assert again.final() == final


def test_children_that_are_forked_during_saves_use_the_store_too(s3):
    code = """
ckpt.save(state, url + "first.pt")
reader = ckpt.open(url + "first.pt")
for turn in range(5):
    ckpt.async_save(state, url + "parent.pt")
    if os.fork() == 0:
        signal.alarm(60)
        ckpt.async_save({"w": reader["w"].read() + turn}, url + f"{turn}.pt")
        sys.exit()
    assert os.wait()[1] == 0
ckpt.async_save(state, url + "at-exit.pt")
"""
    with start(code, s3.url()) as process:
        assert process.wait(120) == 0
    for name, first_element in (("parent", 0), ("at-exit", 0), *enumerate(range(5))):
        assert package.load(s3.url(f"{name}.pt"))["w"][0] == first_element


@pytest.mark.parametrize(
    ("call", "method"),
    [
        ("ckpt.load(url + 'a.pt')", "GET"),
        ("ckpt.save(state, url + 'a.pt')", "PUT"),
        ("ckpt.set_staging_budget(1); ckpt.async_save(state, url + 'a.pt')", "PUT"),
        ("ckpt.Run(url + 'run').latest()", "GET"),
    ],
)
def test_ctrl_c_ends_a_wait_for_the_store(s3, proxy, call, method):
    package.save(state(), s3.url("a.pt"))
    waiting = threading.Event()
    proxy.hook = first(1, lambda _: waiting.set() or STALL, lambda r: r.method == method)
    code = f"try: {call}\nexcept KeyboardInterrupt: print(ckpt.load(url + 'a.pt')['step'])"
    with start(code, s3.url()) as process:
        assert waiting.wait(60)
        process.send_signal(signal.SIGINT)
        # Well before it would give up on the stalled request.
        assert process.communicate(timeout=15)[0] == "1\n"


def test_a_programs_own_handler_of_ctrl_c_lets_the_save_finish(s3, proxy):
    code = "signal.signal(signal.SIGINT, lambda *_: print('noted'))\nckpt.save(state, url)"
    proxy.hook = first(1, lambda request: process.send_signal(signal.SIGINT))
    with start(code, s3.url("a.pt")) as process:
        assert process.communicate(timeout=60)[0] == "noted\n"
    assert package.load(s3.url("a.pt"))["w"].shape == (50000,)


def test_the_commands_and_load_into_reach_a_store(s3, proxy):
    large = numpy.arange(3 << 20, dtype="f4").reshape(1024, -1)
    whole = {"large": large, **{f"small{n}": large[n] + 1 for n in range(100)}}
    package.save(whole, "a.safetensors")
    assert package.convert("a.safetensors", s3.url("a.pt"))["transfer"]["requests"] > 0
    target = {name: numpy.zeros_like(array) for name, array in whole.items()}
    proxy.requests.clear()
    package.load_into(target, s3.url("a.pt"))
    assert len(proxy.requests) < 30
    assert sum(request.sent for request in proxy.requests) < 1.3 * large.nbytes
    package.testing.assert_equal(target, whole)
    package.testing.assert_equal(s3.url("a.pt"), package.load(s3.url("a.pt"), mmap=True))
    proxy.requests.clear()
    assert numpy.array_equal(package.open(s3.url("a.pt"))["large"][:4].read(), large[:4])
    assert sum(request.sent for request in proxy.requests) < large.nbytes / 4
