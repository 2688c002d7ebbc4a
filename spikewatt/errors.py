"""The error that users can act on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class UserError(Exception):
    """Bad input. The message is one line that names the cause and the way out."""


class NotEvents(UserError):
    """The data cannot be binned or encoded as asked, since it is frames already."""


def brief(error: BaseException) -> str:
    """The first line of another library's error."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(". ") if lines else type(error).__name__


@contextmanager
def blame(cause: str, way_out: str) -> Iterator[None]:
    """Report whatever a parser or a user's own code raises as a UserError."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(f"{cause} ({brief(error)}). {way_out}") from error


def choice(option: str, value: object, allowed: Sequence[object]) -> None:
    if value not in allowed:
        raise UserError(f"{option} is {value!r}. Choose from {', '.join(str(x) for x in allowed if x)}.")
