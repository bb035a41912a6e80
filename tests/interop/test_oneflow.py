import functools
import pickle

import nested
import pytest

np = pytest.importorskip("numpy")
flow = pytest.importorskip("oneflow")

DTYPES = ["bool", "int8", "int32", "int64", "uint8", "float16", "float32", "float64"]


def typed_tensors():
    tensors = {name: (flow.rand(3, 50) * 100).to(getattr(flow, name)) for name in DTYPES}
    tensors.update(scalar=flow.tensor(1.5), empty=flow.zeros(0, 3), turned=flow.rand(30, 20).t())
    return tensors


def nested_values():
    parameter = flow.nn.Parameter(flow.rand(2))
    return {"epoch": 3, "all": typed_tensors(), 7: [parameter, (0.5, None)], "a/b": flow.Size([2])}


def same_leaf(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, flow.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        actual, expected = actual.numpy().tobytes(), expected.numpy().tobytes()
    assert actual == expected


assert_same = functools.partial(nested.assert_same, same_leaf=same_leaf)


def load_single_file(path):
    """0.9.0 reads this layout only through pickle. The file is one that the test made."""
    with open(path, "rb") as file:
        wrapper = pickle.load(file)
    assert list(wrapper) == ["protocol_version", "__oneflow__", "data"]
    return wrapper["data"]


def save_single_file(data, path):
    with open(path, "wb") as file:
        pickle.dump({"protocol_version": 1, "__oneflow__": None, "data": data}, file)


def test_variable_folders_load(ckpt):
    tensors = typed_tensors()
    flow.save(tensors, "theirs")
    ckpt("convert", "theirs", "middle.pdparams")
    ckpt("convert", "middle.pdparams", "ours/")
    # This layout keeps no order.
    assert_same(dict(sorted(flow.load("ours").items())), dict(sorted(tensors.items())))


@pytest.mark.parametrize("protocol", [2, 4])
def test_the_pickled_layouts_both_ways(ckpt, protocol):
    values = nested_values()
    flow.save(values, "external")
    save_single_file(values, "single")
    ckpt("verify", "external", "single")
    ckpt("convert", "single", "ours", "--to", "oneflow-external", "--protocol", protocol)
    assert_same(flow.load("ours"), values)
    ckpt("convert", "external", "file", "--to", "oneflow-file", "--protocol", protocol)
    assert_same(load_single_file("file"), values)


def test_bfloat16_is_stored_widened(ckpt):
    tensors = {"w": flow.rand(3, 50).to(flow.bfloat16)}
    flow.save(tensors, "external")
    save_single_file(tensors, "single")
    assert ckpt.tensors("external") == {"w": ("bfloat16", [3, 50])}
    ckpt("verify", "external", "single")
    ckpt("convert", "external", "ours", "--to", "oneflow-file")
    assert_same(load_single_file("ours"), tensors)
    ckpt("convert", "external", "wide/", "--cast-dtype", "bfloat16=float32")
    assert_same(flow.load("wide"), {"w": tensors["w"].to(flow.float32)})


def test_a_whole_module_survives_and_gives_its_state_dict(ckpt):
    model = flow.nn.Sequential(flow.nn.Conv2d(1, 2, 2), flow.nn.BatchNorm2d(2)).eval()
    flow.save(model, "theirs")
    ckpt("convert", "theirs", "ours", "--to", "oneflow-external")
    images = flow.rand(1, 1, 3, 3)
    assert np.array_equal(flow.load("ours")(images).numpy(), model(images).numpy())
    ckpt("convert", "theirs", "weights/", "--state-dict")
    assert set(flow.load("weights")) == set(model.state_dict())
    model.load_state_dict(flow.load("weights"))


def test_a_graph_is_read_and_rewritten(ckpt):
    class Graph(flow.nn.Graph):
        def __init__(self):
            super().__init__()
            self.model = linear

        def build(self, x):
            return self.model(x)

    linear = flow.nn.Linear(3, 2)
    graph = Graph()
    graph(flow.ones(1, 3))
    flow.save(graph, "theirs")
    ckpt("convert", "theirs", "ours", "--to", "oneflow-graph")
    for name in ("model.mlir", "model.weight/meta", "model.weight/out"):
        with open(f"theirs/{name}", "rb") as theirs, open(f"ours/{name}", "rb") as ours:
            assert ours.read() == theirs.read()
    assert "'model.bias' is missing" in ckpt.error(
        "convert", "theirs", "less", "--to", "oneflow-graph", "--exclude", "*.bias"
    )


def test_a_numpy_2_pickle_loads_under_numpy_1_once_rewritten(ckpt, fixtures):
    assert np.__version__.startswith("1.")
    ckpt("convert", fixtures / "numpy" / "protocol5.pkl", "ours.pkl")
    with open("ours.pkl", "rb") as file:
        loaded = pickle.load(file)
    assert np.array_equal(loaded["fortran"], np.load(fixtures / "numpy" / "fortran.npy"))
    assert type(loaded["loss"]) is np.float32
