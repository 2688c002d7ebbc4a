"""Exports of whole networks, against their frameworks."""

import copy
import tracemalloc

import nir
import norse.torch as norse
import numpy as np
import pytest
import snntorch as snn
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from spikingjelly.activation_based import layer, neuron
from torch import nn

import spikewatt
from spikewatt.data import sources
from spikewatt.data.samples import DataOptions
from spikewatt.data.sparse import dense
from tests.deploy.runtimes import in_lava, in_onnx, needs_lava, streamed
from tests.engine.test_random_networks import networks
from tests.helpers import Net, graded, on_grid, rows, spikes, total
from tests.importers import test_frameworks as known

UNITS = [
    *(lambda make=make, v=v: make(v_reset=v) for make in known.SPIKINGJELLY for v in (0.0, None, -0.25)),
    *(lambda kind=kind, own=own: kind(**own, init_hidden=True) for kind, own in known.snntorch_cases()),
    *(make for name, make in known.NORSE.items() if name not in ("LIF", "LIFRecurrent")),
]


@torch.no_grad()
def stepped(net, x):
    net, state, outputs = copy.deepcopy(net).eval(), None, []
    for step in torch.from_numpy(np.float32(x)).transpose(0, 1):
        out, state = net(step, state) if isinstance(net, norse.SequentialState) else (net(step), None)
        outputs.append(out)
    return torch.stack(outputs).numpy()


def around(unit):
    kind = norse.SequentialState if type(unit).__module__.startswith("norse") else nn.Sequential
    return on_grid(kind(nn.Linear(10, known.WIDTH), unit, nn.Linear(known.WIDTH, 4)))


def differing(result):
    assert result.report["checked"]
    return sum(row["differing"] for row in result.report["layers"])


@settings(max_examples=80)
@given(st.sampled_from(UNITS), st.integers(0, 9), st.booleans())
def test_every_frameworks_neurons_in_onnx(tmp_path_factory, make, seed, streaming):
    torch.manual_seed(seed)
    net, path, x = (
        around(make()),
        tmp_path_factory.mktemp("onnx") / "a.onnx",
        spikes(5, 9, 10, rate=0.4, seed=seed),
    )
    assert differing(spikewatt.export(net, path, data=known.X, streaming=streaming)) == 0
    assert np.array_equal(
        (streamed if streaming else in_onnx)(path, x), stepped(net, x)
    )  # another T and batch
    assert rows(spikewatt.profile(path, x)) == rows(spikewatt.profile(net, x))


@settings(max_examples=30)
@given(networks())
def test_random_convolutional_networks_in_onnx(tmp_path_factory, case):
    (net, x), path = case, tmp_path_factory.mktemp("onnx") / "a.onnx"
    assert differing(spikewatt.export(net, path, data=x, layout="step")) == 0
    assert np.array_equal(in_onnx(path, x), stepped(net, x))
    assert graded(spikewatt.profile(path, x)) == graded(spikewatt.profile(net, x, layout="step"))


def written(forward, **units):
    sizes = {"fc": (10, 20), "back": (20, 20), "skip": (20, 20), "out": (20, 5)}
    parts = {name: nn.Linear(*size) for name, size in sizes.items()}
    return on_grid(Net(forward, **{"a": neuron.IFNode(), "b": neuron.IFNode(v_reset=None)} | units, **parts))


@pytest.mark.parametrize("forward", [known.feedback, known.top_down, known.two_steps_late])
def test_a_reduction_over_time_in_onnx(tmp_path, forward):
    net, x = written(forward), spikes(2, 8, 10)
    spikewatt.export(net, tmp_path / "a.onnx", data=known.X)
    assert rows(spikewatt.profile(tmp_path / "a.onnx", x)) == rows(spikewatt.profile(net, x))
    assert np.array_equal(in_onnx(tmp_path / "a.onnx", x), net(known.time_first(x)).detach().numpy())


@pytest.mark.parametrize("make", UNITS)
def test_each_neuron_is_exact_in_nir_or_refused_by_name(tmp_path, make):
    try:
        assert differing(spikewatt.export(around(make()), tmp_path / "a.nir", "nir", known.X)) == 0
    except spikewatt.UserError as error:
        assert str(error).startswith("NIR cannot express layer '1':") and not isinstance(
            make(), neuron.BaseNode
        )


def pooled():
    first = (
        nn.Conv2d(2, 3, (3, 2), (1, 2), (1, 0)),
        nn.BatchNorm2d(3, eps=0.75),
        neuron.LIFNode(v_reset=-0.25),
        nn.MaxPool2d(2),
    )
    first[1].running_var[:] = 0.25
    rest = nn.Conv2d(3, 6, 1, groups=3), neuron.IFNode(), nn.AvgPool2d(2), nn.Conv2d(6, 4, 1), neuron.IFNode()
    return on_grid(
        nn.Sequential(*first, *rest, nn.Flatten(), nn.Linear(8, 8), neuron.IFNode(), layer.VotingLayer(2)), 2
    )


