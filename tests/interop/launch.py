"""launch.py RANKS SCRIPT [ARGUMENT...]: runs a script of this folder as a job on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def launch(size, script, *arguments):
    ports = free_ports(size)
    endpoints = [f"127.0.0.1:{port}" for port in ports]
    command = [sys.executable, Path(__file__).parent / script, *arguments]

    def start(rank):
        if script.startswith("paddle"):
            place = {
                "PADDLE_TRAINER_ID": rank,
                "PADDLE_TRAINERS_NUM": size,
                "PADDLE_DISTRI_BACKEND": "gloo",
                "PADDLE_MASTER": endpoints[0],
                "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
                "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
            }
        else:
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size}
            place.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=ports[0])
        place.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS=1)
        texts = {name: str(value) for name, value in place.items()}
        return subprocess.Popen(command, env={**os.environ, **texts})

    ranks = [start(rank) for rank in range(size)]
    try:
        assert [each.wait(300) for each in ranks] == [0] * size
    finally:
        for each in ranks:
            each.kill()


if __name__ == "__main__":
    launch(int(sys.argv[1]), *sys.argv[2:])
