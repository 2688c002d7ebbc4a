"""The neuron kernels' special paths, against plain arithmetic."""

import numpy as np
import pytest
import torch

from spikewatt.data.sparse import Sparse, dense
from spikewatt.engine import alike, machine
from spikewatt.engine.simulator import Simulator
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph


def test_the_integer_neuron_over_its_whole_range():
    rng, size, top = np.random.default_rng(0), 300, 2**23
    keeps, bias = rng.integers(0, 4097, (2, size)), rng.integers(-(2**18), 2**18, size)
    keeps[:, :10], threshold = 4096, rng.integers(0, top, size)
    x = rng.integers(-(2**17), 2**17, (200, size)) >> rng.integers(0, 17, size)
    own = {"current_keep": keeps[0], "voltage_keep": keeps[1], "threshold": threshold, "bias": bias}
    cell = n.LoihiNeuron(name="cell", inputs=("x",), emits="membrane", **own)
    (found,), _ = Simulator(Graph([n.Input(name="x", shape=(size,)), cell], ["cell"])).run(x)
    u, v, wanted, wraps = 0, 0, [], 0
    for given in x:
        u = np.sign(u) * (np.abs(u) * keeps[0] >> 12) + 64 * given
        wraps, u = wraps + (np.abs(u) > top).sum(), (u + top - 1) % (2 * top) - top + 1
        v = (np.sign(v) * (np.abs(v) * keeps[1] >> 12) + u + bias).clip(1 - top, top - 1)
        wanted.append(v := v * (v <= threshold))
    assert wraps and np.min(wanted) == 1 - top and np.array_equal(dense(found), wanted)


@pytest.mark.parametrize("chunk", [7, 512])
@pytest.mark.parametrize(("channels", "size", "stride"), [(16, 3, 1), (24, 5, 2), (80, 1, 1), (3, 4, 3)])
def test_resting_neurons_between_quiet_and_busy_steps(monkeypatch, chunk, channels, size, stride):
    monkeypatch.setattr(machine, "CHUNK_STEPS", chunk)
    rng = np.random.default_rng(0)
    x = (rng.random((40, 3, 13, 70)) < rng.choice([0, 0.002, 0.05, 0.9], (40, 1, 1, 1))).astype(np.float32)
    weight = (rng.integers(-3, 6, (channels, 3, size, size)) / 8).astype(np.float32)
    currents = torch.conv2d(torch.tensor(x), torch.tensor(weight), None, stride, 1).numpy()
    threshold, v, wanted = rng.integers(4, 12, currents.shape[1:]) / 8, 0, []
    for current in currents:
        wanted.append((v := v + current) > threshold)
        v = v * ~wanted[-1]
    nodes = [
        n.Input(name="x", shape=x.shape[1:], spikes=True),
        n.Conv(name="w", inputs=("x",), weight=weight, windows=(n.Window(size, stride, (1, 1)),) * 2),
        n.Neuron(name="cell", inputs=("w",), decay=1.0, threshold=threshold, fire="gt"),
    ]
    simulator = Simulator(Graph(nodes, ["cell"]))
    for _ in range(2):
        assert np.array_equal(dense(simulator.run(x)[0][0]), wanted)


def test_many_spikes_are_compared_in_parts(monkeypatch):
    monkeypatch.setattr(alike, "_AT_ONCE", 50)
    ours, theirs = np.random.default_rng(0).integers(0, 2, (2, 37, 20)).astype(np.float32)
    assert np.array_equal(
        alike.differences(Sparse.of(ours), Sparse.of(theirs)), np.flatnonzero(ours != theirs)
    )
