"""The Python package. It runs once in each framework's environment."""

import array
import collections
import importlib.util
import io
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

np = pytest.importorskip("numpy")
package = pytest.importorskip("ckpt")
pytestmark = pytest.mark.usefixtures("ckpt")


def needs(framework):
    absent = importlib.util.find_spec(framework) is None
    return pytest.mark.skipif(absent, reason=f"{framework} is not in this environment")


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", ["a.pt", "a.pkl", "a.safetensors"])
def test_nested_values_come_back(name):
    plain = {"n": [1 << 70, -0.5, None, True], 3: ("权\ud800", b"\0", {1}), "e": {}}
    plain["sets"] = {(frozenset({1}),): {frozenset({2})}}
    base = np.arange(24.0).reshape(4, 6)
    arrays = {"c": base, "t": base.T, "step": base[::2, 1], "back": base[::-1], "tied": base}
    arrays.update(big=base.astype(">i4"), scalar=np.array(2, "i1"), empty=np.zeros((0, 2), "f2"))
    arrays.update(flags=base > 3, waves=base.astype("c8") * 1j, buffer=array.array("h", [1, 2]))
    package.save({"plain": plain, "arrays": collections.OrderedDict(arrays)}, Path(name))
    loaded = package.load(name)
    assert loaded["plain"] == plain
    assert type(loaded["arrays"]) is collections.OrderedDict
    for key, expected in arrays.items():
        assert loaded["arrays"][key].dtype.name == np.asarray(expected).dtype.name
        assert np.array_equal(loaded["arrays"][key], expected)
    assert (loaded["arrays"]["c"] is loaded["arrays"]["tied"]) == (name != "a.safetensors")


def test_file_objects_work_both_ways():
    buffer = io.BytesIO()
    package.async_save({"w": np.ones(3_000_000)}, buffer, format="safetensors").wait()
    buffer.seek(0)
    assert package.open(buffer)["w"].read().sum() == 3_000_000
    buffer.close()
    handle = package.async_save({"w": np.ones(2)}, buffer, format="npz")
    for wait in (package.clear_async_save_task_queue, handle.wait, handle.wait):
        with pytest.raises(package.Error, match="closed file"):
            wait()


def test_a_file_that_would_block_is_an_error():
    reading, writing = os.pipe2(os.O_NONBLOCK)
    with open(reading), open(writing, "wb", 0) as pipe, pytest.raises(package.Error):
        package.save({"w": np.ones(1_000_000)}, pipe, format="npz")


def test_open_is_lazy_and_nothing_is_run(fixtures):
    with package.open(fixtures / "torch" / "lightning.ckpt") as reader:
        weight = reader["state_dict.model.0.weight"]
        assert (reader.format, reader["epoch"]) == ("torch", 3)
        assert (weight.dtype, weight.shape, weight.read().shape) == ("float32", (4, 3), (4, 3))
    settings = package.load(fixtures / "torch" / "lightning.ckpt")["hyper_parameters"]
    assert (settings.class_name, settings.members) == ("argparse.Namespace", {"lr": 0.1})


def test_errors_have_kinds():
    def kind(call, *arguments, **options):
        with pytest.raises(package.Error) as caught:
            call(*arguments, **options)
        return caught.value.kind

    cycle = []
    cycle.append(cycle)
    package.save({"w": np.ones(100)}, "a.pt")
    assert kind(package.save, {}, "a.pt", force=False) == "usage"
    assert kind(package.save, {"x": object()}, "a.pt") == "unsupported"
    assert kind(package.save, [np.datetime64("2020-01-01")], "a.pt") == "unsupported"
    package.save({"a.b": 1, "a": {"b": 2}}, "clash.pt")
    assert kind(package.open, "clash.pt") == "unsupported"
    assert kind(package.save, cycle, "a.pt") == "limit"
    assert kind(package.load, "missing.pt") == "io"
    Path("a.pt").write_bytes(Path("a.pt").read_bytes().replace(b"\xf0\x3f", b"\xf1\x3f", 1))
    assert kind(package.load, "a.pt") == "damaged"
    package.async_save({"epoch": 3}, "a.npz")
    assert kind(package.clear_async_save_task_queue) == "unsupported"


def test_a_snapshot_is_taken_and_the_gil_released():
    opened = threading.Event()

    class SlowFile(io.BytesIO):
        def write(self, data):
            assert opened.wait(30)
            return super().write(data)

    state = {"w": np.zeros(1000)}
    weight = state["w"]
    package.async_save({}, SlowFile(), format="pickle")
    handle = package.async_save(state, "a.pdparams")
    weight += 1
    assert state["w"] is weight
    assert not handle.done()
    threading.Timer(0.1, opened.set).start()
    assert not package.load(handle.wait())["w"].any()


