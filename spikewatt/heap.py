"""What glibc does with the memory of freed tensors. Elsewhere these do nothing."""

import ctypes
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # malloc.h


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def keep_freed() -> None:
    """By default each forward pass hands its pages back and faults them in again: a fifth of its time."""
    _call("mallopt", _MMAP_THRESHOLD, 2**25)
    _call("mallopt", _TRIM_THRESHOLD, 2**27)


def release_freed() -> None:
    _call("malloc_trim", 0)
