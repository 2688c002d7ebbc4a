"""A checked graph of nodes, and the builder that importers use."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

import numpy as np

from spikewatt import limits
from spikewatt.errors import UserError
from spikewatt.graph.nodes import Delay, Input, Node, Reshape, Shape, ShapeError

Key = TypeVar("Key")


class Graph:
    """Nodes by name, each after those that it reads in the same step."""

    def __init__(self, nodes: Iterable[Node] = (), outputs: Sequence[str] = ()) -> None:
        self.nodes: dict[str, Node] = {}
        self.shapes: dict[str, Shape] = {}
        self.outputs = tuple(outputs)
        for node in _in_order({node.name: node for node in nodes}):
            self.add(node)
        for node in self.nodes.values():
            if isinstance(node, Delay) and self.shapes[node.inputs[0]] != node.shape:
                given = list(self.shapes[node.inputs[0]])
                raise UserError(f"Layer {node.name!r} delays {list(node.shape)}, but it reads {given}.")

    @property
    def inputs(self) -> list[Input]:
        return [node for node in self.nodes.values() if isinstance(node, Input)]

    def unused(self, name: str) -> str:
        """`name`, numbered if it is taken."""
        found, number = name, 1
        while found in self.nodes:
            number += 1
            found = f"{name}#{number}"
        return found

    def add(self, node: Node) -> str:
        """Append a node whose inputs are present (a Delay's may come later). Returns its name."""
        node = replace(node, name=self.unused(node.name or node.kind))
        reads = () if isinstance(node, Delay) else [self.shapes[name] for name in node.inputs]
        try:
            shape = tuple(int(size) for size in node.output_shape(*reads))
        except ShapeError as error:
            raise UserError(f"Layer {node.name!r} does not fit: {error}. Check the model file.") from None
        if min(shape, default=0) < 1:
            raise UserError(f"Layer {node.name!r} has the empty shape {list(shape)}. Check the model file.")
        limits.check(f"Values in layer {node.name!r}", math.prod(shape), limits.LAYER_SIZE)
        limits.check("Layers in the network", len(self.nodes) + 1, limits.NODES)
        if isinstance(node, Delay):
            limits.check(f"Steps of delay in {node.name!r}", node.steps, limits.DELAY)
        for field, value in vars(node).items():
            if isinstance(value, np.ndarray | float) and not np.isfinite(value).all():
                raise UserError(
                    f"Layer {node.name!r} has NaN or infinity in its {field}. "
                    "Use a checkpoint from before training diverged."
                )
        self.nodes[node.name], self.shapes[node.name] = node, shape
        return node.name

    def reshaped(self, name: str, shape: Shape) -> str:
        """The node `name`, or a new one that views it as `shape`."""
        if self.shapes[name] == tuple(shape):
            return name
        return self.add(Reshape(name=f"{name}:reshape", inputs=(name,), shape=tuple(shape)))

    def readers(self) -> dict[str, list[Node]]:
        readers: dict[str, list[Node]] = {name: [] for name in self.nodes}
        for node in self.nodes.values():
            for name in node.inputs:
                readers[name].append(node)
        return readers


def _in_order(nodes: dict[str, Node]) -> list[Node]:
    """A topological order that keeps the given one where it can."""
    needs = {name: () if isinstance(node, Delay) else node.inputs for name, node in nodes.items()}
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise UserError(f"The cycle {' → '.join(error.args[1])} has no delay. Add one to it.") from None
    ordered: dict[str, Node] = {}
    stack = list(reversed(nodes))
    while stack:
        if missing := [name for name in needs[stack[-1]] if name not in ordered]:
            stack += missing[::-1]
        else:
            name = stack.pop()
            ordered[name] = nodes[name]
    return list(ordered.values())


def components(needs: Mapping[Key, Iterable[Key]]) -> Iterator[list[Key]]:
    """The strongly connected components, each after those that it needs (Tarjan's method)."""
    depth: dict[Key, float] = {}
    open_keys: list[Key] = []
    for root in needs:
        path = [] if root in depth else [(root, iter(needs[root]), 0)]
        while path:
            key, rest, place = path[-1]
            if key not in depth:
                depth[key] = place
                open_keys.append(key)
            unseen = next((other for other in rest if other not in depth), None)
            if unseen is not None:
                path.append((unseen, iter(needs[unseen]), len(open_keys)))
                continue
            path.pop()
            depth[key] = min([depth[key], *(depth[other] for other in needs[key])])
            if depth[key] == place:
                members, open_keys[place:] = open_keys[place:], []
                depth |= dict.fromkeys(members, math.inf)
                yield members
