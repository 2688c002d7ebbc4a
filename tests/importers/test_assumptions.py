"""What is assumed is printed, what cannot be known is asked for, and what is given is used or refused."""

import argparse
import random
import types

import numpy as np
import pytest
import snntorch as snn
import torch
from spikingjelly.activation_based import neuron
from torch import nn
from torch.utils.data import Dataset

import spikewatt
from spikewatt import UserError
from spikewatt.importers.torch.tracing import cells
from spikewatt.models.builtin import EXAMPLES
from tests.forward_hooks import compared
from tests.helpers import Net, filled, graded, half, on_both, on_grid, on_torch, rows, spikes, total

X = spikes(6, 12, 16)


def notes(result):
    return "; ".join(result.models[0]["notes"])


def step_by_step(net, x):
    return [net(step[None]) for step in x]


def test_signed_input_counts_by_its_size():
    x = np.random.default_rng(0).choice([-1, 0, 1], (2, 30, 16), p=[0.1, 0.8, 0.1])
    net = nn.Sequential(half(16, 8), neuron.IFNode())
    assert total(on_both(net, x), "synops_ac") == 8 * np.count_nonzero(x)
    assert total(on_both(net, 3 * x, input="spikes"), "synops_ac") == 3 * 8 * np.count_nonzero(x)


def test_negative_spikes_in_a_later_sample_never_cancel_unseen():
    x, net = spikes(3, 4, 1, 4), nn.Sequential(nn.AvgPool1d(2), half(2, 3))
    x[2, 0, 0, :2] = 1, -1
    with pytest.raises(UserError, match="Sample 2 has negative spikes"):
        spikewatt.profile(net, x, layout="step")
    assert total(on_torch(net, x, layout="step", executor="torch"), "synops_ac") == 3 * np.abs(x).sum()


@pytest.mark.parametrize("mode", "ms")
def test_weights_inside_a_neuron_are_counted(mode):
    net = nn.Sequential(nn.Linear(16, 30), neuron.SlidingPSN(k=3, step_mode=mode), nn.Linear(30, 5))
    result = spikewatt.profile(net, X[:1, :8])
    assert (total(result, "synops_mac"), total(result, "neuron_updates")) == ((1 + 2 + 6 * 3) * 30, 8 * 30)


def test_a_shared_surrogate_does_not_join_layers():
    class Cells(nn.Module):
        def __init__(self, step):
            super().__init__()
            self.step = step

        def forward(self, x):
            volts, fired = 0, []
            for drive in x:
                volts = 0.5 * volts + drive
                fired.append(self.step(volts - 0.2))
                volts = volts * (1 - fired[-1])
            return torch.stack(fired)

    step = Net(lambda _, x: (x >= 0).float())
    net = on_grid(nn.Sequential(nn.Linear(16, 8), Cells(step), nn.Linear(8, 8), Cells(step)))
    report = compared(net, X, lambda own, x: own(x[:, None]), (Cells,))
    assert [row["name"] for row in report["layers"]] == ["0", "1", "2", "3"]


def test_a_module_that_overrides_parameters():
    class Odd(nn.Linear):
        def parameters(self):
            return {"weight": self.weight}

        def modules(self):
            return {}

    result = spikewatt.profile(Odd(16, 4), X)
    assert (total(result, "dense_macs"), result.models[0]["parameters"]) == (6 * 12 * 64, 68)


def levels(v):
    return torch.floor((v / 0.5 + 1).clamp(0, 4))


def with_replaced_method():
    cell = snn.Leaky(0.5, 0.5, init_hidden=True)
    cell.fire = types.MethodType(lambda self, mem: levels(mem - self.threshold), cell)
    return cell


@pytest.mark.parametrize(
    "make", [lambda: snn.Leaky(0.5, 0.5, spike_grad=levels, init_hidden=True), with_replaced_method]
)
def test_a_stock_neuron_with_a_replaced_part_is_doubted(make):
    net, x = on_grid(nn.Sequential(nn.Linear(16, 8, bias=False), make(), half(8, 4))), X * 4
    x[0] = 0
    for data in (x, x[::-1].copy()):
        assert compared(net, data, step_by_step, (snn.Leaky,))["executor"] == "torch"


