"""Each framework's neurons and ways of writing a network, on the simulator, against the framework itself."""

import itertools

import norse.torch as norse
import numpy as np
import pytest
import snntorch as snn
import torch
from norse.torch.functional.reset import reset_subtract
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

import spikewatt
from tests.helpers import Net, graded, hooked_count, on_both, on_grid, rows, spikes, total
from tests.networks import SEWResNet18

WIDTH = 20
X = spikes(3, 12, 10, rate=0.4)
EACH = torch.tensor([0.5, 0.75, 1.0, 0.25] * 5)


def check(net, run, kinds, x=X, **options):
    result = on_both(net, x, **options)
    expected = hooked_count(net, run, kinds)
    assert {name: graded(result)[name] for name in expected} == expected
    assert total(result, "spikes") > 0
    return result


def time_first(x=X):
    return torch.from_numpy(x).transpose(0, 1)


SPIKINGJELLY = [
    lambda **k: neuron.IFNode(**k),
    lambda **k: neuron.LIFNode(**k),
    lambda **k: neuron.LIFNode(tau=4.0, decay_input=False, v_threshold=0.75, **k),
    lambda **k: neuron.ParametricLIFNode(**k),
]


@pytest.mark.parametrize("mode", "sm")
@pytest.mark.parametrize("v_reset", [0.0, None, -0.25])
@pytest.mark.parametrize("make", SPIKINGJELLY)
def test_spikingjelly(make, v_reset, mode):
    net = on_grid(
        nn.Sequential(
            layer.Linear(10, WIDTH), make(v_reset=v_reset), layer.Dropout(), layer.Linear(WIDTH, 5), make()
        )
    )
    functional.set_step_mode(net, mode)
    check(net, lambda: net(time_first()) if mode == "m" else [net(x) for x in time_first()], neuron.BaseNode)


def snntorch_cases():
    for reset, late in itertools.product(("subtract", "zero", "none"), (True, False)):
        common = {"reset_mechanism": reset, "reset_delay": late}
        yield snn.Leaky, {"beta": 0.5, **common}
        yield snn.Synaptic, {"alpha": 0.5, "beta": 0.75, **common}
        yield snn.RLeaky, {"beta": 0.5, "linear_features": WIDTH, **common}
        if late:
            yield snn.RSynaptic, {"alpha": 0.5, "beta": 0.5, "linear_features": WIDTH, **common}
            yield snn.Lapicque, {"R": 2.0, "C": 1.0, "reset_mechanism": reset}
    yield snn.Leaky, {"beta": EACH + 0.25, "threshold": EACH, "learn_beta": True, "learn_threshold": True}
    yield snn.RLeaky, {"beta": 0.5, "all_to_all": False, "V": EACH - 0.5}
    yield snn.RLeaky, {"beta": 0.5, "all_to_all": False, "V": 0.5}


@pytest.mark.parametrize("hidden", [True, False])
@pytest.mark.parametrize(("kind", "settings"), list(snntorch_cases()))
def test_snntorch(kind, settings, hidden):
    def explicit(self, x):
        state, outputs = self.lif.reset_mem(), []
        state = state if isinstance(state, tuple) else (state,)
        for step in x:
            out, *rest = self.lif(self.fc(step), *state)
            state = (out, *rest)[-len(state) :]
            outputs.append(self.out(out))
        return torch.stack(outputs), state

    forward = (lambda self, x: self.out(self.lif(self.fc(x)))) if hidden else explicit
    net = on_grid(
        Net(
            forward,
            fc=nn.Linear(10, WIDTH),
            lif=kind(**settings, init_hidden=hidden),
            out=nn.Linear(WIDTH, 5),
        )
    )
    result = on_both(net, X)
    expected = hooked_count(
        net, lambda: [net(x) for x in time_first()] if hidden else net(time_first()), snn.SpikingNeuron
    )
    if "lif.recurrent" in expected and settings["reset_mechanism"] == "zero":
        expected["lif.recurrent"] //= 2  # snnTorch computes it twice in each step
    assert {name: graded(result)[name] for name in expected} == expected and expected["lif"] > 0


