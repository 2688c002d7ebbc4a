"""Graph → populations and the connections between them, with the step at which each sees a sample begin.

Every Lava connection takes a step, so all that is linear between two populations is merged into as few as
possible. Biases come from a clock that switches on at the right step, so that nothing fires before its time.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from spikewatt.deploy import matrices
from spikewatt.deploy.target import cannot
from spikewatt.graph import nodes as n
from spikewatt.graph import signals
from spikewatt.graph.folding import by_channel
from spikewatt.graph.network import Graph
from spikewatt.graph.quantising import FINE, FULL, bias_exponent

OUTPUT = ""  # the sink, among the populations
_MERGED, _MOST = 2 * 10**7, 10**8  # connections that are gladly spelt out as a matrix, and at most


@dataclass(frozen=True)
class Convolution:
    node: n.Conv
    given: n.Shape
    shape: n.Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.node.fan_in

    def matrix(self) -> Any:
        if self.size > _MOST:
            raise cannot(
                "Lava",
                self.node.name,
                "its Conv lacks this padding or so many groups, and it is too large to spell out",
            )
        return matrices.convolution(self.node, self.given)


@dataclass(frozen=True)
class Wire:
    source: str
    stages: tuple[Any, ...] = ()  # sparse matrices and Convolutions
    delay: int = 0

    def then(self, stage: Any, gains: np.ndarray | None = None) -> "Wire":
        """`gains` says that the stage only scales channels."""
        *earlier, last = self.stages or (None,)
        if isinstance(last, Convolution) and gains is not None and len(gains) == last.shape[0]:
            weight = last.node.weight * gains.reshape(-1, *[1] * (last.node.weight.ndim - 1))
            return replace(self, stages=(*earlier, replace(last, node=replace(last.node, weight=weight))))
        if last is None or isinstance(last, Convolution) or isinstance(stage, Convolution):
            return replace(self, stages=(*self.stages, stage))
        return replace(self, stages=(*earlier, stage @ last))


@dataclass
class Signal:
    wires: list[Wire] = field(default_factory=list)
    biases: dict[int, np.ndarray] = field(default_factory=dict)  # each is added from that step on

    def add(self, step: int, bias: Any) -> None:
        if np.any(bias):
            self.biases[step] = self.biases.get(step, 0) + bias

    def through(self, stage: Any, gains: np.ndarray | None = None) -> "Signal":
        matrix = stage.matrix() if self.biases and isinstance(stage, Convolution) else stage
        return Signal(
            [wire.then(stage, gains) for wire in self.wires], {k: matrix @ x for k, x in self.biases.items()}
        )

    def scaled(self, scale: n.Parameter, shape: n.Shape) -> "Signal":
        return (
            self
            if np.all(np.equal(scale, 1))
            else self.through(matrices.diagonal(scale, shape), by_channel(scale, shape))
        )


@dataclass
class Population:
    process: str  # Lava's LIF, or one of ours
    size: int
    given: Signal
    settings: dict[str, Any] = field(default_factory=dict)
    bias: tuple[np.ndarray, int] | None = (
        None  # in fixed point: mantissa and exponent, set when its time comes
    )
    start: int = 1


class Plan:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.fixed = graph, any(isinstance(x, n.LoihiNeuron) for x in graph.nodes.values())
        self._signals: dict[str, Signal | None] = {}
        self.scale: Any = 1.0  # of the output, applied off the chip
        self.shift: Any = 0.0
        self.read: str | None = None  # the neurons whose voltage is the output
        last = graph.nodes[graph.outputs[0]]
        while isinstance(last, n.Affine | n.Reshape):
            if isinstance(last, n.Affine):
                self.shift = self.shift + self.scale * matrices.bias_of(graph, last)
                self.scale = self.scale * self._flat(last.scale, last.name)
            last = graph.nodes[last.inputs[0]]
        self._last = last.name
        self.populations = {
            name: own for name, node in graph.nodes.items() if (own := self._population(node))
        }
        if self.read is None:
            self.populations[OUTPUT] = Population("Sink", self._size(last.name), self._signal(last.name))
        for name, own in self.populations.items():
            own.given = Signal([self._merged(name, wire, own) for wire in own.given.wires], own.given.biases)
        self._schedule()

    def _size(self, name: str) -> int:
        return math.prod(self.graph.shapes[name])

    def _flat(self, value: Any, name: str) -> Any:
        return (
            float(np.ravel(value)[0])
            if np.ptp(value) == 0
            else np.broadcast_to(value, self.graph.shapes[name]).ravel()
        )

    def _signal(self, name: str) -> Signal:
        if name not in self._signals:
            self._signals[name] = None
            self._signals[name] = self._linear(self.graph.nodes[name])
        if (found := self._signals[name]) is None:
            raise cannot("Lava", name, "it lies on a cycle with no neuron")
        return Signal(list(found.wires), dict(found.biases))

    def _linear(self, node: n.Node) -> Signal:
        if isinstance(node, n.Input | n.AnyNeuron | n.ReLU) or getattr(node, "mode", "") == "max":
            return Signal([Wire(node.name)])
        total, shape, late = Signal(), self.graph.shapes[node.name], getattr(node, "steps", 0)
        for place, source in enumerate(node.inputs):
            part = self._signal(source)
            if isinstance(node, n.Conv):
                part = part.through(Convolution(node, self.graph.shapes[source], shape))
            elif isinstance(node, n.Affine):
                part = part.scaled(node.scale, shape)
            elif not isinstance(node, n.Add | n.Reshape | n.Delay):
                if (matrix := matrices.of(self.graph, node, place)) is None:
                    raise cannot("Lava", node.name, f"it is a {node.kind}")
                part = part.through(matrix)
            total.wires += [replace(wire, delay=wire.delay + late) for wire in part.wires]
            for step, bias in part.biases.items():
                total.add(step + late, bias)
        total.add(0, matrices.bias_of(self.graph, node))
        return total

    def _population(self, node: n.Node) -> Population | None:
        name, size = node.name, self._size(node.name)
        if isinstance(node, n.Pool) and node.mode == "max":
            given, shape = self._signal(node.inputs[0]), self.graph.shapes[node.inputs[0]]
            if signals.is_binary(self.graph, node.inputs[0]):  # a window sum, and a neuron that keeps nothing
                keeps = (
                    {"du": FULL - 1, "dv": FULL - 1, "vth": 0}
                    if self.fixed
                    else {"du": 1.0, "dv": 1.0, "vth": 0.5}
                )
                return Population(
                    "LIF", size, given.through(matrices.window_sums(node.windows, shape)), keeps
                )
            taps = matrices.window_sums(node.windows, shape)
            return self._custom(
                node,
                "MaxPool",
                given,
                {"cells": taps.indices, "firsts": taps.indptr[:-1], "inputs": math.prod(shape)},
            )
        if isinstance(node, n.ReLU):
            return self._custom(node, "ReLU", self._signal(node.inputs[0]), {})
        if isinstance(node, n.LoihiNeuron):
            exponent, given = bias_exponent(node.bias), self._signal(node.inputs[0])
            if given.biases or not (node.spiking or name == self._last):
                raise cannot(
                    "Lava",
                    name,
                    "in fixed point, its bias is pooled or delayed, or its voltage feeds a layer",
                    "Leave out --bits.",
                )
            self.read = self.read if node.spiking else name
            settings = {
                "du": FULL - 1 - node.current_keep,
                "dv": FULL - node.voltage_keep,
                "vth": node.threshold // FINE,
            }
            bias = np.broadcast_to(self._flat(node.bias, name), size).astype(int) >> exponent, exponent
            return Population(
                "LIF", size, given, {key: np.int64(self._flat(x, name)) for key, x in settings.items()}, bias
            )
        if isinstance(node, n.Conductance):
            return self._conductance(node)
        if isinstance(node, n.AnyNeuron) and not isinstance(node, n.Neuron):
            raise cannot("Lava", name, f"it has no process for a {node.kind}", "Leave it out of the model.")
        return self._neuron(node) if isinstance(node, n.Neuron) else None

    def _conductance(self, node: n.Conductance) -> Population:
        """Its one port takes the excitation, and then the inhibition."""
        size, given = self._size(node.name), Signal()
        for place, source in enumerate(node.inputs):
            part = self._signal(source).through(
                sparse.eye_array(2 * size, size, k=-place * size, format="csr")
            )
            given.wires += part.wires
            for step, bias in part.biases.items():
                given.add(step, bias)
        settings = {
            key: x if isinstance(x, str) else float(x)
            for key, x in vars(node).items()
            if key not in ("name", "inputs")
        }
        return self._custom(node, "Conductance", given, settings | {"inputs": 2 * size})

    def _custom(self, node: n.Node, process: str, given: Signal, settings: dict[str, Any]) -> Population:
        if self.fixed:
            raise cannot("Lava", node.name, "it has no stock process in fixed point", "Leave out --bits.")
        return Population(process, self._size(node.name), given, settings)

    def _neuron(self, node: n.Neuron) -> Population:
        """Lava's LIF resets to 0 and has no gain, so v is shifted and the gain goes into the weights."""
        name, shape, given = node.name, self.graph.shapes[node.name], self._signal(node.inputs[0])
        p = {
            key: self._flat(x, name) for key, x in vars(node).items() if not isinstance(x, str | tuple | None)
        }
        a, b, reset = p["current_decay"], p["decay"], node.reset if node.fire != "none" else "none"
        rest, read = p["v_reset"] if reset == "value" else 0.0, not node.spiking
        level = np.inf if read and reset == "none" else p["threshold"] - rest
        level = np.nextafter(level, -np.inf) if node.fire == "ge" else level
        in_current = reset != "value" and not read  # it integrates in u, which no spike resets
        stock = (
            node.fire != "count"
            and node.v_min is None
            and np.min(level) >= 0
            and not (in_current and np.any(a))
        )
        stock &= reset in (("value", "none") if read else ("value", "none", "subtract", "late_subtract"))
        if not stock or (read and (name != self._last or (node.emits == "charge" and reset != "none"))):
            return self._custom(
                node, "Neuron", given, p | {"fire": node.fire, "reset": reset, "emits": node.emits}
            )
        given, ones = given.scaled(node.gain, shape), np.ones(math.prod(shape))
        constant, first = (p["leak"] + (b - 1) * rest) * ones, b * (p["v_start"] - rest) * ones
        for step, bias in enumerate((constant + first, -first - a * (constant + first), a * first)):
            given.add(step, bias)  # what the current's decay makes into that constant, and that one pulse
        if in_current and reset != "none":
            taken = matrices.diagonal(-p["threshold"] * (b if reset == "subtract" else 1), ones.shape)
            given.wires.append(Wire(name, (taken,), 1))
        if read:
            self.read, self.shift = name, self.shift + self.scale * rest
        du, dv = (1 - b, 1.0) if in_current else (1 - a, 1 - b)
        return Population("LIF", len(ones), given, {"du": du, "dv": dv, "vth": level})

    def _holds(self, matrix: Any) -> bool:
        """Whether Lava's fixed point keeps these weights as they are."""
        w = matrix.data
        return bool(
            (w == np.rint(w)).all()
            and np.abs(w).max(initial=0) <= 255
            and ((w % 2 == 0).all() or w.min() * w.max() >= 0)
        )

    def _merged(self, name: str, wire: Wire, own: Population) -> Wire:
        def stock(stage: Any) -> bool:
            return stage.node.groups < 128 and all(x.padding[0] == x.padding[1] for x in stage.node.windows)

        stages = [x.matrix() if isinstance(x, Convolution) and not stock(x) else x for x in wire.stages]
        if len(stages) > 1 and sum(x.size for x in stages) <= _MERGED:
            whole = matrices.diagonal(1.0, (self._size(wire.source),))
            for stage in stages:
                whole = (stage.matrix() if isinstance(stage, Convolution) else stage) @ whole
            stages = [whole] if not self.fixed or self._holds(whole) else stages
        if self.fixed and not all(isinstance(x, Convolution) or self._holds(x) for x in stages):
            raise cannot(
                "Lava",
                name or "output",
                "its weights do not fit 8 bits once pooling is merged in",
                "Use fewer --bits.",
            )
        return replace(
            wire, stages=tuple(stages or [matrices.diagonal(1.0, (own.settings.get("inputs", own.size),))])
        )

    def start_of(self, name: str) -> int:
        return self.populations[name].start if name in self.populations else 0

    def _schedule(self) -> None:
        late = ""
        for _ in range(len(self.populations) + 1):
            late = ""
            for name, own in self.populations.items():
                needed = max(
                    [1, *(self.start_of(x.source) + len(x.stages) - x.delay for x in own.given.wires)]
                )
                if needed > own.start:
                    own.start, late = needed, late or name or "output"
            if not late:
                return
        raise cannot(
            "Lava",
            late,
            "its feedback crosses more connections than it has steps of delay, and each takes one",
        )
