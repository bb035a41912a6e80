"""Saving and loading on a GPU. A save that falls back on torch's copy warns, and so fails these."""

import os
import subprocess
import sys

import pytest

package = pytest.importorskip("ckpt")
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.usefixtures("ckpt"),
    pytest.mark.filterwarnings("error::ckpt.CheckpointWarning"),
]


@pytest.fixture
def gpu(torch, monkeypatch):
    """The last one, so that a use of device 0 by mistake can show."""
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    monkeypatch.setattr(package._devices, "_announced", set())
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    with torch.cuda.device(device):
        yield device


def run_python(code, **variables):
    # For a process that has neither a context nor a budget yet.
    start = "import ckpt, torch, warnings\nwarnings.simplefilter('error', ckpt.CheckpointWarning)\n"
    subprocess.run([sys.executable, "-c", start + code], env=os.environ | variables, check=True)


def test_every_save_waits_for_the_current_stream(torch, gpu):
    run = package.Run("job")
    saves = [
        lambda state: package.save(state, "a.pt") or "a.pt",
        lambda state: run.save(state, 1),
        lambda state: package.async_save(state, "b.pt"),
        # Again, since pinning memory may itself wait for the device.
        lambda state: run.async_save(state, 2),
    ]
    with torch.cuda.stream(torch.cuda.Stream()):
        weight = torch.empty(2048, 2048, device=gpu)
        for number, save in enumerate(saves):
            weight.fill_(-1)
            torch.cuda._sleep(5 * 10**8)
            weight.fill_(number)
            saved = save({"w": weight.t()})
            weight.fill_(-2)
            path = saved if isinstance(saved, str) else saved.wait()
            assert (package.load(path)["w"] == number).all()


@pytest.mark.parametrize("save", [package.save, lambda *given: package.async_save(*given).wait()])
def test_dtypes_views_and_ties(torch, gpu, save):
    fused = torch.randn(300, 900, device=gpu)
    state = dict(zip("qkv", fused.split(300, dim=1), strict=True))
    for name in ("bool", "int8", "int64", "float16", "bfloat16", "complex64", "float8_e4m3fn"):
        state[name] = fused[:7, :5].abs().to(getattr(torch, name))
    state.update(tied=state["int64"].detach(), empty=fused[:0], host=torch.ones(2))
    save(state, "a.pt")
    loaded = torch.load("a.pt", weights_only=True)
    for name, tensor in state.items():
        assert (loaded[name].dtype, loaded[name].tolist()) == (tensor.dtype, tensor.cpu().tolist())
    assert loaded["tied"].data_ptr() == loaded["int64"].data_ptr()


def test_an_array_that_has_only_dlpack(torch, gpu):
    tensor = torch.arange(5, device=gpu)

    class Array:
        def __dlpack__(self, **options):
            assert "dl_device" not in options or options["dl_device"] is None
            return tensor.__dlpack__(**options)

        def __dlpack_device__(self):
            return tensor.__dlpack_device__()

    package.save([Array()], "a.pt")
    assert package.load("a.pt")[0].tolist() == [0, 1, 2, 3, 4]


def test_only_the_device_of_the_tensors_gets_a_context(gpu):
    run_python(f"""
torch.cuda.set_device({gpu.index})
state = [torch.ones(1 << 24, device="{gpu}")]
ckpt.save(state, "a.pt")
ckpt.async_save(state, "a.pt").wait()
ckpt.set_staging_budget(1 << 20)
ckpt.async_save(state, "a.pt").wait()
devices = range(torch.cuda.device_count())
assert [each for each in devices if torch._C._cuda_hasPrimaryContext(each)] == [{gpu.index}]
""")


def test_the_ranks_of_a_machine_divide_the_budget(gpu):
    # With so many, the tensor is over the budget, and is written before the call returns.
    code = f"""
assert ckpt.async_save([torch.ones(1 << 26, device="{gpu}")], "a.pt").done()
"""
    run_python(code, LOCAL_WORLD_SIZE="100000")
    assert package.load("a.pt")[0].all()