@pytest.mark.parametrize("reset", ["subtract", "zero", "none"])
def test_a_membrane_readout_gives_the_frameworks_classes(reset):
    def forward(self, x):
        return torch.stack([self.b(self.out(self.a(self.fc(step))[0]))[1] for step in x])

    parts = {"a": snn.Leaky(0.5, graded_spikes_factor=2.0), "b": snn.Leaky(0.75, reset_mechanism=reset)}
    net, x = (
        on_grid(Net(forward, fc=nn.Linear(10, WIDTH), out=nn.Linear(WIDTH, 5), **parts)),
        spikes(16, 6, 10),
    )
    for readout, reduce in (
        ("sum", lambda y: y.sum(0)),
        ("max", lambda y: y.amax(0)),
        ("last", lambda y: y[-1]),
    ):
        found = on_both(net, x, readout=readout).counts[0].predictions
        net.a.reset_mem(), net.b.reset_mem()
        assert found.tolist() == reduce(net(time_first(x))).argmax(1).tolist()


def test_a_recurrent_convolution():
    lif = snn.RLeaky(0.5, conv2d_channels=4, kernel_size=3, init_hidden=True)
    net, x = (
        on_grid(nn.Sequential(nn.Conv2d(2, 4, 3), lif, nn.Flatten(), nn.Linear(100, 3))),
        spikes(2, 6, 2, 7, 7),
    )
    check(net, lambda: [net(step) for step in time_first(x)], snn.SpikingNeuron, x)


RATES = {"tau_mem_inv": torch.tensor(0.5), "v_leak": torch.tensor(0.25), "v_reset": torch.tensor(-0.25)}
LIF = norse.LIFParameters(tau_syn_inv=torch.tensor(0.5), **RATES)
NORSE = {
    "LIFCell": lambda: norse.LIFCell(LIF, dt=1),
    "per neuron": lambda: norse.LIFCell(
        norse.LIFParameters(tau_syn_inv=EACH, tau_mem_inv=EACH, v_th=EACH), dt=1
    ),
    "LIFRecurrentCell": lambda: norse.LIFRecurrentCell(WIDTH, WIDTH, LIF, dt=1),
    "LIFBoxCell": lambda: norse.LIFBoxCell(norse.LIFBoxParameters(**RATES), dt=1),
    "subtracting": lambda: norse.LIFBoxCell(
        norse.LIFBoxParameters(**RATES, reset_method=reset_subtract), dt=1
    ),
    "IAFCell": lambda: norse.IAFCell(),
    "LIF": lambda: norse.LIF(LIF, dt=1),
    "LIFRecurrent": lambda: norse.LIFRecurrent(WIDTH, WIDTH, LIF, dt=1),
}


@pytest.mark.parametrize("name", NORSE)
def test_norse(name):
    whole, cell = name in ("LIF", "LIFRecurrent"), NORSE[name]()
    leaky = norse.LIParameters(torch.tensor(0.5), torch.tensor(0.5))
    readout = (
        (nn.Linear(WIDTH, 5), norse.LI(leaky, dt=1))
        if whole
        else (norse.LILinearCell(WIDTH, 5, leaky, dt=1),)
    )
    net, outputs = on_grid(norse.SequentialState(nn.Linear(10, WIDTH), cell, *readout)), []

    def run():
        state = None
        for x in [time_first()] if whole else time_first():
            out, state = net(x, state)
            outputs.append(out)

    result = check(net, run, type(cell))
    assert (
        result.counts[0].predictions.tolist()
        == (outputs[0] if whole else torch.stack(outputs)).sum(0).argmax(1).tolist()
    )
    assert ("1.recurrent_weights" in rows(result)) == ("Recurrent" in name)


def feedback(self, x):
    last, total = torch.zeros(x.shape[1], WIDTH), 0
    for t in range(len(x)):
        last = self.a(self.fc(x[t]) + self.back(last))
        total = total + self.out(last)
    return total / len(x)


def top_down(self, x):
    outputs, last = torch.zeros(len(x), x.shape[1], WIDTH), None
    for t, step in enumerate(x):
        current = self.fc(step)
        current += self.back(torch.zeros_like(current) if last is None else last)
        outputs[t] = last = self.b(self.skip(self.a(current)))
    return outputs.flatten(0, 1).unflatten(0, (len(x), -1)).max(dim=0)[0]


def two_steps_late(self, x):
    history, count = [torch.zeros(x.shape[1], WIDTH)] * 2, torch.zeros(x.shape[1], 5)
    for step in x.unbind():
        history.append(self.a(self.fc(step) - 0.5 * self.back(history[-2])))
        count += self.out(history[-1])
    return count


def branches(self, x):
    a = self.a(self.fc(x))
    b = self.b(self.skip(a)) + a
    return self.out(torch.cat([a[:, :8], b.flip(1)[:, 8:]], dim=1))


