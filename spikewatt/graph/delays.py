"""Delays that differ between the elements of a layer, built from whole-layer delays."""

from dataclasses import replace

import numpy as np

from spikewatt import limits
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph


def _late(graph: Graph, source: str, steps: int) -> str:
    delay = n.Delay(name=f"{source}:delay", inputs=(source,), shape=graph.shapes[source], steps=steps)
    return graph.add(delay) if steps else source


def delayed(graph: Graph, source: str | n.Linear, steps: np.ndarray | int) -> str:
    """`source` is a node of the graph, or weights to add.

    Weights are split by delay, so that each part is billed only for the spikes that arrive in time.
    """
    limits.check("Steps of delay", np.max(steps), limits.DELAY, "Check the model file, and --dt.")
    if np.ptp(steps) == 0:
        return _late(graph, source if isinstance(source, str) else graph.add(source), int(np.max(steps)))
    name, shape = (
        (source, graph.shapes[source]) if isinstance(source, str) else (source.name, source.weight.shape[:1])
    )
    each, parts = np.broadcast_to(steps, shape).ravel(), []
    for length in np.unique(each):
        rows = np.flatnonzero(each == length)
        if isinstance(source, str):
            part: n.Node = n.Gather(name=f"{name}:part", inputs=(source,), index=rows)
        else:
            part = replace(
                source, weight=source.weight[rows], bias=None if source.bias is None else source.bias[rows]
            )
        parts.append(_late(graph, graph.add(part), int(length)))
    joined = graph.add(n.Concat(name=f"{name}:parts", inputs=tuple(parts)))
    index = np.argsort(np.argsort(each, kind="stable")).reshape(shape)
    return graph.add(n.Gather(name=f"{name}:delayed", inputs=(joined,), index=index))


def with_synaptic_delays(graph: Graph, weights: n.Linear, steps: np.ndarray) -> str:
    """Add weights whose synapses wait for `steps`, which broadcast against them.

    Where a neuron's synapses differ in their delay, the weights stay one layer, which is billed as a spike
    arrives. Parts that are not billed then take out what comes too early, and add it again on time.
    """
    if (steps == steps[:, :1]).all():
        return delayed(graph, weights, steps[:, 0])
    parts = [graph.add(weights)]
    for length in np.unique(steps[steps != 0]):
        waiting = replace(
            weights, name=f"{weights.name}:part", weight=weights.weight * (steps == length), billed="never"
        )
        early = graph.add(waiting)
        parts.append(graph.add(n.Affine(name=f"{early}:out", inputs=(early,), scale=-1.0)))
        parts.append(delayed(graph, early, int(length)))
    return graph.add(n.Add(name=f"{weights.name}:delayed", inputs=tuple(parts)))
