"""Lava-DL's network.net → Graph, as Lava's fixed-point models run it.

In Lava each connection takes a step, and a layer is cleared when a sample's first step reaches it. That
pipeline is taken out here: step t of a layer behind d connections is Lava's step t + d.
"""

import math
from typing import Any

import numpy as np

from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph.delays import delayed
from spikewatt.graph.network import Graph
from spikewatt.importers.hdf5 import text

Tree = dict[str, Any]
_FULL, _UNIT = 4096, 64


def _neuron(graph: Graph, name: str, layer: Tree, source: str, ties: bool) -> str:
    neuron, shape = layer["neuron"], graph.shapes[source]
    kind = text(neuron["type"])
    if kind not in ("LOIHI", "CUBA") or np.any(neuron.get("gradedSpike", False)):
        word = "sigma-delta" if kind == "SDNN" else f"graded {kind}" if kind in ("LOIHI", "CUBA") else kind
        raise UserError(
            f"Layer {name!r} has {word} neurons, which spikewatt cannot run. Give a LIF or CUBA network."
        )
    if np.any(neuron.get("refDelay", 1) > 1) or np.any(neuron.get("wgtExp", 0)):
        raise UserError(
            f"Layer {name!r} has a refractory delay or a weight exponent, which spikewatt cannot run."
        )

    def each(value: Any) -> n.Parameter:
        array = np.asarray(value, np.float64)
        return float(array.flat[0]) if array.size == 1 else array.reshape(-1, *[1] * (len(shape) - 1))

    biased = text(layer["type"]) != "input"  # there, the data is the bias, and bypasses the current
    node = n.LoihiNeuron(
        name=f"{name}.neuron",
        inputs=(source,),
        current_keep=(_FULL - each(neuron["iDecay"])) * biased,
        voltage_keep=_FULL - each(neuron["vDecay"]),
        threshold=_UNIT * each(neuron["vThMant"]) - ties,
        bias=_UNIT * each(layer.get("bias", 0)) * biased,
    )
    return graph.add(node)


def _connection(graph: Graph, name: str, layer: Tree, source: str) -> str:
    weight, steps = np.asarray(layer["weight"], np.float32), np.asarray(layer.get("delay", 0)).astype(int)
    if (weight != np.rint(weight)).any():
        raise UserError(
            f"Layer {name!r} has weights that are no integers. Export it with Lava-DL's export_hdf5."
        )
    if text(layer["type"]) == "dense":
        flat = graph.reshaped(source, (math.prod(graph.shapes[source]),))
        return delayed(graph, n.Linear(name=name, inputs=(flat,), weight=np.atleast_2d(weight)), steps)
    given = weight.shape[2:], layer["stride"], layer["padding"], layer["dilation"]
    windows = tuple(
        n.Window(k, s, (p, p), d)
        for k, s, p, d in zip(*(np.broadcast_to(x, 2).tolist() for x in given), strict=True)
    )
    conv = graph.add(
        n.Conv(name=name, inputs=(source,), weight=weight, windows=windows, groups=int(layer["groups"]))
    )
    return delayed(graph, conv, steps.reshape(-1, 1, 1))


def _input_shape(first: Tree) -> n.Shape:
    if text(first["type"]) == "dense":
        return (np.shape(first["weight"])[-1],)
    if text(first["type"]) != "input":
        raise UserError(
            "The network starts with no input layer, so its input's shape is unknown. Export it with one."
        )
    shape = tuple(int(size) for size in np.ravel(first["shape"]))
    return (max(shape),) if math.prod(shape) == max(shape) else shape


def convert(tree: Tree, ties: bool) -> tuple[Graph, list[str]]:
    """With `ties`, a neuron fires on reaching its threshold, as in early SLAYER. Loihi must pass it."""
    layers = [tree["layer"][key] for key in sorted(tree["layer"], key=int)]
    graph, notes = Graph(), ["Loihi's integer neurons, with Lava's pipeline delay taken out"]
    notes += ["neurons fire on reaching the threshold, which Loihi's do not"] * ties
    last = graph.add(n.Input(shape=_input_shape(layers[0])))
    for number, layer in enumerate(layers):
        kind = text(layer["type"])
        name = f"{kind}{number}"
        if kind in ("dense", "conv"):
            last = _neuron(graph, name, layer, _connection(graph, name, layer, last), ties)
        elif kind == "input" and "neuron" in layer:
            last = _neuron(graph, name, layer, last, ties)
            notes.append("the data is the bias of the input neurons")
        elif kind not in ("input", "flatten"):
            raise UserError(
                f"Layer {name!r} is of the kind {kind!r}, which Lava does not run. Export it without."
            )
    return Graph(graph.nodes.values(), [last]), notes
