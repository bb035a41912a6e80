"""`load_into`."""

import collections
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import flip_in_the_middle
from test_loading import bytes_read

np = pytest.importorskip("numpy")
package = pytest.importorskip("ckpt")
pytestmark = [
    pytest.mark.usefixtures("ckpt"),
    pytest.mark.filterwarnings("error::ckpt.CheckpointWarning"),
]

STATE = {"fc.weight": np.arange(12, dtype="f4").reshape(3, 4), "fc.bias": np.ones(3, "f4")}


def zeros_like(state):
    return {name: np.zeros_like(array) for name, array in state.items()}


@pytest.fixture
def small_buffers(monkeypatch):
    monkeypatch.setattr(package._loading.reading, "_BUFFER", 256)


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors", "a.npz", "a.pdparams", "a/"])
def test_it_fills_in_place_from_any_format(name):
    package.save(STATE, name)
    target = zeros_like(STATE)
    assert package.load_into(dict(target), name) == ([], [])
    package.testing.assert_equal(target, STATE)


def test_a_file_object_nested_values_and_plain_ones():
    Pair = collections.namedtuple("Pair", "a b")

    def state(n):
        groups = [{"lr": n / 10, "betas": (n, n + 1), "pair": Pair(n, np.full(2, n))}]
        return {"state": {0: {"m": np.full(2, n)}}, "groups": groups, "step": n, "empty": {}}

    buffer, target = io.BytesIO(), state(0)
    package.save(state(3), buffer, format="torch")
    moment = target["state"][0]["m"]
    package.load_into(target, io.BytesIO(buffer.getvalue()), tensors_only=True)
    assert (target["step"], moment.tolist()) == (0, [3, 3])
    package.load_into(target, io.BytesIO(buffer.getvalue()))
    package.testing.assert_equal(target, state(3))
    assert target["state"][0]["m"] is moment
    assert target["groups"][0]["pair"].a == 3


@pytest.mark.usefixtures("small_buffers")
def test_views_are_filled_and_their_gaps_are_not():
    values = np.arange(2 * 3 * 100, dtype="f4").reshape(2, 3, 100)
    package.save(dict.fromkeys(["gaps", "turned", "back", "big"], values), "a.pt")
    base = np.full((2, 3, 200), -1, "f4")
    target = {"gaps": base[..., ::2], "turned": np.zeros((100, 3, 2), "f4").T}
    target.update(back=np.zeros_like(values)[::-1], big=np.zeros_like(values, ">f4"))
    package.load_into(target, "a.pt")
    assert all(np.array_equal(array, values) for array in target.values())
    assert (base[..., 1::2] == -1).all()
    np.save("alone.npy", values)
    package.load_into(base[..., 1::2], "alone.npy")
    assert np.array_equal(base, values.repeat(2, axis=2))


MISFITS = [
    ({"fc.weight": STATE["fc.weight"]}, "the checkpoint lacks 'fc.bias'"),
    ({**STATE, "more": np.ones(1)}, "the target has no place for 'more'"),
    ({**STATE, "epoch": 1}, "no place for 'epoch'; use tensors_only=True"),
    ({"net": STATE}, 'use strip_prefix="net."'),
    ({"net": STATE, "epoch": 1}, 'use root="net"'),
    ({"weight": STATE["fc.weight"], "bias": STATE["fc.bias"]}, 'use add_prefix="fc."'),
    (
        {**STATE, "fc.bias": np.ones(4, "f4")},
        "'fc.bias': the checkpoint has [4], and the target [3]",
    ),
    ({**STATE, "fc.weight": STATE["fc.weight"].T}, "use preset= or transpose="),
    ({**STATE, "fc.bias": None}, "'fc.bias': only the target has a tensor here"),
    ({**STATE, "fc.bias": np.ones(3, "i4")}, "'fc.bias': int32 does not become float32"),
]


