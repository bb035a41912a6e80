"""The messages of one sharded save, through the store of the job's `torch.distributed`.

No process group is used, so no message can get between the collectives of training. And no request
blocks in the store, where it would hold up every other use of its connection.
"""

from __future__ import annotations

import contextlib
import threading
import time
from typing import Any

from ckpt import _pending
from ckpt._errors import Error
from ckpt._saving.job import current_job

_LARGEST_VALUE = 4 << 20  # A TCPStore refuses more than 8 MiB.
_BEAT = 1.0
_SILENCE = 30.0  # Seconds without a beat, after which a rank counts as dead.


class _Clock:
    """Leaves out the time in which this thread could not run.

    What held the GIL here or suspended the job has most likely done the same to the other ranks.
    """

    def __init__(self) -> None:
        self._counted, self._last = 0.0, time.monotonic()

    def now(self) -> float:
        last, self._last = self._last, time.monotonic()
        self._counted += min(self._last - last, 2 * _BEAT)
        return self._counted


class Link:
    """What `ckpt/sharded.h` calls a `RankLink`. The ranks' links pair up in the order of making."""

    def __init__(self) -> None:
        self._job = current_job()
        self.rank, self.size = self._job.rank, self._job.size
        self._number = next(self._job.saves)
        self._clock = _Clock()
        self.timeout: float = self._job.store.timeout.total_seconds()
        self._round = 0
        # Its kind and message. The exception would keep the tensors alive, in a cycle through C++.
        self._others_failure: tuple[str, str] | None = None
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="ckpt-heartbeat", daemon=True)
        if self.size > 1:
            with contextlib.suppress(RuntimeError):  # No thread starts once Python is exiting.
                self._heart.start()

    @property
    def _store(self) -> Any:
        return self._job.connection()

    def _key(self, writer: int, *parts: object) -> str:
        """Of a rank that is not met yet, one that nobody writes."""
        return "/".join(map(str, (self._job.name_of(writer), self._number, *parts)))

    def _beat(self) -> None:
        while not self._closed.is_set():
            with contextlib.suppress(RuntimeError):
                self._store.add(self._key(self.rank, "beats"), 1)
            self._closed.wait(_BEAT)

    def _send(self, to: int, data: bytes) -> None:
        key = self._key(self.rank, self._round, to)
        # The rest goes under the bare key, last, with the number of full parts.
        full = len(data) // _LARGEST_VALUE
        for part in range(full):
            self._store.set(f"{key}/{part}", data[part * _LARGEST_VALUE :][:_LARGEST_VALUE])
        self._store.set(key, b"%d " % full + data[full * _LARGEST_VALUE :])

    def _take(self, key: str) -> bytes:
        value = bytes(self._store.get(key))
        self._store.delete_key(key)
        return value

    def _receive(self, sender: int, deadline: float) -> bytes:
        self._wait_for(sender, deadline)
        key = self._key(sender, self._round, self.rank)
        self._job.silent.discard(sender)
        full, _, rest = self._take(key).partition(b" ")
        return b"".join([*(self._take(f"{key}/{part}") for part in range(int(full))), rest])

    def _require_wanted(self) -> None:
        if self._closed.is_set() or _pending.is_given_up():
            raise Error("the save was given up, since it was interrupted")

    def _ending_of(self, rank: int) -> tuple[str, str] | None:
        """What it gave to `close`, once it has."""
        if not self._store.check([key := self._key(rank, "end")]):
            return None
        kind, _, message = self._store.get(key).decode().partition(" ")
        return kind, message

    def _has_sent(self, sender: int) -> bool:
        """Raises if it never will."""
        key = self._key(sender, self._round, self.rank)
        if self._store.check([key]):
            return True
        # It may have sent the message and ended between the two looks.
        if (ending := self._ending_of(sender)) is not None and not self._store.check([key]):
            kind, message = ending
            raise Error(message or f"rank {sender} left the save early", kind or "io")
        return False

    def _wait_for(self, sender: int, deadline: float) -> None:
        pause, beats, heard = 0.0005, 0, self._clock.now()
        while not ((has_met := self._job.name_of(sender) is not None) and self._has_sent(sender)):
            self._require_wanted()
            now = self._clock.now()
            if has_met and (count := self._store.add(self._key(sender, "beats"), 0)) != beats:
                beats, heard = count, now
            elif (beats or sender in self._job.silent) and now - heard > _SILENCE:
                self._job.silent.add(sender)
                raise Error(f"rank {sender} has died: it has been silent for {_SILENCE:g} s")
            if now > deadline:
                if beats:
                    raise Error(f"rank {sender} has died or hangs; if it is slow, raise timeout=")
                raise Error(
                    f"rank {sender} has not begun this save within timeout={self.timeout:g}; every "
                    "rank must make it, unless global_dst_rank= names the one that writes"
                )
            time.sleep(pause)
            pause = min(1.5 * pause, 0.05)

    def gather(self, own: bytes) -> list[bytes]:
        self._require_wanted()
        self._round += 1
        if self.rank != 0:
            self._send(0, own)
            return []
        messages, deadline = [own], self._clock.now() + self.timeout
        for sender in range(1, self.size):
            try:
                messages.append(self._receive(sender, deadline))
            except Error as error:
                self._others_failure = self._others_failure or (error.kind, str(error))
                deadline = min(deadline, self._clock.now() + _SILENCE)
                if self._round <= 3:  # Nobody is writing yet.
                    break
        if self._others_failure is not None:
            raise Error(self._others_failure[1], self._others_failure[0])
        return messages

    def scatter(self, messages: list[bytes]) -> bytes:
        self._round += 1
        if self.rank != 0:
            # Rank 0 may spend the whole time on another rank, and can then say which.
            message = self._receive(0, self._clock.now() + 2 * self.timeout)
            # If it has given up since, the folder that it asks this rank to write in is gone.
            if (ending := self._ending_of(0)) is not None and ending[0]:
                raise Error(ending[1], ending[0])
            return message
        for rank in range(1, self.size):
            self._send(rank, messages[rank])
        return messages[0]

    def close(self, kind: str = "", failure: str = "") -> None:
        """Tells the others how it ended for this rank. Only the first call counts."""
        if self._closed.is_set():
            return
        self._closed.set()
        if self._heart.is_alive():
            self._heart.join(_SILENCE)
        if self._others_failure is not None:
            kind, failure = self._others_failure
        elif kind:
            failure = f"rank {self.rank} failed: {failure}"
        if self.size > 1:
            with contextlib.suppress(RuntimeError):
                ending = f"{kind} {failure[:10_000]}".encode(errors="replace")
                self._store.set(self._key(self.rank, "end"), ending)
                if self.rank == 0 and self._round > 0:
                    self._see_off(1.0 if kind else _SILENCE)

    def _see_off(self, patience: float) -> None:
        """The store may end with this process, before the others have had its last word."""
        deadline = time.monotonic() + min(patience, self.timeout)
        for rank in range(1, self.size):
            while not self._store.check([self._key(rank, "end")]):
                if time.monotonic() > deadline:
                    return
                time.sleep(0.002)
        for rank in range(self.size):
            self._store.delete_key(self._key(rank, "end"))
            self._store.delete_key(self._key(rank, "beats"))
