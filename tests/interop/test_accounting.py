"""Whatever is in a file is compared, carried or named in a warning."""

import collections
import json
import os
import pickle
import zipfile
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
np = pytest.importorskip("numpy")
safetensors_torch = pytest.importorskip("safetensors.torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore")


def warned(report):
    return " ".join(f"{each['kind']}: {each['message']}" for each in report["warnings"])


def found(report):
    return [(each["kind"], each["name"]) for each in report["findings"]]


def test_findings_say_which_trait_differs(ckpt):
    for path, activation, scale, key in (("a.pt", nn.ReLU, 1, 3), ("b.pt", nn.GELU, 2, "3")):
        weight = nn.Parameter(torch.zeros(1))
        weight.scale = scale
        torch.save({"w": weight, "act": activation, "table": {key: 0}}, path)
    assert sorted(found(ckpt.json("verify", "a.pt", "b.pt", code=1))) == [
        ("dtype", "table.3#key"),
        ("value", "act"),
        ("value", "w#attributes.scale"),
    ]


def test_the_order_of_keys_that_are_not_text_does_not_count(ckpt):
    entries = [((0, 1), torch.zeros(1)), (0.5, torch.ones(1))]
    torch.save(dict(entries), "a.pt")
    torch.save(dict(reversed(entries)), "b.pt")
    assert ckpt.json("verify", "a.pt", "b.pt")["warnings"] == []


def test_what_a_format_cannot_hold_is_named_by_convert_and_by_verify(ckpt):
    weight = nn.Parameter(torch.zeros(1))
    weight.scale = 0.5
    torch.save({"w": weight}, "a.pt")
    with zipfile.ZipFile("a.pt", "a") as archive:
        archive.writestr("a/notes.txt", "trained twice")
    for command in ("convert", "verify"):
        said = warned(ckpt.json(command, "a.pt", "b.safetensors"))
        assert "w#attributes" in said
        assert "notes.txt" in said
    assert ckpt.json("convert", "a.pt", "c.pt")["warnings"] == []
    assert zipfile.ZipFile("c.pt").read("archive/notes.txt") == b"trained twice"
    assert torch.load("c.pt", weights_only=False)["w"].scale == 0.5


@pytest.mark.parametrize("name", ["a.pt", "a.pkl", "a.npy", "a.npz", "a.pdparams", "a.pdiparams"])
def test_bytes_after_the_end_are_named_or_refused(ckpt, name):
    ckpt("save", name, "tensor=ones:f32:4")
    with Path(name).open("ab") as file:
        file.write(b"left over")
    report = json.loads(ckpt("verify", name, "--json", code=None).stdout)
    assert not report["ok"] or "9 B" in warned(report)


def frozen(model):
    return torch.jit.freeze(torch.jit.script(model.eval()))


def test_weights_packed_among_torchscript_constants_are_read(ckpt):
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(6, 2)))
    frozen(model).save("a.pt")
    ckpt("convert", "a.pt", "b.pt", "--tensors-only", "--verify")
    quantized = [each for each in torch.load("b.pt").values() if each.is_quantized]
    assert torch.equal(quantized[0].int_repr(), model[0].weight().int_repr())


def test_torchscript_code_counts_but_not_its_mangled_names(ckpt):
    layer = nn.Linear(2, 2)
    for path, activation in (("a.pt", nn.Sigmoid), ("b.pt", nn.Tanh), ("c.pt", nn.Sigmoid)):
        torch.jit.trace(nn.Sequential(layer, activation()), torch.ones(2)).save(path)
    torch.jit.load("a.pt").save("saved-again.pt")
    ckpt("verify", "a.pt", "c.pt")
    ckpt("verify", "a.pt", "saved-again.pt")
    assert ("value", "#code") in found(ckpt.json("verify", "a.pt", "b.pt", code=1))
    ckpt("verify", "a.pt", "b.pt", "--tensors-only")


class Labelled(np.ndarray):
    pass


@pytest.mark.parametrize("wrap", [np.matrix, np.ma.array, lambda array: array.view(Labelled)])
def test_arrays_of_a_subclass_are_tensors_and_keep_their_class(ckpt, wrap):
    array = wrap(np.arange(6, dtype="float32").reshape(2, 3))
    Path("a.pkl").write_bytes(pickle.dumps({"w": array}))
    ckpt("convert", "a.pkl", "b.npz", "--tensors-only")
    assert np.array_equal(np.load("b.npz")["w"], np.asarray(array))
    ckpt("convert", "a.pkl", "b.pkl", "--verify")
    again = pickle.loads(Path("b.pkl").read_bytes())["w"]
    assert type(again) is type(array)
    assert np.array_equal(again, array)


def test_variables_in_nested_folders_are_read(ckpt):
    ckpt("save", "a/", "bias=ones:f32:2", "w=random:f32:2x3")
    Path("a/scope").mkdir()
    Path("a/w").rename("a/scope/w")
    assert ckpt.tensors("a") == {"bias": ("float32", [2]), "scope/w": ("float32", [2, 3])}


