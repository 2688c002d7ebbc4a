"""Progress and notes, on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from spikewatt.stopping import clearing


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def bar(name: str, total: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    shown = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    with clearing(shown.stop):  # it hides the cursor
        shown.start()
        task = shown.add_task(escape(name), total=total)
        yield lambda count: shown.advance(task, count)
