"""Lava-DL's network.net → Graph, as its `netx` loader builds it and Lava's fixed-point models run it.

In Lava each connection takes a step, and a layer is cleared when a sample's first step reaches it. That
pipeline is taken out here: step t of a layer behind d connections is Lava's step t + d.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from spikewatt.data.samples import Samples
from spikewatt.engine.running import Job
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph.delays import delayed, with_synaptic_delays
from spikewatt.graph.network import Graph
from spikewatt.graph.quantising import FINE, FULL, MOST_THRESHOLD
from spikewatt.importers import graphs
from spikewatt.importers.hdf5 import text
from spikewatt.importers.model import Model, ModelOptions

Tree = dict[str, Any]
_DENSE_KINDS = ("dense", "dense_rec")
_MOST_DELAY = 62
_MIXED_WEIGHTS = -256, 254  # what netx clips a matrix with both signs to
# What netx gives a layer with no neuron: its current sums the input, and its voltage shows that sum.
_INTEGRATOR = {"type": "CUBA", "iDecay": 0, "vDecay": FULL, "vThMant": 2**17}
_IGNORED = {"refDelay": 1, "wgtExp": 0, "weight_exp": 0}  # by netx; each with the value that does nothing


def _kind(layer: Tree) -> str:
    return text(layer["type"])


def _per_neuron(value: Any, shape: n.Shape) -> n.Parameter:
    """A file holds one number for all, one for each channel, or one for each neuron in x, y, channel."""
    array = np.trunc(np.asarray(value, np.float64))
    if array.size == 1:
        return array.item()
    return array.T if array.shape == shape[::-1] else array.reshape(-1, *[1] * (len(shape) - 1))


def _windows(layer: Tree) -> tuple[n.Window, ...]:
    settings = np.shape(layer["weight"])[2:4], layer["stride"], layer["padding"], layer["dilation"]
    by_axis = zip(*(np.broadcast_to(x, 2).astype(int).tolist() for x in settings), strict=True)
    return tuple(n.Window(size, stride, (pad, pad), dilation) for size, stride, pad, dilation in by_axis)


def _declared_shape(layer: Tree) -> n.Shape:
    return tuple(int(size) for size in np.ravel(layer["shape"]))


def _matrix(layer: Tree, key: str) -> np.ndarray:
    """Dense weights as [outputs, inputs]. A file may hold them flat."""
    weight = np.asarray(layer[key], np.float32)
    return weight.reshape(math.prod(_declared_shape(layer)) if weight.ndim < 2 else len(weight), -1)


def _input_sizes(layers: list[Tree]) -> list[range]:
    """The sizes that each axis of the input may have. Several give one output of a strided convolution."""
    first = next((layer for layer in layers if _kind(layer) in ("conv", *_DENSE_KINDS)), None)
    convolves = first is not None and _kind(first) == "conv"
    if _kind(layers[0]) == "input" and "shape" in layers[0]:
        shape = _declared_shape(layers[0])
        flat = math.prod(shape) == max(shape) and not convolves
        return [range(size, size + 1) for size in ((max(shape),) if flat else shape)]
    if first is None:
        raise UserError("The network has no dense or convolutional layer. Export it with one.")
    if not convolves:
        inputs = _matrix(first, "weight").shape[1]
        return [range(inputs, inputs + 1)]
    channels = np.shape(first["weight"])[1] * int(np.ravel(first["groups"])[0])
    sizes = [range(channels, channels + 1)]
    for window, outputs in zip(_windows(first), _declared_shape(first)[1:], strict=True):
        least = (outputs - 1) * window.stride + window.dilation * (window.size - 1) + 1 - sum(window.padding)
        sizes.append(range(max(least, 1), least + window.stride))
    return sizes


class _Builder:
    """With `ties`, a neuron fires on reaching its threshold, as in early SLAYER. Loihi must pass it."""

    def __init__(self, layers: list[Tree], input_shape: n.Shape, ties: bool) -> None:
        self._graph, self._ties = Graph(), ties
        self.notes = ["Loihi's integer neurons, with Lava's pipeline delay taken out"]
        if ties:
            self.notes.append("neurons fire on reaching the threshold, which Loihi's do not")
        self._readout = ""  # the layer whose voltage is the output
        last = self._graph.add(n.Input(shape=input_shape))
        for number, layer in enumerate(layers):
            last = self._layer(f"{_kind(layer)}{number}", layer, last)
        self.graph = Graph(self._graph.nodes.values(), [last])

    def _layer(self, name: str, layer: Tree, source: str) -> str:
        kind = _kind(layer)
        if kind == "flatten" or (kind == "input" and "neuron" not in layer):
            return source
        if self._readout:
            raise UserError(
                f"Layer {self._readout!r} gives a voltage, and {name!r} follows it. In Lava it would get no "
                "spikes. Export the network with its Affine block last."
            )
        if kind == "input":
            self.notes.append("the data is the bias of the input neurons")
            neuron = self._neuron(name, layer, self._graph.shapes[source])
            return self._graph.add(replace(neuron, inputs=(source,), current_keep=0.0, bias=0.0))
        return self._conv(name, layer, source) if kind == "conv" else self._dense(name, layer, source)

    def _neuron(self, name: str, layer: Tree, shape: n.Shape) -> n.LoihiNeuron:
        """A layer's neurons, with no input yet. With a threshold out of reach, they give their voltage."""
        neuron = layer.get("neuron", _INTEGRATOR)
        if np.min(neuron["vThMant"]) >= MOST_THRESHOLD:
            self._readout = name
            self.notes.append(f"the output is the voltage of {name!r}")
        elif np.any(neuron.get("gradedSpike", False)):
            raise _unknown_neurons(name, f"graded {text(neuron['type'])}")
        for key, neutral in _IGNORED.items():
            if np.any(neuron.get(key, neutral) != neutral):
                self.notes.append(f"the {key} of {name!r} is left out, as netx leaves it out")
        return n.LoihiNeuron(
            name=f"{name}.neuron",
            current_keep=FULL - _per_neuron(neuron["iDecay"], shape),
            voltage_keep=FULL - _per_neuron(neuron["vDecay"], shape),
            threshold=FINE * _per_neuron(neuron["vThMant"], shape) - self._ties,
            bias=FINE * _per_neuron(layer.get("bias", 0), shape),
            emits="membrane" if self._readout else "output",
        )

    def _whole(self, name: str, weight: np.ndarray) -> np.ndarray:
        whole = np.trunc(weight)
        if weight.any() and not whole.any():
            raise UserError(
                f"Layer {name!r} has only weights between -1 and 1, where Loihi takes integers. "
                "Export it with Lava-DL's export_hdf5."
            )
        if (whole != weight).any():
            self.notes.append(f"the weights of {name!r} lose their fractions, as in netx")
        return whole

    def _conv(self, name: str, layer: Tree, source: str) -> str:
        weight = np.asarray(layer["weight"], np.float32)
        conv = n.Conv(
            name=name,
            inputs=(source,),
            weight=self._whole(name, weight.reshape(weight.shape[:4])),  # SLAYER adds an axis of 1 for time
            windows=_windows(layer),
            groups=int(np.ravel(layer["groups"])[0]),
        )
        shape = self._graph.shapes[self._graph.add(conv)]
        if shape != _declared_shape(layer):
            raise UserError(
                f"Layer {name!r} gives {list(shape)}, and the file says {list(_declared_shape(layer))}. "
                "Export it again."
            )
        steps = np.asarray(layer.get("delay", 0)).astype(int).reshape(-1, 1, 1)
        if steps.any():
            self.notes.append(f"the delays of {name!r} run as trained, though netx leaves them out")
        drive = delayed(self._graph, name, steps)
        return self._graph.add(replace(self._neuron(name, layer, shape), inputs=(drive,)))

    def _matrices(self, name: str, layer: Tree) -> list[np.ndarray]:
        """The weights from the layer before, and then any recurrent ones."""
        keys = ("weight", "weight_rec") if _kind(layer) == "dense_rec" else ("weight",)
        matrices = [_matrix(layer, key) for key in keys]
        weight = self._whole(name, np.hstack(matrices))
        least, most = _MIXED_WEIGHTS
        if weight.min() < 0 < weight.max() and not least <= weight.min() <= weight.max() <= most:
            self.notes.append(f"the weights of {name!r} are clipped to {least}..{most}, as in netx")
            weight = weight.clip(least, most)
        return np.hsplit(weight, [matrices[0].shape[1]])[: len(keys)]

    def _delays(self, name: str, layer: Tree, outputs: int, inputs: int) -> np.ndarray:
        """Steps that broadcast against the weights. A list is for the outputs, unless only the inputs fit."""
        steps = np.asarray(layer.get("delay", 0)).astype(int)
        if steps.ndim < 2:
            steps = steps.reshape((-1, 1) if steps.size == outputs else (1, -1))
        if steps.shape[0] not in (1, outputs) or steps.shape[1:] not in ((1,), (inputs,)):
            raise UserError(
                f"Layer {name!r} has {steps.size:,} delays for weights of {[outputs, inputs]}. "
                "Export it again."
            )
        if steps.max() > _MOST_DELAY:
            self.notes.append(f"the delays of {name!r} are cut to {_MOST_DELAY} steps, as in netx")
        return steps.clip(max=_MOST_DELAY)

    def _dense(self, name: str, layer: Tree, source: str) -> str:
        graph, (weight, *recurrent) = self._graph, self._matrices(name, layer)
        shape, steps = weight.shape[:1], self._delays(name, layer, *weight.shape)
        neuron = self._neuron(name, layer, shape)
        axon_steps = np.zeros(1, int)
        if recurrent and steps.shape[1] == 1 and steps.any():
            axon_steps, steps = steps.ravel(), np.zeros_like(steps)
            self.notes.append(f"the delays of {name!r} run as trained, though netx delays its feedback too")
        flat = graph.reshaped(source, (math.prod(graph.shapes[source]),))
        drive = with_synaptic_delays(graph, n.Linear(name=name, inputs=(flat,), weight=weight), steps)
        if recurrent:
            last_spikes = graph.add(n.Delay(name=f"{name}:last", inputs=(neuron.name,), shape=shape))
            feedback = n.Linear(name=f"{name}.rec", inputs=(last_spikes,), weight=recurrent[0])
            parts = drive, with_synaptic_delays(graph, feedback, steps)
            drive = graph.add(n.Add(name=f"{name}:sum", inputs=parts))
        output = delayed(graph, graph.add(replace(neuron, inputs=(drive,))), axon_steps)
        if "neuron" in layer:
            return output
        return graph.add(n.OverTime(name=f"{name}:total", inputs=(output,), how="last"))


