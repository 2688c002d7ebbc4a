"""A page as headings, paragraphs and tables, and its forms for a terminal and in Markdown."""

import io
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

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


Block = Heading | Table | str


def _printable(text: str) -> str:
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
            Text(_printable(title)),
            footer,
            justify="left" if words else "right",
            no_wrap=not words,
            overflow="fold",
        )
    for row in table.rows:
        grid.add_row(*(Text(_printable(cell)) for cell in row))
    page = io.StringIO()
    Console(file=page, width=WIDTH, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def terminal(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            parts.append(_terminal_table(block) + "\n\n")
        elif isinstance(block, Heading):
            title = textwrap.fill(_printable(block.text), WIDTH)
            parts.append(f"{title}\n{'═' * min(len(title), WIDTH)}\n" if block.level == 1 else f"{title}\n")
        else:
            parts.append(textwrap.fill(_printable(block), WIDTH, break_on_hyphens=False) + "\n\n")
    return "".join(parts).rstrip() + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", lambda found: "\\" + found[0], _printable(text))


def markdown(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            rule = [":--" if at in block.words else "--:" for at in range(len(block.header))]
            head, *body = (
                [*map(_escaped, row)] for row in (block.header, *block.rows, *filter(None, [block.total]))
            )
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body)))
        else:
            parts.append(
                f"{'#' * (block.level + 1)} {_escaped(block.text)}"
                if isinstance(block, Heading)
                else _escaped(block)
            )
    return "\n\n".join(parts) + "\n"
