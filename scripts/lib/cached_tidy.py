"""Runs clang-tidy on each unit of the build that has not passed before exactly as it is now.

A pass is remembered by a hash of the tool's version, its configuration, the compile command and
every file that the unit includes. Usage, from the project's root: BUILD_FOLDER CACHE_FOLDER.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = str(Path.cwd())


def output_of(command: list[str], folder: str = ROOT) -> str:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


@functools.cache
def file_hash(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes().replace(ROOT.encode(), b"")).digest()


def fingerprint(entry: dict[str, str]) -> str:
    command = [word for word in shlex.split(entry["command"]) if word != "-Werror"]
    output = command.index("-o")
    del command[output : output + 2]
    settings = output_of(["clang-tidy", "--version"]).splitlines()[:2]
    settings += [output_of(["clang-tidy", "--dump-config", entry["file"], "--"]), *command]
    # Without the checkout's own path, so that another clone finds the same passes.
    digest = hashlib.sha256("\n".join(settings).replace(ROOT, "").encode())
    rule = output_of([*command, "-M"], entry["directory"])
    for header in shlex.split(rule.replace("\\\n", " "))[1:]:
        digest.update(file_hash(Path(entry["directory"], header)))
    return digest.hexdigest()


def passes(entry: dict[str, str], build: Path, cache: Path) -> bool:
    marker = cache / fingerprint(entry)
    if marker.exists():
        return True
    command = ["clang-tidy", "--quiet", "-p", str(build), entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    marker.touch()
    return True


def main() -> int:
    build, cache = map(Path, sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    folders = tuple(f"{ROOT}/{name}/" for name in ("app", "lib", "scripts", "tests"))
    ours = [
        entry
        for entry in entries
        if entry["file"].startswith(folders) or "/Unity/" in entry["file"]
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda entry: passes(entry, build, cache), ours))
    print(f"{sum(results)} of {len(results)} units are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
