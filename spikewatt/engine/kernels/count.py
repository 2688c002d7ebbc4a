"""Counting synaptic operations: each event times the weights that it meets (counting rules 1 and 5)."""

from typing import Any

import numpy as np

from spikewatt.engine.kernels.structs import FLOATS, INT, INTS, LONGS, Clock, Struct, inlined, kernel, shifted

COUNT = Struct(
    starts=LONGS,
    codes=INTS,
    values=FLOATS,
    rows=INT,
    shift=INT,
    fans=INTS,  # for each kind of position: all weights met, then each channel's non-zero ones
    row_fans=INTS,  # [row] and [column]: offsets into `fans`, which add
    column_fans=INTS,
    pruned=INT,  # whether any weight is 0
    busy=INT,  # events in a step, from which counting by column pays
    table=LONGS,  # SYNAPSE_FIELDS, in rows of `stride` for each step
    stride=INT,
)
_count = COUNT.at


@inlined
def _whole(value: Any) -> Any:
    """The unit events that a value stands for; none if it is no positive whole number."""
    number = np.int32(min(max(value, np.float32(0)), np.float32(2**30)))
    return number if np.float32(number) == value else np.int32(0)


@inlined
def _meetings(op: Any, starts: Any, pruned: bool, ones: bool) -> tuple[int, int, int, int]:
    """Weights met by one step's events and by their units: the non-zero weights, and then all."""
    codes, values, shift, column_fans = op.codes, op.values, op.shift, op.column_fans
    graded = graded_all = unit = unit_all = 0
    for y in range(op.rows):
        row, event, last = shifted(op.fans, op.row_fans[y]), starts[y], starts[y + 1]
        while event < last:
            fans = shifted(row, column_fans[codes[event] >> shift])
            number = 1 if ones else _whole(values[event])
            graded_all, unit_all = graded_all + fans[0], unit_all + number * fans[0]
            if pruned:
                fan = fans[1 + (codes[event] & (1 << shift) - 1)]
                graded, unit = graded + fan, unit + number * fan
            event += 1
    return (graded, unit, graded_all, unit_all) if pruned else (graded_all, unit_all, graded_all, unit_all)


@inlined
def _meetings_by_column(op: Any, starts: Any) -> tuple[int, int, int, int]:
    """The same for whole numbers and no zero weights, where all events of a column meet as many."""
    codes, values, shift, graded, unit = op.codes, op.values, op.shift, 0, 0
    for y in range(op.rows):
        row, event, last = shifted(op.fans, op.row_fans[y]), starts[y], starts[y + 1]
        while event < last:
            column, first, units = codes[event] >> shift, event, 0
            while event < last and codes[event] >> shift == column:
                units, event = units + int(values[event]), event + 1
            fan = row[op.column_fans[column]]
            graded, unit = graded + (event - first) * fan, unit + units * fan
    return graded, unit, graded, unit


@kernel
def count(address: int, clock: Clock) -> None:
    op = _count(address, 0)
    for t in range(clock.first, clock.last):
        starts, table, values = shifted(op.starts, t * op.rows), shifted(op.table, t * op.stride), op.values
        events, units, fractions = starts[op.rows] - starts[0], 0, 0
        for event in range(starts[0], starts[op.rows]):
            number = _whole(values[event])
            units, fractions = units + number, fractions + (number == 0)
        table[0], table[1], table[2], table[3] = 1, events, units, fractions
        if op.pruned:
            met = _meetings(op, starts, True, False)
        elif not fractions and events > op.busy:
            met = _meetings_by_column(op, starts)
        elif not fractions and units == events:
            met = _meetings(op, starts, False, True)
        else:
            met = _meetings(op, starts, False, False)
        table[4], table[5], table[6], table[7] = met