def listed(self, x):
    return [self.out(self.a(self.fc(step))) for step in x], None


def unused_head(self, x):
    a = self.a(self.fc(x))
    return self.out(a), self.skip(a)


@pytest.mark.parametrize("forward", [feedback, top_down, two_steps_late, branches, listed, unused_head])
def test_ways_of_writing_a_network(forward):
    sizes = {"fc": (10, WIDTH), "back": (WIDTH, WIDTH), "skip": (WIDTH, WIDTH), "out": (WIDTH, 5)}
    parts = {name: nn.Linear(*size) for name, size in sizes.items()}
    net = on_grid(Net(forward, a=neuron.IFNode(), b=neuron.IFNode(v_reset=None), **parts))
    stepwise = forward in (branches, unused_head)
    check(net, lambda: [net(x) for x in time_first()] if stepwise else net(time_first()), neuron.BaseNode)
    ragged = [(torch.from_numpy(X[0, :length]), torch.tensor(0)) for length in (1, 7, 12)]
    assert on_both(net, ragged).counts[0].steps.tolist() == [1, 7, 12]


def test_one_dimensional_convolutions_padding_and_upsampling():
    net = nn.Sequential(
        *(
            nn.Conv1d(2, 6, 4, padding="same", dilation=2),
            nn.BatchNorm1d(6, eps=0.75),
            neuron.IFNode(),
            nn.MaxPool1d(3, 2, 1),
        ),
        *(
            nn.Upsample(scale_factor=2),
            nn.Conv1d(6, 4, 3, padding=1, padding_mode="circular", groups=2),
            neuron.IFNode(),
        ),
        *(
            nn.ConstantPad1d(1, 0),
            nn.AvgPool1d(2),
            nn.Flatten(),
            nn.Linear(36, 20),
            neuron.IFNode(),
            layer.VotingLayer(4),
        ),
    )
    net[1].running_var.fill_(0.25)
    x = spikes(2, 8, 2, 15)
    check(on_grid(net), lambda: [net(step) for step in time_first(x)], neuron.BaseNode, x)


def test_containers_that_fold_time_into_the_batch():
    first = layer.SeqToANNContainer(nn.Conv2d(2, 4, 3), nn.AvgPool2d(2))
    last = layer.MultiStepContainer(nn.Flatten(), nn.Linear(36, 5), neuron.IFNode())
    net, x = on_grid(nn.Sequential(first, neuron.IFNode(step_mode="m"), last), 2), spikes(2, 5, 2, 8, 8)
    check(net, lambda: net(time_first(x)), neuron.BaseNode, x)


def test_a_readout_that_never_fires():
    def forward(self, x):
        self.b(self.out(self.a(self.fc(x))))
        return self.b.v

    parts = {"a": neuron.IFNode(step_mode="m"), "b": neuron.LIFNode(v_threshold=float("inf"), step_mode="m")}
    net = on_grid(Net(forward, fc=nn.Linear(10, WIDTH), out=nn.Linear(WIDTH, 5), **parts))
    assert on_both(net, X).counts[0].predictions.tolist() == net(time_first()).argmax(1).tolist()


def test_a_sew_resnet_18_runs_on_the_simulator():
    net, x = (
        on_grid(SEWResNet18(width=8, classes=10), step=1 / 64),
        np.round(np.random.default_rng(0).random((2, 3, 32, 32)) * 8) / 8,
    )
    for part in net.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.eps, part.running_var[:] = 0.75, 0.25
    result = check(net, lambda: net(torch.from_numpy(x).float()), neuron.BaseNode, x)
    assert [row["reads"] for row in rows(result).values() if row["reads"]] == ["analog"] + ["spikes"] * 20
    assert rows(result)["blocks.1.first.0"]["synops_ac"] > rows(result)["blocks.1.first.0"]["graded_ops"]


def test_float_weights_pass_the_check_and_stay_close():
    net = nn.Sequential(
        nn.Linear(100, 300),
        snn.Leaky(0.9, 0.5, init_hidden=True),
        nn.Linear(300, 10),
        snn.Leaky(0.9, 0.5, init_hidden=True),
    )
    x = spikes(2, 200, 100)
    result, expected = (
        spikewatt.profile(net, x),
        hooked_count(net, lambda: [net(s) for s in time_first(x)], snn.Leaky),
    )
    assert result.models[0]["executor"] == "events"
    assert graded(result) == pytest.approx(expected, rel=1e-3)
