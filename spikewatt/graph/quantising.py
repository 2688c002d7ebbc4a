"""A float network as Loihi's integers. A layer's weights, threshold and bias share one scale.

Weights become even numbers within ±(2^bits − 2), since Lava floors mixed-sign weights to even ones. The
bias is in units 64 times finer, as 13 bits and an exponent. Decays are in 4096ths.
"""

from dataclasses import replace

import numpy as np

from spikewatt.counts import DATA
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph import signals
from spikewatt.graph.folding import Draft
from spikewatt.graph.network import Graph

FULL, FINE, MOST_THRESHOLD, MOST_BIAS, MOST_EXPONENT = 4096, 64, 2**17 - 1, 4095, 7


def bias_exponent(bias: n.Parameter) -> int:
    return int(np.ceil(np.log2(max(np.abs(bias).max() / MOST_BIAS, 1))))


def _refusal(name: str, cause: str, way_out: str = "Leave out --bits.") -> UserError:
    return UserError(f"Layer {name!r} {cause}, so it has no form in Loihi's integers. {way_out}")


def _on_counts(graph: Graph) -> Graph:
    """Each layer of weights reads whole numbers of spikes, and each average is a sum and a scale."""
    carried, (larger, arrivals) = signals.classify(graph), signals.with_arrivals(graph)
    draft = Draft(larger)
    for name, node in graph.nodes.items():
        if isinstance(node, n.ReLU):
            raise _refusal(name, "is a ReLU")
        if isinstance(node, n.Synapses):
            signal, source = carried[node.inputs[0]], node.inputs[0]
            if isinstance(signal, signals.Spikes) and signal.unit:
                draft.nodes[name] = replace(
                    node, weight=node.weight * np.float32(signal.unit), inputs=(arrivals[source],)
                )
            elif signal != signals.Analog(DATA) or not _is_data(graph, source):
                raise _refusal(name, "reads numbers that are no counts of events")
    graph = draft.graph()
    nodes = dict(graph.nodes)
    for name, node in graph.nodes.items():
        if isinstance(node, n.Pool) and node.mode == "avg":
            total = graph.unused(f"{name}:sum")
            nodes[total] = replace(node, name=total, mode="sum")
            nodes[name] = n.Affine(
                name=name, inputs=(total,), scale=1 / node.divisors(graph.shapes[node.inputs[0]])
            )
    return Graph(nodes.values(), graph.outputs)


def _is_data(graph: Graph, name: str) -> bool:
    node = graph.nodes[name]
    scales = isinstance(node, n.Affine) or (isinstance(node, n.Pool) and node.mode == "avg")
    return not scales and all(_is_data(graph, source) for source in node.inputs)


