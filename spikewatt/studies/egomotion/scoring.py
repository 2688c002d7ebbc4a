"""The three readouts, side by side against the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spikewatt.data.motion import Motion
from spikewatt.errors import UserError
from spikewatt.studies.egomotion.estimating import Estimate
from spikewatt.studies.egomotion.tracking import TICK_S

SETTLE_S, FIT_S, INTERVAL_S = 0.5, 30.0, 0.05  # left unscored at the start; for the frozen gain; of ARRE
Row = dict[str, Any]


@dataclass
class Run:
    name: str
    estimate: Estimate
    motion: Motion | None
    facts: Row
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # by tick; NaN where there is no truth

    @property
    def elapsed(self) -> np.ndarray:
        return TICK_S * (1 + np.arange(len(self.estimate.seconds)))

    @property
    def scored(self) -> np.ndarray:
        return ~np.isnan(self.columns["truth"]) & (self.elapsed > min(SETTLE_S, self.elapsed[-1] / 2))


def gain(given: np.ndarray, wanted: np.ndarray) -> float | None:
    """The least-squares factor from one to the other."""
    return float(given @ wanted / (given @ given)) if given.any() else None


def errors(guess: np.ndarray, truth: np.ndarray, interval_s: float) -> Row:
    """ARRE is the mean size of the error in each interval's turn."""
    ticks, missed = round(interval_s / TICK_S), guess - truth
    turns = missed[: len(missed) // ticks * ticks].reshape(-1, ticks).sum(axis=1) * TICK_S
    rmse, rms = (float(np.sqrt(np.mean(x**2))) for x in (missed, truth))
    return {
        "seconds": len(truth) * TICK_S,
        "mean_rad_s": float(guess.mean()),
        "true_mean_rad_s": float(truth.mean()),
        "rmse_rad_s": rmse,
        "relative_rmse": rmse / rms if rms else None,
        "gain": gain(truth, guess),
        "arre_rad": float(np.abs(turns).mean()) if len(turns) else None,
        "heading_drift_rad": float(missed.sum() * TICK_S),
    }


def _with_truth(run: Run) -> None:
    assert run.motion is not None
    truth = run.columns["truth"] = run.motion.at(run.estimate.seconds)
    if np.count_nonzero(run.scored) < 2:
        raise UserError(
            f"{run.motion.name} covers too little of {run.name} to score. Give more of it, or --truth none."
        )
    ours, truth = run.estimate.yaw_rad_s[run.scored], truth[run.scored]
    if run.motion.assumed and ours.any() and 25 < (gain(ours, truth) or 0) < 130:
        raise UserError(
            f"{run.motion.name} names no unit, and seems to be in degrees. "
            "Name its column like yaw_rate_deg_s."
        )


def _fitted(first: Run, span: tuple[float, float] | None) -> tuple[np.ndarray, tuple[float, float]]:
    """By default the first 30 s that have a truth, or half of them where there is under a minute."""
    known = first.elapsed[first.scored]
    start = max(known[0] - SETTLE_S - TICK_S, 0.0)
    span = span or (round(start, 2), round(min(start + FIT_S, (known[0] + known[-1]) / 2), 2))
    fitted = first.scored & (first.elapsed > span[0]) & (first.elapsed <= span[1] + 1e-9)
    if not fitted.any():
        raise UserError(
            f"{first.name} has no truth from {span[0]:g} to {span[1]:g} s after its start. Change --fit."
        )
    return fitted, span


def spread(gains: Sequence[float | None]) -> float | None:
    known = [x for x in gains if x is not None]
    return float(np.ptp(known) / abs(np.mean(known))) if len(known) > 1 and np.mean(known) else None


def score(runs: Sequence[Run], span: tuple[float, float] | None, interval_s: float) -> Row:
    """Fills in each run's columns. The frozen gain is fitted on the first run that has a truth."""
    for run in runs:
        activity = run.estimate.activity
        run.columns = {
            "ours": run.estimate.yaw_rad_s,
            "normalised": -activity / (np.abs(activity).max(initial=0) or 1),
        }
    judged, rows = [run for run in runs if run.motion], []
    if not judged:
        return {"scores": [], "frozen": None}
    for run in judged:
        _with_truth(run)
    fitted, span = _fitted(judged[0], span)
    frozen = gain(judged[0].estimate.activity[fitted], judged[0].columns["truth"][fitted]) or 0.0
    for run in judged:
        own, truth = run.columns, run.columns["truth"]
        own |= {
            "paper": own["normalised"] * np.nanmax(np.abs(truth)),
            "frozen": frozen * run.estimate.activity,
        }
        run.facts["best_gain"] = gain(run.estimate.activity[run.scored], truth[run.scored])
        parts = {"all": run.scored} | ({"held out": run.scored & ~fitted} if run is judged[0] else {})
        for part, ticks in parts.items():
            readouts = {key: own[key] for key in ("ours", "paper", "frozen")} | {"zero": 0 * own["ours"]}
            for name, guess in readouts.items():
                if ticks.any() and (name != "frozen" or part == list(parts)[-1]):
                    keys = {"recording": run.name, "part": part, "readout": name}
                    rows.append(keys | errors(guess[ticks], truth[ticks], interval_s))
    about = {"gain": frozen, "recording": judged[0].name, "span_s": list(span)}
    return {"scores": rows, "frozen": about | {"spread": spread([run.facts["best_gain"] for run in judged])}}
