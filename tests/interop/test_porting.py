"""Layers that a preset ports compute the same in both frameworks. Runs in the torch environment."""

import json
from pathlib import Path

import pytest

np = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")
twins = pytest.importorskip("twin_layers")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

TO_PADDLE = ["--preset", "torch-to-paddle"]
TO_TORCH = ["--preset", "paddle-to-torch"]
MODELS = twins.Models(torch)
NEW = nn.utils.parametrizations

SAVE_IN_PADDLE = """
import paddle, twin_layers
from paddle import nn
paddle.seed(0)
twin_layers.Models(paddle).save_all(".pdparams")

def save(name, **layers):
    paddle.save(nn.LayerDict(layers).state_dict(), f"{name}.pdparams")

save("default_dim", fc=nn.utils.weight_norm(nn.Linear(4, 4)))
save("mixed", wide=paddle.compat.nn.Linear(4, 2), square=nn.Linear(4, 4))
save("squares", compat=paddle.compat.nn.Linear(8, 8), plain=nn.Linear(8, 8))
norm = nn.Sequential(nn.InstanceNorm1D(3), nn.MultiHeadAttention(4, 2))
paddle.save({"epoch": 0, "state_dict": norm.state_dict()}, "nested.pdparams")
embed, head = nn.Embedding(4, 4), nn.Layer()
head.weight = embed.weight
save("tied", embed=embed, head=head)

fc = nn.Linear(4, 2)
adam = paddle.optimizer.Adam(parameters=fc.parameters())
fc(paddle.ones([1, 4])).sum().backward()
adam.step()
paddle.save({"model": fc.state_dict(), "optimizer": adam.state_dict()}, "training.pdparams")
"""
LOAD_IN_PADDLE = "import paddle, twin_layers; twin_layers.load_ported_in_paddle(paddle)"


def cases(framework):
    alone = [name for name, twin in twins.TWINS.items() if framework in twin.alone]
    return [(name, "like") for name in twins.NAMES] + [(name, "alone") for name in alone]


def flags(preset, name, how):
    suffix = ".pdparams" if preset == TO_PADDLE else ".pt"
    return preset + (["--like", f"{name}.fresh{suffix}"] if how == "like" else [])


def unported(document):
    return [each["name"] for each in document["warnings"] if each["kind"] == "not-ported"]


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("twins")


@pytest.fixture(autouse=True)
def twin_files(ckpt, run_in, shared_folder, monkeypatch):
    """Paddle starts twice for all tests: to save its models, and to load the ported ones."""
    monkeypatch.chdir(shared_folder)
    if Path("done").exists():
        return
    run_in("paddle", SAVE_IN_PADDLE)
    MODELS.save_all(".pt")
    for name, how in cases("paddle"):
        port = [f"{name}.pt", f"{name}.{how}.ported.pdparams", *flags(TO_PADDLE, name, how)]
        Path(f"{name}.{how}.report").write_text(ckpt("convert", *port, "--json", code=None).stdout)
    run_in("paddle", LOAD_IN_PADDLE)
    Path("done").touch()


@pytest.mark.parametrize(("name", "how"), cases("paddle"))
def test_paddle_computes_what_torch_did(ckpt, name, how):
    report = json.loads(Path(f"{name}.{how}.report").read_text())
    assert report["ok"], report
    if how == "like":
        assert report["warnings"] == []
    result = json.loads(Path(f"{name}.{how}.ported.json").read_text())
    assert (result["missing"], result["unexpected"]) == ([], [])
    np.testing.assert_allclose(result["output"], np.load(f"{name}.torch.npy"), atol=2e-5)
    ckpt("verify", f"{name}.pt", f"{name}.{how}.ported.pdparams", *flags(TO_PADDLE, name, how))


@pytest.mark.parametrize(("name", "how"), cases("torch"))
def test_torch_computes_what_paddle_did(ckpt, tmp_path, name, how):
    port = [f"{name}.pdparams", tmp_path / "ported.pt", *flags(TO_TORCH, name, how)]
    doubted = unported(ckpt.json("convert", *port))
    # Once it is trained, nothing shows which axis a square Linear's gain is for.
    assert all(each.endswith("weight_g") for each in doubted)
    model = MODELS.build(name)
    model.load_state_dict(torch.load(port[1], weights_only=True), strict=True)
    np.testing.assert_allclose(MODELS.run(name, model), np.load(f"{name}.paddle.npy"), atol=2e-5)
    ckpt("verify", *port)


@pytest.mark.parametrize("name", twins.NAMES)
def test_the_weights_come_back_from_paddle_bit_for_bit(ckpt, tmp_path, name):
    resaved = f"{name}.like.ported.resaved.pdparams"
    ckpt("convert", resaved, tmp_path / "back.pt", *flags(TO_TORCH, name, "like"))
    back, original = torch.load(tmp_path / "back.pt"), torch.load(f"{name}.pt")
    assert list(back) == list(original)
    torch.testing.assert_close(dict(back), dict(original), rtol=0, atol=0)


