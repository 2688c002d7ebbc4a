"""Event lists that users write themselves: text, and NumPy arrays of t, x, y and p."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from spikewatt.data import column_names
from spikewatt.data.recording import Recording, from_columns
from spikewatt.data.tables import table_chunks
from spikewatt.errors import UserError


def names_events(names: Sequence[str]) -> bool:
    """Whether these are meant as the columns of events, though one of the four may not be understood."""
    return len(names) >= 4 and len(set("txyp") & set(map(column_names.role_of, names))) >= 3


def fields(rows: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of a structured array."""
    return {key: rows[key] for key in rows.dtype.names or ()}


def unequal_lengths(name: str) -> UserError:
    return UserError(f"In {name}, t, x, y and p differ in length. Save one entry per event.")


def unit_of(key: str, times: np.ndarray) -> tuple[float, str]:
    """The µs in one unit of a column of times, and a note where its name does not say."""
    if stated := column_names.micros_in(key):
        return stated, ""
    if times.dtype.kind != "f" or (times == np.rint(times)).all():
        return 1, "whole times read as µs"
    return 1e6, "fractional times read as seconds"


def named(name: str, chunks: Iterable[Mapping[str, np.ndarray]]) -> Iterator[Recording]:
    unit_us, note = 0.0, ""
    for columns in chunks:
        keys = column_names.pick(name, list(columns), "txyp")
        t, x, y, p = (columns[key] for key in keys)
        if not unit_us:
            unit_us, note = unit_of(keys[0], t)
        elif unit_of(keys[0], t)[0] > unit_us:
            raise UserError(
                f"{name} starts with whole times and goes on in fractions. Name their unit, as in t_s."
            )
        yield replace(from_columns(name, t, x, y, p, unit_us), note=note)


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
    if first.header:
        column_names.pick(str(path), first.header, "txyp")  # while a name that stands twice still shows
    size = re.fullmatch(r"\s*(\d+)\s+(\d+)\s*", "".join(first.preamble[:1]))  # as in the E2VID files
    chunks = (table.values for table in itertools.chain([first], rest))
    for events in unnamed(str(path), chunks, first.header):
        yield replace(events, sensor=size and (int(size[1]), int(size[2])))
