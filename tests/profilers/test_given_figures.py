"""Figures that users give in place of a run: saved counts that were edited, and densities."""

import json
import zipfile

import numpy as np
import pytest
from spikingjelly.activation_based import neuron
from torch import nn

import spikewatt
from spikewatt import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph
from tests.helpers import spikes

INDEX = "spikewatt-counts.json"


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    layers = nn.Conv2d(1, 2, 3), neuron.IFNode(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2)
    path = tmp_path_factory.mktemp("counts") / "run.counts"
    spikewatt.profile(nn.Sequential(*layers), spikes(2, 3, 1, 6, 6), layout="step").save_counts(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(folder, members):
    with zipfile.ZipFile(folder / "edited.counts", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return folder / "edited.counts"


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (("layers", 2, "inputs"), 0, "layer '4' has 0 as its inputs"),
        (("layers", 2, "dense_macs"), -(10**9), "layer '4' has -1000000000 as its dense_macs"),
        (("layers", 2, "dense_macs"), 1, "more connections than dense MACs"),
        (("layers", 2, "weights"), "many", "layers.2.weights"),
        (("layers", 2, "name"), "0", "two of its layers have one name"),
        (("layers", 2, "after"), ["9"], "follows '9'"),
        (("layers", 2, "through", 0, "window"), [0, 2], "0 as its window"),
        (("layers", 1, "shape"), [2, -4, -4], "-4 as its shape"),
        (("layers", 0, "kernel", "groups"), 0, "0 as its groups"),
        (("layers", 0, "kernel", "stride"), [1], "lacks an axis"),
        (("about", "parameters"), -1, "-1 as its parameters"),
        (("samples",), 0, "0 as its samples"),
    ],
)
def test_an_edited_description_is_refused(cli, tmp_path, members, place, value, cause):
    index = json.loads(members[INDEX])
    holder = index["models"][0]
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value
    assert cause in cli.refuses("profile", zipped(tmp_path, members | {INDEX: json.dumps(index)}))


@pytest.mark.parametrize(
    ("name", "value"), [("totals", -1), ("seconds", np.nan), ("seconds", -1.0), ("labels", -2), ("steps", 0)]
)
def test_an_edited_array_is_refused(cli, tmp_path, members, name, value):
    edited = np.array(value).tobytes() + members[f"0/{name}"][8:]
    assert f"its {name} are not" in cli.refuses("profile", zipped(tmp_path, members | {f"0/{name}": edited}))


def test_per_cent_without_its_sign_is_refused(cli):
    arguments = "profile", "dvsgesture-snn", "--steps", 16, "--density"
    assert "write 4.25%" in cli.refuses(*arguments, "4.25,4.65,6.58,10.53,20.45,33.13")


def pooled(fire):
    nodes = [
        n.Input(name="x", shape=(1, 4)),
        n.Neuron(name="cell", inputs=("x",), fire=fire),
        n.Pool(name="pool", inputs=("cell",), mode="avg", windows=(n.Window(4),)),
        n.Reshape(name="flat", inputs=("pool",), shape=(1,)),
        n.Linear(name="fc", inputs=("flat",), weight=np.ones((5, 1), "f")),
    ]
    return Graph(nodes, ["fc"])


@pytest.mark.parametrize(("fire", "density"), [("ge", 4), ("count", 9)])
def test_pooled_and_integer_spikes_may_be_denser_than_1(fire, density):
    model = spikewatt.profile(pooled(fire), steps=2, density=[density]).models[0]
    assert model["accounting_j"] == pytest.approx(2 * 5 * density * 0.9e-12, abs=0)


@pytest.mark.parametrize(("density", "cause"), [(4.5, "at most 4"), (-0.1, "from 0 up"), (np.nan, "nan")])
def test_a_density_that_cannot_be(density, cause):
    with pytest.raises(UserError, match=cause):
        spikewatt.profile(pooled("ge"), steps=2, density=[density])


def test_a_density_that_no_layer_takes_is_refused(cli):
    assert "No layer reads spikes" in cli.refuses("profile", "dvsgesture-ann", "--steps", 4, "--density", 0.1)
