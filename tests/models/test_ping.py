"""The bank's network against snnlab, and against the figures in its specification."""

import json

import numpy as np
import pytest
import torch

import spikewatt
from spikewatt.data.sparse import Sparse, dense
from spikewatt.engine import alike
from spikewatt.engine.simulator import Simulator
from spikewatt.graph.network import Graph
from spikewatt.importers import ping_files
from spikewatt.models.bank import Spec
from spikewatt.models.ping_module import PingNet
from spikewatt.studies.bank import rhythms
from tests import snnlab_ping
from tests.helpers import rows

SMALL = {"excitatory": 48, "inhibitory": 16, "t_ms": 60, "input_weight": 8, "input_density": 0.3}


def stroke():
    return (np.arange(784) % 7 == 0).astype(np.float32) * (np.arange(784) < 714)  # 102 pixels


def inputs(spec, count):
    return [spec.spikes(stroke(), seed) for seed in range(count)]


def stacked(samples):
    return torch.from_numpy(np.stack([*map(dense, samples)], 1))


def graph_of(net):
    return ping_files.graph(net.published(), net.spec, "")


def watching(graph):
    return Simulator(Graph(graph.nodes.values(), [name for name in "EI" if name in graph.nodes]))


@pytest.mark.parametrize("dt", [0.1, 0.6])
def test_the_simulator_and_the_torch_model_give_snnlabs_spikes(dt):
    net = PingNet(Spec(**SMALL, dt=dt), 0)
    samples, graph = inputs(net.spec, 3), graph_of(net)
    with torch.no_grad():
        theirs = snnlab_ping.run(snnlab_ping.executor(net.published(), dt, record=True), stacked(samples))
        logits, rates = net(samples)
    for at, x in enumerate(samples):
        for name, ours in zip("ei", watching(graph).run(x)[0], strict=True):
            assert ours.values.sum() > 20 and np.array_equal(dense(ours), theirs[f"{name}_spikes"][:, at])
        assert dense(Simulator(graph).run(x)[0][0]).mean(0) == pytest.approx(theirs["logits"][at], rel=1e-4)
    assert logits.numpy() == pytest.approx(theirs["logits"], rel=1e-4)
    assert rates.numpy() == pytest.approx(theirs["e_spikes"].mean((0, 2)) * 1000 / dt)


def test_at_the_published_size_it_behaves_like_snnlab():
    net = PingNet(Spec(input_weight=5), 42)
    (x,) = inputs(net.spec, 1)
    with torch.no_grad():
        theirs = snnlab_ping.run(snnlab_ping.executor(net.published(), record=True), stacked([x]))
    emitted = {name: Sparse.of(theirs[f"{name.lower()}_spikes"][:, 0].numpy()) for name in "EI"}
    for found in alike.Comparer(graph_of(net), ["E", "I"]).compare(x, emitted).layers.values():
        assert found.spikes > 1000 and found.wrong == 0 and found.excused <= 5


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"damping": 20, "ceiling_hz": 1},
        {"loop": 0, "damping": 1},
        {"readout_mode": "spike-count", "output_mean": 0.3},
    ],
)
def test_its_gradients_are_snnlabs(changes):
    spec = Spec(**SMALL | {"dt": 0.3, "train_loop": True} | changes)
    net, samples, y = PingNet(spec, 0), inputs(spec, 70), torch.arange(70) % 10
    made = snnlab_ping.executor(net.published(), spec.dt, 6, spec.damping, "readout_mode" in changes, True)
    found = snnlab_ping.run(made, stacked(samples))
    excess = (found["e_spikes"].mean((0, 2)) * 1000 / spec.dt - 1).relu() * ("ceiling_hz" in changes)
    theirs = torch.nn.functional.cross_entropy(found["logits"], y) + 0.041 * excess.square().mean()
    (theirs + (ours := net.loss(samples, y))).backward()
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-3)
    for own, name in zip(
        (net.input, net.output, net.e_to_i, net.i_to_e), snnlab_ping.NAMES.values(), strict=True
    ):
        other = made.parameter_map()[name].grad
        assert (own.grad - other).norm() <= 0.01 * other.norm(), name


def untrained(count=20, **changes):
    net = PingNet(Spec(**changes), 42)
    runs = [watching(graph_of(net)).run(x)[0] for x in inputs(net.spec, count)]
    rates = [
        np.mean([own.values.sum() / own.shape[0] / 0.2 for own in layer]) for layer in zip(*runs, strict=True)
    ]
    return *rates, rhythms.peak(*rhythms.spectrum([run[0] for run in runs], 0.1))


def test_the_untrained_check():
    e, i, _ = untrained()
    assert 1 < e < 3 and i == 0 and untrained(loop=0)[0] == e
    assert untrained(input_weight=5, loop=0)[0] == pytest.approx(75, rel=0.07)
    assert untrained(input_weight=5) == pytest.approx((7.6, 43, 40), rel=0.1)
    assert untrained(input_weight=5, tau_gaba_ms=18)[2] == pytest.approx(15, abs=2.5)


