"""Networks that other people trained, against their own references."""

import json

import numpy as np
import pytest
import snntorch as snn
import torch
from spikingjelly.activation_based import functional, neuron
from spikingjelly.activation_based.model.parametric_lif_net import DVSGestureNet

import spikewatt
from spikewatt.data.sparse import dense
from spikewatt.engine.simulator import Simulator
from spikewatt.graph.network import Graph
from spikewatt.importers.opening import ModelOptions, open_model
from tests.helpers import graded, hooked_count, rows, run_listing_imports, total
from tests.networks import NeuroBenchGesture, StridedGesture


def neurons_of(path, x, **options):
    graph = open_model(path, ModelOptions(**options)).network
    names = [name for name, node in graph.nodes.items() if node.kind.endswith("neuron")]
    return [dense(out) for out in Simulator(Graph(graph.nodes.values(), names)).run(x)[0]]


@pytest.fixture
def clips(shared):
    return np.load(shared / "dvs_gesture/two_clips_binary.npz")["x"]


def test_the_nir_cnn_on_real_recordings_without_loading_torch(shared):
    arguments = [
        str(shared / "networks/nir_cnn/cnn_sinabs.nir"),
        "--data",
        str(shared / "nmnist/nmnist_small.zip"),
    ]
    done = run_listing_imports("profile", "--hw", "loihi2", *arguments, "--frame-ms", "1", "--format", "json")
    model = json.loads(done.stdout)["models"][0]
    assert model["samples"] == 100 and model["accuracy"] >= 0.98 and " torch\n" not in done.stderr
    found = [row["spikes"] / 100 for row in model["layers"] if row["kind"] == "if"]
    assert found == pytest.approx([4618, 7866, 4033, 2028, 109], rel=0.01)


def test_the_nir_lif_matches_norse(shared):
    trace = np.loadtxt(shared / "networks/nir_lif/lif_norse.csv", delimiter=",")
    (out,) = neurons_of(shared / "networks/nir_lif/lif_norse.nir", trace[:, :1], dt=1e-4)
    assert out[:, 0].tolist() == trace[:, 2].tolist() and out.sum() == 4


def test_pilotnet_matches_bit_for_bit(shared):
    reference = np.load(shared / "networks/lava_pilotnet_lif/reference.npz")
    x = np.broadcast_to(reference["image"].T, (16, 3, 66, 200))
    names = ["input", *(f"conv_{i}" for i in range(5)), *(f"fc_{i}" for i in range(3))]
    found = neurons_of(shared / "networks/lava_pilotnet_lif/network.net", x)
    for depth, (name, ours) in enumerate(zip(names, found, strict=False)):
        assert ours.any() and np.array_equal(ours, reference[name].T[depth : depth + 16]), name
    result = spikewatt.profile(
        shared / "networks/lava_pilotnet_lif/network.net", x.transpose(0, 3, 2, 1)[None]
    )
    assert rows(result)["conv5.neuron"]["spikes"] == reference["conv_4"][..., 5:21].sum()


def test_oxford_matches_its_reference_output(shared):
    def raster(name):
        events, frames = (
            np.load(shared / f"networks/lava_oxford/{name}.npy").round().astype(int),
            np.zeros((2000, 200)),
        )
        frames[events[:, 2], events[:, 0]] = 1
        return frames

    # The reference was made by a SLAYER that fired on ties, and holds the delay of its two connections.
    out = neurons_of(shared / "networks/lava_oxford/network.net", raster("input"), fire_on_ties=True)[-1]
    assert np.array_equal(np.roll(out, 2, axis=0), raster("ground_truth")) and out.sum() == 10_178


def test_sigma_delta_layers_are_refused_by_name(cli, shared):
    assert "'input0' has sigma-delta" in cli.refuses(
        "profile", shared / "networks/lava_pilotnet_sdnn/network.net"
    )


def test_the_neurobench_gesture_network(shared, clips):
    path, net = shared / "networks/neurobench_gesture/dvs_gesture_snn.pt", NeuroBenchGesture()
    x = torch.from_numpy(clips).float().reshape(2, 20, 2, 32, 4, 32, 4).sum((4, 6))
    result = spikewatt.profile(path, x, arch=NeuroBenchGesture)
    net.load_state_dict(torch.load(path, "cpu"), strict=False)
    assert result.models[0]["executor"] == "events" and rows(result)["lif4"]["spikes"] > 0
    assert graded(result) == hooked_count(net, lambda: [net(step) for step in x.transpose(0, 1)], snn.Leaky)

    pytest.importorskip("neurobench")
    from benchmarks.peers import neurobench_operations

    theirs = neurobench_operations(net, x, batch=1)
    assert total(result, "synops_mac") == 2 * theirs["Effective_MACs"]
    assert total(result, "graded_ops") == 2 * (theirs["Effective_MACs"] + theirs["Effective_ACs"])
    assert total(result, "dense_macs") >= 2 * theirs["Dense"]


def test_the_spikingjelly_gesture_network(shared, clips):
    path, net, x = (
        shared / "networks/spikingjelly_gesture/checkpoint_max.pth",
        StridedGesture(),
        clips[:, :16],
    )
    result = spikewatt.profile(path, x, arch=StridedGesture)
    net.load_state_dict(torch.load(path, "cpu")["net"])
    expected = hooked_count(net, lambda: net(torch.from_numpy(x).float().transpose(0, 1)), neuron.BaseNode)
    assert result.models[0]["executor"] == "events" and result.counts[0].predictions.tolist() == [4, 2]
    assert graded(result) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("prefix", ["conv_fc.", ""])
def test_a_dvsgesturenet_checkpoint_on_real_clips(tmp_path, clips, prefix):
    net, x = (
        DVSGestureNet(channels=8, spiking_neuron=neuron.LIFNode),
        torch.from_numpy(clips).float().transpose(0, 1),
    )
    functional.set_step_mode(net, "m")
    for part in net.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
        if isinstance(part, torch.nn.Linear):
            part.weight.data *= 8
    with torch.no_grad():
        net(x), functional.reset_net(net)
    torch.save(
        {"net": {key.replace("conv_fc.", prefix): w for key, w in net.state_dict().items()}, "epoch": 3},
        tmp_path / "a.pth",
    )
    result, twin = (
        spikewatt.profile(tmp_path / "a.pth", clips, arch=f"dvsgesture-{kind}") for kind in ("snn", "ann")
    )
    expected = {
        key.replace("conv_fc.", prefix): n
        for key, n in hooked_count(net, lambda: net(x), neuron.BaseNode).items()
    }
    assert graded(result) == pytest.approx(expected, rel=0.02) and min(expected.values()) > 0
    assert total(twin, "dense_macs") == total(result, "dense_macs") and total(twin, "spikes") == 0
