"""Counts that can be checked on paper, on both executors. Weights are 0.5 unless a case says otherwise."""

import numpy as np
import pytest
import snntorch as snn
import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn
from torch.nn.utils import prune
from torch.utils.data import DataLoader, TensorDataset

import spikewatt
from tests.helpers import Net, filled, half, linear, on_both, on_torch, rows, total


def one(*frames):
    return np.array([frames], np.float32)


@pytest.mark.parametrize(
    ("places", "stride", "acs"), [((0, 0), 1, 8), ((1, 1), 1, 18), (..., 1, 200), (..., 2, 50)]
)
def test_borders_and_stride(places, stride, acs):
    frame = np.zeros((4, 4))
    frame[places] = 1
    result = on_both(nn.Sequential(filled(nn.Conv2d(1, 2, 3, stride, 1, bias=False))), one([frame]))
    assert total(result, "synops_ac") == acs
    assert total(result, "dense_macs") == 288 // stride**2


@pytest.mark.parametrize("masked", [False, True])
def test_pruned_weights_and_a_bias_are_no_synapses(masked):
    weights = [[1, 0, 2], [0, 0, 3]]
    fc = linear(np.ones((2, 3)) if masked else weights, bias=1)
    if masked:
        prune.custom_from_mask(fc, "weight", torch.tensor(weights) != 0)
    row = rows(on_both(nn.Sequential(fc), one([1, 1, 0])))["0"]
    assert (row["synops_ac"], row["unit_ops_all"]) == (1, 4)
    assert total(on_both(nn.Sequential(fc), one([0, 0, 0])), "synops_ac") == 0


@pytest.mark.parametrize("batch", [1, 2])
def test_one_sample_does_not_change_the_class_of_its_batch(batch):
    x = torch.tensor([[[1, 0]], [[0.5, 0.25]]])
    result = on_both(nn.Sequential(half(2, 3)), DataLoader(TensorDataset(x), batch))
    assert result.counts[0].figures("0")["synops_mac"].tolist() == [3, 6]
    assert total(result, "synops_ac") == 0


def test_summed_spikes_are_unit_events():
    def sew(self, x):
        return self.fc(self.a(x[:, :3]) + self.b(x[:, 3:]))

    net = Net(sew, a=neuron.IFNode(), b=neuron.IFNode(), fc=half(3, 2))
    row = rows(on_both(net, one([1, 1, 0, 1, 0, 0])))["fc"]
    assert (row["synops_ac"], row["synops_mac"], row["graded_ops"]) == (6, 0, 4)


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return torch.round(torch.clamp(x, min=0, max=4))


def straight_through(x):
    return ((x.round() - x).detach() + x).clamp(0, 4)


@pytest.mark.parametrize(
    "fire", [Rounding.apply, straight_through, lambda x: Rounding.apply(x) / 4, neuron.ILIFNode()]
)
def test_integer_spikes(fire):
    net = Net(lambda self, x: self.fc(self.fire(x)), fire=fire, fc=half(3, 2))
    result = on_torch(
        net, one([2.1, 0.9, 0.2]), neuron="fire" if isinstance(fire, nn.Module) else "input.spikes"
    )
    row = rows(result)["fc"]
    assert (row["synops_ac"], row["synops_mac"], row["graded_ops"], total(result, "spikes")) == (6, 0, 4, 3)


@pytest.mark.parametrize(
    ("pool", "acs", "events"),
    [
        (nn.AvgPool2d(2), 15, 5),
        (nn.MaxPool2d(2), 5, 5),
        (nn.AdaptiveAvgPool2d(1), 15, 5),
        (nn.AvgPool2d(2, divisor_override=1), 15, 5),
    ],
)
def test_pooling(pool, acs, events):
    row = rows(on_both(nn.Sequential(pool, nn.Flatten(), half(1, 5)), one([[[1, 1], [1, 0]]])))["2"]
    assert (row["synops_ac"], row["graded_ops"], row["synops_mac"]) == (acs, events, 0)


@pytest.mark.parametrize(
    ("attend", "acs"),
    [
        (lambda q, k, v: (q @ k.transpose(-1, -2)) @ v, 3 + 4),
        (lambda q, k, v: q @ (k.transpose(-1, -2) @ v), 7 + 6),
        (lambda q, k, v: torch.bmm(torch.bmm(q, k.mT) * 0.125, v), 3 + 4),
        (lambda q, k, v: torch.einsum("bnm,bmd->bnd", torch.einsum("bnd,bmd->bnm", q, k), v), 3 + 4),
    ],
)
def test_attention_has_no_weight_module(attend, acs):
    q, k, v = [[1, 1, 0], [0, 1, 0]], [[1, 1, 0], [0, 0, 1]], [[1, 0, 1], [1, 1, 1]]
    result = on_torch(Net(lambda _, x: attend(*x.unbind(-3))), one([q, k, v]), layout="step")
    assert (total(result, "synops_ac"), total(result, "synops_mac")) == (acs, 0)


def time_first(self, x):
    return torch.stack([self.lif(self.fc(step)) for step in x])


def batch_first(self, x):
    return torch.stack([self.lif(self.fc(x[:, t])) for t in range(x.shape[1])], dim=1)


def folded(self, x):
    return self.lif(self.fc(x).reshape(-1, 4, 5).transpose(0, 1))


