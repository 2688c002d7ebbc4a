"""Whether a graph behaves like its source.

Each layer is given the source's own spikes as input. A spike may then differ only where the membrane is
within 0.01% of the threshold, and that neuron is excused from then on.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spikewatt.data.sparse import Frames, Sparse, dense
from spikewatt.engine.simulator import Simulator
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph

TOLERANCE, OUTPUT_TOLERANCE = 1e-4, 1e-3
_AT_ONCE = 2**17  # spikes that are compared, at 50 bytes each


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
    table: np.ndarray
    probed: bool  # whether a layer reads a firing neuron's membrane

    def fault(self, output: np.ndarray) -> str:
        """How the source, which gave `output`, behaves otherwise; empty if it does not."""
        for name, agreement in self.layers.items():
            if agreement.wrong:
                return f"{agreement.wrong:,} neurons of {name!r} spiked differently"
        excused = self.probed and any(agreement.excused for agreement in self.layers.values())
        if self.output.size != output.size or len(self.output) != len(output):
            return "the output has another shape"
        close = np.abs(self.output.ravel() - output.ravel()) <= OUTPUT_TOLERANCE * np.abs(output).max()
        return "" if excused or close.all() else "the output differed"


def differences(ours: Sparse, theirs: Sparse) -> np.ndarray:
    """The flat places in [steps, ...] at which they differ."""
    if len(ours) > 1 and len(ours.cells) + len(theirs.cells) > _AT_ONCE:
        half = len(ours) // 2
        later = differences(ours[half:], theirs[half:]) + half * math.prod(ours.shape)
        return np.append(differences(ours[:half], theirs[:half]), later)
    places = np.concatenate([ours.places(), theirs.places()])
    found, inverse = np.unique(places, return_inverse=True)
    return found[np.bincount(inverse, np.concatenate([ours.values, -theirs.values.astype(np.float32)])) != 0]


def _near(
    node: n.Neuron | n.Conductance, shape: n.Shape, cells: np.ndarray, charge: np.ndarray
) -> np.ndarray:
    ratio = charge / np.broadcast_to(node.threshold, shape).ravel()[cells]
    several = isinstance(node, n.Neuron) and (node.fire == "count" or node.reset == "guarded_subtract")
    levels = np.maximum(np.rint(ratio), 1) if several else 1
    return np.abs(ratio - levels) <= TOLERANCE * levels


class Comparer:
    """For the spiking layers `names`."""

    def __init__(self, graph: Graph, names: Sequence[str]) -> None:
        self.graph, self.names = graph, names
        given = {name: graph.unused(f"{name}:given") for name in names}
        inputs = [n.Input(name=own, shape=graph.shapes[name], spikes=True) for name, own in given.items()]
        others = [node for node in graph.nodes.values() if not isinstance(node, n.Input)]
        others = [replace(node, inputs=tuple(given.get(x, x) for x in node.inputs)) for node in others]
        self._nodes = [*graph.inputs, *inputs, *others]
        self.simulator = Simulator(Graph(self._nodes, [*names, *(given.get(x, x) for x in graph.outputs)]))

    def compare(self, sample: Frames, emitted: Mapping[str, Sparse]) -> Comparison:
        """`emitted` is what the source's neurons gave on `sample`."""
        graph, inputs = self.graph, (sample, *(emitted[name] for name in self.names))
        outputs, table = self.simulator.run(*inputs)
        layers, probes, firsts = {}, list[n.Node](), {}
        for name, ours in zip(self.names, outputs, strict=False):
            steps, cells = np.divmod(differences(ours, emitted[name]), np.prod(ours.shape))
            neurons, first = np.unique(cells, return_index=True)
            layers[name] = Agreement(
                int(emitted[name].values.sum(dtype=np.float64)), len(cells), 0, len(neurons)
            )
            if len(neurons) and isinstance(
                node := self.simulator.graph.nodes[name], n.Neuron | n.Conductance
            ):
                firsts[name] = node, neurons, steps[first]
                probe = replace(node, name=graph.unused(f"{name}:near"), emits="charge")
                probes += [probe, n.Gather(name=f"{probe.name}:cells", inputs=(probe.name,), index=neurons)]
        if probes:
            charges, _ = Simulator(Graph([*self._nodes, *probes], [x.name for x in probes[1::2]])).run(
                *inputs
            )
            for (name, (node, neurons, steps)), charge in zip(firsts.items(), charges, strict=True):
                with np.errstate(all="ignore"):
                    near = _near(
                        node, graph.shapes[name], neurons, dense(charge)[steps, np.arange(len(neurons))]
                    )
                layers[name] = replace(layers[name], excused=int(near.sum()), wrong=int((~near).sum()))
        probed = any(isinstance(node, n.Neuron) and node.emits != "output" for node in graph.nodes.values())
        return Comparison(layers, dense(outputs[len(self.names)]), table, probed)
