"""A page as headings, paragraphs, tables and figures, and its forms for a terminal and in Markdown."""

import io
import json
import math
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

WIDTH = 80


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 1


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Sequence[int] = (0,)  # the columns that hold text; the rest hold numbers
    total: Sequence[str] | None = None


@dataclass(frozen=True)
class Figure:
    """Shown in HTML alone. `draw` is given Matplotlib's axes, one column of a paper wide."""

    name: str
    caption: str
    draw: Callable[[Any], None]
    inches: float = 2.5  # of height
    wide: bool = False  # two columns


class Answer(str):
    """A paragraph that stands out."""


Block = Heading | Table | Figure | str


def several(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def decimal(value: float | None, form: str = ".3g") -> str:
    return "-" if value is None or math.isnan(value) else format(value, form)


def sentences(facts: Iterable[str]) -> str:
    return " ".join(f"{x[0].upper()}{x[1:].rstrip('.')}." for x in facts if x)


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _terminal_table(table: Table) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    grid = Grid(
        box=box.SIMPLE, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1), show_footer=bool(table.total)
    )
    for at, title in enumerate(table.header):
        words, footer = at in table.words, Text(table.total[at] if table.total else "")
        grid.add_column(
            Text(printable(title)),
            footer,
            justify="left" if words else "right",
            no_wrap=not words,
            overflow="fold",
        )
    for row in table.rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    page = io.StringIO()
    Console(file=page, width=WIDTH, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def terminal(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            parts.append(_terminal_table(block) + "\n\n")
        elif isinstance(block, Heading):
            title = textwrap.fill(printable(block.text), WIDTH)
            parts.append(f"{title}\n{'═' * min(len(title), WIDTH)}\n" if block.level == 1 else f"{title}\n")
        elif isinstance(block, str):
            parts.append(textwrap.fill(printable(block), WIDTH, break_on_hyphens=False) + "\n\n")
    return "".join(parts).rstrip() + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", lambda found: "\\" + found[0], printable(text))


def markdown(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            rule = [":--" if at in block.words else "--:" for at in range(len(block.header))]
            head, *body = (
                [*map(_escaped, row)] for row in (block.header, *block.rows, *filter(None, [block.total]))
            )
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body)))
        elif not isinstance(block, Figure):
            parts.append(
                f"{'#' * (block.level + 1)} {_escaped(block.text)}"
                if isinstance(block, Heading)
                else _escaped(block)
            )
    return "\n\n".join(parts) + "\n"


def table_or_json(found: dict[str, Any], page: Callable[[dict[str, Any]], Sequence[Block]], form: str) -> str:
    return json.dumps(found, indent=1, allow_nan=False) + "\n" if form == "json" else terminal(page(found))


def as_text(cell: Any) -> Any:
    """A spreadsheet takes text that starts like a formula for one."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" \n").startswith(tuple("=+-@\t\r")) else cell