def test_a_surrogate_that_is_a_plain_step_stays_on_the_simulator():
    cell = snn.Leaky(0.5, spike_grad=lambda v: (v > 0).float(), init_hidden=True)
    on_both(on_grid(nn.Sequential(nn.Linear(16, 8), cell)), X)


def test_the_import_check_drives_a_silent_layer(monkeypatch):
    net = on_grid(nn.Sequential(half(16, 8), neuron.LIFNode(), half(8, 4), neuron.LIFNode()), 2)
    x, known = X.copy(), cells.known
    x[0] = 0
    right = on_both(net, x)

    def mistaken(module):
        if cell := known(module):
            cell.parameters["v_reset"] = 0.75
        return cell

    monkeypatch.setattr(cells, "known", mistaken)
    result = on_torch(net, x)
    assert "spiked differently" in result.models[0]["executor_reason"] and graded(result) == graded(right)


def test_a_reset_changes_no_weight_or_statistic():
    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.fc, self.norm, self.lif = nn.Linear(16, 8), nn.BatchNorm1d(8), neuron.LIFNode()
            self.norm.running_var.fill_(0.01)
            self.register_buffer("gain", torch.linspace(0, 2, 8))

        def forward(self, x):
            return self.lif(self.gain * self.norm(self.fc(x)))

    class Resetting(Plain):
        def reset(self):
            self.fc, self.gain = nn.Linear(16, 8), torch.ones(8)
            self.norm.reset_parameters()

    expected = graded(spikewatt.profile(Plain(), X))
    for executor in ("events", "torch"):
        assert graded(spikewatt.profile(Resetting(), X, executor=executor, threads=2)) == expected


GENERATOR = np.random.default_rng()
DRAWS = {
    "numpy": lambda: np.random.uniform(0, 2),
    "python": lambda: random.uniform(0, 2),
    "a global generator": lambda: GENERATOR.uniform(0, 2),
    "a new generator": lambda: np.random.default_rng().uniform(0, 2),
}


@pytest.mark.parametrize("source", DRAWS)
def test_randomness_in_forward_is_seeded_and_never_frozen(source):
    draw = DRAWS[source]
    net = Net(lambda self, x: self.lif(self.fc(x) * float(draw())), fc=half(16, 8), lif=neuron.LIFNode())
    states = np.random.get_state()[1].copy(), random.getstate()
    first, again, other = (on_torch(net, X, seed=seed) for seed in (0, 0, 1))
    assert graded(first) == graded(again) != graded(other)
    assert np.array_equal(states[0], np.random.get_state()[1]) and states[1] == random.getstate()


def test_randomness_that_cannot_be_seeded_is_refused():
    net = Net(lambda self, x: self.fc(x * random.SystemRandom().random()), fc=half(16, 8))
    with pytest.raises(UserError, match="does something else each time"):
        spikewatt.profile(net, X)


@pytest.mark.parametrize("source", DRAWS)
def test_randomness_in_a_loader_is_seeded(source):
    class Jittered(Dataset):
        draw = staticmethod(DRAWS[source])

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return torch.tensor(X[index] * self.draw())

    net = nn.Sequential(half(16, 8), neuron.LIFNode())
    first, again, other = (graded(spikewatt.profile(net, Jittered(), seed=seed)) for seed in (0, 0, 1))
    assert first == again != other


def two_heads(self, x):
    features = self.body(x).relu()
    return {"features": features, "logits": self.head(features), "auxiliary": self.other(features)}


def test_the_scored_output_is_named_or_asked_for():
    x = np.random.default_rng(0).standard_normal((60, 10)).astype("f")
    net = on_grid(Net(two_heads, body=nn.Linear(10, 64), head=nn.Linear(64, 3), other=nn.Linear(64, 7)))
    net.head.weight.data -= net.head.weight.mean(1, keepdim=True)
    labels = net(torch.tensor(x))["logits"].argmax(1).numpy()
    result = spikewatt.profile(net, (x, labels))
    assert result.models[0]["accuracy"] == 1 and "output logits was scored" in notes(result)
    net.other = nn.Linear(64, 3)
    with pytest.raises(UserError, match="--output logits or auxiliary"):
        spikewatt.profile(net, (x, labels))
    assert spikewatt.profile(net, (x, labels), output="logits").models[0]["accuracy"] == 1
    with pytest.raises(UserError, match="Choose features or logits or auxiliary"):
        spikewatt.profile(net, x, output="scores")