@pytest.fixture
def port(ckpt, tmp_path):
    """Ports a torch module or state to Paddle, and gives the report."""

    def run(state, *more, code=0):
        torch.save(state.state_dict() if isinstance(state, nn.Module) else state, tmp_path / "a.pt")
        files = [tmp_path / "a.pt", tmp_path / "b.pdparams", "--force"]
        return ckpt.json("convert", *files, *TO_PADDLE, *more, code=code)

    return run


@pytest.mark.parametrize("name", ["instance", "instance_plain", "layer_norm_2d", "prelu"])
def test_what_needs_a_reference_is_named_without_one(port, name):
    assert unported(port(nn.Sequential(MODELS.build(name)))) in (["0.1"], ["0.weight"])


def test_paddles_default_dim_on_a_square_linear_stops_the_port(ckpt, port):
    model = nn.ModuleDict({"fc": NEW.weight_norm(nn.Linear(4, 4))})
    error = port(model, "--like", "default_dim.pdparams", code=2)["error"]
    assert "build the Paddle model with dim=1" in error["message"]
    torch.save(model.state_dict(), "default_dim.pt")
    back = ["default_dim.pdparams", "never.pt", *TO_TORCH, "--like", "default_dim.pt"]
    assert "or the torch model with dim=1" in ckpt.error("convert", *back)


def test_statistics_of_an_instance_norm_are_named(port):
    norm = nn.InstanceNorm1d(3, affine=True, track_running_stats=True)
    assert unported(port(norm, "--like", "instance.fresh.pdparams")) == ["running_mean"]


def test_the_key_and_value_biases_of_attention_are_named(port):
    attention = nn.MultiheadAttention(4, 2, add_bias_kv=True)
    assert unported(port(attention)) == ["bias_k"]
    assert "'bias_v'" in port(attention, "--like", "attention.pdparams", code=2)["error"]["message"]


def test_another_parametrization_is_named(port):
    names = unported(port(NEW.orthogonal(nn.Linear(4, 4))))
    assert names == ["parametrizations.weight.original"]


def test_a_square_linear_beside_one_in_torchs_layout_stops_the_port(port):
    model = nn.ModuleDict({"wide": nn.Linear(4, 2), "square": nn.Linear(4, 4)})
    assert "'square.weight'" in port(model, "--like", "mixed.pdparams", code=2)["error"]["message"]


def test_a_fresh_square_linear_in_torchs_layout_is_named(port):
    model = nn.ModuleDict({"compat": nn.Linear(8, 8), "plain": nn.Linear(8, 8)})
    [warning] = port(model, "--like", "squares.pdparams")["warnings"]
    assert warning["message"].startswith("'compat.weight': ")
    assert port(model, "--like", "squares.pdparams", "--no-transpose", "compat.*")["warnings"] == []


def test_a_nested_checkpoint_stays_nested(ckpt, port, tmp_path):
    model = nn.Sequential(nn.InstanceNorm1d(3), nn.MultiheadAttention(4, 2))
    state = {"epoch": 7, "state_dict": model.state_dict()}
    error = port(state, "--like", "attention.pdparams", code=2)["error"]
    assert "--root state_dict" in error["message"]
    port(state, "--like", "nested.pdparams")
    back = [tmp_path / "b.pdparams", tmp_path / "c.pt", *TO_TORCH, "--like", tmp_path / "a.pt"]
    ckpt("convert", *back)
    torch.testing.assert_close(torch.load(tmp_path / "c.pt"), state, rtol=0, atol=0)


def test_tied_weights_stay_equal(ckpt, port, tmp_path):
    model = nn.ModuleDict({"embed": nn.Embedding(4, 4), "head": nn.Linear(4, 4, bias=False)})
    [warning] = port(model, "--like", "tied.pdparams")["warnings"]
    assert warning["kind"] == "names-disagree"
    model["head"].weight = model["embed"].weight
    assert port(model, "--like", "tied.pdparams")["warnings"] == []
    ckpt("verify", tmp_path / "a.pt", tmp_path / "b.pdparams")


def test_an_optimizers_state_is_named(ckpt, port):
    back = ckpt.json("convert", "training.pdparams", "training.pt", *TO_TORCH, "--dry-run")
    [name] = unported(back)
    assert name.startswith("optimizer.linear_")

    fc = nn.Linear(4, 2)
    adam = torch.optim.Adam(fc.parameters())
    fc(torch.ones(4)).sum().backward()
    adam.step()
    state = {"model": fc.state_dict(), "optimizer": adam.state_dict()}
    assert unported(port(state, code=2)) == ["optimizer.state.0.step"]
    assert port(state, "--root", "model", "--like", "linear.fresh.pdparams")["warnings"] == []
