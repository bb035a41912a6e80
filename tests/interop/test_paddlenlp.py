"""PaddleNLP loads what `--to hf` writes. These run in the Paddle environment."""

import importlib
import importlib.util
import os
import sys
import types

import pytest

np = pytest.importorskip("numpy")
paddle = pytest.importorskip("paddle")


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    """PaddleNLP's own BERT and loader, without the `__init__` files that import all its tasks."""
    found = importlib.util.find_spec("paddlenlp")
    if found is None:
        pytest.skip("PaddleNLP is not installed")
    os.environ["PPNLP_HOME"] = str(tmp_path_factory.mktemp("paddlenlp"))
    for below in ("", ".data", ".transformers", ".layers"):
        package = sys.modules[f"paddlenlp{below}"] = types.ModuleType(f"paddlenlp{below}")
        package.__path__ = [os.path.join(found.submodule_search_locations[0], below[1:])]
    sys.modules["paddlenlp"].__version__ = "2.8.1"
    sys.modules["paddlenlp.layers"].Linear = importlib.import_module(
        "paddlenlp.layers.linear"
    ).Linear
    # The loader imports these GPU kernels only to ask whether they are in use.
    path = "paddlenlp"
    for name in ("ops", "fast_transformer", "transformer", "decoding"):
        path += f".{name}"
        kernels = sys.modules[path] = types.ModuleType(path)
    kernels.get_ft_para_conf = lambda: types.SimpleNamespace(
        fit_partial_model=lambda _, state: state
    )
    return importlib.import_module("paddlenlp.transformers.bert.modeling")


def new_model(bert):
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2}
    return bert.BertModel(bert.BertConfig(vocab_size=32, num_hidden_layers=1, **sizes))


def output(model):
    model.eval()
    return model(paddle.to_tensor([[1, 5, 9]]))[0].numpy()


@pytest.mark.parametrize("saving", [{}, {"safe_serialization": True}, {"max_shard_size": "9KB"}])
@pytest.mark.parametrize("flags", [[], ["--max-shard-size", "4KB"]])
def test_a_converted_folder_gives_the_same_outputs(ckpt, bert, saving, flags):
    model = new_model(bert)
    model.save_pretrained("m", **saving)
    # An old index would hide a new single file.
    new_model(bert).save_pretrained("out", safe_serialization=True, max_shard_size="9KB")
    ckpt("convert", "m", "out", "--to", "hf", "--force", *flags)
    ckpt("verify", "m", "out")
    assert np.array_equal(output(bert.BertModel.from_pretrained("out")), output(model))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_cast_folder_loads_in_its_new_dtype(ckpt, bert, dtype):
    model = new_model(bert)
    model.save_pretrained("m")
    ckpt("convert", "m", "out", "--to", "hf", "--cast", dtype, "--verify")
    ckpt("verify", "m", "out", "--cast", dtype)
    loaded = bert.BertModel.from_pretrained("out").state_dict()
    assert loaded["pooler.dense.weight"].dtype == getattr(paddle, dtype)
    for name, weight in model.state_dict().items():
        np.testing.assert_allclose(
            loaded[name].astype("float32").numpy(), weight.numpy(), atol=1e-3
        )