def test_a_neurons_membrane_is_no_rival_to_its_spikes():
    net = nn.Sequential(nn.Linear(16, 3), snn.Leaky(0.5, init_hidden=True, output=True))
    assert "output 0 was scored, of 0, 1" in notes(spikewatt.profile(net, (X, np.arange(6) % 3)))
    assert "output 1 was scored" in notes(spikewatt.profile(net, (X, np.arange(6) % 3), output=1))


def test_silence_and_ties_are_told():
    net = nn.Sequential(half(16, 8), neuron.IFNode(), filled(nn.Linear(8, 3), 0), neuron.IFNode())
    told = notes(spikewatt.profile(net, X))
    assert "'3' never fired" in told and "6 of 6 answers came from a tie" in told
    assert "no neuron ever fired" in notes(spikewatt.profile(net, 0 * X))
    assert "tie" not in notes(spikewatt.profile(nn.Linear(16, 3), X))


def test_a_built_in_architectures_neurons_are_stated_and_checked(tmp_path):
    weights, path, x = (
        torch.load(EXAMPLES["example-snn"])["net"],
        tmp_path / "net.pt",
        spikes(1, 3, 2, 64, 64),
    )
    torch.save({"net": weights, "args": argparse.Namespace(tau=4.0, lr=0.1)}, path)
    with pytest.raises(UserError, match=r"trained with tau=4\.0.*Give --arch-arg tau=4\.0"):
        spikewatt.profile(path, x, arch="dvsgesture-snn")
    assert "τ = 4" in notes(spikewatt.profile(path, x, arch="dvsgesture-snn", arch_args={"tau": 4}))
    for settings in ({"v_threshold": 0.5}, {"v_reset": None}, {"neuron": "PLIF"}):
        torch.save({"net": weights, "config": {"model": settings}}, path)
        with pytest.raises(UserError, match="Give your own --arch"):
            spikewatt.profile(path, x, arch="dvsgesture-snn")


@pytest.mark.parametrize(
    ("model", "options", "refusal"),
    [
        ("example-snn", {"arch_args": {"tau": 4.0}}, "Leave out --arch-arg tau"),
        ("tde-boxes", {"arch_args": {"tau": 4.0}}, "--arch-arg is for torch models"),
        (half(4, 2), {"arch_args": {"tau": 4.0}}, "--arch-arg would change nothing"),
        (half(4, 2), {"arch": "dvsgesture-snn"}, "--arch would change nothing"),
        (half(4, 2), {"density": [0.1], "steps": 10}, "--density needs the shape of the input"),
        (half(4, 2), {"dt": 0.001}, "--dt is the step of a NIR file"),
        (half(4, 2), {"fire_on_ties": True}, "--fire-on-ties is for Lava-DL"),
        ("dvsgesture-ann", {"density": [0.1], "steps": 10}, "--density has no use"),
        (
            Net(lambda self, x: self.lif(x).sum(0), lif=neuron.IFNode(step_mode="m")),
            {"data": X, "readout": "max"},
            "--readout",
        ),
    ],
)
def test_an_option_that_would_change_nothing_is_refused(model, options, refusal):
    with pytest.raises(UserError, match=refusal):
        spikewatt.profile(model, **options)


def test_arch_takes_a_ready_built_module_and_imports_from_its_repositorys_root(tmp_path):
    for name, width in (("first", 2), ("second", 3)):
        package = tmp_path / name / "networks"
        package.mkdir(parents=True)
        (package / "sizes.py").write_text(f"WIDTH = {width}\n")
        (package / "absolute.py").write_text(
            "import torch\nfrom networks.sizes import *\nnet = torch.nn.Linear(16, WIDTH)\n"
        )
        (package / "relative.py").write_text(
            "import torch\nfrom .sizes import WIDTH\nnet = torch.nn.Linear(16, WIDTH)\n"
        )
        torch.save(nn.Linear(16, width).state_dict(), tmp_path / "weights.pt")
        for file in ("absolute", "relative"):
            result = spikewatt.profile(tmp_path / "weights.pt", X, arch=f"{package / file}.py:net")
            assert sum(row["dense_macs"] for row in rows(result).values()) == 6 * 12 * 16 * width
