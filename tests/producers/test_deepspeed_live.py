"""Saves of a live DeepSpeed. It must be on the PYTHONPATH of the torch environment."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("deepspeed") is None, reason="DeepSpeed is not installed"
)

JOBS = """
from deepspeed_jobs import config_for, train
from forked_ranks import run_ranks

def without_frozen(folder, config):
    train(folder, config, exclude_frozen_parameters=True)

run_ranks(2, train, "stage1", config_for(1))
run_ranks(2, train, "float32", {**config_for(2), "bf16": {"enabled": False}})
run_ranks(3, train, "round-robin", config_for(2, round_robin_gradients=True), 2)
run_ranks(11, train, "many-2", config_for(2))
run_ranks(11, train, "many-3", config_for(3))
run_ranks(1, train, "one", config_for(3))
run_ranks(2, train, "steps", config_for(3), 2)
run_ranks(1, train, "plain-bf16", {**config_for(0), "bf16": {"enabled": True}})
for stage in (1, 2, 3):
    run_ranks(2, without_frozen, f"excluded-{stage}", config_for(stage))
"""


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saves")
    here = Path(__file__).parent
    paths = [str(here), str(here.parent / "interop"), os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, "-c", JOBS], cwd=folder, env=environment, check=True)
    return folder


@pytest.mark.parametrize(
    "name", ["stage1", "float32", "round-robin", "many-2", "many-3", "one", "steps"]
)
def test_the_result_is_what_the_engine_held(ckpt, torch, saves, name):
    ckpt("convert", saves / name, "out.pt")
    result = torch.load("out.pt", weights_only=True)
    torch.testing.assert_close(result, torch.load(saves / f"{name}.pt"), rtol=0, atol=0)
    ckpt("verify", saves / name)


def test_without_zero_the_weights_are_said_to_be_rounded(ckpt, saves):
    warnings = ckpt.json("inspect", saves / "plain-bf16")["warnings"]
    assert "rounded-weights" in [each["kind"] for each in warnings]


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_excluded_frozen_parameters_are_not_made_up(ckpt, saves, stage):
    folder = saves / f"excluded-{stage}"
    warnings = ckpt.json("convert", folder, "out.pt")["warnings"]
    assert ("frozen-excluded" in [each["kind"] for each in warnings]) == (stage > 1)
    # Below stage 3, DeepSpeed forgets to take out the second name of the frozen weight.
    gone = ["--exclude", "1.weight", *(["--exclude", "3.weight"] if stage == 3 else [])]
    ckpt("convert", f"{folder}.pt", "expected.pt", *gone)
    ckpt("verify", "expected.pt", "out.pt")


@pytest.mark.parametrize("name", ["round-robin", "steps"])
def test_a_rank_from_another_step_is_noticed(ckpt, saves, name):
    shutil.copytree(saves / name, "job")
    file = "bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt"
    shutil.copy(f"job/global_step1/{file}", "job/global_step2")
    assert "from another save" in ckpt.error("convert", "job", "out.pt")
