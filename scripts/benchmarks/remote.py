"""S3 beside its peers, against MinIO on loopback, plain and with added latency.

Usage: CKPT S3_PROGRAMS_FOLDER ROUNDS [WORKLOAD], in an empty folder. Nobody flushes, since s5cmd
does not.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from latency import LatencyProxy
from timing import Command, Contender, await_fresh_memory, race, run, touch_free_memory
from workloads import random_items, shapes_of

CKPT, PROGRAMS, ROUNDS = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
WORKLOAD = sys.argv[4] if len(sys.argv) > 4 else "M"
S5CMD = PROGRAMS / "s5cmd"
SCRIPT = [sys.executable, Path(__file__).with_name("peers.py"), "convert-unflushed"]
KEY, SECRET = "bench", "bench-secret"
BUCKET = "s3://bench"
LATENCY = 0.03
SOURCE, OUTPUT = f"{WORKLOAD}.pt", "out.safetensors"


def is_ready(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False


@contextlib.contextmanager
def minio() -> Iterator[int]:
    """Gives its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    Path("minio/bench").mkdir(parents=True)
    settings = {
        "HOME": os.environ["HOME"],
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [str(PROGRAMS / "minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}"]
    with subprocess.Popen([*command, "minio"], env=settings, stdout=subprocess.DEVNULL) as server:
        try:
            while not is_ready(port):
                if server.poll() is not None:
                    sys.exit("MinIO did not start")
                time.sleep(0.2)
            yield port
        finally:
            server.kill()


def forget_settings() -> None:
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            del os.environ[name]
    Path("home").mkdir()
    os.environ.update(
        HOME=str(Path("home").resolve()),
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_REGION="us-east-1",
    )


def use_endpoint(url: str) -> None:
    os.environ.update(AWS_ENDPOINT_URL=url, S3_ENDPOINT_URL=url)


def stored(name: str) -> str:
    return f"{BUCKET}/{name}"


def upload(workload: str, suffix: str) -> int:
    """Returns the file's size."""
    path = workload + suffix
    Path("items.json").write_text(json.dumps(random_items(shapes_of(workload))))
    run([CKPT, "save", path, "--items", "items.json", "--no-sync", "--force"])
    run([S5CMD, "cp", path, stored(path)])
    size = Path(path).stat().st_size
    if path != SOURCE:
        Path(path).unlink()
    return size


def contender(
    name: str, commands: list[Command], output: str, target: float | None = None
) -> Contender:
    undo: list[Command] = [["rm", "-f", "in.pt", OUTPUT]]
    if output.startswith(BUCKET):
        undo.append([S5CMD, "rm", output])
    check = [CKPT, "verify", SOURCE, output] if name == "ckpt" else None
    return Contender(name, commands, target=target, check=check, undo=undo)


def convert(job: str, source: str, output: str) -> None:
    is_download, is_upload = source.startswith(BUCKET), output.startswith(BUCKET)
    steps: dict[str, Command] = {}
    if is_download:
        steps["download"] = [S5CMD, "cp", source, "in.pt"]
    steps["script"] = [*SCRIPT, "in.pt" if is_download else source, OUTPUT]
    if is_upload:
        steps["upload"] = [S5CMD, "cp", OUTPUT, output]
    peers = [contender(", ".join(steps), list(steps.values()), output, 0.5)]
    # Within a store, s5cmd has the server copy.
    if is_download != is_upload:
        peers.insert(0, contender("s5cmd cp", [[S5CMD, "cp", source, output]], output, 1.1))
    ours = contender("ckpt", [[CKPT, "convert", source, output, "--no-sync"]], output)
    if is_upload:
        race(job, ours, peers, ROUNDS)
    else:
        race(f"{job}, into fresh memory", ours, peers, ROUNDS, lambda _: await_fresh_memory())
        size = Path(SOURCE).stat().st_size
        race(f"{job}, into touched memory", ours, peers, ROUNDS, lambda _: touch_free_memory(size))


def count(file_size: int, *arguments: str) -> None:
    """Prints what one command takes."""
    command = ["/usr/bin/time", "-f", "%e %M", str(CKPT), *arguments, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    transfer = json.loads(result.stdout)["transfer"]
    seconds, peak = result.stderr.split()[-2:]
    requests, size, sent = transfer["requests"], transfer["bytes_read"], transfer["bytes_written"]
    print(
        f"  {' '.join(arguments):72} {seconds:>6} s {requests:5} requests {size / 1e6:9.2f} MB"
        f" ({size / file_size:7.2%} of the file) down, {sent / file_size:7.2%} up"
        f" {int(peak) / 1024:4.0f} MiB",
        flush=True,
    )


def main() -> None:
    forget_settings()
    workloads = [WORKLOAD, "S"] if WORKLOAD == "M" else [WORKLOAD]
    with minio() as port:
        plain, far = f"http://127.0.0.1:{port}", LatencyProxy(port, LATENCY).url
        use_endpoint(plain)
        sizes = {
            stored(workload + suffix): upload(workload, suffix)
            for workload in workloads
            for suffix in (".pt", ".safetensors")
        }
        os.sync()
        for link, url in (("plain", plain), (f"{LATENCY * 1000:g} ms", far)):
            use_endpoint(url)
            convert(f"{WORKLOAD}, up, {link}", SOURCE, stored(OUTPUT))
            convert(f"{WORKLOAD}, down, {link}", stored(SOURCE), OUTPUT)
            convert(f"{WORKLOAD}, bucket to bucket, {link}", stored(SOURCE), stored(OUTPUT))
        print(f"\nWith {link}. Targets: inspect in 16 requests and 2% of M; 128 MiB for all.")
        for source, size in sizes.items():
            count(size, "inspect", source)
        for workload in workloads:
            source = stored(f"{workload}.pt")
            count(sizes[source], "verify", source)
            count(sizes[source], "convert", source, stored(f"{workload}-bf16.pt"), "--cast", "bf16")
        print("\nWithin the store. Target: 5% of the bytes pass through ckpt.")
        source, rename = stored(f"{WORKLOAD}.safetensors"), ["--add-prefix", "model."]
        for output, flags in (
            ("renamed.safetensors", rename),
            ("labelled.safetensors", ["--metadata", "a=b"]),
            ("shards/", ["--max-shard-size", "500MB"]),
            ("anew.safetensors", [*rename, "--no-clone"]),
        ):
            count(sizes[source], "convert", source, stored(output), *flags)
            run([CKPT, "verify", SOURCE, stored(output), *(rename if rename[0] in flags else [])])
            run([S5CMD, "rm", stored(f"{output}*")])


if __name__ == "__main__":
    main()
