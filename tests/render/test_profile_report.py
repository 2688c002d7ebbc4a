import numpy as np
import pytest

import spikewatt
from spikewatt.render import profile_page
from tests.browser import sound_page


@pytest.fixture(scope="module")
def result():
    return spikewatt.profile("example", hw="all", limit=6)


def test_the_page_gives_the_answer_first_and_every_source(result, browser, tmp_path):
    result.save(tmp_path / "page.html")
    text = sound_page(browser, tmp_path / "page.html")
    parts = [
        "an estimated",
        "Energy by layer",
        "From the papers' accounting",
        "The chips compared",
        "Fit\n",
        "Activity per",
        "Accuracy against energy",
        "Assumptions",
    ]
    assert sorted(parts, key=text.index) == parts and "SIMULATED" in text
    for profile in result.profiles:
        assert all(" ".join(profile.source_of(x).split()) in text for _, x in profile.constants())


def test_the_waterfall_lands_on_each_level(result):
    level = result.models[0]["accounting_j"]
    for _, (joules,), whole in profile_page.gap_steps(result.models[0], ["loihi2"]):
        assert not whole or level == pytest.approx(joules)
        level += joules * (not whole)


def test_the_frames_and_the_activity_agree_with_the_counts(result):
    model = result.models[0]
    assert (
        result.energy.set_index(["model", "hw"]).total_j["example-snn", "loihi2"]
        == model["energy"]["loihi2"]["total_j"]
    )
    by_layer, by_sample = (
        x.groupby("model")[["synops_ac", "spikes"]].sum() for x in (result.layers, result.samples)
    )
    assert (
        by_layer.equals(by_sample)
        and (result.samples.label == result.samples.prediction)[:6].mean() == model["accuracy"]
    )
    spikes = sum(result.counts[0].per_step("23", "spikes", sample) for sample in range(6))
    assert model["activity"]["firing_rate"]["23"] == pytest.approx(spikes / 6 / 512)


@pytest.mark.parametrize("form", ["html", "latex"])
def test_with_no_data_and_with_silence(cli, tmp_path, form):
    assert "no data" in cli("profile", "dvsgesture-snn", "--arch-arg", "channels=4", "--format", form)
    np.savez(tmp_path / "x.npz", x=np.zeros((2, 1, 2, 64, 64)))
    assert "example-snn" in cli("profile", "example", "--data", tmp_path / "x.npz", "--format", form)
