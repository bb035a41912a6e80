import collections
import enum
import functools
import sys
import types
import warnings
import zipfile

import nested
import pytest

np = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")

DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES += ["float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"]
FLOAT8 = [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
DTYPES += [*FLOAT8, "float4_e2m1fn_x2", "bits8", "bits16"]


def random_bits(dtype):
    dtype = getattr(torch, dtype)
    high = 2 if dtype == torch.bool else 256
    return torch.randint(high, (3, 16 * dtype.itemsize), dtype=torch.uint8).view(dtype)


def bits(tensor):
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return dense.reshape(-1).view(torch.uint8)


def same_leaf(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert torch.equal(bits(actual), bits(expected))
    else:
        assert actual == expected


assert_same = functools.partial(nested.assert_same, same_leaf=same_leaf)


def strict_load(path):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*pickle protocol.*")
        return torch.load(path, weights_only=True, mmap=True)


@pytest.mark.parametrize("protocol", [2, 4])
def test_every_dtype_and_plain_value_both_ways(ckpt, protocol):
    state = {name: random_bits(name) for name in DTYPES}
    state["values"] = [1 << 70, -0.5, "权", b"\xc3", b"", None, {1}, (True,), 1j, bytearray(b"x")]
    state["own"] = [torch.Size([2]), torch.device("cpu"), torch.int8, collections.Counter("aa")]
    state.update(scalar=torch.tensor(1.5), empty=torch.zeros(0, 3))
    torch.save(state, "a.pt", pickle_protocol=protocol)
    ckpt("convert", "a.pt", "b.pt")
    assert_same(strict_load("b.pt"), state)
    with zipfile.ZipFile("b.pt") as archive:
        assert archive.testzip() is None
    assert all(strict_load("b.pt")[name].data_ptr() % 64 == 0 for name in DTYPES)


def test_views_ties_and_state_dict_metadata_survive(ckpt, fixtures):
    ckpt("convert", fixtures / "torch" / "legacy.pt", "views.pt")
    views = strict_load("views.pt")
    assert_same(views, torch.load(fixtures / "torch" / "views.pt"))
    views["base"][2, 1] = 7
    assert views["tied"][2, 1] == views["rows"][0, 1] == views["column"][2] == 7
    assert views["channels_last"].is_contiguous(memory_format=torch.channels_last)
    assert views["parameter"].requires_grad

    state = torch.nn.ModuleDict({"model": torch.nn.BatchNorm1d(2)}).state_dict()
    torch.save(state, "a.pt")
    ckpt("convert", "a.pt", "b.pt", "--strip-prefix", "model.")
    assert strict_load("b.pt")._metadata[""] == state._metadata["model"]


def test_special_tensors_survive(ckpt):
    dense = torch.rand(4, 4)
    tagged = torch.ones(2)
    tagged.note = "mine"
    state = {
        "per_tensor": torch.quantize_per_tensor(dense, 0.1, 3, torch.quint8),
        "per_channel": torch.quantize_per_channel(
            dense, torch.rand(4), torch.zeros(4).long(), 0, torch.qint8
        ),
        "packed": torch.quantize_per_tensor(dense, 0.1, 3, torch.quint4x2),
        "coo": dense.to_sparse(),
        "csr": dense.to_sparse_csr(),
    }
    others = {"meta": torch.empty(2, 3, device="meta"), "tagged": tagged}
    torch.save(
        {**state, **others, "nested": torch.nested.nested_tensor([dense, dense[:2]])}, "a.pt"
    )
    ckpt("convert", "a.pt", "b.pt", "--verify")
    loaded = torch.load("b.pt", weights_only=True)
    for name, tensor in state.items():
        plain = (lambda t: t.dequantize()) if tensor.is_quantized else (lambda t: t.to_dense())
        assert (loaded[name].dtype, loaded[name].layout) == (tensor.dtype, tensor.layout)
        assert torch.equal(plain(loaded[name]), plain(tensor))
    assert loaded["meta"].is_meta
    assert loaded["tagged"].note == "mine"
    assert torch.equal(loaded["nested"][1], dense[:2])


def test_big_endian_files_and_missing_crcs(ckpt):
    state = {
        "a": torch.rand(3),
        "b": torch.rand(2, dtype=torch.cdouble),
        "c": random_bits("uint16"),
    }
    torch.save(state, "a.pt")
    with zipfile.ZipFile("a.pt") as little, zipfile.ZipFile("big.pt", "w") as big:
        for name in little.namelist():
            data = b"big" if name.endswith("byteorder") else little.read(name)
            if "/data/" in name:
                data = np.frombuffer(data, ["u4", "u8", "u2"][int(name[-1])]).byteswap().tobytes()
            big.writestr(name, data)
    ckpt("verify", "a.pt", "big.pt")

    torch.serialization.set_crc32_options(False)
    try:
        torch.save(state, "unchecked.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert ckpt.json("verify", "a.pt")["checksummed"]
    assert not ckpt.json("verify", "unchecked.pt")["checksummed"]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_module_still_runs(ckpt, zipped):
    model = torch.nn.Sequential(torch.nn.LayerNorm(3), torch.nn.Linear(3, 2))
    torch.save(model, "a.pt", _use_new_zipfile_serialization=zipped)
    ckpt("convert", "a.pt", "b.pt", "--cast", "float64")
    inputs = torch.rand(1, 3).double()
    assert torch.equal(torch.load("b.pt", weights_only=False)(inputs), model.double()(inputs))


def test_state_dict_stops_where_a_class_keeps_its_weights_its_own_way(ckpt):
    def linear():
        return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4))

    traced = torch.fx.symbolic_trace(linear())
    quantized = torch.ao.quantization.quantize_dynamic(linear(), {torch.nn.Linear})
    for model in (traced, torch.nn.Sequential(traced), quantized):
        torch.save(model, "a.pt")
        assert "--tensors-only" in ckpt.error("convert", "a.pt", "b.pt", "--state-dict")


def test_a_saved_random_generator_raises_no_alarm(ckpt):
    torch.save({"generator": np.random.default_rng(0)}, "a.pt")
    assert ckpt.json("inspect", "a.pt")["warnings"] == []


def test_torchscript_gives_its_weights(ckpt):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).eval()
    traced = torch.jit.trace(model, torch.rand(2, 3))
    traced.save("a.pt")
    assert "--state-dict" in ckpt.error("convert", "a.pt", "b.pt")
    ckpt("convert", "a.pt", "b.pt", "--state-dict")
    assert_same(dict(strict_load("b.pt")), {k: v.clone() for k, v in model.state_dict().items()})
    torch.jit.freeze(traced).save("frozen.pt")
    assert ("float32", [2, 3]) in ckpt.tensors("frozen.pt", "--state-dict").values()


