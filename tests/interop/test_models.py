"""Whole models, across frameworks. These run in the torch environment."""

import os
import shutil

import pytest

np = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")
networks = pytest.importorskip("networks")


def test_a_torch_network_gives_the_same_outputs_in_paddle(ckpt, run_in):
    net, run = networks.torch_network()
    expected = networks.settled_output(net, run)
    torch.save(net.state_dict(), "a.pt")
    port = ["convert", "a.pt", "b.pdparams", "--preset", "torch-to-paddle"]
    assert "'embed.weight'" in ckpt.error(*port)
    ckpt(*port, "--no-transpose", "embed.*")
    run_in(
        "paddle",
        """
import networks, numpy, paddle
net, run = networks.paddle_network()
paddle.save(net.state_dict(), "blank.pdparams")
assert net.set_state_dict(paddle.load("b.pdparams")) == ([], [])
net.eval()
numpy.save("output.npy", run())
""",
    )
    np.testing.assert_allclose(np.load("output.npy"), expected, atol=1e-6)
    # A reference settles the embedding too.
    ckpt("verify", *port[1:], "--like", "blank.pdparams")


def test_a_paddle_network_gives_the_same_outputs_in_torch(ckpt, run_in):
    run_in(
        "paddle",
        """
import networks, numpy, paddle
net, run = networks.paddle_network()
numpy.save("output.npy", networks.settled_output(net, run))
paddle.save(net.state_dict(), "a.pdparams")
""",
    )
    ckpt("convert", "a.pdparams", "b.pt", "--preset", "paddle-to-torch")
    net, run = networks.torch_network()
    state = torch.load("b.pt", weights_only=True)
    assert set(state) == set(net.state_dict())
    assert state["head.weight"].is_contiguous()
    net.load_state_dict(state)
    net.eval()
    np.testing.assert_allclose(run(), np.load("output.npy"), atol=1e-6)


def test_distilgpt2_gives_the_same_logits_after_a_tour_of_formats(ckpt, published):
    transformers = pytest.importorskip("transformers")
    source = published("distilbert/distilgpt2")
    weights, config = f"{source}/model.safetensors", f"{source}/config.json"

    def logits(folder):
        load = transformers.AutoModelForCausalLM.from_pretrained
        model, report = load(folder, output_loading_info=True)
        assert not report["missing_keys"]
        return model(torch.tensor([[464, 2068, 7586, 21831]])).logits

    stops = [weights, "a.pdparams", "b/", "c.pt"]
    for source, target in zip(stops, stops[1:]):
        ckpt.bounded("convert", source, target, tensors=100)
    expected = logits(os.path.dirname(weights))
    for name in ("safetensors", "torch"):
        os.mkdir(name)
        shutil.copy(config, name)
        ckpt.bounded("convert", "c.pt", name, "--to", name, "--max-shard-size", "100MB")
        assert len(os.listdir(name)) > 4
        assert torch.equal(logits(name), expected)

    model = transformers.AutoModel.from_pretrained(os.path.dirname(weights))
    model.save_pretrained("theirs", max_shard_size="100MB")
    ckpt("verify", weights, "theirs", "--root", "transformer", "--exclude", "h.?.attn.bias")
