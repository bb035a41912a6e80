"""The library's own tests that can use a real store."""

import os
import subprocess
import time
from pathlib import Path

import pytest
from conftest import BINARY, ROOT

from .store import lacking


@pytest.fixture
def library_tests(s3):
    program = Path(BINARY).parent / "tests" / "ckpt_tests"
    if not program.exists():
        lacking("ckpt_tests is not built")

    def run(chosen):
        environment = {**os.environ, "CKPT_TEST_S3": s3.url("scratch")}
        result = subprocess.run(
            [program, chosen], cwd=ROOT / "tests", env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert "SKIPPED" not in result.stdout

    return run


def test_the_suite_for_every_format_passes_on_s3(library_tests, s3):
    library_tests("[every-format]")
    keys = s3.listed()
    assert len(keys) > 100
    assert [key for key in keys if "/.ckpt-" in key] == []
    assert s3.open_uploads() == []


def test_a_background_save_to_s3_is_finished_when_the_program_exits(ckpt, library_tests, s3, proxy):
    proxy.hook = lambda request: time.sleep(0.05)
    library_tests("[saves-at-exit]")
    for name in ("first.pt", "last.pt"):
        ckpt("verify", s3.download(f"scratch/{name}", name))
