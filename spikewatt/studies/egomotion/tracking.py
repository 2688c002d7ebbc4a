"""A Kalman filter from readings to the present yaw rate. docs/egomotion.md has the reasons.

Its constants were fitted to simulated turns, starts and stops.
"""

import math

import numpy as np

from spikewatt.studies.egomotion.readings import Reading

TICK_S = 0.01
_PAST = 70  # ticks of the rate that are kept: the longest delay, and the longest wait for a reading
_AGES = np.arange(_PAST) * TICK_S
_EDGES = np.append(0, _AGES + TICK_S / 2)

# The state: flow from other motions than yaw, the logarithm of a tick's bursts for each rad/s, the rate's
# two derivatives, and then the rate from now backwards.
_OTHERS, _YIELD, _CURVE, _SLOPE, _RATE = slice(0, 3), 3, 4, 5, 6
_YAW, _SIZE = slice(_CURVE, None), _RATE + _PAST

_SETTLING = 1.3  # 1/s. The rate's model is critically damped, so that it prefers no frequency.
_CURVE_NOISE, _SLOPE_NOISE = 70.0, 0.08  # variances per second, in units of the recent rate plus _SLOW
_SLOW, _RECENT_S = 0.005, 0.8
_OTHER, _OTHER_DRIFT = 0.12, 0.004  # its spread in rad/s, and variance per second
_YIELD_DRIFT = 0.008  # variance for each pixel that the image moves
_FLOOR, _YOUNG, _LONG_S = 0.01, 1.2, 0.44  # a reading's errors; see `_variance`
_GATE, _JOLT = 5, 7.0  # a surprise of so many deviations opens the slope by so many times itself, in 1/s
_PAUSE_S, _PATIENCE_S, _BLIND_PIXELS, _BLIND_S = 0.5, 0.35, 4, 2.0


def _transition() -> np.ndarray:
    ahead = np.eye(_SIZE)
    ahead[_RATE + 1 :] = np.eye(_SIZE)[_RATE:-1]
    ahead[_CURVE, _CURVE : _RATE + 1] -= TICK_S * np.array([3 * _SETTLING, 3 * _SETTLING**2, _SETTLING**3])
    ahead[_SLOPE, _CURVE] = ahead[_RATE, _SLOPE] = TICK_S
    ahead[_RATE, _CURVE] = TICK_S**2 / 2
    return ahead


