"""PyText needs an old Python and torch, so it loads our files in an environment of its own."""

import shutil

# `load` builds the task from the snapshot's config, and fills its model from the snapshot.
LOAD_BOTH = r"""
import torch
from pytext.task import load

def assert_same(found, wanted):
    assert list(found) == list(wanted)
    assert all(torch.equal(torch.as_tensor(found[k]), torch.as_tensor(wanted[k])) for k in wanted)

# The config names this file. A checkpoint has no vocabulary, and rebuilds it from here.
with open("examples.tsv", "w") as file:
    file.write("alarm\twake me up\nweather\tis it cold\n")
task, _, training = load("ours.pt")
real_task, _, real_training = load("real.pt")
assert_same(task.model.state_dict(), real_task.model.state_dict())
for name in ("tokens", "labels"):
    assert task.data.tensorizers[name].vocab.idx == real_task.data.tensorizers[name].vocab.idx
examples = [{"text": "wake me up", "label": "alarm"}]
assert torch.equal(task.predict(examples)[0]["score"], real_task.predict(examples)[0]["score"])
"""

COMPARE_TRAINING = """
assert (training.epoch, training.stage) == (real_training.epoch, real_training.stage)
moments, real_moments = (
    list(state.optimizer.state_dict()["state"].values()) for state in (training, real_training)
)
assert len(moments) == len(real_moments) > 0
for found, wanted in zip(moments, real_moments):
    assert_same(found, wanted)
"""


def test_pytext_loads_a_rewritten_checkpoint(ckpt, fixtures, run_in):
    shutil.copy(fixtures / "pytext" / "checkpoint-1", "real.pt")
    ckpt("convert", "real.pt", "ours.pt", "--to", "pytext")
    run_in("pytext", LOAD_BOTH + COMPARE_TRAINING)


def test_pytext_loads_a_snapshot_whose_missing_keys_were_filled_in(ckpt, fixtures, run_in):
    shutil.copy(fixtures / "pytext" / "model.pt", "real.pt")
    left_out = ["data_state", "pytext_serialization_version", "training_state"]
    ckpt(
        "convert", "real.pt", "ours.pt", "--to", "pytext", *(f"--exclude={key}" for key in left_out)
    )
    run_in("pytext", LOAD_BOTH)
