"""What the sharded saves of one `init_process_group` share: a connection, and the ranks' names.

The store of torchrun outlives a restart, with whatever the dead ranks left in it, and nothing that
the ranks are told says which attempt they belong to: each node counts the restarts for itself. So
each rank makes up a name, and writes only under that. It posts the name as its address, and leaves
it at the address that it finds for another. What a rank finds at its own address is never stale.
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


class Job:
    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.name = f"ckpt/{os.urandom(8).hex()}"
        self.saves = itertools.count()
        self.silent: set[int] = set()  # The ranks that an earlier save found dead.
        # This keeps its server alive, if the job is destroyed before a save is done.
        self.store = store
        self._connection: Any = None
        self._connecting = threading.Lock()
        self._names = {rank: self.name}
        self._greeted: dict[int, str] = {}  # The address at which each was left our name.
        self._has_ended = False
        self._greeter = threading.Thread(target=self._greet_all, name="ckpt-greeter", daemon=True)
        with contextlib.suppress(RuntimeError):  # No thread starts once Python is exiting.
            self._greeter.start()

    def connection(self) -> Any:
        """One of our own, since training may block the job's while it waits for a rank."""
        with self._connecting:
            if self._connection is None:
                own = self.store
                # Older releases and some kinds of store cannot make one.
                with contextlib.suppress(AttributeError, RuntimeError):
                    own = self.store.clone()
                own.set(f"ckpt/address/{self.rank}", self.name)
                self._connection = own
            return self._connection

    def name_of(self, other: int) -> str | None:
        """None until the two have met. It does not wait, and has to be asked again until then."""
        if other not in self._names:
            # In this order: once its name has come, its address is the right one too.
            name, address = map(self._look, (f"{self.name}/from/{other}", f"ckpt/address/{other}"))
            if address is not None and self._greeted.get(other) != address:
                self.connection().set(f"{address}/from/{self.rank}", self.name)
                self._greeted[other] = address
            if name is not None:
                self._names[other] = name
        return self._names.get(other)

    def end(self) -> None:
        """A thread that came back from the store while Python shuts down would abort it."""
        self._has_ended = True
        if self._greeter.is_alive() and self._greeter is not threading.current_thread():
            self._greeter.join(1)

    def _look(self, key: str) -> str | None:
        store = self.connection()
        return str(store.get(key).decode()) if store.check([key]) else None

    def _greet_all(self) -> None:
        """It outlasts a first save that fails at once, so that a late rank still hears why."""
        strangers, pause = list(range(1, self.size)) if self.rank == 0 else [0], 0.0005
        with contextlib.suppress(RuntimeError):
            while strangers and not self._has_ended:
                strangers = [rank for rank in strangers if self.name_of(rank) is None]
                time.sleep(pause)
                pause = min(1.5 * pause, 0.05)


# Weak, since a server that outlived its job would be handed to the next one on that port.
_jobs: weakref.WeakKeyDictionary[Any, Job] = weakref.WeakKeyDictionary()


def current_job() -> Job:
    distributed = sys.modules["torch.distributed"]
    world = distributed.group.WORLD
    if world not in _jobs:
        store = distributed.distributed_c10d._get_default_store()
        job = _jobs[world] = Job(store, distributed.get_rank(), distributed.get_world_size())
        weakref.finalize(world, job.end)  # That is called at exit, too.
    return _jobs[world]
