import inspect
import warnings
from collections.abc import Iterable, Sequence


class Error(Exception):
    """`kind` is "usage", "io", "damaged", "unsupported" or "limit"."""

    def __init__(self, message: str, kind: str = "io") -> None:
        super().__init__(message)
        self.kind = kind


class CheckpointWarning(UserWarning):
    """Something that was lost or passed over, though the call succeeded."""


def about(names: Sequence[str], message: str) -> str:
    """`message`, after the first few of the names that it concerns. The top has no name."""
    shown = ", ".join(repr(n if len(n) <= 200 else n[:200] + "...") for n in names[:3] if n)
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return f"{shown}{more}: {message}" if shown else message


def raise_at(name: str, error: BaseException) -> None:
    """Raises `error` again with the name of the value that it is about, if it is about one."""
    if isinstance(error, Error):
        raise Error(about([name], str(error)), error.kind) from error.__cause__
    if isinstance(error, Exception) and not isinstance(error, (MemoryError, ImportError, Warning)):
        raise Error(about([name], f"{type(error).__name__}: {error}"), "unsupported") from error


def _is_ours(module: str) -> bool:
    return module.startswith("ckpt.") or module == "contextlib"


def warn(message: str) -> None:
    """Issues it from the line that called the package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and _is_ours(frame.f_globals.get("__name__", "")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CheckpointWarning, stacklevel=level)


def warn_of(messages: Iterable[tuple[str, str]]) -> None:
    """Issues the library's warnings."""
    for kind, message in messages:
        # That one only suggests an option which the package does not have.
        if kind != "flattened":
            warn(message)
