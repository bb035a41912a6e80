"""Tensors that ckpt cannot read where they are, gathered tensors, and `map_location`."""

import contextlib
import os
import random
import warnings
import weakref

import pytest

np = pytest.importorskip("numpy")
package = pytest.importorskip("ckpt")
pytestmark = [
    pytest.mark.usefixtures("ckpt"),
    pytest.mark.filterwarnings("error::ckpt.CheckpointWarning"),
]
both_saves = pytest.mark.parametrize(
    "save", [package.save, lambda *given: package.async_save(*given).wait()], ids=["now", "async"]
)


@pytest.fixture(autouse=True)
def nothing_is_announced_yet(monkeypatch):
    monkeypatch.setattr(package._devices, "_announced", set())


def watched_device(torch, name):
    """A mode that counts the bytes which leave a device. Any device but "real" is simulated."""

    class Device(torch.overrides.TorchFunctionMode):
        copied = 0
        uploads = []
        storages = weakref.WeakSet()

        def put(self, tensor):
            if name == "real":
                return tensor.cuda()
            tensor = tensor.clone()
            self.storages.add(tensor.untyped_storage())
            return tensor

        def __torch_function__(self, function, types, given=(), keywords=None):
            if function is torch.Tensor.copy_ and given[0].untyped_storage() in self.storages:
                self.uploads.append(given[1].nbytes)
            source = given[-1] if function is torch.Tensor.copy_ else next(iter(given), None)
            if not torch.is_tensor(source):
                return function(*given, **(keywords or {}))
            simulated = source.untyped_storage() in self.storages
            if function in (torch.Tensor.cpu, torch.Tensor.copy_) and (simulated or source.is_cuda):
                self.copied += source.nbytes
            if simulated:
                assert function is not torch.Tensor.numpy
                if function is torch.Tensor.cpu:
                    return source.clone()
                asked = getattr(getattr(function, "__self__", None), "__name__", "")
                answers = {"device": torch.device(name), "is_cpu": False}
                answers["is_cuda"] = name.startswith("cuda")
                if asked in answers:
                    return answers[asked]
            return function(*given, **(keywords or {}))

    return Device()


@pytest.fixture(params=["cuda:1", "rocm", "xpu:0", pytest.param("real", marks=pytest.mark.gpu)])
def device(request, torch, monkeypatch):
    """One that only torch can read. CUDA's runtime does not know the simulated one's memory."""

    def refuse(_address):
        raise package.Error("the driver is too old", "unsupported")

    if request.param == "real":
        if not torch.cuda.is_available():
            pytest.skip("there is no GPU")
        monkeypatch.setattr(package._core, "check_cuda_memory", refuse)
    if request.param == "rocm":
        monkeypatch.setattr(torch.version, "hip", "6.2")
        monkeypatch.setattr(package._core, "check_cuda_memory", lambda _address: None)
    return watched_device(torch, request.param.replace("rocm", "cuda:0"))


def falls_back():
    return pytest.warns(package.CheckpointWarning, match="copied to the host by their framework")


@both_saves
def test_the_framework_copies_shared_memory_once_and_ties_stay(torch, device, save):
    def state_of(weight, fused):
        state = {"rows": weight[2:5], "embedding": weight, "head": weight.detach()}
        state.update(turned=weight.t(), column=weight[:, 1], none=weight[:0])
        state.update(zip("qkv", fused.split(4, dim=1), strict=True))
        return {**state, "q_again": fused[:, :4], "parameter": torch.nn.Parameter(weight)}

    torch.manual_seed(0)
    weight, fused = torch.randn(10, 8), torch.randn(5, 12).bfloat16()
    state = state_of(device.put(weight), device.put(fused))
    with falls_back() as caught, device:
        save(state, "a.pt")
    assert [each.filename for each in caught] == [__file__]
    assert device.copied == weight.nbytes + fused.nbytes
    loaded = torch.load("a.pt", weights_only=True)
    for name, tensor in state_of(weight, fused).items():
        assert (type(loaded[name]), loaded[name].dtype) == (type(tensor), tensor.dtype)
        assert torch.equal(loaded[name], tensor)
    assert loaded["head"].data_ptr() == loaded["embedding"].data_ptr()
    assert loaded["q"].data_ptr() == loaded["q_again"].data_ptr()
    # A second warning would be an error.
    with device:
        save(state, "b.pt")


def test_the_framework_copies_only_what_the_views_cover(torch, device):
    chance = random.Random(0)
    flat = torch.arange(200, dtype=torch.int32)
    there = device.put(flat)
    with falls_back():
        for count in (1, 2, 3, 5, 8, 8, 20, 20):
            starts = [5 * chance.randrange(36) for _ in range(count)]
            slices = [slice(start, start + 5 * chance.randrange(1, 5)) for start in starts]
            device.copied = 0
            with device:
                package.save([there[each] for each in slices], "a.pt")
            expected = [flat[each].tolist() for each in slices]
            assert [back.tolist() for back in package.load("a.pt")] == expected
            assert device.copied == 4 * len({value for each in expected for value in each})


