"""A CUDA, MPI, libcurl or HDF5 that is broken or half installed is left out with a message."""

import os
import shutil

import pytest
from configuring import configure

# What Debian's mpicxx says and does when libopenmpi-dev is missing.
WRAPPER_WITHOUT_HEADERS = """#!/bin/sh
case $1 in
  *showme:compile) echo -I/absent/openmpi/include ;;
  *showme:incdirs) echo /absent/openmpi/include ;;
  *showme:link) echo -L/absent/openmpi/lib -lmpi ;;
  *showme:libdirs) echo /absent/openmpi/lib ;;
  *) exec c++ -I/absent/openmpi/include "$@" ;;
esac
"""


def test_an_mpi_without_its_headers_is_left_out(tmp_path, monkeypatch):
    for name in ("mpicxx", "mpiexec"):
        (tmp_path / name).write_text(WRAPPER_WITHOUT_HEADERS)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    messages, commands = configure(tmp_path)
    assert "without MPI, since" in messages
    assert "headers may not be installed" in messages
    assert "mpi/module.cpp" not in commands


def test_a_working_mpi_is_used(tmp_path):
    if not shutil.which("mpicxx"):
        pytest.skip("there is no MPI")
    messages, commands = configure(tmp_path)
    assert "without MPI" not in messages
    assert "mpi/module.cpp" in commands


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["include/cuda_runtime_api.h"], "were not both found"),
        (["include/cuda_runtime_api.h", "lib/libcudart_static.a"], "does not build"),
    ],
)
def test_a_broken_cuda_is_left_out(tmp_path, files, cause):
    for name in files:
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    configure(tmp_path)  # A CUDA that this finds must not outlast the choice of another.
    messages, commands = configure(tmp_path, f"-DCKPT_CUDA_ROOT={tmp_path}")
    assert "without CUDA, since" in messages
    assert cause in messages
    assert "-DCKPT_WITH_CUDA" not in commands


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ("Requires: absent-library", "pkg-config does not find"),
        ("Cflags: -I/absent/include\nLibs: -L/absent/lib -labsent", "does not build"),
    ],
)
def test_a_broken_libcurl_and_hdf5_are_left_out(tmp_path, monkeypatch, description, cause):
    for name in ("libcurl.pc", "hdf5.pc"):
        (tmp_path / name).write_text(f"Name: a\nDescription:\nVersion: 8\n{description}\n")
    monkeypatch.setenv("PKG_CONFIG_PATH", str(tmp_path), prepend=os.pathsep)
    messages, commands = configure(tmp_path, "-DCKPT_WITH_CUDA=OFF", "-DCKPT_WITH_MPI=OFF")
    assert "without NETWORK, since" in messages
    assert "without HDF5, since" in messages
    assert messages.count(cause) == 2
    assert "ckpt_net" not in commands
    assert "ckpt_hdf5" not in commands


def test_parts_that_are_turned_off_are_not_mentioned(tmp_path):
    off = [f"-DCKPT_WITH_{part}=OFF" for part in ("CUDA", "MPI", "NETWORK", "HDF5")]
    messages, commands = configure(tmp_path, *off)
    assert "without" not in messages
    assert "ckpt_net" not in commands
    assert "ckpt_hdf5" not in commands


def test_an_archive_of_leveldb_that_does_not_link_gives_way_to_the_shared_library(tmp_path):
    (tmp_path / "libleveldb.so").touch()
    (tmp_path / "libleveldb.a").write_text("not an archive")
    off = [f"-DCKPT_WITH_{part}=OFF" for part in ("CUDA", "MPI", "NETWORK", "HDF5")]
    configure(tmp_path, *off, f"-DCKPT_LEVELDB_LIBRARY={tmp_path}/libleveldb.so")
    rules = (tmp_path / "build/build.ninja").read_text()
    assert f"{tmp_path}/libleveldb.so" in rules
    assert "libleveldb.a" not in rules
