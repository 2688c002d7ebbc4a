"""From delays to readings in rad/s, by the camera's intrinsics alone. docs/egomotion.md has the reasons."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spikewatt.errors import UserError
from spikewatt.models.tde import GAP, Layout
from spikewatt.studies.egomotion.bursts import BURST, STEP_S

# A reading takes so many more bursts one way than the other, which are so recent.
_LEAST, _SIGMAS, _WINDOW_S = 6, 2.2, 0.25


@dataclass(frozen=True)
class Camera:
    fx: float
    fy: float
    cx: float
    cy: float
    fisheye: tuple[float, ...] = ()  # k1 to k4 of the equidistant model; a pinhole has none

    def __post_init__(self) -> None:
        if not (
            self.fx >= 10
            and self.fy >= 10
            and np.isfinite([self.fx, self.fy, self.cx, self.cy, *self.fisheye]).all()
        ):
            raise UserError("The focal lengths in --intrinsics are in pixels, from 10 up. Give FX,FY,CX,CY.")

    def angles(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's azimuth, and the tangent of its angle below the horizon."""
        across, down, ahead = (x - self.cx) / self.fx, (y - self.cy) / self.fy, 1.0
        if self.fisheye:
            angles = np.linspace(0, math.pi / 2, 4096)
            radii = np.maximum.accumulate(angles * np.polyval([*self.fisheye[::-1], 1], angles**2))
            radius = np.maximum(np.hypot(across, down), 1e-9)
            off_axis = np.interp(radius, radii, angles)
            across, down, ahead = (
                across * np.sin(off_axis) / radius,
                down * np.sin(off_axis) / radius,
                np.cos(off_axis),
            )
        return np.arctan2(across, ahead), down / np.maximum(np.hypot(across, ahead), 1e-9)


class Reading(NamedTuple):
    """A quarter's mean rate over the `delay` seconds up to `end`."""

    end: float
    delay: float
    rate: float
    error: float  # as a share of the rate
    others: np.ndarray  # what the upper half's expansion, the lower's and roll add, for each unit of theirs


def _borne_out(bursts: np.ndarray, in_delay: float, in_time: float) -> np.ndarray:
    """Whether the unit upstream saw the same delay, half of it earlier, within these shares of it."""
    delay = bursts["delay"]
    alike = np.abs(delay - bursts["upstream_delay"]) < in_delay * delay
    return alike & (np.abs(bursts["upstream_age"] - delay / 2) < in_time * delay)


def _consensus(rates: np.ndarray, bursts: np.ndarray, alone: bool) -> tuple[float, float, np.ndarray] | None:
    """The rate that the bursts agree on, its relative error, and those that take part.

    Each must be borne out by the unit upstream, unless units stand `alone`.
    """
    delay = bursts["delay"]
    # A unit that faces the other way fires too, from one edge to the next, but more slowly.
    sure = rates[delay <= np.median(delay) if alone else _borne_out(bursts, 0.3, 0.3)]
    net = np.sign(sure).sum()
    if abs(net) < max(_LEAST, _SIGMAS * math.sqrt(len(sure))):
        return None
    sure = sure[np.argsort(np.abs(sure))] * np.sign(net)
    rate = np.sign(net) * abs(
        sure[np.argmax(np.cumsum(np.sign(sure)) >= abs(net) / 2)]
    )  # noise cancels in this median
    apart, age = np.abs(delay - bursts["upstream_delay"]), bursts["upstream_age"]
    for _ in range(3):  # that test favours long delays, so it only starts a mean with even limits
        ratio = rate / rates
        expected = delay / ratio
        kept = (np.abs(ratio - 1) < 0.7) & ((apart < 0.6 * expected) & (age < expected) | alone)
        if np.count_nonzero(kept) < _LEAST:
            return None
        rate /= (ratio := ratio[kept]).mean()
    return float(rate), float(ratio.std()) / math.sqrt(len(ratio)), kept


class Quarters:
    """Gathers the bursts of each quarter of the image, until they agree on a rate."""

    def __init__(self, layout: Layout, camera: Camera, latency_s: float) -> None:
        (left, _), (right, _), (azimuth, drop) = (
            camera.angles(layout.x + x, layout.y) for x in (0, GAP, GAP / 2)
        )
        self._turn = (layout.direction * (left - right)).astype(np.float32)  # between a unit's two events
        self._others = np.stack([np.sin(2 * azimuth) / 2, drop * np.cos(azimuth)], axis=1)
        self._quarter = ((azimuth > 0) + 2 * (drop > 0)).astype(np.uint8)
        self._waiting, self._latency_s, self._alone = [np.zeros(0, BURST)] * 4, latency_s, not layout.full

    def _read(self, quarter: int, new: np.ndarray, now: float) -> Reading | None:
        bursts = (
            np.concatenate([self._waiting[quarter], new], dtype=BURST) if len(self._waiting[quarter]) else new
        )
        self._waiting[quarter] = bursts = bursts[
            np.searchsorted(bursts["known"], (now - _WINDOW_S) / STEP_S) :
        ]
        if not (found := _consensus(self._turn[bursts["unit"]] / bursts["delay"], bursts, self._alone)):
            return None
        (rate, error, kept), self._waiting[quarter] = found, bursts[:0]
        end = bursts["known"][kept].mean() * STEP_S - self._latency_s
        expansion, roll = self._others[bursts["unit"][kept]].mean(axis=0)
        others = np.array([expansion * (quarter < 2), expansion * (quarter >= 2), roll])
        return Reading(end, float(bursts["delay"][kept].mean()), rate, error, others)

    def readings(self, bursts: np.ndarray, now: float) -> list[Reading]:
        quarters = self._quarter[bursts["unit"]]
        found = (
            self._read(own, bursts.compress(quarters == own), now)
            for own in np.flatnonzero(np.bincount(quarters)).tolist()
        )
        return sorted(filter(None, found), key=lambda reading: reading.end - reading.delay / 2)

    def net(self, bursts: np.ndarray) -> int | None:
        """How many more bursts speak for a right turn than a left. None where the units stand alone."""
        if self._alone:
            return None
        return int(np.sign(self._turn[bursts["unit"][_borne_out(bursts, 0.4, 0.35)]]).sum())
