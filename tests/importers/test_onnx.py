"""ONNX files that torch exported, against onnxruntime; and our own exports after someone has edited them."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import spikewatt
from spikewatt import UserError
from spikewatt.data.sparse import dense
from spikewatt.engine.simulator import Simulator
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph
from spikewatt.importers import onnx_graphs
from tests.deploy.runtimes import in_onnx
from tests.helpers import Net, linear, spikes

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
FORWARDS = {
    "a mean that drops its axes": lambda net, x: net.fc(net.conv(x).relu().mean((2, 3))),
    "a mean that keeps them": lambda net, x: net.fc(net.conv(x).mean((-1, -2), keepdim=True).flatten(1)),
    "one axis at a time": lambda net, x: net.fc(net.conv(x).sum(3).amax(2)),
    "a final softmax": lambda net, x: net.fc(net.conv(x).mean((2, 3))).softmax(1),
    "its logarithm": lambda net, x: net.fc(net.conv(x).mean((2, 3))).log_softmax(-1),
    "a softmax over channels": lambda net, x: net.conv(x).softmax(1).flatten(1),
    "a softmax over rows": lambda net, x: (50 * net.conv(x)).softmax(2),
}


def exported(folder, net, shape, opset=17):
    torch.onnx.export(net, (torch.zeros(1, *shape),), folder / "net.onnx", dynamo=False, opset_version=opset)
    return folder / "net.onnx"


def assert_runs_as_in_onnxruntime(path, x):
    session = onnxruntime.InferenceSession(path)
    expected = np.concatenate(
        [session.run(None, {session.get_inputs()[0].name: step[None]})[0] for step in x]
    )
    (output,), _ = Simulator(onnx_graphs.convert(path)[0]).run(x)
    np.testing.assert_allclose(dense(output), expected, atol=1e-4)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", FORWARDS)
def test_reductions_and_softmax(tmp_path, name, opset):
    net = Net(FORWARDS[name], conv=nn.Conv2d(2, 4, 3), fc=nn.Linear(4, 5))
    assert_runs_as_in_onnxruntime(exported(tmp_path, net, (2, 5, 6), opset), torch.randn(3, 2, 5, 6).numpy())


def test_an_old_softmax_spans_all_later_axes(tmp_path):
    model = onnx.load(path := exported(tmp_path, nn.Softmax(-1), (2, 3, 4), opset=11))
    model.graph.node[-1].attribute[0].i = 2
    onnx.save(model, path)
    assert_runs_as_in_onnxruntime(path, torch.randn(3, 2, 3, 4).numpy())


def test_a_final_softmax_decides_the_class_and_is_exported(tmp_path):
    """The scores sum to [9, 4], and their softmaxes to [1.2, 1.8]."""
    path = exported(tmp_path, nn.Sequential(linear([[1, 0], [0, 1]]), nn.Softmax(1)), (2,))
    x = np.array([[[9, 0], [0, 2], [0, 2]]], "f")
    assert spikewatt.profile(path, x).counts[0].predictions.tolist() == [1]
    spikewatt.export(path, tmp_path / "again.onnx", data=x)
    np.testing.assert_allclose(in_onnx(tmp_path / "again.onnx", x)[:, 0], torch.tensor(x[0]).softmax(1), 1e-5)
    notes = spikewatt.export(path, tmp_path / "net.nir", "nir", x).report["notes"]
    assert "it gives the scores before the source's final softmax" in notes


def test_a_mean_over_the_batch_is_refused(tmp_path):
    path = exported(tmp_path, Net(lambda net, x: net.fc(x).mean(0), fc=nn.Linear(4, 2)), (4,))
    with pytest.raises(UserError, match="ReduceMean that spikewatt cannot count"):
        spikewatt.profile(path)


@pytest.fixture(scope="module")
def our_export(tmp_path_factory):
    nodes = [
        n.Input(name="x", shape=(2, 4)),
        n.Pool(name="pool", inputs=("x",), mode="sum", windows=(n.Window(2, 2),)),
        n.Gather(name="pick", inputs=("pool",), index=np.array([3, 0, -1])),
        n.Delay(name="wait", inputs=("pick",), shape=(3,), steps=2),
        n.Neuron(name="cell", inputs=("wait",)),
        n.OverTime(name="total", inputs=("cell",), how="sum"),
    ]
    path = tmp_path_factory.mktemp("export") / "net.onnx"
    spikewatt.export(Graph(nodes, ["total"]), path, data=spikes(2, 6, 2, 4))
    return path


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("wait", {"steps": 0}, "0 as its steps"),
        ("wait", {"steps": -1}, "-1 as its steps"),
        ("wait", {"steps": -50}, "-50 as its steps"),
        ("wait", {"steps": 1.5}, "'1.5' as its steps"),
        ("wait", {"shape": [9]}, "delays [9], but it reads [3]"),
        ("cell", {"reset": "zero"}, "'zero' as its reset"),
        ("cell", {"fire": "GE"}, "'GE' as its fire"),
        ("total", {"how": "median"}, "'median' as its how"),
        ("pool", {"mode": "min"}, "'min' as its mode"),
        ("pool", {"windows": [[2, 0, [0, 0], 1, False]]}, "must be positive"),
        ("pool", {"windows": [[2, 2, [2, 0], 1, False]]}, "only padding"),
        ("pool", {"windows": [[2, 2**40, [0, 0], 1, False]]}, "past the limit"),
    ],
)
def test_an_edited_export_is_refused(cli, tmp_path, our_export, name, change, cause):
    model = onnx.load(our_export)
    body = next(x.g for node in model.graph.node for x in node.attribute if x.name == "body")
    (fields,) = next(node for node in body.node if node.name == name).attribute
    fields.s = json.dumps(json.loads(fields.s) | change).encode()
    onnx.save(model, tmp_path / "edited.onnx")
    line = cli.refuses("profile", tmp_path / "edited.onnx")
    assert repr(name) in line and cause in line
