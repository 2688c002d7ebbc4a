"""Neurons, plumbing and loops that the generator lacks, each against the model's own signal."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import spikewatt
from spikewatt import UserError
from tests.helpers import Net, filled, on_both, on_grid, rows, spikes, total

X = spikes(5, 7, 6, rate=0.5)


def stepwise(step):
    """A neuron from one of its steps, which takes a dictionary of state and a drive, and gives its signal."""

    def neuron(drives):
        state = dict.fromkeys("vabc", 0.0)
        return torch.stack([step(state, drive) for drive in drives.unbind(1)], 1)

    return neuron


def charged(state, drive):
    state["v"] = 0.5 * state["v"] + drive
    return state["v"]


def subtracting(fire):
    def step(state, drive):
        fired = fire(charged(state, drive))
        state["v"] = state["v"] - 0.75 * fired
        return fired

    return stepwise(step)


@stepwise
def silent_after_a_spike(state, drive):
    state["a"] = (charged(state, drive) > 0.7).float() * (1 - state["a"])
    return state["a"]


@stepwise
def refractory_mask_on_the_output(state, drive):
    fired = ((charged(state, drive) > 0.7) & (state["a"] + torch.zeros_like(drive) <= 0)).float()
    state["a"] = torch.where(fired > 0, 2.0, state["a"] - 1.0)
    return fired


@stepwise
def counted_and_differenced(state, drive):
    state["v"] = state["v"] + drive.relu()
    before, state["a"] = state["a"], torch.floor(state["v"])
    return state["a"] - before


@stepwise
def reset_by_a_second_comparison(state, drive):
    fired = (charged(state, drive) > 0.7).float()
    state["v"] = state["v"] * (state["v"] <= 0.7)
    return fired


@stepwise
def reset_at_the_next_step(state, drive):
    v = state["v"] + torch.zeros_like(drive)
    state["v"] = 0.5 * v + drive - (v > 0.7).float()
    return (state["v"] > 0.7).float()


@stepwise
def reset_by_index(state, drive):
    v = charged(state, drive)
    fired = (v > 0.7).float()
    v[v > 0.7] -= 0.75
    return fired


@stepwise
def reset_through_data(state, drive):
    fired = charged(state, drive) > 0.7
    state["v"].data.masked_fill_(fired, 0)
    return fired.float()


@stepwise
def with_a_floor_mask(state, drive):
    v = charged(state, drive)
    v = torch.where(v < -0.25, -0.25, v)
    fired = (v > 0.7).float()
    state["v"] = v * (1 - fired)
    return fired


@stepwise
def with_a_quantised_membrane(state, drive):
    v = torch.round((0.75 * state["v"] + drive) * 64) / 64
    fired = (v > 0.7).float()
    state["v"] = v * (1 - fired)
    return fired


@stepwise
def with_a_shift_for_a_leak(state, drive):
    v = state["v"] + (drive * 16).round()
    v = v - torch.floor(v / 4)
    fired = (v >= 11).float()
    state["v"] = v - 11 * fired
    return fired


@stepwise
def izhikevich(state, drive):
    v = state["v"] + 0.25 * (state["v"] * (state["v"] - 0.5) - state["a"]) + drive
    fired = (v > 0.7).float()
    state["v"], state["a"] = (
        torch.lerp(v, torch.zeros_like(v), fired),
        0.75 * state["a"] + 0.1 * v + 0.2 * fired,
    )
    return fired


@stepwise
def with_lateral_inhibition(state, drive):
    v = charged(state, drive)
    fired = (v - v.mean(-1, keepdim=True) > 0.3).float()
    state["v"] = v * (1 - fired)
    return fired


@stepwise
def winner_takes_all(state, drive):
    fired = F.one_hot(charged(state, drive).argmax(-1), drive.shape[-1]).float()
    state["v"] = state["v"] * (1 - fired)
    return fired


@stepwise
def with_two_compartments(state, drive):
    state["a"] = 0.5 * state["a"] + drive - 0.25 * state["v"]
    state["v"] = 0.5 * state["v"] + torch.sigmoid(state["a"]) * state["a"]
    fired = (state["v"] > 0.4).float()
    state["a"], state["v"] = state["a"] - 0.5 * fired, state["v"] - 0.4 * fired
    return fired


def thresholded_afterwards(drives):
    return (stepwise(charged)(drives) > 0.7).float()


def rectified_after_stacking(drives):
    return stepwise(lambda state, drive: torch.sign(charged(state, drive) - 0.7))(drives).relu()


def by_a_running_sum(drives):
    return (drives.cumsum(1) > 1.7).float()


def by_a_matrix_over_time(drives):
    steps = torch.arange(drives.shape[1])
    kernel = (0.5 ** (steps[:, None] - steps).clamp(min=0)).tril()
    return (torch.einsum("ts,bsn->btn", kernel, drives) > 0.7).float()


def written_with_out(drives):
    fired, v = torch.empty_like(drives), torch.zeros_like(drives[:, 0])
    for step in range(drives.shape[1]):
        v.mul_(0.5).add_(drives[:, step])
        torch.gt(v, 0.7, out=fired[:, step])
        v.addcmul_(v, fired[:, step], value=-1)
    return fired


def with_its_history_in_a_buffer(drives):
    v = torch.zeros(len(drives), drives.shape[1] + 1, drives.shape[2])
    fired = torch.zeros_like(v)
    for step in range(drives.shape[1]):
        v[:, step + 1] = 0.5 * v[:, step] * (1 - fired[:, step]) + drives[:, step]
        fired[:, step + 1] = v[:, step + 1] > 0.7
    return fired[:, 1:]


def with_state_in_views(drives):
    state, fired = torch.zeros(2, len(drives), drives.shape[2]), []
    current, v = state
    for drive in drives.unbind(1):
        state *= 0.5
        current += drive
        v += current
        fired.append((v > 0.7).float())
        v -= fired[-1]
    return torch.stack(fired, 1)


def backwards_in_time(drives):
    return subtracting(lambda v: (v > 0.7).float())(drives.flip(1)).flip(1)


NEURONS = {
    **{
        neuron.__closure__[0].cell_contents.__name__ if neuron.__closure__ else neuron.__name__: neuron
        for neuron in (
            silent_after_a_spike,
            refractory_mask_on_the_output,
            counted_and_differenced,
            reset_by_a_second_comparison,
            reset_at_the_next_step,
            reset_by_index,
            reset_through_data,
            with_a_floor_mask,
            with_a_quantised_membrane,
            with_a_shift_for_a_leak,
            izhikevich,
            with_lateral_inhibition,
            winner_takes_all,
            with_two_compartments,
            thresholded_afterwards,
            rectified_after_stacking,
            by_a_running_sum,
            by_a_matrix_over_time,
            written_with_out,
            with_its_history_in_a_buffer,
            with_state_in_views,
            backwards_in_time,
        )
    },
    "signbit": subtracting(lambda v: torch.signbit(0.7 - v).float()),
    "threshold then bool": subtracting(lambda v: F.threshold(v, 0.7, 0.0).to(torch.bool).to(v)),
    "logical not": subtracting(lambda v: torch.logical_not(v <= 0.7).int().float()),
    "in place": subtracting(lambda v: v.clone().gt_(0.7)),
    "bucketize": subtracting(lambda v: torch.bucketize(v, torch.tensor([0.7, 1.4, 2.1])).float()),
    "two thresholds": subtracting(lambda v: (v > 0.7).float() + (v > 1.4).float()),
    "without its remainder": subtracting(lambda v: v.relu() - v.relu() % 1),
    "without its fraction": subtracting(lambda v: v.relu() - v.relu().frac()),
    "divided by its size": subtracting(lambda v: ((v - 0.7) / (v - 0.7).abs()).relu()),
    "copysign": subtracting(lambda v: torch.copysign(torch.ones_like(v), v - 0.7).relu()),
    "plus and minus one": subtracting(lambda v: torch.sign(v - 0.7)),
    "soft computed twice": subtracting(lambda v: ((v > 0.7).float() - v * 0.3).detach() + v * 0.3),
    "soft minus soft": subtracting(lambda v: (v > 0.7).float() + v.tanh() - v.tanh().detach()),
    "rounded straight through": subtracting(lambda v: ((v.round() - v).detach() + v).clamp(0, 3)),
    "minimum": subtracting(lambda v: torch.minimum(v.relu().floor(), torch.tensor(2.0))),
}


class Wrapped(nn.Module):
    def __init__(self, neuron):
        super().__init__()
        self.neuron = neuron

    def forward(self, drives):
        return self.neuron(drives)


def network(neuron, own_module=True):
    torch.manual_seed(0)
    first, last = on_grid(nn.Linear(6, 9)), filled(nn.Linear(9, 3))
    if own_module:
        return Net(
            lambda self, x: self.last(self.cells(self.first(x))),
            first=first,
            cells=Wrapped(neuron),
            last=last,
        )
    return Net(lambda self, x: self.last(neuron(self.first(x))), first=first, last=last)


@pytest.mark.parametrize("own_module", [True, False])
@pytest.mark.parametrize("name", NEURONS)
def test_a_neuron_is_counted_however_it_is_written(name, own_module):
    net = network(NEURONS[name], own_module)
    with torch.no_grad():
        fired = int(NEURONS[name](net.first(torch.tensor(X))).abs().round().sum())
    result = spikewatt.profile(net, X)
    neurons = rows(result)["cells" if own_module and "matrix" not in name else list(rows(result))[-2]]
    assert (neurons["spikes"], total(result, "neuron_updates")) == (fired, 5 * 7 * 9) and fired > 0
    assert (rows(result)["last"]["synops_ac"], rows(result)["last"]["synops_mac"]) == (3 * fired, 0)
    assert result.models[0]["steps"] == 7 and "[B, T, ...]" in result.models[0]["notes"][-1]


@stepwise
def graded_spikes(state, drive):
    message = charged(state, drive) * (state["v"] > 0.7)
    state["v"] = state["v"] - message
    return message


@stepwise
def sigma_delta(state, drive):
    change = drive.relu() - state["a"]
    message = torch.where(change.abs() >= 0.3, change, 0 * change)
    state["a"] = state["a"] + message
    return message


@stepwise
def sigma_delta_with_a_residue(state, drive):
    change = drive - state["a"] + state["b"]
    message = torch.where(change.abs() < 0.3, 0.0, change)
    state["a"], state["b"] = drive, change - message
    return message


@pytest.mark.parametrize("neuron", [graded_spikes, sigma_delta, sigma_delta_with_a_residue])
def test_a_graded_message_is_one_event_and_a_mac_for_each_weight(neuron):
    net = network(neuron)
    messages = int(neuron(net.first(torch.tensor(X))).count_nonzero())
    result = spikewatt.profile(net, X)
    assert (rows(result)["cells"]["spikes"], rows(result)["cells"]["neuron_updates"]) == (messages, 5 * 7 * 9)
    assert (rows(result)["last"]["synops_ac"], rows(result)["last"]["synops_mac"]) == (0, 3 * messages)


@pytest.mark.parametrize(
    "activation",
    [
        lambda x: x * (x > 0),
        lambda x: torch.where(x > 0, x, 0.1 * x),
        lambda x: x.masked_fill(x < 0, 0),
        lambda x: x.sign() * x.abs().sqrt(),
        lambda x: (x / 0.01).round().clamp(0, 255) * 0.01,
        lambda x: (x * 8).round() / 8,
        lambda x: x + ((x.clamp(0, 6) * 4).floor() / 4 - x).detach(),
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.25, 0, 0, 7),
        lambda x: x * (torch.rand_like(x) < 0.5),
        lambda x: x * 0.5 * (1 + torch.tanh(0.8 * (x + 0.04 * x**3))),
    ],
)
def test_gates_and_wide_quantisers_give_numbers(activation):
    result = spikewatt.profile(network(activation), X)
    assert list(rows(result)) == ["first", "last"] and rows(result)["last"]["reads"] == "analog"


def test_a_step_of_weights_is_a_constant():
    def forward(self, x):
        return F.linear(F.linear(x, self.a.weight.sign()).relu(), (self.b.weight > 0).float())

    result = spikewatt.profile(Net(forward, a=nn.Linear(6, 9), b=nn.Linear(9, 3)), X)
    assert [(name, row["reads"]) for name, row in rows(result).items()] == [("a", "spikes"), ("b", "analog")]


def four_bits(x):
    return (x * 2).round().clamp(0, 15) / 2


def test_a_narrow_quantiser_is_asked_about_unless_the_model_has_state():
    net = network(four_bits)
    levels = int((four_bits(net.first(torch.tensor(X))) * 2).sum())
    with pytest.raises(UserError, match="--neuron cells or --analog cells"):
        spikewatt.profile(net, X)
    assert rows(spikewatt.profile(net, X, analog="cells"))["last"]["reads"] == "analog"
    assert rows(spikewatt.profile(net, X, analog=Wrapped))["last"]["reads"] == "analog"
    assert rows(spikewatt.profile(net, X, neuron="Wrapped"))["last"]["synops_ac"] == 3 * levels
    inline = network(four_bits, own_module=False)
    assert rows(spikewatt.profile(inline, X, neuron="first.spikes"))["last"]["synops_ac"] == 3 * levels
    assert list(rows(spikewatt.profile(inline, X, analog="first.spikes"))) == ["first", "last"]
    with_state = nn.Sequential(net, Wrapped(NEURONS["signbit"]))
    assert rows(spikewatt.profile(with_state, X))["0.last"]["synops_ac"] == 3 * levels


def test_a_wide_quantiser_can_be_named_a_neuron():
    net = network(lambda x: (x * 8).round().clamp(0, 255) / 8)
    levels = int((net.first(torch.tensor(X)) * 8).round().clamp(0, 255).sum())
    assert rows(spikewatt.profile(net, X, neuron="cells"))["last"]["synops_ac"] == 3 * levels


@pytest.mark.parametrize("option", ["neuron", "analog"])
def test_an_overrule_that_names_nothing_is_refused(option):
    with pytest.raises(UserError, match=f"--{option} Cels: .* Check the name"):
        spikewatt.profile(network(four_bits), X, **{option: "Cels"})


POOLS = {
    "scaled average": lambda s: F.avg_pool2d(s, 2) * 4,
    "lp": lambda s: F.lp_pool2d(s, 1, 2),
    "reshaped": lambda s: s.reshape(-1, 1, 2, 2, 2, 2).sum((3, 5)),
    "unfolded": lambda s: s.unfold(2, 2, 2).unfold(3, 2, 2).sum((-1, -2)),
    "im2col": lambda s: F.unfold(s, 2, stride=2).mean(1),
    "slices": lambda s: s[..., ::2, ::2] + s[..., 1::2, ::2] + s[..., ::2, 1::2] + s[..., 1::2, 1::2],
    "einsum": lambda s: torch.einsum("nhawb->nhw", s.reshape(-1, 2, 2, 2, 2)),
    "area": lambda s: F.interpolate(s, scale_factor=0.5, mode="area"),
}


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("name", POOLS)
def test_sum_pooling_in_any_spelling_keeps_spikes_spikes(name, signed):
    x = spikes(2, 3, 1, 4, 4, rate=0.6) * np.where(spikes(2, 3, 1, 4, 4, seed=1) * signed, -1, 1)
    net = Net(lambda self, s: self.fc(POOLS[name](s).reshape(len(s), 4)), fc=filled(nn.Linear(4, 3)))
    result = (spikewatt.profile if signed or name == "im2col" else on_both)(net, x, layout="step")
    assert (total(result, "synops_ac"), total(result, "synops_mac")) == (3 * np.abs(x).sum(), 0)


def test_a_constant_mask_stops_spikes_on_both_executors():
    net = Net(lambda self, s: self.fc(s * torch.tensor([1.0, 0, 2, 0, 1, 1])), fc=filled(nn.Linear(6, 3)))
    assert total(on_both(net, X), "synops_ac") == 3 * X[..., [0, 2, 4, 5]].sum()


@pytest.mark.parametrize("own_module", [True, False])
@pytest.mark.parametrize("join", [torch.add, torch.mul, lambda a, b: (1 - a) * b, torch.maximum])
def test_two_populations_on_one_drive_stay_two(join, own_module):
    neurons = subtracting(lambda v: (v > 0.7).float()), subtracting(lambda v: (v > 0.2).float())
    first, second = map(Wrapped, neurons) if own_module else neurons
    net = network(None)
    net.a, net.b = first, second
    net.function = lambda self, x: self.last(join(self.a(drive := self.first(x)), self.b(drive)))
    a, b = (neuron(net.first(torch.tensor(X))) for neuron in neurons)
    result = spikewatt.profile(net, X)
    assert (total(result, "spikes"), total(result, "neuron_updates")) == (a.sum() + b.sum(), 2 * 5 * 7 * 9)
    assert rows(result)["last"]["synops_ac"] == 3 * join(a, b).sum() and result.models[0]["steps"] == 7


@pytest.mark.parametrize("own_module", [True, False])
def test_a_neuron_that_spikes_drive_directly(own_module):
    neurons = subtracting(lambda v: (v > 0.2).float()), subtracting(lambda v: (v > 1.2).float())
    net = network(None)
    net.a, net.b = map(Wrapped, neurons) if own_module else neurons
    net.function = lambda self, x: self.last(self.b(self.a(self.first(x))))
    a = neurons[0](net.first(torch.tensor(X)))
    result = spikewatt.profile(net, X)
    assert total(result, "spikes") == a.sum() + neurons[1](a).sum()
    assert (total(result, "neuron_updates"), result.models[0]["steps"]) == (2 * 5 * 7 * 9, 7)