@pytest.mark.parametrize("copies", [1, 2])  # with 2, T = B
@pytest.mark.parametrize(
    ("forward", "mode", "words"),
    [
        (time_first, "s", "[T, B, ...]"),
        (batch_first, "s", "[B, T, ...]"),
        (lambda self, x: self.lif(self.fc(x)), "s", "one step at a time"),
        (lambda self, x: self.lif(self.fc(x)), "m", "[T, B, ...]"),
        (lambda self, x: self.lif(self.fc(x).transpose(0, 1)), "m", "[B, T, ...]"),
        (folded, "m", ""),
    ],
)
def test_time_is_never_taken_for_batch(forward, mode, words, copies):
    x = np.zeros((2, 4, 3), np.float32)
    x[0, :, 0] = x[1, :2, 1] = 1
    result = on_both(
        Net(forward, fc=half(3, 5), lif=neuron.IFNode(step_mode=mode)), np.tile(x, (copies, 1, 1))
    )
    assert result.counts[0].figures("fc")["synops_ac"].tolist() == [20, 10] * copies
    assert result.counts[0].per_step("lif", "spikes", 0).tolist() == [0, 5, 0, 5]
    assert words in result.models[0]["notes"][-1]


def test_no_state_is_left_over_and_none_is_touched():
    net, other = nn.Sequential(half(1, 1), neuron.IFNode()), snn.Leaky(0.5, init_hidden=True)
    net(torch.ones(1, 1))
    other(torch.full((1, 1), 0.25))
    counts = on_both(net, DataLoader(TensorDataset(torch.ones(3, 3, 1)), 2)).counts[0]
    assert [counts.per_step("1", "spikes", sample).tolist() for sample in range(3)] == [[0, 1, 0]] * 3

    def resetting(self, x):
        from snntorch import utils

        utils.reset(self.net)
        return torch.stack([self.net(step) for step in x])

    on_both(
        Net(resetting, net=nn.Sequential(half(1, 1), snn.Leaky(0.5, init_hidden=True))), np.ones((1, 3, 1))
    )
    assert net[1].v.item() == 0.5 and net.training and other.mem.item() == 0.25


def test_the_analog_first_layer_is_billed_every_step():
    net = nn.Sequential(half(2, 3), neuron.IFNode(), half(3, 2))
    result = on_both(net, np.array([[0.5, 0.5]]), encode="direct", steps=4)
    assert [total(result, key) for key in ("synops_mac", "spikes", "synops_ac", "neuron_updates")] == [
        24,
        6,
        12,
        12,
    ]
    assert result.models[0]["simulated_j"] == pytest.approx(121.2e-12, rel=1e-12, abs=0)
    assert result.models[0]["steps"] == 4 and "billed for 4 steps" in " ".join(str(result).split())


def once(self, x):
    current = self.fc(x)
    return sum(self.out(self.lif(current)) for _ in range(4))


def each_step(self, x):
    return torch.stack([self.out(self.lif(self.fc(x))) for _ in range(4)]).mean(0)


def repeated(self, x):
    functional.set_step_mode(self, "s")
    return self.out(functional.multi_step_forward(self.fc(x.unsqueeze(0).repeat(4, 1, 1)), self.lif)).sum(0)


@pytest.mark.parametrize("options", [{}, {"encode": "direct", "steps": 4}])
@pytest.mark.parametrize(("forward", "macs"), [(once, 6), (each_step, 24), (repeated, 24)])
def test_a_layer_is_billed_as_often_as_the_model_runs_it(forward, macs, options):
    net = Net(forward, fc=half(2, 3), lif=neuron.IFNode(), out=half(3, 2))
    result = on_both(net, np.array([[0.5, 0.5]]), **options)
    assert (total(result, "synops_mac"), total(result, "synops_ac"), result.models[0]["steps"]) == (
        macs,
        12,
        4,
    )


def test_a_head_after_the_time_loop_is_billed_once():
    net = Net(
        lambda self, x: self.head(self.lif(x).mean(0)),
        lif=neuron.IFNode(step_mode="m"),
        head=layer.Linear(3, 2),
    )
    row = rows(on_both(net, np.ones((1, 4, 3))))["head"]
    assert (row["dense_macs"], row["synops_ac"], row["graded_ops"]) == (6, 24, 6)


def test_a_stateless_baseline_on_a_still_image_gets_one_step():
    net = nn.Sequential(half(2, 3), nn.ReLU(), half(3, 2))
    for options in ({"encode": "direct", "steps": 4}, {}):
        result = on_both(net, np.array([[0.5, 0.5]]), **options)
        assert (total(result, "synops_mac"), result.models[0]["steps"]) == (12, 1)


def test_values_never_make_an_inner_layer_spike():
    result = on_both(nn.Sequential(linear([[1.0]]), nn.ReLU(), half(1, 2)), np.ones((1, 3, 1)))
    assert (rows(result)["2"]["synops_mac"], rows(result)["2"]["analog_from"]) == (6, "1")


def test_a_module_used_twice_has_one_row():
    net = Net(
        lambda self, x: self.b(self.fc(self.a(self.fc(x)))),
        fc=half(2, 2),
        a=neuron.IFNode(),
        b=neuron.IFNode(),
    )
    assert rows(on_both(net, np.ones((1, 3, 2))))["fc"]["synops_ac"] == 2 * 3 * 4


def test_fractions_cannot_be_spikes():
    with pytest.raises(spikewatt.UserError, match="no whole numbers"):
        spikewatt.profile(nn.Sequential(half(2, 3)), one([0.5, 1]), input="spikes")
