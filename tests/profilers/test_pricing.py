"""Prices worked out by hand, on a network small enough for that."""

import math

import numpy as np
import pytest
from spikingjelly.activation_based import neuron
from torch import nn

import spikewatt
from spikewatt import UserError
from spikewatt.counts import Counts, Layer
from tests.helpers import filled, half, linear, on_grid, spikes

PJ, NS = 1e-12, 1e-9
X = np.ones((1, 4, 2))


def close(value):
    return pytest.approx(value, rel=1e-9, abs=0)


def small():
    """On X, in each of 4 steps: 2 spikes in, 6 ACs, 3 spikes, 3 ACs (of 6 with zeros), and 1 spike out."""
    return nn.Sequential(half(2, 3), neuron.IFNode(), linear([[1, 1, 1], [0, 0, 0]]), neuron.IFNode())


def energy(net, data, hw, **options):
    return next(iter(spikewatt.profile(net, data, hw, **options).models[0]["energy"].values()))


def test_loihi():
    found = energy(small(), X, "loihi1")
    parts = {
        "synapses": 36 * 23.6 * PJ,
        "neurons": (4 * 81 + 52) * 4 * PJ,
        "traffic": 20 * 1.7 * PJ,
        "memory": 0,
    }
    latency = 4 * (6 * 3.5 + 3 * 8.4 + 465) * NS  # the first layer's core is the busier
    assert found["parts_j"] == close(parts) and found["latency_s"] == close(latency)
    assert found["total_j"] == close(sum(parts.values()) + 0.104 * latency)
    assert (found["fits"], found["cores"], found["chips"]) == (True, 2, 1)
    assert found["range_j"][0] < found["total_j"] < found["range_j"][1]
    assert energy(small(), X, "loihi2")["dynamic_j"] == found["dynamic_j"]
    assert energy(small(), X, "loihi2")["grade"] == "assumed"


def test_latency_follows_the_busiest_core_of_each_step():
    net = nn.Sequential(half(1, 1), neuron.IFNode(), half(1, 50), neuron.IFNode(v_threshold=9.0))
    x = np.zeros((1, 2, 100))
    x[0, 0] = 1
    net[0] = filled(nn.Linear(100, 1, bias=False))
    assert energy(net, x, "spinnaker2")["latency_s"] == close(100 * 83.3 * NS)
    x[0, 1, :2] = 1  # now the second layer is the busier in the second step
    assert energy(net, x, "spinnaker2")["latency_s"] == close(150 * 83.3 * NS)


def test_a_crossbar_pays_for_zero_weights_and_a_tick_sets_the_time():
    odin, truenorth = energy(small(), X, "odin"), energy(small(), X, "truenorth")
    assert odin["dynamic_j"] == close(48 * 8.43 * PJ) and odin["static_w"] == close(27.3e-6 + 75 * 1.78e-6)
    assert truenorth["total_j"] == close(36 * 2.3 * PJ + 4e-3 * 64.4e-3)


def test_real_time_pays_static_power_for_the_recording(tmp_path):
    assert energy(small(), X, "loihi2", duration_ms=100)["static_j"] == close(0.0232)
    with pytest.raises(UserError, match="--duration-ms"):
        energy(small(), X, "loihi2", real_time=True)
    np.savez(tmp_path / "events.npz", t=[0, 500_000], x=[0, 0], y=[0, 0], p=[0, 1])
    assert energy(small(), tmp_path / "events.npz", "loihi2", steps=4, real_time=True)["static_j"] == close(
        0.116
    )


def test_a_gpu_gains_nothing_from_sparsity_and_shares_weights_over_a_batch():
    net = nn.Sequential(half(1000, 1000), neuron.IFNode())
    busy, silent = (energy(net, np.full((1, 2, 1000), value), "a10g") for value in (1, 0))
    seconds = 2 * 4 * (1_002_000 + 4000) / 600e9  # memory-bound
    assert busy["total_j"] == silent["total_j"] == close(300 * seconds) and busy["static_j"] == close(
        60 * seconds
    )
    batched = energy(net, np.ones((1, 2, 1000)), "a10g", batch=1000)
    assert (
        batched["total_j"] == close(300 * 2 * (1e6 / 17.5e12 + 4 * 4000 / 600e9)) and batched["batch"] == 1000
    )


