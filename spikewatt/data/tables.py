"""Tables of numbers in text files, as people save them. A cell's column is its place in the row."""

import contextlib
import gzip
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from spikewatt import limits
from spikewatt.errors import UserError, blame

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_QUOTED = re.compile(r'"([^"]*)"')
_COMMENT = re.compile(r"#+(?:\s|$)|^```")  # not a spreadsheet's #N/A
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")
_UNIT = re.compile(r"[(\[].*|\w{0,2}|secs?|pixels?|-|.*/s")
_SEPARATORS = (";", "\t", "|", ",", " ")
PREAMBLE_LINES, LINE_LENGTH, _ROWS = 200, 10_000, 2**16


@dataclass(frozen=True)
class Table:
    values: np.ndarray  # [rows, columns]
    header: list[str]  # in lower case; empty if the lines above the numbers do not name every column
    preamble: list[str]


def _fields(line: str, separator: str) -> list[str]:
    if '"' in line:
        line = _QUOTED.sub(lambda found: found[1].replace(",", "."), line)
    if separator != ",":
        line = line.replace(",", ".")
    cells = _COMMENT.split(line.replace("−", "-"))[0].split(separator.strip(" ") or None)
    fields = [field.strip() for field in cells]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _numbers(fields: Sequence[str]) -> list[int]:
    """Where they stand, if most of the row is numbers."""
    found = [at for at, field in enumerate(fields) if _NUMBER.fullmatch(field)]
    return found if 2 * len(found) > sum(map(bool, fields)) else []


def _names(line: str, kept: Sequence[int], width: int, separator: str) -> list[str]:
    line = re.sub(r"(?<=\w) +(?=[(\[])", "", line.lstrip("#%/ ").lower())  # "t (ms)" is one name
    splits = (_fields(line, own) for own in (separator, *_SEPARATORS))
    names = next((x for x in splits if kept[-1] < len(x) and (len(x) == width or separator != " ")), [])
    return [names[at] for at in kept] if names else []


def _header(preamble: Sequence[str], kept: Sequence[int], width: int, separator: str) -> list[str]:
    """A row of units under the names joins them."""
    if preamble[1:] and (names := _names(preamble[-2], kept, width, separator)):
        units = _fields(preamble[-1].lower(), separator)
        if any(units) and all(map(_UNIT.fullmatch, units)):
            return [
                f"{name} {''.join(units[at : at + 1])}".strip() for name, at in zip(names, kept, strict=True)
            ]
    return _names(preamble[-1], kept, width, separator) if preamble else []


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    for count, line in enumerate(iter(lambda: file.readline(LINE_LENGTH), "")):
        if len(line) == LINE_LENGTH or count > limits.EVENTS:
            raise UserError(
                f"{path} is past the limit of {limits.EVENTS:,} lines of {LINE_LENGTH:,} characters."
            )
        yield line


def _require_ungrouped(path: Path, lines: Sequence[str], separator: str) -> None:
    """Where a comma can mark decimals, 25,000 may be 25 or 25000, unless another number shows which."""
    text = "".join(lines)
    cells = " ".join(_QUOTED.findall(text)) if separator == "," else text
    if "," in cells or separator == ";":
        marked = re.findall(r"-?\d*(?:[.,]\d+)+", cells)
        if marked and all(map(_GROUPED.fullmatch, marked)):
            raise UserError(
                f"{path} has numbers like {marked[0]}, whose mark may group thousands. Save them ungrouped, "
                "with commas between the columns."
            )


def read_table(path: Path, columns: int, wanted: str) -> Table:
    tables = list(table_chunks(path, columns, wanted))
    return replace(tables[0], values=np.concatenate([table.values for table in tables]))


def table_chunks(path: Path, columns: int, wanted: str) -> Iterator[Table]:
    """The rows of at least `columns` numbers. `wanted` tells the user what a row should hold."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    if opener is gzip.open:
        with path.open("rb") as packed:
            packed.seek(max(path.stat().st_size - 4, 0))
            limits.check_packing(path, int.from_bytes(packed.read(), "little"))  # its size, if under 4 GiB
    way_out = f"Save it as UTF-8 text with {wanted} on each line, and no marks between thousands."
    with (
        blame(f"{path} cannot be read", way_out),
        opener(path, "rt", encoding="utf-8-sig", errors="replace") as file,
    ):
        lines, preamble = _lines(file, path), []
        for line in itertools.islice(lines, PREAMBLE_LINES):
            if separator := next(
                (x for x in _SEPARATORS if len(_numbers(_fields(line, x))) >= columns), None
            ):
                break
            if line.strip(' \t\r\n,;|"`'):
                preamble.append(line.rstrip("\r\n"))
        else:
            raise UserError(f"{path} has no row of {columns} numbers near its start. {way_out}")
        first, above = _fields(line, separator), _fields(preamble[-1], separator) if preamble else []
        kept, width = _numbers(first), max(len(first), len(above))  # not a column of remarks
        second = next((x for x in lines if _fields(x, separator)), "")
        early = len(_numbers(above)) >= max(len(kept) - 1, 2) or (
            len(kept) == 2 == len(above) and any(map(_NUMBER.fullmatch, above))
        )
        if early or set(_numbers(_fields(second, separator))[: len(kept)]) - set(kept):
            raise UserError(
                f"{path} has a broken first row, {(preamble[-1] if early else line.strip())[:60]!r}. "
                f"{way_out}"
            )

        def row(line: str) -> str:
            if not (fields := _fields(line, separator)):
                return ""
            if not kept[-1] < len(fields) <= width or not all(_NUMBER.fullmatch(fields[at]) for at in kept):
                raise UserError(f"{path} has the row {line.strip()[:60]!r}, unlike its first. {way_out}")
            return " ".join(fields[at] for at in kept)

        def values(chunk: list[str]) -> np.ndarray | None:
            with contextlib.suppress(ValueError):  # most files are plain, and NumPy alone is ten times faster
                plain = (
                    np.loadtxt(chunk, ndmin=2, comments=None, delimiter=separator.strip(" ") or None)
                    if chunk[0].strip()
                    else None
                )
                if plain is not None and plain.shape[1] == len(kept) == len(first):
                    return plain
            return (
                np.loadtxt(rows, ndmin=2, comments=None)
                if (rows := list(filter(None, map(row, chunk))))
                else None
            )

        header, lines, unpacked = (
            _header(preamble, kept, len(first), separator),
            itertools.chain([line, second], lines),
            0,
        )
        while chunk := list(itertools.islice(lines, _ROWS)):
            if not unpacked:
                _require_ungrouped(path, chunk, separator)
            limits.check_packing(path, unpacked := unpacked + sum(map(len, chunk)))
            if (found := values(chunk)) is not None:
                yield Table(found, header, preamble)
