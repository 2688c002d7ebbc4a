"""Against measurements on silicon."""

import pytest

from benchmarks import validation


def test_pilotnet_on_loihi_2(shared):
    model, _ = validation.pilotnet(shared)
    assert sum(row["synops_ac"] for row in model["layers"]) == pytest.approx(36.6e6, rel=0.03)
    assert model["energy"]["loihi2"]["dynamic_j"] == pytest.approx(1.094e-3, rel=0.15)


def test_the_points_that_constants_came_from_are_met():
    points = [(ours, measured) for _, _, ours, measured, used in validation.silicon() if used]
    assert len(points) == 7 and all(ours == pytest.approx(measured, rel=0.015) for ours, measured in points)


def test_speck(shared):
    ours, chip, verdict = validation.speck(shared)
    assert ours.sum((1, 2, 3)) == pytest.approx(chip.sum((1, 2, 3)), rel=0.03) and verdict["fits"]


def test_the_page_is_current(shared):
    assert (validation.ROOT / "docs/validation.md").read_text() == validation.page(shared)
