"""Counting synaptic operations: each event times the weights that it meets (counting rules 1 and 5)."""

from typing import Any

import numpy as np

from spikewatt.engine.kernels.compiling import inlined, kernel
from spikewatt.engine.kernels.events import EVENTS, parts
from spikewatt.engine.kernels.structs import INT, INTS, LONGS, Clock, Struct, shifted

COUNT = Struct(
    **EVENTS,
    ones=INT,  # whether every value is 1
    spikes=INT,  # whether the values are spikes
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
def _whole(value: Any, spikes: Any) -> Any:
    """The unit events that a value stands for, or 0 for a fraction. Only a spike may be negative."""
    size = abs(value) if spikes else value
    number = np.int32(min(max(size, np.float32(0)), np.float32(2**30)))
    return number if np.float32(number) == size else np.int32(0)


@inlined
def _fans(op: Any, code: int) -> tuple[Any, int]:
    y, x, channel = parts(code, op.shift, op.row_shift)
    return shifted(op.fans, op.row_fans[y] + op.column_fans[x]), channel


@inlined
def _by_event(op: Any, first: int, last: int, table: Any, pruned: bool, ones: bool) -> None:
    codes, values = op.codes, op.values
    units = fractions = graded = graded_all = unit = unit_all = 0
    for event in range(first, last):
        (fans, channel), number = _fans(op, codes[event]), 1 if ones else _whole(values[event], op.spikes)
        fan = fans[1 + channel] if pruned else fans[0]
        units, fractions = units + number, fractions + (number == 0)
        graded, unit = graded + fan, unit + number * fan
        graded_all, unit_all = graded_all + fans[0], unit_all + number * fans[0]
    table[2], table[3] = units, fractions
    table[4], table[5], table[6], table[7] = graded, unit, graded_all, unit_all


@inlined
def _by_position(op: Any, event: int, last: int, table: Any) -> None:
    """The same with no zero weights, where all events of a position meet as many."""
    codes, values, shift = op.codes, op.values, op.shift
    units = fractions = graded = unit = 0
    while event < last:
        place, first, end, own = codes[event] >> shift, event, min(last, event + (1 << shift)), 0
        while end - event > 1:  # a search for its last
            middle = (event + end) >> 1
            event, end = (middle, end) if codes[middle] >> shift == place else (event, middle)
        for at in range(first, end):
            number = _whole(values[at], op.spikes)
            own, fractions = own + number, fractions + (number == 0)
        fan, event = _fans(op, codes[first])[0][0], end
        units, graded, unit = units + own, graded + (end - first) * fan, unit + own * fan
    table[2], table[3], table[4], table[5], table[6], table[7] = units, fractions, graded, unit, graded, unit


@kernel
def count(address: int, clock: Clock) -> None:
    op = _count(address, 0)
    for t in range(clock.first, clock.last):
        first, last, table = (
            op.starts[t * op.rows],
            op.starts[(t + 1) * op.rows],
            shifted(op.table, t * op.stride),
        )
        table[0], table[1] = 1, last - first
        if op.pruned:
            _by_event(op, first, last, table, True, False)
        elif last - first > op.busy:
            _by_position(op, first, last, table)
        elif op.ones:
            _by_event(op, first, last, table, False, True)
        else:
            _by_event(op, first, last, table, False, False)
