"""The simulator against torch, on random networks whose weights lie on a power-of-two grid."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from spikingjelly.activation_based import neuron
from torch import nn

import spikewatt
from spikewatt.data import arrays
from spikewatt.data.sparse import dense
from spikewatt.engine import machine
from spikewatt.importers.opening import ModelOptions, open_model
from tests.helpers import graded, hooked_count, on_both, on_grid, spikes
from tests.networks import recurrent_net


@st.composite
def units(draw):
    kind = draw(st.sampled_from([neuron.IFNode, neuron.LIFNode, neuron.LIFNode, nn.ReLU]))
    return kind() if kind is nn.ReLU else kind(v_reset=draw(st.sampled_from([0.0, None])), v_threshold=0.5)


@st.composite
def networks(draw):
    def pair(low, high):
        return draw(st.integers(low, high)), draw(st.integers(low, high))

    torch.manual_seed(draw(st.integers(0, 99)))
    frame = (draw(st.sampled_from([1, 2, 3, 6, 18])), *pair(3, 23))
    layers, x = [], torch.zeros(1, *frame)
    for _ in range(draw(st.integers(1, 2))):
        groups = draw(st.sampled_from([g for g in (1, 2, 3, x.shape[1]) if x.shape[1] % g == 0]))
        channels = groups * draw(st.sampled_from([1, 2, 5, 16, 17, 40] if groups < 4 else [1, 2]))
        size, dilation = pair(1, 5), pair(1, 2)
        padding = [
            max(p, (d * (k - 1) + 2 - n) // 2)
            for p, k, d, n in zip(pair(0, 3), size, dilation, x.shape[2:], strict=True)
        ]
        block = [
            nn.Conv2d(x.shape[1], channels, size, pair(1, 3), padding, dilation, groups, draw(st.booleans()))
        ]
        if draw(st.booleans()):
            block.append(nn.BatchNorm2d(channels, eps=0.75).eval())
            block[-1].running_var.fill_(0.25)
            block[-1].weight.data = torch.tensor([0.5, 1, 2, -1])[torch.randint(4, (channels,))]
        x = nn.Sequential(*block)(x)
        pools = [
            nn.MaxPool2d(2, ceil_mode=True),
            nn.MaxPool2d(3, 2, 1),
            nn.AvgPool2d(2, padding=1),
            nn.AvgPool2d(2, 1, 1),
            nn.Identity(),
        ]
        pool, unit = draw(st.sampled_from(pools)), draw(units())
        layers += [*block, *draw(st.permutations([unit, pool]))]
        x = pool(x)
    net = on_grid(
        nn.Sequential(*layers, nn.Flatten(), nn.Linear(x.numel(), draw(st.integers(1, 40))), draw(units())),
        1.5,
        1 / 8,
    )
    for weight in net.parameters():
        weight.data *= (torch.rand_like(weight) >= draw(st.sampled_from([0, 0.7]))) if weight.ndim > 1 else 1
    steps, rate = draw(st.integers(2, 5)), draw(st.sampled_from([0.02, 0.3, 1]))
    return net, spikes(2, steps, *frame, rate=rate) * draw(st.sampled_from([1, 1, -2, 0.5]))


@settings(max_examples=120)
@given(networks())
def test_spikes_and_counts_equal_torch(case):
    net, x = case
    result, outputs = on_both(net, x, layout="step"), []
    job = open_model(net, ModelOptions(layout="step")).job(arrays.in_memory(x))
    expected = hooked_count(
        net,
        lambda: outputs.extend(net(step) for step in torch.from_numpy(x).transpose(0, 1)),
        neuron.BaseNode,
    )
    assert graded(result) == expected
    assert np.array_equal(dense(job.executor.run(x[1])[0][0]), torch.stack(outputs)[:, 1].numpy())


@pytest.fixture
def small():
    layers = (
        nn.Conv2d(2, 5, 3),
        neuron.LIFNode(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(45, 4),
        neuron.IFNode(v_reset=None),
    )
    return on_grid(nn.Sequential(*layers), 2), spikes(9, 11, 2, 8, 8), np.arange(9) % 4


def test_no_figure_depends_on_threads_or_sample_order(small):
    net, x, y = small
    first = spikewatt.profile(net, (x, y), "all", threads=1).report
    assert spikewatt.profile(net, (x, y), "all", threads=3).report == first
    backward = spikewatt.profile(net, (x[::-1], y[::-1]), "all", threads=2).models[0]
    assert backward["layers"] == first["models"][0]["layers"]
    for name, energy in first["models"][0]["energy"].items():
        assert backward["energy"][name]["total_j"] == energy["total_j"]


def test_a_long_sample_runs_in_chunks_with_its_state_carried(small, monkeypatch):
    net, x, _ = small
    whole = spikewatt.profile(net, x).report
    monkeypatch.setattr(machine, "CHUNK_STEPS", 4)
    assert spikewatt.profile(net, x, executor="events").report == whole


@pytest.mark.parametrize("rows", [9, 70])
def test_rows_of_neurons_with_no_input_rest(rows):
    layers = (
        nn.Conv2d(2, 20, 3, 2, 1, bias=False),
        neuron.IFNode(),
        nn.Conv2d(20, 3, 3, bias=False),
        neuron.IFNode(v_reset=-0.5),
    )
    net, x = on_grid(nn.Sequential(*layers), 2), spikes(3, 30, 2, rows, 7, rate=0.01)
    result = on_both(net, x)
    expected = hooked_count(
        net, lambda: [net(step) for step in torch.from_numpy(x).transpose(0, 1)], neuron.BaseNode
    )
    assert graded(result) == expected and expected["3"] > 0


def test_short_samples_that_run_together_count_as_they_do_alone():
    net, x = on_grid(recurrent_net()), spikes(70, 5, 700, rate=0.2)
    together, alone = (spikewatt.profile(net, own).counts[0] for own in (x, list(x[:, None])))
    assert together.totals[:, -1].any() and np.array_equal(together.tables(0, 70), alone.tables(0, 70))
