"""Time-difference encoders. graph/nodes.py has the equations.

A trace is read from the time of its pixel's last event. A trigger gives its unit a slot, in which it is
stepped, sixteen slots at a time, until its current and voltage have died away.
"""

from typing import Any

from spikewatt.engine.kernels.compiling import inlined, kernel
from spikewatt.engine.kernels.lanes import LANES, fma, larger, load, lowest_one, mask_of, splat, store, where
from spikewatt.engine.kernels.structs import FLOATS, INT, INTS, LONGS, Clock, Struct

FADED = 3e-8  # of the threshold: under half of a float's last place
_SWEEP = 32  # steps between looks for units that have faded
ENCODERS = Struct(
    given_starts=LONGS,
    given_codes=INTS,
    given_values=FLOATS,
    starts=LONGS,
    codes=INTS,  # in no order within a step
    values=FLOATS,
    pixels=INT,
    firsts=INTS,  # [pixel + 1]: its range of the units that it triggers
    triggered=INTS,  # [link, 2]: the unit and its facilitator
    currents=FLOATS,  # [steps since the facilitator's event], up to `reach`, where it is 0
    reach=INT,
    decays=FLOATS,  # the current's and the voltage's
    last=INTS,  # [pixel]: the step of its last event plus 1, or 0
    slots=INTS,  # [unit]: its slot plus 1, or 0
    owners=INTS,  # [slot]
    i=FLOATS,
    v=FLOATS,
    taken=LONGS,  # the number of slots
    spikes=LONGS,
    stride=INT,
)
_encoders = ENCODERS.at


@inlined
def _free(op: Any, slot: int, taken: int) -> int:
    """The last slot moves into the one that is given up."""
    taken -= 1
    op.slots[op.owners[taken]] = slot + 1
    op.slots[op.owners[slot]] = 0
    op.owners[slot], op.i[slot], op.v[slot] = op.owners[taken], op.i[taken], op.v[taken]
    op.i[taken] = op.v[taken] = 0
    return taken


@inlined
def _trigger(op: Any, t: int, step: int, taken: int) -> int:
    codes, firsts, triggered, last, slots = op.given_codes, op.firsts, op.triggered, op.last, op.slots
    for event in range(op.given_starts[t], op.given_starts[t + 1]):
        for link in range(firsts[codes[event]], firsts[codes[event] + 1]):
            unit, then = triggered[2 * link], last[triggered[2 * link + 1]]
            if then and step + 1 - then < op.reach:
                if not slots[unit]:
                    op.owners[taken], slots[unit] = unit, taken + 1
                    taken += 1
                op.i[slots[unit] - 1] += op.given_values[event] * op.currents[step + 1 - then]
    for event in range(op.given_starts[t], op.given_starts[t + 1]):
        last[codes[event]] = step + 1
    return taken


@kernel
def encoders(address: int, clock: Clock) -> None:
    op = _encoders(address, 0)
    i, v, owners, codes, taken, count = op.i, op.v, op.owners, op.codes, op.taken[0], op.starts[clock.first]
    current_decay, decay = splat(op.decays[0]), splat(op.decays[1])
    for t in range(clock.first, clock.last):
        step = (clock.base + t) % clock.steps
        if step == 0:
            for pixel in range(op.pixels):
                op.last[pixel] = 0
            while taken:
                taken = _free(op, taken - 1, taken)
        taken = _trigger(op, t, step, taken)
        for at in range(0, taken, LANES):
            current = load(i, at)
            charge = fma(load(v, at) - current, decay, current)
            below = splat(1) > charge
            store(i, at, current * current_decay)  # for the next step
            store(v, at, where(below, charge, splat(0)))
            ones = mask_of(below) ^ 0xFFFF
            while ones:
                codes[count] = owners[at + lowest_one(ones)]
                count, ones = count + 1, ones & ones - 1
        for event in range(op.starts[t], count):
            op.values[event] = 1
        op.starts[t + 1], op.spikes[t * op.stride] = count, count - op.starts[t]
        if step % _SWEEP == 0:
            for at in range((taken - 1) // LANES * LANES, -1, -LANES):
                faded = mask_of(splat(FADED) > larger(load(i, at), load(v, at)))
                for lane in range(min(LANES, taken - at) - 1 if faded else -1, -1, -1):
                    if faded >> lane & 1:
                        taken = _free(op, at + lane, taken)
    op.taken[0] = taken
