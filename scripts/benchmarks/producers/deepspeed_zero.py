"""deepspeed_zero.py SOURCE.safetensors FOLDER: saves SOURCE's tensors at ZeRO stages 3 and 2."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[3] / "tests"
sys.path += [str(TESTS / "producers"), str(TESTS / "interop")]

# DeepSpeed logs to the standard output, which is for the results.
RESULTS = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

import torch  # noqa: E402
from deepspeed_jobs import config_for, start_engine  # noqa: E402
from forked_ranks import run_ranks  # noqa: E402
from safetensors.torch import load_file  # noqa: E402

RANKS = 2


def model_of(source: str) -> torch.nn.Module:
    model = torch.nn.Module()
    for name, tensor in load_file(source).items():
        *path, last = name.split(".")
        owner = model
        for part in path:
            if not hasattr(owner, part):
                owner.add_module(part, torch.nn.Module())
            owner = owner.get_submodule(part)
        owner.register_parameter(last, torch.nn.Parameter(tensor))
    return model


def save(source: str, folder: str, stage: int) -> None:
    """In float32 and before any step, so that the master weights are just SOURCE's."""
    model = model_of(source)
    config = {**config_for(stage), "bf16": {"enabled": False}}
    engine = start_engine(model, torch.optim.Adam(model.parameters()), config)
    # Adam makes its moments at its first step.
    inner = engine.optimizer.optimizer
    flats = "fp32_partitioned_groups_flat" if stage == 3 else "single_partition_of_fp32_groups"
    for flat in getattr(engine.optimizer, flats):
        moments = {name: torch.zeros_like(flat) for name in ("exp_avg", "exp_avg_sq")}
        inner.state[flat] = {"step": torch.tensor(0.0), **moments}
    engine.save_checkpoint(folder)


def main(source: str, folder: str) -> None:
    for stage in (3, 2):
        path = f"{folder}/zero{stage}"
        run_ranks(RANKS, save, source, path, stage)
        row: dict[str, object] = {"label": f"ZeRO stage {stage}", "path": path, "compressed": False}
        row["verify_flags"] = []
        if stage == 3:
            script = [sys.executable, f"{path}/zero_to_fp32.py", path, f"{folder}/by-script"]
            row["script"] = [*script, "--safe_serialization"]
        print(json.dumps(row), file=RESULTS, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
