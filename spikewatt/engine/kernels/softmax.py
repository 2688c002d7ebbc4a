"""A softmax of dense values, or its logarithm."""

import math

from spikewatt.engine.kernels.compiling import kernel
from spikewatt.engine.kernels.structs import FLOATS, INT, INTS, Clock, Struct, shifted

SOFTMAX = Struct(
    source=FLOATS,
    out=FLOATS,
    size=INT,  # of one step
    places=INTS,  # [group, member]: where each value lies in a step. Each group sums to 1.
    groups=INT,
    members=INT,
    log=INT,
)
_softmax = SOFTMAX.at


@kernel
def softmax(address: int, clock: Clock) -> None:
    op = _softmax(address, 0)
    for t in range(clock.first, clock.last):
        source, out = shifted(op.source, t * op.size), shifted(op.out, t * op.size)
        for group in range(op.groups):
            places = shifted(op.places, group * op.members)
            top, total = -math.inf, 0.0
            for member in range(op.members):
                top = max(top, source[places[member]])
            for member in range(op.members):
                total += math.exp(source[places[member]] - top)
            log_total = top + math.log(total)
            for member in range(op.members):
                log_share = source[places[member]] - log_total
                out[places[member]] = log_share if op.log else math.exp(log_share)
