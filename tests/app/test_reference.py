"""The man page and the completions, in the programs that use them."""

import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BINARY

REFERENCE = Path(BINARY).with_name("reference")
COMMANDS = ["inspect", "convert", "save", "verify", "formats", "run prune", "run latest"]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"there is no {program}")


def flags_of(ckpt, command):
    listed = ckpt(*command.split(), "--help").stdout
    return set(re.findall(r"^ +(?:-\w, *)?(--[a-z-]+)", listed, re.MULTILINE))


def bash_offers(line):
    script = f'. {REFERENCE}/ckpt; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _ckpt; '
    script += 'echo "${COMPREPLY[@]}"'
    return subprocess.check_output(
        ["bash", "-c", script, "bash", *line.split(" ")], text=True
    ).split()


@needs("man")
def test_the_man_page_renders_and_has_every_flag(ckpt):
    command = ["man", "--warnings", "--local-file", REFERENCE / "ckpt.1"]
    page = subprocess.run(command, capture_output=True, text=True, check=True)
    assert page.stderr == ""
    for each in COMMANDS:
        assert flags_of(ckpt, each) <= set(re.findall(r"--[a-z-]+", page.stdout))


def test_bash_completes_commands_flags_and_choices(ckpt):
    for each in COMMANDS:
        assert set(bash_offers(f"ckpt {each} --")) == flags_of(ckpt, each)
    assert bash_offers("ckpt ver") == ["verify"]
    assert bash_offers("ckpt run l") == ["list", "latest"]
    assert bash_offers("ckpt convert a b --to torch") == ["torch"]
    assert bash_offers("ckpt convert a b --from torch") == ["torch", "torch-dcp"]
    assert bash_offers("ckpt convert a b --tied ") == ["copy", "once"]
    assert bash_offers("ckpt convert mod") == []


@needs("zsh")
@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("ckpt conv\ta b --max-sh\t", "convert a b --max-shard-size"),
        ("ckpt run lat\t--veri\t", "run latest --verify"),
        ("ckpt inspect only\t--preset no\t", "inspect only-file --preset none"),
    ],
)
@pytest.mark.usefixtures("ckpt")
def test_zsh_completes_in_a_terminal(typed, completed):
    Path("only-file").touch()
    setup = f"fpath=({REFERENCE} $fpath); autoload compinit; compinit -uD; "
    setup += "ckpt() { echo $@ >got; exit }"
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        ["zsh", "-fi"], stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
    ) as zsh:
        os.write(ours, f"{setup}\n{typed}\n".encode())
        for _ in range(3000):
            if zsh.poll() is None and select.select([ours], [], [], 0.01)[0]:
                os.read(ours, 4096)
        zsh.kill()
    assert Path("got").read_text().strip().rstrip("=") == completed
