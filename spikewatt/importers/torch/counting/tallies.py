"""Adds what one call read or emitted to a table of [cells, columns]. A cell is one step of one sample."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spikewatt.engine.kernels.compiling import compiled
from spikewatt.importers.torch.counting.synapses import Fans

_ROUNDING_ERROR = np.float32(1e-3)  # of a number of spikes, as a straight-through estimator leaves it


@compiled
def _add_inputs(
    x: np.ndarray,
    scale: np.float32,
    fans: np.ndarray,
    fans_all: np.ndarray,
    fan_rows: np.ndarray,
    cells: np.ndarray,
    table: np.ndarray,
    column: int,
) -> None:
    """`x` is [positions, inputs]. Times `scale` it is whole spikes; with a scale of 0, numbers."""
    for position in range(len(x)):
        row, fan, fan_all = x[position], fans[fan_rows[position]], fans_all[fan_rows[position]]
        events = ones = graded = graded_all = 0
        for at in range(len(row)):
            events += row[at] != 0
            ones += row[at] == 1
            graded += fan[at] * (row[at] != 0)
            graded_all += fan_all[at] * (row[at] != 0)
        units, fractions, unit_ops, unit_ops_all = events, 0, graded, graded_all
        for at in range(len(row) if ones < events or scale not in (0, 1) else 0):
            if row[at] == 0:
                continue
            size = abs(row[at]) * scale if scale else row[at]
            number = np.rint(size)
            whole = 0 <= number < 2**31 and abs(size - number) <= (_ROUNDING_ERROR if scale else 0)
            more = (int(number) if whole else 0) - 1
            units, fractions = units + more, fractions + (not whole)
            unit_ops, unit_ops_all = unit_ops + more * fan[at], unit_ops_all + more * fan_all[at]
            if whole and number == 0:
                events, graded, graded_all = events - 1, graded - fan[at], graded_all - fan_all[at]
        for field, count in enumerate((events, units, fractions, graded, unit_ops, graded_all, unit_ops_all)):
            table[cells[position], column + field] += count


@compiled
def _add_spikes(x: np.ndarray, scale: np.float32, cells: np.ndarray, table: np.ndarray, column: int) -> int:
    """`x` is [positions, neurons]. Returns how many of its values are no whole number of spikes."""
    fractions = 0
    for position in range(len(x)):
        row, spikes = x[position], 0
        for at in range(len(row)):
            size = abs(row[at]) * scale
            number = np.rint(size)
            fractions += not abs(size - number) <= _ROUNDING_ERROR
            spikes += int(number)
        table[cells[position], column] += spikes
    return fractions


@dataclass(frozen=True)
class Cells:
    """The cell of each element of a tensor, in an array that broadcasts to the tensor's shape."""

    numbers: np.ndarray

    def arranged(self, x: Tensor, repeated: tuple[int, ...] = ()) -> tuple[list[int], np.ndarray, np.ndarray]:
        """The tensor as [positions, the rest], with the axes that make up the positions, and their cells.

        Those are the axes along which the cell changes, and any in `repeated`.
        """
        leading = [axis for axis in range(x.ndim) if self.numbers.shape[axis] > 1 or axis in repeated]
        shape = [size if axis in leading else 1 for axis, size in enumerate(x.shape)]
        cells = self.numbers if list(self.numbers.shape) == shape else np.broadcast_to(self.numbers, shape)
        return leading, _as_rows(x.float(), leading), np.ascontiguousarray(cells).ravel()


def _as_rows(x: Tensor, leading: list[int]) -> np.ndarray:
    rest = [axis for axis in range(x.ndim) if axis not in leading]
    positions = math.prod(x.shape[axis] for axis in leading)
    return np.ascontiguousarray(x.detach().numpy().transpose(leading + rest)).reshape(positions, -1)


def add_inputs(table: np.ndarray, column: int, cells: Cells, x: Tensor, unit: float, fans: Fans) -> None:
    """Count the operations that an input causes. `unit` is the size of a spike, or 0 for numbers."""
    shape = fans.all.shape
    repeated = tuple(axis for axis, size in enumerate(shape) if size == 1 < x.shape[axis])
    leading, rows, row_cells = cells.arranged(x, repeated)
    own = [shape[axis] for axis in leading]
    fan_rows = np.broadcast_to(np.arange(math.prod(own)).reshape(own), [x.shape[axis] for axis in leading])
    scale = np.float32(1 / abs(unit) if unit else 0)
    nonzero, every = _as_rows(fans.nonzero, leading), _as_rows(fans.all, leading)
    _add_inputs(rows, scale, nonzero, every, fan_rows.flatten(), row_cells, table, column)


def add_spikes(table: np.ndarray, column: int, cells: Cells, x: Tensor, unit: float | Tensor) -> bool:
    """Count a population's spikes. Returns whether all of its values were whole multiples of `unit`."""
    if isinstance(unit, Tensor):
        x, unit = (x / unit).reshape(x.shape), 1.0
    _, rows, row_cells = cells.arranged(x)
    return not _add_spikes(rows, np.float32(1 / unit), row_cells, table, column)


def spikes_in(x: Tensor, unit: float | Tensor) -> Tensor:
    """How many spikes each element stands for."""
    return torch.round((x.float() / unit).abs()).reshape(x.shape)
