"""Max pooling: an OR of spike masks, or a maximum of dense values."""

from typing import Any

import numpy as np

from spikewatt.engine.kernels.compiling import inlined, kernel
from spikewatt.engine.kernels.lanes import LANES, larger, load, splat, store
from spikewatt.engine.kernels.structs import FLOATS, INT, INTS, MASKS, Clock, Struct, as_longs, shifted

WINDOWS: dict[str, Any] = {
    "rows": INT,
    "columns": INT,
    "channels": INT,  # elements in one position
    "row_size": INT,
    "source_rows": INT,
    "source_row_size": INT,
    "row_taps": INTS,  # [row, height]; a tap on padding repeats another tap
    "column_taps": INTS,
    "height": INT,
    "width": INT,
}
POOL_BITS = Struct(source=MASKS, out=MASKS, merged=MASKS, **WINDOWS)
POOL_DENSE = Struct(source=FLOATS, out=FLOATS, **WINDOWS)
_bits, _dense = POOL_BITS.at, POOL_DENSE.at


@inlined
def _columns(op: Any, merged: Any, out: Any, channels: int, width: int) -> None:
    taps = op.column_taps
    for x in range(op.columns):
        for channel in range(channels):
            mask = 0
            for tap in range(width):
                mask |= merged[taps[x * width + tap] * channels + channel]
            out[x * channels + channel] = mask


@kernel
def pool_bits(address: int, clock: Clock) -> None:
    op = _bits(address, 0)
    merged, size = as_longs(op.merged), op.source_row_size // 4
    for t in range(clock.first, clock.last):
        for y in range(op.rows):
            for tap in range(op.height):
                source = shifted(
                    as_longs(op.source), (t * op.source_rows + op.row_taps[y * op.height + tap]) * size
                )
                for at in range(size):
                    merged[at] = source[at] | (merged[at] if tap else 0)
            out = shifted(op.out, (t * op.rows + y) * op.row_size)
            if op.channels % 4:
                _columns(op, op.merged, out, op.channels, op.width)
            elif op.width == 2:
                _columns(op, merged, as_longs(out), op.channels // 4, 2)
            else:
                _columns(op, merged, as_longs(out), op.channels // 4, op.width)


@kernel
def pool_dense(address: int, clock: Clock) -> None:
    op = _dense(address, 0)
    channels, height, width, size = op.channels, op.height, op.width, op.source_row_size
    row_taps, column_taps = op.row_taps, op.column_taps
    for t in range(clock.first, clock.last):
        source = shifted(op.source, t * op.source_rows * size)
        for y in range(op.rows):
            out = shifted(op.out, (t * op.rows + y) * op.row_size)
            for x in range(op.columns):
                for channel in range(0, channels, LANES):
                    best = splat(-np.inf)
                    for down in range(height):
                        row = shifted(source, row_taps[y * height + down] * size + channel)
                        for across in range(width):
                            best = larger(best, load(row, column_taps[x * width + across] * channels))
                    store(out, x * channels + channel, best)
