"""A convolution that keeps each channel to itself.

An event would fill one lane of each vector that it adds, so dense values are faster on all but quiet input.
"""

from spikewatt.engine.kernels.compiling import kernel
from spikewatt.engine.kernels.lanes import LANES, fma, load, store
from spikewatt.engine.kernels.pool import WINDOWS
from spikewatt.engine.kernels.structs import FLOATS, Clock, Struct, shifted

# Here a tap on padding is -1, and the weights are [height, width, channel].
DEPTHWISE = Struct(source=FLOATS, out=FLOATS, weights=FLOATS, **WINDOWS)
_depthwise = DEPTHWISE.at


@kernel
def depthwise(address: int, clock: Clock) -> None:
    op = _depthwise(address, 0)
    columns, channels, height, width, taps = op.columns, op.channels, op.height, op.width, op.column_taps
    for t in range(clock.first, clock.last):
        for y in range(op.rows):
            out = shifted(op.out, (t * op.rows + y) * op.row_size)
            for at in range(op.row_size):
                out[at] = 0
            for down in range(height):
                row = op.row_taps[y * height + down]
                if row < 0:
                    continue
                source = shifted(op.source, (t * op.source_rows + row) * op.source_row_size)
                for channel in range(0, channels, LANES):
                    for across in range(width):
                        weight = load(op.weights, (down * width + across) * channels + channel)
                        for x in range(columns):
                            column = taps[x * width + across]
                            if column >= 0:
                                at, value = x * channels + channel, load(source, column * channels + channel)
                                store(out, at, fma(weight, value, load(out, at)))
