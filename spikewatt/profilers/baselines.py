"""Two models side by side: ratios, fair baselines for an SNN, and the firing rate at which it breaks even."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spikewatt.counts import DATA, Counts
from spikewatt.profilers import accounting
from spikewatt.profilers.pricing import Bill, Course, mean
from spikewatt.profilers.tariff import operations, times, vector

Entry = dict[str, Any]


def firing_rate(counts: Counts) -> float | None:
    """Spikes for each neuron and step."""
    neurons = [layer for layer in counts.layers.values() if not layer.reads and layer.kind != "li"]
    slots = mean(counts, [((layer.name, "runs"), layer.outputs) for layer in neurons])
    return mean(counts, [((layer.name, "spikes"), 1) for layer in neurons]) / slots if slots else None


def ratios(models: Sequence[Entry]) -> list[Entry]:
    """Each later model's energy over the first's."""

    def figures(model: Entry) -> dict[str, float | None]:
        chips = {name: own["total_j"] for name, own in model["energy"].items()}
        return {"accounting": model["accounting_j"], "simulated": model["simulated_j"], **chips}

    first = figures(models[0])
    return [
        {
            "name": model["name"],
            "over": models[0]["name"],
            "ratio": {
                key: x / base if x is not None and (base := first.get(key)) else None
                for key, x in figures(model).items()
            },
        }
        for model in models[1:]
    ]


def _break_even(bill: Bill | None, counts: Counts, course: Course, rate: float, target: float) -> Entry:
    """Scales all that neurons cause alike, on the mean sample. No bill means the simulated figure."""
    layers, table = counts.layers, course.table / len(counts)
    scales = np.array(
        [
            field != "runs"
            and layers[name].reads != "analog"
            and (not layers[name].reads or layers[name].after != (DATA,))
            for name, field in counts.columns
        ]
    )
    rates = bill.rates[:, 0] if bill else vector(accounting.total_levels(layers.values())[-1], counts.columns)

    def joules(at: float) -> float:
        scaled = table * np.where(scales, at / rate, 1)
        dynamic = float(scaled.sum(axis=0) @ rates)
        if not bill:
            return dynamic
        latency = bill.latency.mean(axis=0, keepdims=True)
        if bill.timed:
            latency = (
                latency
                * bill.step_seconds(scaled).sum(axis=1)
                / bill.step_seconds(table).sum(axis=1).clip(1e-300)
            )
        static = bill.static(latency, bill.durations.mean(keepdims=True))
        return dynamic + (0 if static is None else static[0, 0])

    low, high = 0.0, max(1.0, rate)
    if joules(low) >= target or joules(high) <= target:
        return {
            "rate": None,
            "verdict": "never wins" if joules(low) >= target else "always wins",
            "against_j": target,
        }
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if joules(middle) < target else (low, middle)
    return {"rate": low, "verdict": "wins below", "against_j": target}


def pair(
    runs: Sequence[Counts],
    bills: Sequence[Sequence[Bill]],
    courses: Sequence[Course],
    models: Sequence[Entry],
) -> Entry | None:
    """For one spiking network beside one that does not spike."""
    spiking = [model["firing_rate"] is not None for model in models]
    if sorted(spiking) != [False, True]:
        return None
    snn, twin = spiking.index(True), spiking.index(False)
    weighted = [layer for layer in runs[twin].layers.values() if layer.reads]
    dense = mean(runs[twin], [((layer.name, "runs"), layer.dense_macs) for layer in weighted])
    skipping = mean(runs[twin], [term for layer in weighted for term in operations(layer)])
    prices = {"fp32": accounting.MAC_J, "int8": accounting.INT8_MAC_J}
    twins = {
        f"{how}, {name}": macs * price
        for name, price in prices.items()
        for how, macs in (("dense", dense), ("zero-skipping", skipping))
    }
    found: Entry = {
        "snn": models[snn]["name"],
        "twin": models[twin]["name"],
        "twin_j": twins,
        "break_even": {},
    }
    own = [
        (x, accounting.INT8_AC_J if x.reads == "spikes" else accounting.INT8_MAC_J)
        for x in runs[snn].layers.values()
        if x.reads
    ]
    int8 = mean(runs[snn], [term for layer, price in own for term in times(operations(layer), price)])
    found["snn_j"] = {"fp32": models[snn]["simulated_j"], "int8": int8}
    if rate := models[snn]["firing_rate"]:
        even = _break_even(None, runs[snn], courses[snn], rate, twins["dense, fp32"])
        found["break_even"]["simulated"] = even | {"against": "the dense fp32 twin"}
        for bill in (bill for bill in bills[snn] if bill.tariffs):
            there = models[twin]["energy"][bill.profile.name]["total_j"]
            even = _break_even(bill, runs[snn], courses[snn], rate, there or twins["dense, fp32"])
            against = "the twin on the same profile" if there else "the dense fp32 twin"
            found["break_even"][bill.profile.name] = even | {"against": against}
    return found
