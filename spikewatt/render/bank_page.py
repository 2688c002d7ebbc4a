"""The bank's report: what accuracy costs, and then each condition's training and rhythm."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from spikewatt.hwconfigs.units import show
from spikewatt.models.bank import PUBLISHED
from spikewatt.render import figures
from spikewatt.render.blocks import Answer, Block, Figure, Heading, Table, several
from spikewatt.studies.bank import rhythms
from spikewatt.studies.bank.results import IMAGES, Probe, Results


def _label(row: Any) -> str:
    return f"{row.family}-{row.condition}" + f" ({row.preset})" * (row.preset != PUBLISHED)


def _front(table: Any, cost: str, words: str, unit: str, axes: Any) -> None:
    table, points, names = table[table[cost] > 0], list[Any](), list[str]()
    for at, (family, own) in enumerate(table.groupby("family", sort=False)):
        for looped, rows in own.groupby(own.looped > 0):
            face = {} if looped else {"markerfacecolor": "white"}
            drawn = figures.line(
                axes, at, rows[cost], 100 * rows.accuracy, linestyle="", markersize=4.5, **face
            )
        points, names = [*points, drawn], [*names, family]
    front = table[table[f"front_{cost}"]].sort_values(cost)
    points += axes.step(
        front[cost], 100 * front.accuracy, where="post", color=figures.GREY, linewidth=1, zorder=0
    )
    presets = ", ".join(sorted(set(table.preset) - {PUBLISHED}))
    axes.set(
        xlabel=words, ylabel="validation accuracy, %" + f"\n({presets} preset)" * bool(presets), xscale="log"
    )
    figures.in_units(axes.xaxis, unit)
    figures.legend(axes, points, [*names, "front"], 4)


def _condition(histories: Any, probe: Probe, title: str, axes: Any) -> None:
    canvas = axes.figure
    axes.remove()
    learning, raster, spectrum = canvas.subplots(1, 3, width_ratios=[1, 1.8, 1])
    for at, (_, own) in enumerate(histories.groupby("seed")):
        figures.line(learning, at, own.epoch, 100 * own.accuracy, markersize=2.5)
    learning.set(xlabel="epoch", ylabel="validation accuracy, %")
    learning.locator_params(axis="x", integer=True, nbins=5)
    below = 0
    for spikes, colour in zip(probe.raster, figures.COLOURS, strict=False):
        step, cell = np.divmod(spikes.places(), spikes.shape[0])
        raster.plot(
            step * probe.dt_ms,
            below + cell,
            ".",
            markersize=0.9,
            markeredgewidth=0,
            color=colour,
            rasterized=True,
        )
        below += spikes.shape[0]
    raster.set(
        xlabel="ms",
        ylabel="cell: E" + ", then I" * (len(probe.raster) > 1),
        xlim=(0, len(spikes) * probe.dt_ms),
        ylim=(0, below),
    )
    raster.set_title(figures.short(title, 50), fontsize=8)
    shown = probe.hertz <= rhythms.BAND_HZ[1]
    figures.line(spectrum, 0, probe.hertz[shown], probe.density[shown], marker="")
    spectrum.set(xlabel="Hz", ylabel="E's rate, Hz² / Hz", ylim=(0, None))


def _ratio(first: float, second: float, more: str, less: str) -> str:
    return f"{max(first / second, second / first):.3g}× {more if first >= second else less}"


def _answers(results: Results) -> Iterator[Block]:
    table, left = results.tables["conditions"], results.tables["remaining"]
    for _, own in table.groupby("family", sort=False):
        ping, coba = (own[(own.condition == name) & (own.e_spikes > 0)] for name in ("ping", "coba"))
        if len(ping) and len(coba):
            ping, coba = ping.iloc[0], coba.iloc[0]
            costs = [f"does {_ratio(ping.ops, coba.ops, 'more', 'fewer')} synaptic operations"]
            costs += [
                f"{_ratio(ping[key], coba[key], 'more', 'less')} energy on {name}"
                for name in results.chips[:3]
                if not math.isnan(ping[key := f"{name}_j"] + coba[key])
            ]
            yield Answer(
                f"Beside {_label(coba)} at {coba.accuracy:.1%}, {_label(ping)} reaches {ping.accuracy:.1%}. "
                "Its E cells "
                f"fire {_ratio(ping.e_spikes, coba.e_spikes, 'more', 'less')}, and it {costs[0]}."
                + f" It takes {' and '.join(costs[1:])}."
                * (len(costs) > 1)
            )
            break
    others = sorted(set(table.preset) - {PUBLISHED})
    yield Answer(
        f"{several(len(results.tables['models']), 'model')} trained, "
        f"and {(left.trained_with == 'none').sum()} not."
        + f" The preset was {' or '.join(others).upper()} where marked, "
        "and those are not the published results." * bool(others)
    )
    yield from (f"{name} has no figure: {why}." for name, why in results.refusals.items())


def _table(results: Results, brief: bool) -> Table:
    chips, rows = [name for name in results.chips if name not in results.refusals][: 1 if brief else None], []
    for _, x in results.tables["conditions"].iterrows():
        row = [_label(x), f"{100 * x.accuracy:.1f}", show(x.e_spikes), show(x.i_spikes), show(x.ops)]
        row += [figures.joules(x[f"{name}_j"]) for name in chips]
        rest = [
            f"{x.e_hz:.1f}",
            f"{x.i_hz:.1f}",
            f"{x.i_e_ops / max(x.ops, 1):.0%}",
            show(x.peak_hz),
            f"{x.dt_ms:g}",
            f"{x.epochs:g}",
            str(x.seeds),
        ]
        rows.append(row + rest * (not brief))
    header = ["per image", "accuracy, %", "E spikes", "I spikes", "operations", *chips]
    return Table(
        header + ["E, Hz", "I, Hz", "I→E's share", "peak, Hz", "dt, ms", "epochs", "seeds"] * (not brief),
        rows,
    )


def summary(results: Results) -> list[Block]:
    return [*_answers(results), _table(results, True)]


def _remaining(left: Any) -> Iterator[Block]:
    def hours(own: Any) -> str:
        total = own.published_core_hours.sum(skipna=False)
        return "unknown" if math.isnan(total) else f"{total:,.1f}"

    yield Heading("Not run")
    yield (
        f"{several(len(left), 'model')} were not trained with the published preset. "
        "The core hours that this would take are "
        "an estimate: the time of the models above, scaled by images, epochs, steps and width."
    )
    rows = [
        [
            family,
            str(len(own)),
            hours(own),
            ", ".join(x.removeprefix(f"{family}-") for x in own.name[own.trained_with == "none"]),
        ]
        for family, own in left.groupby("family", sort=False)
    ]
    yield Table(
        ["family", "models", "core hours", "not trained with any preset"],
        rows,
        (0, 3),
        ["all", str(len(left)), hours(left), ""],
    )


def page(results: Results) -> list[Block]:
    table, histories, blocks = (
        results.tables["conditions"],
        results.tables["histories"],
        list(_answers(results)),
    )
    costs = [("ops", "synaptic operations per image", ""), ("e_spikes", "E spikes per image", "")]
    costs[1:1] = [
        (f"{name}_j", f"energy per image on {name} (estimate)", "J")
        for name in results.chips
        if name not in results.refusals
    ]
    blocks.append(Heading("What accuracy costs"))
    for number, (cost, words, unit) in enumerate(costs):
        caption = f"Accuracy against {words}, with the Pareto front. Open marks have no loop."
        blocks.append(Figure(f"front-{number + 1}", caption, partial(_front, table, cost, words, unit), 2.9))
    blocks.append(_table(results, False))
    blocks.append(
        f"Accuracy is on the validation part of {results.data} at the selected epoch, over three encodings; "
        "the test set plays no "
        f"part. The rest is for the selected weights, on up to {IMAGES} of those images. "
        "Operations count non-zero "
        "weights, the input's too. "
        "A programmable chip is priced as if a conductance neuron's update cost what a LIF's does. "
        "Its energy includes static power, on the fewest cores that hold the network: "
        "one with fewer weights gets fewer "
        "cores, and can take longer and so cost more. models.csv has the dynamic energy and the cores."
    )
    if len(results.tables["remaining"]):
        blocks += _remaining(results.tables["remaining"])
    for family, own in table.drop_duplicates(["family", "condition"]).groupby("family", sort=False):
        blocks.append(Heading(family))
        for _, row in own.iterrows():
            curves = histories[(histories.family == family) & (histories.condition == row.condition)]
            caption = (
                f"{_label(row)}: learning by seed, the spikes for one digit zero, "
                "and the spectrum over images."
            )
            draw = partial(_condition, curves, results.probes[family, row.condition], _label(row))
            blocks.append(Figure(f"{family}-{row.condition}", caption, draw, 1.9, wide=True))
    return blocks
