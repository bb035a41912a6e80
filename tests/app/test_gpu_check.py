"""How scripts/gpu-check judges what the tests print. A test that skips there exits with 0."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BINARY, ROOT

runner = runpy.run_path(str(ROOT / "scripts" / "gpu" / "runner.py"))


def test_a_skipped_library_test_fails_the_check(monkeypatch):
    program = Path(BINARY).parent / "tests" / "ckpt_tests"
    if not program.exists():
        pytest.skip("ckpt_tests is not built")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def verdict(chosen, may_skip=False):
        result = subprocess.run([program, chosen], capture_output=True, text=True, check=False)
        return runner["judge"](*runner["count_catch"](result.stdout), may_skip)

    assert verdict("Views that overlap on a device*") == "1 passed, 0 skipped"
    assert verdict("[gpu]", may_skip=True).startswith("0 passed")
    with pytest.raises(runner["StepError"], match="SKIPPED"):
        verdict("[gpu]")
    with pytest.raises(runner["StepError"], match="no test ran"):
        verdict("[absent]", may_skip=True)


def test_a_skipped_python_test_is_counted(tmp_path):
    (tmp_path / "test_a.py").write_text(
        "import pytest\ndef test_runs(): pass\ndef test_skips(): pytest.skip()"
    )
    (tmp_path / "test_b.py").write_text("import pytest\npytest.importorskip('absent')")
    command = [sys.executable, "-m", "pytest", "--junitxml=report.xml"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert runner["count_junit"](tmp_path / "report.xml") == (3, 2)