def skipping(self, x):
    a = self.a(self.fc(x))
    return self.out(self.b(self.back(self.c(self.skip(a)) + a)))


LAVA = {
    "pooling and bias": (pooled, (2, 8, 9), True),
    "a skip and a soft reset": (lambda: written(skipping, c=neuron.LIFNode()), (10,), True),
    "recurrence": (lambda: around(snn.RLeaky(0.5, linear_features=20, init_hidden=True)), (10,), True),
    "a synaptic current": (lambda: around(known.NORSE["LIFRecurrentCell"]()), (10,), True),
    "an integrator": (
        lambda: on_grid(
            norse.SequentialState(
                nn.Linear(10, 3), norse.LICell(norse.LIParameters(*[torch.tensor(0.5)] * 2), dt=1)
            )
        ),
        (10,),
        True,
    ),
    "a custom neuron": (lambda: around(snn.Synaptic(0.5, 0.5, init_hidden=True)), (10,), False),
    "a ReLU twin": (
        lambda: on_grid(
            nn.Sequential(nn.Conv1d(2, 3, 3), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(9, 2))
        ),
        (2, 8),
        False,
    ),
}


@needs_lava
@pytest.mark.parametrize("name", LAVA)
def test_in_lava(tmp_path, name):
    make, frame, stock = LAVA[name]
    net, x = make(), spikes(3, 8, *frame, rate=0.5)
    result = spikewatt.export(net, tmp_path / "net", "lava", x[:1])
    assert differing(result) == 0 and ("it uses stock processes only" in result.report["notes"]) == stock
    assert np.array_equal(in_lava(tmp_path / "net", x), stepped(net, x)) and stepped(net, x).any()


@pytest.mark.parametrize("to", ["onnx", pytest.param("lava", marks=needs_lava)])
@pytest.mark.parametrize(
    ("name", "bits"), [("pooling and bias", 8), ("a synaptic current", 4), ("an integrator", 8)]
)
def test_fixed_point_is_bit_for_bit(tmp_path, to, name, bits):
    net, x = LAVA[name][0](), spikes(2, 12, *LAVA[name][1], rate=0.5)
    if name == "a synaptic current":
        cell = norse.LIFRecurrentCell(10, 20, norse.LIFParameters(torch.tensor(0.3), torch.tensor(0.4)), dt=1)
        net = on_grid(norse.SequentialState(cell, nn.Linear(20, 4)))
    if name == "pooling and bias":
        net[2] = neuron.LIFNode(3.0, v_reset=-0.25)
    result = spikewatt.export(net, tmp_path / "net", to, x, bits=bits)
    before, after = (
        {row["name"]: row["spikes"] for row in model["layers"]} for model in result.report["quantising"]
    )
    assert differing(result) == 0 and sum(after.values()) == pytest.approx(sum(before.values()), rel=0.15)
    assert (
        max(x.weight_bits or 0 for x in spikewatt.profile(net, x, bits=bits).counts[0].layers.values())
        == bits
    )


@pytest.mark.parametrize("member", ["snn", "ann"])
@pytest.mark.parametrize("to", ["onnx", pytest.param("lava", marks=needs_lava)])
def test_the_shipped_pair(cli, tmp_path, member, to):
    text = cli("export", f"example-{member}", "--to", to, "--out", tmp_path / f"net.{to}", "--limit", 1)
    assert "behaves like its source" in " ".join(text.split()) and "SIMULATED" in text


def test_an_ordinary_onnx_network_is_a_baseline(tmp_path):
    def forward(self, x):
        x = self.body(x)
        return self.fc((x + self.skip(x).relu()).mean((2, 3)).view(x.size(0), -1)).softmax(1)

    body = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(4), nn.MaxPool2d(2))
    net, x = (
        on_grid(Net(forward, body=body, skip=nn.Conv2d(4, 4, 1), fc=nn.Linear(4, 3))).eval(),
        2 * spikes(6, 2, 8, 8),
    )
    torch.onnx.export(
        net,
        (torch.from_numpy(x),),
        tmp_path / "a.onnx",
        dynamo=False,
        input_names=["x"],
        dynamic_axes={"x": [0]},
    )
    ours, theirs = (
        spikewatt.profile(tmp_path / "a.onnx", x),
        spikewatt.profile(net, x[:, None], layout="step"),
    )
    assert [total(ours, key) for key in ("dense_macs", "synops_mac")] == [
        total(theirs, key) for key in ("dense_macs", "synops_mac")
    ]
    assert ours.counts[0].predictions.tolist() == net(torch.from_numpy(x)).argmax(1).tolist()
    torch.onnx.export(
        nn.Sequential(nn.Linear(2, 2), nn.Tanh()), (torch.ones(1, 2),), tmp_path / "b.onnx", dynamo=False
    )
    with pytest.raises(spikewatt.UserError, match="is a Tanh"):
        spikewatt.profile(tmp_path / "b.onnx")


