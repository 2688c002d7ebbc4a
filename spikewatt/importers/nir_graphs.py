"""NIR → Graph, by forward Euler with the current updated before the voltage.

The file's own tree is read and shapes are inferred here, since nir.read checks nested graphs by rules that
older exporters' files do not meet.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from spikewatt import limits
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph.delays import delayed
from spikewatt.graph.network import Graph, components
from spikewatt.importers.hdf5 import text

Tree = dict[str, Any]
Edge = tuple[str, str]
_NEURONS = ("IF", "I", "LIF", "LI", "CubaLIF", "CubaLI", "Threshold")
_TIMED = ("LIF", "LI", "CubaLIF", "CubaLI", "Delay")


def _flattened(tree: Tree, prefix: str = "") -> tuple[dict[str, Tree], list[Edge], list[str], list[str]]:
    """Nodes, edges, inputs and outputs, with each subgraph opened."""
    nodes, edges, ports = dict[str, Tree](), list[Edge](), {}
    kinds = {key: text(node["type"]) for key, node in tree["nodes"].items()}
    for key, node in tree["nodes"].items():
        if kinds[key] == "NIRGraph":
            inner, inner_edges, *ports[key] = _flattened(node, f"{prefix}{key}.")
            nodes |= inner
            edges += inner_edges
        else:
            nodes[prefix + key] = node | {"type": kinds[key]}

    def end(name: str, side: int) -> str:
        if name in ports and len(ports[name][side]) != 1:
            raise UserError(
                f"The subgraph {prefix + name!r} has no single input and output. Name one in each edge."
            )
        found = ports[name][side][0] if name in ports else prefix + name
        if found not in nodes:
            raise UserError(
                f"An edge names the node {found!r}, which the graph lacks. Export the model again."
            )
        return found

    edges += [(end(text(source), 1), end(text(target), 0)) for source, target in tree["edges"]]
    inputs, outputs = ([prefix + key for key in kinds if kinds[key] == kind] for kind in ("Input", "Output"))
    return nodes, list(dict.fromkeys(edges)), inputs, outputs


def _recorded_step(tree: Tree, nodes: dict[str, Tree], asked: float | None) -> float | None:
    holders = [holder.get("metadata", {}) for holder in (tree, *nodes.values())]
    steps = sorted({float(np.ravel(holder["dt"])[0]) for holder in holders if "dt" in holder})
    if not steps:
        return None
    recorded = f"The file records dt = {' and '.join(map(str, steps))} s"
    if len(steps) > 1 or not 0 < steps[0] < math.inf:
        raise UserError(f"{recorded}. Export it again, with one time step above 0.")
    if asked and not math.isclose(asked, steps[0], rel_tol=1e-6):
        raise UserError(f"{recorded}. Leave out --dt, or export again.")
    return steps[0]


def _step(tree: Tree, nodes: dict[str, Tree], asked: float | None) -> tuple[float, str]:
    """The time step, and a note on it.

    An IF neuron adds r × dt × its input. SpikingJelly writes r = 1 / dt, while sinabs and Norse write r = 1
    for a neuron that adds its input as it is, whatever the step. None of them records dt.
    """
    if dt := _recorded_step(tree, nodes, asked):
        return dt, f"run at dt = {dt:g} s"
    timed = [name for name, node in nodes.items() if node["type"] in _TIMED]
    resistances = {name: np.ravel(node["r"]) for name, node in nodes.items() if node["type"] in ("IF", "I")}
    unscaled = [name for name, r in resistances.items() if (r == 1).all()]
    scaled = [name for name, r in resistances.items() if (r != 1).any()]
    if asked and asked != 1 and unscaled:
        per_step = "set r = 1 / dt in the file" if timed or scaled else "leave out --dt"
        raise UserError(
            f"Node {unscaled[0]!r} has r = 1, so --dt would scale its input by {asked:g}. "
            f"If it adds its input as it is, as in sinabs and Norse, {per_step}. "
            "Otherwise record dt in the file's metadata."
        )
    if asked:
        return asked, f"run at dt = {asked:g} s"
    if timed:
        raise UserError(
            f"Node {timed[0]!r} has time constants, and the file records no time step. Give --dt SECONDS."
        )
    if scaled:
        r = next(value for value in resistances[scaled[0]] if value != 1)
        hint = f": {1 / r:g} if r is 1 / dt, as SpikingJelly writes it" if r > 0 else ""
        raise UserError(
            f"Node {scaled[0]!r} adds r × dt × its input with r = {r:g}, and the file records no time step. "
            f"Give --dt SECONDS{hint}."
        )
    return 1.0, "only IF neurons, run at dt = 1"


def _numbers(value: Any, shape: n.Shape) -> n.Parameter:
    array = np.asarray(value, np.float64)
    if array.min() == array.max():
        return float(array.flat[0])
    return array.reshape(shape) if array.size == math.prod(shape) else array


def _neuron(name: str, node: Tree, shape: n.Shape, dt: float) -> n.Neuron:
    kind = node["type"]
    p: dict[str, Any] = {
        key: _numbers(x, shape) for key, x in node.items() if key not in ("type", "metadata")
    }
    if kind == "Threshold":
        return n.Neuron(decay=0.0, threshold=p["threshold"], fire="gt", reset="none")
    fields: dict[str, Any] = {"gain": p["r"] * dt, "fire": "none", "reset": "none"}
    for key in {"tau", "tau_mem", "tau_syn"} & set(p):
        if np.min(p[key]) < dt * (1 - 1e-6):
            raise UserError(
                f"Node {name!r} has {key} = {np.min(p[key]):g} s, shorter than dt = {dt:g} s. Check --dt."
            )
    if kind not in ("IF", "I"):
        rate = dt / p["tau_mem" if "tau_mem" in p else "tau"]
        fields |= {
            "decay": 1 - rate,
            "gain": p["r"] * rate,
            "leak": p["v_leak"] * rate,
            "v_start": p["v_leak"],
        }
    if kind.startswith("Cuba"):
        fields |= {
            "current_decay": 1 - dt / p["tau_syn"],
            "gain": fields["gain"] * p.get("w_in", 1) * dt / p["tau_syn"],
        }
    if kind.endswith("F"):
        fields |= {
            "fire": "gt",
            "reset": "value",
            "threshold": p["v_threshold"],
            "v_reset": p.get("v_reset", 0.0),
        }
    return n.Neuron(**fields)


def _windows(node: Tree, size: Any, axes: int) -> tuple[n.Window, ...]:
    padding = node.get("padding", 0)
    word = text(padding) if np.asarray(padding).dtype.kind in "OSU" else ""
    given = size, node.get("stride", 1), 0 if word else padding, node.get("dilation", 1)
    return tuple(
        n.Window(k, s, n.same_padding(k, d) if word == "same" else (p, p), d)
        for k, s, p, d in zip(*(np.broadcast_to(x, axes).astype(int).tolist() for x in given), strict=True)
    )


class _Builder:
    def __init__(self, nodes: dict[str, Tree], edges: list[Edge], dt: float) -> None:
        self.nodes, self.edges, self.dt = nodes, edges, dt
        self.sources, self.targets = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for source, target in edges:
            self.sources[target].append(source)
            self.targets[source].append(target)
        # A delay that follows weights alone is built with them.
        self.absorbed = {
            target
            for source, target in edges
            if (nodes[source]["type"], nodes[target]["type"]) == ("Linear", "Delay")
            and len(self.targets[source]) == len(self.sources[target]) == 1
        }

    def reached(self, start: str) -> list[str]:
        """Nodes by their distance from the input."""
        order = {start: None}
        for name in (waiting := [start]):
            waiting += [x for x in self.targets[name] if x not in order]
            order |= dict.fromkeys(self.targets[name])
        return list(order)

    def steps(self, name: str) -> np.ndarray:
        exact = np.asarray(self.nodes[name]["delay"], np.float64) / self.dt
        if not (exact >= 0).all() or not np.allclose(exact, np.rint(exact), rtol=0, atol=1e-2):
            raise UserError(f"The delay {name!r} is no whole number of steps of {self.dt:g} s. Check --dt.")
        return np.rint(exact.clip(max=2 * limits.DELAY)).astype(int)

    def cut(self, order: list[str]) -> tuple[list[str], set[Edge]]:
        """An order, and each cycle's late edge: the one into its delay, or else out of its last neuron."""
        cuts, place = set[Edge](), {name: index for index, name in enumerate(order)}

        def sorter(names: list[str]) -> TopologicalSorter[str]:
            return TopologicalSorter(
                {name: [x for x in self.sources[name] if (x, name) not in cuts] for name in names}
            )

        def cycle_among(names: list[str]) -> list[Edge]:
            try:
                sorter(names).prepare()
            except CycleError as error:
                return list(itertools.pairwise(error.args[1]))
            return []

        for members in components({name: self.sources[name] for name in order}):
            while cycle := cycle_among(sorted(members, key=place.__getitem__)):
                waits = [b for _, b in cycle if self.nodes[b]["type"] == "Delay" and self.steps(b).min() > 0]
                latest = max(
                    cycle, key=lambda edge: (self.nodes[edge[0]]["type"] in _NEURONS, place[edge[0]])
                )
                cuts |= {(x, waits[0]) for x in self.sources[waits[0]]} if waits else {latest}
        return list(sorter(order).static_order()), cuts

    def build(
        self, order: list[str], cuts: set[Edge], shapes: dict[str, n.Shape]
    ) -> tuple[Graph, dict[str, str]]:
        """Without `shapes`, edges from nodes not yet built are left out: that pass only finds the shapes."""
        graph, names, late = Graph(), dict[str, str](), {}
        for name in order:
            reads = [names[x] for x in self.sources[name] if x in names and (x, name) not in cuts]
            for source in (x for x in self.sources[name] if (x, name) in cuts):
                reads.append(graph.add(n.Delay(name=f"{source}:delay", shape=shapes[source])))
                late[reads[-1]] = source
            if len(reads) > 1:
                parts = tuple(graph.reshaped(x, graph.shapes[reads[0]]) for x in reads)
                reads = [graph.add(n.Add(name=f"{name}:sum", inputs=parts))]
            names[name] = self._add(graph, name, reads, cuts)
        for delay, source in late.items():
            graph.nodes[delay] = replace(graph.nodes[delay], inputs=(names[source],))
        return graph, names

    def _add(self, graph: Graph, name: str, reads: list[str], cuts: set[Edge]) -> str:
        node, kind = self.nodes[name], self.nodes[name]["type"]
        if not reads:
            sizes = tuple(int(size) for size in np.ravel(node["shape"]))
            return graph.add(n.Input(name=name, shape=sizes or (1,)))
        source, shape = reads[0], graph.shapes[reads[0]]
        if kind in ("Input", "Output", "Identity") or name in self.absorbed:
            return source
        if kind == "Delay":
            steps = self.steps(name) - any((x, name) in cuts for x in self.sources[name])
            return delayed(graph, source, steps.reshape(shape) if steps.size == math.prod(shape) else steps)
        made: n.Node
        if kind in ("Linear", "Affine", "Conv1d", "Conv2d"):
            weight = np.asarray(node["weight"], np.float32)
            bias = np.asarray(node["bias"], np.float32).ravel() if "bias" in node else None
            if kind.startswith("Conv"):
                windows, groups = (
                    _windows(node, weight.shape[2:], weight.ndim - 2),
                    int(node.get("groups", 1)),
                )
                made = n.Conv(weight=weight, bias=bias, windows=windows, groups=groups)
                source = (
                    graph.reshaped(source, shape[-1 - len(windows) :])
                    if len(shape) > len(windows)
                    else source
                )
            else:
                made = n.Linear(name=name, weight=weight, bias=bias)
                source = graph.reshaped(source, (math.prod(shape),))
                made, after = replace(made, inputs=(source,)), self.targets[name]
                if self.absorbed.intersection(after):
                    return delayed(graph, made, self.steps(after[0]) - ((name, after[0]) in cuts))
        elif kind in ("SumPool2d", "AvgPool2d"):
            made = n.Pool(
                mode="sum" if kind[0] == "S" else "avg", windows=_windows(node, node["kernel_size"], 2)
            )
        elif kind == "Flatten":
            first, last = int(node["start_dim"]) % len(shape), int(node["end_dim"]) % len(shape)
            made = n.Reshape(shape=(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))
        elif kind == "Scale":
            made = n.Affine(scale=_numbers(node["scale"], shape))
        elif kind in _NEURONS:
            made = _neuron(name, node, shape, self.dt)
        else:
            raise UserError(
                f"Node {name!r} is a {kind}, which spikewatt cannot run. Export the model without it."
            )
        return graph.add(replace(made, name=name, inputs=(source,)))


def convert(tree: Tree, dt: float | None) -> tuple[Graph, list[str], float]:
    """Also returns notes, and the step that was used."""
    if text(tree["type"]) != "NIRGraph":
        raise UserError("The file holds a single NIR node. Wrap it in a graph, with an input and an output.")
    nodes, edges, inputs, outputs = _flattened(tree)
    limits.check("Nodes in the NIR graph", len(nodes), limits.NODES)
    if len(inputs) != 1 or not outputs:
        raise UserError(
            f"The NIR graph has {len(inputs)} inputs and {len(outputs)} outputs. Give it one of each."
        )
    step, note = _step(tree, nodes, dt)
    builder = _Builder(nodes, edges, step)
    order = builder.reached(inputs[0])
    if apart := set(nodes) - set(order):
        raise UserError(
            f"The input never reaches node {min(apart)!r}. Connect it, or export the model without it."
        )
    graph, names = builder.build(order, set(), {})
    graph, names = builder.build(
        *builder.cut(order), {name: graph.shapes[own] for name, own in names.items()}
    )
    notes = [note, *[f"{outputs[0]!r} taken as the output"] * (len(outputs) > 1)]
    return Graph(graph.nodes.values(), [names[outputs[0]]]), notes, step
