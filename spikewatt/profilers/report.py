"""Everything that a report says, as plain data. This is also the JSON. docs/output.md lists its keys."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from spikewatt.counts import SYNAPSE_FIELDS, Counts, Layer
from spikewatt.hwconfigs import schema
from spikewatt.profilers import accounting, baselines
from spikewatt.profilers.pricing import Bill, ChipOptions, Course, mean, walk
from spikewatt.profilers.tariff import PARTS, vector

FORMAT = 1
_SPANS = 200
FIGURES = ("dense_macs", "synops_ac", "synops_mac", "neuron_updates", "spikes")
Entry = dict[str, Any]
_ENERGY_KEYS = (
    "total_j",
    "dynamic_j",
    "static_j",
    "latency_s",
    "range_j",
    "latency_range_s",
    "spread_j",
    "grade",
)


def _spread(values: np.ndarray) -> Entry:
    ordered = np.sort(values)  # so that the order of samples changes no digit
    deviation = float((ordered - ordered[0]).std(ddof=1)) if len(values) > 1 else None
    return {"sd": deviation, "min": float(ordered[0]), "max": float(ordered[-1])}


def _means(values: np.ndarray) -> list[float]:
    return [math.fsum(column) / len(values) for column in values.T.tolist()]


def blank_row(layers: Sequence[Layer], profiles: Sequence[schema.Profile]) -> Entry:
    analog = [layer.source for layer in layers if layer.reads == "analog"]
    return {
        "name": layers[0].row,
        "kind": layers[0].kind,
        "reads": "analog" if analog else layers[0].reads,
        "analog_from": analog[0] if analog else None,
        **dict.fromkeys((*FIGURES, "density", "firing_rate", *SYNAPSE_FIELDS, "accounting_j", "simulated_j")),
        "dynamic_j": {profile.name: None for profile in profiles},
    }


def grouped(counts: Counts) -> list[list[Layer]]:
    rows = defaultdict(list)
    for layer in counts.layers.values():
        rows[layer.row].append(layer)
    return list(rows.values())


def _row(
    counts: Counts, layers: Sequence[Layer], bills: Sequence[Bill], joules: Sequence[dict[str, float]]
) -> Entry:
    def total(field: str, among: Sequence[Layer] = layers, size: str = "") -> int:
        return sum(int(counts.per_sample(x.name, field).sum()) * getattr(x, size, 1) for x in among)

    row, figures = (
        blank_row(layers, [bill.profile for bill in bills]),
        [counts.figures(x.name) for x in layers],
    )
    row |= {key: sum(int(own[key].sum()) for own in figures) for key in FIGURES}
    row |= {field: total(field) for field in SYNAPSE_FIELDS}
    if spiking := [layer for layer in layers if layer.reads == "spikes"]:
        row["density"] = total("units", spiking) / max(total("runs", spiking, "inputs"), 1)
    if not row["reads"]:
        row["firing_rate"] = row["spikes"] / max(total("runs", size="outputs"), 1)
    levels = accounting.total_levels(layers)
    row["accounting_j"], row["simulated_j"] = mean(counts, levels[0]), mean(counts, levels[-1])
    for bill, own in zip(bills, joules, strict=True):
        row["dynamic_j"][bill.profile.name] = (
            sum(own[layer.name] for layer in layers) if bill.tariffs else None
        )
    return row


def verdict(bill: Bill) -> Entry:
    """What a profile says with no activity to price."""
    profile, unknown = bill.profile, None
    if not bill.tariffs and bill.fit.fits:
        unknown = "no energy per operation is published"
    idle = getattr(getattr(profile, "power", None), "static", None)
    return {
        **dict.fromkeys(_ENERGY_KEYS),
        **asdict(bill.fit),
        "title": profile.title or profile.name,
        "note": profile.note,
        "unknown": unknown,
        "static_w": bill.tariffs[0].static_w if bill.tariffs else idle and idle.value,
        "floor": getattr(profile, "peak", False),
        "batch": bill.tariffs[0].batch if bill.tariffs and isinstance(profile, schema.Dense) else None,
        **dict.fromkeys(("real_time", "parts_j", "gap_j", "cumulative_j")),
    }


def _energy(bill: Bill, course: Course, levels: Sequence[float]) -> Entry:
    if not bill.tariffs:
        return verdict(bill)
    counts, tariff = bill.counts, bill.tariffs[0]
    parts = {
        part: mean(counts, [x for own, _, amount in tariff.charges if own == part for x in amount])
        for part in PARTS
    }
    static = bill.static(bill.latency, bill.durations)
    each = bill.joules()
    static_j = None if static is None else _means(static)[0]
    dynamic, (latency, *latency_range), billed = (
        math.fsum(parts.values()),
        _means(bill.latency),
        mean(counts, tariff.billed),
    )
    gap = {
        name: after - before
        for name, before, after in zip(accounting.STEPS, levels, levels[1:], strict=False)
    }
    gap |= {"operations the chip adds": billed - levels[-1], "cost per operation": parts["synapses"] - billed}
    gap |= {"neuron updates": parts["neurons"], "spike traffic": parts["traffic"], "memory": parts["memory"]}
    by_step = course.table @ bill.rates[:, 0] / len(counts)
    if static_j:
        running = (
            len(counts) - np.bincount(counts.steps).cumsum()[:-1]
            if bill.durations.all()
            else bill.step_latency
        )
        by_step = by_step + static_j * running / running.sum()
    total = dynamic + (static_j or 0)
    return verdict(bill) | {
        "total_j": total,
        "dynamic_j": dynamic,
        "static_j": static_j,
        "latency_s": latency if bill.timed else None,
        "range_j": [min(total, *_means(each)), max(total, *_means(each))],
        "latency_range_s": latency_range if bill.timed else None,
        "spread_j": _spread(each[:, 0]),
        "grade": schema.GRADES[tariff.weakest],
        "real_time": bool(bill.durations.all()),
        "parts_j": parts,
        "gap_j": gap | {"static power": static_j or 0.0},
        "cumulative_j": np.cumsum(by_step).tolist(),
    }


def heading(counts: Counts) -> Entry:
    about = counts.about
    return {
        "name": about.name,
        "samples": len(counts),
        "steps": None,
        "accuracy": counts.accuracy,
        "executor": about.executor,
        "executor_reason": about.reason or None,
        "parameters": about.parameters,
        "data": about.data or None,
        "input": about.input,
        "notes": list(about.notes),
        **dict.fromkeys(
            (
                "layers",
                "accounting_j",
                "simulated_j",
                "spread_j",
                "firing_rate",
                "accuracy_by_step",
                "activity",
                "energy",
            )
        ),
    }


def _activity(counts: Counts, course: Course) -> Entry:
    """Each layer's firing rate in up to so many spans of steps, over the samples that last so long."""
    firsts = np.arange(0, len(course.table), -(-len(course.table) // _SPANS))
    sums, rates = np.add.reduceat(course.table, firsts), {}
    for layers in (own for own in grouped(counts) if not own[0].reads):
        spikes = sum(sums[:, counts.columns[x.name, "spikes"]] for x in layers)
        chances = sum(sums[:, counts.columns[x.name, "runs"]] * x.outputs for x in layers)
        rates[layers[0].row] = (spikes / np.maximum(chances, 1)).tolist()
    return {"steps": (firsts + 1).tolist(), "firing_rate": rates}


def _model(counts: Counts, bills: Sequence[Bill], course: Course) -> Entry:
    amounts = accounting.total_levels(counts.layers.values())
    levels, joules = [mean(counts, amount) for amount in amounts], []
    for bill in bills:
        joules.append(defaultdict[str, float](float))
        for _, layer, amount in bill.tariffs[0].charges if bill.tariffs else ():
            joules[-1][layer] += mean(counts, amount)
    steps, ends = float(counts.steps.mean()), {"accounting": amounts[0], "simulated": amounts[-1]}
    return heading(counts) | {
        "steps": int(steps) if steps.is_integer() else steps,
        "layers": [_row(counts, layers, bills, joules) for layers in grouped(counts)],
        "accounting_j": levels[0],
        "simulated_j": levels[-1],
        "spread_j": {
            key: _spread(counts.totals @ vector(amount, counts.columns)) for key, amount in ends.items()
        },
        "firing_rate": baselines.firing_rate(counts),
        "accuracy_by_step": None if course.right is None else (course.right / len(counts)).tolist(),
        "activity": _activity(counts, course),
        "energy": {bill.profile.name: _energy(bill, course, levels) for bill in bills},
    }


def per_sample(
    counts: Counts, profiles: Sequence[schema.Profile], options: ChipOptions
) -> dict[str, np.ndarray]:
    """Each sample's joules by the accounting, as simulated, and on each profile, or else NaN."""
    bills, levels = (
        [Bill(profile, counts, options) for profile in profiles],
        accounting.total_levels(counts.layers.values()),
    )
    walk(counts, bills)
    found = {
        key: counts.totals @ vector(levels[at], counts.columns)
        for key, at in (("accounting", 0), ("simulated", -1))
    }
    return found | {
        x.profile.name: x.joules()[:, 0] if x.tariffs else np.full(len(counts), np.nan) for x in bills
    }


def document(models: list[Entry], pair: Entry | None = None) -> Entry:
    return {"format": FORMAT, "models": models, "ratios": baselines.ratios(models), "pair": pair}


def build(runs: Sequence[Counts], profiles: Sequence[schema.Profile], options: ChipOptions) -> Entry:
    bills = [[Bill(profile, counts, options) for profile in profiles] for counts in runs]
    courses = [walk(counts, own) for counts, own in zip(runs, bills, strict=True)]
    models = [_model(*each) for each in zip(runs, bills, courses, strict=True)]
    return document(models, baselines.pair(runs, bills, courses, models))