@pytest.mark.parametrize(("stored", "words"), MISFITS)
def test_a_misfit_is_named_before_anything_is_written(stored, words):
    package.save(stored, "a.pt")
    target = zeros_like(STATE)
    with pytest.raises(package.Error, match=re.escape(words)):
        package.load_into(target, "a.pt")
    assert not any(array.any() for array in target.values())
    if remedy := re.search(r"use (\w+=\S+)$", words.replace("transpose=", "")):
        package.load_into(target, "a.pt", **eval(f"dict({remedy[1]})"))
        package.testing.assert_equal(target, STATE)


def test_without_strict_the_names_are_returned_unless_none_matches():
    package.save({"fc.bias": STATE["fc.bias"], "epoch": 1}, "a.pt")
    target = zeros_like(STATE)
    result = package.load_into(target, "a.pt", False)
    assert (result.missing_keys, result.unexpected_keys) == (["fc.weight"], ["epoch"])
    assert (target["fc.bias"].all(), target["fc.weight"].any()) == (True, False)
    with pytest.raises(package.Error, match="lacks 'other'"):
        package.load_into({"other": np.zeros(3)}, "a.pt", strict=False)


def test_tied_names_need_one_value():
    shared = np.zeros(3)
    target = {"embedding": shared, "head": shared[:]}
    for number, names in enumerate((["head"], ["embedding", "head"]), 1):
        package.save({name: np.full(3, float(number)) for name in names}, "a.safetensors")
        assert package.load_into(target, "a.safetensors") == ([], [])
        assert shared.tolist() == [number] * 3
    package.save({"embedding": np.ones(3), "head": np.array([1.0, 1, 5])}, "a.safetensors")
    with pytest.raises(package.Error, match="tied in the target, but differ"):
        package.load_into(target, "a.safetensors")
    assert shared.tolist() == [2] * 3
    package.load_into(target, "a.safetensors", exclude="embedding")
    assert shared.tolist() == [1, 1, 5]


def test_another_dtype_is_never_a_silent_change():
    package.save({"w": np.array([0.1, 3], "f4"), "n": np.array([7], "i8")}, "a.pt")
    target = {"w": np.zeros(2, "f8"), "n": np.zeros(1, "i1")}
    package.load_into(target, "a.pt")
    assert (target["w"].tolist(), target["n"].tolist()) == ([np.float32(0.1), 3], [7])
    target["w"] = np.zeros(2, "f2")
    with pytest.warns(package.CheckpointWarning, match="'w': rounded from float32 to"):
        package.load_into(target, "a.pt")
    assert target["w"].tolist() == [np.float16(0.1), 3]
    package.load_into(target, "a.pt", cast="float16")
    package.save({"w": np.ones(2, "f2"), "n": np.array([700])}, "a.pt")
    with pytest.raises(package.Error, match="'n'.*allow_overflow=True"):
        package.load_into(target, "a.pt")


def test_damage_and_targets_that_cannot_be_filled():
    package.save({"w": np.ones((100, 100))}, "a.pt")
    flip_in_the_middle("a.pt")
    for array in (np.zeros((100, 100)), np.zeros((100, 100)).T):
        with pytest.raises(package.Error, match="'w': checksum mismatch"):
            package.load_into({"w": array}, "a.pt")
    with pytest.raises(package.Error, match="'w': this array is read-only"):
        package.load_into({"w": np.broadcast_to(0.0, (100, 100))}, "a.pt")
    with pytest.raises(TypeError, match="a module or a state dict, not a str"):
        package.load_into("a.pt", {})


