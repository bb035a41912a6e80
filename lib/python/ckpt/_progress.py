"""A line on the terminal that is redrawn in place, once work has taken a second."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from ckpt import _core

_DELAY = 1.0
_CELLS = 24


def _terminal_width() -> int | None:
    """Of standard error, if that is a terminal which can redraw a line."""
    try:
        columns = os.get_terminal_size(sys.stderr.fileno()).columns
    except (AttributeError, OSError, ValueError):
        return None
    return None if os.environ.get("TERM") == "dumb" else columns or 80


def _line(phase: str, done: int, total: int, rate: float, width: int) -> str:
    share = min(done / total, 1)
    minutes, seconds = divmod(round(max(total - done, 0) / rate), 60)
    figures = (
        f" {share:4.0%} of {_core.format_size(total)}, {_core.format_size(int(rate))}/s, "
        f"{minutes}:{seconds:02} left"
    )
    # The last column stays free: writing there makes some terminals wrap.
    cells = max(min(width - 2 - len(phase) - len(figures), _CELLS), 0)
    return f"{phase} {('█' * int(share * cells)).ljust(cells, '░')}{figures}"[: width - 1]


def _draw_until(finished: threading.Event, command: _core.Command) -> None:
    begun = phase_begun = time.monotonic()
    known, drawn = ("", 0, 0), False
    # A terminal that has gone, or cannot show the bar, must not spoil the work.
    with contextlib.suppress(OSError, ValueError):
        while not finished.wait(0.1):
            phase, done, total = progress = command.progress()
            now = time.monotonic()
            if (phase, total) != known[::2] or done < known[1]:
                phase_begun = now - 0.1
            known = progress
            if done > 0 and total > 0 and now >= begun + _DELAY:
                line = _line(*progress, done / (now - phase_begun), _terminal_width() or 80)
                print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
                drawn = True
        if drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress_bar(command: _core.Command, quiet: bool) -> Iterator[None]:
    if quiet or _terminal_width() is None:
        yield
        return
    finished = threading.Event()
    drawer = threading.Thread(target=_draw_until, args=(finished, command), daemon=True)
    drawer.start()
    try:
        yield
    finally:
        finished.set()
        drawer.join()
