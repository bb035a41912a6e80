import warnings
from collections.abc import Iterable


class Error(Exception):
    """`kind` is "usage", "io", "damaged", "unsupported" or "limit"."""

    def __init__(self, message: str, kind: str = "io") -> None:
        super().__init__(message)
        self.kind = kind


class CheckpointWarning(UserWarning):
    """Something that was lost or passed over, though the call succeeded."""


def warn_of(messages: Iterable[tuple[str, str]], stacklevel: int = 3) -> None:
    for kind, message in messages:
        # That one only suggests a command-line flag.
        if kind != "flattened":
            warnings.warn(message, CheckpointWarning, stacklevel=stacklevel)
