"""Intervals, paired tests and calibration, as the gesture study defines them."""

import numpy as np
from scipy import optimize, special, stats

BINS, CLEAN_DRAWS, DRAWS = 15, 5000, 3000
_BATCH_VALUES = 2**22


def intervals(values: np.ndarray, draws: int) -> np.ndarray:
    """The 95% bootstrap intervals of the means of [..., seeds, samples], as [..., 2].

    Each draw resamples the seeds, and one set of samples for all: so a difference is paired.
    """
    *leading, seeds, count = values.shape
    flat = values.reshape(-1, count).astype(np.float64)

    def times_drawn(picks: np.ndarray, size: int) -> np.ndarray:
        rows = picks.reshape(-1, picks.shape[-1])[:, :size] % size
        return np.bincount(
            (rows + size * np.arange(len(rows))[:, None]).ravel(), minlength=rows.size
        ).reshape(rows.shape)

    def means(drawn_seeds: np.ndarray, drawn_samples: np.ndarray, axis: int) -> np.ndarray:
        sums = (flat @ times_drawn(drawn_samples, count).T).reshape(
            -1, seeds, drawn_samples.size // drawn_samples.shape[-1]
        )
        found = (sums * times_drawn(drawn_seeds, seeds).T).sum(axis=1) / (seeds * count)
        return found.reshape(-1, *drawn_samples.shape[:-1])

    places = np.arange(max(seeds, 2)), np.arange(max(count, 2))  # SciPy takes no fewer than two
    found = stats.bootstrap(
        places, means, n_resamples=draws, batch=_BATCH_VALUES // count + 1, method="percentile", rng=0
    )
    return np.stack(found.confidence_interval, axis=-1).reshape(*leading, 2)


def mcnemar(first_only: int, second_only: int) -> float:
    """The exact two-sided p, from the samples that only one model gets right."""
    discordant = first_only + second_only
    return float(stats.binomtest(first_only, discordant).pvalue) if discordant else 1.0


def t_interval(values: np.ndarray) -> tuple[float, float]:
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return float(values.mean() - half), float(values.mean() + half)


def confidence(scores: np.ndarray) -> np.ndarray:
    """The largest rate's share, and 0 for silence. NaN where a score is negative, and so no rate."""
    total = scores.sum(axis=-1)
    return np.where((scores < 0).any(axis=-1), np.nan, scores.max(axis=-1) / np.where(total, total, 1))


def reliability(sure: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The samples, summed confidence and hits of each bin (lo, hi]. A confidence of 0 is in none."""
    bins = np.ceil(np.round(sure * BINS, 5)).astype(
        int
    )  # a ratio of float32 rates may miss an edge by rounding
    count, summed, hits = (np.bincount(bins, x, BINS + 1)[1:] for x in (None, sure, right))
    return count, summed, hits


def ece(sure: np.ndarray, right: np.ndarray) -> float:
    if np.isnan(sure).any():
        return np.nan
    _, summed, hits = reliability(sure, right)
    return float(np.abs(hits - summed).sum() / len(sure))


def temperature(scores: np.ndarray, labels: np.ndarray) -> float:
    """The T from 0.001 to 100 at which softmax(scores / T) gives the labels most likelihood."""

    def surprise(power: float) -> float:
        return -special.log_softmax(scores / 10**power, axis=1)[np.arange(len(labels)), labels].mean()

    return float(10 ** optimize.minimize_scalar(surprise, bounds=(-3, 2), method="bounded").x)


def crossed_temperatures(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each sample, the T fitted on the other of two class-stratified halves."""
    order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
    found = np.empty(len(labels))
    for own, other in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        found[own] = temperature(scores[other], labels[other])
    return found


def scaled_confidence(scores: np.ndarray, temperatures: np.ndarray) -> np.ndarray:
    return special.softmax(scores / temperatures[:, None], axis=1).max(axis=1)
