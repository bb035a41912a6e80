"""Tensors whose memory is missing, shared or changing, and those that are more than their data."""

import collections.abc
import io
import os
import random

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


def require_refused(tensors):
    for name, tensor in tensors.items():
        for save in (package.save, package.async_save):
            with pytest.raises(package.Error, match=f"^'model.{name}': ") as caught:
                save({"model": {name: tensor}}, "a.pt")
            assert caught.value.kind == "unsupported"
    assert os.listdir() == []


def test_torch_tensors_without_their_memory_are_refused_by_name(torch):
    from torch._subclasses import FakeTensorMode

    def shrunk(tensor, size):
        tensor.untyped_storage().resize_(size)
        return tensor

    class Hollow(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_, **__):
            raise NotImplementedError

    require_refused(
        {
            "freed": shrunk(torch.ones(99), 0),
            "parameter": shrunk(torch.nn.Parameter(torch.ones(99)), 0),
            "conjugate": shrunk(torch.ones(99, dtype=torch.cfloat).conj(), 0),
            "short": shrunk(torch.ones(99), 395),
            "tail": shrunk(torch.ones(99)[90:], 40),
            "column": shrunk(torch.ones(9, 9)[:, 0], 40),
            "fake": FakeTensorMode().from_tensor(torch.ones(9)),
            "functional": torch._to_functional_tensor(torch.ones(9)),
            "zero": torch._efficientzerotensor(9),
            "hollow": torch.Tensor._make_wrapper_subclass(Hollow, [9]),
            "lazy": torch.nn.LazyLinear(2).weight,
            "buffer": torch.nn.LazyBatchNorm1d().running_mean,
            "meta": torch.ones(9, device="meta"),
            "sparse": torch.eye(3).to_sparse(),
            "storage": torch.ones(9).untyped_storage(),
        }
    )
    torch.vmap(lambda row: require_refused({"batched": row}) or row)(torch.ones(2, 3))
    real = torch.ones(9)
    with FakeTensorMode(allow_non_fake_inputs=True):
        require_refused({"traced": real})


def test_paddle_tensors_without_their_memory_are_refused_by_name(paddle):
    tensors = {name: paddle.ones([4, 6]) for name in ("_clear", "_clear_data", "_clear_dataptr")}
    for method, tensor in tensors.items():
        getattr(tensor, method)()
    with paddle.LazyGuard():
        tensors["lazy"] = paddle.nn.Linear(2, 2).weight
    tensors["sparse"] = paddle.eye(3).to_sparse_coo(2)
    if not paddle.__version__.startswith("2."):
        tensors["short"] = paddle.as_strided(paddle.ones([4]), [400, 600], [600, 1])
    require_refused(tensors)


def test_a_tensor_of_a_oneflow_graph_is_refused_by_name(flow):
    class Graph(flow.nn.Graph):
        def build(self, traced):
            require_refused({"traced": traced})
            return traced + 1

    assert Graph()(flow.ones(2)).tolist() == [2, 2]


def test_paddle_views_keep_their_values(paddle):
    base = paddle.arange(24, dtype="float32").reshape([4, 6])
    views = {"t": base.t(), "block": base[1:, 2:5], "step": base[::3], "row": base[2]}
    views.update(tail=base[1:], base=base, none=paddle.ones([0, 2]))
    package.save(views, "a.pdparams")
    loaded = package.load("a.pdparams")
    assert {k: v.tolist() for k, v in loaded.items()} == {k: v.tolist() for k, v in views.items()}


@pytest.mark.filterwarnings("ignore:.*prototype")
def test_a_wrapper_is_saved_whole(torch):
    masked = torch.masked.masked_tensor(torch.arange(3.0), torch.tensor([True, False, True]))
    package.save({"m": masked}, "a.pt", verify=True)
    assert torch.load("a.pt", weights_only=False)["m"].to_tensor(9).tolist() == [0, 9, 2]
    with pytest.raises(package.Error, match="'m'"):
        package.save({"m": masked}, "a.safetensors")


def test_attributes_are_kept_or_named(torch):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.axis, weight.scale = 1, torch.tensor(0.5)
    package.save({"w": weight}, "a.pt", verify=True)
    package.save(package.load("a.pt", "torch"), "b.pt")
    back = torch.load("b.pt", weights_only=True)["w"]
    assert (type(back), back.axis, back.scale) == (torch.nn.Parameter, 1, 0.5)
    with pytest.warns(package.CheckpointWarning, match="attributes"):
        package.load("a.pt")
    with pytest.warns(package.CheckpointWarning, match="attributes"):
        package.save({"w": weight}, "a.safetensors", verify=True)

    weight.hook, weight.itself = lambda: 0, weight
    with pytest.warns(package.CheckpointWarning, match="'w': .* 'hook', 'itself'") as caught:
        package.save({"w": weight}, "a.pt")
    assert [each.filename for each in caught] == [__file__]
    assert torch.load("a.pt", weights_only=True)["w"].axis == 1


def test_a_subclass_is_saved_as_a_plain_tensor_with_a_warning(torch):
    class Image(torch.Tensor):
        pass

    class Metres(np.ndarray):
        pass

    for value in (torch.ones(2).as_subclass(Image), np.ones(2).view(Metres)):
        with pytest.warns(package.CheckpointWarning, match=f"'x': .*{type(value).__name__}"):
            package.save({"x": value}, "a.pt")
        assert torch.load("a.pt", weights_only=True)["x"].tolist() == [1, 1]


def test_a_tensor_that_changes_during_the_save_is_named(torch):
    weight = torch.ones(1000)

    class Training(io.BytesIO):
        def write(self, data):
            weight.add_(1)
            return super().write(data)

    with pytest.warns(package.CheckpointWarning, match="'w': changed during the save"):
        package.save({"w": weight}, Training(), format="torch")

    class Offloading(collections.UserDict):
        def keys(self):
            weight.untyped_storage().resize_(0)
            return []

    with pytest.raises(package.Error, match="'w': .*freed"):
        package.save({"w": weight, "next": Offloading()}, "a.pt")


@both_saves
def test_overlapping_views_are_written_once(save):
    base = np.arange(40_000.0)
    save({str(start): base[start:] for start in range(20)}, "a.pt")
    assert os.path.getsize("a.pt") < base.nbytes * 1.1
    matrix = base.reshape(200, 200)
    save([base[:5], base[-5:], matrix[:, 0], matrix[:, 1]], "a.pt")
    assert os.path.getsize("a.pt") < base.nbytes / 20


@both_saves
@pytest.mark.parametrize("path", ["a.pt", "a.pkl", "a.safetensors"])
def test_random_views_of_one_buffer_keep_their_values(save, path):
    chance = random.Random(0)
    buffer = np.frombuffer(chance.randbytes(4096), "u1")

    def view():
        start, dtype = chance.randrange(1024), chance.choice(["u1", "i2", "i8"])
        array = buffer[start : start + 64 * chance.randrange(40)].view(dtype).reshape(-1, 8)
        array = array[:: chance.choice([1, 1, 3]), chance.randrange(3) :: chance.choice([1, 1, 9])]
        return array.T if chance.random() < 0.3 else array

    for count in (2, 3, 5, 40, 40):
        views = [view() for _ in range(count)]
        save(views, path)
        assert [back.tolist() for back in package.load(path)] == [each.tolist() for each in views]
