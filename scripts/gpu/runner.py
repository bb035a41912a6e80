"""Runs ckpt's CUDA tests and its stall benchmark. It needs a GPU, Python 3.12 and torch.

It installs nothing, and works in a temporary folder, which needs 6 GiB.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

SECONDS = 450
PROBE = """
import ckpt, torch
print("torch", torch.__version__, "for CUDA", torch.version.cuda)
print("ckpt in", ckpt.__file__)
for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
    print(f"GPU {number}: {torch.cuda.get_device_name(number)}")
"""


class StepError(Exception):
    pass


def judge(total: int, skipped: int, may_skip: bool) -> str:
    if total == 0:
        raise StepError("no test ran")
    if skipped > 0 and not may_skip:
        raise StepError(f"{skipped} of {total} tests were SKIPPED, although there is a GPU")
    return f"{total - skipped} passed, {skipped} skipped"


def count_catch(output: str) -> tuple[int, int]:
    """The tests in Catch2's output, and those of them that skipped."""
    summary = re.search(r"assertions? in (\d+) test cases?\)|^test cases: +(\d+)", output, re.M)
    total = int(summary[1] or summary[2]) if summary else 0
    return total, len(re.findall("^SKIPPED: ", output, re.M))


def count_junit(report: Path) -> tuple[int, int]:
    cases = list(ElementTree.parse(report).iter("testcase"))
    return len(cases), sum(case.find("skipped") is not None for case in cases)


def unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(folder)


class Check:
    def __init__(self, folder: Path, out: Path | None, without_gpu: bool) -> None:
        self._deadline = time.monotonic() + SECONDS
        self._folder = folder
        self._without_gpu = without_gpu
        self._log = None if out is None else out / "gpu-check.log"
        if self._log is not None:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            self._log.write_text("")

        unzip(Path(__file__).parent, folder)
        wheels = list(folder.glob("wheels/*.whl"))
        # torch does not bring NumPy, but where there is one, torch is known to work with it.
        if importlib.util.find_spec("numpy") is None:
            wheels += folder.glob("spare/numpy-*.whl")
        for wheel in wheels:
            unzip(wheel, folder / "site")
        (self._command,) = folder.glob("site/ckpt_tool-*.data/scripts/ckpt")
        for program in (self._command, folder / "ckpt_tests"):
            program.chmod(0o755)

    def say(self, text: str) -> None:
        print(text, flush=True)
        if self._log is not None:
            with self._log.open("a") as log:
                print(text, file=log)

    def _run(self, *command: str | Path) -> str:
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise StepError("there was no time left")
        paths = [str(self._folder / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {
            **os.environ,
            "CKPT": str(self._command),
            "PYTHONPATH": os.pathsep.join(paths),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_ADDOPTS": "",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "TMPDIR": str(self._folder),
        }
        with tempfile.TemporaryFile("w+", errors="replace") as captured:
            process = subprocess.Popen(
                command,
                cwd=self._folder / "tests",
                env=environment,
                stdout=captured,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(seconds)
            finally:
                if (code := process.poll()) is None:
                    os.killpg(process.pid, signal.SIGKILL)
            captured.seek(0)
            self.say(output := captured.read().rstrip())
        if code != 0:
            raise StepError("it ran out of time" if code is None else f"it exited with {code}")
        return output

    def machine(self) -> str:
        output = self._run(sys.executable, "-c", PROBE)
        if f"ckpt in {self._folder}" not in output:
            raise StepError("Python imports another ckpt than the packed one")
        gpus = len(re.findall(r"^GPU \d+:", output, re.M))
        if gpus > 0 and self._without_gpu:
            raise StepError("there is a GPU, so leave out --without-gpu")
        if gpus == 0 and not self._without_gpu:
            raise StepError("torch finds no GPU; --without-gpu checks the pack alone")
        return (
            "1 GPU, which cannot show a stray context on another" if gpus == 1 else f"{gpus} GPUs"
        )

    def library(self) -> str:
        output = self._run(self._folder / "ckpt_tests", "[gpu]", "--order", "decl")
        return judge(*count_catch(output), self._without_gpu)

    def command(self) -> str:
        items = ["w=random:float32:1000x3001", "b=random:int8:77"]
        device = [] if self._without_gpu else ["--device", "cuda:0"]
        self._run(self._command, "save", "weights.pt", *items)
        self._run(self._command, "verify", "weights.pt", "--roundtrip", "all", *device)
        return "round trips from " + ("cuda:0" if device else "the host")

    def package(self) -> str:
        return judge(*self._pytest("gpu"), self._without_gpu)

    def simulated_devices(self) -> str:
        # Those for Paddle and OneFlow are among them.
        return judge(*self._pytest("not gpu"), may_skip=True)

    def _pytest(self, marked: str) -> tuple[int, int]:
        report = self._folder / f"{marked}.xml"
        options = ["-q", "-rs", "--tb=short", f"--junitxml={report}", "-m", marked]
        self._run(sys.executable, "-m", "pytest", *options, "python")
        return count_junit(report)

    def stall(self) -> str:
        size = ["1", "S0"] if self._without_gpu else ["3", "M", "L"]
        output = self._run(
            sys.executable, self._folder / "benchmarks/stall.py", self._folder, *size
        )
        if not (stalls := re.findall(r"^.*ckpt stalls.*$", output, re.M)):
            raise StepError("it gave no figure")
        return "; ".join(stalls)

    def run(self) -> int:
        steps: list[Callable[[], str]] = [self.machine, self.library, self.command, self.package]
        results, failed = [], False
        for step in [*steps, self.simulated_devices, self.stall]:
            name, start = step.__name__.replace("_", " "), time.monotonic()
            self.say(f"\n== {name}")
            try:
                result = "ok: " + step()
            except (StepError, OSError) as error:
                result, failed = f"FAILED: {error}", True
            results.append(f"{name:18}{time.monotonic() - start:4.0f} s  {result}")
            if failed and step == self.machine:
                break
        passed = "the pack works, but NOTHING RAN ON A GPU" if self._without_gpu else "PASSED"
        self.say("\n".join(["", *results, f"gpu-check: {'FAILED' if failed else passed}"]))
        return int(failed)


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write DIR/gpu-check.log")
    parser.add_argument(
        "--without-gpu",
        action="store_true",
        help="check only the pack: the CUDA tests may skip, and the benchmark is tiny",
    )
    options = parser.parse_args()
    if sys.version_info < (3, 12):
        return "gpu-check: it needs Python 3.12 or later"
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        return Check(Path(folder).resolve(), options.out, options.without_gpu).run()


if __name__ == "__main__":
    sys.exit(main())
