"""Nodes without names for their inputs, each made once, so that two steps of a trace compare by identity."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph


@dataclass(frozen=True, eq=False)
class Term:
    """A node and what it reads. Without a node, it is the output of neuron chain number `chain`."""

    shape: n.Shape
    node: n.Node | None = None
    reads: "tuple[Term, ...]" = ()
    chain: int = -1
    emits: Literal["output", "charge", "membrane"] = "output"
    still: bool = False  # it is the same in every step

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Terms:
    def __init__(self) -> None:
        self._made: dict[Any, Term] = {}
        self._weights: dict[int, tuple[Any, np.ndarray]] = {}
        self._digests: dict[int, Any] = {}

    def weights(self, tensor: Any, transposed: bool = False) -> np.ndarray:
        """A tensor as an array that is hashed once, however many steps use it."""
        if id(tensor) not in self._weights:
            array = tensor.detach().float().numpy()
            array = np.ascontiguousarray(array.T if transposed else array)
            self._weights[id(tensor)], self._digests[id(array)] = (tensor, array), self._key(array)
        return self._weights[id(tensor)][1]

    def _key(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return self._digests.get(id(value)) or (
            value.shape,
            hashlib.sha1(np.ascontiguousarray(value).data).digest(),
        )

    def of(self, node: n.Node, *reads: Term, still: bool = False) -> Term:
        key = (type(node), *map(self._key, vars(node).values()), *reads)
        if key not in self._made:
            shape = tuple(node.output_shape(*(read.shape for read in reads)))
            still = still or (bool(reads) and all(read.still for read in reads))
            self._made[key] = Term(shape, node, reads, still=still)
        return self._made[key]

    def neuron(self, chain: int, shape: n.Shape, emits: Any) -> Term:
        return self._made.setdefault((chain, shape, emits), Term(shape, chain=chain, emits=emits))

    def shaped(self, term: Term, shape: Iterable[int]) -> Term:
        while isinstance(term.node, n.Reshape):
            term = term.reads[0]
        return term if term.shape == (shape := tuple(shape)) else self.of(n.Reshape(shape=shape), term)


def assemble(
    roots: list[Term], neurons: list[Term], bill: Callable[[Term], Any]
) -> tuple[Graph, dict[Term, str]]:
    """The graph of `roots`, the first of which is its output. `neurons` holds each chain's own term."""
    graph, names = Graph(), dict[Term, str]()
    late: dict[str, Term] = {}

    def name_of(term: Term) -> str:
        if term not in names:
            node, reads = term.node, term.reads
            if node is None and term.emits == "output":
                return names.setdefault(term, name_of(neurons[term.chain]))
            if node is None:
                own = neurons[term.chain]
                assert isinstance(own.node, n.Neuron)
                node = replace(own.node, name=f"{own.node.name}:{term.emits}", emits=term.emits)
                reads = own.reads
            if isinstance(node, n.Synapses):
                node = replace(node, billed=bill(term))
            if isinstance(node, n.Delay):
                late[names.setdefault(term, graph.add(node))] = reads[0]
            else:
                names[term] = graph.add(replace(node, inputs=tuple(map(name_of, reads))))
        return names[term]

    for term in [*neurons, *roots]:
        name_of(term)
    while late:
        name, source = late.popitem()
        graph.nodes[name] = replace(graph.nodes[name], inputs=(name_of(source),))
    return Graph(graph.nodes.values(), [name_of(roots[0])]), names
