"""Collects kernel operations, and converts signals between their forms as operations need them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from spikewatt.engine import tables
from spikewatt.engine.forms import Bits, Buffer, Dense, Events, Form, Grid, Product, Sum, View
from spikewatt.engine.kernels import conductance, neurons, pool
from spikewatt.engine.kernels import events as ek
from spikewatt.engine.kernels.depthwise import DEPTHWISE
from spikewatt.engine.kernels.encoders import ENCODERS
from spikewatt.engine.kernels.lanes import LANES
from spikewatt.engine.kernels.layer import ADDEND, LAYER
from spikewatt.engine.kernels.softmax import SOFTMAX
from spikewatt.engine.kernels.structs import Filled
from spikewatt.engine.kernels.synapses import FEED
from spikewatt.graph import nodes as n


@dataclass(frozen=True)
class Links:
    """Flat cell `cells[i]` of the source adds `gains[i]` times its value to flat cell `targets[i]`."""

    source: Events
    cells: np.ndarray
    targets: np.ndarray
    gains: n.Parameter = 1.0


@dataclass
class Assembler:
    table: Buffer  # the counts of each step, and a last column for what is not counted
    operations: list[Filled] = field(default_factory=list)
    needs: list[set[int]] = field(default_factory=list)  # for each operation, those that it reads
    still: set[int] = field(default_factory=set)  # operations that run in the first step only
    held: set[Buffer] = field(default_factory=set)  # what they leave for all steps to read
    _makers: dict[Form, int] = field(default_factory=dict)
    _converted: dict[tuple[Form, Any], Any] = field(default_factory=dict)

    def emit(
        self, operation: Filled, reads: Sequence[Form], writes: Form | None = None, moving: bool = False
    ) -> int:
        """An operation on still forms is still, unless it is `moving`: it has a state, or repeats them."""
        self.operations.append(operation)
        self.needs.append({self._makers[form] for form in reads if form in self._makers})
        if reads and all(self.is_still(form) for form in reads) and not moving:
            self.still.add(len(self.operations) - 1)
        if writes is not None:
            self._makers[writes] = len(self.operations) - 1
        return len(self.operations) - 1

    def is_still(self, form: Form) -> bool:
        if isinstance(form, Sum):
            return all(map(self.is_still, (*(x.events for x in form.products), *form.addends)))
        return self._makers.get(form) in self.still

    def held_over(self, form: Form) -> Form:
        """A still signal, computed once, as a sum that gives it in every step."""
        if not self.is_still(form):
            return form
        dense = self.dense(form)
        self.held.add(dense.buffer)
        return Sum(dense.grid, addends=(dense,))

    def repeated(self, form: Form) -> Form:
        """The same, written out for every step."""
        held = self.held_over(form)
        return (
            self.layer(held, None, held.grid, moving=True)
            if isinstance(held, Sum) and held is not form
            else form
        )

    def column(self, number: int) -> dict[str, Any]:
        return {"stride": self.table.per_step, "table": View(self.table, number % self.table.per_step)}

    def events(self, form: Form, grid: Grid | None = None) -> Events:
        """The signal as events, on `grid` if one is given."""
        grid = grid or form.grid
        if isinstance(form, Events) and form.grid == grid:
            return form
        if (form, grid) not in self._converted:
            if grid != form.grid:
                cells = np.arange(grid.size)
                out = self.route([Links(self.events(form), cells, cells)], grid)
            elif isinstance(form, Bits):
                out = Events(grid, form)
                self.emit(ek.FROM_BITS(**out.fields, bits=form.buffer), [form], out)
            else:
                dense, out = self.dense(form), Events(grid)
                self.emit(ek.FROM_DENSE(**_both(out, dense)), [dense], out)
            self._converted[form, grid] = out
        return self._converted[form, grid]

    def dense(self, form: Form, grid: Grid | None = None) -> Dense:
        if grid not in (None, form.grid):
            form = self.events(form, grid)
        if isinstance(form, Dense):
            return form
        if (form, Dense) not in self._converted:
            if isinstance(form, Sum):
                out = self.layer(form, None, form.grid)
            else:
                events, out = self.events(form), Dense(form.grid)
                self.emit(ek.TO_DENSE(**_both(events, out)), [events], out)
            self._converted[form, Dense] = out
        return self._converted[form, Dense]

    def sum(self, form: Form, grid: Grid | None = None) -> Sum:
        """The signal as a sum with a gain of 1, to which more can be added."""
        if isinstance(form, Sum) and grid in (None, form.grid):
            if (form.gain == 1).all():
                return form
            if not form.addends and form.gain[0].size == 1:
                folded = [replace(x, gain=x.gain * form.gain.ravel()) for x in form.products]
                return Sum(form.grid, tuple(folded), bias=form.bias)
        addend = form if isinstance(form, Bits) and grid in (None, form.grid) else self.dense(form, grid)
        return Sum(addend.grid, addends=(addend,))

    def _addend(self, form: Dense | Bits) -> Filled:
        sizes = {"per_row": form.per_row, "per_column": form.per_column, "bits": isinstance(form, Bits)}
        per_step = form.buffer.per_step * (not self.is_still(form))
        return ADDEND(dense=form.buffer, masks=form.buffer, per_step=per_step, **sizes)

    def layer(
        self, given: Sum, node: n.Node | None, shape: n.Shape, column: int = -1, moving: bool = False
    ) -> Any:
        """Compute a sum and pass it through `node`, whose spikes are counted in `column`."""
        grid, width = given.grid, tables.block_width(given)
        feeds = [tables.feed(product, grid, width) for product in given.products]
        left = max([0, *(-first for _, first, _ in feeds)])
        right = max([grid.columns, *(last for _, _, last in feeds)])
        parameters = tables.parameters(node, shape, given)
        bits, dense, spikes = Bits(grid), Dense(grid), self.column(column)
        traits = parameters["traits"]
        out = dense if traits & (neurons.COUNT | neurons.CHARGE | neurons.MEMBRANE) else bits
        state = dense.buffer.per_step
        small = grid.rows * grid.columns * width <= tables.PLANE_OF_SUMS and width <= 32
        band = grid.rows if small and any(fields["quiet"] for fields, _, _ in feeds) else 1
        parameters["rests"] &= band > 1
        operation = LAYER(
            **tables.marks(bits, width, left, right, parameters),
            feeds=[FEED(**fields) for fields, _, _ in feeds],
            feed_count=len(feeds),
            addends=[self._addend(addend) for addend in given.addends],
            addend_count=len(given.addends),
            rows=grid.rows,
            columns=grid.columns,
            channels=grid.padded,
            width=width,
            sums=View(Buffer(np.float32, fixed=(band + 1) * (left + right) * width), left * width),
            sums_row=(left + right) * width,
            band=band,
            v=Buffer(np.float32, fixed=state) if traits & neurons.STATE else 0,
            i=Buffer(np.float32, fixed=state) if traits & neurons.CURRENT else 0,
            out=dense.buffer if out is dense else 0,
            masks=bits.buffer if traits & neurons.STATE else 0,
            mask_stride=bits.per_column,
            mask_row=bits.per_row,
            spikes=spikes["table"],
            stride=spikes["stride"],
            **parameters,
        )
        self.emit(operation, [*(product.events for product in given.products), *given.addends], out, moving)
        return out

    def product(self, form: Form, grid: Grid) -> Product:
        """A flat signal as events through weights: those that make it, or else ones."""
        if isinstance(form, Sum) and form.grid == grid and len(form.products) == 1:
            plain = not form.addends and not form.bias.any() and (form.gain == 1).all()
            if plain and form.products[0].events.grid.size == form.products[0].events.grid.channels:
                return form.products[0]
        ones = np.ones((grid.channels, 1, 1, 1), np.float32)
        return Product(self.events(form, grid), ones, (n.Window(1), n.Window(1)), grid.channels)

    def conductance(self, given: Sequence[Product], node: n.Conductance, column: int) -> Bits | Dense:
        grid, spikes = Grid(len(given[0].weight), 1, 1), self.column(column)
        bits, charges = Bits(grid), Dense(grid)
        operation = conductance.CONDUCTANCE(
            feeds=[FEED(**tables.feed(product, grid, grid.padded)[0]) for product in given],
            feed_count=len(given),
            sums=Buffer(np.float32, fixed=2 * grid.padded),
            parameters=tables.conductance_parameters(node),
            state=Buffer(np.float32, fixed=grid.padded // LANES * conductance.STATE),
            size=grid.padded,
            last_mask=(1 << (grid.channels - 1) % LANES + 1) - 1,
            masks=bits.buffer,
            mask_row=bits.per_row,
            charges=0 if node.spiking else charges.buffer,
            probed=not node.spiking,
            spikes=spikes["table"],
            stride=spikes["stride"],
        )
        self.emit(operation, [product.events for product in given], out := bits if node.spiking else charges)
        return out

    def encoders(self, given: Events, node: n.Encoders, column: int) -> Events:
        out, spikes, pixels = Events(Grid(len(node.trigger), 1, 1)), self.column(column), given.grid.size
        operation = ENCODERS(
            **{f"given_{key}": x for key, x in given.lists.items()},
            **out.lists,
            **tables.encoders(node, pixels),
            **{key: Buffer(np.int32, fixed=out.grid.padded) for key in ("slots", "owners")},
            **{key: Buffer(np.float32, fixed=out.grid.padded) for key in "iv"},
            last=Buffer(np.int32, fixed=pixels),
            taken=Buffer(np.int64, fixed=1),
            spikes=spikes["table"],
            stride=spikes["stride"],
        )
        self.emit(operation, [given], out)
        return out

    def route(self, links: Sequence[Links], grid: Grid) -> Events:
        out, sources = Events(grid), []
        for link in links:
            source = link.source
            places = source.codes_of(link.cells)
            order = np.argsort(places, kind="stable") if (places[1:] < places[:-1]).any() else slice(None)
            firsts = np.zeros((source.grid.rows << source.row_shift) + 1, np.int32)
            np.add.at(firsts[1:], places, np.int32(1))
            sources.append(
                ek.SOURCE(
                    **source.fields,
                    firsts=np.cumsum(firsts, out=firsts),
                    targets=out.codes_of(link.targets)[order],
                    gains=np.broadcast_to(link.gains, places.shape)[order],
                )
            )
        size = grid.rows << out.row_shift
        operation = ek.ROUTE(
            **out.fields,
            sources=sources,
            source_count=len(sources),
            sums=Buffer(np.float32, fixed=size),
            touched=Buffer(np.int64, fixed=size // 64 + ek.SPARE_WORDS),
        )
        self.emit(operation, [link.source for link in links], out)
        return out

    def depthwise(self, product: Product, grid: Grid) -> Dense:
        source, out = self.dense(product.events), Dense(grid)
        taps = (tables.taps_inside(*own) for own in zip(product.windows, source.grid[1:], strict=True))
        weights = np.pad(product.weight[:, 0], [(0, grid.padded - grid.channels), (0, 0), (0, 0)])
        self.emit(
            DEPTHWISE(**_windows(source, out, *taps), weights=weights.transpose(1, 2, 0)), [source], out
        )
        return out

    def softmax(self, source: Dense, node: n.Softmax, shape: n.Shape) -> Dense:
        grid, out = source.grid, Dense(source.grid)
        step = np.arange(out.buffer.per_step).reshape(grid.rows, grid.columns, grid.padded)
        places = step.transpose(2, 0, 1)[: grid.channels].reshape(shape)
        places = np.moveaxis(places, node.axis, -1).reshape(-1, shape[node.axis])
        operation = SOFTMAX(
            source=source.buffer,
            out=out.buffer,
            size=step.size,
            places=places,
            groups=len(places),
            members=places.shape[1],
            log=node.log,
        )
        self.emit(operation, [source], out)
        return out

    def max_pool(self, form: Form, grid: Grid, windows: Sequence[n.Window], pooled: Grid) -> Bits | Dense:
        source = form if isinstance(form, Bits) and form.grid == grid else self.dense(form, grid)
        out = type(source)(pooled)
        taps = []
        for window, length in zip(windows, grid[1:], strict=True):
            every, inside = window.taps(length), window.inside(length)
            spare = np.take_along_axis(every, inside.argmax(axis=1)[:, None], axis=1)
            taps.append(np.where(inside, every, spare.clip(0, length - 1)))
        fields = _windows(source, out, *taps)
        if isinstance(source, Bits):
            self.emit(pool.POOL_BITS(**fields, merged=Buffer(np.uint16, fixed=source.per_row)), [source], out)
        else:
            self.emit(pool.POOL_DENSE(**fields), [source], out)
        return out


def _windows(
    source: Bits | Dense, out: Bits | Dense, rows: np.ndarray, columns: np.ndarray
) -> dict[str, Any]:
    """`rows` and `columns` hold each window's taps."""
    return {
        "source": source.buffer,
        "out": out.buffer,
        "rows": out.grid.rows,
        "columns": out.grid.columns,
        "channels": out.per_column,
        "row_size": out.per_row,
        "source_rows": source.grid.rows,
        "source_row_size": source.per_row,
        "row_taps": rows,
        "column_taps": columns,
        "height": rows.shape[1],
        "width": columns.shape[1],
    }


def _both(events: Events, dense: Dense) -> dict[str, Any]:
    sizes = {"columns": dense.grid.columns, "channels": dense.grid.padded}
    return {**events.fields, "dense": dense.buffer, **sizes}
