"""Synapses: the events of one input row, times their weights, added to one row of outputs.

In a quiet row, each event adds its weights to the sums in memory. In a busy row, the events of one column
are summed in registers first, which leaves one load for each weight. A small, quiet plane is done in one
loop over its events, since finding each row's few would cost more than adding them.
"""

from typing import Any

from spikewatt.engine.kernels.compiling import inlined, kernel
from spikewatt.engine.kernels.events import EVENTS, parts
from spikewatt.engine.kernels.lanes import LANES, fma, load, registers, splat, store
from spikewatt.engine.kernels.structs import FLOATS, INT, INTS, Struct, shifted

FEED = Struct(
    **EVENTS,
    weights=FLOATS,  # [block, kernel row, phase, input channel, tap, output channel]
    kernel_rows=INT,
    kernel_row_size=INT,
    sources=INTS,  # [output row, kernel row]: the input row, or -1 for padding
    columns=INTS,  # [input column, 3]: where its first tap lands, and its phase's first weight and number
    lowest=INTS,  # [block]: a block of a grouped convolution reads `span` channels from here
    span=INT,
    runs=INT,  # an event adds this many runs of `run` weights, which land `gap` apart
    run=INT,
    gap=INT,
    busy=INT,  # a row with this many events is summed in registers
    lanes=INT,  # this many weights at a time
    quiet=INT,  # a step with fewer events is added to a whole plane at once
    landings=INTS,  # [input row, landing, 2]: the output row, or a spare one, and the kernel row's weights
    landing_count=INT,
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
    half, row_shift = (last - first + 1) >> 1, feed.row_shift
    for turn in range(last - first):
        event = first + (turn >> 1) + (turn & 1) * half  # neighbours add to the same sums, and would wait
        _, column, channel = parts(codes[event], shift, row_shift)
        channel -= lowest
        if 0 <= channel < span:
            value = splat(values[event])
            target = shifted(sums, columns[3 * column])
            source = shifted(weights, columns[3 * column + 1] + channel * runs * run)
            for _ in range(runs):
                for vector in range(run // LANES):
                    at = vector * LANES
                    store(target, at, fma(load(source, at), value, load(target, at)))
                target, source = shifted(target, gap), shifted(source, run)


def _in_registers(lanes: int) -> Any:
    filled, grow, flush = registers(lanes // LANES)

    @inlined
    def add(feed: Any, sums: Any, weights: Any, first: int, last: int) -> None:
        codes, values, columns, shift, run = feed.codes, feed.values, feed.columns, feed.shift, feed.run
        for part in range(run // lanes):
            event = first
            while event < last:
                place, total = codes[event] >> shift, filled(splat(0))
                column = parts(codes[event], shift, feed.row_shift)[1]
                source = shifted(weights, columns[3 * column + 1] + part * lanes - (place << shift) * run)
                if part * lanes >= columns[3 * column + 2]:  # under a stride, some columns meet fewer taps
                    while event < last and codes[event] >> shift == place:
                        event += 1
                    continue
                while event < last and codes[event] >> shift == place:
                    total = grow(total, shifted(source, codes[event] * run), splat(values[event]))
                    event += 1
                flush(total, shifted(sums, columns[3 * column] + part * lanes))

    return add


REGISTER_LANES = (32, 48, 64, 80, 96, 112, 128, 192)
_add_32, _add_48, _add_64, _add_80, _add_96, _add_112, _add_128, _add_192 = map(_in_registers, REGISTER_LANES)


@kernel
def _add_busy(feed: Any, sums: Any, weights: Any, first: int, last: int) -> None:
    if feed.lanes == 192:
        _add_192(feed, sums, weights, first, last)
    elif feed.lanes == 128:
        _add_128(feed, sums, weights, first, last)
    elif feed.lanes == 112:
        _add_112(feed, sums, weights, first, last)
    elif feed.lanes == 80:
        _add_80(feed, sums, weights, first, last)
    elif feed.lanes == 96:
        _add_96(feed, sums, weights, first, last)
    elif feed.lanes == 64:
        _add_64(feed, sums, weights, first, last)
    elif feed.lanes == 48:
        _add_48(feed, sums, weights, first, last)
    else:
        _add_32(feed, sums, weights, first, last)


@inlined
def _scatter_plane(op: Any, feed: Any, weights: Any, first: int, last: int, run: int, count: int) -> None:
    codes, values, columns, shift, row_shift = (
        feed.codes,
        feed.values,
        feed.columns,
        feed.shift,
        feed.row_shift,
    )
    sums, sums_row, marks, rests = op.sums, op.sums_row, op.marks, op.rests
    for event in range(first, last):
        y, x, channel = parts(codes[event], shift, row_shift)
        landings, value, left = shifted(feed.landings, 2 * y * count), splat(values[event]), columns[3 * x]
        own = shifted(weights, columns[3 * x + 1] + channel * run)
        for landing in range(count):
            to, source = landings[2 * landing] * sums_row + left, shifted(own, landings[2 * landing + 1])
            for vector in range(run // LANES):
                at = vector * LANES
                store(sums, to + at, fma(load(source, at), value, load(sums, to + at)))
            if rests:
                for vector in range(run // LANES):
                    marks[to // LANES + vector] = 1


@inlined
def add_plane(op: Any, feed: Any, block: int, t: int) -> bool:
    """Add step t's input to all rows of a LAYER's sums, unless it is too busy."""
    first, last = feed.starts[t * feed.rows], feed.starts[(t + 1) * feed.rows]
    if last - first >= feed.quiet:
        return False
    weights = shifted(feed.weights, block * feed.kernel_rows * feed.kernel_row_size)
    if feed.run == 3 * LANES and feed.landing_count == 3:
        _scatter_plane(op, feed, weights, first, last, 3 * LANES, 3)
    else:
        _scatter_plane(op, feed, weights, first, last, feed.run, feed.landing_count)
    return True


@inlined
def add_feed(feed: Any, sums: Any, block: int, y: int, t: int) -> None:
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
            _add_busy(feed, sums, weights, first, last)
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
