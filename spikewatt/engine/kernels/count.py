"""Counting synaptic operations: each event times the weights that it meets (counting rules 1 and 5)."""

from typing import Any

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
    table=LONGS,  # SYNAPSE_FIELDS, in rows of `stride` for each step
    stride=INT,
)
_count = COUNT.at


@inlined
def _whole(value: float) -> int:
    """The unit events that a value stands for; none if it is no positive whole number."""
    number = int(min(max(value, 0), 2**30))
    return number if number == value else 0


@inlined
def _step(op: Any, starts: Any, table: Any, pruned: bool, ones: bool) -> None:
    codes, values, shift, column_fans = op.codes, op.values, op.shift, op.column_fans
    graded = graded_all = unit = unit_all = units = fractions = 0
    for y in range(op.rows):
        row = shifted(op.fans, op.row_fans[y])
        for event in range(starts[y], starts[y + 1]):
            fans = shifted(row, column_fans[codes[event] >> shift])
            fan, number = fans[1 + (codes[event] & (1 << shift) - 1)] if pruned else 0, _whole(values[event])
            graded, graded_all = graded + fan, graded_all + fans[0]
            if not ones:
                units, fractions = units + number, fractions + (number == 0)
                unit, unit_all = unit + number * fan, unit_all + number * fans[0]
    events = starts[op.rows] - starts[0]
    if ones:
        units, unit, unit_all = events, graded, graded_all
    table[0], table[1], table[2], table[3], table[6], table[7] = (
        1,
        events,
        units,
        fractions,
        graded_all,
        unit_all,
    )
    table[4], table[5] = (graded, unit) if pruned else (graded_all, unit_all)


@kernel
def count(address: int, clock: Clock) -> None:
    op = _count(address, 0)
    for t in range(clock.first, clock.last):
        starts, table, others = shifted(op.starts, t * op.rows), shifted(op.table, t * op.stride), False
        for event in range(starts[0], starts[op.rows]):
            others |= op.values[event] != 1
        if op.pruned:
            _step(op, starts, table, True, not others)
        elif others:
            _step(op, starts, table, False, False)
        else:
            _step(op, starts, table, False, True)
