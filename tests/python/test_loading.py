"""`load` with flags and with `mmap`, and slices of lazy tensors."""

import gc
import os
import random
import threading
from pathlib import Path

import pytest
from conftest import flip_in_the_middle

np = pytest.importorskip("numpy")
package = pytest.importorskip("ckpt")
pytestmark = [
    pytest.mark.usefixtures("ckpt"),
    pytest.mark.filterwarnings("error::ckpt.CheckpointWarning"),
]


def mapped_file(array):
    """The name of the file that its memory belongs to, or None."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        begin, end = (int(each, 16) for each in line.split()[0].split("-"))
        if begin <= array.ctypes.data < end:
            return os.path.basename(line.split()[5]) if "/" in line else None
    raise AssertionError


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def drop_from_the_cache(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("cached", [True, False])
def test_large_and_small_tensors_are_read_together_and_checked(cached):
    chance = np.random.default_rng(0)
    sizes = [0, 1, 5_000_003, 70_000, 2 << 20, 600_001, 9_000_000, *range(100)]
    state = {f"t{n}": chance.integers(256, size=size, dtype="u1") for n, size in enumerate(sizes)}
    package.save(state, "a.pt")
    for damaged in (False, True):
        if damaged:
            flip_in_the_middle("a.pt")
        Path("a.pt").read_bytes()
        if not cached:
            drop_from_the_cache("a.pt")
        if damaged:
            with pytest.raises(package.Error, match="^a.pt: 't6': checksum mismatch"):
                package.load("a.pt")
        else:
            loaded = package.load("a.pt")
            assert all(np.array_equal(loaded[name], array) for name, array in state.items())


def test_a_load_waits_for_the_background_save_to_its_path():
    released = threading.Event()

    class Slow:
        def write(self, _data):
            assert released.wait(30)

    package.save({"n": 1}, "a.pt")
    package.save({"n": 1}, "other.pt")
    package.async_save({}, Slow(), format="pickle")
    package.async_save({"n": 2}, "a.pt")
    assert package.load("other.pt") == {"n": 1}
    threading.Timer(0.05, released.set).start()
    assert package.load(Path("a.pt").absolute()) == {"n": 2}
    package.async_save({"n": 3}, "a.pt", format="npz")
    with pytest.raises(package.Error, match="npz cannot hold"):
        package.load("a.pt")
    assert package.load("a.pt") == {"n": 2}


def test_a_load_does_not_raise_a_failure_that_was_raised_before(ckpt):
    package.save({"step": 1}, "a.pt")
    package.async_save({"step": 2}, "a.pt", force=False)
    with pytest.raises(package.Error, match="force=True"):
        package.save({"step": 3}, "b.pt")
    assert package.load("a.pt") == {"step": 1}


def test_load_and_open_take_the_commands_flags():
    weight = np.arange(8, dtype="f4").reshape(4, 2)
    package.save({"model": {"module.w": weight}, "epoch": 1}, "a.pt")
    flags = {"root": "model", "strip_prefix": "module.", "cast": "f16", "transpose": "w"}
    for loaded in (package.load("a.pt", **flags)["w"], package.open("a.pt", **flags)["w"].read()):
        assert (loaded.dtype, loaded.tolist()) == ("f2", weight.T.tolist())
    for rank in range(2):
        package.save({"w": weight[2 * rank : 2 * rank + 2]}, f"part-{rank}.pt")
    assert np.array_equal(package.load("part-{rank}.pt", ranks=2, split="w=0")["w"], weight)
    with pytest.raises(TypeError, match="not a keyword of load"):
        package.load("a.pt", weights_only=True)


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_a_mapping_is_copy_on_write_and_outlives_the_file(name):
    weight = np.arange(1 << 20, dtype="f4")
    package.save({"w": weight, "none": weight[:0], "n": 3}, name)
    before, start = Path(name).read_bytes(), bytes_read()
    loaded = package.load(name, mmap=True)
    assert bytes_read() - start < weight.nbytes / 4
    assert (mapped_file(loaded["w"]), loaded["none"].shape, loaded["n"]) == (name, (0,), 3)
    loaded["w"][:10] = -1
    assert Path(name).read_bytes() == before
    assert package.load(name, mmap=True)["w"][0] == 0
    package.save({"w": weight + 1}, name)
    kept = loaded.pop("w")[5:]
    del loaded
    gc.collect()
    assert kept[:5].tolist() == [-1] * 5
    assert np.array_equal(kept[5:], weight[10:])
    del kept
    assert os.path.abspath(name) not in Path("/proc/self/maps").read_text()


def test_what_cannot_be_mapped_is_read():
    weight = np.arange(60000.0).reshape(200, 300)
    np.savez_compressed("packed.npz", w=weight)
    np.save("turned.npy", weight.T)
    np.save("swapped.npy", weight.astype(">f8"))
    header = b'{"w":{"dtype":"F64","shape":[200,300],"data_offsets":[0,480000]}}'.ljust(81)
    Path("odd.safetensors").write_bytes((81).to_bytes(8, "little") + header + weight.tobytes())
    package.save({"w": weight}, "a.pt")
    arrays = [package.load(name, mmap=True)["w"] for name in ("packed.npz", "odd.safetensors")]
    arrays += [package.load("a.pt", mmap=True, cast="f32")["w"]]
    arrays += [package.load("turned.npy", mmap=True).T, package.load("swapped.npy", mmap=True)]
    for array in arrays:
        assert mapped_file(array) is None
        assert array.flags.aligned
        assert np.array_equal(array, weight)
    assert mapped_file(package.load("a.pt", mmap=True, rename="w=v")["v"]) == "a.pt"


def test_a_mapping_checks_no_crc_but_a_cut_file_is_refused():
    package.save({"w": np.ones(100_000)}, "a.pt")
    flip_in_the_middle("a.pt")
    assert (package.load("a.pt", mmap=True)["w"] != 1).sum() == 1
    package.save({"w": np.ones(100_000)}, "a.safetensors")
    os.truncate("a.safetensors", 400_000)
    with pytest.raises(package.Error, match="truncated"):
        package.load("a.safetensors", mmap=True)


def test_torch_maps_and_keeps_ties(torch):
    weight = torch.randn(300, 300).bfloat16()
    torch.save({"w": weight, "tied": weight, "rows": weight[1:3], "turned": weight.t()}, "a.pt")
    for location in (None, "cpu"):
        loaded = package.load("a.pt", "torch", location, True)
        assert mapped_file(loaded["w"].view(torch.uint8).numpy()) == "a.pt"
        assert loaded["tied"] is loaded["w"]
        torch.testing.assert_close(loaded, torch.load("a.pt"), rtol=0, atol=0)


def random_index(chance, shape):
    def bound(size):
        return chance.choice([None, chance.randint(-size - 2, size + 2)])

    parts = [
        chance.randrange(-size, size)
        if size > 0 and chance.random() < 0.25
        else slice(bound(size), bound(size), chance.choice([None, None, 2, 3, -1, -2]))
        for size in shape
    ]
    begin = chance.randint(0, len(parts))
    parts[begin : chance.randint(begin, len(parts))] = [...]
    parts.insert(chance.randint(0, len(parts)), None)
    return tuple(parts)


def test_slices_of_slices_are_numpys():
    chance, base = random.Random(0), np.arange(7 * 5 * 6, dtype="i2").reshape(7, 5, 6)
    state = {"plain": base, "view": base[1:].transpose(2, 0, 1)}
    package.save(state, "a.pt")
    reader = package.open("a.pt")
    for name in [*state] * 300:
        lazy, expected = reader[name], state[name]
        for _ in range(chance.randint(1, 3)):
            index = random_index(chance, expected.shape)
            lazy, expected = lazy[index], expected[index]
        assert (lazy.dtype, lazy.shape) == ("int16", expected.shape)
        assert np.array_equal(lazy.read(), expected)
    assert reader["plain"][np.int64(-1)][2, 3].read().tolist() == base[-1, 2, 3]
    for index in (7, -8, (0, 0, 0, 0), (..., ...)):
        with pytest.raises(IndexError):
            reader["plain"][index]
    for index in ([0], True, np.arange(1), 1.0):
        with pytest.raises(TypeError, match="read"):
            reader["plain"][index]


def test_a_slice_reads_only_what_it_covers():
    weight = np.arange(1 << 20, dtype="f4").reshape(64, -1)
    package.save({"w": weight}, "a.pt")
    flip_in_the_middle("a.pt")
    lazy = package.open("a.pt")["w"]
    start = bytes_read()
    assert np.array_equal(lazy[2:4].read(), weight[2:4])
    assert np.array_equal(lazy[:, :4].read(), weight[:, :4])
    assert bytes_read() - start < weight.nbytes / 16
    for whole in (lazy[:], lazy):
        with pytest.raises(package.Error, match="checksum"):
            whole.read()


def test_a_tensor_without_plain_elements_has_no_slices(fixtures):
    refused = 0
    for lazy in package.open(fixtures / "torch" / "special.pt").values():
        if isinstance(lazy, package.LazyTensor) and lazy.dtype.startswith("q"):
            with pytest.raises(package.Error, match="quantized tensor, which has no plain"):
                lazy[...]
            refused += 1
    assert refused > 0


def test_ggufs_blocks_load_only_if_they_are_dequantized(ckpt, fixtures):
    path = fixtures / "gguf" / "types.gguf"
    name = next(n for n, (dtype, _) in ckpt.tensors(path).items() if dtype.lower() == "q8_0")
    ckpt("convert", path, "plain.npz", "--include", name, "--dequantize", "f32", "--tensors-only")
    expected = np.load("plain.npz")[name]
    target = {name: np.zeros_like(expected)}
    for load in (package.load, lambda *given, **flags: package.load_into(target, *given, **flags)):
        with pytest.raises(package.Error, match=rf"{name}.*in blocks.*dequantize=.float32"):
            load(path, include=name, tensors_only=True)
    flags = {"include": name, "tensors_only": True, "dequantize": "float32"}
    package.load_into(target, path, **flags)
    assert expected.any()
    assert np.array_equal(target[name], expected)
    assert np.array_equal(package.open(path, **flags)[name].read(), expected)
    package.testing.assert_equal(package.load(path, **flags), "plain.npz")
