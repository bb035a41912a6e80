"""`ckpt` in place of `paddle.save` and `paddle.async_save`, with the same arguments."""

import io
from pathlib import Path

import pytest

np = pytest.importorskip("numpy")
paddle = pytest.importorskip("paddle")
package = pytest.importorskip("ckpt")
pytestmark = [
    pytest.mark.usefixtures("ckpt"),
    pytest.mark.filterwarnings("error::ckpt.CheckpointWarning"),
]


def train(saver, folder, first, last):
    """Every line is as it would be with `saver = paddle`."""
    paddle.seed(first)
    with paddle.utils.unique_name.guard():
        nn = paddle.nn
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.Linear(8, 1))
        rate = paddle.optimizer.lr.StepDecay(0.01, 2)
        optimizer = paddle.optimizer.AdamW(rate, parameters=model.parameters())
        if first > 0:
            model.set_state_dict(paddle.load(f"{folder}/{first - 1}/model"))
            optimizer.set_state_dict(paddle.load(f"{folder}/{first - 1}/model.pdopt"))
            assert paddle.load(f"{folder}/{first - 1}/model.pdstates") == {"step": first - 1}
        for step in range(first, last):
            batch = paddle.to_tensor(np.random.default_rng(step).random((5, 4), "f4"))
            (model(batch) - batch[:, :1]).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()
            rate.step()
            saver.async_save(model.state_dict(), f"{folder}/{step}/model", 2)
            saver.async_save(optimizer.state_dict(), f"{folder}/{step}/model.pdopt", 4, step == 1)
            if saver is paddle:  # It copies nothing on the CPU, so the next step would get in.
                paddle.clear_async_save_task_queue()
            saver.save(obj={"step": step}, path=f"{folder}/{step}/model.pdstates", protocol=3)
    saver.clear_async_save_task_queue()


def test_a_resumed_loop_ends_like_an_unbroken_one_of_paddles(ckpt):
    train(paddle, "theirs", 0, 6)
    train(package, "ours", 0, 3)
    train(package, "ours", 3, 6)
    for name in ("model", "model.pdopt", "model.pdstates"):
        ckpt("verify", f"theirs/5/{name}", f"ours/5/{name}")
        assert Path(f"ours/5/{name}").read_bytes()[:2] == Path(f"theirs/5/{name}").read_bytes()[:2]


@pytest.mark.parametrize("wait", [False, True], ids=["save", "async_save"])
def test_the_other_arguments(wait):
    def save(*given, **keywords):
        if wait:
            package.async_save(*given, **keywords).wait()
        else:
            package.save(*given, **keywords)

    layer = paddle.nn.Linear(3, 4)
    state, buffer = layer.state_dict(), io.BytesIO()
    save(state, buffer)
    save(layer.weight, buffer)
    buffer.seek(0)
    package.testing.assert_equal(state, paddle.load(buffer))
    package.testing.assert_equal(layer.weight, paddle.load(buffer))

    save(layer.weight, "weight.pdtensor")
    assert paddle.load("weight.pdtensor").name == layer.weight.name
    save(state, "older", pickle_protocol=2)
    assert Path("older").read_bytes()[:2] == b"\x80\x02"
    with pytest.warns(package.CheckpointWarning, match="name table"):
        save(state, "safe", 4, safetensors=True, use_binary_format=False)
    package.testing.assert_equal(state, paddle.load("safe", safetensors=True))
    save(layer.weight, "ours", use_binary_format=True)
    paddle.save(layer.weight, "theirs", use_binary_format=True)
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()
    package.testing.assert_equal(layer.weight, np.array(paddle.load("ours")))
    with pytest.raises(package.Error, match="protocol"):
        save(state, "a.pdparams", 5)


def test_the_tensors_of_a_static_graph():
    paddle.enable_static()
    try:
        program, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(program, startup):
            paddle.static.nn.fc(paddle.static.data("x", [None, 3]), 2)
        paddle.static.Executor().run(startup)
        state = program.state_dict("param", paddle.static.global_scope())
        package.save(state, "state")
        with pytest.raises(package.Error):
            package.save(program, "program.pdmodel")
    finally:
        paddle.disable_static()
    assert len(state) == 2
    package.testing.assert_equal({k: np.array(v) for k, v in state.items()}, paddle.load("state"))


def test_a_paddle_model_goes_straight_into_torchs(run_in):
    paddle.seed(0)
    nn = paddle.nn
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)
    model = nn.Sequential(nn.Embedding(8, 8), block, nn.Linear(8, 8), nn.BatchNorm1D(3))
    tokens = paddle.to_tensor([[1, 5, 2], [7, 0, 3]])
    model(tokens)
    model.eval()
    paddle.save(model.state_dict(), "model.pdparams")
    np.save("output.npy", model(tokens).numpy())
    code = """
import ckpt, numpy, torch
from torch import nn
block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
model = nn.Sequential(nn.Embedding(8, 8), block, nn.Linear(8, 8), nn.BatchNorm1d(3)).eval()
ckpt.load_into(model, "model.pdparams", preset="paddle-to-torch")
output = model(torch.tensor([[1, 5, 2], [7, 0, 3]]))
ckpt.testing.assert_equal("output.npy", output, atol=1e-5)
"""
    run_in("torch", code)
