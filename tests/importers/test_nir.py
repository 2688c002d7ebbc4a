"""NIR files, written by the nir package, against Euler loops written here."""

import h5py
import nir
import numpy as np
import pytest
import torch
from spikingjelly.activation_based import functional, neuron, nir_exchange
from torch import nn

import spikewatt
from spikewatt import UserError
from tests.helpers import on_grid, rows, spikes, total

RNG = np.random.default_rng(0)
W, R = (np.round(RNG.normal(0.3, 1, shape) * 8) / 8 for shape in ((6, 4), (6, 6)))
X, ONES = spikes(2, 30, 4), np.ones(6)
DT = 2.0**-10


def saved(tmp_path, nodes, edges, size=4, **metadata):
    ends = {"in": nir.Input({"input": np.array([size])}), "out": nir.Output({"output": np.array([6])})}
    nir.write(tmp_path / "net.nir", nir.NIRGraph(ends | nodes, edges, metadata, type_check=False))
    return tmp_path / "net.nir"


def chain(*names):
    return list(zip(("in", *names), (*names, "out"), strict=True))


def cuba():
    return nir.CubaLIF(2 * DT * ONES, 4 * DT * ONES, 2 * ONES, 0 * ONES, 0.5 * ONES, -0.25 * ONES, w_in=2.0)


def euler(x, recurrent=0 * R, late=1):
    i, v, out = np.zeros(6), np.zeros(6), [np.zeros(6)] * late
    for step in x:
        i = i + (2 * (W @ step + recurrent @ out[-late]) - i) / 2
        v = v + (2 * i - v) / 4
        out.append(v > 0.5)
        v = np.where(out[-1], -0.25, v)
    return np.array(out[late:], int)


def emitted(result, name):
    return [result.counts[0].per_step(name, "spikes", sample).tolist() for sample in range(len(X))]


def test_time_constants_need_a_step(tmp_path):
    nodes = {"fc": nir.Linear(W), "lif": cuba()}
    with pytest.raises(UserError, match="--dt"):
        spikewatt.profile(saved(tmp_path, nodes, chain("fc", "lif")), X)
    with pytest.raises(UserError, match="shorter than dt"):
        spikewatt.profile(tmp_path / "net.nir", X, dt=1)
    expected = [euler(x).sum(1).tolist() for x in X]
    assert emitted(spikewatt.profile(tmp_path / "net.nir", X, dt=DT), "lif") == expected
    assert emitted(spikewatt.profile(saved(tmp_path, nodes, chain("fc", "lif"), dt=DT), X), "lif") == expected
    with pytest.raises(UserError, match="records dt"):
        spikewatt.profile(tmp_path / "net.nir", X, dt=DT / 2)


@pytest.mark.parametrize("late", [1, 3])
def test_a_nested_recurrent_graph(tmp_path, late):
    ends = {"input": nir.Input({"input": np.array([6])}), "output": nir.Output({"output": np.array([6])})}
    inner, loop = {"lif": cuba(), "w": nir.Linear(R)}, [("lif", "w"), ("w", "lif")]
    if late > 1:
        inner["wait"], loop = nir.Delay(late * DT * ONES), [("lif", "w"), ("w", "wait"), ("wait", "lif")]
    cell = nir.NIRGraph(ends | inner, [("input", "lif"), *loop, ("lif", "output")], {})
    result = spikewatt.profile(
        saved(tmp_path, {"fc": nir.Linear(W), "cell": cell}, chain("fc", "cell")), X, dt=DT
    )
    expected = [euler(x, R, late) for x in X]
    assert emitted(result, "cell.lif") == [out.sum(1).tolist() for out in expected]
    assert (
        rows(result)["cell.w"]["synops_ac"] == sum((out[:-late] @ (R != 0).T).sum() for out in expected) > 0
    )


def test_each_delay_drops_only_its_own_late_spikes(tmp_path):
    delays = np.array([0, 1, 2, 0, 5, 1])
    nodes = {
        "fc": nir.Linear(np.ones((6, 4))),
        "wait": nir.Delay(delays * DT),
        "fire": nir.Threshold(0.5 * ONES),
    }
    result = spikewatt.profile(saved(tmp_path, nodes, chain(*nodes)), X, dt=DT)
    assert rows(result)["fc"]["synops_ac"] == sum(X[:, : 30 - late].sum() for late in delays)
    assert rows(result)["fc"]["dense_macs"] == 2 * 30 * 24
    assert rows(result)["fire"]["spikes"] == sum(X[:, : 30 - late].any(axis=2).sum() for late in delays)


def test_an_older_file_without_reset_values(tmp_path):
    path = saved(
        tmp_path,
        {"fc": nir.Affine(np.full((6, 1), 0.25), 0.125 * ONES), "if": nir.IF(ONES, ONES)},
        chain("fc", "if"),
        1,
    )
    with h5py.File(path, "a") as file:
        del file["node/nodes/if/v_reset"]
    counts = spikewatt.profile(path, np.ones((1, 6, 1))).counts[0]
    assert counts.per_step("if", "spikes", 0).tolist() == [0, 0, 6, 0, 0, 6]


def test_spikingjellys_if_neurons_need_their_step(tmp_path):
    net = on_grid(nn.Sequential(nn.Linear(4, 16), neuron.IFNode(v_threshold=0.99)))
    nir_exchange.export_to_nir(net, torch.zeros(1, 4), save_path=tmp_path / "if.nir")
    with pytest.raises(UserError, match=r"r = 10000.*--dt SECONDS: 0\.0001"):
        spikewatt.profile(tmp_path / "if.nir", X)
    functional.reset_net(net)
    expected = sum(int(net(step).sum()) for step in torch.from_numpy(X).transpose(0, 1))
    assert 0 < total(spikewatt.profile(tmp_path / "if.nir", X, dt=1e-4), "spikes") == expected < 2 * 30 * 16


def test_a_step_does_not_silence_if_neurons_whose_r_is_1(tmp_path):
    nodes = {"fc": nir.Linear(np.full((6, 4), 1 / DT)), "if": nir.IF(ONES, 1.5 * ONES)}
    with pytest.raises(UserError, match=r"r = 1, so --dt would scale.*leave out --dt"):
        spikewatt.profile(saved(tmp_path, nodes, chain(*nodes)), X, dt=DT)
    recorded = spikewatt.profile(saved(tmp_path, nodes, chain(*nodes), dt=DT), np.eye(4)[None])
    assert recorded.counts[0].per_step("if", "spikes", 0).tolist() == [0, 6, 0, 6]
    with pytest.raises(UserError, match="one time step above 0"):
        spikewatt.profile(saved(tmp_path, nodes, chain(*nodes), dt=-DT), X)


def test_refusals(tmp_path):
    path = saved(tmp_path, {"fc": nir.Linear(W), "if": nir.IF(ONES, ONES)}, chain("fc", "if"))
    with pytest.raises(UserError, match=r"frames of \[4\].*holds \[5\]"):
        spikewatt.profile(path, np.ones((1, 3, 5)))
    with pytest.raises(UserError, match="--encode"):
        spikewatt.profile(path, np.ones((3, 4)))
    with h5py.File(path, "a") as file:
        file["node/nodes/if/type"][()] = "Izhikevich"
    with pytest.raises(UserError, match="'if' is a Izhikevich"):
        spikewatt.profile(path, X)
    with h5py.File(path, "a") as file:
        file.create_dataset("node/nodes/fc/huge", (10**6, 10**6), "f4", chunks=True)
    with pytest.raises(UserError, match="past the limit"):
        spikewatt.profile(path, X)