def _unknown_neurons(name: str, word: str) -> UserError:
    return UserError(
        f"Layer {name!r} has {word} neurons, which spikewatt cannot run. Give a LIF or CUBA network."
    )


def _check_kinds(layers: list[Tree]) -> None:
    for number, layer in enumerate(layers):
        kind, neurons = _kind(layer), text(layer.get("neuron", _INTEGRATOR)["type"])
        if neurons not in ("LOIHI", "CUBA"):
            raise _unknown_neurons(f"{kind}{number}", "sigma-delta" if neurons == "SDNN" else neurons)
        if kind not in ("input", "flatten", "conv", *_DENSE_KINDS):
            raise UserError(
                f"Layer '{kind}{number}' is of the kind {kind!r}, which Lava does not run. Export it without."
            )


@dataclass(frozen=True)
class _SizedByData(Model):
    """Several sizes of input fit its first, strided convolution, so it is built anew for its data."""

    layers: list[Tree] = field(default_factory=list)

    @property
    def frame(self) -> None:
        return None

    def _float_job(self, samples: Samples, seed: int) -> Job:
        sizes = _input_sizes(self.layers)
        shapes = [samples.shape, samples.shape[::-1]]
        if samples.form == "array" and not samples.ragged:
            shapes.append(samples.as_stills().shape)
        for shape in shapes:
            if len(shape) == len(sizes) and all(map(range.__contains__, sizes, shape)):
                graph = _Builder(self.layers, shape, self.options.fire_on_ties).graph
                return graphs.prepare(graph, samples, self.notes)
        raise UserError(
            f"The model takes frames from {[x[0] for x in sizes]} to {[x[-1] for x in sizes]}, "
            f"and {samples.name} holds {list(samples.shape)}. Check the data."
        )


def model(name: str, tree: Tree, options: ModelOptions) -> Model:
    layers = [tree["layer"][key] for key in sorted(tree["layer"], key=int)]
    _check_kinds(layers)
    sizes = _input_sizes(layers)
    built = _Builder(layers, tuple(axis.start for axis in sizes), options.fire_on_ties)
    if any(len(axis) > 1 for axis in sizes):
        return _SizedByData(name, built.graph, options, built.notes, layers=layers)
    return Model(name, built.graph, options, built.notes)
