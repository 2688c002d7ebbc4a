"""The study's figures. Each is given the tables, and draws on one pair of axes."""

from collections.abc import Sequence
from typing import Any

from spikewatt.render import figures

AXES = {
    "drop": "share of events dropped",
    "noise": "noise events per cell and frame",
    "occlude": "side of the occluder, in 128ths",
    "tshuffle": "frames in a shuffled window",
}


def _along(table: Any, corruption: str, model: str) -> Any:
    return table[table.corruption.isin(["clean", corruption]) & (table.model == model)]


def _ticks(rows: Any) -> list[float]:
    """The severities whose labels have room."""
    return [x for x in rows.severity if not 0 < x < rows.severity.max() / 8]


def accuracy(table: Any, names: Sequence[str], corruption: str, axes: Any) -> None:
    rows = [_along(table, corruption, name) for name in names]
    lines = [
        figures.line(axes, at, x.severity, 100 * x.accuracy, (100 * x.accuracy_lo, 100 * x.accuracy_hi))
        for at, x in enumerate(rows)
    ]
    axes.set(xlabel=AXES[corruption], ylabel="accuracy, %", ylim=(0, 102), xticks=_ticks(rows[0]))
    figures.legend(axes, lines, names)


def energy(table: Any, names: Sequence[str], prices: Sequence[str], corruption: str, axes: Any) -> None:
    lines, labels = [], []
    for at, name in enumerate(names):
        rows = _along(table, corruption, name)
        for price, dashes in zip(prices, (":", "-", "--", "-."), strict=False):
            if rows[f"{price}_j"].notna().all():
                lines.append(figures.line(axes, at, rows.severity, rows[f"{price}_j"], linestyle=dashes))
                labels.append(f"{figures.short(name, 12)}, {price}")
    axes.set(
        xlabel=AXES[corruption], ylabel="energy per sample (estimate)", yscale="log", xticks=_ticks(rows)
    )
    figures.in_units(axes.yaxis, "J")
    figures.legend(axes, lines, labels)


def reliability(table: Any, names: Sequence[str], scaled: bool, axes: Any) -> None:
    axes.plot([0, 1], [0, 1], color=figures.GREY, linewidth=0.8, linestyle="--")
    lines = []
    for at, name in enumerate(names):
        rows = table[(table.model == name) & (table.scaled == scaled)]
        lines.append(figures.line(axes, at, rows.confidence, rows.accuracy, linewidth=0.6, markersize=2.5))
        axes.scatter(
            rows.confidence,
            rows.accuracy,
            160 * rows.samples / max(rows.samples.sum(), 1),
            lines[-1].get_color(),
            alpha=0.5,
            linewidths=0,
            clip_on=False,
        )
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1.02), ylim=(-0.02, 1.04))
    figures.legend(axes, lines, names)


def held(table: Any) -> Any:
    """Plain noise is persistent noise that is held for one frame."""
    return table[table.corruption.isin(["noise", "persistent"])].sort_values(
        ["severity", "hold"], kind="stable"
    )


def persistence(gaps: Any, axes: Any) -> None:
    groups = list(held(gaps).groupby("severity"))
    lines = [
        figures.line(axes, at + 2, x.hold, 100 * x.gap, (100 * x.gap_lo, 100 * x.gap_hi))
        for at, (_, x) in enumerate(groups)
    ]
    axes.axhline(0, color=figures.GREY, linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xticks(holds := groups[0][1].hold, [*map(str, holds)])
    axes.set(xlabel="frames for which the noise stays", ylabel="gap in accuracy, points")
    figures.legend(axes, lines, [f"λ = {rate:g}" for rate, _ in groups], 4)


def calibration(table: Any, names: Sequence[str], corruption: str, axes: Any) -> None:
    lines, labels = [], []
    for at, name in enumerate(names):
        rows = _along(table, corruption, name)
        for column, dashes, label in (("ece", "-", ""), ("scaled_ece", ":", ", scaled")):
            lines.append(figures.line(axes, at, rows.severity, rows[column], linestyle=dashes))
            labels.append(figures.short(name, 16) + label)
    axes.set(xlabel=AXES[corruption], ylabel="expected calibration error", ylim=(0, None))
    figures.legend(axes, lines, labels)
