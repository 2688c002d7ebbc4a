"""From delays to rad/s, by the camera's intrinsics alone. docs/egomotion.md has the reasons."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spikewatt.errors import UserError
from spikewatt.models.tde import GAP, Layout
from spikewatt.studies.egomotion.bursts import BURST, STEP_S

TICK_S = 0.01
_LEAST, _SIGMAS, _WINDOW_S = (
    6,
    2.2,
    0.25,
)  # a reading takes so many more bursts one way than the other, so recent
_JERK, _SLOW, _FLOOR = (
    1.5,
    0.05,
    0.04,
)  # the filter's noises: in units of the recent rate plus _SLOW; of a reading
_OTHER, _OTHER_DRIFT = (
    0.12,
    0.004,
)  # flow from other motions than yaw: its spread in rad/s, and variance per second
_YOUNG, _YOUNG_DELAYS, _PAUSE_S, _LONG_S, _START_S = 4.0, 0.5, 0.5, 0.3, 0.12
_GATE, _PATIENCE_S, _BLIND_PIXELS = 4, 0.2, 5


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


class _Reading(NamedTuple):
    seconds: float  # the middle of the delays
    rate: float
    variance: float
    expansion: float  # what forward motion, and roll, add to it for each unit of theirs
    roll: float
    lower: bool


def _consensus(rates: np.ndarray, bursts: np.ndarray, alone: bool) -> tuple[float, float, np.ndarray] | None:
    """The rate that the bursts agree on, its relative error, and those that take part.

    Each must be borne out by the unit upstream, unless units stand `alone`.
    """
    delay = bursts["delay"]
    apart, age = np.abs(delay - bursts["upstream_delay"]), bursts["upstream_age"]
    if alone:  # a unit that faces the other way fires too, from one edge to the next, but more slowly
        sure = rates[delay <= np.median(delay)]
    else:
        sure = rates[(apart < 0.3 * delay) & (np.abs(age - delay / 2) < 0.3 * delay)]
    net = np.sign(sure).sum()
    if abs(net) < max(_LEAST, _SIGMAS * math.sqrt(len(sure))):
        return None
    sure = sure[np.argsort(np.abs(sure))] * np.sign(net)
    rate = np.sign(net) * abs(
        sure[np.argmax(np.cumsum(np.sign(sure)) >= abs(net) / 2)]
    )  # noise cancels in this median
    for _ in range(3):  # that test favours long delays, so it only starts a mean with even limits
        ratio = rate / rates
        expected = delay / ratio
        kept = (np.abs(ratio - 1) < 0.7) & ((apart < 0.6 * expected) & (age < expected) | alone)
        if np.count_nonzero(kept) < _LEAST:
            return None
        rate /= (ratio := ratio[kept]).mean()
    return float(rate), float(ratio.std()) / math.sqrt(len(ratio)), kept


class Tracker:
    """A Kalman filter over readings from the image's four quarters.

    Its state is the yaw rate and its slope, the expansion of the upper and the lower half, and roll.
    """

    def __init__(self, layout: Layout, camera: Camera, latency_s: float) -> None:
        (left, _), (right, _), (azimuth, drop) = (
            camera.angles(layout.x + x, layout.y) for x in (0, GAP, GAP / 2)
        )
        self._turn = (layout.direction * (left - right)).astype(
            np.float32
        )  # the camera's, between a unit's events
        self._others = np.stack([np.sin(2 * azimuth) / 2, drop * np.cos(azimuth)], axis=1)
        self._quarter = ((azimuth > 0) + 2 * (drop > 0)).astype(np.uint8)
        self._waiting, self._focal, self._latency_s = [np.zeros(0, BURST)] * 4, camera.fx, latency_s
        self._last, self._began, self._started = _Reading(0, 0, 0, 0, 0, False), 0.0, 0.0
        self._alone = not layout.full
        self._state, self._spread = np.zeros(5), np.diag([0, 0, *[_OTHER**2] * 3])
        self._live, self._seconds, self._seen, self._recent, self._blind = False, 0.0, 0.0, 0.0, 0.0

    def _read(self, quarter: int, new: np.ndarray, now: float) -> _Reading | None:
        bursts = (
            np.concatenate([self._waiting[quarter], new], dtype=BURST) if len(self._waiting[quarter]) else new
        )
        self._waiting[quarter] = bursts = bursts[
            np.searchsorted(bursts["known"], (now - _WINDOW_S) / STEP_S) :
        ]
        if not (found := _consensus(self._turn[bursts["unit"]] / bursts["delay"], bursts, self._alone)):
            return None
        (rate, error, kept), self._waiting[quarter] = found, bursts[:0]
        seconds = (bursts["known"] * STEP_S - bursts["delay"] / 2)[kept].mean() - self._latency_s
        expansion, roll = self._others[bursts["unit"][kept]].mean(axis=0)
        return _Reading(seconds, rate, rate**2 * (4 * error**2 + _FLOOR**2), expansion, roll, quarter > 1)

    def _doubt(self, reading: _Reading, now: float) -> float:
        """Readings run fast where long delays are missing: as a turn begins, and near the longest."""
        if reading.rate * self._last.rate <= 0 or reading.seconds - self._last.seconds > _PAUSE_S:
            self._began = now
        self._last, delay = reading, GAP / self._focal / abs(reading.rate)
        young = _YOUNG * math.exp(-(now - self._began) / delay / _YOUNG_DELAYS)
        return (reading.rate * (young + (delay / _LONG_S) ** 8)) ** 2

    def _update(self, reading: _Reading, now: float) -> None:
        x, p = self._state, self._spread
        self._started = self._started if self._live else now
        if (
            now - self._started < _START_S
        ):  # the first readings fall as the long delays arrive, which is no slope
            self._recent = 0.0
            x[:2] = p[:2] = p[:, :2] = 0
            p[0, 0], p[1, 1] = 1 + 4 * reading.rate**2, 4 * (abs(reading.rate) + _SLOW) ** 2
            self._live, self._seconds, self._seen = True, reading.seconds, now
        step, ahead = max(reading.seconds - self._seconds, 0), np.eye(5)
        ahead[0, 1], self._seconds = step, self._seconds + step
        x, p = ahead @ x, ahead @ p @ ahead.T + np.diag([0, 0, *[_OTHER_DRIFT * step] * 3])
        p[:2, :2] += (
            _JERK * (self._recent + _SLOW) ** 2 * np.array([[step**3 / 3, step**2 / 2], [step**2 / 2, step]])
        )
        halves = reading.expansion * (not reading.lower), reading.expansion * reading.lower
        seen = np.array([1, reading.seconds - self._seconds, *halves, reading.roll])
        variance, surprise = (
            seen @ p @ seen + reading.variance + self._doubt(reading, now),
            reading.rate - seen @ x,
        )
        if surprise**2 <= _GATE**2 * variance:
            gain = p @ seen / variance
            x, p = x + gain * surprise, p - np.outer(gain, gain) * variance
            self._recent, self._seen, self._blind = (
                max(self._recent * math.exp(-step / 2), abs(x[0])),
                now,
                0.0,
            )
        elif now - self._seen > _PATIENCE_S:
            self._live = False
        self._state, self._spread = x, p

    def rate(self, bursts: np.ndarray, now: float) -> float:
        """The yaw rate `now`, given a tick's bursts. It is 0 once the image should have moved and has not."""
        quarters = self._quarter[bursts["unit"]]
        readings = (
            self._read(own, bursts.compress(quarters == own), now)
            for own in np.flatnonzero(np.bincount(quarters)).tolist()
        )
        for reading in sorted(filter(None, readings)):
            self._update(reading, now)
        rate = float(self._state[0] + self._state[1] * (now - self._seconds))
        self._blind += abs(rate) * TICK_S * self._focal
        if (self._blind > _BLIND_PIXELS and now - self._seen > 0.1) or now - self._seen > 1:
            self._live, self._state[:2] = False, 0
            return 0.0
        return rate
