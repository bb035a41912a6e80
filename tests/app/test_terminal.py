"""What a person sees."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
import time
import unicodedata


def on_terminal(command, columns, stdout=None, while_running=lambda process: None, **environment):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
    shown = b""
    with subprocess.Popen(command, stdout=stdout or theirs, stderr=theirs, env=environment) as run:
        os.close(theirs)
        while_running(run)
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:
            pass  # Linux's way of saying that the other side has closed.
    os.close(ours)
    return shown.decode()


def width(text):
    return sum(2 if unicodedata.east_asian_width(c) == "W" else 1 for c in text)


def test_tables_fit_and_align_chinese_names(ckpt):
    names = ["编码器.权重", "plain", "很长的名字." * 20, "evil\x1b[2J"]
    ckpt("save", "a.pt", *(f"{name}=ones:f32:3x4" for name in names))
    for flags in ([], ["--stats"], ["--tree"]):
        shown = on_terminal([ckpt.binary, "inspect", "a.pt", *flags], 70, NO_COLOR="1")
        assert "\x1b" not in shown
        assert max(map(width, shown.splitlines())) <= 70
        starts = [width(line.split("float32")[0]) for line in shown.splitlines() if "oat32" in line]
        assert len(starts) == 4
        assert len(set(starts)) == 1


def test_colour_is_for_terminals_only(ckpt):
    ckpt("save", "a.pt", "w=ones:f32:1")
    assert "\x1b[" in on_terminal([ckpt.binary, "verify", "a.pt"], 80)
    assert "\x1b[" not in ckpt("verify", "a.pt").stdout
    assert ckpt("verify", "a.pt", "--quiet").stdout == ""


def test_long_work_shows_its_rate_and_time_left(ckpt):
    def read_slowly(process):
        time.sleep(1.5)
        process.stdout.read()

    command = [ckpt.binary, "save", "-", "--to", "npy", "tensor=zeros:u8:20000000"]
    shown = on_terminal(command, 80, subprocess.PIPE, read_slowly)
    assert re.search(r"writing .* \d+% of 19.1 MiB, .*/s, \d+:\d\d left", shown)
    assert shown.endswith("\r\x1b[K")
    assert on_terminal([*command, "--quiet"], 80, subprocess.PIPE, read_slowly) == ""