def test_lemaire():
    def access(values):
        return values * 4 / 8192 * 10 * PJ

    found = energy(nn.Sequential(half(2, 3), neuron.LIFNode(v_threshold=0.25)), X, "lemaire")
    synapses = 24 * (0.2 * PJ + access(6) + 2 * access(3)) + 8 * access(1000)
    neurons = 12 * (3.2 * PJ + 2 * access(3)) + 12 * (0.1 * PJ + access(1000))
    assert found["total_j"] == close(synapses + neurons) and found["latency_s"] is found["fits"] is None


def test_an_event_count_is_one_graded_event_or_several_spikes():
    graded, binary = (energy(small(), 3 * X, hw)["parts_j"]["synapses"] for hw in ("loihi2", "loihi1"))
    assert (graded, binary) == close(((24 + 12) * 23.6 * PJ, (72 + 12) * 23.6 * PJ))
    assert "no count of events" in energy(small(), 0.5 * X, "loihi1")["reasons"][0]


def test_a_max_pool_costs_a_window_sum_and_a_neuron():
    net = nn.Sequential(
        neuron.IFNode(), nn.MaxPool2d(2), nn.Flatten(), half(1, 5), neuron.IFNode(v_threshold=9.0)
    )
    parts = energy(net, np.array([[[[[1, 1], [1, 0]]]]]), "loihi1")["parts_j"]
    assert parts["synapses"] == close((3 + 5) * 23.6 * PJ)
    assert parts["neurons"] == close(((4 + 1 + 5) * 52 + (3 + 1) * 29) * PJ)


@pytest.mark.parametrize(
    ("hw", "sizes", "reason"),
    [
        ("truenorth", (300, 4), "'1' has a fan-in of 300, past 256"),
        ("loihi1", (5000, 4), "'1' has a fan-in of 5,000, past 4,096"),
        ("loihi2", (200_000, 1), "'1' needs 200 kB of synapses"),
        ("odin", (4, 300), "'1' brings the neurons to 300, past 256"),
        ("xylo", (20, 4), "'0' brings the inputs to 20, past 16"),
        ("speck", (4, 4), "'1' has lif neurons"),
        ("stm32u575", (2000, 2000), "'0' brings the weights to 4.00 MB"),
        ("tde", (4, 4), "only tde units"),
    ],
)
def test_a_misfit_names_the_layer_and_the_limit_and_has_no_total(hw, sizes, reason):
    found = energy(nn.Sequential(half(*sizes), neuron.LIFNode()), np.ones((1, 2, sizes[0])), hw)
    assert (
        reason in found["reasons"][0]
        and found["fits"] is False
        and found["total_j"] is found["dynamic_j"] is None
    )


def test_chips_with_no_published_energy_give_a_verdict_alone():
    found = energy(
        nn.Sequential(half(16, 40), neuron.LIFNode(), half(40, 8), neuron.LIFNode()),
        np.ones((1, 2, 16)),
        "xylo",
    )
    assert (
        found["fits"]
        and found["total_j"] is None
        and "published" in found["unknown"]
        and found["static_w"] == 219e-6
    )


def test_tde_units_draw_their_power_for_the_recording():
    counts = Counts([Layer("units", "tde", 200, stateful=True)], 1)
    counts.record(0, np.ones((5, 2), np.int64), np.array([5]), np.zeros(5, int))
    assert energy(counts, None, "tde", duration_ms=2000)["total_j"] == close(200 * 914e-12 * 2)


def test_more_cores_trade_power_for_latency():
    net, x = on_grid(nn.Sequential(nn.Linear(64, 2048), neuron.IFNode())), spikes(1, 4, 64)
    few, many = (energy(net, x, "loihi1", cores=cores) for cores in (None, 256))
    assert (few["cores"], many["cores"], many["chips"]) == (2, 256, 2)
    assert many["latency_s"] < few["latency_s"] / 20 and many["static_w"] == 2 * few["static_w"]
    assert many["parts_j"]["traffic"] == close(128 * few["parts_j"]["traffic"])


