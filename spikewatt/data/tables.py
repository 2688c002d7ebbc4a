"""Tables of numbers in text files, as people save them."""

import gzip
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from spikewatt import limits
from spikewatt.errors import UserError, blame

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_QUOTED = re.compile(r'"([^"]*)"')
_COMMENT = re.compile(r"#+(?:\s|$)")  # not a spreadsheet's #N/A
_SEPARATORS = (";", "\t", "|", ",", " ")
PREAMBLE_LINES = 200
LINE_LENGTH = 10_000
_ROWS = 2**16


@dataclass(frozen=True)
class Table:
    values: np.ndarray  # [rows, columns]
    header: list[str]  # in lower case; empty if the line above the numbers does not name every column
    preamble: list[str]


def _fields(line: str, separator: str) -> list[str]:
    if '"' in line:
        line = _QUOTED.sub(lambda found: found[1].replace(",", "."), line)
    if separator != ",":
        line = line.replace(",", ".")
    fields = [field.strip() for field in _COMMENT.split(line)[0].split(separator.strip(" ") or None)]
    while fields and not fields[-1]:
        fields.pop()
    return list(itertools.dropwhile(lambda field: not field, fields))


def _separator(line: str, columns: int) -> str | None:
    """What splits the line into numbers, if anything does."""
    for separator in _SEPARATORS:
        fields = _fields(line, separator)
        if sum(bool(_NUMBER.fullmatch(field)) for field in fields) >= columns and _mostly_numbers(fields):
            return separator
    return None


def _header(line: str, columns: int) -> list[str]:
    line = re.sub(r"\s+(?=[(\[])", "", line.lstrip("#%/ ").lower())  # "t (ms)" is one name
    splits = [_fields(line, separator) for separator in _SEPARATORS]
    if indexed := [names for names in splits if len(names) == columns - 1 and line[0] in ",;\t"]:
        return ["", *indexed[0]]  # pandas leaves its index column unnamed
    return next((names for names in splits if len(names) == columns), [])


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    for count, line in enumerate(iter(lambda: file.readline(LINE_LENGTH), "")):
        if len(line) == LINE_LENGTH or count > limits.EVENTS:
            raise UserError(
                f"{path} is past the limit of {limits.EVENTS:,} lines of {LINE_LENGTH:,} characters."
            )
        yield line


def read_table(path: Path, columns: int, wanted: str) -> Table:
    tables = list(table_chunks(path, columns, wanted))
    return replace(tables[0], values=np.concatenate([table.values for table in tables]))


def table_chunks(path: Path, columns: int, wanted: str) -> Iterator[Table]:
    """The rows of at least `columns` numbers. `wanted` tells the user what a row should hold."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    way_out = f"Save it as UTF-8 text with {wanted} on each line."
    with (
        blame(f"{path} cannot be read", way_out),
        opener(path, "rt", encoding="utf-8-sig", errors="replace") as file,
    ):
        lines, preamble = _lines(file, path), []
        for line in itertools.islice(lines, PREAMBLE_LINES):
            if separator := _separator(line, columns):
                break
            if line.strip(' \t\r\n,;|"'):
                preamble.append(line.rstrip())
        else:
            raise UserError(f"{path} has no row of {columns} numbers near its start. {way_out}")
        first = _fields(line, separator)
        kept = [at for at, field in enumerate(first) if _NUMBER.fullmatch(field)]  # not a column of remarks
        above = _fields(preamble[-1], separator) if preamble else []
        if len(above) >= len(kept) - 1 and _mostly_numbers(above):
            raise UserError(f"{path} has a broken first row, {preamble[-1][:60]!r}. {way_out}")

        def row(line: str) -> str:
            fields = _fields(line, separator)
            if fields and not kept[-1] < len(fields) <= max(len(first), len(above)):
                raise UserError(f"{path} has the row {line.strip()[:60]!r}, unlike its first. {way_out}")
            return " ".join(fields[at] or "?" for at in kept) if fields else ""

        names = _header(preamble[-1], len(first)) or _header(preamble[-1], len(above)) if preamble else []
        header, lines = (
            [names[at] for at in kept] if len(names) > kept[-1] else [],
            itertools.chain([line], lines),
        )
        while chunk := list(itertools.islice(lines, _ROWS)):
            if rows := list(filter(None, map(row, chunk))):
                yield Table(np.loadtxt(rows, ndmin=2, comments=None), header, preamble)


def _mostly_numbers(fields: list[str]) -> bool:
    return 2 * sum(bool(_NUMBER.fullmatch(field)) for field in fields) > len(fields)
