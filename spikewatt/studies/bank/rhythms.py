"""A population's spectrum, as the bank's authors take it."""

from collections.abc import Iterable

import numpy as np
from scipy import signal

from spikewatt.data.sparse import Sparse

BAND_HZ = (5, 150)


def spectrum(recordings: Iterable[Sparse], dt_ms: float) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, and the density of the population's rate in Hz: one Hann window each, then averaged."""
    rates = [np.diff(x.starts) / x.shape[0] / (dt_ms / 1000) for x in recordings]
    hertz, density = signal.periodogram(rates, 1000 / dt_ms, "hann", detrend="constant")
    return hertz, density.mean(axis=0)


def peak(hertz: np.ndarray, density: np.ndarray) -> float:
    """The highest bin in the band, moved by a parabola through its neighbours; NaN for silence."""
    inside = np.flatnonzero((hertz[:-1] >= BAND_HZ[0] - 1e-6) & (hertz[:-1] <= BAND_HZ[1] + 1e-6))
    if not density[inside].any():
        return np.nan
    top = inside[density[inside].argmax()]
    before, at, after = density[top - 1 : top + 2]
    bend = before - 2 * at + after
    return float(hertz[top] + hertz[1] * np.clip((before - after) / (2 * bend) if bend < 0 else 0, -0.5, 0.5))
