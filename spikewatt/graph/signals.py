"""Which signals are spikes, read from the network's structure alone (counting rules 2 and 3)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spikewatt.counts import DATA
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph


@dataclass(frozen=True)
class Spikes:
    """Spikes, perhaps after linear plumbing. `unit` is what one adds, if that is the same for all."""

    unit: float | None = 1.0


@dataclass(frozen=True)
class Analog:
    source: str  # what made it a number


Carried = Spikes | Analog


def scaled(signal: Carried, scale: n.Parameter, shift: n.Parameter = 0.0) -> Carried:
    if isinstance(signal, Analog):
        return signal
    if signal.unit is None or np.any(shift) or np.ptp(scale) != 0:
        return Spikes(None)
    return Spikes(signal.unit * float(np.ravel(scale)[0]))


def joined(signals: Sequence[Carried]) -> Carried:
    """The sum or concatenation of signals."""
    for signal in signals:
        if isinstance(signal, Analog):
            return signal
    return signals[0] if len(set(signals)) == 1 else Spikes(None)


def largest(signal: Carried, name: str) -> Carried:
    """A maximum of spikes is a spike, as long as more spikes mean a larger value."""
    return signal if isinstance(signal, Analog) or (signal.unit or 0) > 0 else Analog(name)


def _carried(graph: Graph, node: n.Node, reads: list[Carried]) -> Carried:
    match node:
        case n.Input():
            return Spikes() if node.spikes else Analog(DATA)
        case _ if isinstance(node, n.AnyNeuron) and node.spiking:
            return Spikes()
        case n.Affine():
            return scaled(reads[0], node.scale, node.shift)
        case n.Pool(mode="max") | n.OverTime(how="max"):
            return largest(reads[0], node.name)
        case n.Pool():
            return scaled(reads[0], 1 / node.divisors(graph.shapes[node.inputs[0]]))
        case n.OverTime(how="mean"):
            return joined([reads[0], Spikes(None)])
        case n.Add() | n.Concat() | n.Reshape() | n.Gather() | n.Delay() | n.OverTime():
            return joined(reads)
    return Analog(node.name)


def classify(graph: Graph) -> dict[str, Carried]:
    """What each node emits. A delay starts as plain spikes, and is demoted until nothing changes."""
    signals: dict[str, Carried] = dict.fromkeys(graph.nodes, Spikes())
    delays = [node for node in graph.nodes.values() if isinstance(node, n.Delay)]
    while True:
        for node in graph.nodes.values():
            if not isinstance(node, n.Delay):
                signals[node.name] = _carried(graph, node, [signals[name] for name in node.inputs])
        demoted = {node.name: joined([signals[node.name], signals[node.inputs[0]]]) for node in delays}
        if all(signals[name] == signal for name, signal in demoted.items()):
            return signals
        signals |= demoted


def is_binary(graph: Graph, name: str) -> bool:
    """Whether a node can only emit 0 and 1."""
    node = graph.nodes[name]
    if isinstance(node, n.AnyNeuron):
        return node.spiking and getattr(node, "fire", "") != "count"
    if isinstance(node, n.Input):
        return node.spikes
    keeps = isinstance(node, n.Reshape | n.Gather | n.Concat) or getattr(node, "mode", "") == "max"
    return keeps and all(is_binary(graph, source) for source in node.inputs)


def sums_input_spikes(graph: Graph) -> str:
    """A node that adds up the input's spikes before any weights, so that opposite signs would cancel."""
    signals = classify(graph)
    carrying = {node.name for node in graph.inputs if node.spikes}
    for name, node in graph.nodes.items():
        is_plumbing = isinstance(signals[name], Spikes) and not isinstance(node, n.AnyNeuron)
        if is_plumbing and not carrying.isdisjoint(node.inputs):
            if isinstance(node, n.Add | n.OverTime) or (isinstance(node, n.Pool) and node.mode != "max"):
                return name
            carrying.add(name)
    return ""


def with_arrivals(graph: Graph) -> tuple[Graph, dict[str, str]]:
    """Add nodes that count how many spikes reach each place, whatever they are scaled by on the way.

    Returns the larger graph, and for each node that emits spikes the node that emits their number.
    """
    signals = classify(graph)
    arrivals: dict[str, str] = {}
    for name, signal in signals.items():
        node = graph.nodes[name]
        plain = signal == Spikes() and all(arrivals.get(source, source) == source for source in node.inputs)
        if plain or (isinstance(node, n.AnyNeuron) and node.spiking):
            arrivals[name] = name
        elif isinstance(signal, Spikes):
            arrivals[name] = graph.unused(f"{name}:arrivals")
    counters: list[n.Node] = []
    for name, counter in arrivals.items():
        if counter != name:
            node = graph.nodes[name]
            match node:
                case n.Affine() if not np.all(passes := np.logical_or(node.scale, node.shift)):
                    node = replace(node, scale=passes.astype(np.float64), shift=0.0)
                case n.Affine():
                    node = n.Reshape(shape=graph.shapes[name], inputs=node.inputs)
                case n.Pool(mode="avg"):
                    node = replace(node, mode="sum")
                case n.OverTime(how="mean"):
                    node = replace(node, how="sum")
            counters.append(replace(node, name=counter, inputs=tuple(arrivals[x] for x in node.inputs)))
    return Graph([*graph.nodes.values(), *counters], graph.outputs), arrivals
