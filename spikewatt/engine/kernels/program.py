"""The one compiled entry point: it runs a list of operations with the interpreter lock released."""

from spikewatt.engine.kernels.compiling import compiled
from spikewatt.engine.kernels.conductance import CONDUCTANCE, conductance
from spikewatt.engine.kernels.count import COUNT, count
from spikewatt.engine.kernels.depthwise import DEPTHWISE, depthwise
from spikewatt.engine.kernels.encoders import ENCODERS, encoders
from spikewatt.engine.kernels.events import (
    FROM_BITS,
    FROM_DENSE,
    ROUTE,
    TO_DENSE,
    from_bits,
    from_dense,
    route,
    to_dense,
)
from spikewatt.engine.kernels.layer import LAYER, layer
from spikewatt.engine.kernels.memory import OVER_TIME, RECALL, REMEMBER, delay, over_time
from spikewatt.engine.kernels.pool import POOL_BITS, POOL_DENSE, pool_bits, pool_dense
from spikewatt.engine.kernels.softmax import SOFTMAX, softmax
from spikewatt.engine.kernels.structs import INT, Clock, Struct

OPCODES = (
    LAYER,
    ROUTE,
    COUNT,
    FROM_BITS,
    FROM_DENSE,
    TO_DENSE,
    POOL_BITS,
    POOL_DENSE,
    OVER_TIME,
    CONDUCTANCE,
    ENCODERS,
    DEPTHWISE,
    RECALL,
    REMEMBER,
    SOFTMAX,
)
CALL = Struct(opcode=INT, address=INT)
GROUP = Struct(calls=INT, count=INT, pace=INT)
STEPWISE, ONCE = 1, 2  # a cycle runs one step at a time, and what never changes only in the first
_call, _group = CALL.at, GROUP.at


@compiled
def execute(groups: int, group_count: int, base: int, length: int, steps: int) -> None:
    for index in range(group_count):
        group = _group(groups, index)
        stride = 1 if group.pace else length
        for first in range(0, int(base == 0) if group.pace == ONCE else length, stride):
            clock = Clock(first, first + stride, base, steps)
            for place in range(group.count):
                opcode, address = _call(group.calls, place).opcode, _call(group.calls, place).address
                if opcode == 0:
                    layer(address, clock)
                elif opcode == 1:
                    route(address, clock)
                elif opcode == 2:
                    count(address, clock)
                elif opcode == 3:
                    from_bits(address, clock)
                elif opcode == 4:
                    from_dense(address, clock)
                elif opcode == 5:
                    to_dense(address, clock)
                elif opcode == 6:
                    pool_bits(address, clock)
                elif opcode == 7:
                    pool_dense(address, clock)
                elif opcode == 8:
                    over_time(address, clock)
                elif opcode == 9:
                    conductance(address, clock)
                elif opcode == 10:
                    encoders(address, clock)
                elif opcode == 11:
                    depthwise(address, clock)
                elif opcode == 14:
                    softmax(address, clock)
                else:
                    delay(address, clock, opcode == 13)
