"""The egomotion report."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from spikewatt.hwconfigs.units import show
from spikewatt.models import tde
from spikewatt.render import figures
from spikewatt.render.blocks import Answer, Block, Figure, Heading, Table, decimal, sentences
from spikewatt.studies.egomotion import scoring
from spikewatt.studies.egomotion.tracking import TICK_S

Entry = dict[str, Any]
READOUTS = {"ours": "ours", "paper": "the paper's", "frozen": "frozen gain", "zero": "always zero"}
_COLUMNS = {
    "truth": "true_rad_s",
    "frozen": "frozen_gain_rad_s",
    "normalised": "paper_not_causal_no_unit",
}
_POINTS = 3000  # in a plotted line


def table(runs: Sequence[scoring.Run]) -> Any:
    """With no truth, it holds only what is causal."""
    import pandas as pd

    parts = []
    for run in runs:
        own = {"t_s": run.estimate.seconds, "yaw_rad_s": run.estimate.yaw_rad_s.round(6)}
        own |= {"activity": run.estimate.activity.round(3)}
        own |= {name: run.columns[key].round(6) for key, name in _COLUMNS.items() if run.motion}
        parts.append(pd.DataFrame(own | ({"recording": run.name} if len(runs) > 1 else {})))
    return pd.concat(parts)


def _lines(run: scoring.Run, keys: Sequence[str], words: str, summed: bool, axes: Any) -> None:
    pace, lines, known = -(-len(run.elapsed) // _POINTS), [], run.scored if summed and run.motion else True
    for key in keys:
        values = np.cumsum(np.where(known, run.columns[key], 0)) * TICK_S if summed else run.columns[key]
        style = (
            {"color": "black", "linestyle": "--", "zorder": 4}
            if key == "truth"
            else {"zorder": 3 if key == "ours" else 2}
        )
        at = {"ours": 0, "frozen": 2}.get(key, 1)
        lines.append(
            figures.line(axes, at, run.elapsed[::pace], values[::pace], marker="", linewidth=1, **style)
        )
    axes.set(xlabel="seconds from the start", ylabel=words)
    figures.legend(
        axes, lines, [READOUTS.get(key, "the paper's" if key == "normalised" else key) for key in keys], 2
    )


def plots(run: scoring.Run, number: int) -> Iterator[Figure]:
    keys = ["ours", "truth", "paper", "frozen"] if run.motion else ["ours"]
    yield Figure(
        f"rate-{number}",
        f"Yaw rate in {run.name}. A left turn is negative.",
        partial(_lines, run, keys, "yaw rate, rad/s", False),
    )
    yield Figure(
        f"heading-{number}",
        "Heading: the sum of that rate" + (", where it is scored." if run.motion else "."),
        partial(_lines, run, keys, "heading, rad", True),
    )
    if not run.motion:
        draw = partial(_lines, run, ["normalised"], "activity / its maximum", False)
        yield Figure(f"paper-{number}", "The paper's readout, which is not causal and has no unit.", draw)


def power(facts: Entry) -> Iterator[Block]:
    rows = []
    for name, x in facts["power"].items():
        why = x["reasons"][0] if x["reasons"] else x["unknown"] or ""
        rest = [f"{x['cores']} cores"] * bool(x["cores"]) + ["slower than real time"] * (
            x["keeps_up"] is False
        )
        rows.append([name, show(x["total_w"], "W"), x["grade"] or "", why or ", ".join(rest)])
    yield Table([f"{facts['units']:,} units on", "power (estimate)", "grade", ""], rows, (0, 2, 3))


def _recording(found: Entry, facts: Entry) -> Iterator[Block]:
    scores = [x for x in found["scores"] if x["recording"] == facts["name"]]
    yield Heading(facts["name"])
    if scores:
        ours, share = scores[0], decimal(scores[0]["relative_rmse"], ".1%")
        yield Answer(
            f"Calibrated from the camera alone, the RMSE is {ours['rmse_rad_s']:.3g} rad/s, "
            f"or {share} of the signal's RMS. "
            f"The mean rate is {ours['mean_rad_s']:.3g} rad/s, "
            f"and the true one {ours['true_mean_rad_s']:.3g}."
        )
    else:
        yield Answer(
            f"The mean yaw rate is {facts['mean_rad_s']:.3g} rad/s. To score it, "
            "give a gyro or poses with --truth."
        )
    size = (
        f"{facts['events']:,} events in {facts['seconds']:.2f} s on "
        f"{facts['sensor'][0]}x{facts['sensor'][1]} pixels"
    )
    work = f"{facts['events_kept']:,} passed the filter, and made {facts['spikes']:,} spikes"
    yield sentences([size, work, *facts["notes"], facts["truth"] and f"The truth is {facts['truth']}"])
    if scores:
        rows = [
            [
                READOUTS[x["readout"]] + ", held out" * (x["part"] != "all"),
                *(decimal(x[key]) for key in ("rmse_rad_s", "gain", "arre_rad", "heading_drift_rad")),
            ]
            for x in scores
        ]
        yield Table(
            [
                "readout",
                "RMSE, rad/s",
                "gain",
                f"ARRE at {1e3 * found['arre_interval_s']:g} ms, rad",
                "drift, rad",
            ],
            rows,
        )
    yield from power(facts)


def method(found: Entry) -> Iterator[Block]:
    yield Heading("The readouts")
    yield (
        "Ours reads each burst as a delay, and uses no ground truth. "
        "The paper's is its activity over the recording's "
        "maximum: it is not causal and has no unit, "
        "and is scored by stretching it to the truth's own maximum."
    )
    if frozen := found["frozen"]:
        gains = [x["best_gain"] for x in found["recordings"] if x["best_gain"] is not None]
        several = (
            f" The recordings' own best gains run from {min(gains, default=0):.3g} to "
            f"{max(gains, default=0):.3g}, a spread of {decimal(frozen['spread'], '.0%')} of their mean."
        )
        yield (
            f"The frozen gain, {frozen['gain']:.3g} rad/s for each spike of activity, "
            f"is fitted on seconds {frozen['span_s'][0]:g} to "
            f"{frozen['span_s'][1]:g} of {frozen['recording']}, "
            f"and scored on the rest.{several * (len(gains) > 1)} The first "
            f"{scoring.SETTLE_S:g} s of a recording are not scored. Drift is the error in heading at the end."
        )
    yield (
        "Power is for the units alone: the readout, "
        f"the routing and the filter ({tde.FILTER}) are not included."
    )


def page(runs: Sequence[scoring.Run], found: Entry) -> list[Block]:
    parts = (x for at, run in enumerate(runs, 1) for x in (*_recording(found, run.facts), *plots(run, at)))
    return [*parts, *method(found)]