def test_a_plain_save_lands_after_the_pending_ones():
    package.async_save({"w": np.zeros(20_000_000)}, "a.pt")
    package.save({"w": np.ones(1)}, "a.pt")
    package.clear_async_save_task_queue()
    assert package.load("a.pt")["w"].tolist() == [1]


def test_exit_finishes_pending_saves_and_a_forked_child_has_its_own():
    result = python("""
import os, sys, ckpt, numpy
ckpt.async_save({"w": numpy.ones(20_000_000)}, "path.pt")
ckpt.async_save({"w": numpy.ones(2)}, open("object.pt", "wb"), format="torch")
if os.fork() == 0:
    ckpt.async_save({"w": numpy.ones(2)}, "child.pt")
    sys.exit()
os.wait()
ckpt.async_save({"epoch": 1}, "refused.npz")
""")
    assert all(package.load(f"{name}.pt")["w"].all() for name in ("path", "object", "child"))
    assert "npz cannot hold" in result.stderr


def test_every_normal_way_of_ending_finishes_its_saves():
    result = python("""
import atexit
atexit.register(lambda: ckpt.async_save(state, open("late.pt", "wb"), format="torch"))
import multiprocessing, threading, ckpt, numpy
state = {"w": numpy.ones(2_000_000)}
forking = multiprocessing.get_context("fork")
worker = forking.Process(target=ckpt.async_save, args=(state, "worker.pt"))
worker.start()
worker.join()

def load_for_ever():
    while True:
        ckpt.load("worker.pt")

threading.Thread(target=load_for_ever, daemon=True).start()
""")
    assert result.returncode == 0, result.stderr
    assert all(package.load(f"{name}.pt")["w"].all() for name in ("late", "worker"))


def test_a_run():
    run = package.Run("job", keep_last=1, keep_best=(1, "accuracy", "max"))
    assert run.latest() is None
    for step, accuracy in enumerate([0.1, 0.9, 0.5, 0.3]):
        run.async_save({"step": step}, step, metrics={"accuracy": np.float32(accuracy)})
    package.clear_async_save_task_queue()
    assert [entry.id for entry in run.list()] == ["1", "3"]
    assert run.save({"step": 4}, final=True) == run.final() == "job/model.pt"
    os.truncate("job/checkpoint-3", 100)
    with pytest.warns(package.CheckpointWarning, match="checkpoint-3"):
        assert package.load(run.latest(verify=True)) == {"step": 1}


@needs("torch")
def test_torch_tensors_of_every_dtype():
    import torch

    names = ["bool", "int8", "uint16", "int32", "uint64", "float16", "bfloat16", "float64"]
    names += ["complex32", "complex128", "float8_e4m3fn"]
    state = {name: (torch.rand(3, 5) * 9).to(getattr(torch, name)).t() for name in names}
    state.update(conj=torch.rand(2, dtype=torch.cfloat).conj(), empty=torch.zeros(0, 2))
    state.update(scalar=torch.tensor(3).bfloat16(), parameter=torch.nn.Parameter(torch.ones(2)))
    state["frozen"] = torch.nn.Parameter(torch.ones(2), requires_grad=False)
    package.async_save(state, "a.pt").wait()
    assert [name for name, t in torch.load("a.pt").items() if t.requires_grad] == ["parameter"]
    for loaded in (torch.load("a.pt", weights_only=True), package.load("a.pt", "torch")):
        for name, tensor in state.items():
            assert (loaded[name].dtype, loaded[name].shape) == (tensor.dtype, tensor.shape)
            assert torch.equal(loaded[name].to(torch.cdouble), tensor.to(torch.cdouble))


@needs("torch")
def test_async_save_in_a_torch_loop():
    import torch

    model = torch.nn.Embedding(1000, 64)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(5):
        saved = model.weight.detach().clone()
        package.async_save(model.state_dict(), "emb.pdparams")
        model(torch.arange(1000)).sum().backward()
        optimizer.step()
    package.clear_async_save_task_queue()
    model.load_state_dict(package.load("emb.pdparams", "torch"))
    assert torch.equal(model.weight, saved)


