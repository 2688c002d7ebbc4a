"""Published model code, unchanged, against forward hooks layer by layer."""

import sys

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import spikewatt
from spikewatt import UserError, callables
from tests.forward_hooks import compared, reading_numbers, with_statistics
from tests.helpers import spikes

RNG = np.random.default_rng(0)


@pytest.fixture
def zoo(shared, monkeypatch):
    """Loads FILE.py:name from the zoo, as --arch does."""
    folder = shared / "zoo"
    if not folder.is_dir():
        pytest.skip("the published model code is absent")
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder / "stand_ins")])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(name):
        return callables.load(f"{folder}/{name}")

    load.folder = folder
    return load


def classes_named(net, *names):
    return tuple({type(part) for part in net.modules() if type(part).__name__ in names})


def whole(net, x):
    return net(x[None].clone())


def time_first(net, x):
    return net(x[:, None])


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_tet_resnet(zoo, steps):
    net, x = zoo("tet/models/resnet_models.py:resnet19")(), RNG.standard_normal((2, 3, 8, 8)).astype("f")
    net.T = steps
    with_statistics(net, lambda own: own(torch.tensor(x)))
    report = compared(net, x, whole, classes_named(net, "LIFSpike"))
    assert report["steps"] == steps and reading_numbers(report) == ["conv1"]


def test_tet_vgg(zoo):
    net, x = zoo("tet/models/VGG_models.py:VGGSNN")(), RNG.poisson(0.3, (1, 2, 2, 48, 48)).astype("f")
    with_statistics(net, lambda own: own(torch.tensor(x)))
    report = compared(net, x, whole, classes_named(net, "LIFSpike"))
    assert "[B, T, ...]" in report["notes"][-1] and len(reading_numbers(report)) == 1


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("kind", ["LIF", "adLIF", "RLIF", "RadLIF"])
def test_sparch(zoo, monkeypatch, kind, bidirectional):
    """Its neurons start at random, so the draws are made the same for the hooks and for us."""
    net = zoo("sparch/sparch/models/snns.py:SNN")(
        (2, 12, 12), [12, 16, 5], kind, 0.1, bidirectional=bidirectional
    )
    monkeypatch.setattr(torch, "rand", lambda *shape: torch.linspace(0.1, 0.9, shape[1]).repeat(shape[0], 1))
    x = spikes(2, 12, 12)
    with_statistics(net, lambda own: own(torch.tensor(x)))
    report = compared(net, x, whole, classes_named(net, f"{kind}Layer"))
    rows = {row["name"]: row for row in report["layers"]}
    assert report["steps"] == 12 and rows["snn.2"]["neuron_updates"] == 2 * 12 * 5
    assert not any(row["synops_mac"] for name, row in rows.items() if name.endswith(".W"))
    if kind.startswith("R"):
        assert rows["snn.0.V"]["dense_macs"] == 2 * 12 * 12 * 12 * (1 + bidirectional)


class OneInput(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, counts):
        return self.net(None, counts)


@pytest.mark.parametrize("name", ["LIFFireNet", "PLIFFireNet", "ALIFFireNet", "XLIFFireNet"])
def test_event_flow(zoo, name):
    settings = {
        "num_bins": 2,
        "base_num_channels": 4,
        "kernel_size": 3,
        "encoding": "cnt",
        "mask_output": False,
    }
    settings |= {"activations": ["arctanspike"] * 2, "spiking_neuron": None}
    net, x = zoo(f"event_flow/models/model.py:{name}")(settings), RNG.poisson(2, (2, 5, 2, 8, 8)).astype("f")
    with pytest.raises(UserError, match="missing 1 required positional argument: 'event_cnt'"):
        spikewatt.profile(net, x)
    cells = tuple({type(net.head), type(net.G1)})
    report = compared(OneInput(net), x, lambda own, x: [own(step[None]) for step in x], cells)
    assert reading_numbers(report) == ["net.head.ff"]


def test_neurobench_keyword_spotting(zoo):
    arch, weights = f"{zoo.folder}/neurobench/examples/gsc/SNN.py:net", zoo.folder / "neurobench/gsc_snn.pt"
    x = RNG.choice([-1, 0, 1], (2, 40, 20), p=[0.1, 0.8, 0.1]).astype("f")
    report = spikewatt.profile(weights, x, arch=arch).models[0]
    net = zoo("neurobench/examples/gsc/SNN.py:net")
    saved = torch.load(weights, "cpu")
    net.load_state_dict({key: value for key, value in saved.items() if not key.endswith("mem")}, strict=False)
    assert (
        compared(net, x, lambda own, x: [own(step[None]) for step in x], (snn.Leaky,))["layers"]
        == report["layers"]
    )
    assert reading_numbers(report) == [] and report["executor"] == "events"


def test_neurobench_motor_snn(zoo):
    net = zoo("neurobench/examples/primate_reaching/SNN2.py:SNN2")()
    saved = torch.load(zoo.folder / "neurobench/primate_snn2.pt", "cpu")
    net.load_state_dict(saved.get("model_state_dict", saved), strict=False)
    net.reset()
    report = compared(net, spikes(2, 60, 96), time_first, (snn.Leaky,))
    assert report["steps"] == 60 and "[T, B, ...]" in report["notes"][-1]


@pytest.mark.parametrize("name", ["ANNModel2D", "ANNModel3D"])
def test_neurobench_motor_anns(zoo, name):
    net = zoo(f"neurobench/examples/primate_reaching/ANN.py:{name}")(96)
    report = compared(net, spikes(2, 70, 96, rate=0.05), time_first)
    assert report["energy"]["loihi2"]["cores"] == 3 and "batch 1" in " ".join(report["notes"])


def test_neurobench_lstm_is_refused_by_name(zoo):
    net = zoo("neurobench/examples/mackey_glass/lstm_model.py:LSTMModel")(input_dim=4, mode="single_step")
    with pytest.raises(UserError, match=r"lstm_cell in 'rnns\.0' cannot be counted"):
        spikewatt.profile(net, RNG.random((2, 9, 1)))


@pytest.mark.parametrize(
    "arch", ["spikformer/cifar10/model.py:Spikformer", "spike_driven_transformer/model/spikeformer.py:sdt"]
)
def test_code_for_an_older_spikingjelly_is_refused_for_that(zoo, tmp_path, arch):
    torch.save({"weight": torch.ones(1)}, tmp_path / "weights.pt")
    with pytest.raises(UserError, match="clock_driven"):
        spikewatt.profile(tmp_path / "weights.pt", arch=f"{zoo.folder}/{arch}")
