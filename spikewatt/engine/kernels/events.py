"""Lists of events: making them from bits or dense values, routing them, and spreading them out again."""

from typing import Any

from spikewatt.engine.kernels.lanes import LANES, count_ones, load, lowest_one, mask_of, splat
from spikewatt.engine.kernels.structs import FLOATS, INT, INTS, LONGS, Clock, Struct, kernel, shifted

SLACK = 6  # codes that may be written past the end of a list
_EVENTS: dict[str, Any] = {"starts": LONGS, "codes": INTS, "values": FLOATS, "rows": INT}
_DENSE: dict[str, Any] = {**_EVENTS, "shift": INT, "dense": FLOATS, "columns": INT, "channels": INT}

FROM_BITS = Struct(**_EVENTS, bits=LONGS, words=INT)
FROM_DENSE = Struct(**_DENSE)
TO_DENSE = Struct(**_DENSE)
SOURCE = Struct(
    **_EVENTS,
    row_size=INT,
    firsts=INTS,  # [place in the source + 1]: its range of `targets` and `gains`
    targets=INTS,
    gains=FLOATS,
)
ROUTE = Struct(**_EVENTS, sources=INT, source_count=INT, sums=FLOATS, touched=LONGS, words=INT)
_from_bits, _dense, _source, _route = FROM_BITS.at, TO_DENSE.at, SOURCE.at, ROUTE.at


@kernel
def from_bits(address: int, clock: Clock) -> None:
    op = _from_bits(address, 0)
    starts, codes, values, bits, words = op.starts, op.codes, op.values, op.bits, op.words
    count = starts[clock.first * op.rows]
    for row in range(clock.first * op.rows, clock.last * op.rows):
        for word in range(words):
            ones, at = bits[row * words + word], count
            count += count_ones(ones)
            while at < count:  # a few too many cost less than a mispredicted branch
                for _ in range(SLACK):
                    codes[at], at, ones = word * 64 + lowest_one(ones | 1 << 63), at + 1, ones & ones - 1
        starts[row + 1] = count
    for at in range(starts[clock.first * op.rows], count):
        values[at] = 1


@kernel
def from_dense(address: int, clock: Clock) -> None:
    op = _dense(address, 0)
    starts, codes, values, channels, shift = op.starts, op.codes, op.values, op.channels, op.shift
    count = starts[clock.first * op.rows]
    for row in range(clock.first * op.rows, clock.last * op.rows):
        for x in range(op.columns):
            pixel = shifted(op.dense, (row * op.columns + x) * channels)
            for first in range(0, channels, 64):
                ones = 0
                for lane in range(0, min(64, channels - first), LANES):
                    ones |= mask_of(load(pixel, first + lane) != splat(0)) << lane
                while ones:
                    channel = first + lowest_one(ones)
                    codes[count], values[count] = (x << shift) + channel, pixel[channel]
                    count += 1
                    ones &= ones - 1
        starts[row + 1] = count


@kernel
def to_dense(address: int, clock: Clock) -> None:
    op = _dense(address, 0)
    starts, codes, values, channels, shift = op.starts, op.codes, op.values, op.channels, op.shift
    size = op.columns * channels
    for row in range(clock.first * op.rows, clock.last * op.rows):
        dense = shifted(op.dense, row * size)
        for at in range(size):
            dense[at] = 0
        for event in range(starts[row], starts[row + 1]):
            dense[(codes[event] >> shift) * channels + (codes[event] & (1 << shift) - 1)] = values[event]


@kernel
def route(address: int, clock: Clock) -> None:
    """Apply a sparse matrix to each source and sum: pooling, adding, joining, slicing, scaling."""
    op = _route(address, 0)
    starts, codes, values, rows = op.starts, op.codes, op.values, op.rows
    sums, touched, words = op.sums, op.touched, op.words
    count = starts[clock.first * rows]
    for t in range(clock.first, clock.last):
        for index in range(op.source_count):
            source = _source(op.sources, index)
            given, sizes, targets, gains = source.codes, source.values, source.targets, source.gains
            bounds = shifted(source.starts, t * source.rows)
            for y in range(source.rows):
                firsts = shifted(source.firsts, y * source.row_size)
                for event in range(bounds[y], bounds[y + 1]):
                    for link in range(firsts[given[event]], firsts[given[event] + 1]):
                        target = targets[link]
                        sums[target] += sizes[event] * gains[link]
                        touched[target >> 6] |= 1 << (target & 63)
        for y in range(rows):
            row = shifted(sums, y * words * 64)
            for word in range(words):
                ones, touched[y * words + word] = touched[y * words + word], 0
                while ones:
                    code = word * 64 + lowest_one(ones)
                    codes[count], values[count] = code, row[code]
                    count += row[code] != 0
                    row[code] = 0
                    ones &= ones - 1
            starts[t * rows + y + 1] = count
