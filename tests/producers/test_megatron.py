"""A real GPT of megatron-core, taken apart by the manual's recipe and put together again."""

import shutil
import sys

import pytest
from conftest import ROOT

checkpointing = pytest.importorskip("megatron.core.dist_checkpointing")
torch = pytest.importorskip("torch")
sys.path.append(str(ROOT / "tests" / "interop"))

RECIPE = ["--recipe", ROOT / "docs/examples/megatron-layers.json"]


def test_megatron_loads_what_the_reversed_recipe_gives_on_other_ranks(ckpt, tmp_path):
    from forked_ranks import run_ranks
    from megatron_gpt import plain_weights, tiny_gpt

    def save():
        model = tiny_gpt(seed=0)
        checkpointing.save({"model": model.sharded_state_dict(), "iteration": 10}, "saved")
        weights = plain_weights(model)
        if torch.distributed.get_rank() == 0:
            torch.save(weights, "truth.pt")

    def load():
        model = tiny_gpt(seed=1)
        state = checkpointing.load({"model": model.sharded_state_dict()}, "again")
        model.load_state_dict(state["model"])
        assert state["iteration"] == 10
        torch.testing.assert_close(plain_weights(model), torch.load("truth.pt"), rtol=0, atol=0)

    (tmp_path / "saved").mkdir()
    run_ranks(2, save)
    ckpt("convert", "saved", "layers.pt", *RECIPE)
    ckpt("verify", "truth.pt", "layers.pt", "--tensors-only")
    pieces = ["--to", "torch-dcp", "--ranks", 3, "--split", "*.linear_qkv.weight=-1"]
    ckpt("convert", "layers.pt", "again", *RECIPE, "--reverse", *pieces)
    ckpt("verify", "saved", "again")
    shutil.copy("saved/metadata.json", "again")
    run_ranks(1, load)
