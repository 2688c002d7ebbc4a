"""The rows of a graph's Counts: what each layer is, and what feeds it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from spikewatt.counts import DATA, Kernel, Layer, Stage
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph
from spikewatt.graph.signals import Analog, classify

Step = TypeVar("Step")
_MOST_BITS, _GLANCE = 16, 4096


def weight_bits(weight: np.ndarray) -> int | None:
    """The signed bits that hold the weights exactly, as multiples of one step."""
    sizes = np.abs(weight.ravel())
    levels = np.unique(sizes[:_GLANCE])
    if (
        len(levels) > 1 and levels[-1] > 2**_MOST_BITS * np.diff(levels).min()
    ):  # a glance rules out most floats
        return None
    levels = np.unique(sizes[sizes > 0]).astype(np.float64)
    if not len(levels):
        return 1
    whole = levels[-1] < 2**31 and (levels == np.rint(levels)).all()
    step = np.gcd.reduce(levels.astype(np.int64)) if whole else np.diff(levels, prepend=0).min()
    top = max(weight.max() / step + 1, -weight.min() / step)
    exact = top < 2**_MOST_BITS and np.allclose(levels / step, np.rint(levels / step), rtol=0, atol=1e-3)
    return math.ceil(math.log2(round(top))) + 1 if exact else None


def kernel(windows: Sequence[n.Window], shape: n.Shape, groups: int) -> Kernel:
    """`shape` is the input's."""
    sizes = ((x.size, x.stride, max(x.padding), x.dilation) for x in windows)
    size, stride, padding, dilation = zip(*sizes, strict=True)
    return Kernel(shape[0], shape[1:], size, stride, padding, dilation, groups)


def pool_stage(node: n.Pool, inputs: int, outputs: int) -> Stage:
    size, stride = zip(*((x.size, x.stride) for x in node.windows), strict=True)
    return Stage("max-pool" if node.mode == "max" else "sum-pool", inputs, outputs, size, stride)


def traits(node: n.AnyNeuron) -> tuple[str, ...]:
    if not isinstance(node, n.Neuron):
        return ("value",)
    return (node.reset, *["multi-spike"] * (node.fire == "count"))


def wired(
    layer: Layer, reads: Iterable[Step], look: Callable[[Step], tuple[str | Stage | None, Iterable[Step]]]
) -> Layer:
    """Walk back to the rows that feed a layer. `look` gives a row's name or a stage, and what it reads."""
    waiting, seen, after, through = list(reads), set(), dict[str, None](), dict[Stage, None]()
    while waiting:
        if (step := waiting.pop()) not in seen:
            seen.add(step)
            found, earlier = look(step)
            if isinstance(found, str):
                after[found] = None
            else:
                through |= {found: None} if found else {}
                waiting += earlier
    return replace(layer, after=tuple(reversed(after)), through=tuple(reversed(through)))


def _reading(graph: Graph, node: n.Node, signal: object) -> dict[str, Any]:
    kind = {"reads": "analog", "source": signal.source} if isinstance(signal, Analog) else {"reads": "spikes"}
    return {**kind, "inputs": math.prod(graph.shapes[node.inputs[0]])}


def _synapses(graph: Graph, node: n.Synapses, signal: object) -> Layer:
    given, shape = graph.shapes[node.inputs[0]], graph.shapes[node.name]
    weight = np.broadcast_to(node.weight, shape) if isinstance(node, n.OneToOne) else node.weight
    dense = connections = math.prod(shape) * node.fan_in
    if isinstance(node, n.Conv):
        taps = (
            int(window.taps_met(length)[1].sum())
            for window, length in zip(node.windows, given[1:], strict=True)
        )
        connections = math.prod(weight.shape[:2]) * math.prod(taps)
    return Layer(
        node.name,
        node.kind,
        math.prod(shape),
        **_reading(graph, node, signal),
        dense_macs=dense,
        connections=connections,
        weights=weight.size,
        nonzero_weights=int(np.count_nonzero(weight)),
        shape=shape,
        kernel=kernel(node.windows, given, node.groups) if isinstance(node, n.Conv) else None,
        bias=node.bias is not None and bool(node.bias.any()),
        weight_bits=weight_bits(weight),
    )


def _pairs(graph: Graph, node: n.Encoders, signal: object) -> Layer:
    """Each unit has two synapses."""
    units = len(node.trigger)
    sizes: dict[str, Any] = dict.fromkeys(
        ("dense_macs", "connections", "weights", "nonzero_weights"), 2 * units
    )
    return Layer(
        node.synapses,
        n.OneToOne.kind,
        units,
        **_reading(graph, node, signal),
        **sizes,
        shape=(units,),
        weight_bits=2,
    )


def layers(graph: Graph) -> list[Layer]:
    signals, rows = classify(graph), {}
    reads = {name: node.inputs for name, node in graph.nodes.items()}
    for name, node in graph.nodes.items():
        if isinstance(node, n.Encoders):
            rows[node.synapses] = _pairs(graph, node, signals[node.inputs[0]])
            reads |= {node.synapses: node.inputs, name: (node.synapses,)}
        if isinstance(node, n.Synapses) and node.billed != "never":
            rows[name] = _synapses(graph, node, signals[node.inputs[0]])
        elif isinstance(node, n.LoihiNeuron) or (isinstance(node, n.AnyNeuron) and node.emits == "output"):
            shape, stateful = graph.shapes[name], node.family != "threshold"
            rows[name] = Layer(
                name, node.family, math.prod(shape), stateful=stateful, shape=shape, traits=traits(node)
            )

    def look(name: str) -> tuple[str | Stage | None, Sequence[str]]:
        if name in rows or isinstance(node := graph.nodes[name], n.Input):
            return name if name in rows else DATA, ()
        if isinstance(node, n.AnyNeuron):  # a probe
            return name.rpartition(":")[0], ()
        if isinstance(node, n.Pool):
            return pool_stage(
                node, *(math.prod(graph.shapes[x]) for x in (node.inputs[0], name))
            ), node.inputs
        return Stage(node.kind) if isinstance(node, n.ReLU | n.Softmax) else None, node.inputs

    return [wired(row, reads[name], look) for name, row in rows.items()]
