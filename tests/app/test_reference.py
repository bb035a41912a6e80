"""The help, the man page and the completions, in the programs that use them."""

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
COMMANDS = ["inspect", "convert", "save", "average", "verify", "formats", "help", "completion"]
COMMANDS += ["diff", "run prune", "run latest", "run scan"]
INSTALLED_SCRIPTS = {"bash": "ckpt", "zsh": "_ckpt", "fish": "ckpt.fish"}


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


def fish_offers(line, setup=f"set fish_complete_path {REFERENCE}"):
    # fish looks for the completions only of a command that exists.
    script = f"function ckpt; end; {setup}; complete -C $argv[1]"
    listed = subprocess.check_output(["fish", "--no-config", "-c", script, line], text=True)
    return [each.split("\t")[0] for each in listed.splitlines()]


def sourcing_fish_offers(line):
    return fish_offers(line, f"{BINARY} completion fish | source")


def type_in_terminal(shell, text):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "HOME": os.getcwd(), "TERM": "dumb"}
    with subprocess.Popen(
        shell, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True, env=environment
    ) as process:
        os.write(ours, text.encode())
        for _ in range(3000):
            if process.poll() is None and select.select([ours], [], [], 0.01)[0]:
                os.read(ours, 4096)
        process.kill()
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("command", ["", "run", *COMMANDS])
def test_the_help_command_prints_what_the_flag_does(ckpt, command):
    text = ckpt("help", *command.split()).stdout
    assert f"ckpt {command}".strip() + " [OPTIONS]" in text
    assert text == ckpt(*command.split(), "--help").stdout
    assert ckpt.json("help", *command.split())["text"] == text


@needs("man")
def test_the_man_page_renders_and_has_every_flag(ckpt):
    command = ["man", "--warnings", "--local-file", REFERENCE / "ckpt.1"]
    page = subprocess.run(command, capture_output=True, text=True, check=True)
    assert page.stderr == ""
    for each in COMMANDS:
        assert f"ckpt {each}" in page.stdout
        assert flags_of(ckpt, each) <= set(re.findall(r"--[a-z-]+", page.stdout))


@pytest.mark.parametrize("shell", INSTALLED_SCRIPTS)
def test_the_printed_script_is_the_installed_one(ckpt, shell):
    installed = (REFERENCE / INSTALLED_SCRIPTS[shell]).read_text()
    assert ckpt("completion", shell).stdout == installed
    assert ckpt.json("completion", shell)["text"] == installed


@pytest.mark.parametrize(
    "offers",
    [
        bash_offers,
        pytest.param(fish_offers, marks=needs("fish")),
        pytest.param(sourcing_fish_offers, marks=needs("fish")),
    ],
)
def test_commands_flags_and_choices_are_offered(ckpt, offers):
    Path("only-file").touch()
    for each in COMMANDS:
        assert set(offers(f"ckpt {each} --")) == flags_of(ckpt, each)
    for line, expected in [
        ("ver", "verify"),
        ("--threads 2 he", "help"),
        ("run l", "latest list"),
        ("help co", "completion convert"),
        ("help run ", "final latest list prune scan"),
        ("help convert ", ""),
        ("completion ", "bash fish zsh"),
        ("convert a b --to torch", "torch torch-dcp"),
        ("convert a b --from torch", "torch torch-dcp torch-ranks"),
        ("convert a b --tied ", "copy once"),
        ("convert a b --root ", ""),
        ("convert mod", ""),
    ]:
        assert sorted(offers(f"ckpt {line}")) == expected.split(), line


@needs("fish")
@pytest.mark.usefixtures("ckpt")
def test_fish_offers_paths_where_they_belong():
    Path("only-file").touch()
    assert fish_offers("ckpt inspect on") == ["only-file"]
    assert fish_offers("ckpt verify a --manifest on") == ["only-file"]
    assert fish_offers("ckpt convert a b --tied=on") == ["--tied=once"]


BASH = ["bash", "--norc", "-i"]
ZSH = ["zsh", "-fi"]
COMPINIT = "autoload compinit; compinit -uD"


@pytest.mark.parametrize(
    ("shell", "setup"),
    [
        (BASH, f"source <({BINARY} completion bash)"),
        pytest.param(ZSH, f"fpath=({REFERENCE} $fpath); {COMPINIT}", marks=needs("zsh")),
        pytest.param(ZSH, f"{COMPINIT}; source <({BINARY} completion zsh)", marks=needs("zsh")),
        pytest.param(ZSH, f"source <({BINARY} completion zsh)", marks=needs("zsh")),
    ],
    ids=["bash", "installed zsh", "sourced zsh", "sourced zsh without compinit"],
)
@pytest.mark.usefixtures("ckpt")
def test_tab_completes_in_a_terminal(shell, setup):
    Path("only-file").touch()
    lines = {
        "conv\ta b --max-sh\t": "convert a b --max-shard-size",
        "run lat\t--veri\t": "run latest --verify",
        "inspect only\t--preset no\t": "inspect only-file --preset none",
        "convert a b --to=safe\t": "convert a b --to=safetensors",
        "verify a --manifest=only\t": "verify a --manifest=only-file",
        "he\tru\tpr\t": "help run prune",
        "compl\tf\t": "completion fish",
    }
    typed = "".join(f"ckpt {line}\n" for line in lines)
    type_in_terminal(shell, f"{setup}; ckpt() {{ echo $@ >>got; }}\n{typed}exit\n")
    got = [line.rstrip("=") for line in Path("got").read_text().splitlines()]
    assert got == list(lines.values())
