"""A long axis and a deep network: the right counts, in memory that grows in proportion."""

import itertools
import tracemalloc

import numpy as np
import pytest
from spikingjelly.activation_based import neuron
from torch import nn

import spikewatt
from benchmarks.scale import WIDTH, write_deep
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph
from spikewatt.profilers import pricing
from tests.helpers import on_both, on_grid, rows, spikes


def test_the_taps_that_a_position_meets_are_those_that_lie_on_it():
    for size, stride, dilation, before in itertools.product((1, 2, 5), (1, 2, 3, 4, 6), (1, 2, 3, 4), (0, 3)):
        window = n.Window(size, stride, (before, 1), dilation)
        taps = window.taps(19)
        for position, (first, count) in enumerate(zip(*window.taps_met(19), strict=True)):
            met = first + window.tap_step * np.arange(count)
            assert met.tolist() == sorted(np.nonzero(taps == position)[1]), (window, position)


def test_a_long_signal_counts_as_in_torch():
    layers = nn.Conv1d(1, 2, 3, padding=1), neuron.IFNode(), nn.Flatten(), nn.Linear(32_000, 2)
    net = on_grid(nn.Sequential(*layers, neuron.IFNode()), 4)
    assert rows(on_both(net, spikes(1, 4, 1, 16_000), layout="step"))["3"]["synops_ac"] > 0


def peak_bytes(graph, x):
    tracemalloc.start()
    try:
        spikewatt.profile(graph, x, threads=1)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("long_axis", [0, 1])
def test_memory_is_linear_in_a_long_axis(long_axis):
    def peak(length):
        shape = (1, length, 1) if long_axis else (1, 1, length)
        nodes = [
            n.Input(name="x", shape=shape),
            n.Reshape(name="flat", inputs=("x",), shape=(length,)),
            n.Linear(name="fc", inputs=("flat",), weight=np.ones((2, length), "f")),
        ]
        return peak_bytes(Graph(nodes, ["fc"]), spikes(1, 2, *shape))

    peak(10)  # loads the kernels
    assert peak(16_000) < 5 * peak(4_000)


def test_a_deep_chain_is_priced_in_blocks_as_it_is_whole(tmp_path, monkeypatch):
    write_deep(tmp_path / "deep.nir", 150)
    x = spikes(2, 10, WIDTH, rate=0.1)
    result = spikewatt.profile(tmp_path / "deep.nir", x)
    assert rows(result)["if149"]["spikes"] == x.sum() == rows(result)["linear149"]["synops_ac"]
    bill = pricing.Bill(result.profiles[0], result.counts[0], pricing.ChipOptions())
    assert sum(seconds.size for _, seconds in bill._loads) < 3 * 150 * 3 * pricing._BLOCK_LOADS
    monkeypatch.setattr(pricing, "_BLOCK_LOADS", 1000)
    whole = spikewatt.profile(result).models[0]["energy"]["loihi2"]["latency_s"]
    assert result.models[0]["energy"]["loihi2"]["latency_s"] == pytest.approx(whole, rel=1e-12)