@pytest.fixture
def nmnist(shared):
    path, samples = (
        shared / "networks/nir_cnn/cnn_sinabs.nir",
        sources.load(shared / "nmnist", DataOptions(frame_ms=1)),
    )
    x = np.zeros((100, 300, 2, 34, 34), np.uint8)
    for padded, pending in zip(x, samples, strict=True):
        frames = dense(pending())[:300]
        padded[: len(frames)] = frames
    return path, x, samples.labels, spikewatt.profile(path, x).counts[0].predictions


def test_nmnist_in_onnxruntime_in_norse_and_at_8_bits(tmp_path, nmnist):
    path, x, y, classes = nmnist
    for to in ("onnx", "nir"):
        spikewatt.export(path, tmp_path / f"a.{to}", to, x[:2])
    assert in_onnx(tmp_path / "a.onnx", x).sum(0).argmax(1).tolist() == classes.tolist()
    net, state, votes = norse.from_nir(nir.read(tmp_path / "a.nir")), None, 0
    for part in net.modules():
        if isinstance(part, nn.Flatten):
            part.start_dim = 1  # Norse passes NIR's on as it is, and so has no batch axis
    with torch.no_grad():
        for step in torch.from_numpy(x).transpose(0, 1):
            out, state = net(step.float(), state)
            votes = votes + out
    assert votes.argmax(1).tolist() == classes.tolist()
    assert spikewatt.profile(path, (x, y), bits=8).models[0]["accuracy"] >= np.mean(classes == y) - 0.01


@needs_lava
def test_nmnist_in_lava(tmp_path, nmnist):
    """30 ms of each recording. benchmarks/exports.py runs them whole, which takes minutes."""
    path, x, y, _ = nmnist
    report = spikewatt.export(path, tmp_path / "net", "lava", (x[::10, 20:50], y[::10]), limit=10).report
    assert (report["samples"], report["same_class"]) == (10, 10) and report["layers"][-1]["spikes"]


@pytest.mark.parametrize("with_data", [True, False])
def test_a_model_that_repeats_a_still_image(tmp_path, with_data):
    def forward(self, x):
        current = self.fc(x.flatten(1))
        return self.out(sum(self.a(current) for _ in range(4)))

    net, x = written(forward), spikes(3, 1, 2, 5)
    spikewatt.export(
        net, tmp_path / "a.onnx", data=x if with_data else None, shape=None if with_data else (1, 2, 5)
    )
    assert np.array_equal(
        in_onnx(tmp_path / "a.onnx", np.stack([x] * 4, 1)), net(torch.from_numpy(x)).detach().numpy()
    )
    assert rows(spikewatt.profile(tmp_path / "a.onnx", x, encode="direct", steps=4)) == rows(
        spikewatt.profile(net, x)
    )


def test_one_step_of_data_still_exports_the_feedback(tmp_path):
    net, x = written(known.feedback), spikes(2, 8, 10)
    spikewatt.export(net, tmp_path / "a.onnx", data=x[:, :1])
    assert np.array_equal(in_onnx(tmp_path / "a.onnx", x), net(known.time_first(x)).detach().numpy())


def test_pooling_groups_and_voting_in_nir(tmp_path):
    net, x = pooled(), spikes(3, 8, 2, 8, 9, rate=0.5)
    assert differing(spikewatt.export(net, tmp_path / "a.nir", "nir", x)) == 0
    found = spikewatt.profile(tmp_path / "a.nir", x).counts[0].predictions
    assert found.tolist() == stepped(net, x).sum(0).argmax(1).tolist()


@pytest.mark.parametrize("to", ["onnx", "nir"])
def test_checking_more_samples_takes_no_more_memory(tmp_path, to):
    net, peaks = on_grid(nn.Sequential(nn.Linear(4096, 4), neuron.IFNode())), []
    x = np.broadcast_to(spikes(8, 4096, rate=0.01).astype(np.uint8), (400, 8, 4096))
    for count in (20, 100, 400):
        tracemalloc.start()
        spikewatt.export(net, tmp_path / f"{count}.{to}", to, x, limit=count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 0.5 * x.size


@needs_lava
def test_lava_is_checked_a_few_samples_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("spikewatt.deploy.lava_export._AT_ONCE", 2)
    net, x = on_grid(nn.Sequential(nn.Linear(12, 4), neuron.IFNode())), spikes(3, 6, 12, rate=0.5)
    (found,) = spikewatt.export(net, tmp_path / "net", "lava", x, limit=3).report["layers"]
    assert found["spikes"] == stepped(net, x).sum() > 0
