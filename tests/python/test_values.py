"""What people keep beside their tensors: saved from live values, and loaded and saved again."""

import argparse
import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import os
import pickle
import random
import threading
import types
from pathlib import Path

import pytest

np = pytest.importorskip("numpy")
package = pytest.importorskip("ckpt")
pytestmark = [
    pytest.mark.usefixtures("ckpt"),
    pytest.mark.filterwarnings("error::ckpt.CheckpointWarning"),
]

Point = collections.namedtuple("Point", "x y")


class Phase(enum.Enum):
    WARM = 1


class Schedule(str, enum.Enum):
    COSINE = "cosine"


@dataclasses.dataclass
class Config:
    @dataclasses.dataclass(frozen=True, slots=True)
    class Inner:
        depth: int

    held: object


class Mirror(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        vars(self).update(entries)


BUILTINS = [1 - 2j, range(2, 9, 3), slice(None, 4), collections.Counter("aab"), bytearray(b"\xff")]
BUILTINS += [collections.deque([1, 2], maxlen=3), collections.deque(), {frozenset({1}): 2}]
OBJECTS = [Path("a/b"), Phase.WARM, Config(Config.Inner(3)), Config, os.path.join, np.dtype("f4")]
OBJECTS += [argparse.Namespace(out=Path("x")), types.SimpleNamespace(a=[1]), decimal.Decimal("0.1")]
OBJECTS += [datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc), fractions.Fraction(1, 3)]
SUBCLASSES = [Schedule.COSINE, Point(1, 2), collections.defaultdict(list, a=[1]), frozenset({1})]


def typed(values):
    return [(type(value), value) for value in values]


def unpickled(path):
    return pickle.loads(Path(path).read_bytes())


def test_objects_come_back_through_pickle():
    package.save(BUILTINS + OBJECTS, "a.pkl", verify=True)
    assert typed(unpickled("a.pkl")) == typed(BUILTINS + OBJECTS)
    loaded = package.load("a.pkl")
    assert typed(loaded[: len(BUILTINS)]) == typed(BUILTINS)
    assert {type(each) for each in loaded[len(BUILTINS) :]} == {package.Object}
    package.save(copy.deepcopy(loaded), "b.pkl")
    assert typed(unpickled("b.pkl")) == typed(BUILTINS + OBJECTS)


def test_subclasses_keep_their_class_only_within_an_object():
    package.save([SUBCLASSES, Config(list(SUBCLASSES))], "a.pkl", verify=True)
    outside, inside = unpickled("a.pkl")
    assert typed(outside) == typed(["cosine", (1, 2), {"a": [1]}, {1}])
    assert typed(inside.held) == typed(SUBCLASSES)


def test_objects_come_back_through_torch(torch):
    safe = [torch.float16, torch.device("cuda", 1), torch.Size([2]), collections.Counter([3, 3])]
    package.save(safe, "a.pt", verify=True)
    assert typed(torch.load("a.pt", weights_only=True)) == typed(safe)
    assert typed(package.load("a.pt", "torch")[2:]) == typed(safe[2:])

    weight = torch.nn.Parameter(torch.ones(2))
    held = Config([weight, np.arange(2), np.array(["cat", "dog"]), functools.partial(max, 1)])
    run = package.Run("run")
    path = run.async_save([BUILTINS + OBJECTS, held, weight], 1, verify=True).wait()
    assert os.path.samefile(run.latest(verify=True), path)
    values, held, weight = torch.load(path, weights_only=False)
    assert typed(values) == typed(BUILTINS + OBJECTS)
    assert held.held[0] is weight
    assert [type(each) for each in held.held[1:3]] == [np.ndarray] * 2
    assert (held.held[2].tolist(), held.held[3](0)) == (["cat", "dog"], 1)