def test_the_large_gesture_network_takes_several_chips_and_its_twin_no_binary_one():
    snn, twin = (
        x["energy"]
        for x in spikewatt.profile(["dvsgesture-snn", "dvsgesture-ann"], hw=["loihi1", "loihi2"]).models
    )
    neurons = 128 * sum((128 >> i) ** 2 + (64 >> i) ** 2 for i in range(5)) + 512 + 110
    assert snn["loihi2"]["fits"] and snn["loihi2"]["chips"] == math.ceil(neurons / 8192 / 128) == 4
    assert snn["loihi2"]["static_w"] == close(4 * 0.232) and snn["loihi1"]["chips"] >= neurons / 1024 / 128
    assert twin["loihi2"]["fits"] and "binary spikes" in twin["loihi1"]["reasons"][0]


def test_the_gap_adds_up_on_every_profile():
    net = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        neuron.IFNode(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 2, 3, padding=1),
        neuron.IFNode(),
    )
    model = spikewatt.profile(on_grid(net, step=1 / 4), 2 * spikes(3, 5, 2, 6, 6), "all").models[0]
    priced = [found for found in model["energy"].values() if found["total_j"]]
    assert len(priced) >= 12
    for found in priced:
        steps = list(found["gap_j"].values())
        assert math.fsum([model["accounting_j"], *steps]) == pytest.approx(found["total_j"], rel=1e-12, abs=0)
        assert math.fsum([model["accounting_j"], *steps[:4]]) == close(model["simulated_j"])
        assert found["cumulative_j"][-1] == close(found["total_j"]) and all(steps[:4])


def test_the_first_steps_of_the_gap_on_paper():
    conv, x = filled(nn.Conv2d(1, 2, 3, padding=1, bias=False)), np.zeros((1, 1, 1, 4, 4))
    x[..., 0, 0], conv.weight.data[0, 0, 1, 1] = 1, 0
    gap = energy(nn.Sequential(conv), x, "horowitz45")["gap_j"]
    assert [gap[key] / (0.9 * PJ) for key in ("padding", "uneven activity", "zero weights")] == close(
        [12.5 - 18, 8 - 12.5, -1]
    )


def test_stopping_early_equals_running_shorter_samples():
    net, x, y = on_grid(nn.Sequential(nn.Linear(6, 3), neuron.IFNode())), spikes(40, 6, 6), np.arange(40) % 3
    whole = spikewatt.profile(net, (x, y)).models[0]
    for steps in (1, 3, 6):
        short = spikewatt.profile(net, (x[:, :steps], y)).models[0]
        assert whole["accuracy_by_step"][steps - 1] == short["accuracy"]
        assert whole["energy"]["loihi2"]["cumulative_j"][steps - 1] == close(
            short["energy"]["loihi2"]["total_j"]
        )


def test_fair_baselines_and_breaking_even():
    def network(unit):
        return nn.Sequential(half(1, 1), unit, half(1, 100))

    x = np.array([[[2.0], [2.0], [0.0], [0.0]]])
    pair = spikewatt.profile([network(neuron.IFNode()), network(nn.ReLU())], x, "horowitz45").report["pair"]
    expected = {
        "dense, fp32": 404 * 4.6,
        "zero-skipping, fp32": 202 * 4.6,
        "dense, int8": 404 * 0.23,
        "zero-skipping, int8": 202 * 0.23,
    }
    assert pair["twin_j"] == close({name: value * PJ for name, value in expected.items()})
    assert pair["break_even"]["simulated"]["verdict"] == "always wins"
    x[0, 1] = 0  # the twin skips to 101 MACs; the SNN has 1 MAC, and 400 ACs if it always fired
    x = np.concatenate([x, np.zeros((1, 4, 1))], axis=1)
    even = spikewatt.profile([network(neuron.IFNode()), network(nn.ReLU())], x, "horowitz45").report["pair"][
        "break_even"
    ]
    assert even["horowitz45"]["rate"] == pytest.approx(100 * 4.6 / (800 * 0.9))
