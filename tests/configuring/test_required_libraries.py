"""A library outside the system's folders, such as conda's, is compiled against its own headers."""

import re
from pathlib import Path

import pytest
from configuring import configure


@pytest.mark.parametrize(("name", "header"), [("LEVELDB", "leveldb"), ("SNAPPY", "snappy.h")])
def test_headers_come_from_beside_the_library(tmp_path, name, header):
    configure(tmp_path)
    found = dict(
        re.findall(r"^(\w+):\w+=(.*)", (tmp_path / "build/CMakeCache.txt").read_text(), re.M)
    )
    library = Path(found[f"CKPT_{name}_LIBRARY"])
    for folder, real in (
        ("lib", library),
        ("include", Path(found[f"CKPT_{name}_HEADERS"], header)),
    ):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / real.name).symlink_to(real)
    _, commands = configure(tmp_path, f"-UCKPT_{name}_*", f"-DCMAKE_LIBRARY_PATH={tmp_path}/lib")
    assert f"-isystem{tmp_path}/include" in commands