class _Quantiser(Draft):
    def __init__(self, graph: Graph, bits: int) -> None:
        super().__init__(graph)
        self.top, self.done = 2**bits - 2, set[str]()

    def _feeds(self, name: str, direct: bool, found: dict[str, bool]) -> str:
        """Gather the weights that a sum is made of. A path with none gets some."""
        node = self.nodes[name]
        if isinstance(node, n.Synapses) and self.uses[name] == 1:
            found[name] = direct
        elif (
            isinstance(node, n.Add | n.Reshape | n.Delay | n.Pool | n.Gather | n.Concat)
            and self.uses[name] == 1
        ):
            direct = direct and isinstance(node, n.Add)
            self.nodes[name] = replace(node, inputs=tuple(self._feeds(x, direct, found) for x in node.inputs))
        else:
            scale, source = (node.scale, node.inputs[0]) if isinstance(node, n.Affine) else (1.0, name)
            given = self.nodes[source]
            spiking = isinstance(given, n.Input | n.LoihiNeuron) or (
                isinstance(given, n.Neuron) and given.spiking
            )
            if not spiking or np.any(getattr(node, "shift", 0)):
                raise _refusal(name, "is shared between layers or shifted on its way to a neuron")
            found[name := self.after(source, n.OneToOne(weight=np.asarray(scale, np.float32)))] = False
        return name

    def _rounded(self, name: str, scale: float) -> None:
        node = self.nodes[name]
        assert isinstance(node, n.Synapses)
        bias = None if node.bias is None else np.rint(node.bias * scale).astype(np.float32)
        self.nodes[name] = replace(
            node, weight=np.asarray(2 * np.rint(node.weight * (scale / 2)), np.float32), bias=bias
        )
        self.done.add(name)

    def _largest(self, name: str) -> float:
        return float(np.abs(getattr(self.nodes[name], "weight", 0)).max()) or 1.0

    def neuron(self, node: n.Neuron) -> None:
        name, shape, fires = node.name, self.shapes[node.name], node.fire != "none"
        rest = node.v_reset if fires else node.v_start
        if fires and (node.reset != "value" or node.fire == "count"):
            raise _refusal(
                name, f"resets by {node.reset.replace('_', ' ')}", "Train it with a reset to a value."
            )
        if node.emits != "output" or self.uses[node.inputs[0]] > 1:
            raise _refusal(name, "has its membrane or its input read by another layer")
        if node.v_min is not None or np.any(rest != node.v_start) or np.max(node.current_decay) >= 1:
            raise _refusal(name, "has a floor, a current that never decays, or a start other than its reset")
        feeds: dict[str, bool] = {}
        drive = self._feeds(self.scaled(node.inputs[0], node.gain), True, feeds)
        bias = node.leak + (node.decay - 1) * rest
        for feed in (self.nodes[x] for x, direct in feeds.items() if direct):
            if isinstance(feed, n.Synapses) and feed.bias is not None:  # the chip's bias bypasses the current
                bias = bias + feed.bias.reshape(-1, *[1] * (len(shape) - 1)) / (1 - node.current_decay)
                self.nodes[feed.name] = replace(feed, bias=None)
        scale = self.top / max(map(self._largest, feeds))
        scale = min(scale, MOST_BIAS * 2**MOST_EXPONENT / FINE / max(np.abs(bias).max(), 1e-30))
        level = np.asarray(node.threshold - rest if fires else np.inf)
        scale = min(scale, MOST_THRESHOLD / level[level < 1e30].max(initial=1e-30))
        for own in feeds:
            self._rounded(own, scale)
        reaches = node.fire == "ge" and np.all(np.equal(node.decay, 1))
        step = 2 ** bias_exponent(FINE * scale * bias)
        self.nodes[name] = n.LoihiNeuron(
            name=name,
            inputs=(drive,),
            current_keep=np.minimum(np.rint(FULL * node.current_decay), FULL - 1),
            voltage_keep=np.rint(FULL * node.decay),
            threshold=FINE
            * np.clip(np.ceil(scale * level) - 1 if reaches else np.rint(scale * level), 0, MOST_THRESHOLD),
            bias=step * np.rint(FINE * scale * bias / step),
            emits="output" if fires else "membrane",
        )
        if not fires:
            self._unscale(name, 1 / (FINE * scale), rest)

    def _unscale(self, name: str, scale: float, shift: n.Parameter) -> None:
        readers = [node for node in self.nodes.values() if name in node.inputs]
        plain = self.after(name, n.Affine(scale=scale, shift=shift))
        for node in readers:
            self.nodes[node.name] = replace(
                node, inputs=tuple(plain if x == name else x for x in node.inputs)
            )
        self.outputs = [plain if x == name else x for x in self.outputs]

    def readout(self, node: n.Synapses) -> None:
        """Weights with no neuron after them. Their scale and bias are applied off the chip."""
        scale, rank = self.top / self._largest(node.name), len(self.shapes[node.name])
        self.nodes[node.name] = replace(node, bias=None)
        self._rounded(node.name, scale)
        self._unscale(
            node.name, 1 / scale, 0.0 if node.bias is None else node.bias.reshape(-1, *[1] * (rank - 1))
        )


def quantised(graph: Graph, bits: int) -> Graph:
    if not 2 <= bits <= 8:
        raise UserError(f"--bits is {bits}. Loihi's weights take 2 to 8.")
    if any(isinstance(node, n.LoihiNeuron) for node in graph.nodes.values()):
        raise UserError("The network is in Loihi's integers already. Leave out --bits.")
    for name, own in graph.nodes.items():
        if isinstance(own, n.AnyNeuron) and not isinstance(own, n.Neuron):
            raise _refusal(name, f"has {own.family} neurons")
    draft = _Quantiser(_on_counts(graph), bits)
    draft.fold()
    for name in list(draft.nodes):
        if isinstance(node := draft.nodes.get(name), n.Neuron):
            draft.neuron(node)
    for name in list(draft.nodes):
        if isinstance(node := draft.nodes[name], n.Synapses) and name not in draft.done:
            draft.readout(node)
    return draft.graph()
