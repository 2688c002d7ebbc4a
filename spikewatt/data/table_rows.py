"""The rows of a table in text: their separator, their cells and their numbers."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from spikewatt.errors import UserError

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_STARTS_WITH_NUMBER = re.compile(r'[\s,;|"]*[-+]?\.?\d')
COMMENT = re.compile(r"#+(?:\s|$)|^```")  # not a spreadsheet's #N/A
_BOOLEANS = {"true": "1", "false": "0"}
SEPARATORS = (";", "\t", "|", ",", " ")
_SNIFFED_LINES = 8


def separator_of(lines: Sequence[str]) -> str:
    """What stands between the cells, judged by the last rows, since titles come first."""
    import clevercsv

    rows = [line for line in lines if _STARTS_WITH_NUMBER.match(line)] or lines
    sample = "\n".join(row.strip()[:500] for row in rows[-_SNIFFED_LINES:])
    sample = re.sub(r"(?<=[,;|\t ]) +", "", sample)  # padding
    dialect = clevercsv.Detector().detect(sample, SEPARATORS, method="consistency")
    return dialect.delimiter if dialect and dialect.delimiter else ","


def cells_of(line: str, separator: str) -> list[str]:
    """Split a line, and leave out the empty cells at its end."""
    if separator == " ":
        line = line.replace("\t", " ")
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def plain_cells(line: str, separator: str) -> list[str]:
    """The cells before any comment, with numbers spelt as NumPy reads them."""
    cells = cells_of(COMMENT.split(line.replace("−", "-"))[0], separator)
    return [_BOOLEANS.get(cell.lower()) or cell.replace(",", ".") for cell in cells]


def number_places(line: str, separator: str) -> list[int]:
    return [at for at, cell in enumerate(plain_cells(line, separator)) if _NUMBER.fullmatch(cell)]


def is_row(line: str, separator: str, columns: int) -> bool:
    numbers = len(number_places(line, separator))
    return numbers >= columns and 2 * numbers > sum(map(bool, plain_cells(line, separator)))


@dataclass(frozen=True)
class Layout:
    """What the first row of numbers says of all rows."""

    path: Path
    separator: str
    first_row: str
    way_out: str

    @cached_property
    def places(self) -> list[int]:
        """Of the columns of numbers. The others hold remarks."""
        return number_places(self.first_row, self.separator)

    @cached_property
    def width(self) -> int:
        return len(plain_cells(self.first_row, self.separator))

    def broken_first_row(self, line: str) -> UserError:
        return UserError(f"{self.path} has a broken first row, {line.strip()[:60]!r}. {self.way_out}")

    def _plain_values(self, lines: list[str]) -> np.ndarray | None:
        """Most rows are like the first, and then NumPy alone is ten times faster."""
        if not lines[0].strip():
            return None
        if self.separator != "," and "," in lines[len(lines) // 2]:
            lines = [line.replace(",", ".") for line in lines]
        is_spaced = self.separator == " "
        cells_in_first = self.width if is_spaced else self.first_row.count(self.separator) + 1
        has_remarks = cells_in_first > len(self.places)
        unlike_first = (line.count(self.separator) + 1 != cells_in_first or "#" in line for line in lines)
        if has_remarks and (is_spaced or any(unlike_first)):
            return None
        try:
            values = np.loadtxt(
                lines,
                ndmin=2,
                comments=None,
                delimiter=None if is_spaced else self.separator,
                usecols=self.places if has_remarks else None,
                quotechar='"',
            )
        except ValueError:
            return None
        # An unclosed quotation mark would swallow the rows after it.
        is_whole = len(values) == len(lines) - lines.count("")
        return values if is_whole and values.shape[1] == len(self.places) else None

    def values(self, lines: list[str], most_cells: int) -> np.ndarray:
        if (plain := self._plain_values(lines)) is not None:
            return plain
        rows = []
        for line in lines:
            if not (cells := plain_cells(line, self.separator)):
                continue
            numbers = [cells[at] for at in self.places] if self.places[-1] < len(cells) <= most_cells else []
            if not numbers or not all(map(_NUMBER.fullmatch, numbers)):
                raise UserError(
                    f"{self.path} has the row {line.strip()[:60]!r}, unlike its first. {self.way_out}"
                )
            rows.append(" ".join(numbers))
        return np.loadtxt(rows, ndmin=2, comments=None) if rows else np.zeros((0, len(self.places)))
