"""A layer: synapses and dense inputs, summed into neurons or a plain output.

It works on one row and one block of channels at a time, through all steps, so that sums and
membranes stay in the first-level cache.
"""

from spikewatt.engine.kernels.lanes import LANES, load, store
from spikewatt.engine.kernels.neurons import PER_CHANNEL, STATE, start, sweep
from spikewatt.engine.kernels.scatter import FEED, scatter
from spikewatt.engine.kernels.structs import FLOATS, INT, LONGS, MASKS, Clock, Struct, kernel, shifted

ADDEND = Struct(dense=FLOATS)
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
    spikes=LONGS,  # [step]
)
_layer, _feed, _addend = LAYER.at, FEED.at, ADDEND.at


@kernel
def layer(address: int, clock: Clock) -> None:
    op = _layer(address, 0)
    rows, columns, channels, width, sums = op.rows, op.columns, op.channels, op.width, op.sums
    carried = clock.last - clock.first < clock.steps  # if not, all rows can share one row of state
    for t in range(clock.first, clock.last):
        op.spikes[t] = 0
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
                    scatter(_feed(op.feeds, feed), sums, block, y, t)
                for addend in range(op.addend_count):
                    dense = shifted(_addend(op.addends, addend).dense, row)
                    for x in range(columns):
                        for vector in range(width // LANES):
                            at = x * width + vector * LANES
                            store(sums, at, load(sums, at) + load(dense, x * channels + vector * LANES))
                masks = shifted(op.masks, (t * rows + y) * op.mask_row + channel // LANES)
                op.spikes[t] += sweep(op, parameters, v, i, shifted(op.out, row), masks)