def test_paddle_gets_only_the_objects_that_it_loads(paddle):
    package.save([*OBJECTS, collections.Counter("a")], "a.pdparams", verify=True)
    assert typed(paddle.load("a.pdparams")) == typed([*OBJECTS, {"a": 1}])
    for value in (collections.deque([1]), range(3), Config(paddle.ones([2]))):
        with pytest.raises(package.Error, match="'value'"):
            package.save({"value": value}, "a.pdparams")


def test_oneflow_objects_and_modules(flow):
    package.save([OBJECTS, Config(flow.ones(2))], "a", format="oneflow-external", verify=True)
    values, held = flow.load("a")
    assert (typed(values), held.held.tolist()) == (typed(OBJECTS), [1, 1])
    flow.save({"model": flow.nn.Linear(2, 1)}, "b")
    package.save(package.load("b", "oneflow"), "c", format="oneflow-external")
    assert isinstance(flow.load("c")["model"].weight, flow.nn.Parameter)


@pytest.mark.parametrize("loader", ["ckpt", "torch"])
def test_random_generators_resume(torch, loader):
    legacy, modern, python = np.random.RandomState(1), np.random.default_rng(1), random.Random(1)
    state = [legacy.get_state(), modern.bit_generator.state, python.getstate(), modern]
    package.save(state, "a.pt", verify=True)
    expected = [legacy.rand(), modern.random(), python.random()]
    back = (
        package.load("a.pt", "torch")
        if loader == "ckpt"
        else torch.load("a.pt", weights_only=False)
    )
    legacy.set_state(back[0])
    modern.bit_generator.state = back[1]
    python.setstate(back[2])
    assert [legacy.rand(), modern.random(), python.random()] == expected
    assert loader == "ckpt" or back[3].random() == expected[1]


def test_a_scheduler_keeps_its_milestones(torch):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 2])
    package.save(scheduler.state_dict(), "a.pt")
    for back in (package.load("a.pt"), torch.load("a.pt", weights_only=True)):
        assert list(back["milestones"].elements()) == [2, 2]


def test_what_is_refused_is_named():
    class Local:
        pass

    class Shrinking:
        def __reduce__(self):
            shrinking.clear()
            return list, ()

    shrinking = {"a": Shrinking(), "b": 1}
    cycle, deep = {}, []
    cycle["up"] = cycle
    for _ in range(5000):
        deep = [deep]
    refused = [lambda: 0, Local(), threading.Lock(), (n for n in "a"), os, object(), shrinking]
    refused += [package.Object("a.B", {}), np.zeros(2, "M8[s]"), np.ma.masked_all(2)]
    for value, kind in [(each, "unsupported") for each in refused] + [
        (cycle, "limit"),
        (deep, "limit"),
    ]:
        with pytest.raises(package.Error, match=r"^'top\.7\.1[.']") as caught:
            package.save({"top": {7: (0, value)}}, "a.pt")
        assert caught.value.kind == kind
    with pytest.raises(package.Error, match=r"^'args\.held': .*lambda"):
        package.save({"args": Config(lambda: 0)}, "a.pt")
    assert os.listdir() == []


def test_a_module_is_refused_with_the_remedy(torch):
    with pytest.raises(package.Error, match=r"^'net': .*state_dict\(\)"):
        package.save({"net": torch.nn.ReLU()}, "a.pt")


def test_shared_values_do_not_multiply():
    doubling = [0]
    for _ in range(200):
        doubling = [doubling, doubling]
    with pytest.raises(package.Error) as caught:
        package.save(doubling, "a.pt")
    assert caught.value.kind == "limit"


def test_attributes_of_containers_are_kept_or_named():
    class Batch(list):
        pass

    batch = Batch([1])
    batch.origin = "disk"
    with pytest.warns(package.CheckpointWarning, match="'batch': .*'origin'"):
        package.save({"batch": batch, "quiet": Mirror(a=1, items=2)}, "a.pt")
    assert package.load("a.pt") == {"batch": [1], "quiet": {"a": 1, "items": 2}}
    ordered = collections.OrderedDict(a=1)
    ordered.version = 2
    package.save(ordered, "a.pt")
    assert package.load("a.pt").version == 2


