"""The profile report in each of its formats."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from spikewatt.errors import choice
from spikewatt.hwconfigs.schema import Profile
from spikewatt.profilers.report import FIGURES
from spikewatt.render import blocks, html, latex, profile_report
from spikewatt.render.profile_page import page

Entry = dict[str, Any]
SUFFIXES = {".txt": "table", ".json": "json", ".csv": "csv", ".md": "md", ".tex": "latex", ".html": "html"}
FORMATS = tuple(SUFFIXES.values())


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
    csv.writer(text, lineterminator="\n").writerows([*map(blocks.as_text, line)] for line in lines)
    return text.getvalue()


def written(report: Entry, form: str, profiles: Sequence[Profile]) -> str:
    choice("--format", form, FORMATS)
    if form == "csv":
        return _csv(report)
    if form == "latex":
        return latex.written(report, profiles)
    if form == "html":
        return html.document(profile_report.title(report), profile_report.page(report, profiles))
    return blocks.markdown(page(report)) if form == "md" else blocks.table_or_json(report, page, form)
