import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.calibration import calibration_curve

from spikewatt.studies.pair import statistics


@pytest.mark.parametrize(
    ("b", "c", "p"), [(3, 13, 0.021271), (2, 16, 0.001312), (4, 12, 0.076813), (5, 9, 0.423950), (0, 0, 1)]
)
def test_mcnemar_gives_the_published_values(b, c, p):
    assert statistics.mcnemar(b, c) == statistics.mcnemar(c, b) == pytest.approx(p, abs=5e-7)


def test_the_published_intervals(shared):
    clean = pd.read_csv(shared / "pair-results/clean_last.csv")
    for row in clean.itertuples():
        both = round(288 * row.snn_acc) - row.snn_only
        kinds = [both, row.snn_only, row.ann_only, 288 - both - row.snn_only - row.ann_only]
        snn, ann = np.repeat([1, 1, 0, 0], kinds), np.repeat([1, 0, 1, 0], kinds)
        found = statistics.intervals(np.array([snn, ann, ann - snn])[:, None], statistics.CLEAN_DRAWS)
        published = [[row.snn_lo, row.snn_hi], [row.ann_lo, row.ann_hi], [row.gap_lo, row.gap_hi]]
        assert found == pytest.approx(np.array(published), abs=2 / 288)
        assert round(statistics.mcnemar(row.snn_only, row.ann_only), 3) == row.mcnemar_p
    assert statistics.t_interval(clean.gap.to_numpy()) == pytest.approx((0.016, 0.048), abs=5e-4)
    table = pd.read_csv(shared / "pair-results/corruption_best.csv")
    for model in ("snn", "ann"):
        right = np.arange(288) < np.rint(288 * table[[f"{model}_acc"]].to_numpy())
        found = statistics.intervals(right[:, None], statistics.DRAWS)
        assert found == pytest.approx(table[[f"{model}_lo", f"{model}_hi"]].to_numpy(), abs=2 / 288 + 1e-4)


def test_intervals_over_seeds_equal_a_plain_loop():
    rng = np.random.default_rng(1)
    right = rng.random((5, 200)) < np.linspace(0.5, 0.9, 5)[:, None]
    draws = [right[rng.integers(5, size=5)][:, rng.integers(200, size=200)].mean() for _ in range(4000)]
    assert statistics.intervals(right, 4000) == pytest.approx(np.percentile(draws, [2.5, 97.5]), abs=0.01)


def test_ece_agrees_with_scikit_learn_and_with_arithmetic():
    rng = np.random.default_rng(0)
    sure = rng.beta(5, 2, 500)
    right = rng.random(500) < sure**2
    accuracy, confidence = calibration_curve(right, sure, n_bins=15)
    counts = np.histogram(sure, 15, (0, 1))[0]
    assert statistics.ece(sure, right) == pytest.approx(
        counts[counts > 0] @ np.abs(accuracy - confidence) / 500
    )
    sure = statistics.confidence(
        np.array([[0, 0, 0], [0.1, 0.1, 0.1], [0.3, 0.35, 0.35], [0, 2, 0]], np.float32)
    )
    assert sure == pytest.approx(
        [0, 1 / 3, 0.35, 1]
    )  # silence is in no bin, and 1/3 is in the one below 0.35
    assert statistics.ece(sure, np.array([1, 1, 0, 1])) == pytest.approx((2 / 3 + 0.35) / 4)
    assert np.isnan(statistics.confidence(np.array([-1.0, 2.0])))


def test_the_temperature_that_made_the_labels_is_found_from_the_other_half():
    rng = np.random.default_rng(0)
    scores = rng.random((6000, 5))
    labels = np.array([rng.choice(5, p=own) for own in special.softmax(scores / 0.14, axis=1)])
    found = statistics.crossed_temperatures(scores, labels)
    assert found == pytest.approx(0.14, rel=0.07)
    half = found == found[0]
    assert found[0] == pytest.approx(statistics.temperature(scores[~half], labels[~half]))
    assert np.abs(np.bincount(labels[half]) - np.bincount(labels[~half])).max() <= 1
