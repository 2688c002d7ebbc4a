"""Event lists that users write themselves: text, and NumPy arrays of t, x, y and p."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from spikewatt.data.recording import Recording, from_columns
from spikewatt.data.tables import table_chunks
from spikewatt.errors import UserError

_NAMES = {
    "t": ("t", "ts", "time", "times", "timestamp", "timestamps"),
    "x": ("x", "xs"),
    "y": ("y", "ys"),
    "p": ("p", "ps", "pol", "polarity", "polarities", "on"),
}
_MICROS = {"s": 1e6, "sec": 1e6, "seconds": 1e6, "ms": 1e3, "msec": 1e3, "ns": 1e-3}
_MICROS |= dict.fromkeys(("us", "µs", "μs", "usec", "microseconds"), 1) | {
    "milliseconds": 1e3,
    "nanoseconds": 1e-3,
}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower()) or [""]


def key_for(column: str, names: Sequence[str]) -> str | None:
    known = _NAMES[column]
    return next(
        (x for x in names if x.lower() in known), next((x for x in names if _words(x)[0] in known), None)
    )


def event_keys(names: Sequence[str]) -> list[str] | None:
    """The names that stand for t, x, y and p, if all four are there."""
    found = [key for column in _NAMES if (key := key_for(column, names))]
    return found if len(found) == len(_NAMES) else None


def unit_of(key: str, times: np.ndarray) -> tuple[float, str]:
    """The µs in one unit of a column of times, and a note where its name does not say."""
    if stated := _MICROS.get(_words(key)[-1]):
        return stated, ""
    if times.dtype.kind != "f" or (times == np.rint(times)).all():
        return 1, "whole times read as µs"
    return 1e6, "fractional times read as seconds"


def named(name: str, chunks: Iterable[Mapping[str, np.ndarray]]) -> Iterator[Recording]:
    unit = None
    for columns in chunks:
        if not (keys := event_keys(list(columns))):
            raise UserError(f"{name} has the columns {', '.join(columns)}. Name four of them t, x, y and p.")
        t, x, y, p = (columns[key] for key in keys)
        own = unit_of(keys[0], t)
        if own[0] > (unit := unit or own)[0]:
            raise UserError(
                f"{name} starts with whole times and goes on in fractions. Name their unit, as in t_s."
            )
        yield replace(from_columns(name, t, x, y, p, unit[0]), note=unit[1])


def _order(name: str, rows: np.ndarray) -> str:
    """Four columns in one of the usual orders, told apart by which rises and which is a polarity."""
    fitting = []
    for order in ("txyp", "xypt", "xytp") if rows.shape[1] == 4 and rows.dtype.kind in "iuf" else ():
        t, x, y, p = (rows[:, order.index(key)] for key in "txyp")
        pixels = (x == x // 1).all() and (y == y // 1).all()
        if pixels and np.isin(p, (-1, 0, 1)).all() and np.count_nonzero(t[1:] < t[:-1]) <= len(t) // 10:
            fitting.append(order)
    if len(fitting) != 1:
        raise UserError(
            f"The order of the columns in {name} is not clear. Add a header line such as: t,x,y,p"
        )
    return fitting[0]


def unnamed(name: str, chunks: Iterable[np.ndarray], header: Sequence[str] = ()) -> Iterator[Recording]:
    def columns(header: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
        for rows in chunks:
            yield dict(zip(header := header or _order(name, rows), rows.T, strict=True))

    return named(name, columns(header))


def text(path: Path) -> Iterator[Recording]:
    first = next(rest := table_chunks(path, 4, "t, x, y and p"))
    size = re.fullmatch(r"(\d+)\s+(\d+)", "".join(first.preamble[:1]))  # as in the E2VID files
    chunks = (table.values for table in itertools.chain([first], rest))
    for events in unnamed(str(path), chunks, first.header if event_keys(first.header) else ()):
        yield replace(events, sensor=size and (int(size[1]), int(size[2])))
