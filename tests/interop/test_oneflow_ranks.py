"""Global tensors, against what several real OneFlow processes make of them."""

from pathlib import Path

import pytest
from launch import launch

pytest.importorskip("oneflow")


def test_split_and_partial_mean_what_they_do_to_oneflow(ckpt):
    launch(2, "oneflow_ranks.py")
    split = ["--ranks", 2, "--split", "rows=0", "--split", "columns=1"]
    ckpt("verify", "by-oneflow", "local-{rank}", *split, "--partial", "sum")
    ckpt("convert", "by-oneflow", "cut-{rank}/", *split)
    for rank in range(2):
        ckpt("verify", f"local-{rank}", f"cut-{rank}", "--exclude", "sum", "--both")
    assert [path.name for path in Path().glob("by-us-*")] == ["by-us-1.pt"]
    ckpt("verify", "by-oneflow", "by-us-1.pt")
