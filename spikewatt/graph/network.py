"""A checked graph of nodes, and the builder that importers use."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from spikewatt.errors import UserError
from spikewatt.graph import validation
from spikewatt.graph.nodes import Delay, Input, Node, Reshape, Shape

Key = TypeVar("Key")


class Graph:
    """Nodes by name, each after those that it reads in the same step."""

    def __init__(self, nodes: Iterable[Node] = (), outputs: Sequence[str] = ()) -> None:
        self.nodes: dict[str, Node] = {}
        self.shapes: dict[str, Shape] = {}
        self.outputs = tuple(outputs)
        self._last_numbers: dict[str, int] = {}  # of names that are taken, so that no search starts over
        for node in _in_order({node.name: node for node in nodes}):
            self.add(node)
        validation.check_ends(self.nodes, self.shapes, self.outputs)

    @property
    def inputs(self) -> list[Input]:
        return [node for node in self.nodes.values() if isinstance(node, Input)]

    def unused(self, name: str) -> str:
        """`name`, numbered if it is taken."""
        candidate, number = name, self._last_numbers.get(name, 2)
        while candidate in self.nodes:
            self._last_numbers[name] = number
            candidate = f"{name}#{number}"
            number += 1
        return candidate

    def add(self, node: Node) -> str:
        """Append a node whose inputs are present (a Delay's may come later). Returns its name."""
        node = replace(node, name=self.unused(node.name or node.kind))
        self.shapes[node.name] = validation.checked_shape(node, self.shapes)
        self.nodes[node.name] = node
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
        if missing := [name for name in needs[stack[-1]] if name in nodes and name not in ordered]:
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