def test_it_makes_no_second_copy():
    code = """
import ckpt, numpy
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
target = {"plain": numpy.ones((2, 9_000_000), "f4"), "back": numpy.ones((2, 9_000_000), "f4")[::-1]}
before = peak()
ckpt.load_into(target, "a.pt")
assert peak() - before < 64 << 10
assert not target["plain"].any() and not target["back"].any()
"""
    state = dict.fromkeys(["plain", "back"], np.zeros((2, 9_000_000), "f4"))
    package.save(state, "a.pt", sync=False)
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.usefixtures("small_buffers")
def test_a_torch_module(torch):
    class Counting(torch.nn.Module):
        count = 0

        def get_extra_state(self):
            return {"count": self.count}

        def set_extra_state(self, state):
            self.count = state["count"]

    def build():
        nn = torch.nn
        layers = [nn.Embedding(9, 4), nn.Linear(4, 9), nn.Conv2d(4, 5, 3), nn.BatchNorm1d(3)]
        model = nn.Sequential(*layers, Counting()).bfloat16()
        model[1].weight = model[0].weight
        return model

    trained, model = build(), build().to(memory_format=torch.channels_last)
    trained[3](torch.rand(5, 3).bfloat16())
    trained[4].count = 7
    torch.save(trained.state_dict(), "a.pt")
    addresses = [each.data_ptr() for each in model.parameters()]
    loss = model[1](torch.ones(4, dtype=torch.bfloat16, requires_grad=True)).sum()
    package.load_into(model, "a.pt")
    torch.testing.assert_close(model.state_dict(), trained.state_dict(), rtol=0, atol=0)
    assert [each.data_ptr() for each in model.parameters()] == addresses
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

    with torch.inference_mode():
        served = build().to(memory_format=torch.channels_last)
    package.load_into(served, "a.pt")
    assert torch.equal(served[2].weight, trained[2].weight)


def test_torch_tensors_that_cannot_be_filled(torch):
    package.save({"weight": torch.ones(2, 2)}, "a.pt")
    freed, copying = torch.ones(2, 2), torch.nn.Linear(2, 2, bias=False)
    freed.untyped_storage().resize_(0)
    copying.register_state_dict_post_hook(lambda _, s, *__: s.update(weight=s["weight"].clone()))
    for target, words in [
        (torch.nn.Linear(2, 2, bias=False, device="meta"), "to_empty"),
        (torch.nn.LazyLinear(2, bias=False), "no shape yet"),
        (copying, "has a copy"),
        ({"weight": freed}, "has memory for its shape"),
        ({"weight": torch.ones(2, 2).to_sparse()}, "only a dense tensor"),
        ({"weight": torch.ones(1, 2).expand(2, 2)}, "expanded"),
    ]:
        with pytest.raises(package.Error, match=f"^'weight': .*{words}"):
            package.load_into(target, "a.pt")
    package.save({"weight": torch.ones(2, 2).to(torch.float8_e4m3fn)}, "a.pt")
    with pytest.raises(package.Error, match='dequantize="float32"'):
        package.load_into({"weight": torch.zeros(2, 2)}, "a.pt")
    package.load_into({"weight": torch.zeros(2, 2)}, "a.pt", cast="float32")


def test_the_target_guides_a_preset(torch):
    nn = torch.nn
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4), nn.Linear(4, 3, bias=False))
    model.double().append(nn.PReLU())
    stored = {"0.weight": (9, 4), "1.weight": (4, 4), "1.bias": (4,), "2.weight": (4, 3)}
    stored = {name: torch.rand(shape) for name, shape in {**stored, "3._weight": (1,)}.items()}
    package.save(stored, "a.pdparams")
    package.load_into(model, "a.pdparams", preset="paddle-to-torch")
    expected = [each.t() if name[0] in "12" else each for name, each in stored.items()]
    assert [each.tolist() for each in model.parameters()] == [each.tolist() for each in expected]
    with pytest.warns(package.CheckpointWarning, match="'1.weight'.*preset=\"paddle-to-torch\""):
        package.load_into(model, "a.pdparams", strict=False, include="1.*")


