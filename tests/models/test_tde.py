import json

import numpy as np
import pytest
import torch

import spikewatt
from spikewatt.data.sparse import Sparse, dense
from spikewatt.engine.simulator import Simulator
from spikewatt.models.tde import Layout, Unit, onsets
from spikewatt.studies.egomotion import bursts
from tests import clocked_tde
from tests.helpers import rows

OPEN = Unit(1, 20, 20, 10, 10)


def test_the_specifications_bursts():
    delays = [-5, 0, 1, 5, 10, 20, 40]
    x = np.zeros((300, 1, 8), np.float32)
    x[10, 0, 0] = x[10 + np.array(delays), 0, np.arange(1, 8)] = 1
    (out,), _ = Simulator(OPEN.graph(np.zeros(7, int), np.arange(1, 8), 8)).run(x)
    assert dense(out).sum(0).tolist() == [0, 0, 11, 9, 7, 3, 0]


@pytest.mark.parametrize(
    ("name", "unit", "rate"), [("full", Unit(), 0.002), ("full", OPEN, 0.02), ("boxes", Unit(), 0.002)]
)
def test_spikes_equal_a_clock_driven_reference(name, unit, rate):
    layout = Layout.of(name, (41, 23))
    x = np.random.default_rng(0).poisson(rate, (3000, 1, 41 * 23)).astype(np.float32)
    x[900:1900] = 0  # every unit fades, and gives up its slot
    first, second = ((layout.y * 41 + layout.x + 1 + side * layout.direction) for side in (-1, 1))
    theirs = clocked_tde.spikes(
        torch.from_numpy(x[:, 0]).double(), lambda x: x[first], lambda x: x[second], unit
    )
    theirs, simulator = torch.stack(list(theirs)).numpy(), Simulator(layout.graph(unit))
    advance = simulator.streaming()
    streamed = Sparse.joined([advance(Sparse.of(part))[0][0] for part in np.split(x, [1, 700, 2050])])
    for ours in (simulator.run(x)[0][0], simulator.run(x)[0][0], streamed):
        differing = (dense(ours) != theirs).any(0).sum()  # a membrane may round to either side of 1
        assert theirs.sum() > 5000 and differing <= theirs.sum() * 2e-5


def test_the_published_sizes_and_power(cli):
    found = json.loads(
        cli(
            "profile",
            "tde-boxes",
            "tde-full",
            "--hw",
            "tde",
            "--hw",
            "loihi2",
            "--hw",
            "odin",
            "--format",
            "json",
        )
    )
    for model, units, watts in zip(found["models"], (200, 178_880), (183e-9, 163e-6), strict=True):
        assert model["layers"][1]["neuron_updates"] == units
        assert model["energy"]["tde"]["static_w"] == pytest.approx(watts, rel=0.004)
        assert [x["fits"] for x in model["energy"].values()] == [True, True, False]
    assert (
        "163 µW" in (text := " ".join(cli("profile", "tde-full", "--hw", "tde").split()))
        and "routing are not included" in text
    )
    boxes = Layout.of("boxes", (346, 260))
    assert np.array_equal(boxes.y[:100], boxes.y[100:]) and np.ptp(boxes.x[100:] - boxes.x[:100]) == 0
    assert boxes.x[:100].max() < 173 < boxes.x[100:].min() and boxes.direction[:100].sum() == 0


def test_a_recording_is_counted_and_priced(tmp_path):
    t, x, p = [0, 1000, 5000, 20_000, 99_999], [0, 0, 2, 4, 5], [1, 1, 1, 1, 0]
    np.savez(tmp_path / "e.npz", t=t, x=x, y=[0] * 5, p=p)
    result = spikewatt.profile("tde-full", tmp_path / "e.npz", "tde", sensor=(6, 1))
    assert rows(result)["tde:inputs"]["synops_ac"] == 2 + 4 + 2 + 2  # the second event is filtered out
    assert rows(result)["tde"]["spikes"] > 30 and rows(result)["tde"]["neuron_updates"] == 8 * 1000
    assert result.models[0]["energy"]["tde"]["total_j"] == pytest.approx(8 * 914e-12 * 0.1)


def test_the_filter_keeps_changes_of_polarity():
    kept = onsets(np.int32([0, 0, 1, 0, 0, 1, 0]), np.bool_([1, 1, 1, 0, 0, 1, 1]), np.zeros(2, np.uint8))
    assert kept.tolist() == [1, 0, 1, 1, 0, 0, 1]


def test_a_burst_gives_back_its_delay():
    delays, layout = np.geomspace(80, 3500, 60).astype(int), Layout.of("full", (3, 60))
    x = np.zeros((3700, 1, 180), np.float32)
    x[0, 0, ::3] = x[delays, 0, 2 + 3 * np.arange(60)] = 1
    found = bursts.Reader(layout).read(Simulator(layout.graph()).run(x)[0][0], 0)
    assert found["unit"].tolist() == list(range(0, 120, 2))
    errors = found["delay"] / (delays * 1e-4) - 1
    assert np.abs(errors).mean() < 0.03 and np.abs(errors).max() < 0.15