def test_edits_to_members_are_saved():
    values = [argparse.Namespace(a=1, b=2), argparse.Namespace(), Mirror(rate=0.5), Config.Inner(1)]
    Path("a.pkl").write_bytes(pickle.dumps([*values, fractions.Fraction(1, 3)]))
    loaded = package.load("a.pkl")
    first, blank, mirror, _, fraction = (each.members for each in loaded)
    del first["a"]
    first.update(b=[3], c=Path("new"))
    blank["d"], mirror["rate"] = 4, 0.25
    package.save(loaded, "b.pkl")
    back = unpickled("b.pkl")
    assert back[:2] == [argparse.Namespace(b=[3], c=Path("new")), argparse.Namespace(d=4)]
    assert (type(back[2]), back[2]["rate"], back[2].rate) == (Mirror, 0.25, 0.25)
    for edit in (lambda: fraction.update(new=1), fraction.clear):
        edit()
        with pytest.raises(package.Error, match="^'4': "):
            package.save(loaded, "b.pkl")


def test_sharing_and_cycles_survive():
    child = Config(None)
    parent = child.held = Config([child, child])
    package.save([parent], "a.pkl", verify=True)
    loaded = package.load("a.pkl")
    assert loaded[0].members["held"][0].members["held"].class_name == "<cycle>"
    package.save(loaded, "b.pkl")
    for path in ("a.pkl", "b.pkl"):
        [parent] = unpickled(path)
        assert parent.held[0] is parent.held[1]
        assert parent.held[0].held is parent


def test_loading_and_saving_again_calls_nothing():
    class Call:
        def __reduce__(self):
            return os.mkdir, ("made",)

    Path("a.pkl").write_bytes(pickle.dumps([Call(), collections.defaultdict(os.getcwd)]))
    with pytest.warns(package.CheckpointWarning, match="can run any code"):
        loaded = package.load("a.pkl")
    assert loaded[1].default_factory is None
    package.save(loaded, "b.pkl")
    assert sorted(os.listdir()) == ["a.pkl", "b.pkl"]
    assert unpickled("b.pkl")[1].default_factory is os.getcwd


@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_an_edited_module_still_trains(torch, framework):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[1].bias = model[0].bias
    torch.save({"model": model, "random": np.random.get_state()}, "a.pt")
    state = package.load("a.pt", framework)
    state["model"].members["0"].members["weight"] = (
        state["model"].members["0"].members["weight"] * 0
    )
    package.save(state, "b.pt")
    back = torch.load("b.pt", weights_only=False)
    assert [type(each) for each in back["model"].parameters()] == [torch.nn.Parameter] * 3
    assert back["model"][0].weight.requires_grad
    assert back["model"][0].weight.tolist() == [[0, 0], [0, 0]]
    assert isinstance(back["random"][1], np.ndarray)


def test_a_tensor_that_cannot_be_loaded_is_named(torch):
    torch.save({"graph": [torch.eye(2).to_sparse()]}, "a.pt")
    with pytest.raises(package.Error, match=r"^'graph\.0': .*sparse"):
        package.load("a.pt")
    weight = torch.ones(2)
    weight.mask = torch.eye(2).to_sparse()
    torch.save({"w": weight}, "a.pt")
    with pytest.warns(package.CheckpointWarning, match=r"'w\.mask'"):
        assert package.load("a.pt", "torch")["w"].tolist() == [1, 1]


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize(
    "name", ["lightning.ckpt", "legacy-module.pkl", "python2-optimizer.pth.tar", "mps.pth"]
)
def test_real_files_are_saved_again_unchanged(ckpt, corpus, name):
    package.save(package.load(corpus / "torch" / name, "torch"), "again.pt")
    ckpt("verify", corpus / "torch" / name, "again.pt")