def test_the_warning_does_not_cost_the_save(torch, device):
    state = {"w": device.put(torch.ones(3))}
    with pytest.raises(package.CheckpointWarning), device:
        package.save(state, "a.pt")
    assert package.load("a.pt")["w"].tolist() == [1, 1, 1]


def test_a_device_that_hides_its_memory_ties_only_what_is_tied(torch):
    with contextlib.suppress(RuntimeError):  # It can be started only once.
        pytest.importorskip("torch._lazy.ts_backend").init()
    weight = torch.arange(6.0).reshape(2, 3).to("lazy")
    state = {"w": weight, "tied": weight.detach(), "first": weight[0], "second": weight[1]}
    state.update(equal=weight + 0, scalar=weight.sum())
    with falls_back():
        package.save(state, "a.pt")
    loaded = torch.load("a.pt", weights_only=True)
    assert {k: v.tolist() for k, v in loaded.items()} == {k: v.tolist() for k, v in state.items()}
    assert loaded["w"].data_ptr() == loaded["tied"].data_ptr() != loaded["equal"].data_ptr()


@pytest.mark.parametrize("place", ["gpu", "other"])
def test_paddle_copies_tied_tensors_once(paddle, monkeypatch, place):
    class Place:
        def is_cpu_place(self):
            return False

        def is_gpu_place(self):
            return place == "gpu"

        def __str__(self):
            return place

    weight = paddle.arange(6.0).reshape([2, 3]).cpu()
    state = {"w": weight, "tied": weight.detach(), "first": weight[0], "second": weight[1]}
    there, copies = {each.data_ptr() for each in state.values()}, []
    real_place = paddle.Tensor.place

    def place_of(tensor):
        return Place() if tensor.data_ptr() in there else real_place.__get__(tensor)

    def copy(tensor):
        copies.append(paddle.to_tensor(tensor.numpy(), place="cpu"))
        return copies[-1]

    with falls_back(), monkeypatch.context() as patch:
        patch.setattr(paddle.Tensor, "place", property(place_of))
        patch.setattr(paddle.Tensor, "cpu", copy)
        package.save(state, "a.pt")
    assert len(copies) == 3
    loaded = package.load("a.pt")
    assert {k: v.tolist() for k, v in loaded.items()} == {k: v.tolist() for k, v in state.items()}
    assert loaded["w"] is loaded["tied"]


def test_other_libraries_copy_their_arrays_too():
    values = np.arange(6, dtype="i2").reshape(2, 3)

    class OnRocm:
        def __dlpack_device__(self):
            return 10, 0

        def __dlpack__(self, *, dl_device, copy):
            assert (dl_device, copy) == ((1, 0), True)
            return values.__dlpack__()

    class Older(OnRocm):
        def __dlpack__(self, stream=None):
            raise AssertionError("the device's own memory was asked for")

    class WithGet(Older):
        def get(self):
            return values

    class WithArray(Older):
        def __array__(self, dtype=None, copy=None):
            return values

    with falls_back():
        package.save([OnRocm(), WithGet(), WithArray()], "a.pt")
    assert [back.tolist() for back in package.load("a.pt")] == [values.tolist()] * 3
    with pytest.raises(package.Error, match="^'w': "):
        package.save({"w": Older()}, "b.pt")


def test_each_gathered_tensor_leaves_its_device_before_the_next_comes(torch, device):
    gathered = []

    class Spread(torch.Tensor):
        def full_tensor(self):
            assert all(storage() is None for storage in gathered)
            whole = device.put(self.as_subclass(torch.Tensor).repeat(2))
            gathered.append(weakref.ref(whole.untyped_storage()))
            return whole

    state = [torch.full([2], float(number)).as_subclass(Spread) for number in range(3)]
    with device:
        package.save(state, "a.pt", global_dst_rank=0)
    assert [back.tolist() for back in package.load("a.pt")] == [[n] * 4 for n in range(3)]


def test_gathering_keeps_the_ties_of_tensors_that_every_rank_has(torch, device):
    weight = device.put(torch.arange(4.0))

    class Replicated(torch.Tensor):
        def full_tensor(self):
            return weight.detach()

        to_local = full_tensor

    state = [torch.empty(4).as_subclass(Replicated) for _ in range(2)]
    with warnings.catch_warnings(), device:
        warnings.simplefilter("ignore")
        package.save(state, "a.pt", global_dst_rank=0)
    first, second = package.load("a.pt")
    assert first is second
    assert first.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["cuda:1", "xpu:0"])
