"""Moves gains and offsets, such as batch norm, back into the weights that come before them."""

from collections import Counter
from dataclasses import replace

import numpy as np

from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph, components


def by_channel(value: n.Parameter, shape: n.Shape) -> np.ndarray | None:
    """One number for each channel, if that is all that varies."""
    rows = np.broadcast_to(value, shape).reshape(shape[0], -1)
    return rows[:, 0].astype(np.float64) if (rows == rows[:, :1]).all() else None


class Draft:
    """A graph whose nodes can be replaced, each keeping its shape."""

    def __init__(self, graph: Graph) -> None:
        self.nodes, self.shapes, self.outputs = dict(graph.nodes), dict(graph.shapes), list(graph.outputs)
        self.uses = Counter([*graph.outputs, *(x for node in graph.nodes.values() for x in node.inputs)])

    def after(self, source: str, node: n.Node) -> str:
        """A new node of the same shape, for one reader of `source` to read in its place."""
        name = next(
            x for number in range(1, 10**6) if (x := f"{source}:{node.kind}{number}") not in self.nodes
        )
        self.nodes[name], self.shapes[name] = replace(node, name=name, inputs=(source,)), self.shapes[source]
        self.uses[name] = 1
        return name

    def scaled(self, name: str, scale: n.Parameter, shift: n.Parameter = 0.0) -> str:
        """What one reader should read for `name` × scale + shift. It is folded in if none else does."""
        node, shape = self.nodes[name], self.shapes[name]
        if isinstance(node, n.Affine) and self.uses[name] == 1:
            del self.nodes[name]
            return self.scaled(node.inputs[0], node.scale * scale, node.shift * scale + shift)
        if np.all(np.equal(scale, 1)) and not np.any(shift):
            return name
        folded = self._folded(node, shape, scale, shift) if self._ends_in_weights(name) else None
        if folded is None:
            return self.after(name, n.Affine(scale=scale, shift=shift))
        self.nodes[name] = folded
        return name

    def _ends_in_weights(self, name: str) -> bool:
        node = self.nodes[name]
        passes = isinstance(node, n.Add | n.Reshape | n.Pool | n.Delay | n.Affine)
        return self.uses[name] == 1 and (
            isinstance(node, n.Synapses) or (passes and any(map(self._ends_in_weights, node.inputs)))
        )

    def _folded(self, node: n.Node, shape: n.Shape, scale: n.Parameter, shift: n.Parameter) -> n.Node | None:
        gains, offsets = by_channel(scale, shape), by_channel(shift, shape)
        if isinstance(node, n.Linear | n.Conv) and gains is not None and offsets is not None:
            weight = node.weight * gains.reshape(-1, *[1] * (node.weight.ndim - 1))
            bias = offsets + (0 if node.bias is None else node.bias * gains)
            return replace(
                node, weight=weight.astype(np.float32), bias=bias.astype(np.float32) if bias.any() else None
            )
        if isinstance(node, n.Add):
            first, *rest = sorted(node.inputs, key=lambda x: not isinstance(self.nodes[x], n.Linear | n.Conv))
            return replace(
                node, inputs=(self.scaled(first, scale, shift), *(self.scaled(x, scale) for x in rest))
            )
        if isinstance(node, n.Reshape):
            scale, shift = (
                np.broadcast_to(x, shape).reshape(self.shapes[node.inputs[0]]) if np.ndim(x) else x
                for x in (scale, shift)
            )
        elif isinstance(node, n.OneToOne) and not np.any(shift):
            return replace(node, weight=np.asarray(node.weight * scale, np.float32))
        elif isinstance(node, n.Pool) and gains is not None and gains.min() > 0 and not np.any(shift):
            scale = gains.reshape(-1, *[1] * (len(shape) - 1))
        elif not isinstance(node, n.Delay) or np.any(shift):
            return None
        return replace(node, inputs=(self.scaled(node.inputs[0], scale, shift),))

    def fold(self) -> None:
        for name in list(self.nodes):
            if name in self.nodes and not isinstance(node := self.nodes[name], n.Affine | n.Delay):
                self.nodes[name] = replace(node, inputs=tuple(self.scaled(x, 1.0) for x in node.inputs))
        self.outputs = [self.scaled(name, 1.0) for name in self.outputs]

    def graph(self) -> Graph:
        """Without the plumbing that nothing reads any more."""
        counted = [name for name, node in self.nodes.items() if isinstance(node, n.Synapses | n.AnyNeuron)]
        needs = {"": [*self.outputs, *counted]} | {
            name: list(node.inputs) for name, node in self.nodes.items()
        }
        kept = set()
        for members in components(needs):
            kept.update(members)
            if "" in members:
                break
        return Graph((node for name, node in self.nodes.items() if name in kept), self.outputs)


def without_readout(graph: Graph) -> tuple[Graph, str | None]:
    """The graph up to its final reduction over time, and that reduction; unchanged if layers follow one."""
    last, others = (
        graph.nodes[graph.outputs[0]],
        [x for x in graph.nodes.values() if x.name != graph.outputs[0]],
    )
    late = any(isinstance(x, n.OverTime) or getattr(x, "billed", None) == "last" for x in others)
    return (
        (Graph(others, last.inputs), last.how) if isinstance(last, n.OverTime) and not late else (graph, None)
    )