def test_a_pytext_snapshot_survives_a_rewrite(ckpt, monkeypatch):
    module = types.ModuleType("pytext_like")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    module.Token = type("Token", (str,), {"__module__": module.__name__})
    module.State = type("State", (), {"__module__": module.__name__})
    module.Stage = enum.Enum("Stage", {"TRAIN": "Training"}, module=module.__name__)
    model = torch.nn.Linear(2, 2)
    training = module.State()
    training.stage, training.itself = module.Stage.TRAIN, training
    training.optimizer = torch.optim.Adam(model.parameters())
    training.random = np.random.RandomState(0).get_state()
    model(torch.ones(2)).sum().backward()
    training.optimizer.step()
    snapshot = {
        "data_state": None,
        "config_json": {"version": 48},
        "model_state": model.state_dict(),
        "pytext_serialization_version": 2,
        "tensorizers": {"idx": {module.Token("<unk>"): 0, "word": 1}},
        "training_state": training,
    }
    torch.save(snapshot, "a.pt")
    assert ckpt.json("inspect", "a.pt")["properties"]["version"] == "2"
    ckpt("convert", "a.pt", "b.pt", "--to", "pytext", "--verify")
    loaded = torch.load("b.pt", weights_only=False)
    assert list(loaded) == list(snapshot)
    assert loaded["pytext_serialization_version"] == 3
    assert [type(key) for key in loaded["tensorizers"]["idx"]] == [module.Token, str]
    state = loaded["training_state"]
    assert state.stage is module.Stage.TRAIN
    assert state.itself is state
    assert type(state.random[1]) is np.ndarray
    assert_same(state.optimizer.state_dict(), training.optimizer.state_dict())


