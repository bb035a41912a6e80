"""Change any one thing in a random checkpoint that torch saves, and ckpt must see it."""

import collections
import fractions
import itertools
import random
import zipfile
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
np = pytest.importorskip("numpy")
pytestmark = pytest.mark.filterwarnings("ignore")


class Config:
    pass


class OtherConfig:
    pass


class Tagged(torch.Tensor):
    pass


class Labelled(np.ndarray):
    pass


KEYS = [
    ("weight", "weights"),
    (7, 8),
    (9, "9"),
    (0.5, 0.75),
    (True, False),
    (None, ()),
    ((0, 1), (1, 0)),
    (b"key", "key"),
    (frozenset({1, 2}), frozenset({1, 3})),
]
SCALARS = [(1, 2), (1, 1.0), (0, False), (0.0, -0.0), (None, "None"), (2**70, 2**70 + 1)]
SCALARS += [("text", "Text"), (b"ab", "ab"), ({1, 2}, {1, 3}), ("x" * 5000, "x" * 4999 + "y")]


class Maker:
    """Makes the checkpoint of a seed. It differs in the `changed`-th of its things, if any."""

    def __init__(self, seed, changed=None, objects=True):
        self.random = random.Random(seed)
        self.changed = changed
        self.things = []
        self.leaves = [self.tensor, self.tensor, self.scalar, self.with_attribute]
        self.containers = [self.dict, self.list, self.dict_with_attribute]
        if objects:
            self.leaves += [self.subclass, self.quantized, self.sparse, self.array, self.fraction]
            self.leaves += [self.activation, self.tensor_in_set]
            self.containers += [self.object, self.cycle]

    def either(self, what, usual, other):
        self.things.append(what)
        return other if len(self.things) - 1 == self.changed else usual

    def value(self, depth):
        if depth > 0 and self.random.random() < 0.5:
            return self.random.choice(self.containers)(depth - 1)
        return self.random.choice(self.leaves)()

    def tensor(self):
        rows = self.random.randint(2, 4)
        bits = torch.tensor([self.random.getrandbits(30) for _ in range(rows)], dtype=torch.int32)
        bits[self.random.randrange(rows)] ^= self.either("bit", 0, 1 << self.random.randrange(30))
        dtype = self.either("dtype", torch.float32, torch.int32)
        return bits.view(dtype).reshape(self.either("shape", (rows, 1), (1, rows)))

    def scalar(self):
        return self.either("scalar", *self.random.choice(SCALARS))

    def with_attribute(self):
        tensor = torch.nn.Parameter(torch.ones(2))
        setattr(tensor, self.either("attribute name", "scale", "shift"), self.scalar())
        tensor.extra = self.tensor()
        return tensor

    def subclass(self):
        return self.tensor().as_subclass(self.either("tensor class", Tagged, torch.Tensor))

    def quantized(self):
        scale = self.either("scale", 0.5, 0.25)
        return torch.quantize_per_tensor(torch.zeros(2), scale, 0, torch.qint8)

    def sparse(self):
        return torch.sparse_coo_tensor([[self.either("index", 0, 1)]], [1.0], (3,))

    def array(self):
        return self.tensor().numpy().view(self.either("array class", Labelled, np.ndarray))

    def fraction(self):
        return fractions.Fraction(1, self.either("argument", 3, 4))

    def activation(self):
        return self.either("module class", torch.nn.Sigmoid, torch.nn.Tanh)()

    def tensor_in_set(self):
        return {(1, self.tensor())}

    def dict(self, depth):
        keys = self.random.sample(KEYS, self.random.randint(1, 3))
        return {self.either("key", *pair): self.value(depth) for pair in keys}

    def list(self, depth):
        items = [self.value(depth) for _ in range(self.random.randint(1, 3))]
        return items + self.either("item", [], [None])

    def dict_with_attribute(self, depth):
        entries = collections.OrderedDict(entry=self.value(depth))
        entries.note = self.scalar()
        return entries

    def object(self, depth):
        made = self.either("class", Config, OtherConfig)()
        made.member = self.value(depth)
        return made

    def cycle(self, depth):
        inner = [self.value(depth)]
        outer = [inner]
        inner.append(self.either("reference", outer, inner))
        return outer

    def save(self, path):
        torch.save({f"part{i}": self.value(3) for i in range(5)}, path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(f"{Path(path).stem}/extra/labels", self.either("record", "cat", "dog"))
        return self.things


def each_change(seed, **options):
    """Leaves the checkpoint in a.pt, and each of its variants in b.pt."""
    for changed, what in enumerate(Maker(seed, **options).save("a.pt")):
        Maker(seed, changed, **options).save("b.pt")
        yield f"the {what} that is thing {changed}"


SEEDS = range(12)


def test_the_seeds_change_every_kind_of_thing(ckpt):
    assert len(set(itertools.chain(*(Maker(seed).save("a.pt") for seed in SEEDS)))) == 16


@pytest.mark.parametrize("seed", SEEDS)
def test_verify_sees_any_one_change_and_convert_carries_it(ckpt, seed):
    for change in each_change(seed):
        assert ckpt("verify", "a.pt", "b.pt", code=None).returncode == 1, change
        ckpt("convert", "b.pt", "c.pt", "--force", "--no-sync", "--verify")
        assert ckpt("verify", "c.pt", "a.pt", code=None).returncode == 1, change
    Maker(seed).save("same.pt")
    assert ckpt.json("verify", "a.pt", "same.pt")["warnings"] == []


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_runs_manifest_sees_any_one_change(ckpt, seed):
    Maker(seed).save("a.pt")
    ckpt("save", "--run", "run", "--id", "1", "a.pt")
    manifest = next(Path("run/.ckpt-run").glob("[0-9]*.json"))
    ckpt("verify", "run/checkpoint-1", "--manifest", manifest)
    for change in each_change(seed):
        ckpt("save", "c.pt", "b.pt", "--force", "--no-sync")
        if ckpt("verify", "run/checkpoint-1", "c.pt", code=None).returncode == 1:
            assert ckpt("verify", "c.pt", "--manifest", manifest, code=None).returncode == 1, change


@pytest.mark.parametrize("target", ["safetensors", "pickle", "npz --tensors-only"])
@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_change_reaches_the_output_or_is_named(ckpt, seed, target):
    def convert(source):
        flags = f"--to {target} --force --no-sync --json".split()
        result = ckpt("convert", source, "out", *flags, code=None)
        return result, Path("out").read_bytes() if result.returncode == 0 else None

    for change in each_change(seed, objects=False):
        (before, first), (after, second) = convert("a.pt"), convert("b.pt")
        if first is None or first != second:
            continue
        said = before.stdout + after.stdout
        if "record" in change:
            assert "extra/labels" in said
        elif "--tensors-only" not in target or "scalar" not in change and "item" not in change:
            assert "-lost" in said or "flattening-loses" in said, change
