import json
import pickle

import pytest

np = pytest.importorskip("numpy", "2.3")

CODES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def arrays():
    random = np.random.default_rng(0)
    made = {"scalar": np.array(1.5), "empty": np.zeros((0, 3))}
    for code in CODES:
        array = (random.random((3, 4, 25)) * 100).astype(code)
        swapped = array.astype(array.dtype.newbyteorder(">"))
        made.update({f"{code}": array, f"{code}/F": array.T, f"{code}/big": swapped})
    return made


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].dtype.name, actual[name].shape) == (array.dtype.name, array.shape)
        assert np.array_equal(actual[name], array)


@pytest.mark.parametrize("protocol", range(6))
def test_pickles_both_ways(ckpt, protocol):
    with open("a.pkl", "wb") as file:
        pickle.dump(arrays(), file, protocol)
    ckpt("convert", "a.pkl", "b.pkl", "--protocol", 2 + protocol % 3)
    with open("b.pkl", "rb") as file:
        assert_same(pickle.load(file), arrays())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_both_ways(ckpt, save):
    others = {"large": np.arange(1_000_000), "text": np.array(["a", "权重"])}
    others["records"] = np.zeros(2, [("名", "f4"), ("when", "M8[s]", (2,))])
    save("a.npz", **arrays(), **others)
    ckpt("convert", "a.npz", "b.npz")
    assert_same(np.load("b.npz"), {**arrays(), **others})
    ckpt("convert", "a.npz", "one.npy", "--root", "c8/F")
    assert np.array_equal(np.load("one.npy"), arrays()["c8/F"])


def test_show_prints_as_numpy_does(ckpt):
    random = np.random.default_rng(0)
    cases = [np.array(value, code) for value in (0.1, 1, 1e-7) for code in ("f4", "f8", "i4")]
    cases += [np.array([0.5, np.nan, -np.inf, 100]), np.array([1e-300, np.inf]), np.zeros(0)]
    cases += [np.arange(2000).reshape(2, 10, 100), np.array([True, True]), np.zeros((2, 2))]
    for code in ("f2", "f4", "f8", "c8", "i2", "?"):
        for shape, scale in [((40,), 1), ((2, 2, 3), 300), ((50, 50), 1), ((3,), 1e-6)]:
            cases.append(((random.standard_normal(shape) + 0.5) * scale).astype(code))
    np.savez("a.npz", *cases)
    for index, array in enumerate(cases):
        assert ckpt("inspect", "a.npz", "--show", f"arr_{index}").stdout == f"{array!s}\n"


def test_statistics_agree(ckpt):
    array = np.random.default_rng(0).standard_normal(3_000_001).astype("f4")
    np.save("a.npy", array)
    stats = ckpt.json("inspect", "a.npy", "--stats")["tensors"][0]["stats"]
    wide = array.astype("f8")
    found = [stats[key] for key in ("min", "max", "mean", "std")]
    np.testing.assert_allclose(found, [wide.min(), wide.max(), wide.mean(), wide.std()], 1e-9)
    edges = stats["histogram_start"] + stats["bin_width"] * np.arange(len(stats["histogram"]) + 1)
    assert stats["histogram"] == np.histogram(wide, edges)[0].tolist()
    assert sum(stats["histogram"]) == array.size


def test_digests_are_as_documented(ckpt):
    xxhash = pytest.importorskip("xxhash")
    cases = {"empty": np.zeros(0), "large": np.arange(1_500_001.0).reshape(1, -1).T}
    np.savez("a.npz", **cases)
    ckpt("verify", "a.npz", "--write-manifest", "m.json")
    with open("m.json") as file:
        tensors = json.load(file)["tensors"]
    for name, array in cases.items():
        data = array.tobytes()
        chunks = (data[at : at + 65536] for at in range(0, len(data), 65536))
        digests = b"".join(map(xxhash.xxh3_128_digest, chunks))
        assert tensors[name]["digest"] == xxhash.xxh3_128_hexdigest(digests)
