"""Layers that a preset ports compute the same in both frameworks. Runs in the torch environment."""

import pytest

np = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")
nn = torch.nn

IN_PADDLE = """
import numpy, paddle
from paddle import nn
net = nn.LayerDict({
    "lstm": nn.LSTM(4, 5, num_layers=2, direction="bidirect"),
    "projected": nn.LSTM(4, 5, proj_size=2),
    "gru": nn.GRU(4, 3),
    "conv": nn.utils.weight_norm(nn.Conv1D(3, 4, 2)),
    "normed": nn.utils.weight_norm(nn.Linear(4, 2), dim=1),
    "spectral": nn.utils.spectral_norm(nn.Linear(4, 3)),
    "act": nn.PReLU(3),
    "instance": nn.InstanceNorm1D(3),
    "norm": nn.LayerNorm([3, 4]),
    "pair": nn.Bilinear(4, 4, 2),
})
net.eval()
x = paddle.to_tensor(numpy.load("x.npy"))
def outputs():
    found = {name: layer(x[0], x[1]) if name == "pair" else layer(x) for name, layer in net.items()}
    return {name: (y[0] if isinstance(y, tuple) else y).numpy() for name, y in found.items()}
"""


def torch_layers():
    return nn.ModuleDict(
        {
            "lstm": nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True),
            "projected": nn.LSTM(4, 5, proj_size=2, batch_first=True),
            "gru": nn.GRU(4, 3, batch_first=True),
            "conv": nn.utils.weight_norm(nn.Conv1d(3, 4, 2)),
            "normed": nn.utils.weight_norm(nn.Linear(4, 2)),
            "spectral": nn.utils.spectral_norm(nn.Linear(4, 3)),
            "act": nn.PReLU(3),
            "instance": nn.InstanceNorm1d(3, affine=True),
            "norm": nn.LayerNorm([3, 4]),
            "pair": nn.Bilinear(4, 4, 2),
        }
    ).eval()


def test_layers_compute_the_same_there_and_come_back_equal(ckpt, run_in):
    torch.manual_seed(0)
    net = torch_layers()
    for parameter in net.parameters():
        nn.init.normal_(parameter, std=0.5)
    x = torch.randn(2, 3, 4)
    np.save("x.npy", x.numpy())
    torch.save(net.state_dict(), "a.pt")
    port = ["convert", "a.pt", "b.pdparams", "--preset", "torch-to-paddle"]
    doubted = {each["name"] for each in ckpt.json(*port, "--dry-run")["warnings"]}
    assert doubted == {"normed.weight_g", "act.weight", "instance.weight", "norm.weight"}

    run_in("paddle", IN_PADDLE + 'paddle.save(net.state_dict(), "blank.pdparams")')
    assert ckpt.json(*port, "--like", "blank.pdparams")["warnings"] == []
    load = """
assert net.set_state_dict(paddle.load("b.pdparams")) == ([], [])
numpy.savez("y.npz", **outputs())
paddle.save(net.state_dict(), "c.pdparams")
"""
    run_in("paddle", IN_PADDLE + load)
    for name, layer in net.items():
        y = layer(x[0], x[1]) if name == "pair" else layer(x)
        y = y[0] if isinstance(y, tuple) else y
        np.testing.assert_allclose(np.load("y.npz")[name], y.detach(), atol=1e-4, err_msg=name)

    back = ["verify", "c.pdparams", "a.pt", "--preset", "paddle-to-torch"]
    ckpt(*back, "--like", "a.pt")
    # Only a reference knows the axes of a LayerNorm.
    assert {each["name"] for each in ckpt.json(*back, code=1)["findings"]} == {
        "norm.weight",
        "norm.bias",
    }
