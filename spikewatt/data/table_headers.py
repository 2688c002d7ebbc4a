"""Finds the header of a table among the titles and comments above its numbers."""

import itertools
import re
from collections.abc import Sequence

from spikewatt.data import column_names
from spikewatt.data.table_rows import COMMENT, SEPARATORS, Layout, cells_of, number_places
from spikewatt.errors import UserError


def _names(layout: Layout, line: str) -> list[str]:
    """The cells of a line, if it has one for each column."""
    line = re.sub(r"(?<=\w) +(?=[(\[])", "", line.lstrip("#%/ "))  # "t (ms)" is one name
    line = re.sub(r"[(\[][^()\[\]]*[)\]]", lambda remark: re.sub(r"[ ,;]", "_", remark[0]), line)
    for separator in (layout.separator, *SEPARATORS):  # a comment may list them in its own way
        cells = cells_of(line, separator)
        if len(cells) == layout.width or (separator != " " and len(cells) > layout.places[-1]):
            return cells
    return []


def _header_place(layout: Layout, preamble: Sequence[str]) -> int | None:
    """The lowest line with names that are understood, or else a last one with a cell for each column.

    Comments are mostly sentences, so one counts only by its names.
    """
    unnamed_header, only_comments_below = None, True
    for at in reversed(range(len(preamble))):
        line, names = preamble[at], _names(layout, preamble[at])
        roles = set(map(column_names.role_of, names)) - {None}
        has_names = bool(names) and (len(roles) > 1 or column_names.mentions_time(line))
        if COMMENT.match(line):
            if has_names and (at == len(preamble) - 1 or 2 * len(roles) >= len(names)):
                return at
            continue
        if has_names:
            return at
        if names and only_comments_below:
            unnamed_header = at
        only_comments_below = False
    return unnamed_header


def _misaligned(layout: Layout, line: str) -> UserError:
    return UserError(
        f"The header {line.strip()[:60]!r} of {layout.path} does not line up with its {layout.width} "
        "columns. Give each column one name, with no spaces in it."
    )


def _units(layout: Layout, line: str) -> list[str]:
    """The cells of a line between the header and the numbers."""
    if number_places(line, layout.separator):
        raise layout.broken_first_row(line)
    units = _names(layout, line)
    if COMMENT.match(line):
        return units if any(map(column_names.is_unit, units)) else []
    if not units and layout.separator == " ":
        raise _misaligned(layout, line)
    return units or cells_of(line, layout.separator)


def header(layout: Layout, preamble: Sequence[str], columns: int) -> list[str]:
    """A name for each column of numbers, with any unit from a row below it. Empty if there is no header."""
    at = _header_place(layout, preamble)
    if at is None:
        if stray := [line for line in preamble if column_names.is_mostly_names(line, columns)]:
            raise _misaligned(layout, stray[-1])
        return []
    names = _names(layout, preamble[at])
    for line in preamble[at + 1 :]:
        pairs = itertools.zip_longest(names, _units(layout, line), fillvalue="")
        names = [f"{name} ({unit})" if unit else name for name, unit in pairs]
    of_numbers = [names[place] for place in layout.places]
    has_time = column_names.candidates("t", of_numbers) or any(map(column_names.mentions_time, of_numbers))
    if column_names.candidates("t", names) and not has_time:
        raise layout.broken_first_row(layout.first_row)  # its time is no number
    return of_numbers
