"""A layer: synapses and dense inputs, summed into neurons or a plain output.

It works on one row and one block of channels at a time, through all steps, so that sums and
membranes stay in the first-level cache.
"""

from typing import Any

from spikewatt.engine.kernels.lanes import LANES, flags_of, load, splat, store, where
from spikewatt.engine.kernels.neurons import PER_CHANNEL, STATE, start, sweep
from spikewatt.engine.kernels.structs import (
    FLOATS,
    INT,
    LONGS,
    MASKS,
    Clock,
    Struct,
    inlined,
    kernel,
    shifted,
)
from spikewatt.engine.kernels.synapses import FEED, add_feed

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
    rows, columns, channels, width, sums = op.rows, op.columns, op.channels, op.width, op.sums
    carried = clock.last - clock.first < clock.steps  # if not, all rows can share one row of state
    for t in range(clock.first, clock.last):
        op.spikes[t * op.stride] = 0
    for block in range(channels // width):
        channel = block * width
        for y in range(rows):
            parameters = shifted(op.parameters, y * columns * op.parameter_stride + channel * PER_CHANNEL)
            state = (block * rows + y) * columns * width * carried
            v, i = shifted(op.v, state), shifted(op.i, state)
            if op.traits & STATE and clock.base + clock.first == 0:
                start(op, parameters, v, i)
            for t in range(clock.first, clock.last):
                row = (t * rows + y) * columns * channels + channel
                for feed in range(op.feed_count):
                    add_feed(_feed(op.feeds, feed), sums, block, y, t)
                for addend in range(op.addend_count):
                    _add(_addend(op.addends, addend), sums, channel, y, t, columns, width)
                masks = shifted(op.masks, (t * rows + y) * op.mask_row + channel // LANES)
                op.spikes[t * op.stride] += sweep(op, parameters, v, i, shifted(op.out, row), masks)
