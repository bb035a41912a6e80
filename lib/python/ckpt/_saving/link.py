"""The messages of one sharded save, through the store of the job's `torch.distributed`.

No process group is used, so no message can get between the collectives of training. And no request
blocks in the store, where it would hold up every other use of its connection.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
import time
import weakref
from typing import Any

from ckpt._errors import Error

_LARGEST_VALUE = 4 << 20  # A TCPStore refuses more than 8 MiB.
_BEAT = 1.0
_SILENCE = 30.0  # Seconds without a beat, after which a rank counts as dead.
_NONCE_SIZE = 8


class _Job:
    """What the saves of one `init_process_group` share."""

    def __init__(self, store: Any) -> None:
        self.saves = itertools.count()
        self.silent: set[int] = set()  # The ranks that an earlier save found dead.
        # This keeps its server alive, if the job is destroyed before a save is done.
        self.store = store
        self._connection: Any = None
        self._connecting = threading.Lock()

    def connection(self) -> Any:
        """One of our own, since training may block the job's while it waits for a rank."""
        with self._connecting:
            if self._connection is None:
                self._connection = self.store
                # Older releases and some kinds of store cannot make one.
                with contextlib.suppress(AttributeError, RuntimeError):
                    self._connection = self.store.clone()
            return self._connection


# Weak, since a server that outlived its job would be handed to the next one on that port.
_jobs: weakref.WeakKeyDictionary[Any, _Job] = weakref.WeakKeyDictionary()


class Link:
    """What `ckpt/sharded.h` calls a `RankLink`. The ranks' links pair up in the order of making."""

    def __init__(self) -> None:
        distributed = sys.modules["torch.distributed"]
        self.rank: int = distributed.get_rank()
        self.size: int = distributed.get_world_size()
        store = distributed.distributed_c10d._get_default_store()
        self._job = _jobs.setdefault(distributed.group.WORLD, _Job(store))
        # The store of torchrun outlives a restart, with whatever the dead ranks left in it.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._prefix = f"ckpt/{attempt}/{next(self._job.saves)}"
        self._nonce = os.urandom(_NONCE_SIZE)
        self._nonces: dict[int, bytes] = {}
        self.timeout: float = self._job.store.timeout.total_seconds()
        self._round = 0
        self._others_failure: Error | None = None
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="ckpt-heartbeat", daemon=True)
        if self.size > 1:
            with contextlib.suppress(RuntimeError):  # No thread starts once Python is exiting.
                self._heart.start()

    @property
    def _store(self) -> Any:
        return self._job.connection()

    def _key(self, *parts: object) -> str:
        return "/".join(map(str, (self._prefix, *parts)))

    def _beat(self) -> None:
        while not self._closed.is_set():
            with contextlib.suppress(RuntimeError):
                self._store.add(self._key("beats", self.rank), 1)
            self._closed.wait(_BEAT)

    def _send(self, to: int, message: bytes) -> None:
        key, data = self._key(self._round, self.rank, to), self._nonce + message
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
        key = self._key(self._round, sender, self.rank)
        self._wait_for(key, sender, deadline)
        self._job.silent.discard(sender)
        full, _, rest = self._take(key).partition(b" ")
        data = b"".join([*(self._take(f"{key}/{part}") for part in range(int(full))), rest])
        nonce = data[:_NONCE_SIZE]
        if self._nonces.setdefault(sender, nonce) != nonce:
            raise Error(f"the job's store still held a message of an earlier rank {sender}")
        return data[_NONCE_SIZE:]

    def _wait_for(self, key: str, sender: int, deadline: float) -> None:
        store, end = self._store, self._key("end", sender)
        pause, beats, heard = 0.0005, 0, time.monotonic()
        while not store.check([key]):
            # It may have sent the message and ended between the two looks.
            if store.check([end]) and not store.check([key]):
                kind, _, message = store.get(end).decode().partition(" ")
                raise Error(message or f"rank {sender} left the save early", kind or "io")
            now = time.monotonic()
            if (count := store.add(self._key("beats", sender), 0)) != beats:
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
        if self._closed.is_set():
            raise Error("the save was given up, since its call was interrupted")
        self._round += 1
        if self.rank != 0:
            self._send(0, own)
            return []
        messages, deadline = [own], time.monotonic() + self.timeout
        for sender in range(1, self.size):
            try:
                messages.append(self._receive(sender, deadline))
            except Error as error:
                self._others_failure = self._others_failure or error
                deadline = min(deadline, time.monotonic() + _SILENCE)
                if self._round == 1:  # Nobody is writing yet.
                    break
        if self._others_failure is not None:
            raise Error(str(self._others_failure), self._others_failure.kind)
        return messages

    def scatter(self, messages: list[bytes]) -> bytes:
        self._round += 1
        if self.rank != 0:
            # Rank 0 may spend the whole time on another rank, and can then say which.
            return self._receive(0, time.monotonic() + 2 * self.timeout)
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
            kind, failure = self._others_failure.kind, str(self._others_failure)
        elif kind:
            failure = f"rank {self.rank} failed: {failure}"
        if self.size > 1:
            with contextlib.suppress(RuntimeError):
                ending = f"{kind} {failure[:10_000]}".encode(errors="replace")
                self._store.set(self._key("end", self.rank), ending)
                if self.rank == 0 and self._round > 0:
                    self._see_off(1.0 if kind else _SILENCE)

    def _see_off(self, patience: float) -> None:
        """The store may end with this process, before the others have had its last word."""
        ends = [self._key("end", rank) for rank in range(self.size)]
        deadline = time.monotonic() + min(patience, self.timeout)
        while not self._store.check(ends):
            if time.monotonic() > deadline:
                return
            time.sleep(0.002)
        for rank, end in enumerate(ends):
            self._store.delete_key(end)
            self._store.delete_key(self._key("beats", rank))
