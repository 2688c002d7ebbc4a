"""A plan as the source of network.py and its arrays. A user's names appear only as string literals."""

from typing import Any

import numpy as np
from scipy import sparse

from spikewatt.deploy import matrices
from spikewatt.deploy.lava_plan import OUTPUT, Convolution, Plan, Population, Wire
from spikewatt.deploy.target import spiking
from spikewatt.graph import signals

_TOP = '''"""The process graph. Every port is flat, in the order channel, row, column."""

from parts import {names}

FRAME, OUTPUT, TAG = {frame}, {output}, {tag!r}


def build(x, arrays, steps):
    """`x` is [cells, steps]. A layer's `start` is the step at which a sample reaches it."""
    source = Source(data=x)
'''


class Code:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.arrays, self.lines = plan, dict[str, np.ndarray](), list[str]()
        self.used, graph = {"Source", "Layer"}, plan.graph
        self.variables = {name: f"layer{index}" for index, name in enumerate(plan.populations)}
        self.variables |= {graph.inputs[0].name: "source", OUTPUT: "sink"}
        self.switches = sorted(
            {own.start + step - 1 for own in plan.populations.values() for step in own.given.biases}
        )
        if self.switches:
            self.lines.append(f"clock = {self._call('clock_of', repr(self.switches), 'steps')}")
        for name, own in plan.populations.items():
            self.lines.append(f"{self.variables[name]} = {self._process(name, own)}")
        for name, own in plan.populations.items():
            self.lines += ["", f"# into {self.variables[name]}"]
            self._connect(self.variables[name], own)
        last = OUTPUT if plan.read is None else plan.read
        result = (
            self.variables[last]
            if plan.read is None
            else self._call("voltage_of", self.variables[last], "steps")
        )
        self.lines += ["", "layers = ["]
        spiking_names = set(spiking(graph))
        for name, own in plan.populations.items():
            if name != OUTPUT:
                bias = f", bias={self._value(own.bias[0])}" if own.bias and own.bias[0].any() else ""
                spikes = name in spiking_names
                self.lines.append(
                    f"    Layer({name!r}, {self.variables[name]}, start={own.start}, spikes={spikes}{bias}),"
                )
        scale, shift = self._value(plan.scale), self._value(plan.shift)
        self.lines += ["]", f"return source, layers, ({result}, {plan.start_of(last)}, {scale}, {shift})"]
        self.depth = max(own.start for own in plan.populations.values())
        shapes = {"frame": graph.inputs[0].shape, "output": graph.shapes[graph.outputs[0]]}
        top = _TOP.format(
            names=", ".join(sorted(self.used)), tag="fixed_pt" if plan.fixed else "floating_pt", **shapes
        )
        self.text = top.replace("\n\n\ndef", f"\nDEPTH = {self.depth}  # steps of pipeline delay\n\n\ndef")
        self.text += "".join(f"    {line}\n" if line else "\n" for line in self.lines)

    def _value(self, value: Any) -> str:
        if isinstance(value, str) or (np.ndim(value) == 0 and np.isfinite(value)):
            return repr(value if isinstance(value, str) else np.asarray(value).item())
        self.arrays[key := f"a{len(self.arrays)}"] = np.asarray(value)
        return f"arrays[{key!r}]"

    def _call(self, name: str, *arguments: str, **named: Any) -> str:
        self.used.add(name)
        return f"{name}({', '.join([*arguments, *(f'{key}={x}' for key, x in named.items())])})"

    def _process(self, name: str, own: Population) -> str:
        settings = {key: self._value(x) for key, x in own.settings.items()}
        if name == OUTPUT:
            settings["buffer"] = "steps"
        elif own.process == "Neuron":
            settings["start"] = str(own.start)
        elif own.bias:
            settings["bias_exp"] = str(own.bias[1])
        return self._call(own.process, shape=(own.size,), **settings)

    def _numbers(self, weights: np.ndarray) -> str:
        return self._value(weights.astype(np.int32 if self.plan.fixed else np.float64))

    def _matrix(self, matrix: Any, graded: bool, delay: int) -> str:
        rows, bits = sparse.csr_array(matrix), 24 * graded
        rows.eliminate_zeros()
        if 4 * rows.nnz > rows.shape[0] * rows.shape[1] > rows.shape[0] or not rows.nnz:
            kind, weights = "Dense", self._numbers(rows.toarray())
        else:
            parts = self._numbers(rows.data), self._value(rows.indices), self._value(rows.indptr)
            kind, weights = (
                "Sparse",
                self._call("csr_matrix", f"({', '.join(parts)})", shape=tuple(map(int, rows.shape))),
            )
        if delay:
            return self._call(f"Delay{kind}", weights=weights, delays=delay, num_message_bits=bits)
        return self._call(kind, weights=weights, num_message_bits=bits)

    def _convolution(self, stage: Convolution, graded: bool) -> str:
        """Lava's Conv takes x, y and channel, and flips its kernel."""
        node, windows = stage.node, stage.node.windows[::-1]
        weight = node.weight.reshape(*node.weight.shape[:2], -1, node.weight.shape[-1]).transpose(0, 3, 2, 1)
        sizes = [(x.stride, x.padding[0], x.dilation) for x in windows] + [(1, 0, 1)] * (len(windows) == 1)
        stride, padding, dilation = zip(*sizes, strict=True)
        extent = (*stage.given[:0:-1], 1)[:2]
        settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": node.groups}
        flipped = self._numbers(weight[:, ::-1, ::-1])
        return self._call(
            "Conv",
            weight=flipped,
            input_shape=(*extent, stage.given[0]),
            **settings,
            num_message_bits=24 * graded,
        )

    def _chain(self, target: str, start: int, wire: Wire) -> None:
        stages, plan = list(wire.stages), self.plan
        wait = start + wire.delay - plan.start_of(wire.source) - len(stages)
        if wait and isinstance(stages[-1], Convolution):  # a Conv has no delays of its own
            stages, wait = [matrices.diagonal(1.0, plan.graph.shapes[wire.source]), *stages], wait - 1
        place = next((at for at, stage in enumerate(stages) if not isinstance(stage, Convolution)), None)
        binary, parts = signals.is_binary(plan.graph, wire.source) and wire.source in plan.populations, []
        for at, stage in enumerate(stages):
            graded = at > 0 or not binary
            made = (
                self._convolution(stage, graded)
                if isinstance(stage, Convolution)
                else self._matrix(stage, graded, wait * (at == place))
            )
            parts.append(made)
        self.lines.append(self._call("connect", self.variables[wire.source], *parts, target))

    def _connect(self, target: str, own: Population) -> None:
        for wire in own.given.wires:
            self._chain(target, own.start, wire)
        if own.given.biases:
            columns = np.zeros((len(next(iter(own.given.biases.values()))), len(self.switches)))
            for step, bias in own.given.biases.items():
                columns[:, self.switches.index(own.start + step - 1)] = bias
            self.lines.append(
                self._call("connect", "clock", self._matrix(columns, False, 0), target) + "  # its bias"
            )
