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
from spikewatt.data import table_headers
from spikewatt.data.table_rows import Layout, is_row, number_places, plain_cells, separator_of
from spikewatt.errors import UserError, blame

_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")
PREAMBLE_LINES, LINE_LENGTH = 200, 10_000
_CHUNK_CHARACTERS = 2**20


@dataclass(frozen=True)
class Table:
    values: np.ndarray  # [rows, columns]
    header: list[str]  # a name for each column, or none at all
    preamble: list[str]  # the lines above the numbers


def _require_whole_first_row(layout: Layout, preamble: Sequence[str], rows: Sequence[str]) -> None:
    """A first row that lacks a number must pass neither for a title nor for the pattern of the rest."""
    separator, count = layout.separator, len(layout.places)
    for line in preamble[-1:]:
        numbers = len(number_places(line, separator))
        if numbers >= max(count - 1, 2) or (numbers and count == len(plain_cells(line, separator)) == 2):
            raise layout.broken_first_row(line)
    second = next((line for line in rows[1:] if plain_cells(line, separator)), "")
    if set(number_places(second, separator)[:count]) - set(layout.places):
        raise layout.broken_first_row(rows[0])


def _require_ungrouped(path: Path, lines: Sequence[str], separator: str) -> None:
    """Where a comma can mark decimals, 25,000 may be 25 or 25000, unless another number shows which."""
    text = "\n".join(lines)
    cells = " ".join(re.findall(r'"([^"]*)"', text)) if separator == "," else text
    if "," in cells or separator == ";":
        marked = re.findall(r"-?\d*(?:[.,]\d+)+", cells)
        if marked and all(map(_GROUPED.fullmatch, marked)):
            raise UserError(
                f"{path} has numbers like {marked[0]}, whose mark may group thousands. Save them ungrouped, "
                "with commas between the columns."
            )


def _line_chunks(file: IO[str], path: Path) -> Iterator[list[str]]:
    lines_read = characters_read = 0
    while text := file.read(_CHUNK_CHARACTERS):
        text += file.readline(LINE_LENGTH)
        lines = text.removesuffix("\n").split("\n")
        lines_read += len(lines)
        characters_read += len(text)
        limits.check_packing(path, characters_read)
        if lines_read > limits.EVENTS or max(map(len, lines)) >= LINE_LENGTH:
            raise UserError(
                f"{path} is past the limit of {limits.EVENTS:,} lines of {LINE_LENGTH:,} characters."
            )
        yield lines


@contextlib.contextmanager
def _opened(path: Path, way_out: str) -> Iterator[IO[str]]:
    is_packed = path.suffix.lower() == ".gz"
    if is_packed:
        with path.open("rb") as packed:
            packed.seek(max(path.stat().st_size - 4, 0))
            stated_size = int.from_bytes(packed.read(), "little")  # right if under 4 GiB
        limits.check_packing(path, stated_size)
    opener = gzip.open if is_packed else open
    with (
        blame(f"{path} cannot be read", way_out),
        opener(path, "rt", encoding="utf-8-sig", errors="replace") as file,
    ):
        yield file


def read_table(path: Path, columns: int, wanted: str) -> Table:
    tables = list(table_chunks(path, columns, wanted))
    return replace(tables[0], values=np.concatenate([table.values for table in tables]))


def table_chunks(path: Path, columns: int, wanted: str) -> Iterator[Table]:
    """The rows of at least `columns` numbers. `wanted` tells the user what a row should hold."""
    way_out = f"Save it as UTF-8 text with {wanted} on each line, and no marks between thousands."
    with _opened(path, way_out) as file:
        chunks = _line_chunks(file, path)
        lines = next(chunks, [])
        opening = lines[:PREAMBLE_LINES]
        separator = separator_of(opening)
        first = next((at for at, line in enumerate(opening) if is_row(line, separator, columns)), None)
        if first is None:
            last = next((line.strip()[:60] for line in reversed(opening) if line.strip()), "")
            raise UserError(
                f"{path} has no row of {columns} numbers near its start, only such as {last!r}. {way_out}"
            )
        preamble = [line for line in lines[:first] if re.search(r"\w", line) and not line.startswith("```")]
        rows = lines[first:]

        layout = Layout(path, separator, rows[0], way_out)
        _require_whole_first_row(layout, preamble, rows)
        _require_ungrouped(path, rows, separator)
        header = table_headers.header(layout, preamble, columns)
        most_cells = max([layout.width, *(len(plain_cells(line, separator)) for line in preamble[-2:])])
        for chunk in itertools.chain([rows], chunks):
            if len(values := layout.values(chunk, most_cells)):
                yield Table(values, header, preamble)
