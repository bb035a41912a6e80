"""The module's protobuf lives in one process with the frameworks' own copies."""

import importlib.util
import subprocess
import sys

import pytest

# A variable folder's meta files are protobuf text, so this runs our parser and our printer.
SCRIPT = """
import {first}, {second}, numpy
ckpt.save({{"w": numpy.arange(6.0).reshape(2, 3)}}, "variables/")
assert ckpt.load("variables/")["w"].shape == (2, 3)
{use}
"""
THROUGH_PYTHON = """
from google.protobuf import descriptor_pb2, text_format
assert text_format.Parse('name: "a"', descriptor_pb2.FileDescriptorProto()).name == "a"
"""
USES = {
    "torch": """
try:
    torch._C._check_onnx_proto(b"\\x08\\x07")
except RuntimeError as error:
    assert "opset_import" in str(error), error
else:
    raise AssertionError("torch took a model without operator sets")
""",
    "paddle": THROUGH_PYTHON + "assert paddle.base.core.ProgramDesc().serialize_to_string()",
    "oneflow": THROUGH_PYTHON + "assert oneflow.ones(2).sum().item() == 2",
}


@pytest.mark.parametrize("framework_first", [False, True])
@pytest.mark.parametrize("framework", USES)
def test_both_protobufs_work_whichever_is_loaded_first(tmp_path, framework, framework_first):
    for name in ("ckpt", framework):
        if importlib.util.find_spec(name) is None:
            pytest.skip(f"{name} is not installed")
    first, second = (framework, "ckpt") if framework_first else ("ckpt", framework)
    script = SCRIPT.format(first=first, second=second, use=USES[framework])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
