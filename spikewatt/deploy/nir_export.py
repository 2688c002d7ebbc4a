"""Graph → NIR, for a reader that uses forward Euler, fires above the threshold, and delays cycles a step.

Gains go into the weights, so that r is 1 wherever there is a time constant: some readers ignore it.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import nir
import numpy as np

from spikewatt.data.sparse import dense
from spikewatt.deploy import matrices
from spikewatt.deploy.target import Outcome, Settings, cannot, spiking, step_by_step
from spikewatt.engine.simulator import Simulator
from spikewatt.errors import blame
from spikewatt.graph import nodes as n
from spikewatt.graph import signals
from spikewatt.graph.folding import Draft
from spikewatt.graph.network import Graph, components
from spikewatt.importers import hdf5, nir_graphs

DEFAULT_DT = 1e-4  # what snnTorch's reader assumes
_MOST_WEIGHTS = 2**24  # in a matrix that stands in for plumbing


def _in_nir_terms(draft: Draft, node: n.Neuron) -> n.Neuron:
    """The same spikes from a neuron that starts at 0, has no leak term, and has the gain that r = 1 gives."""
    if node.emits != "output" and node.reset != "none":
        raise cannot("NIR", node.name, "a firing neuron's membrane is read")
    node = replace(node, fire="none", emits="output") if node.emits != "output" else node
    a, b, start, fires = node.current_decay, node.decay, node.v_start, node.fire != "none"
    leak, reset = node.leak + (b - 1) * start, node.reset if fires else "none"
    if node.fire == "count" or node.v_min is not None or reset in ("late_zero", "guarded_subtract"):
        raise cannot("NIR", node.name, "it has a floor, several spikes a step, or a refractory reset")
    if np.any(a) and (np.abs(leak).max() > 1e-7 or reset.endswith("subtract") or np.max(a) >= 1):
        raise cannot("NIR", node.name, "it has a synaptic current, and a subtracting reset or a leak term")
    if (
        (np.max(b) >= 1 and (np.min(b) < 1 or np.any(a) or np.max(b) > 1))
        or np.min(b) < 0
        or (np.any(start) and not fires)
    ):
        raise cannot("NIR", node.name, "its decay or its start matches no time constant")
    gain = (1 - b) * (1 - a) if np.max(b) < 1 else 1.0
    drive = draft.scaled(node.inputs[0], node.gain / gain, leak / gain * (not np.any(a)))
    shifted: dict[str, Any] = {"threshold": node.threshold - start, "v_reset": node.v_reset - start}
    return replace(node, inputs=(drive,), gain=gain, leak=0.0, v_start=0.0, reset=reset, **shifted)


class Nir:
    runtime = "spikewatt's own reader, as NIR has no runtime"

    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph, self.notes = step_by_step("NIR", graph)
        draft = Draft(self.graph)
        draft.fold()
        for name in list(draft.nodes):
            if isinstance(node := draft.nodes.get(name), n.Neuron):
                draft.nodes[name] = _in_nir_terms(draft, node)
        self._plain, self._signals = (plain := draft.graph()), signals.classify(plain)
        leaky = any(isinstance(x, n.Neuron) and np.any(x.decay != 1) for x in plain.nodes.values())
        self.dt = (settings.dt or DEFAULT_DT) if leaky else 1.0
        self.notes.append(f"its step is dt = {self.dt:g} s")
        groups = components({name: node.inputs for name, node in plain.nodes.items()})
        self._cycles = {name: members for members in groups if len(members) > 1 for name in members}
        self._nodes: dict[str, Any] = {}
        self._edges: list[tuple[str, str]] = []
        self._ends: dict[str, list[str]] = {}  # what to read for each of our nodes; NIR adds up what meets
        self._later: list[tuple[str, str]] = []
        for name, node in plain.nodes.items():
            self._ends[name] = self._lower(node, plain.shapes[name])
        self._add(
            "output", nir.Output(np.array(plain.shapes[plain.outputs[0]])), self._ends[plain.outputs[0]]
        )

    def _add(self, name: str, node: Any, sources: Sequence[str]) -> list[str]:
        name = re.sub(r"[^\w.:#-]|^\.+$", "_", name)  # HDF5 takes a slash for a folder
        while name in self._nodes:
            name += "_"
        self._nodes[name] = node
        self._edges += [(source, name) for source in sources]
        return [name]

    def _neuron(self, node: n.Neuron, shape: n.Shape, reads: list[str]) -> list[str]:
        def full(value: Any) -> np.ndarray:
            return np.broadcast_to(value, shape).astype(np.float64)

        level, whole = full(node.threshold), node.reset == "value"
        if node.fire == "ge":  # passing the float32 just below is reaching it
            level = np.nextafter(level.astype(np.float32), np.float32(-np.inf)).astype(np.float64)
        firing = {"v_threshold": level, "v_reset": full(node.v_reset)} if whole else {}
        if np.all(np.equal(node.decay, 1)):
            made = (nir.IF if whole else nir.I)(r=full(1 / self.dt), **firing)
        else:
            tau, common = full(self.dt / (1 - node.decay)), {"r": full(1), "v_leak": full(0), **firing}
            if np.any(node.current_decay):
                made = (nir.CubaLIF if whole else nir.CubaLI)(
                    full(self.dt / (1 - node.current_decay)), tau, **common
                )
            else:
                made = (nir.LIF if whole else nir.LI)(tau, **common)
        if whole or node.fire == "none":
            return self._add(node.name, made, reads)
        membrane = self._add(f"{node.name}:membrane", made, reads)
        spikes = self._add(node.name, nir.Threshold(level), membrane)
        if node.reset != "none":  # each spike takes a threshold off the next step's input
            unshifted = getattr(self.graph.nodes[node.name], "threshold", 0)
            taken = unshifted * (node.decay if node.reset == "subtract" else 1) / node.gain
            self._edges.append(
                (self._add(f"{node.name}:reset", nir.Scale(-full(taken)), spikes)[0], membrane[0])
            )
            self.notes.append(
                f"{node.name!r} is built from an integrator, a threshold and a loop that subtracts"
            )
        return spikes

    def _lower(self, node: n.Node, shape: n.Shape) -> list[str]:
        name = node.name
        if isinstance(node, n.Input):
            return self._add("input", nir.Input(np.array(shape)), [])
        if isinstance(node, n.Delay):
            implied = node.steps == 1 and name in self._cycles  # as the frameworks write feedback
            stand_in = (
                nir.Scale(np.ones(shape)) if implied else nir.Delay(np.full(shape, node.steps * self.dt))
            )
            self._later.append((node.inputs[0], (made := self._add(name, stand_in, []))[0]))
            return made
        reads, given = [end for x in node.inputs for end in self._ends[x]], self._plain.shapes[node.inputs[0]]
        match node:
            case n.Add() if len(set(reads)) == len(reads):
                return reads
            case n.Add():
                return [self._add(name, nir.Scale(np.ones(shape)), [end])[0] for end in reads]
            case n.Neuron():
                return self._neuron(node, shape, reads)
            case _ if isinstance(node, n.AnyNeuron):
                raise cannot("NIR", name, f"it has no {node.family} neuron")
            case n.Linear():
                return self._add(
                    name,
                    nir.Linear(node.weight) if node.bias is None else nir.Affine(node.weight, node.bias),
                    reads,
                )
            case n.Conv():
                return self._add(name, self._convolution(node, given), reads)
            case n.Reshape() if len(shape) == 1 or self._only_flattened(name):
                source = self._plain.nodes[node.inputs[0]]
                if len(given) == 1 or (
                    isinstance(source, n.Pool) and len(source.windows) == 1
                ):  # flat in NIR
                    return reads
                return self._add(name, nir.Flatten({"input": np.array(given)}, 0, -1), reads)
            case n.Affine() | n.OneToOne() if not np.any(getattr(node, "shift", 0)):
                scale = node.scale if isinstance(node, n.Affine) else node.weight
                return self._add(name, nir.Scale(np.broadcast_to(scale, shape).astype(np.float64)), reads)
            case n.Pool() if len(node.windows) == 2:
                return self._pool(node, given, shape, reads)
        return self._as_matrix(node, shape)

    def _only_flattened(self, name: str) -> bool:
        """A vote views a flat layer as one channel. Its matrix needs no such view."""
        return (
            all(isinstance(x, n.Pool) and len(x.windows) == 1 for x in self._plain.readers()[name])
            and name not in self._plain.outputs
        )

    def _convolution(self, node: n.Conv, given: n.Shape) -> Any:
        if any(x.padding[0] != x.padding[1] for x in node.windows):
            raise cannot("NIR", node.name, "its padding differs between its two sides")
        weight, inputs = (
            np.zeros((len(node.weight), given[0], *node.weight.shape[2:]), np.float32),
            node.weight.shape[1],
        )
        for group, rows in enumerate(
            np.split(np.arange(len(weight)), node.groups)
        ):  # nir's checks ignore groups
            weight[rows, group * inputs : (group + 1) * inputs] = node.weight[rows]
        sizes: Any = [
            given[1:],
            *zip(*((x.stride, x.padding[0], x.dilation) for x in node.windows), strict=True),
        ]
        extent, *rest = sizes if len(given) == 3 else [own[0] for own in sizes]
        bias = np.zeros(len(weight), np.float32) if node.bias is None else node.bias
        return (nir.Conv2d if len(given) == 3 else nir.Conv1d)(extent, weight, *rest, 1, bias)

    def _pool(self, node: n.Pool, given: n.Shape, shape: n.Shape, reads: list[str]) -> list[str]:
        plain = replace(
            node, windows=tuple(replace(x, ceil=False, dilation=1) for x in node.windows), count_padding=True
        )
        if plain.output_shape(given) != shape or (plain.divisors(given) != node.divisors(given)).any():
            raise cannot("NIR", node.name, "its windows overhang or differ in size")
        sizes = [
            np.array(own)
            for own in zip(*((x.size, x.stride, x.padding[0]) for x in node.windows), strict=True)
        ]
        if node.mode != "max":
            return self._add(
                node.name, (nir.SumPool2d if node.mode == "sum" else nir.AvgPool2d)(*sizes), reads
            )
        if not signals.is_binary(self._plain, node.inputs[0]) or any(x.dilation > 1 for x in node.windows):
            raise cannot(
                "NIR", node.name, "it takes the maximum of numbers, and only that of spikes can be built"
            )
        total = self._add(f"{node.name}:sum", nir.SumPool2d(*sizes), reads)
        return self._add(node.name, nir.IF(np.full(shape, 1 / self.dt), np.full(shape, 0.5)), total)

    def _as_matrix(self, node: n.Node, shape: n.Shape) -> list[str]:
        ends = []
        for place, source in enumerate(node.inputs):
            given = self._plain.shapes[source]
            flat = len(given) == len(shape) == 1 or (isinstance(node, n.Pool) and given[0] == 1)
            matrix = matrices.of(self._plain, node, place) if flat else None
            if matrix is None or math.prod(matrix.shape) > _MOST_WEIGHTS:
                raise cannot("NIR", node.name, f"it has no {node.kind} of this form")
            weight, bias = (
                matrix.toarray().astype(np.float32),
                matrices.bias_of(self._plain, node).astype(np.float32),
            )
            ends += self._add(
                node.name, nir.Affine(weight, bias) if bias.any() else nir.Linear(weight), self._ends[source]
            )
        self.notes.append(f"{node.name!r} is written as weights")
        return ends

    def write(self, path: Path) -> None:
        edges = self._edges + [(end, target) for source, target in self._later for end in self._ends[source]]
        with blame("The network does not pass NIR's own checks", "Export to ONNX."):
            nir.write(path, nir.NIRGraph(self._nodes, edges, {"dt": self.dt}))
            nir.read(path)

    def run(self, path: Path, samples: Iterable[np.ndarray]) -> Iterator[Outcome]:
        read, names = nir_graphs.convert(hdf5.read(path)["node"], None)[0], spiking(self.graph)
        simulator = Simulator(
            Graph(read.nodes.values(), [*read.outputs, *(self._ends[name][0] for name in names)])
        )
        for x in samples:
            out, *spikes = simulator.run(x)[0]
            yield dense(out), dict(zip(names, spikes, strict=True))