@needs("paddle")
def test_async_save_in_a_paddle_loop():
    import paddle

    model = paddle.nn.Embedding(1000, 64)
    optimizer = paddle.optimizer.Adam(parameters=model.parameters())
    for _ in range(5):
        saved = model.weight.numpy().copy()
        package.async_save(model.state_dict(), "emb.pdparams")
        model(paddle.arange(1000)).sum().backward()
        optimizer.step()
    package.async_save(optimizer.state_dict(), "emb.pdopt", sync_other_task=True).wait()
    for loaded in (paddle.load("emb.pdparams"), package.load("emb.pdparams", "paddle")):
        assert np.array_equal(loaded["weight"].numpy(), saved)
        assert loaded["weight"].name == model.weight.name
    optimizer.set_state_dict(paddle.load("emb.pdopt"))

    half = paddle.rand([3, 5]).astype("bfloat16").t()
    package.save({"half": half, "flags": half > 0.5, "one": paddle.to_tensor(1)}, "a.pdparams")
    for loaded in (paddle.load("a.pdparams"), package.load("a.pdparams", "paddle")):
        assert (loaded["half"].dtype, loaded["flags"].dtype) == (paddle.bfloat16, paddle.bool)
        assert np.array_equal(loaded["half"].numpy(), half.numpy())
        assert loaded["one"].shape == []
    eighth = paddle.to_tensor([1.0, 2.0]).astype("float8_e4m3fn")
    package.save({"reversed": paddle.arange(3)[::-1], "eighth": eighth}, "a.pt")
    loaded = package.load("a.pt", "paddle")
    assert loaded["reversed"].tolist() == [2, 1, 0]
    assert loaded["eighth"].astype("float32").tolist() == [1, 2]


@needs("oneflow")
def test_oneflow_tensors():
    import oneflow as flow

    state = flow.nn.BatchNorm1d(3).state_dict()
    package.async_save(state, "a", format="oneflow-external").wait()
    flow.nn.BatchNorm1d(3).load_state_dict(flow.load("a"))
    half = flow.rand(3, 5).to(flow.bfloat16)
    package.save({"half": half, "turned": flow.arange(6).reshape(2, 3).t()}, "b.pt")
    loaded = package.load("b.pt", "oneflow")
    assert loaded["half"].dtype == flow.bfloat16
    assert np.array_equal(loaded["half"].numpy(), half.numpy())
    assert loaded["turned"].tolist() == [[0, 3], [1, 4], [2, 5]]


TRAINING = """
import os, sys, ckpt, torch, torch._dynamo

def train(folder, steps):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(64, 99), nn.BatchNorm1d(99), nn.Dropout(), nn.Linear(99, 1))
    optimizer = torch.optim.Adam(model.parameters())
    run, done = ckpt.Run(folder, keep_last=2), 0
    if path := run.latest(verify=True):
        state = ckpt.load(path, "torch")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["random"])
        done = state["step"]
    print(os.getpid(), done, flush=True)
    for step in range(done + 1, int(steps) + 1):
        optimizer.zero_grad()
        model(torch.rand(16, 64)).square().mean().backward()
        optimizer.step()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        run.async_save({**state, "step": step, "random": torch.get_rng_state()}, step)
    run.async_save(model.state_dict(), final=True).wait()

# Each line starts a new process, without the seconds that importing torch takes.
for line in sys.stdin:
    if os.fork() == 0:
        train(*line.split())
        os._exit(0)
    print(os.wait()[1], flush=True)
"""


@needs("torch")
def test_a_loop_that_is_killed_20_times_ends_like_an_unbroken_one(ckpt):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    moments = random.Random(0)
    with subprocess.Popen([sys.executable, "-c", TRAINING], **pipes) as launcher:

        def start(folder, steps):
            print(folder, steps, file=launcher.stdin, flush=True)
            return map(int, launcher.stdout.readline().split())

        resumed_from = []
        for _ in range(20):
            process, step = start("broken", 10**9)
            resumed_from.append(step)
            # By progress and then by chance, so that it is mid-run on any machine.
            while not any(int(e.id) > step for e in package.Run("broken").list()):
                time.sleep(0.002)
            time.sleep(moments.uniform(0, 0.03))
            os.kill(process, 9)
            assert int(launcher.stdout.readline()) == 9
        steps = int(package.Run("broken").list()[-1].id) + 10
        for folder in ("broken", "unbroken"):
            start(folder, steps)
            assert int(launcher.stdout.readline()) == 0
    assert resumed_from == sorted(set(resumed_from))
    ckpt("verify", "unbroken/model.pt", "broken/model.pt")
    assert sorted(os.listdir("broken")) == sorted(os.listdir("unbroken"))
