"""Lists of events: making them from bits or dense values, routing them, and spreading them out again."""

from typing import Any

from spikewatt.engine.kernels.compiling import inlined, kernel
from spikewatt.engine.kernels.lanes import LANES, count_ones, load, lowest_one, mask_of, nonzero_longs, splat
from spikewatt.engine.kernels.structs import FLOATS, INT, INTS, LONGS, Clock, Struct, address_of, shifted

SLACK = 6  # codes that may be written past the end of a list
SPARE_WORDS = 8  # that may be read past the end of a mask
# engine/forms.py says what a code is.
EVENTS: dict[str, Any] = {
    "starts": LONGS,
    "codes": INTS,
    "values": FLOATS,
    "rows": INT,
    "shift": INT,
    "row_shift": INT,
}
_DENSE: dict[str, Any] = {**EVENTS, "dense": FLOATS, "columns": INT, "channels": INT}

FROM_BITS = Struct(**EVENTS, bits=LONGS)
FROM_DENSE = Struct(**_DENSE)
TO_DENSE = Struct(**_DENSE)
SOURCE = Struct(
    **EVENTS,
    firsts=INTS,  # [code + 1]: its range of `targets` and `gains`
    targets=INTS,
    gains=FLOATS,
)
ROUTE = Struct(**EVENTS, sources=INT, source_count=INT, sums=FLOATS, touched=LONGS)
_from_bits, _dense, _source, _route = FROM_BITS.at, TO_DENSE.at, SOURCE.at, ROUTE.at


@inlined
def parts(code: int, shift: int, row_shift: int) -> tuple[int, int, int]:
    """An event's row, column and channel."""
    return code >> row_shift, (code & (1 << row_shift) - 1) >> shift, code & (1 << shift) - 1


@inlined
def _list_bits(op: Any, bits: Any, starts: Any) -> int:
    """One step's bits as codes, and where they end. Only the rows that have any are given their end."""
    codes, count, per_row = op.codes, starts[0], op.row_shift - 6
    words = op.rows << per_row
    for row in range(op.rows):
        starts[row + 1] = 0
    for first in range(0, words, 64):
        busy, rest = 0, min(64, words - first)
        for at in range(0, rest, 8):
            busy |= nonzero_longs(address_of(shifted(bits, first + at))) << at
        busy &= (1 << rest) - 1 if rest < 64 else -1
        while busy:
            word, busy = first + lowest_one(busy), busy & busy - 1
            ones, at = bits[word], count
            count += count_ones(ones)
            while at < count:  # a few too many cost less than a mispredicted branch
                for _ in range(SLACK):
                    codes[at], at, ones = word * 64 + lowest_one(ones | 1 << 63), at + 1, ones & ones - 1
            starts[(word >> per_row) + 1] = count
    return count


@inlined
def _end_empty_rows(starts: Any, rows: int) -> None:
    end = starts[0]
    for row in range(rows):
        starts[row + 1] = end = max(end, starts[row + 1])


@kernel
def from_bits(address: int, clock: Clock) -> None:
    op = _from_bits(address, 0)
    starts, values, rows = op.starts, op.values, op.rows
    for t in range(clock.first, clock.last):
        _list_bits(op, shifted(op.bits, t * rows << op.row_shift - 6), shifted(starts, t * rows))
        _end_empty_rows(shifted(starts, t * rows), rows)
    for at in range(starts[clock.first * rows], starts[clock.last * rows]):
        values[at] = 1


@kernel
def from_dense(address: int, clock: Clock) -> None:
    op = _dense(address, 0)
    starts, codes, values, channels, shift = op.starts, op.codes, op.values, op.channels, op.shift
    count, y = starts[clock.first * op.rows], 0
    for row in range(clock.first * op.rows, clock.last * op.rows):
        for x in range(op.columns):
            pixel, place = (
                shifted(op.dense, (row * op.columns + x) * channels),
                (y << op.row_shift) + (x << shift),
            )
            for first in range(0, channels, 64):
                ones = 0
                for lane in range(0, min(64, channels - first), LANES):
                    ones |= mask_of(load(pixel, first + lane) != splat(0)) << lane
                while ones:
                    channel = first + lowest_one(ones)
                    codes[count], values[count] = place + channel, pixel[channel]
                    count += 1
                    ones &= ones - 1
        starts[row + 1], y = count, y + 1 if y + 1 < op.rows else 0


@kernel
def to_dense(address: int, clock: Clock) -> None:
    op = _dense(address, 0)
    starts, codes, values, channels = op.starts, op.codes, op.values, op.channels
    size = op.columns * channels
    for row in range(clock.first * op.rows, clock.last * op.rows):
        dense = shifted(op.dense, row * size)
        for at in range(size):
            dense[at] = 0
        for event in range(starts[row], starts[row + 1]):
            _, x, channel = parts(codes[event], op.shift, op.row_shift)
            dense[x * channels + channel] = values[event]


@kernel
def route(address: int, clock: Clock) -> None:
    """Apply a sparse matrix to each source and sum: pooling, adding, joining, slicing, scaling."""
    op = _route(address, 0)
    codes, values, sums, touched, row_shift = op.codes, op.values, op.sums, op.touched, op.row_shift
    for t in range(clock.first, clock.last):
        for index in range(op.source_count):
            source = _source(op.sources, index)
            given, sizes, firsts = source.codes, source.values, source.firsts
            targets, gains = source.targets, source.gains
            for event in range(source.starts[t * source.rows], source.starts[(t + 1) * source.rows]):
                link, last, size = firsts[given[event]], firsts[given[event] + 1], sizes[event]
                while link < last:
                    target = targets[link]
                    sums[target] += size * gains[link]
                    touched[target >> 6] |= 1 << (target & 63)
                    link += 1
        starts = shifted(op.starts, t * op.rows)
        count = starts[0]
        for listed in range(count, _list_bits(op, touched, starts)):
            code = codes[listed]
            value, sums[code], touched[code >> 6] = sums[code], 0, 0
            codes[count], values[count] = code, value
            starts[(code >> row_shift) + 1] = count = count + (value != 0)
        _end_empty_rows(starts, op.rows)
