"""What other exporters get wrong, each cut down to a case that can be checked on paper."""

import json

import nir
import norse.torch as norse
import numpy as np
import pytest
import snntorch as snn
import torch
from spikingjelly.activation_based import neuron
from torch import nn

import spikewatt
from spikewatt import UserError
from spikewatt.deploy import onnx_functions
from tests.deploy.runtimes import in_lava, in_onnx, needs_lava, streamed
from tests.helpers import Net, half, linear, on_grid, spikes, total

ONES = np.ones((1, 6, 1))


def in_nir(path, x):
    """By our reader, which test_nir.py holds to Euler loops."""
    counts = spikewatt.profile(path, x).counts[0]
    return counts.per_step([name for name, x in counts.layers.items() if x.kind != "li"][-1], "spikes", 0)


@pytest.mark.parametrize("to", ["onnx", "streaming", "nir", pytest.param("lava", marks=needs_lava)])
@pytest.mark.parametrize(
    ("weight", "unit", "expected"),
    [
        (0.375, neuron.IFNode(), [0, 0, 1, 0, 0, 1]),
        (0.75, neuron.IFNode(v_reset=None), [0, 1, 1, 1, 0, 1]),
        (0.75, neuron.IFNode(), [0, 1, 0, 1, 0, 1]),
        (0.5, neuron.IFNode(), [0, 1, 0, 1, 0, 1]),
        (0.5, snn.Leaky(1.0, reset_mechanism="zero", init_hidden=True), [0, 0, 1, 0, 0, 1]),
    ],
)
def test_the_membrane_the_reset_and_ties_survive(tmp_path, to, weight, unit, expected):
    path, target = tmp_path / "export", to.replace("streaming", "onnx")
    spikewatt.export(nn.Sequential(linear([[weight]]), unit), path, target, ONES, streaming=to == "streaming")
    run = {"onnx": in_onnx, "streaming": streamed, "nir": in_nir, "lava": in_lava}[to]
    assert run(path, ONES).ravel().tolist() == expected


def test_nir_parameters_have_the_layers_shape(tmp_path):
    spikewatt.export(nn.Sequential(half(2, 3), snn.Leaky(0.5, init_hidden=True)), tmp_path / "a.nir", "nir")
    arrays = [
        x
        for node in nir.read(tmp_path / "a.nir").nodes.values()
        for key, x in vars(node).items()
        if key in ("tau", "r", "v_leak", "threshold")
    ]
    assert len(arrays) == 4 and {x.shape for x in arrays} == {(3,)}


def test_layers_that_nir_lacks(tmp_path):
    conv, norm = nn.Conv2d(1, 1, 1, bias=False), nn.BatchNorm2d(1, eps=1e-12)
    conv.weight.data[:], norm.running_mean[:], norm.running_var[:], norm.weight.data[:], norm.bias.data[:] = (
        2,
        1,
        4,
        3,
        0.5,
    )
    net, x = (
        nn.Sequential(conv, norm, neuron.IFNode(), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten(1), half(4, 2)),
        spikes(2, 5, 1, 4, 4),
    )
    spikewatt.export(net, tmp_path / "a.nir", "nir", x)
    nodes = nir.read(tmp_path / "a.nir").nodes
    assert (nodes["0"].weight.item(), nodes["0"].bias.item()) == (3, -1)
    assert [node.start_dim for node in nodes.values() if isinstance(node, nir.Flatten)] == [0]
    assert not any(isinstance(node, nir.AvgPool2d) for node in nodes.values())
    assert total(spikewatt.profile(tmp_path / "a.nir", x, input="spikes"), "synops_ac") == total(
        spikewatt.profile(net, x), "synops_ac"
    )
    with pytest.raises(UserError, match=r"layer '1': it takes the maximum of numbers.*ONNX"):
        spikewatt.export(nn.Sequential(conv, nn.MaxPool2d(2), neuron.IFNode()), tmp_path / "b.nir", "nir", x)
    assert [path.name for path in tmp_path.iterdir()] == ["a.nir"]


def test_time_constants_are_in_seconds(tmp_path):
    spikewatt.export(
        norse.SequentialState(linear([[4.0]]), norse.LIFBoxCell()), tmp_path / "a.nir", "nir", ONES
    )
    graph = nir.read(tmp_path / "a.nir")
    assert graph.nodes["1"].tau.item() == pytest.approx(0.01) and graph.metadata["dt"] == 0.001
    assert in_nir(tmp_path / "a.nir", ONES).tolist() == [0, 0, 1, 0, 0, 1]


