"""The forms that a signal takes in memory: event lists, spike masks or dense values."""

import math
import mmap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spikewatt import limits
from spikewatt.engine.kernels.events import SLACK, SPARE_WORDS, parts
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

    def row_shift(self, shift: int) -> int:
        """The bits of a code below its row. A row has at least a 64-bit word of codes."""
        found = max(6, shift + (self.columns - 1).bit_length())
        limits.check(
            "Places in a layer, with its padding", self.rows << found, 2**31 - 1, "Use a smaller input."
        )
        return found


def aligned(shape: int | Shape, dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line. Large ones take no memory until they are written."""
    length = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if length > 2**16:  # private, so that a forked process has its own
        return np.frombuffer(mmap.mmap(-1, length, access=mmap.ACCESS_COPY), dtype).reshape(shape)
    spare = np.zeros(length + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:length].view(dtype).reshape(shape)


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
    """Non-zero values, sorted by step and code. A code is row << row_shift | column << shift | channel."""

    def __init__(self, grid: Grid, bits: "Bits | None" = None) -> None:
        """The events of `bits` are all 1, and their codes are the bits' places."""
        self.grid, self.ones = grid, bits is not None
        self.shift = bits.shift if bits else (grid.channels - 1).bit_length()
        self.row_shift = grid.row_shift(self.shift)
        self.starts = Buffer(np.int64, grid.rows, 1)
        self.codes, self.values = Buffer(np.int32, grid.size, SLACK), Buffer(np.float32, grid.size, 1)
        self.lists = {"starts": self.starts, "codes": self.codes, "values": self.values}

    @property
    def fields(self) -> dict[str, Any]:
        return {**self.lists, "rows": self.grid.rows, "shift": self.shift, "row_shift": self.row_shift}

    def codes_of(self, cells: np.ndarray) -> np.ndarray:
        """The codes of flat indices."""
        rest, column = np.divmod(cells.astype(np.int32, copy=False), np.int32(self.grid.columns))
        channel, row = np.divmod(rest, np.int32(self.grid.rows))
        row <<= self.row_shift
        column <<= self.shift
        return np.add(np.add(row, column, out=row), channel, out=row)

    def cells_of(self, codes: np.ndarray) -> np.ndarray:
        if self.grid.size == self.grid.channels:
            return codes.copy()
        row, column, channel = parts.py_func(codes, self.shift, self.row_shift)
        return (channel * self.grid.rows + row) * self.grid.columns + column


class Bits:
    """One bit for each neuron: [step, code]."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.shift = grid, (grid.padded - 1).bit_length()
        self.per_column, self.per_row = (1 << self.shift) // LANES, (1 << grid.row_shift(self.shift)) // LANES
        self.buffer = Buffer(np.uint16, grid.rows * self.per_row, 4 * SPARE_WORDS)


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
    gain: np.ndarray = field(default_factory=lambda: np.ones(1))  # of each output, or of all


@dataclass(frozen=True, eq=False)
class Sum:
    """(products + addends) × gain + bias, not yet computed: the layer that reads it does the work."""

    grid: Grid
    products: tuple[Product, ...] = ()
    addends: tuple[Dense | Bits, ...] = ()
    gain: np.ndarray = field(default_factory=lambda: np.ones((1, 1, 1)))  # both broadcast against the grid
    bias: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1)))


Form = Events | Bits | Dense | Sum
