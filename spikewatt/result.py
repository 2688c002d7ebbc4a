"""What `spikewatt.profile` gives: the report as data, as frames, as text and in a notebook."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spikewatt import counts_file
from spikewatt.counts import Counts
from spikewatt.errors import UserError
from spikewatt.files import write
from spikewatt.hwconfigs.schema import Profile
from spikewatt.profilers import report
from spikewatt.render import formats

if TYPE_CHECKING:
    import pandas as pd


_ENERGY = ("total_j", "dynamic_j", "static_j", "latency_s", "fits", "cores", "grade", "floor")


def _frame(rows: Sequence[Mapping[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(
        [{key: x for key, x in row.items() if key != "name" and not isinstance(x, dict)} for row in rows]
    )


@dataclass(frozen=True, repr=False)
class Result:
    """`report` is what `--format json` prints. `counts` holds each model's counts by sample and step."""

    report: dict[str, Any]
    counts: list[Counts]
    profiles: Sequence[Profile] = ()

    @property
    def models(self) -> list[dict[str, Any]]:
        return self.report["models"]

    @property
    def layers(self) -> "pd.DataFrame":
        """A row for each model and layer. As in the JSON, counts are totals, and energies are per sample."""
        rows = [
            {"model": model["name"], "layer": x["name"], **x}
            for model in self.models
            for x in model["layers"]
        ]
        for row in rows:
            row |= {f"{chip}_dynamic_j": joules for chip, joules in row["dynamic_j"].items()}
        return _frame(rows)

    @property
    def energy(self) -> "pd.DataFrame":
        """A row for each model and profile, per sample."""
        rows = []
        for model in self.models:
            own = {key: model[key] for key in ("accuracy", "accounting_j", "simulated_j")}
            for chip, x in model["energy"].items():
                ends = dict(zip(("low_j", "high_j"), x["range_j"] or [None] * 2, strict=True))
                rows.append(
                    {"model": model["name"], "hw": chip, **own, **{key: x[key] for key in _ENERGY}, **ends}
                )
        return _frame(rows)

    @property
    def samples(self) -> "pd.DataFrame":
        """A row for each model and sample: its class, and its counts over all layers."""
        import pandas as pd

        def frame(counts: Counts) -> "pd.DataFrame":
            own = {"model": counts.about.name, "sample": range(len(counts)), "steps": counts.steps}
            own |= {
                "label": pd.Series(counts.labels, dtype="Int64").mask(counts.labels < 0),
                "prediction": counts.predictions,
            }
            figures = [counts.figures(name) for name in counts.layers]
            return pd.DataFrame(own | {key: sum(x[key] for x in figures) for key in report.FIGURES})

        return pd.concat(map(frame, self.counts), ignore_index=True)

    def _repr_html_(self) -> str:
        """A notebook shows the page in a frame, which keeps the two styles apart."""
        return (
            f'<iframe sandbox srcdoc="{escape(self.format("html"))}" '
            'style="width:100%;height:48rem;border:0"></iframe>'
        )

    def format(self, form: str = "table") -> str:
        return formats.written(self.report, form, self.profiles)

    def save(self, path: str | os.PathLike[str], form: str | None = None) -> None:
        """Without `form`, the file's suffix chooses it."""
        write(Path(path), self.format(form or formats.SUFFIXES.get(Path(path).suffix.lower(), "table")))

    def save_counts(self, path: str | os.PathLike[str]) -> None:
        """`profile` takes the file in place of a model, and prices it again without running anything."""
        if not all(map(len, self.counts)):
            raise UserError("No data was run, so there are no counts to save. Give --data.")
        counts_file.save(Path(path), self.counts)

    def __repr__(self) -> str:
        return self.format()
