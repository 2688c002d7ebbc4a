"""Operations across steps: delays, and reductions over time."""

from spikewatt.engine.kernels.compiling import kernel
from spikewatt.engine.kernels.structs import FLOATS, INT, Clock, Struct, shifted

RECALL = Struct(dense=FLOATS, ring=FLOATS, size=INT, steps=INT)
REMEMBER = Struct(**RECALL.fields)
OVER_TIME = Struct(source=FLOATS, out=FLOATS, kept=FLOATS, size=INT, how=INT)
REDUCTIONS = ("sum", "mean", "max", "last")
_SUM, _MEAN, _MAX, _LAST = range(4)
_ring, _over_time = RECALL.at, OVER_TIME.at


@kernel
def delay(address: int, clock: Clock, remember: bool) -> None:
    """One step of a delay: its ring is read before the step's work, and written after it."""
    op, step = _ring(address, 0), (clock.base + clock.first) % clock.steps
    dense, slot = shifted(op.dense, clock.first * op.size), shifted(op.ring, step % op.steps * op.size)
    if remember:
        for at in range(op.size):
            slot[at] = dense[at]
    elif step < op.steps:
        for at in range(op.size):
            dense[at] = 0
    else:
        for at in range(op.size):
            dense[at] = slot[at]


@kernel
def over_time(address: int, clock: Clock) -> None:
    op = _over_time(address, 0)
    kept, size, how = op.kept, op.size, op.how
    for t in range(clock.first, clock.last):
        source, out, step = (
            shifted(op.source, t * size),
            shifted(op.out, t * size),
            (clock.base + t) % clock.steps,
        )
        for at in range(size):
            if step == 0 or how == _LAST:
                kept[at] = source[at]
            else:
                kept[at] = max(kept[at], source[at]) if how == _MAX else kept[at] + source[at]
            out[at] = kept[at] / (clock.steps if how == _MEAN else 1) if step == clock.steps - 1 else 0
