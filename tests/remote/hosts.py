"""Several machines on this one: namespaces on a private network that has no way out."""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

NETWORK = "192.0.2.0/24"  # Reserved for examples.
SWITCH = "192.0.2.1"
CLONE_NEWNET = 0x40000000


def ip(*commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@contextlib.contextmanager
def private_network():
    """Moves this thread, and what it starts, to a new network with a bridge at `SWITCH`."""
    if not all(map(shutil.which, ["ip", "unshare", "nsenter"])):
        pytest.skip("there is no ip, unshare or nsenter")
    trial = "unshare --net --mount --uts --ipc ip link add type veth"
    if subprocess.run(trial.split(), capture_output=True).returncode != 0:
        pytest.skip("this user may not make network namespaces")
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            ip(
                "link set lo up",
                "link add switch type bridge",
                f"address add {SWITCH}/24 dev switch",
                "link set switch up",
            )
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


class Host:
    """It has its own name, address and shared memory, and its own files in the folder `disk`."""

    def __init__(self, number, disk):
        self.address = f"192.0.2.{10 + number}"
        mounts = 'mount -t tmpfs disk "$0" && mount -t tmpfs memory /dev/shm'
        # It lasts until its input ends, and so no longer than the tests.
        script = f"hostname node{number} && {mounts} && echo up && exec cat"
        self.process = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "--ipc", "sh", "-c", script, disk],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.process.stdout.readline() == b"up\n"
        pid = self.process.pid
        self.enter = ["nsenter", f"--target={pid}", "--net", "--mount", "--uts", "--ipc"]
        self.disk = Path(f"/proc/{pid}/root{disk}")
        ip(
            f"link add port{number} type veth peer name eth0 netns {pid}",
            f"link set port{number} master switch up",
        )
        setup = ["link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up"]
        ip(*setup, prefix=self.enter)

    def kill(self, program):
        """Kills the processes of that program on this host."""
        network = os.readlink(f"/proc/{self.process.pid}/ns/net")
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_here = os.readlink(process / "ns/net") == network
                if is_here and (process / "exe").samefile(program):
                    os.kill(int(process.name), signal.SIGKILL)

    def close(self):
        self.process.communicate()


def launcher(hosts, folder, disk):
    """The start of a command that runs one rank on each host, in its `disk`."""
    agent = Path(folder, "agent")  # In the place of ssh.
    cases = "".join(f'{host.address}) enter="{" ".join(host.enter)}" ;;\n' for host in hosts)
    start = 'exec $enter env TMPDIR=/dev/shm sh -c "$*"'
    agent.write_text(f"#!/bin/sh\ncase $1 in\n{cases}*) exit 1 ;;\nesac\nshift\n{start}\n")
    agent.chmod(0o755)
    settings = {
        "plm_rsh_agent": agent,
        "plm_rsh_no_tree_spawn": 1,
        "pml": "ob1",
        "btl": "self,tcp",
        "btl_tcp_if_include": NETWORK,
        "oob_tcp_if_include": NETWORK,
    }
    command = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "--wdir", os.fspath(disk)]
    for name, value in settings.items():
        command += ["--mca", name, str(value)]
    return [*command, "--host", ",".join(host.address for host in hosts), "-n", str(len(hosts))]
