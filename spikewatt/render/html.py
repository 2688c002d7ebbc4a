"""A page as one self-contained HTML file, and a report as a folder with its tables and figures."""

import base64
import itertools
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from spikewatt.files import write
from spikewatt.render import figures
from spikewatt.render.blocks import Block, Figure, as_text, table_or_json


@cache
def template(name: str) -> Any:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent / "pages")
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    ).get_template(name)


def document(title: str, blocks: Sequence[Block], pdf_folder: Path | None = None) -> str:
    def image(figure: Figure) -> str:
        drawn = figures.drawn(figure, ["svg", "pdf"] if pdf_folder else ["svg"])
        if pdf_folder:
            write(pdf_folder / f"{figure.name}.pdf", drawn["pdf"])
        return base64.b64encode(drawn["svg"]).decode()

    groups = [(kind, list(own)) for kind, own in itertools.groupby(blocks, lambda x: type(x).__name__)]
    return template("report.html").render(title=title, groups=groups, image=image)


def save_table(path: Path, table: Any, digits: int = 9) -> None:
    texts = {key: table[key].map(as_text) for key in table if table[key].dtype.kind in "OT"}
    write(
        path, table.assign(**texts).rename(columns=as_text).to_csv(index=False, float_format=f"%.{digits}g")
    )


def save_folder(out: Path, title: str, blocks: Sequence[Block], tables: Mapping[str, Any]) -> str:
    """Gives a note of where it is."""
    for name, table in tables.items():
        save_table(out / f"{name}.csv", table)
    write(out / "report.html", document(title, blocks, out / "figures"))
    return f"Wrote {out / 'report.html'}, with its tables and figures beside it."


def summary(about: Mapping[str, Any], tables: Mapping[str, Any], blocks: Sequence[Block], form: str) -> str:
    """What a command that writes such a folder prints: its summary, or its tables as JSON."""
    rows = {key: x.astype(object).where(x.notna(), None).to_dict("records") for key, x in tables.items()}
    return table_or_json({"format": 1, **about, **rows}, lambda _: blocks, form)
