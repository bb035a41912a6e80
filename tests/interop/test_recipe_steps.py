"""Random recipes, with NumPy as the judge of every step and of chains of them."""

import json
import math
import random
from pathlib import Path

import pytest

np = pytest.importorskip("numpy")


class Chain:
    """Each method adds a random step on `name`, does the same to `arrays`, and returns the name
    to go on with."""

    def __init__(self, seed, sides):
        self.random = random.Random(seed)
        numbers = np.random.default_rng(seed)
        shape = [self.random.choice(sides) for _ in range(2 if max(sides) > 99 else seed % 3 + 1)]
        dtype = self.random.choice(["float32", "float64", "int16"])
        # Multiples of 1/8, whose sums do not depend on their order.
        self.arrays = {
            f"{layer}.w": (numbers.integers(-800, 800, shape) / 8).astype(dtype) for layer in "ab"
        }
        if seed % 2:
            self.arrays["b.w"] = np.asfortranarray(self.arrays["b.w"])
        self.source = dict(self.arrays)
        self.steps = []

    def shape(self, name):
        return self.arrays[f"a.{name}"].shape

    def new_name(self):
        return f"s{len(self.steps)}"

    def axis(self, rank):
        return self.random.randrange(-rank, rank)

    def divisor(self, number):
        return self.random.choice([each for each in range(1, 7) if number % each == 0])

    def add(self, kind, takes, gives, work, **keys):
        templates = [["{p}." + name for name in names] for names in (takes, gives)]
        step = {kind: templates[0] if kind == "concat" else templates[0][0]}
        if gives != takes or kind in ("concat", "split"):
            step["to"] = templates[1] if kind == "split" else templates[1][-1]
        self.steps.append({**step, **keys})
        for layer in "ab":
            results = work(*(self.arrays.pop(f"{layer}.{name}") for name in takes))
            for name, result in zip(gives, results):
                self.arrays[f"{layer}.{name}"] = np.asarray(result)
        return gives[0]

    def change(self, kind, name, work, **keys):
        new = self.random.choice([name, self.new_name()])
        return self.add(kind, [name], [new], lambda x: [work(x)], **keys)

    def rename(self, name):
        return self.add("rename", [name], [self.new_name()], lambda x: [x])

    def copy(self, name):
        return self.add("copy", [name], [name, self.new_name()], lambda x: [x, x])

    def split(self, name):
        axis = self.axis(len(self.shape(name)))
        groups = self.divisor(self.shape(name)[axis])
        run = self.shape(name)[axis] // groups
        total = self.divisor(run)
        cuts = sorted(self.random.sample(range(1, total), min(total - 1, 2)))
        sizes = np.diff([0, *cuts, total]).tolist()

        def work(x):
            runs = np.split(x, groups, axis)
            parts = [np.split(each, [cut * run // total for cut in cuts], axis) for each in runs]
            return [np.concatenate(part, axis) for part in zip(*parts)]

        names = [f"{self.new_name()}_{i}" for i in range(len(sizes))]
        self.add("split", [name], names, work, axis=axis, groups=groups, sizes=sizes)
        return self.random.choice(names)

    def concat(self, name):
        first = self.split(name)
        split = self.steps[-1]
        names = [each[4:] for each in reversed(split["to"])]
        axis = split["axis"]
        groups = self.divisor(math.gcd(*(self.shape(each)[axis] for each in [first, *names])))

        def work(*parts):
            runs = zip(*(np.split(part, groups, axis) for part in parts))
            return [np.concatenate([part for run in runs for part in run], axis)]

        keys = {"axis": axis, "groups": groups, "sizes": split["sizes"][::-1]}
        return self.add("concat", names, [self.new_name()], work, **keys)

    def unstack(self, name):
        axis = self.axis(len(self.shape(name)))
        stem = self.new_name()
        self.numbered = [f"{stem}_{i}" for i in range(self.shape(name)[axis])]
        self.add("unstack", [name], self.numbered, lambda x: np.moveaxis(x, axis, 0), axis=axis)
        self.steps[-1]["to"] = f"{{p}}.{stem}_{{i}}"
        return self.random.choice(self.numbered)

    def stack(self, name):
        axis = self.axis(len(self.shape(self.unstack(name))) + 1)
        template = self.steps[-1]["to"]
        new = self.new_name()
        self.add("stack", self.numbered, [new], lambda *xs: [np.stack(xs, axis)], axis=axis)
        self.steps[-1]["stack"] = template
        return new

    def factors(self, name):
        first = self.divisor(math.prod(self.shape(name)))
        factors = [first, self.divisor(math.prod(self.shape(name)) // first), -1]
        return self.random.sample(factors, 3)

    def permute(self, name):
        if self.random.random() < 0.5:
            axes = self.random.sample(range(len(self.shape(name))), len(self.shape(name)))
            return self.change("permute", name, lambda x: x.transpose(axes), axes=axes)
        view, axes = self.factors(name), self.random.sample(range(3), 3)

        def work(x):
            return x.reshape(view).transpose(axes).reshape(x.shape)

        return self.change("permute", name, work, axes=axes, view=view)

    def reshape(self, name):
        keys = {"shape": self.factors(name), "from": self.shape(name)}
        return self.change("reshape", name, lambda x: x.reshape(keys["shape"]), **keys)

    def resize(self, name):
        axis = self.axis(len(self.shape(name)))
        old = self.shape(name)[axis]
        size = self.random.randint(1, old + 4)
        is_float = self.arrays[f"a.{name}"].dtype.kind == "f"
        fill = "mean" if is_float and self.random.random() < 0.7 else "zeros"

        def work(x):
            if size <= old:
                return x.take(range(size), axis)
            total = x.cumsum(axis, np.float64).take([-1], axis)
            pad = (total / old if fill == "mean" else np.zeros_like(total)).astype(x.dtype)
            return np.concatenate([x, pad.repeat(size - old, axis)], axis)

        return self.change("resize", name, work, axis=axis, size=size, fill=fill)

    def scale(self, name):
        by, add = self.random.uniform(-1.5, 1.5), self.random.choice([0, 0.3])

        def work(x):
            exact = x.astype(np.float64) * by + add
            return (exact if x.dtype.kind == "f" else np.rint(exact)).astype(x.dtype)

        return self.change("scale", name, work, by=by, add=add)

    def cast(self, name):
        is_float = self.arrays[f"a.{name}"].dtype.kind == "f"
        dtype = self.random.choice(["int32", "float32", "float64"] if is_float else ["int64"])
        return self.change("cast", name, lambda x: x.astype(dtype), dtype=dtype)

    def drop(self, name):
        self.copy(name)
        kept = self.steps[-1]["to"][4:]
        self.steps.append({"drop": "{p}." + name})
        del self.arrays[f"a.{name}"], self.arrays[f"b.{name}"]
        return kept

    def run(self, kinds):
        name = "w"
        for kind in kinds:
            name = getattr(self, kind if self.shape(name) else "reshape")(name)
        np.savez("source.npz", **self.source)
        Path("r.json").write_text(json.dumps({"ckpt_recipe": 1, "steps": self.steps}))


REVERSIBLE = ["rename", "split", "concat", "stack", "unstack", "permute", "reshape", "copy"]
ALL = [*REVERSIBLE, "resize", "scale", "cast", "drop"]
SMALL = [1, 2, 3, 4, 6, 12]


def assert_holds(path, expected, steps):
    with np.load(path) as found:
        assert sorted(found) == sorted(expected), steps
        for name, array in expected.items():
            own = found[name]
            assert (own.dtype, own.shape) == (array.dtype, array.shape), (name, steps)
            assert own.tobytes() == array.tobytes(), (name, steps)


def check(ckpt, chain, kinds):
    chain.run(kinds)
    flags = ["--recipe", "r.json", "--force", "--no-sync", "--threads", chain.random.choice([1, 8])]
    ckpt("convert", "source.npz", "result.npz", *flags)
    assert_holds("result.npz", chain.arrays, chain.steps)
    if set(kinds) <= set(REVERSIBLE):
        ckpt("convert", "result.npz", "back.npz", *flags, "--reverse")
        assert_holds("back.npz", chain.source, chain.steps)


@pytest.mark.parametrize("kind", ALL)
def test_each_step_does_what_numpy_does(ckpt, kind):
    for seed in range(12):
        check(ckpt, Chain(seed, SMALL), [kind])


@pytest.mark.parametrize("kinds", [ALL, REVERSIBLE], ids=["all", "reversible"])
def test_chains_of_steps_do_what_numpy_does_and_undo_themselves(ckpt, kinds):
    for seed in range(100):
        chain = Chain(seed, SMALL)
        check(ckpt, chain, chain.random.choices(kinds, k=chain.random.randint(2, 6)))


def test_chains_on_tensors_of_many_blocks(ckpt):
    for seed in range(12):
        chain = Chain(seed, [600, 1020, 1500])
        check(ckpt, chain, chain.random.choices(ALL, k=3))


@pytest.mark.parametrize(("shape", "axis"), [((3, 70001), 0), ((70001, 3), 1), ((5, 7, 20000), 1)])
def test_more_means_than_fit_in_a_buffer(ckpt, shape, axis):
    array = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    np.savez("a.npz", w=array)
    step = {"resize": "w", "axis": axis, "size": shape[axis] + 2, "fill": "mean"}
    Path("r.json").write_text(json.dumps({"ckpt_recipe": 1, "steps": [step]}))
    ckpt("convert", "a.npz", "b.npz", "--recipe", "r.json", "--verify")
    mean = array.mean(axis, np.float64, keepdims=True).astype(np.float32)
    assert_holds("b.npz", {"w": np.concatenate([array, mean, mean], axis)}, step)


# Two workers gather from a mapping of the file, and eight from ordinary reads.
@pytest.mark.parametrize("threads", ["2", "8"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((2051, 1531), [1, 0]), ((131, 157, 163), [2, 0, 1]), ((700001, 5), [1, 0])]
)
def test_permuting_more_than_a_window_of_the_file(ckpt, shape, axes, dtype, threads):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    array = np.frombuffer(np.random.default_rng(0).bytes(size), dtype).reshape(shape)
    np.savez("a.npz", w=array)
    ckpt("convert", "a.npz", "a.safetensors", "--no-sync")
    step = {"permute": "w", "axes": axes}
    Path("r.json").write_text(json.dumps({"ckpt_recipe": 1, "steps": [step]}))
    ckpt("convert", "a.safetensors", "b.npz", "--recipe", "r.json", "--threads", threads)
    assert_holds("b.npz", {"w": array.transpose(axes)}, step)
