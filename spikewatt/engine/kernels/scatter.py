"""Synapses: each event adds its weights to one row of outputs."""

from typing import Any

from spikewatt.engine.kernels.lanes import LANES, fma, load, splat, store
from spikewatt.engine.kernels.structs import FLOATS, INT, INTS, LONGS, Struct, inlined, shifted

FEED = Struct(
    starts=LONGS,
    codes=INTS,
    values=FLOATS,
    rows=INT,
    shift=INT,
    weights=FLOATS,  # [block, kernel row, phase, input channel, tap, output channel]
    kernel_rows=INT,
    kernel_row_size=INT,
    sources=INTS,  # [output row, kernel row]: the input row, or -1 for padding
    columns=INTS,  # [input column, 2]: where its first tap lands, and where its phase's weights start
    lowest=INTS,  # [block]: a block of a grouped convolution reads `span` channels from here
    span=INT,
    runs=INT,  # an event adds this many runs of `run` weights, which land `gap` apart
    run=INT,
    gap=INT,
)


@inlined
def _scatter(feed: Any, sums: Any, block: int, y: int, t: int, runs: int, run: int) -> None:
    starts, codes, values = shifted(feed.starts, t * feed.rows), feed.codes, feed.values
    columns, shift, lowest, span, gap = feed.columns, feed.shift, feed.lowest[block], feed.span, feed.gap
    channel_bits = (1 << shift) - 1
    for kernel_row in range(feed.kernel_rows):
        row = feed.sources[y * feed.kernel_rows + kernel_row]
        if row < 0:
            continue
        weights = shifted(feed.weights, (block * feed.kernel_rows + kernel_row) * feed.kernel_row_size)
        for event in range(starts[row], starts[row + 1]):
            column, channel = codes[event] >> shift, (codes[event] & channel_bits) - lowest
            if 0 <= channel < span:
                value = splat(values[event])
                target = shifted(sums, columns[2 * column])
                source = shifted(weights, columns[2 * column + 1] + channel * runs * run)
                for _ in range(runs):
                    for vector in range(run // LANES):
                        at = vector * LANES
                        store(target, at, fma(load(source, at), value, load(target, at)))
                    target, source = shifted(target, gap), shifted(source, run)


@inlined
def scatter(feed: Any, sums: Any, block: int, y: int, t: int) -> None:
    """Add step t's input to `sums`, which is [column, channel] for output row y and one block of channels."""
    vectors = feed.run // LANES if feed.runs == 1 else 0
    if vectors == 1:  # the commonest lengths get unrolled copies
        _scatter(feed, sums, block, y, t, 1, LANES)
    elif vectors == 3:
        _scatter(feed, sums, block, y, t, 1, 3 * LANES)
    elif vectors == 6:
        _scatter(feed, sums, block, y, t, 1, 6 * LANES)
    elif vectors == 12:
        _scatter(feed, sums, block, y, t, 1, 12 * LANES)
    else:
        _scatter(feed, sums, block, y, t, feed.runs, feed.run)
