"""Ending a command on Ctrl-C or a kill, with no draft or child process left behind.

The handler raises nothing. An exception that lands inside a library may be swallowed by a callback, turned
into an ImportError, or crash an extension as it loads. So it clears up by itself, and ends the process.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_pending: dict[object, tuple[int, Callable[[], object]]] = {}


@contextmanager
def clearing(action: Callable[[], object]) -> Iterator[None]:
    """Run `action` however the block ends. It must bear being run twice."""
    _pending[key := object()] = os.getpid(), action
    try:
        yield
    finally:
        try:
            action()
        finally:
            del _pending[key]


def _stop(number: int, _: object) -> None:
    for owner, action in reversed(_pending.copy().values()):
        if owner == os.getpid():  # a forked worker leaves its parent's work alone
            with suppress(Exception):
                action()
    os._exit(128 + number)


def on_signals() -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):  # Windows has the last in place of SIGHUP
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, _stop)
