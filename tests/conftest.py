import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BINARY = os.environ.get("CKPT", str(ROOT / "build" / "ckpt"))
MIB = 1 << 20
LAUNCHER_VARIABLES = [
    "RANK",
    "PADDLE_TRAINER_ID",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
]
# No test may ask a cloud's metadata service for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# A job in the background ignores Ctrl-C, and so would the programs that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


def flip_in_the_middle(path):
    data = bytearray(Path(path).read_bytes())
    data[len(data) // 2] ^= 1
    Path(path).write_bytes(data)


class Ckpt:
    """Runs the built command, and checks its exit code."""

    binary = BINARY

    def __call__(self, *arguments, code=0, prefix=(), **options):
        options.setdefault("text", "input" not in options)
        command = [*prefix, BINARY, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, timeout=600, check=False, **options)
        assert code in (None, result.returncode), f"{command}\n{result.stdout}\n{result.stderr}"
        return result

    def json(self, *arguments, code=0):
        document = json.loads(self(*arguments, "--json", code=code).stdout)
        assert document["schema"] == 1
        assert document["ok"] == (code == 0)
        assert isinstance(document["warnings"], list)
        return document

    def error(self, *arguments):
        """The kind and message of the trouble that the command must have."""
        error = self.json(*arguments, code=2)["error"]
        return f"{error['kind']}: {error['message']}"

    def tensors(self, path, *flags):
        listed = self.json("inspect", path, *flags)["tensors"]
        return {tensor["name"]: (tensor["dtype"], tensor["shape"]) for tensor in listed}

    def bounded(self, *arguments, tensors=1, values=0, text=0, code=0):
        """Runs it, and checks its peak memory against the documented bound."""
        result = self(*arguments, code=code, prefix=["/usr/bin/time", "-f", "%M"])
        peak = int(result.stderr.split()[-1]) * 1024
        assert peak <= 64 * MIB + 2048 * tensors + 128 * values + text
        return result


@pytest.fixture
def ckpt(tmp_path, monkeypatch):
    """The command, in an empty working folder that is removed afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    for name in LAUNCHER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    # readline exports it behind the back of os.environ.
    os.unsetenv("COLUMNS")
    yield Ckpt()
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture
def fixtures():
    return ROOT / "tests" / "fixtures"


@pytest.fixture
def corpus():
    folder = ROOT.parent / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("../shared/corpus is not there")
    return folder


@pytest.fixture
def large_disk(tmp_path):
    if shutil.disk_usage(tmp_path).free < 16 << 30:
        pytest.skip("the large tests need 16 GiB of free disk")


@pytest.fixture
def run_in():
    """Runs Python code in the environment of another framework."""

    def run(framework, code):
        python = os.environ.get(f"CKPT_PYTHON_{framework.upper()}")
        if python is None:
            pytest.skip(f"there is no {framework} environment: run scripts/interop")
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests" / "interop")}
        subprocess.run([python, "-c", code], check=True, env=environment, stdout=sys.stderr)

    return run


@pytest.fixture
def published():
    """Downloads the config and weights of a model, and any more files, and gives their folder."""
    hub = pytest.importorskip("huggingface_hub")

    def download(name, *more):
        try:
            files = ("config.json", "model.safetensors", *more)
            paths = [hub.hf_hub_download(name, file) for file in files]
        except OSError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(f"{name} cannot be downloaded: {error}")
        return os.path.dirname(paths[0])

    return download


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def paddle():
    return pytest.importorskip("paddle")


@pytest.fixture
def flow():
    return pytest.importorskip("oneflow")
