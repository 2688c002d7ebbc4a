"""Event lists that users write themselves: text, and NumPy arrays of t, x, y and p."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from spikewatt.data.recording import Recording, from_columns
from spikewatt.data.tables import read_table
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


def event_keys(names: Sequence[str]) -> list[str] | None:
    """The names that stand for t, x, y and p, if all four are there."""
    found = []
    for known in _NAMES.values():
        matches = [name for name in names if name.lower() in known] or [
            n for n in names if _words(n)[0] in known
        ]
        found += matches[:1]
    return found if len(found) == len(_NAMES) else None


def named(name: str, columns: Mapping[str, np.ndarray]) -> Recording:
    keys = event_keys(list(columns))
    if keys is None:
        raise UserError(f"{name} has the columns {', '.join(columns)}. Name four of them t, x, y and p.")
    t, x, y, p = (columns[key] for key in keys)
    return from_columns(name, t, x, y, p, _MICROS.get(_words(keys[0])[-1]))


def unnamed(name: str, rows: np.ndarray) -> Recording:
    """Four columns in one of the usual orders, told apart by which rises and which is a polarity."""
    fitting = []
    for order in ("txyp", "xypt", "xytp") if rows.shape[1] == 4 else ():
        t, x, y, p = (rows[:, order.index(key)] for key in "txyp")
        pixels = (x == x // 1).all() and (y == y // 1).all()
        if pixels and np.isin(p, (-1, 0, 1)).all() and np.count_nonzero(np.diff(t) < 0) <= len(t) // 10:
            fitting.append((t, x, y, p))
    if len(fitting) != 1:
        raise UserError(
            f"The order of the columns in {name} is not clear. Add a header line such as: t,x,y,p"
        )
    return from_columns(name, *fitting[0])


def text(path: Path) -> Recording:
    table = read_table(path, 4, "t, x, y and p")
    if event_keys(table.header):
        recording = named(str(path), dict(zip(table.header, table.values.T, strict=True)))
    else:
        recording = unnamed(str(path), table.values)
    sizes = [re.fullmatch(r"(\d+)\s+(\d+)", line) for line in table.preamble[:1]]  # as in the E2VID files
    return (
        replace(recording, sensor=(int(sizes[0][1]), int(sizes[0][2]))) if sizes and sizes[0] else recording
    )
