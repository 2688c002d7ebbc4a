"""The profile report's figures, each from one model's entry in the report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spikewatt.render import figures

Entry = dict[str, Any]
MOST_LAYERS, MOST_LINES = 24, 6  # the costliest are drawn


def _rows(axes: Any, names: Sequence[str], words: str) -> None:
    axes.set_yticks(range(len(names)), [figures.short(name, 28) for name in names])
    axes.set(xlabel=words, ylim=(len(names) - 0.4, -0.6))
    figures.in_units(axes.xaxis, "J")


def costliest(model: Entry, chip: str | None) -> list[Entry]:
    layers = [x for x in model["layers"] if (x["dynamic_j"][chip] if chip else x["accounting_j"])]
    kept = sorted(layers, key=lambda x: x["dynamic_j"][chip] if chip else x["accounting_j"])[-MOST_LAYERS:]
    return [x for x in layers if x in kept]


def by_layer(model: Entry, chip: str | None, axes: Any) -> None:
    layers = costliest(model, chip)
    places = np.arange(len(layers))
    if chip:
        bars = {
            chip: axes.barh(places, [x["dynamic_j"][chip] for x in layers], 0.7, color=figures.COLOURS[2])
        }
    else:
        bars = {
            key: axes.barh(
                places + 0.4 * at - 0.2, [x[f"{key}_j"] or 0 for x in layers], 0.4, color=figures.COLOURS[at]
            )
            for at, key in enumerate(("accounting", "simulated"))
        }
    _rows(
        axes,
        [f"{x['name']} ({x['kind']})" for x in layers],
        f"{'dynamic ' * bool(chip)}energy per sample (estimate)",
    )
    figures.legend(axes, list(bars.values()), list(bars))


def waterfall(steps: Sequence[tuple[str, float, bool]], axes: Any) -> None:
    """Each step is a name, joules, and whether it is a level or a change."""
    level = 0.0
    for at, (_, joules, whole) in enumerate(steps):
        colour = figures.GREY if whole else figures.COLOURS[int(joules > 0)]
        axes.barh(at, joules, 0.7, 0 if whole else level, color=colour)
        start, level = 0 if whole else level, joules if whole else level + joules
        axes.plot([level] * 2, [at, at + (at + 1 < len(steps))], color=figures.GREY, linewidth=0.6)
        text = "+" * (not whole and joules > 0) + figures.joules(joules)
        axes.annotate(
            text, (max(start, level), at), (3, 0), textcoords="offset points", va="center", fontsize=7
        )
    axes.set_xlim(0, 1.45 * axes.dataLim.x1 or None)
    _rows(axes, [name for name, *_ in steps], "per sample")
    axes.locator_params(axis="x", nbins=2)


def chips(model: Entry, axes: Any) -> None:
    names = ["accounting", "simulated"]
    for at, name in enumerate(names):
        figures.line(axes, 0, model[f"{name}_j"], at, color=figures.GREY)
    for name, x in model["energy"].items():
        if x["total_j"]:
            figures.line(axes, 0, x["range_j"], [len(names)] * 2, marker="|")
            figures.line(axes, 0, x["total_j"], len(names), marker=">" if x["floor"] else "o", markersize=5)
            names.append(name)
    axes.set_xscale("log")
    axes.grid(axis="x", linewidth=0.3)
    _rows(axes, names, "energy per sample (estimate)")


def activity(model: Entry, axes: Any) -> None:
    course = model["activity"]
    busiest = sorted(course["firing_rate"], key=lambda name: np.mean(course["firing_rate"][name]))[
        -MOST_LINES:
    ]
    names = [name for name in course["firing_rate"] if name in busiest]
    style = {"marker": ""} if len(course["steps"]) > 20 else {}
    lines = [
        figures.line(axes, at, course["steps"], 100 * np.array(course["firing_rate"][x]), **style)
        for at, x in enumerate(names)
    ]
    axes.set(xlabel="step", ylabel="neurons that fire, %", ylim=(0, None))
    axes.locator_params(axis="x", integer=True)
    figures.legend(
        axes, lines, [figures.short(f"layer {name}" if name.isdecimal() else name, 16) for name in names], 3
    )


def stopping(models: Sequence[Entry], chip: str, axes: Any) -> None:
    lines = []
    for at, model in enumerate(models):
        energy, curve = model["energy"][chip], model["accuracy_by_step"]
        spent, right = (
            (energy["cumulative_j"], curve) if curve else ([energy["total_j"]], [model["accuracy"]])
        )
        pace = -(-len(spent) // 500)
        spent, right = (np.array(x)[::-pace][::-1] for x in (spent, right))
        lines.append(figures.line(axes, at, spent, 100 * right, markevery=[-1], markersize=5))
    axes.set(
        xlabel=f"energy per sample on {figures.short(chip)} (estimate)",
        ylabel="accuracy, %",
        xscale="log",
        ylim=(0, 102),
    )
    figures.in_units(axes.xaxis, "J")
    figures.legend(axes, lines, [model["name"] for model in models])
