"""Synapses: the events of one input row, times their weights, added to one row of outputs.

A quiet row is scattered: each event adds its weights to the sums in memory. A busy row is gathered: each
output adds up the events under its kernel in registers, which halves the work for each weight.
"""

from typing import Any

from spikewatt.engine.kernels.lanes import LANES, Floats, fma, load, splat, store
from spikewatt.engine.kernels.structs import FLOATS, INT, INTS, LONGS, Struct, inlined, kernel, shifted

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
    busy=INT,  # a row with this many events is gathered
    lanes=INT,  # in sums of this many channels
    reach=INTS,  # [output column, 3]: the column under its first tap, and the input columns from and to
    taps=INTS,  # [kernel column]: where its weights start
    firsts=INTS,  # room for each input column's first event
    length=INT,  # input columns
)


@inlined
def _scatter(
    feed: Any, sums: Any, weights: Any, first: int, last: int, lowest: int, runs: int, run: int
) -> None:
    codes, values, columns, shift, span, gap = (
        feed.codes,
        feed.values,
        feed.columns,
        feed.shift,
        feed.span,
        feed.gap,
    )
    for event in range(first, last):
        column, channel = codes[event] >> shift, (codes[event] & (1 << shift) - 1) - lowest
        if 0 <= channel < span:
            value = splat(values[event])
            target = shifted(sums, columns[2 * column])
            source = shifted(weights, columns[2 * column + 1] + channel * runs * run)
            for _ in range(runs):
                for vector in range(run // LANES):
                    at = vector * LANES
                    store(target, at, fma(load(source, at), value, load(target, at)))
                target, source = shifted(target, gap), shifted(source, run)


def _gatherer(lanes: int) -> Any:
    wide = Floats(lanes)
    load, store, splat, fma = wide.load, wide.store, wide.splat, wide.fma

    @inlined
    def gather(feed: Any, sums: Any, weights: Any, columns: int, width: int) -> None:
        codes, values, firsts, shift, run = feed.codes, feed.values, feed.firsts, feed.shift, feed.run
        for x in range(columns):
            taps, first, last = (
                shifted(feed.taps, -feed.reach[3 * x]),
                feed.reach[3 * x + 1],
                feed.reach[3 * x + 2],
            )
            for part in range(width // lanes):
                own, total = shifted(weights, part * lanes), load(sums, x * width + part * lanes)
                for event in range(firsts[first], firsts[last]):
                    at = taps[codes[event] >> shift] + (codes[event] & (1 << shift) - 1) * run
                    total = fma(load(own, at), splat(values[event]), total)
                store(sums, x * width + part * lanes, total)

    return gather


GATHER_LANES = (32, 64, 128)
_gather_32, _gather_64, _gather_128 = map(_gatherer, GATHER_LANES)


@kernel
def _gather(feed: Any, sums: Any, weights: Any, first: int, last: int, columns: int, width: int) -> None:
    codes, firsts, shift = feed.codes, feed.firsts, feed.shift
    firsts[0], firsts[1] = first, last
    if feed.length > 1:
        for column in range(feed.length + 1):
            firsts[column] = last
        for event in range(last - 1, first - 1, -1):
            firsts[codes[event] >> shift] = event
        for column in range(feed.length - 1, -1, -1):
            last = firsts[column] = min(firsts[column], last)
    if feed.lanes == 128:
        _gather_128(feed, sums, weights, columns, width)
    elif feed.lanes == 64:
        _gather_64(feed, sums, weights, columns, width)
    else:
        _gather_32(feed, sums, weights, columns, width)


@inlined
def add_feed(feed: Any, sums: Any, block: int, y: int, t: int, columns: int, width: int) -> None:
    """Add step t's input to `sums`, which is [column, channel] for output row y and one block of channels."""
    starts, lowest = shifted(feed.starts, t * feed.rows), feed.lowest[block]
    vectors = feed.run // LANES if feed.runs == 1 else 0
    for kernel_row in range(feed.kernel_rows):
        row = feed.sources[y * feed.kernel_rows + kernel_row]
        if row < 0 or starts[row] == starts[row + 1]:
            continue
        first, last = starts[row], starts[row + 1]
        weights = shifted(feed.weights, (block * feed.kernel_rows + kernel_row) * feed.kernel_row_size)
        if last - first >= feed.busy:
            _gather(feed, sums, weights, first, last, columns, width)
        elif vectors == 1:  # the commonest lengths get unrolled copies
            _scatter(feed, sums, weights, first, last, lowest, 1, LANES)
        elif vectors == 3:
            _scatter(feed, sums, weights, first, last, lowest, 1, 3 * LANES)
        elif vectors == 6:
            _scatter(feed, sums, weights, first, last, lowest, 1, 6 * LANES)
        elif vectors == 12:
            _scatter(feed, sums, weights, first, last, lowest, 1, 12 * LANES)
        else:
            _scatter(feed, sums, weights, first, last, lowest, feed.runs, feed.run)