def float32_edges():
    """Around every value and every tie of the 16-bit and 8-bit types, and at random."""
    tops = np.arange(1 << 20, dtype="u4") << 12
    random = np.random.default_rng(0).integers(0, 1 << 32, 1 << 18, dtype="u4")
    return torch.from_numpy(np.concatenate([tops - 1, tops, tops + 1, random]).view("f4"))


FLOATS = ["float64", "float32", "float16", "bfloat16", *FLOAT8]


@pytest.mark.parametrize("target", FLOATS)
def test_casts_match_torch_bit_for_bit(ckpt, target):
    every_half = torch.arange(1 << 16).to(torch.int16)
    every_byte = torch.arange(1 << 12).to(torch.uint8)
    edges = float32_edges()
    state = {name: every_byte.clone().view(getattr(torch, name)) for name in FLOAT8}
    state.update(
        float16=every_half.view(torch.half), bfloat16=every_half.clone().view(torch.bfloat16)
    )
    state.update(float32=edges, float64=edges.double() * (1 + 2**-40))
    torch.save(state, "a.pt")
    ckpt("convert", "a.pt", "b.pt", "--cast", target, "--allow-overflow")
    for name, actual in strict_load("b.pt").items():
        expected = state[name].to(getattr(torch, target))
        # Which NaN torch gives depends on the processor's vector instructions.
        nan = expected.double().isnan()
        assert torch.equal(actual.double().isnan(), nan), name
        same = (bits(actual) == bits(expected)).reshape(len(nan), -1).all(1)
        assert (same | nan).all(), name
        if torch.backends.cpu.get_cpu_capability() == "AVX2":
            assert same.all(), name


@pytest.mark.usefixtures("large_disk")
def test_a_file_above_4_gib_both_ways(ckpt):
    big = torch.zeros(4_400_000_000, dtype=torch.uint8)
    big[-3:] = 7
    torch.save({"big": big, "after": torch.arange(3)}, "a.pt")
    del big
    ckpt.bounded("convert", "a.pt", "b.pt")
    loaded = strict_load("b.pt")
    assert loaded["big"][-4:].tolist() == [0, 7, 7, 7]
    assert loaded["after"].tolist() == [0, 1, 2]


def test_safetensors_both_ways(ckpt):
    safetensors = pytest.importorskip("safetensors.torch")
    without_code = ["complex32", "complex128", "bits8", "bits16"]
    state = {name: random_bits(name) for name in DTYPES if name not in without_code}
    state.update(scalar=torch.tensor(1.5), empty=torch.zeros(0, 3))
    safetensors.save_file(state, "a.safetensors", {"by": "them"})
    ckpt("convert", "a.safetensors", "b.pt")
    assert_same({name: strict_load("b.pt")[name] for name in state}, state)
    ckpt("convert", "a.safetensors", "b.safetensors", "--metadata", "also=us")
    with safetensors.safe_open("b.safetensors", "pt") as file:
        assert file.metadata() == {"by": "them", "also": "us", "format": "pt"}
        assert_same({name: file.get_tensor(name) for name in state}, state)


def test_a_training_checkpoint_comes_back_whole_from_safetensors(ckpt):
    safetensors = pytest.importorskip("safetensors.torch")
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    state = {"epoch": 3, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(state, "a.pt")
    ckpt("convert", "a.pt", "b.safetensors")
    assert torch.equal(safetensors.load_file("b.safetensors")["model.bias"], model.bias)
    ckpt("convert", "b.safetensors", "c.pt")
    assert_same(strict_load("c.pt"), state)