def test_a_peak_between_bins():
    hertz = np.arange(0, 500, 5.0)
    assert rhythms.peak(hertz, 1e6 - (hertz - 41.5) ** 2) == pytest.approx(41.5)
    assert np.isnan(rhythms.peak(hertz, 0 * hertz))


def test_input_spikes_are_bernoulli():
    spec, image = Spec(dt=0.6), np.float32([0, 0.25, 1] * 100)
    x = np.stack([dense(spec.spikes(image, seed)) for seed in range(100)])
    assert x.shape == (100, 333, 300) and x.max() == 1
    assert x.reshape(-1, 3).mean(0) == pytest.approx([0, 0.25 * 0.015, 0.015], rel=0.03)


@pytest.fixture
def published(tmp_path):
    net, folder = PingNet(Spec(**SMALL, dt=0.3, tau_gaba_ms=9), 0), tmp_path / "ping__tg9"
    folder.mkdir()
    torch.save(net.published(), folder / "weights.pth")
    config = {
        "dt": 0.3,
        "t_ms": 60.0,
        "tau_gaba_ms": 9.0,
        "input_rate": 25.0,
        "input_rates": None,
        "lr": 4e-4,
    }
    (folder / "config.json").write_text(json.dumps(config))
    np.savez(tmp_path / "x.npz", x=np.stack([stroke(), stroke()[::-1]]).reshape(2, 28, 28))
    return net, folder / "weights.pth", tmp_path / "x.npz"


def test_published_files_are_counted_by_projection(published):
    net, path, data = published
    result = spikewatt.profile(path, data, hw="all")
    x = stacked([net.spec.spikes(image, 0) for image in np.load(data)["x"]])
    with torch.no_grad():
        theirs = snnlab_ping.run(snnlab_ping.executor(net.published(), 0.3, 9, record=True), x)
    e, i, wired = (
        theirs["e_spikes"],
        theirs["i_spikes"],
        net.input.count_nonzero(1),
    )
    wanted = {"in→E": (x * wired).sum(), "E→I": e[:-1].sum() * 16, "I→E": i[:-1].sum() * 48}
    wanted["E→out"] = (e * net.output.count_nonzero(1)).sum()
    assert {name: rows(result)[name]["synops_ac"] for name in wanted} == wanted
    assert rows(result)["I"]["neuron_updates"] == 2 * 200 * 16
    energy = result.models[0]["energy"]
    assert energy["loihi2"]["fits"] and energy["spinnaker2"]["fits"]
    for chip in ("loihi1", "truenorth", "odin", "speck", "xylo"):
        assert not energy[chip]["fits"] and "has conductance neurons" in " ".join(energy[chip]["reasons"])
    assert spikewatt.profile(net, data).models[0]["simulated_j"] == result.models[0]["simulated_j"]


@pytest.mark.parametrize("to", ["onnx", "streaming", "lava"])
def test_it_exports(published, tmp_path, to):
    _, path, data = published
    found = spikewatt.export(
        path, tmp_path / "out.onnx", to.replace("streaming", "onnx"), data, streaming=to == "streaming"
    ).report
    if not found["checked"]:
        pytest.skip("Lava is not set up")
    assert [(x["name"], x["differing"]) for x in found["layers"] if x["spikes"]] == [
        ("E", 0),
        ("I", 0),
        ("out", 0),
    ]
    if to == "onnx":
        x = stacked(inputs(published[0].spec, 2)).transpose(0, 1)
        first, again = (spikewatt.profile(own, x).models[0] for own in (path, tmp_path / "out.onnx"))
        assert first["simulated_j"] == again["simulated_j"]


def test_what_cannot_be_run_is_refused(cli, published, tmp_path):
    net, path, data = published
    assert "NIR cannot express" in cli.refuses(
        "export", path, "--data", data, "--to", "nir", "--out", tmp_path / "a.nir"
    )
    assert "conductance" in cli.refuses("profile", path, "--data", data, "--bits", 8)
    assert "as it was trained" in cli.refuses(
        "profile", path, "--data", data, "--encode", "rate", "--steps", 9
    )
    for config, cause in [
        ({"dt": 0.3}, "tau_gaba_ms"),
        ({"dt": 0.25, "tau_gaba": 6}, "refractory"),
        ({"dt": 0.1, "tau_GABA": 6, "train_leak": True}, "train_leak"),
        ([], "JSON"),
    ]:
        path.with_name("config.json").write_text(json.dumps(config))
        assert cause in cli.refuses("profile", path)
    path.with_name("config.json").write_text('{"dt": 0.1, "tau_gaba_ms": 6}')
    torch.save(net.published() | {"W_ie.1": -net.i_to_e.data}, path)
    assert "Dale" in cli.refuses("profile", path)
    path.with_name("config.json").unlink()
    assert "config.json" in cli.refuses("profile", path)
