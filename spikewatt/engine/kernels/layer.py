"""A layer: synapses and dense inputs, summed into neurons or a plain output.

It works on one band of rows and one block of channels at a time, through all steps, so that sums and
membranes stay in the first-level cache.
"""

from typing import Any

from spikewatt.engine.kernels.compiling import inlined, kernel
from spikewatt.engine.kernels.lanes import LANES, flags_of, load, splat, store, where
from spikewatt.engine.kernels.neurons import PER_CHANNEL, STATE, start, sweep, sweep_marked
from spikewatt.engine.kernels.structs import BYTES, FLOATS, INT, INTS, LONGS, MASKS, Clock, Struct, shifted
from spikewatt.engine.kernels.synapses import FEED, add_feed, add_plane

ADDEND = Struct(dense=FLOATS, masks=MASKS, per_step=INT, per_row=INT, per_column=INT, bits=INT)
LAYER = Struct(
    feeds=INT,
    feed_count=INT,
    addends=INT,
    addend_count=INT,
    rows=INT,
    columns=INT,
    channels=INT,  # padded
    width=INT,  # channels in a block
    sums=FLOATS,  # with room on both sides for taps that land outside
    sums_row=INT,
    band=INT,  # rows at a time: one, or all of a small plane
    rests=INT,  # whether it is a plane whose neurons stay as they are, and silent, with no input
    marks=BYTES,  # if so, one for each vector of `sums`: whether an event has reached it
    inside=LONGS,  # a bit for each mark: whether it has neurons
    words=INT,
    spots=INTS,  # [mark, 3]: where their parameters, state and masks are
    traits=INT,
    parameters=FLOATS,
    parameter_stride=INT,  # between columns; 0 where a channel's neurons are all alike
    v=FLOATS,
    i=FLOATS,
    out=FLOATS,
    masks=MASKS,
    mask_stride=INT,  # between columns
    mask_row=INT,
    spikes=LONGS,  # `stride` apart for each step
    stride=INT,
)
_layer, _feed, _addend = LAYER.at, FEED.at, ADDEND.at


@inlined
def _add(addend: Any, sums: Any, channel: int, y: int, t: int, columns: int, width: int) -> None:
    for x in range(columns):
        first = t * addend.per_step + y * addend.per_row + x * addend.per_column
        for vector in range(width // LANES):
            if addend.bits:
                more = where(flags_of(addend.masks[first + channel // LANES + vector]), splat(1), splat(0))
            else:
                more = load(addend.dense, first + channel + vector * LANES)
            at = x * width + vector * LANES
            store(sums, at, load(sums, at) + more)


@kernel
def layer(address: int, clock: Clock) -> None:
    op = _layer(address, 0)
    rows, columns, channels, width, band = op.rows, op.columns, op.channels, op.width, op.band
    carried = clock.last - clock.first < clock.steps  # if not, all bands can share one band of state
    first_step = (clock.base + clock.first) % clock.steps
    for t in range(clock.first, clock.last):
        op.spikes[t * op.stride] = 0
    for block in range(channels // width):
        channel = block * width
        for top in range(0, rows, band):
            step = first_step - 1
            for t in range(clock.first, clock.last):
                step = 0 if step + 1 == clock.steps else step + 1
                marked = op.rests != 0 and step > 0
                if op.rests and not block:
                    masks = shifted(op.masks, t * rows * op.mask_row)
                    for at in range(rows * op.mask_row):
                        masks[at] = 0
                for index in range(op.feed_count):
                    feed = _feed(op.feeds, index)
                    if band == 1 or not add_plane(op, feed, block, t):
                        marked = False
                        for y in range(band):
                            add_feed(feed, shifted(op.sums, y * op.sums_row), block, top + y, t)
                if marked:
                    own = shifted(op.parameters, channel * PER_CHANNEL)
                    v = shifted(op.v, channel * rows * columns * carried)
                    masks = shifted(op.masks, t * rows * op.mask_row + channel // LANES)
                    op.spikes[t * op.stride] += sweep_marked(op, own, v, masks)
                    continue
                spikes = 0
                for y in range(top, top + band):
                    masks = shifted(op.masks, (t * rows + y) * op.mask_row + channel // LANES)
                    sums = shifted(op.sums, (y - top) * op.sums_row)
                    for addend in range(op.addend_count):
                        _add(_addend(op.addends, addend), sums, channel, y, t, columns, width)
                    own = shifted(op.parameters, y * columns * op.parameter_stride + channel * PER_CHANNEL)
                    state = ((block * rows + top) * carried + y - top) * columns * width
                    v, i = shifted(op.v, state), shifted(op.i, state)
                    if op.traits & STATE and step == 0:
                        start(op, own, v, i)
                    out = shifted(op.out, (t * rows + y) * columns * channels + channel)
                    spikes += sweep(op, sums, own, v, i, out, masks)
                op.spikes[t * op.stride] += spikes
