"""The forms that a signal takes in memory: event lists, spike masks or dense values."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spikewatt.engine.kernels.events import SLACK
from spikewatt.engine.kernels.lanes import LANES
from spikewatt.graph.nodes import Shape


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class Grid(NamedTuple):
    """Any shape as channels, rows and columns, with its elements in the same flat order."""

    channels: int
    rows: int
    columns: int

    @classmethod
    def of(cls, shape: Shape) -> "Grid":
        return cls(shape[0], math.prod(shape[1:-1]), shape[-1] if len(shape) > 1 else 1)

    @property
    def size(self) -> int:
        return math.prod(self)

    @property
    def padded(self) -> int:
        """Channels, in whole vectors; many come in fours of those, so that they divide into wide blocks."""
        return round_up(self.channels, LANES if self.channels <= 8 * LANES else 4 * LANES)

    def row_size(self, shift: int) -> int:
        """The codes that a row may hold, in whole 64-bit words."""
        return round_up(self.columns << shift, 64)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Zeroed memory that each thread gets for itself."""

    dtype: Any
    per_step: int = 0
    fixed: int = 0


class View(NamedTuple):
    """A buffer from one of its elements on."""

    buffer: Buffer
    offset: int


class Events:
    """Non-zero values, sorted by step, row, column and channel. A code is column << shift | channel."""

    def __init__(self, grid: Grid, shift: int | None = None) -> None:
        self.grid = grid
        self.shift = (grid.channels - 1).bit_length() if shift is None else shift
        self.starts = Buffer(np.int64, grid.rows, 1)
        self.codes, self.values = Buffer(np.int32, grid.size, SLACK), Buffer(np.float32, grid.size, 1)
        self.row_size = grid.row_size(self.shift)

    @property
    def fields(self) -> dict[str, Any]:
        return {"starts": self.starts, "codes": self.codes, "values": self.values, "rows": self.grid.rows}

    def places(self, cells: np.ndarray) -> np.ndarray:
        """row × row_size + code, for flat indices."""
        rest, column = np.divmod(cells.astype(np.int32, copy=False), np.int32(self.grid.columns))
        channel, row = np.divmod(rest, np.int32(self.grid.rows))
        row *= self.row_size
        column <<= self.shift
        return np.add(np.add(row, column, out=row), channel, out=row)


class Bits:
    """One bit for each neuron: [step, row, code], so that a bit's index is its event's code."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.shift = grid, (grid.padded - 1).bit_length()
        self.per_column, self.per_row = (1 << self.shift) // LANES, grid.row_size(self.shift) // LANES
        self.buffer = Buffer(np.uint16, grid.rows * self.per_row)


class Dense:
    """[step, row, column, padded channel], with zeros in the padding."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.per_column, self.per_row = grid.padded, grid.columns * grid.padded
        self.buffer = Buffer(np.float32, grid.rows * self.per_row)


@dataclass(frozen=True, eq=False)
class Product:
    """Events on their way through weights of [outputs, inputs / groups, height, width]."""

    events: Events
    weight: np.ndarray
    windows: tuple[Any, Any]
    groups: int = 1


@dataclass(frozen=True, eq=False)
class Sum:
    """(products + addends) × gain + bias, not yet computed: the layer that reads it does the work."""

    grid: Grid
    products: tuple[Product, ...] = ()
    addends: tuple[Dense | Bits, ...] = ()
    gain: np.ndarray = field(default_factory=lambda: np.ones((1, 1, 1)))  # both broadcast against the grid
    bias: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1)))


Form = Events | Bits | Dense | Sum