def test_load_into_goes_to_a_device_through_two_small_buffers(torch, monkeypatch, name):
    device, queued, pinned = watched_device(torch, name), [], []
    real_copy, real_empty = torch.Tensor.copy_, torch.empty

    class Stream:
        """As late as a GPU may be: nothing is copied until somebody waits."""

        def synchronize(self):
            while queued:
                real_copy(*queued.pop(0))

    class Queueing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, given=(), keywords=None):
            if function is real_copy and (keywords or {}).get("non_blocking"):
                return queued.append(given)
            return function(*given, **(keywords or {}))

    def empty(*given, pin_memory=False, **keywords):
        pinned.extend(given * pin_memory)
        return real_empty(*given, **keywords)

    monkeypatch.setattr(package._loading.reading, "_BUFFER", 4096)
    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(torch.cuda, "device", lambda _device: contextlib.nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _device: Stream())
    state = {"rows": torch.rand(50, 70), "long": torch.rand(2, 3, 3000).bfloat16()}
    state.update({f"small{n}": torch.rand(n) for n in range(40)}, scalar=torch.tensor(3))
    package.save(state, "a.pt")
    target = {key: device.put(torch.zeros_like(each)) for key, each in state.items()}
    target["rows"] = device.put(torch.zeros(70, 50)).t()
    with device, Queueing():
        package.load_into(target, "a.pt")
        assert not queued
    torch.testing.assert_close(target, state, rtol=0, atol=0)
    assert pinned == ([4096] * 2 if name.startswith("cuda") else [])
    assert sum(device.uploads) == sum(each.nbytes for each in state.values())
    assert max(device.uploads) <= 4096


def require_refused(framework, location, cause):
    # Before the file is opened, too.
    with pytest.raises(package.Error, match=cause) as caught:
        package.load("absent.pt", framework, location)
    assert caught.value.kind == "usage"


def test_map_location_with_numpy():
    package.save({"w": np.arange(3)}, "a.pt")
    assert package.load("a.pt", map_location="cpu")["w"].tolist() == [0, 1, 2]
    require_refused("numpy", "cuda:0", "always on the CPU")
    require_refused("numpy", "meta", "framework='torch'")
    require_refused("torch", {"cuda:1": "cpu"}, "not a function or a dict")


def test_map_location_with_torch(torch):
    weight = torch.nn.Parameter(torch.ones(300, 300).bfloat16())
    package.save({"w": weight, "tied": weight.detach(), "none": torch.ones(0), "n": 3}, "a.pt")
    with torch.device("meta"):
        for location in (None, "cpu", torch.device("cpu")):
            loaded = package.load("a.pt", "torch", location)
            assert loaded["none"].is_cpu
            assert loaded["w"].is_cpu
    assert torch.equal(loaded["w"], weight)

    # With its data damaged, since none is to be read.
    with open("a.pt", "r+b") as file:
        file.seek(os.path.getsize("a.pt") // 2)
        file.write(b"damage")
    loaded = package.load("a.pt", "torch", map_location="meta")
    assert loaded["w"].is_meta
    assert loaded["tied"] is loaded["w"]
    assert loaded["n"] == 3
    assert (loaded["w"].dtype, loaded["w"].shape) == (weight.dtype, weight.shape)
    assert package.open("a.pt")["w"].read("torch", "meta").is_meta
    require_refused("torch", "cuda:99", "map_location='cuda:99'")
    require_refused("torch", "nowhere", "map_location='nowhere'")


def test_map_location_with_paddle(paddle, monkeypatch):
    half = paddle.ones([2]).astype("bfloat16")
    package.save({"w": np.ones(2), "half": half, "eighth": half.astype("float8_e4m3fn")}, "a.pt")
    places, to_tensor = [], paddle.to_tensor
    monkeypatch.setattr(
        paddle,
        "to_tensor",
        lambda data, place: places.append(place) or to_tensor(data, place=place),
    )
    for location in ("cpu", paddle.CPUPlace()):
        loaded = package.load("a.pt", "paddle", location)
        assert all(each.place.is_cpu_place() for each in loaded.values())
        assert [each.astype("float32").tolist() for each in loaded.values()] == [[1, 1]] * 3
        # Without a place, a build for GPUs would have used its current device.
        assert all(each is not None and each.is_cpu_place() for each in places[-3:])
    require_refused("paddle", "gpu:99", "GPU")
    require_refused("paddle", "nowhere", "map_location='nowhere'")
    require_refused("paddle", "meta", "framework='torch'")


def test_map_location_keeps_paddle_off_its_gpu(paddle):
    if paddle.device.cuda.device_count() == 0:
        pytest.skip("there is no GPU that Paddle can use")
    package.save({"w": np.ones(2)}, "a.pdparams")
    assert package.load("a.pdparams", "paddle")["w"].place.is_gpu_place()
    assert package.load("a.pdparams", "paddle", "cpu")["w"].place.is_cpu_place()


def test_map_location_with_oneflow(flow):
    package.save({"w": np.ones(2), "half": flow.ones(2).to(flow.bfloat16)}, "a.pt")
    for location in ("cpu", flow.device("cpu")):
        loaded = package.load("a.pt", "oneflow", location)
        assert [(each.is_cuda, each.tolist()) for each in loaded.values()] == [(False, [1, 1])] * 2
    require_refused("oneflow", "cuda:99", "GPU")
    require_refused("oneflow", "nowhere", "map_location='nowhere'")
