"""Lava-DL's files, against Loihi's integer rules written out here."""

import gzip

import h5py
import numpy as np
import pytest
import torch

import spikewatt
from spikewatt import UserError
from spikewatt.data.sparse import dense as as_array
from spikewatt.engine.simulator import Simulator
from spikewatt.importers.opening import ModelOptions, open_model
from tests.deploy.runtimes import in_lava, in_onnx, needs_lava
from tests.helpers import rows, spikes, total

RNG = np.random.default_rng(0)
CUBA = {"type": "CUBA", "iDecay": 1024, "vDecay": 300, "vThMant": 80, "refDelay": 1, "gradedSpike": False}
AFFINE = CUBA | {"vThMant": 2**18 - 1}


def weights(*shape):
    return RNG.integers(-40, 61, shape).astype("f4")


def dense(outputs, inputs, neuron=CUBA, **more):
    layer = {"type": "dense", "shape": [outputs], "weight": weights(outputs, inputs)}
    return layer | ({"neuron": neuron} if neuron else {}) | more


def recurrent(outputs, inputs, **more):
    return dense(outputs, inputs, type="dense_rec", weight_rec=weights(outputs, outputs) - 20, **more)


def conv(shape, weight, stride=(1, 1), **more):
    window = {"stride": stride, "padding": [1, 0], "dilation": [1, 1], "groups": 1}
    return {"type": "conv", "shape": shape, "weight": weight, "neuron": CUBA} | window | more


def saved(folder, layers):
    with h5py.File(folder / "network.net", "w") as file:
        for number, layer in enumerate(layers):
            for key, value in layer.items():
                for name, item in value.items() if key == "neuron" else [("", value)]:
                    file[f"layer/{number}/{key}/{name}".rstrip("/")] = item
    return folder / "network.net"


def late(x, steps):
    return np.concatenate([np.zeros_like(x[:steps]), x[: len(x) - steps]])


def synaptic_input(layer, x):
    weight = np.trunc(layer["weight"]).clip(-256, 254)
    if layer["type"] == "conv":
        kernel = torch.tensor(weight.reshape(weight.shape[:4])).double()
        return torch.conv2d(torch.tensor(x).double(), kernel, None, layer["stride"], layer["padding"]).numpy()
    x, weight = x.reshape(len(x), -1), weight.reshape(layer["shape"][0], -1)
    steps = np.minimum(layer.get("delay", 0), 62) * (layer["type"] == "dense")
    steps = steps[:, None] if steps.shape == (len(weight),) else steps
    return sum(late(x, k) @ (weight * (steps == k)).T for k in np.unique(steps))


def loihi(layers, x):
    """The last layer's spikes, or its voltage where it is a readout."""
    for layer in (layer for layer in layers if "weight" in layer):
        drive = synaptic_input(layer, x)
        if "neuron" not in layer:
            return 64 * drive.sum(axis=0, keepdims=True)
        neuron, bias = layer["neuron"], np.trunc(layer.get("bias", 0))
        bias = bias[:, None, None] if bias.ndim == 1 and layer["type"] == "conv" else bias.T
        u = v = fired = np.zeros(drive.shape[1:])
        outputs = []
        for step in drive:
            feedback = layer["weight_rec"].reshape(len(v), -1) @ fired if "weight_rec" in layer else 0
            u = np.trunc(u * (4096 - neuron["iDecay"]) / 4096) + 64 * (step + feedback)
            v = np.trunc(v * (4096 - neuron["vDecay"]) / 4096) + u + 64 * bias
            fired = v > 64 * neuron["vThMant"]
            v = v * ~fired
            outputs.append(v if neuron["vThMant"] >= 2**17 - 1 else fired)
        x = np.array(outputs, float)
        if "weight_rec" in layer and "delay" in layer:  # SLAYER delays what leaves the block
            x = np.stack([late(x[:, cell], steps) for cell, steps in enumerate(layer["delay"])], axis=1)
    return x


def flat(layer):
    return layer | {key: layer[key].ravel() for key in ("weight", "weight_rec") if key in layer}


