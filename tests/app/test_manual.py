"""Runs the commands that the README and the manual show."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BINARY, ROOT
from test_mpi import MPIRUN, has_mpi


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL
    )


def run_in_shell(line):
    environment = {**os.environ, "PATH": f"{Path(BINARY).parent}:{os.environ['PATH']}"}
    line = line.replace("mpirun", " ".join(MPIRUN))
    result = subprocess.run(
        line,
        shell=True,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert result.returncode == 0, f"{line}\n{result.stdout}"
    return result.stdout


def make_what_the_manual_assumes(ckpt, fixtures):
    layers = ["embed.weight=random:f32:9x4", "head.weight=random:f32:3x4", "head.bias=random:f32:3"]
    for name in ("model.pt", "new.pt", "ref/", "state.pt", "weights.pt"):
        ckpt("save", name, *layers)
    ckpt("save", "big.pdparams", "fc_0.w_0=random:f32:4x3")
    ckpt("save", "whole.pt", "fc.weight=random:f32:9x4")
    shutil.copy(fixtures / "torch/lightning.ckpt", "last.ckpt")
    shutil.copytree(fixtures / "torch/dcp", "dcp")


@pytest.mark.parametrize("page", ["docs/recipes.md", "docs/ranks.md", "docs/training.md"])
def test_every_command_of_a_page_succeeds_in_order(ckpt, fixtures, page):
    make_what_the_manual_assumes(ckpt, fixtures)
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    assert len(lines) > 5
    for line in lines:
        if "--device cuda" not in line and (has_mpi or not line.startswith("mpirun")):
            run_in_shell(line)


@pytest.mark.usefixtures("ckpt", "large_disk")
def test_the_readme_shows_the_real_output_of_its_large_example():
    [session] = blocks("README.md", "console")
    commands = re.findall(r"^\$ (.*)", session, re.MULTILINE)
    assert "".join(f"$ {line}\n{run_in_shell(line)}" for line in commands) == session


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
            target = (page.parent / path if path else page).read_text()
            headings = re.findall(r"^#+ (.*)", target, re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
            assert not anchor or anchor in anchors, f"{page.name}: {path}#{anchor}"
