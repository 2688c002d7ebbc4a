"""Linear nodes as sparse matrices on flat vectors, for targets that lack them."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph


def _picks(index: np.ndarray, size: int) -> sparse.csr_array:
    """Row r sums the elements at `index[r]` that exist."""
    rows, taps = np.nonzero((index >= 0) & (index < size))
    return sparse.csr_array((np.ones(len(rows)), (rows, index[rows, taps])), (len(index), size))


def _kron(parts: Sequence[sparse.sparray]) -> sparse.csr_array:
    return reduce(lambda a, b: sparse.kron(a, b, "csr"), parts)


def window_sums(windows: Sequence[n.Window], shape: n.Shape) -> sparse.csr_array:
    axes = [_picks(window.taps(length), length) for window, length in zip(windows, shape[1:], strict=True)]
    return _kron([sparse.eye_array(shape[0]), *axes])


def convolution(node: n.Conv, shape: n.Shape) -> sparse.csr_array:
    def at(tap: Any) -> sparse.csr_array:
        channels = sparse.block_diag(
            [*map(sparse.csr_array, np.split(node.weight[..., *tap].astype(float), node.groups))]
        )
        axes = zip(node.windows, shape[1:], tap, strict=True)
        return _kron(
            [channels, *(_picks(window.taps(length)[:, [own]], length) for window, length, own in axes)]
        )

    return reduce(lambda a, b: a + b, map(at, np.ndindex(node.weight.shape[2:])))


def diagonal(value: n.Parameter, shape: n.Shape) -> sparse.csr_array:
    return sparse.diags_array(np.broadcast_to(value, shape).ravel().astype(float), format="csr")


def of(graph: Graph, node: n.Node, place: int = 0) -> sparse.csr_array | None:
    """What a node does to its input number `place`, without its bias; None if that is not linear."""
    given, shape = graph.shapes[node.inputs[place]], graph.shapes[node.name]
    match node:
        case n.Linear():
            return sparse.csr_array(node.weight.astype(float))
        case n.Conv():
            return convolution(node, given)
        case n.OneToOne() | n.Affine():
            return diagonal(node.weight if isinstance(node, n.OneToOne) else node.scale, shape)
        case n.Pool() if node.mode != "max":
            return diagonal(1 / node.divisors(given), shape) @ window_sums(node.windows, given)
        case n.Gather():
            return _picks(node.index.reshape(-1, 1), math.prod(given))
        case n.Concat():
            parts = [np.full(graph.shapes[name], -1) for name in node.inputs]
            parts[place] = np.arange(math.prod(given)).reshape(given)
            return _picks(np.concatenate(parts, node.axis).reshape(-1, 1), math.prod(given))
    return None


def bias_of(graph: Graph, node: n.Node) -> np.ndarray:
    shape, value = graph.shapes[node.name], getattr(node, "shift", 0.0)
    if isinstance(node, n.Synapses) and node.bias is not None:
        value = node.bias.reshape(-1, *[1] * (len(shape) - 1))
    return np.broadcast_to(value, shape).ravel().astype(float)
