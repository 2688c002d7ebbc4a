"""Graph → kernel operations. Each node type is lowered in one place."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spikewatt import limits
from spikewatt.counts import SYNAPSE_FIELDS
from spikewatt.engine import tables
from spikewatt.engine.assembler import Assembler, Links
from spikewatt.engine.forms import Bits, Buffer, Dense, Events, Form, Grid, Product, Sum
from spikewatt.engine.kernels import memory
from spikewatt.engine.kernels.count import COUNT
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph import signals
from spikewatt.graph.network import Graph


def _planar(windows: tuple[n.Window, ...]) -> tuple[n.Window, n.Window]:
    return (n.Window(1), *windows)[-2:]  # type: ignore[return-value]


@dataclass(frozen=True)
class Entry:
    """An input: its cells as they are `listed`, and the operation that routes them onto its grid."""

    listed: Events
    routed: Events
    route: int
    still: bool


class Plan:
    """The operations of a graph, with the buffers that hold its inputs, outputs and counts."""

    def __init__(self, source: Graph, columns: Mapping[tuple[str, str], int]) -> None:
        self.graph, self._arrivals = signals.with_arrivals(source)  # a new graph, and so validated whole
        self.code, self._columns = Assembler(Buffer(np.int64, len(columns) + 1)), columns
        self.inputs: list[Entry] = []
        self.still_columns: list[int] = []  # counted in the first step, and the same in all
        self._read_spikes = {
            name for name, node in source.nodes.items() if node.inputs and node.inputs[0] in self._arrivals
        }
        self._forms: dict[str, Form] = {}
        self._recalls: dict[str, int] = {}
        self._readers, self._all_readers = source.readers(), self.graph.readers()
        for node in source.nodes.values():
            self._form(node.name)
        while self._recalls:
            self._remember(*self._recalls.popitem())
        self.outputs = [self.code.events(self.code.repeated(self._forms[name])) for name in source.outputs]

    def _form(self, name: str) -> Form:
        """A node's output. Nodes that only count arrivals are lowered if something reads them."""
        if name not in self._forms:
            form = self._lower(self.graph.nodes[name], self.graph.shapes[name])
            shared = len(self._readers.get(name, ())) + (name in self.graph.outputs) > 1
            self._forms[name] = self.code.dense(form) if shared and isinstance(form, Sum) else form
        return self._forms[name]

    def _lower(self, node: n.Node, shape: n.Shape) -> Form:
        code, grid = self.code, Grid.of(shape)
        if isinstance(node, n.Delay):
            return self._recall(node, grid)
        reads = [self._form(name) for name in node.inputs]
        if isinstance(node, n.OverTime) or not all(map(code.is_still, reads)):
            reads = [code.repeated(read) for read in reads]
        match node:
            case n.Input():
                cells, listed = np.arange(grid.size, dtype=np.int32), Events(Grid(grid.size, 1, 1))
                routed, route = code.route([Links(listed, cells, cells)], grid), len(code.operations) - 1
                self.inputs.append(Entry(listed, routed, route, node.still))
                code.still |= {route} if node.still else set()
                return routed
            case n.Linear() | n.Conv():
                return self._synapses(node, reads[0], grid)
            case n.OneToOne():
                counted = self._counted(node, grid)
                self._count(
                    node.name, counted, tables.own_fans(np.broadcast_to(node.weight, shape).reshape(grid))
                )
                return self._scaled(reads[0], shape, node.weight, 0.0)
            case n.Affine():
                return self._scaled(reads[0], shape, node.scale, node.shift)
            case n.ReLU():
                return code.layer(code.sum(reads[0]), node, shape)
            case n.Softmax():
                return code.softmax(code.dense(reads[0], grid), node, shape)
            case n.Neuron() | n.LoihiNeuron():
                column = self._columns.get((node.name, "spikes"), -1)
                return code.layer(code.sum(code.held_over(reads[0])), node, shape, column, moving=True)
            case n.Conductance():
                given = [code.product(code.repeated(read), grid) for read in reads]
                return code.conductance(given, node, self._columns.get((node.name, "spikes"), -1))
            case n.Encoders():
                events = code.events(code.repeated(reads[0]), Grid.of(self.graph.shapes[node.inputs[0]]))
                self._count(node.synapses, events, tables.pair_fans(node, events.grid.size))
                return code.encoders(events, node, self._columns.get((node.name, "spikes"), -1))
            case n.Pool():
                return self._pool(node, reads[0], grid)
            case n.Reshape():
                return reads[0]
            case n.Gather():
                targets = np.flatnonzero(node.index >= 0)
                return code.route([Links(code.events(reads[0]), node.index.ravel()[targets], targets)], grid)
            case n.Concat():
                sizes = np.cumsum([self.graph.shapes[name][node.axis] for name in node.inputs])
                parts = np.split(np.arange(grid.size).reshape(shape), sizes[:-1], node.axis)
                pairs = zip(map(code.events, reads), parts, strict=True)
                return code.route([Links(x, np.arange(part.size), part.ravel()) for x, part in pairs], grid)
            case n.Add():
                return self._add(reads, grid)
            case n.OverTime():
                source, out = code.dense(reads[0]), Dense(reads[0].grid)
                size, how = out.buffer.per_step, memory.REDUCTIONS.index(node.how)
                kept = Buffer(np.float32, fixed=size)
                operation = memory.OVER_TIME(
                    source=source.buffer, out=out.buffer, kept=kept, size=size, how=how
                )
                code.emit(operation, [source], out)
                return out
        raise UserError(f"The simulator cannot run layer {node.name!r} ({node.kind}).")

    def _synapses(self, node: n.Linear | n.Conv, read: Form, grid: Grid) -> Sum:
        if isinstance(node, n.Conv):
            source = Grid.of(self.graph.shapes[node.inputs[0]])
            windows, groups = _planar(node.windows), node.groups
        else:  # a convolution whose kernel covers the input, however that is laid out
            source, groups = read.grid, 1
            windows = n.Window(source.rows, source.rows), n.Window(source.columns, source.columns)
        weight = node.weight.reshape(len(node.weight), -1, windows[0].size, windows[1].size)
        product = Product(self.code.events(read, source), weight, windows, groups)
        self._count(node.name, self._counted(node, source), tables.fans(product))
        bias = np.zeros(1) if node.bias is None else node.bias.astype(np.float64)
        if 1 < groups == source.channels == grid.channels:
            return Sum(grid, addends=(self.code.depthwise(product, grid),), bias=bias.reshape(-1, 1, 1))
        return Sum(grid, (product,), bias=bias.reshape(-1, 1, 1))

    def _counted(self, node: n.Synapses, grid: Grid) -> Events:
        """What a layer is billed for: the spikes that arrive, or else its non-zero inputs."""
        return self.code.events(self._form(self._arrivals.get(node.inputs[0], node.inputs[0])), grid)

    def _count(self, row: str, events: Events, fans: dict[str, Any]) -> None:
        if (first := self._columns.get((row, SYNAPSE_FIELDS[0]))) is None:  # it is never billed
            return
        values = {"ones": events.ones, "spikes": row in self._read_spikes}
        self.code.emit(COUNT(**events.fields, **values, **self.code.column(first), **fans), [events])
        self.still_columns += range(first, first + len(SYNAPSE_FIELDS) * self.code.is_still(events))

    def _scaled(self, read: Form, shape: n.Shape, scale: n.Parameter, shift: n.Parameter) -> Form:
        if isinstance(read, Events | Bits) and not np.any(shift):
            cells, gains = np.arange(read.grid.size), np.broadcast_to(scale, shape).ravel()
            return self.code.route([Links(self.code.events(read), cells, cells, gains)], read.grid)
        given = read if isinstance(read, Sum) else self.code.sum(read)
        gain, bias = (tables.on_grid(value, shape, given.grid) for value in (scale, shift))
        return replace(given, gain=given.gain * gain, bias=given.bias * gain + bias)

    def _add(self, reads: list[Form], grid: Grid) -> Form:
        if any(isinstance(read, Events) for read in reads) and all(
            isinstance(read, Events | Bits) for read in reads
        ):
            cells = np.arange(grid.size)
            return self.code.route([Links(self.code.events(read), cells, cells) for read in reads], grid)
        sums = [self.code.sum(read, grid) for read in reads]
        products = tuple(product for part in sums for product in part.products)
        addends = tuple(addend for part in sums for addend in part.addends)
        return Sum(grid, products, addends, bias=np.asarray(sum(part.bias for part in sums)))

    def _pool(self, node: n.Pool, read: Form, grid: Grid) -> Form:
        shape = self.graph.shapes[node.inputs[0]]
        source, (down, across) = Grid.of(shape), _planar(node.windows)
        if node.mode == "max":
            return self.code.max_pool(read, source, (down, across), grid)
        y, tap = np.nonzero(down.inside(source.rows))
        rows = down.taps(source.rows)[y, tap]
        x, tap = np.nonzero(across.inside(source.columns))
        columns = across.taps(source.columns)[x, tap]
        limits.check(f"Connections in {node.name!r}", grid.channels * len(y) * len(x), 4 * limits.LAYER_SIZE)
        channels = np.arange(grid.channels)
        cells = np.ravel_multi_index(np.ix_(channels, rows, columns), source).ravel()
        targets = np.ravel_multi_index(np.ix_(channels, y, x), grid).ravel()
        gains = 1 / node.divisors(shape).ravel()[targets % math.prod(grid[1:])]
        flat = all(isinstance(x, n.Reshape) and len(x.shape) == 1 for x in self._all_readers[node.name])
        links = [Links(self.code.events(read), cells, targets, gains)]
        return self.code.route(links, Grid(grid.size, 1, 1) if flat else grid)  # as a dense layer reads best

    def _recall(self, node: n.Delay, grid: Grid) -> Dense | Bits:
        """Plain spikes wait as bits, which the ring takes 32 at a time as if they were floats."""
        source = self.graph.nodes[node.inputs[0]]
        plain = isinstance(source, n.AnyNeuron) and signals.is_binary(self.graph, source.name)
        out = Bits(grid) if plain else Dense(grid)
        size = out.buffer.per_step // (1 + plain)
        limits.check(f"Values that {node.name!r} holds back", size * node.steps, limits.SAMPLE_SIZE)
        ring = Buffer(np.float32, fixed=size * node.steps)
        recall = memory.RECALL(dense=out.buffer, ring=ring, size=size, steps=node.steps)
        self._recalls[node.name] = self.code.emit(recall, [], out)
        return out

    def _remember(self, name: str, recall: int) -> None:
        """Close a delay. Its two halves need each other, so that they run step by step in one group."""
        code, node = self.code, self.graph.nodes[name]
        source, grid = code.repeated(self._form(node.inputs[0])), self._forms[name].grid
        if not isinstance(self._forms[name], Bits):
            source = code.dense(source, grid)
        elif source.grid != grid:  # the neurons lie on the grid of what they read
            source = code.layer(code.sum(source, grid), n.Neuron(decay=0.0), grid)
        assert isinstance(source, Dense | Bits)
        fields = code.operations[recall].values | {"dense": source.buffer}
        remember = code.emit(memory.REMEMBER(**fields), [source, self._forms[name]])
        code.needs[recall].add(remember)