FLATTEN = {"type": "flatten", "shape": [1, 1, 1]}
NETWORKS = {  # each with the shape of its input
    "a voltage readout": ([dense(7, 9), dense(3, 7, AFFINE | {"gradedSpike": True})], (9,)),
    "PilotNet's readout": ([dense(7, 9), dense(3, 7, CUBA | {"vThMant": 2**17 - 1, "vDecay": 0})], (9,)),
    "a readout with no neuron": ([dense(7, 9), dense(3, 7, None)], (9,)),
    "recurrent first and second": ([recurrent(7, 9), recurrent(5, 7)], (9,)),
    "recurrent with delays": ([recurrent(7, 9, delay=np.arange(7)), dense(3, 7)], (9,)),
    "flat weights": ([FLATTEN, flat(dense(7, 9)), flat(recurrent(5, 7))], (9,)),
    "a decay for each neuron": ([dense(7, 9, CUBA | {"vDecay": np.arange(7) * 500})], (9,)),
    "fractions": ([dense(7, 9, weight=weights(7, 9) * 1.3, bias=weights(7) / 7)], (9,)),
    "weights past 8 bits": ([dense(7, 9, weight=weights(7, 9) * 8)], (9,)),
    "a delay for each output": ([dense(7, 9, delay=np.array([0, 1, 2, 70, 1, 0, 3]))], (9,)),
    "a delay for each input": ([dense(7, 9, delay=np.arange(9))], (9,)),
    "a delay for each synapse": ([dense(7, 9, delay=RNG.integers(0, 4, (7, 9))), dense(3, 7)], (9,)),
    "a convolution first": (
        [conv([3, 5, 5], weights(3, 2, 3, 2, 1), bias=weights(3) // 8), FLATTEN, dense(4, 75)],
        (2, 5, 6),
    ),
    "a bias for each neuron": ([conv([3, 5, 4], weights(3, 2, 3, 3), bias=weights(4, 5, 3))], (2, 5, 6)),
    "one row into a convolution": (
        [{"type": "input", "shape": [1, 1, 8]}, conv([2, 3, 6], weights(2, 1, 1, 3))],
        (1, 1, 8),
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_gives_loihis_integers(tmp_path, name):
    layers, shape = NETWORKS[name]
    path, x = saved(tmp_path, layers), spikes(80, *shape)
    (output,), _ = Simulator(open_model(path, ModelOptions()).network).run(x)
    expected = loihi(layers, x)
    assert len(np.unique(expected)) > 1 and np.array_equal(as_array(output), expected)

    result = spikewatt.profile(path, x[None])
    stored = sum(layer[key].size for layer in layers for key in ("weight", "weight_rec") if key in layer)
    assert result.models[0]["parameters"] == stored
    assert len(shape) > 1 or total(result, "dense_macs") == 80 * stored
    assert result.counts[0].predictions[0] == expected.sum(axis=0).argmax()


def test_synapses_with_delays_of_their_own_are_one_layer(tmp_path):
    layers, x = NETWORKS["a delay for each synapse"][0], spikes(2, 20, 9)
    result = spikewatt.profile(saved(tmp_path, layers), x)
    assert list(rows(result)) == ["dense0", "dense0.neuron", "dense1", "dense1.neuron"]
    assert rows(result)["dense0"]["synops_ac"] == (x @ (layers[0]["weight"] != 0).T).sum()
    assert result.models[0]["energy"]["loihi2"]["cores"] == 2
    spikewatt.export(tmp_path / "network.net", tmp_path / "net.onnx", data=x)
    assert rows(spikewatt.profile(tmp_path / "net.onnx", x)).keys() == rows(result).keys()


@pytest.mark.parametrize("neuron", [AFFINE, None])
def test_a_readout_gives_the_class(tmp_path, neuron):
    path = saved(tmp_path, [dense(4, 4, neuron, weight=2 * np.eye(4))])
    x = np.eye(4, dtype="f")[:, None].repeat(10, 1)
    assert spikewatt.profile(path, (x, np.arange(4))).models[0]["accuracy"] == 1


def test_a_readout_with_no_neuron_weighs_all_steps_alike(tmp_path):
    x = np.array([[1, 0]] * 4 + [[0, 1]] * 5, "f")[None]
    result = spikewatt.profile(saved(tmp_path, [dense(2, 2, None, weight=2 * np.eye(2))]), x)
    assert result.counts[0].predictions.tolist() == [1]


@pytest.mark.parametrize("to", ["onnx", pytest.param("lava", marks=needs_lava)])
def test_a_readout_is_exported(tmp_path, to):
    layers, x = [recurrent(7, 9), dense(3, 7, None)], spikes(1, 12, 9)
    layers[0] |= {key: layers[0][key] * 2 for key in ("weight", "weight_rec")}
    layers[1]["weight"] *= 2
    spikewatt.export(saved(tmp_path, layers), tmp_path / "net", to, x)
    last = in_onnx(tmp_path / "net", x) if to == "onnx" else in_lava(tmp_path / "net", x)[-1]
    assert np.array_equal(last, loihi(layers, x[0]))


def test_the_data_sizes_a_strided_convolution(tmp_path):
    layers = [conv([3, 3, 3], weights(3, 2, 3, 3), (2, 2))]
    path = saved(tmp_path, layers)
    for shape in ((2, 5, 7), (2, 6, 8)):
        x = spikes(1, 20, *shape)
        for frames in (x, x.transpose(0, 1, 4, 3, 2)):
            assert total(spikewatt.profile(path, frames), "spikes") == loihi(layers, x[0]).sum() > 0
    with pytest.raises(UserError, match=r"from \[2, 5, 7\] to \[2, 6, 8\].*holds \[2, 7, 7\]"):
        spikewatt.profile(path, spikes(1, 3, 2, 7, 7))
    assert spikewatt.profile(path).models[0]["parameters"] == 54
    with pytest.raises(UserError, match="--shape"):
        spikewatt.export(path, tmp_path / "net.onnx")
    assert spikewatt.export(path, tmp_path / "net.onnx", shape=(2, 6, 8)).report["checked"]


def test_what_netx_leaves_out_is_named(tmp_path):
    path = saved(tmp_path, [dense(3, 4, CUBA | {"refDelay": 2})])
    assert "the refDelay of 'dense0' is left out" in " ".join(spikewatt.profile(path).models[0]["notes"])


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([dense(3, 4, None), dense(2, 3)], "'dense0' gives a voltage, and 'dense1' follows"),
        ([dense(3, 4, CUBA | {"gradedSpike": True})], "graded CUBA"),
        ([dense(3, 4, weight=np.full((3, 4), 0.5))], "between -1 and 1"),
        ([dense(3, 4, delay=np.arange(5))], "5 delays"),
        ([dense(3, 4, delay=-np.ones(3))], "-1 as its steps"),
        ([dense(3, 4, CUBA | {"vDecay": 5000})], "voltage_keep"),
        ([{"type": "input", "shape": [2, 9, 9]}, conv([3, 5, 5], weights(3, 2, 3, 3))], "the file says"),
        ([{"type": "pool", "shape": [1, 2, 2]}], "'pool0' is of the kind 'pool'"),
    ],
)
def test_refusals(tmp_path, layers, message):
    with pytest.raises(UserError, match=message):
        spikewatt.profile(saved(tmp_path, layers))


@pytest.mark.parametrize(
    ("name", "dense_macs"),
    [("bootstrap_mnist.net", 784 * 512 + 512 * 512 + 512 * 10), ("recurrent_example.net", 30 + 3 * 25)],
)
def test_lava_dls_own_files(shared, name, dense_macs):
    assert total(spikewatt.profile(shared / "networks/lava_other" / name), "dense_macs") == dense_macs


def test_the_bootstrap_network_reads_real_digits(shared):
    """It was trained on pixels from -1 to 1. Its input block has a weight of 76 and a bias of 64."""
    images, labels = (
        np.frombuffer(gzip.decompress((shared / f"mnist/t10k-{name}-ubyte.gz").read_bytes()), "u1")
        for name in ("images-idx3", "labels-idx1")
    )
    pixels = images[16:].reshape(-1, 1, 784)[:200] / 127.5 - 1
    x = np.rint(76 * pixels + 64).repeat(16, axis=1)
    result = spikewatt.profile(shared / "networks/lava_other/bootstrap_mnist.net", (x, labels[8:208]))
    assert result.models[0]["accuracy"] > 0.95
