"""Whether a graph behaves like its source.

Each layer is given the source's own spikes as input. A spike may then differ only where the membrane is
within 0.01% of the threshold, and that neuron is excused from then on.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from spikewatt.data.sparse import Frames, Sparse, dense
from spikewatt.engine.simulator import Simulator
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Agreement:
    spikes: int  # in the source
    differing: int  # places and steps
    excused: int  # neurons
    wrong: int  # neurons


@dataclass(frozen=True)
class Comparison:
    layers: dict[str, Agreement]
    output: np.ndarray  # the graph's, from the source's spikes
    simulator: Simulator
    table: np.ndarray


def _forced(graph: Graph, given: Mapping[str, Sparse]) -> tuple[list[n.Node], dict[str, str]]:
    stand_ins = {name: graph.unused(f"{name}:given") for name in given}
    nodes = [
        replace(node, inputs=tuple(stand_ins.get(x, x) for x in node.inputs)) for node in graph.nodes.values()
    ]
    inputs = [
        n.Input(name=stand_in, shape=graph.shapes[name], spikes=True) for name, stand_in in stand_ins.items()
    ]
    return [*graph.inputs, *inputs, *(node for node in nodes if not isinstance(node, n.Input))], stand_ins


def _differences(ours: Sparse, theirs: Sparse) -> np.ndarray:
    places = np.concatenate([ours.places(), theirs.places()])
    found, inverse = np.unique(places, return_inverse=True)
    return found[np.bincount(inverse, np.concatenate([ours.values, -theirs.values.astype(np.float32)])) != 0]


def _near(node: n.Neuron, shape: n.Shape, cells: np.ndarray, charge: np.ndarray) -> np.ndarray:
    ratio = charge / np.broadcast_to(node.threshold, shape).ravel()[cells]
    levels = np.maximum(np.rint(ratio), 1) if node.fire == "count" or node.reset == "guarded_subtract" else 1
    return np.abs(ratio - levels) <= TOLERANCE * levels


def compare(graph: Graph, sample: Frames, given: Mapping[str, Sparse]) -> Comparison:
    """`given` holds what the source's neurons emitted on `sample`."""
    nodes, stand_ins = _forced(graph, given)
    inputs, simulator = (
        (sample, *given.values()),
        Simulator(Graph(nodes, [*given, *(stand_ins.get(x, x) for x in graph.outputs)])),
    )
    outputs, table = simulator.run(*inputs)
    layers, probes, firsts = {}, [], {}
    for (name, theirs), ours in zip(given.items(), outputs, strict=False):
        steps, cells = np.divmod(_differences(ours, theirs), np.prod(theirs.shape))
        neurons, first = np.unique(cells, return_index=True)
        layers[name] = Agreement(int(theirs.values.sum(dtype=np.float64)), len(cells), 0, len(neurons))
        if len(neurons) and isinstance(node := simulator.graph.nodes[name], n.Neuron):
            firsts[name] = node, neurons, steps[first]
            probe = replace(node, name=graph.unused(f"{name}:near"), emits="charge")
            probes += [probe, n.Gather(name=f"{probe.name}:cells", inputs=(probe.name,), index=neurons)]
    if probes:
        charges, _ = Simulator(Graph([*nodes, *probes], [probe.name for probe in probes[1::2]])).run(*inputs)
        for (name, (node, neurons, steps)), charge in zip(firsts.items(), charges, strict=True):
            with np.errstate(all="ignore"):
                near = _near(node, graph.shapes[name], neurons, dense(charge)[steps, np.arange(len(neurons))])
            layers[name] = replace(layers[name], excused=int(near.sum()), wrong=int((~near).sum()))
    return Comparison(layers, dense(outputs[len(given)]), simulator, table)
