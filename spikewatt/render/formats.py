"""The profile report in each of its formats."""

import csv
import io
import json
from typing import Any

from spikewatt.errors import choice
from spikewatt.profilers.report import FIGURES
from spikewatt.render import blocks
from spikewatt.render.profile_page import page

Entry = dict[str, Any]
SUFFIXES = {".txt": "table", ".json": "json", ".csv": "csv", ".md": "md"}
FORMATS = tuple(SUFFIXES.values())


def as_text(cell: Any) -> Any:
    """A spreadsheet takes text that starts like a formula for one."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def _csv(report: Entry) -> str:
    """Counts and energies are both per sample. Each model's last row is its total."""
    chips = list(dict.fromkeys(chip for model in report["models"] for chip in model["energy"]))
    whole = ("static_j", "total_j", "latency_s", "fits")
    own = ("reads", "density", "firing_rate", *FIGURES, "accounting_j", "simulated_j")
    header = [
        "model",
        "layer",
        "kind",
        *own,
        *(f"{chip}_{key}" for chip in chips for key in ("dynamic_j", *whole)),
    ]
    rows: list[Entry] = []
    for model in report["models"]:
        count, first = max(model["samples"], 1), len(rows)
        for layer in model["layers"]:
            row = {
                "model": model["name"],
                "layer": layer["name"],
                **{key: layer[key] for key in ("kind", *own)},
            }
            row |= {key: layer[key] / count for key in FIGURES if layer[key] is not None}
            rows.append(row | {f"{chip}_dynamic_j": joules for chip, joules in layer["dynamic_j"].items()})
        total = {
            key: sum(x[key] for x in rows[first:])
            for key in FIGURES
            if all(x[key] is not None for x in rows[first:])
        }
        total |= {key: model[key] for key in ("accounting_j", "simulated_j", "samples", "steps", "accuracy")}
        total |= {
            f"{chip}_{key}": x[key] for chip, x in model["energy"].items() for key in ("dynamic_j", *whole)
        }
        rows.append({"model": model["name"], "layer": "total", "kind": "total", **total})
    header += ["samples", "steps", "accuracy"]
    text = io.StringIO()
    lines: list[list[Any]] = [header, *([row.get(key) for key in header] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows([*map(as_text, line)] for line in lines)
    return text.getvalue()


def written(report: Entry, form: str) -> str:
    choice("--format", form, FORMATS)
    if form == "json":
        return json.dumps(report, indent=1, allow_nan=False) + "\n"
    if form == "csv":
        return _csv(report)
    return (blocks.terminal if form == "table" else blocks.markdown)(page(report))
