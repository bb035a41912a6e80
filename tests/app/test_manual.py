"""Runs the commands that the README and the manual show."""

import os
import re
import shutil
import subprocess

import pytest
from conftest import BINARY, ROOT
from test_mpi import MPIRUN, has_mpi


@pytest.fixture(autouse=True)
def ckpt_on_the_path(tmp_path_factory, monkeypatch):
    """The pages call it `ckpt`, whatever the tested binary's name is."""
    folder = tmp_path_factory.mktemp("bin")
    (folder / "ckpt").symlink_to(BINARY)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def run_in_shell(line, code=0):
    line = line.replace("mpirun", " ".join(MPIRUN))
    result = subprocess.run(
        line,
        shell=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert result.returncode == code, f"{line}\n{result.stdout}"
    return result.stdout


def commands_of(page):
    """Each command in order, with its output if the page shows that, and otherwise None."""
    text = (ROOT / page).read_text()
    for language, block in re.findall(
        r"^```(sh|console)\n(.*?)^```", text, re.MULTILINE | re.DOTALL
    ):
        if language == "sh":
            yield from ((line, None) for line in block.splitlines())
        else:
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def exit_code_for(output):
    if output.startswith("error:"):
        return 2
    return 1 if "FAILED:" in output or "tensors changed" in output else 0


def make_what_the_manual_assumes(ckpt, fixtures):
    layers = ["embed.weight=random:f32:9x4", "head.weight=random:f32:3x4", "head.bias=random:f32:3"]
    ckpt("save", "weights.pt", *layers)
    ckpt("save", "whole.pt", "fc.weight=random:f32:9x4")
    shutil.copy(fixtures / "torch/lightning.ckpt", "last.ckpt")
    shutil.copytree(fixtures / "torch/dcp", "dcp")
    shutil.copytree(fixtures / "deepspeed/stage3", "zero3")
    shutil.copytree(fixtures / "fsdp2/rows", "actor")
    shutil.copytree(fixtures / "orbax/run", "orbax-run")
    shutil.copytree(fixtures / "megatron/gpt", "gpt")
    for recipe in ("split-qkv", "megatron-layers"):
        shutil.copy(ROOT / f"docs/examples/{recipe}.json", ".")


PAGES = "archives commands deepspeed diff formats fsdp guarantees jax ranks recipe-files recipes"


@pytest.mark.parametrize("page", [*PAGES.split(), "megatron", "training"])
def test_every_command_of_a_page_does_what_the_page_shows(ckpt, fixtures, page):
    make_what_the_manual_assumes(ckpt, fixtures)
    commands = list(commands_of(f"docs/{page}.md"))
    assert commands
    for line, shown in commands:
        if "--device cuda" in line or (line.startswith("mpirun") and not has_mpi):
            continue
        output = run_in_shell(line, exit_code_for(shown or ""))
        assert shown in (None, output), f"{line}\n{output}"


@pytest.mark.usefixtures("ckpt", "large_disk")
def test_the_readme_shows_the_real_output_of_its_large_example():
    commands = [each for each in commands_of("README.md") if each[1] is not None]
    assert commands
    for line, shown in commands:
        assert run_in_shell(line) == shown


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = (page.parent / path if path else page).read_text(errors="replace")
            headings = re.findall(r"^#+ (.*)", target, re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
            assert not anchor or anchor in anchors, f"{page.name}: {path}#{anchor}"