@needs_lava
@pytest.mark.parametrize(
    ("x", "bias", "expected"), [([1, 0, 0], None, [1, 0, 0]), ([0] * 6, 0.375, [0, 0, 1, 0, 0, 1])]
)
def test_lava_does_not_run_late(tmp_path, x, bias, expected):
    net, x = (
        nn.Sequential(linear([[1.5]]), neuron.IFNode(), linear([[1.5]], bias), neuron.IFNode()),
        np.reshape(x, (1, -1, 1)),
    )
    assert "stock processes only" in spikewatt.export(net, tmp_path / "net", "lava", x).report["notes"][0]
    assert in_lava(tmp_path / "net", x).ravel().tolist() == expected


@needs_lava
@pytest.mark.parametrize("scale", [1, 0.001])
def test_fixed_point_scales_weights_and_threshold_together(tmp_path, scale):
    net = nn.Sequential(
        linear([[3 * scale, -3 * scale, scale, 300 * scale]]), neuron.IFNode(v_threshold=450.0 * scale)
    )
    result = spikewatt.export(net, tmp_path / "net", "lava", np.ones((1, 6, 4)), bits=8)
    assert [[2, -2, 0, 254]] in [x.tolist() for x in np.load(tmp_path / "net/arrays.npz").values()]
    assert result.report["changed_by_quantising"] == {"1": 0} and "differ from the float" in str(result)
    assert "vth=380" in (tmp_path / "net/network.py").read_text()
    assert [model["layers"][1]["spikes"] for model in result.report["quantising"]] == [3, 3]
    assert result.report["layers"] == [{"name": "1", "spikes": 3, "differing": 0, "excused": 0, "wrong": 0}]


def test_an_export_that_behaves_otherwise_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_functions.NEUTRAL, "decay", 0.5)
    (tmp_path / "old.onnx").write_text("an earlier export")
    with pytest.raises(UserError, match="neurons of '1' spiked differently"):
        spikewatt.export(
            nn.Sequential(half(1, 2), neuron.LIFNode()), tmp_path / "old.onnx", data=ONES, overwrite=True
        )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["an earlier export"]


def test_nothing_is_overwritten_unasked(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("SPIKEWATT_LAVA_PYTHON", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "nothing"))
    arguments = "export", "example-snn", "--limit", 1, "--out", tmp_path / "net"
    report = json.loads(cli(*arguments, "--to", "lava", "--format", "json"))
    assert not report["checked"] and "not been run in Lava" in report["notes"][-1]
    assert "--overwrite" in cli.refuses(*arguments, "--to", "lava")
    cli(*arguments, "--to", "lava", "--overwrite")
    (tmp_path / "net/notes.txt").write_text("mine")
    for to in ("lava", "onnx"):
        assert "other things" in cli.refuses(*arguments, "--to", to, "--overwrite")
    assert [path.name for path in tmp_path.iterdir()] == ["net"]


@pytest.mark.parametrize("to", ["onnx", "nir", pytest.param("lava", marks=needs_lava)])
def test_names_stay_text(tmp_path, to):
    net = nn.Sequential()
    net.add_module("a\"'\nraise SystemExit(3) #", half(2, 2))
    net.add_module('/tmp/b"""\n\\', neuron.IFNode())
    assert spikewatt.export(net, tmp_path / "export", to).report["layers"][0]["name"] == '/tmp/b"""\n\\'
    assert [path.name for path in tmp_path.iterdir()] == ["export"]


def test_refusals_name_the_layer_and_the_way_out(tmp_path):
    def loop(self, x):
        last, outputs = torch.zeros(x.shape[1], 2), []
        for step in x:
            outputs.append(last := self.b(self.fc(self.a(step + self.back(last)))))
        return torch.stack(outputs)

    looped = Net(loop, a=neuron.IFNode(), b=neuron.IFNode(), fc=half(2, 2), back=half(2, 2))
    cases = [
        (looped, "lava", {}, "layer '[ab]': its feedback crosses more connections"),
        (nn.Sequential(half(2, 2), nn.ReLU()), "nir", {}, "layer '1'.*relu.*ONNX"),
        (nn.Sequential(half(2, 2), neuron.QIFNode()), "onnx", {}, "QIFNode in '1'"),
        (
            nn.Sequential(half(2, 2), neuron.IFNode(v_reset=None)),
            "onnx",
            {"bits": 8},
            "Layer '1' resets by subtract",
        ),
        (nn.Sequential(nn.Conv2d(2, 2, 1), neuron.IFNode()), "onnx", {}, "--shape"),
    ]
    for net, to, options, message in cases:
        with pytest.raises(UserError, match=message):
            spikewatt.export(on_grid(net), tmp_path / "export", to, **options)
    assert not list(tmp_path.iterdir())