@pytest.fixture
def as_rank(torch):
    """Makes this process one rank of four, in a job where nothing can be exchanged."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def leave():
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    def join(rank):
        leave()
        torch.distributed.init_process_group("fake", rank=rank, world_size=4, store=FakeStore())
        return init_device_mesh("cpu", (2, 2))

    yield join
    leave()


@pytest.mark.parametrize("rank", range(4))
def test_a_dtensor_reads_only_its_own_piece(torch, as_rank, rank):
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.placement_types import _StridedShard

    mesh = as_rank(rank)
    cases = {
        "rows": ((1024, 1024), [Shard(0), Shard(0)]),
        "grid": ((5, 7), [Shard(1), Shard(0)]),
        "too_few": ((1, 3), [Shard(0), Replicate()]),
        "everywhere": ((3,), [Replicate(), Replicate()]),
        "scalar": ((), [Replicate(), Replicate()]),
        "fsdp_over_tp": ((11, 2), [_StridedShard(0, split_factor=2), Shard(0)]),
        "interleaved": ((12, 4), [_StridedShard(0, split_factor=3), Shard(1)]),
    }
    whole = {name: torch.rand(shape) for name, (shape, _) in cases.items()}
    package.save(whole, "a.pt", sync=False)

    def spread(values):
        return {
            name: distribute_tensor(values(whole[name]), mesh, placements, src_data_rank=None)
            for name, (_, placements) in cases.items()
        }

    target, expected = spread(lambda each: each.double() * 0), spread(torch.Tensor.double)
    start = bytes_read()
    package.load_into(target, "a.pt")
    assert bytes_read() - start < 0.3 * Path("a.pt").stat().st_size
    for name in cases:
        assert torch.equal(target[name].to_local(), expected[name].to_local()), name
    target["grid"] = DTensor.from_local(torch.zeros(5, 7), mesh, [Partial(), Replicate()])
    with pytest.raises(package.Error, match="'grid': .*Partial"):
        package.load_into(target, "a.pt")


@pytest.mark.usefixtures("small_buffers")
def test_a_paddle_layer(paddle):
    def build():
        return paddle.nn.Sequential(paddle.nn.Linear(4, 30), paddle.nn.BatchNorm1D(30))

    trained, model = build(), build()
    trained(paddle.rand([5, 4]))
    paddle.save(trained.state_dict(), "a.pdparams")
    # With this, its state dict has copies.
    model = paddle.amp.decorate(model, level="O2", dtype="bfloat16", save_dtype="float64")
    dtypes = {n: str(each.dtype)[7:] for n, each in model.state_dict(use_hook=False).items()}
    package.load_into(model, "a.pdparams", cast=dtypes)
    package.testing.assert_equal("a.pdparams", model.state_dict(use_hook=False), cast=dtypes)

    for dtype in ("float32", "bfloat16"):
        values = paddle.rand([30, 40]).astype(dtype)
        package.save([values, values[:2]], "a.pt")
        base = paddle.zeros([40, 32], dtype)
        package.load_into([base[:, :30].t(), base[:, 30:].t()], "a.pt")
        package.testing.assert_equal(paddle.concat([values, values[:2]]).t(), base)


def test_a_paddle_layer_guides_a_preset(paddle):
    nn = paddle.nn
    layers = [nn.Embedding(4, 4), nn.Linear(4, 4, bias_attr=False), nn.Linear(4, 4)]
    model = nn.Sequential(*layers)
    nn.utils.weight_norm(layers[2], dim=1)
    shapes = {"0.weight": (4, 4), "1.weight": (4, 4), "2.weight_v": (4, 4), "2.weight_g": (4, 1)}
    chance = np.random.default_rng(0)
    stored = {name: chance.random(shape, "f4") for name, shape in {**shapes, "2.bias": 4}.items()}
    package.save(stored, "a.pt")
    package.load_into(model, "a.pt", preset="torch-to-paddle")
    assert np.array_equal(layers[0].weight.numpy(), stored["0.weight"])
    assert np.array_equal(layers[1].weight.numpy(), stored["1.weight"].T)
    assert np.array_equal(layers[2].weight_v.numpy(), stored["2.weight_v"].T)
    # Only the values of the fresh layer show that it has another `dim`.
    model = nn.Sequential(*layers[:2], nn.utils.weight_norm(nn.Linear(4, 4)))
    with pytest.raises(package.Error, match="build the Paddle model with dim=1"):
        package.load_into(model, "a.pt", preset="torch-to-paddle")


@pytest.mark.usefixtures("small_buffers")
def test_a_oneflow_module(flow):
    def build():
        return flow.nn.Sequential(flow.nn.Linear(40, 30), flow.nn.BatchNorm1d(30))

    trained, model = build(), build()
    trained(flow.rand(5, 40))
    package.save(trained.state_dict(), "a.pt")
    package.load_into(model, "a.pt")
    package.testing.assert_equal("a.pt", model.state_dict())