def test_saves_that_are_pending_at_exit_outlive_the_runtime(gpu):
    run_python(f"""
for name in "abc":
    ckpt.async_save([torch.ones(1 << 24, device="{gpu}")], name + ".pt")
""")
    assert all(package.load(f"{name}.pt")[0].all() for name in "abc")


def test_gathering_takes_room_for_one_tensor(torch, gpu):
    class Spread(torch.Tensor):
        def full_tensor(self):
            return self.as_subclass(torch.Tensor).repeat(8)

    state = [torch.full([1 << 18], float(n), device=gpu).as_subclass(Spread) for n in range(10)]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    package.async_save(state, "a.pt", global_dst_rank=0).wait()
    assert torch.cuda.max_memory_allocated() - before < 2 * 8 * state[0].nbytes
    assert [(t.size, t.min(), t.max()) for t in package.load("a.pt")] == [
        (1 << 21, n, n) for n in range(10)
    ]


def test_map_location(torch, gpu):
    weight = torch.randn(3, 5).bfloat16()
    package.save({"w": weight, "tied": weight.detach(), "none": weight[:0]}, "a.pt")
    for location in (gpu, str(gpu), "cuda"):
        loaded = package.load("a.pt", "torch", location)
        assert {each.device for each in loaded.values()} == {gpu}
        assert torch.equal(loaded["w"].cpu(), weight)
        assert loaded["tied"] is loaded["w"]
    with gpu:
        assert all(each.is_cpu for each in package.load("a.pt", "torch").values())


def test_load_takes_large_tensors_to_the_device_in_pieces(torch, gpu):
    state = {"large": torch.randn(3000, 5000), "half": torch.randn(9, 7).bfloat16()}
    package.save(state, "a.pt")
    loaded = package.load("a.pt", "torch", gpu)
    assert all(torch.equal(loaded[name].cpu(), tensor) for name, tensor in state.items())
    turned = package.open("a.pt")["large"][::-1, 5].read("torch", gpu)
    assert torch.equal(turned.cpu(), state["large"][:, 5].flip(0))


def test_load_into_follows_the_stream_and_takes_no_second_copy(torch, gpu):
    state = {"large": torch.randn(6000, 5000), "turned": torch.randn(3000, 2000)}
    state.update(half=torch.randn(9, 7).half(), scalar=torch.tensor(3), host=torch.randn(4))
    package.save(state, "a.pt")
    with torch.cuda.stream(torch.cuda.Stream()):
        target = {name: torch.empty_like(tensor, device=gpu) for name, tensor in state.items()}
        target.update(turned=torch.empty(2000, 3000, device=gpu).t(), host=torch.empty(4))
        target["half"] = target["half"].float()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        # The buffers must not be filled again while their copies still wait behind this.
        torch.cuda._sleep(5 * 10**8)
        target["large"].fill_(-1)
        package.load_into(target, "a.pt")
    assert torch.cuda.max_memory_allocated() - before <= 32 << 20
    for name, tensor in state.items():
        assert torch.equal(target[name].cpu(), tensor.to(target[name].dtype))


def test_load_into_pins_little_and_only_on_its_own_device(torch, gpu):
    package.save([torch.ones(1 << 26)], "a.pt")
    run_python(f"""
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
target = [torch.zeros(1 << 26, device="{gpu}")]
sizes, empty = [], torch.empty
def watched(*given, pin_memory=False, **keywords):
    made = empty(*given, pin_memory=pin_memory, **keywords)
    sizes.extend([made.nbytes] * pin_memory)
    return made
torch.empty = watched
before = peak()
ckpt.load_into(target, "a.pt")
assert peak() - before < 96 << 10
assert sizes == [16 << 20] * 2 and target[0].all()
devices = range(torch.cuda.device_count())
assert [each for each in devices if torch._C._cuda_hasPrimaryContext(each)] == [{gpu.index}]
""")


def test_assert_equal_reads_the_device(torch, gpu):
    weight = torch.randn(300, 500)
    package.testing.assert_equal({"w": weight.to(gpu).t()}, {"w": weight.t()})
    with pytest.raises(AssertionError, match="value +w"):
        package.testing.assert_equal({"w": weight.to(gpu) + 1}, {"w": weight})
