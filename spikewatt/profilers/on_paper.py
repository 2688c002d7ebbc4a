"""A report with no data: what the structure says, and the accounting of densities that the user gives."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from spikewatt.counts import Counts, Layer
from spikewatt.errors import UserError
from spikewatt.hwconfigs import schema
from spikewatt.profilers import accounting, report
from spikewatt.profilers.pricing import Bill, ChipOptions

Densities = Sequence[float] | Mapping[str, float]


def _densest(layer: Layer, counts: Counts) -> float:
    """The most spikes that can reach one input in a step. Only binary neurons set a bound."""
    senders = [counts.layers.get(name) for name in layer.after]
    if not senders or not all(x and x.traits and "multi-spike" not in x.traits for x in senders):
        return math.inf
    windows = (math.prod(stage.window) for stage in layer.through if stage.kind == "sum-pool")
    return len(senders) * math.prod(windows)


def _check(density: Any, layer: Layer, counts: Counts) -> None:
    if not isinstance(density, numbers.Real) or not 0 <= float(density) < 1e6:
        raise UserError(f"--density holds {density!r}. Give mean spikes for each input and step, from 0 up.")
    if float(density) > (most := _densest(layer, counts)):
        raise UserError(
            f"--density gives layer {layer.row!r} {density} spikes for each input and step, and it can get "
            f"at most {most}. If that is per cent, write {density}%, and likewise for the other layers."
        )


def _by_name(counts: Counts, densities: Densities | None) -> Mapping[str, float]:
    names = list(dict.fromkeys(layer.row for layer in counts.layers.values() if layer.reads == "spikes"))
    if densities is None or not names:
        return {}
    if set(densities) != set(names) if isinstance(densities, Mapping) else len(densities) != len(names):
        raise UserError(
            f"{counts.about.name} has {len(names)} layers that read spikes ({', '.join(names)}). "
            "Give --density one value for each, in that order or as NAME=VALUE."
        )
    given = densities if isinstance(densities, Mapping) else dict(zip(names, densities, strict=True))
    for layer in counts.layers.values():
        if layer.reads == "spikes":
            _check(given[layer.row], layer, counts)
    return given


def _model(
    counts: Counts,
    steps: int | None,
    densities: Densities | None,
    profiles: Sequence[schema.Profile],
    options: ChipOptions,
) -> report.Entry:
    given, rows = _by_name(counts, densities), []
    for layers in report.grouped(counts):
        row = report.blank_row(layers, profiles)
        row["dense_macs"] = (steps or 1) * sum(layer.dense_macs for layer in layers)
        row["neuron_updates"] = (steps or 1) * sum(layer.outputs * layer.stateful for layer in layers)
        row["density"] = given.get(row["name"])
        active = row["density"] if row["reads"] == "spikes" else 1
        if steps and active is not None:
            row["accounting_j"] = row["dense_macs"] * active * accounting.price(layers[0])
        rows.append(row)
    joules = [row["accounting_j"] for row in rows]
    bills = [Bill(profile, counts, options) for profile in profiles]
    energy = {bill.profile.name: report.verdict(bill) for bill in bills}
    total = sum(joules) if rows and None not in joules else None
    return report.heading(counts) | {"steps": steps, "layers": rows, "accounting_j": total, "energy": energy}


def build(
    runs: Sequence[Counts],
    steps: int | None,
    densities: Densities | None,
    profiles: Sequence[schema.Profile],
    options: ChipOptions,
) -> report.Entry:
    if densities is not None and not steps:
        raise UserError("--density needs the number of steps in a sample. Add --steps.")
    layers = [layer for counts in runs for layer in counts.layers.values()]
    if densities is not None and layers and not any(layer.reads == "spikes" for layer in layers):
        raise UserError(
            "No layer reads spikes, so --density has no use. Leave it out, or add --input spikes."
        )
    return report.document([_model(counts, steps, densities, profiles, options) for counts in runs])