def test_a_shard_that_the_index_forgot_is_named(ckpt):
    ckpt("save", "a/", "x=ones:f32:4", "y=ones:f32:4", "--max-shard-size", "16B")
    ckpt("save", "a/model-00003-of-00002.safetensors", "z=ones:f32:4")
    assert "model-00003-of-00002" in warned(ckpt.json("convert", "a", "b.pt"))


def test_an_npy_with_translated_line_ends_is_damaged(ckpt):
    np.save("a.npy", np.ones(4))
    Path("a.npy").write_bytes(Path("a.npy").read_bytes().replace(b"\n", b"\r\n"))
    assert found(ckpt.json("verify", "a.npy", code=1))[0][0] == "damaged"


def test_one_ranks_piece_is_listed_with_a_warning_and_never_flattened(ckpt):
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=1, world_size=4, store=FakeStore())
    try:
        mesh = init_device_mesh("cpu", (4,))
        torch.save({"w": DTensor.from_local(torch.ones(1, 3), mesh, [Shard(0)])}, "a.pt")
    finally:
        torch.distributed.destroy_process_group()
    assert "rank" in warned(ckpt.json("inspect", "a.pt"))
    assert "rank" in ckpt.error("convert", "a.pt", "b.safetensors", "--tensors-only")
    ckpt("convert", "a.pt", "b.pt", "--verify")


def test_a_layer_that_a_cyclic_model_shares_has_each_of_its_names(ckpt):
    layer = nn.Linear(1, 1)
    model = nn.Sequential(layer, nn.Sequential(layer))
    layer.users = [model]
    torch.save(model, "a.pt")
    ckpt("convert", "a.pt", "b.safetensors", "--state-dict")
    assert safetensors_torch.load_file("b.safetensors").keys() == model.state_dict().keys()


class Residual(nn.Module):
    def __init__(self, adds_input):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.adds_input = nn.Linear(2, 2), nn.Linear(2, 2), adds_input

    def forward(self, x):
        hidden = self.first(x)
        return self.second(hidden) + (x if self.adds_input else hidden)


def test_torchscript_code_that_routes_values_differently_differs(ckpt):
    for path, adds_input in (("a.pt", True), ("b.pt", False)):
        torch.jit.trace(Residual(adds_input), torch.ones(2)).save(path)
    assert found(ckpt.json("verify", "a.pt", "b.pt", code=1)) == [("value", "#code")]


@pytest.mark.parametrize("way", ["trace", "script"])
def test_torchscript_that_is_loaded_and_saved_again_is_equal(ckpt, way):
    layers = [nn.Linear(4, 4), nn.LayerNorm(4), nn.TransformerEncoderLayer(4, 2, 8), nn.LSTM(4, 2)]
    model = nn.Sequential(*layers).eval()
    if way == "trace":
        torch.jit.trace(model, torch.ones(3, 1, 4), check_trace=False).save("a.pt")
    else:
        torch.jit.script(model).save("a.pt")
    torch.jit.load("a.pt").save("b.pt")
    ckpt("verify", "a.pt", "b.pt")


def test_the_order_of_a_sequentials_layers_counts(ckpt):
    layers = [("fc", nn.Linear(1, 1)), ("act", nn.Tanh())]
    torch.save(nn.Sequential(collections.OrderedDict(layers)), "a.pt")
    torch.save(nn.Sequential(collections.OrderedDict(reversed(layers))), "b.pt")
    assert found(ckpt.json("verify", "a.pt", "b.pt", code=1)) == [("value", "#order")]


def test_the_metadata_of_a_dtype_is_named(ckpt):
    Path("a.pkl").write_bytes(pickle.dumps(np.ones(2, np.dtype("f4", metadata={"unit": "m"}))))
    assert "dtype-metadata" in warned(ckpt.json("convert", "a.pkl", "b.pkl"))


def test_a_checkpoint_that_is_cut_short_fails_its_folder_under_any_name(ckpt):
    ckpt("save", "a/model.safetensors", "w=ones:f32:2")
    torch.save({"state": torch.ones(999)}, "a/optim.th")
    with zipfile.ZipFile("a/code.zip", "w") as archive:
        archive.writestr("train.py", "pass" * 999)
    os.truncate("a/code.zip", 2000)
    assert "code.zip" in warned(ckpt.json("verify", "a"))
    os.truncate("a/optim.th", 2000)
    assert "optim.th" in ckpt.json("verify", "a", code=1)["findings"][0]["message"]


def test_one_shard_on_its_own_is_named_as_such(ckpt):
    ckpt("save", "a/", "x=ones:f32:4", "y=ones:f32:4", "--max-shard-size", "16B")
    assert "one-shard" in warned(ckpt.json("convert", "a/model-00001-of-00002.safetensors", "b.pt"))
    assert ckpt.json("verify", "a")["warnings"] == []
