"""The pytest gate of docs/recipes.md, as the page has it, with the command that pip installed."""

import os
import re
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import ROOT

pytest.importorskip("ckpt")
pytestmark = pytest.mark.usefixtures("ckpt")

INSTALLED = Path(sysconfig.get_path("scripts"), "ckpt")
RECIPES = (ROOT / "docs" / "recipes.md").read_text()
GATE = re.search(
    r"`test_round_trip.py`:\n\n```python\n(.*?)^```", RECIPES, re.DOTALL | re.MULTILINE
)[1]

# The installed command, but the conversion to `target` flips a bit of the tensor in `damaged`.
FAULTY_COMMAND = """#!{python}
import pathlib, subprocess, sys
code = subprocess.call([{command!r}, *sys.argv[1:]])
if sys.argv[1] == "convert" and sys.argv[3] == {target!r}:
    path = pathlib.Path({damaged!r})
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
sys.exit(code)
"""


def run_gate(text, command):
    """Runs the CI job's last step, and checks that the gate leaves no checkpoint behind."""
    assert command.is_file()
    Path("test_round_trip.py").write_text(text)
    scratch = Path("scratch").resolve()
    scratch.mkdir()
    path = f"{command.parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [sys.executable, "-m", *re.search(r"- run: (pytest .*)", RECIPES)[1].split()],
        env={**os.environ, "PATH": path, "TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert not list(scratch.rglob("big*"))
    return result


def small_gate():
    assert "10x67108864" in GATE
    return GATE.replace("10x67108864", "10x1024")


@pytest.mark.skipif(not find_spec("torch"), reason="it runs only once, in torch's environment")
@pytest.mark.usefixtures("large_disk")
def test_the_gate_passes_at_its_large_size():
    result = run_gate(GATE, INSTALLED)
    assert result.returncode == 0, result.stdout
    assert "1 passed" in result.stdout


@pytest.mark.parametrize(
    ("target", "damaged"), [("big/", "big/fc_0.w_0/out"), ("back.pdparams", "back.pdparams")]
)
def test_the_gate_fails_if_either_conversion_changes_one_bit(target, damaged):
    faulty = Path("ckpt").resolve()
    faulty.write_text(
        FAULTY_COMMAND.format(
            python=sys.executable, command=str(INSTALLED), target=target, damaged=damaged
        )
    )
    faulty.chmod(0o755)
    result = run_gate(small_gate(), faulty)
    assert result.returncode == 1
    assert "fc_0.w_0: 1 of 10240 elements differs, first at index [" in result.stdout


def test_the_gate_fails_if_it_has_only_zeros_to_compare():
    result = run_gate(small_gate().replace("=random:", "=zeros:"), INSTALLED)
    assert result.returncode == 1
    assert "all-zero" in result.stdout
