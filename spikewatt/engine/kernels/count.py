"""Counting synaptic operations: each event times the weights that it meets (counting rules 1 and 5)."""

from spikewatt.counts import SYNAPSE_FIELDS
from spikewatt.engine.kernels.structs import FLOATS, INT, INTS, LONGS, Clock, Struct, kernel, shifted

COUNT = Struct(
    starts=LONGS,
    codes=INTS,
    values=FLOATS,
    rows=INT,
    shift=INT,
    fans=INTS,  # for each kind of position: all weights met, then each channel's non-zero ones
    row_fans=INTS,  # [row] and [column]: offsets into `fans`, which add
    column_fans=INTS,
    table=LONGS,  # [step, SYNAPSE_FIELDS]
)
_count, _FIELDS = COUNT.at, len(SYNAPSE_FIELDS)


@kernel
def count(address: int, clock: Clock) -> None:
    op = _count(address, 0)
    codes, values, rows, shift, column_fans = op.codes, op.values, op.rows, op.shift, op.column_fans
    for t in range(clock.first, clock.last):
        starts = shifted(op.starts, t * rows)
        graded = graded_all = fractions = 0
        more = more_ops = more_ops_all = 0  # what the unit view adds to the graded one
        for y in range(rows):
            row = shifted(op.fans, op.row_fans[y])
            for event in range(starts[y], starts[y + 1]):
                fans = shifted(row, column_fans[codes[event] >> shift])
                fan, value = fans[1 + (codes[event] & (1 << shift) - 1)], values[event]
                graded += fan
                graded_all += fans[0]
                if value != 1:
                    whole = 0 < value < 2**31 and value == int(value)
                    extra = int(value) - 1 if whole else -1
                    fractions += not whole
                    more += extra
                    more_ops += extra * fan
                    more_ops_all += extra * fans[0]
        events, table = starts[rows] - starts[0], shifted(op.table, t * _FIELDS)
        table[0], table[1], table[2], table[3] = 1, events, events + more, fractions
        table[4], table[5], table[6], table[7] = (
            graded,
            graded + more_ops,
            graded_all,
            graded_all + more_ops_all,
        )
