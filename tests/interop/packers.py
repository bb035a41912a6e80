"""The layers of AutoGPTQ and AutoAWQ, which pack and unpack weights on a CPU.

The packages no longer import with today's transformers, but these modules of theirs do. They are
kept apart from the environment's packages, so that transformers and PEFT do not find them.
"""

import importlib
import sys
import types
from pathlib import Path

import pytest

FOLDER = Path(sys.prefix) / "packers"


def load(name):
    """Imports a module without running the `__init__.py` of the packages around it."""
    parts = name.split(".")
    if not (FOLDER / parts[0]).is_dir():
        pytest.skip(f"there is no {parts[0]} in {FOLDER}: run scripts/interop")
    for depth in range(1, len(parts)):
        package = types.ModuleType(".".join(parts[:depth]))
        package.__path__ = [str(FOLDER.joinpath(*parts[:depth]))]
        sys.modules.setdefault(package.__name__, package)
    try:
        return importlib.import_module(name)
    finally:
        for loaded in [each for each in sys.modules if each.split(".")[0] == parts[0]]:
            del sys.modules[loaded]
