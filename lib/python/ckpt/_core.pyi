import enum
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")
Messages = list[tuple[str, str]]
version: str

class Origin(enum.Enum):
    NONE = 0
    NUMPY = 1
    PADDLE = 2
    ONEFLOW = 3
    TORCH = 4
    TORCHSCRIPT = 5
    PYTHON = 6
    PYTHON_ITERABLE = 7

class Making(enum.Enum):
    UNKNOWN = 0
    NAME = 1
    REDUCE = 2
    NEW_OBJECT = 3
    INSTANCE = 4

class Options:
    format: str
    protocol: int | None
    force: bool
    verify: bool
    sync: bool
    manifest: str
    max_shard_size: int
    metadata: dict[str, str]
    optimizer: list[str]
    program: str
    sync_other_task: bool
    global_dst_rank: int | None
    def set_world(self, rank: int, size: int, /) -> None: ...
    def is_destination(self) -> bool: ...

class Report:
    path: bytes
    warnings: Messages
    failure: str

class Handle:
    def done(self) -> bool: ...
    def warnings(self) -> Messages: ...
    def wait(self) -> Report: ...

class Borrowed:
    def __init__(
        self, value: object, adapt: Callable[[Any, Any, bool, str], object], /
    ) -> None: ...

class Data:
    size: int

class Array:
    dtype: str
    shape: list[int]
    internal_name: str
    parameter: bool
    requires_grad: bool
    bare: bool
    place: tuple[int, int, list[int]]
    def data(self) -> Data: ...
    def view(self, offset: int, shape: list[int], strides: list[int], /) -> Array: ...
    def cast(self, dtype: str, name: str, allow_overflow: bool, /) -> Array: ...

class Mapper:
    def map(self, data: Data, alignment: int, /) -> Any: ...

class Checkpoint:
    format: str
    def values(self, flat: bool, maker: object, /) -> Any: ...

class Takes(enum.Enum):
    NOTHING = 0
    NUMBER = 1
    TEXT = 2

Read = tuple[Data, int, int, int, str]
Check = tuple[Data, bool, str]

class Command:
    def __init__(
        self,
        keywords: dict[str, tuple[str, Takes]],
        settings: list[tuple[str, bytes]],
        threads: int,
        /,
    ) -> None: ...
    def progress(self) -> tuple[str, int, int]: ...
    def take_warnings(self) -> Messages: ...
    def inspect(self, path: bytes, /) -> bytes: ...
    def convert(self, source: bytes, destination: bytes, /) -> bytes: ...
    def average(self, destination: bytes, sources: list[bytes], /) -> bytes: ...
    def verify(self, expected: bytes, actual: bytes | None, /) -> bytes: ...
    def compare(self, expected: bytes | Borrowed, actual: bytes | Borrowed, /) -> bytes: ...
    def open(self, path: bytes, model: Borrowed | None, /) -> Checkpoint: ...
    def read(self, reads: list[Read], checks: list[Check], /) -> None: ...

class Retention:
    def __init__(self, last: int | None, best: list[tuple[int, str, bool]], /) -> None: ...

class Commit:
    def __init__(self, id: str, metrics: dict[str, float], keep: Retention, /) -> None: ...

class Entry:
    id: str
    path: bytes
    metrics: dict[str, float]

Entries = list[Entry]

class Run:
    def __init__(self, folder: bytes, /) -> None: ...
    def save(self, value: Borrowed, commit: Commit, options: Options, /) -> Report: ...
    def async_save(self, value: Borrowed, commit: Commit, options: Options, /) -> Handle: ...
    def list(self) -> Entries: ...
    def final(self) -> Entry | None: ...
    def latest(self, verify: bool, /) -> tuple[Entry | None, Messages]: ...
    def prune(self, keep: Retention, dry_run: bool, /) -> tuple[Entries, Messages]: ...

def save(value: Borrowed, target: object, options: Options, /) -> Report: ...
def async_save(value: Borrowed, target: object, options: Options, /) -> Handle: ...
def call_interruptibly(work: Callable[[], _Result], /) -> _Result: ...
def check_cuda_memory(address: int, /) -> None: ...
def did_you_mean(typed: str, names: list[str], otherwise: str, /) -> str: ...
def wait_for_saves() -> None: ...
def set_staging_budget(size: int, /) -> None: ...
def suffixes() -> list[str]: ...
def allocate(size: int, /) -> Any: ...
def format_size(size: int, /) -> str: ...
def printable(text: str, /) -> str: ...
