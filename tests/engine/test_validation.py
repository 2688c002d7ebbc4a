"""Graphs that no kernel may see."""

from dataclasses import replace

import numpy as np
import pytest

from spikewatt import UserError
from spikewatt.engine.simulator import Simulator
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph

X = n.Input(name="x", shape=(2, 4))
CONV = n.Conv(weight=np.ones((2, 2, 3), "f"), windows=(n.Window(3),))


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (n.Gather(index=np.array([0, -2])), "-2 as its index"),
        (n.Gather(index=np.array([0.5])), "no whole numbers"),
        (n.Gather(index=np.array([8])), "picks element 8"),
        (n.Concat(axis=-1), "no axis -1"),
        (n.Softmax(axis=2), "no axis 2"),
        (n.Reshape(shape=(-2, -4)), "empty shape"),
        (replace(CONV, groups=0), "0 as its groups"),
        (replace(CONV, windows=(n.Window(2),)), r"its kernel is \[2\]"),
        (replace(CONV, windows=(n.Window(3, 1.0),)), "as its windows"),
        (replace(CONV, weight=np.ones((0, 2, 3))), "as its weight"),
        (n.Pool(mode="max", windows=()), "0-D"),
        (n.OneToOne(weight=np.ones(4), bias=np.ones(4)), "takes no bias"),
        (n.Neuron(threshold=np.float32("nan")), "NaN or infinity in its threshold"),
        (n.Neuron(threshold="1"), "as its threshold"),
        (n.Neuron(threshold=0.0, fire="count"), "not above 0"),
        (n.LoihiNeuron(current_keep=4097.0, voltage_keep=0.0, threshold=1.0), "4097 as its current_keep"),
        (n.ReLU(inputs=("x", "x")), "cannot read 2 inputs"),
        (n.ReLU(inputs=("y",)), "reads 'y', which the network lacks"),
        (n.Delay(inputs=("y",), shape=(2, 4)), "reads 'y', which the network lacks"),
    ],
)
def test_a_faulty_layer_is_named(node, cause):
    with pytest.raises(UserError, match=f"Layer 'bad' .*{cause}"):
        Graph([X, replace(node, name="bad", inputs=node.inputs or ("x",))], ["bad"])


def test_an_output_must_be_a_layer():
    with pytest.raises(UserError, match="output is 'y'"):
        Graph([X], ["y"])


def test_the_simulator_validates_a_graph_that_was_changed_after_it_was_built():
    graph = Graph([X, n.Delay(name="wait", inputs=("x",), shape=(2, 4))], ["wait"])
    graph.nodes["wait"] = replace(graph.nodes["wait"], steps=0)
    with pytest.raises(UserError, match="0 as its steps"):
        Simulator(graph)


def test_offsets_past_32_bits_are_refused():
    wide = n.Window(3, padding=(2**24, 2**24), dilation=2**24)
    conv = n.Conv(name="conv", inputs=("x",), weight=np.ones((1024, 2, 3), "f"), windows=(wide,))
    with pytest.raises(UserError, match="past the limit"):
        Simulator(Graph([X, conv], ["conv"]))