class Tracker:
    def __init__(self, focal: float, few: bool) -> None:
        """With `few` units, readings are far apart, and a wait for one says little."""
        self._wait_s = 0.5 if few else 0.1
        self._pixels, self._ahead = focal * TICK_S, _transition()  # pixels in a tick, for each rad/s
        self._state, self._spread = np.zeros(_SIZE), np.zeros((_SIZE, _SIZE))
        self._spread[_OTHERS, _OTHERS] = _OTHER**2 * np.eye(3)
        self._live = self._counting = False
        self._seen = self._read = 0.0  # when a reading last fitted, and last came
        self._last = self._recent = 0.0  # that reading's rate, and the largest of late
        self._moved = self._blind = 0.0  # pixels since this turn's first reading, and since one fitted
        self._net = self._mean_net = self._scatter = 0.0

    def _start(self, now: float) -> None:
        """From rest, and the nearer to it the longer that nothing was seen."""
        deviation = 0.065 + 0.006 / min(now - self._seen, 1)
        self._state[_YAW] = self._spread[_YAW] = self._spread[:, _YAW] = 0
        shapes = deviation * np.array([[0, 0, *np.ones(_PAST)], [0, 4.5, *-4.5 * _AGES], [6, 0, *0 * _AGES]])
        self._spread[_YAW, _YAW] = shapes.T @ shapes
        self._live, self._counting, self._seen = True, False, now
        self._recent = self._moved = self._blind = 0.0

    def _predict(self, now: float) -> None:
        self._state, self._spread = self._ahead @ self._state, self._ahead @ self._spread @ self._ahead.T
        pixels, scale = abs(self._state[_RATE]) * self._pixels, (self._recent + _SLOW) ** 2
        noise = TICK_S * np.array([*[_OTHER_DRIFT] * 3, 0, _CURVE_NOISE * scale, _SLOPE_NOISE * scale])
        noise[_YIELD] = _YIELD_DRIFT * pixels
        self._spread[range(_RATE), range(_RATE)] += noise
        least = (
            0.15 * abs(self._last) * self._pixels * (now - self._read < self._wait_s / 3)
        )  # while the filter lags
        self._moved, self._blind = self._moved + max(pixels, least), self._blind + pixels
        self._recent *= math.exp(-TICK_S / _RECENT_S)

    def _correct(self, seen: np.ndarray, surprise: float, variance: float) -> bool:
        """Whether the surprise fitted. One that does not counts for no more than one at the gate."""
        shared = self._spread @ seen
        variance += seen @ shared
        gain = shared / max(variance, (surprise / _GATE) ** 2)
        self._state += gain * surprise
        self._spread -= np.outer(gain, shared)
        return bool(surprise**2 <= _GATE**2 * variance)

    def _take_reading(self, reading: Reading, now: float) -> None:
        if not self._live:
            self._start(now)
        if reading.rate * self._last <= 0 or now - self._read > _PAUSE_S:
            self._moved = 0.0
        self._last, self._read, young = reading.rate, now, math.exp(-self._moved)
        seen, age = np.zeros(_SIZE), now - reading.end
        weights = np.diff(_EDGES.clip(min(age, _AGES[-1]), age + reading.delay))
        seen[_OTHERS], seen[_RATE:] = reading.others, weights / weights.sum()
        surprise = reading.rate - float(seen @ self._state)
        if self._correct(seen, surprise, _variance(reading, young)):
            self._seen, self._blind = now, 0.0
        else:
            self._spread[_SLOPE, _SLOPE] += (_JOLT * surprise) ** 2
            self._live = now - self._seen <= _PATIENCE_S
        self._recent = max(self._recent, abs(self._state[_RATE]), abs(reading.rate) * (1 - young) / 2)

    def _take_count(self, net: float) -> None:
        """Bursts come in proportion to the rate, and with no delay. The readings calibrate that proportion.

        It holds once a turn is under way, and while it is fast enough for the units' traces.
        """
        x, way = self._state, math.copysign(1, self._last)
        reach = way * x[_RATE:][_AGES < _LONG_S].sum() * self._pixels
        if self._moved < 1 or reach < 2 or way * x[_RATE] <= 0:
            return
        if not self._counting:
            self._counting, self._spread[_YIELD], self._spread[:, _YIELD] = True, 0, 0
            x[_YIELD] = math.log(max(way * self._mean_net, 1) / (abs(x[_RATE]) + _SLOW))
            self._spread[_YIELD, _YIELD] = 1
        seen, each = np.zeros(_SIZE), math.exp(x[_YIELD])
        seen[_RATE], seen[_YIELD] = each, each * x[_RATE]
        self._correct(seen, net - each * x[_RATE], 3 * self._scatter + 1.5)

    def rate(self, readings: list[Reading], net: int | None, now: float) -> float:
        """The yaw rate at the end of a tick, `now` s into the recording.

        It is 0 once the image should have moved and has not.
        """
        if self._live:
            self._predict(now)
        for reading in readings:
            self._take_reading(reading, now)
        if net is not None:
            self._mean_net += 0.2 * (net - self._mean_net)
            self._scatter, self._net = self._scatter + 0.1 * ((net - self._net) ** 2 / 2 - self._scatter), net
            if self._live:
                self._take_count(net)
        if (self._blind > _BLIND_PIXELS and now - self._seen > self._wait_s) or now - self._seen > _BLIND_S:
            self._live, self._state[_RATE] = False, 0
        return float(self._state[_RATE])


def _variance(reading: Reading, young: float) -> float:
    """Readings run fast where long delays are missing: while a turn is young, and near the longest."""
    missing = _YOUNG * young + (reading.delay / _LONG_S) ** 8
    return reading.rate**2 * (4 * reading.error**2 + _FLOOR**2 + missing**2)
