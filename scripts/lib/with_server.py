"""Runs a command while a file is served on loopback. Each argument `URL` becomes the file's.

Usage: with_server.py [--tls HOST CERTIFICATE] FILE COMMAND...

With `--tls`, it first writes a certificate for HOST, which the command must know as 127.0.0.1.
"""

from __future__ import annotations

import os
import runpy
import subprocess
import sys
from pathlib import Path


def main(arguments: list[str]) -> int:
    servers = runpy.run_path(str(Path(__file__).parents[2] / "tests/remote/servers.py"))
    host, certificate = "127.0.0.1", None
    if arguments[0] == "--tls":
        _, host, path, *arguments = arguments
        certificate = servers["make_certificate"](path, f"DNS:{host}")
    file, *command = arguments
    web = servers["Web"](certificate)
    url = web.upload(file).replace("127.0.0.1", host)
    command = [url if argument == "URL" else argument for argument in command]
    status = subprocess.run(command, env={**os.environ, "no_proxy": "*"}, check=False).returncode
    return status or int(not web.requests)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
