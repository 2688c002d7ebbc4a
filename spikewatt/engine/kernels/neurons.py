"""One step of one row of neurons. graph/nodes.py has the equations."""

from typing import Any

from spikewatt.engine.kernels import lanes as v16
from spikewatt.engine.kernels.compiling import inlined, kernel
from spikewatt.engine.kernels.lanes import LANES, fma, larger, load, load_constant, splat, store, trunc, where
from spikewatt.engine.kernels.structs import address_of, as_longs, shifted

# Each group of 16 channels has these parameters, 16 floats apiece. Every reset is v × keep + offset.
PARAMETERS = (
    "bias",
    "current_decay",
    "decay",
    "gain",
    "leak",
    "threshold",
    "keep",
    "offset",
    "v_min",
    "v_start",
)
BIAS, CURRENT_DECAY, DECAY, GAIN, LEAK, THRESHOLD, KEEP, OFFSET, V_MIN, V_START = range(
    0, len(PARAMETERS) * LANES, LANES
)
PER_CHANNEL = len(PARAMETERS)

# A neuron's traits, as bits.
STATE, CURRENT, LATE, GUARD, COUNT, FLOOR, VARIES, CHARGE, MEMBRANE, LOIHI = (1 << i for i in range(10))


@inlined
def _sweep(
    op: Any, traits: int, sums: Any, parameters: Any, v: Any, i: Any, out: Any, masks: Any, one: bool = False
) -> int:
    width, columns, zero = LANES if one else op.width, 1 if one else op.columns, splat(0)
    stride, mask_stride, parameter_stride = op.channels, op.mask_stride, op.parameter_stride
    spikes = 0
    for vector in range(width // LANES):
        channel = vector * LANES
        for x in range(columns):
            p = shifted(parameters, channel * PER_CHANNEL + (x * parameter_stride if traits & VARIES else 0))
            at = x * width + channel
            current = load(sums, at)
            store(sums, at, zero)
            if traits & CURRENT:
                current = fma(load_constant(p, CURRENT_DECAY), load(i, at), current + load_constant(p, BIAS))
                store(i, at, current)
            charge = fma(load_constant(p, GAIN), current, load_constant(p, LEAK))
            after = charge
            if traits & STATE:
                before, threshold = load(v, at), load_constant(p, THRESHOLD)
                keep, offset = load_constant(p, KEEP), load_constant(p, OFFSET)
                charge = fma(load_constant(p, DECAY), before, charge)
                if traits & LATE:
                    charge = where(before > threshold, fma(charge, keep, offset), charge)
                if traits & GUARD:
                    threshold = where(before > threshold, threshold + threshold, threshold)
                if traits & COUNT:
                    number = larger(v16.floor(charge / threshold), zero)
                    fired = number > zero
                    offset = where(keep > zero, offset * number, offset)
                    store(out, x * stride + channel, number)
                    spikes += int(v16.total(number))
                else:
                    fired = charge > threshold
                    mask = v16.mask_of(fired)
                    masks[x * mask_stride + vector] = mask
                    spikes += v16.count_ones(mask)
                after = charge if traits & LATE else where(fired, fma(charge, keep, offset), charge)
            if traits & FLOOR:
                after = larger(after, load_constant(p, V_MIN))
            if traits & STATE:
                store(v, at, after)
            if traits & (CHARGE | MEMBRANE):
                store(out, x * stride + channel, charge if traits & CHARGE else after)
    return spikes


@inlined
def _decayed(value: Any, keep: Any) -> Any:
    """value × keep / 4096, toward 0. Each half of the value's 24 bits gives a product that a float holds."""
    high = trunc(value * splat(1 / 4096))
    return fma(high, keep, trunc(fma(high, splat(-4096), value) * keep * splat(1 / 4096)))


@kernel
def _sweep_loihi(op: Any, sums: Any, parameters: Any, v: Any, u: Any, out: Any, masks: Any) -> int:
    """Its state has 24 bits, which a float holds exactly. The current wraps around, and the voltage stops."""
    width, top, zero, spikes = op.width, 1 << 23, splat(0), 0
    for vector in range(width // LANES):
        channel = vector * LANES
        for x in range(op.columns):
            p, at = shifted(parameters, x * op.parameter_stride + channel * PER_CHANNEL), x * width + channel
            kept = _decayed(load(u, at), load(p, CURRENT_DECAY))
            given = splat(64) * trunc(load(sums, at) + load(p, BIAS))
            wrap = where(kept + given > splat(-top), zero, splat(2 * top))
            wrap = where(kept + given > splat(top), splat(-2 * top), wrap)
            current = store(u, at, kept + (given + wrap))
            voltage = _decayed(load(v, at), load(p, DECAY)) + current + trunc(load(p, LEAK))
            voltage = where(voltage > splat(top - 1), splat(top - 1), larger(voltage, splat(1 - top)))
            fired = voltage > load(p, THRESHOLD)
            after = store(v, at, where(fired, store(sums, at, zero), voltage))
            if op.traits & MEMBRANE:
                store(out, x * op.channels + channel, after)
            masks[x * op.mask_stride + vector] = mask = v16.mask_of(fired)
            spikes += v16.count_ones(mask)
    return spikes


@inlined
def sweep(op: Any, sums: Any, parameters: Any, v: Any, i: Any, out: Any, masks: Any) -> int:
    """Consume and clear `sums`; return the number of spikes. Common traits get copies with no tests."""
    traits = op.traits
    if traits == STATE:
        return _sweep(op, STATE, sums, parameters, v, i, out, masks)
    if traits == STATE | LATE:
        return _sweep(op, STATE | LATE, sums, parameters, v, i, out, masks)
    if traits == FLOOR | MEMBRANE:
        return _sweep(op, FLOOR | MEMBRANE, sums, parameters, v, i, out, masks)
    if traits & LOIHI:
        return _sweep_loihi(op, sums, parameters, v, i, out, masks)
    return _sweep(op, traits, sums, parameters, v, i, out, masks)


@inlined
def sweep_marked(op: Any, parameters: Any, v: Any, masks: Any) -> int:
    """Of a plane of neurons that rest, only the vectors that an event has reached."""
    sums, marks, spots, spikes = op.sums, op.marks, op.spots, 0
    for word in range(op.words):
        own = shifted(marks, 64 * word)
        ones = v16.nonzero_bytes(address_of(own)) & op.inside[word]
        for at in range(8):
            as_longs(own)[at] = 0
        while ones:
            at, ones = 64 * word + v16.lowest_one(ones), ones & ones - 1
            p, state = shifted(parameters, spots[3 * at]), shifted(v, spots[3 * at + 1])
            mask = shifted(masks, spots[3 * at + 2])
            spikes += _sweep(op, STATE, shifted(sums, at * LANES), p, state, state, state, mask, True)
    return spikes


@inlined
def start(op: Any, parameters: Any, v: Any, i: Any) -> None:
    """Put a row in the state that each sample starts from."""
    for x in range(op.columns):
        for channel in range(0, op.width, LANES):
            at = x * op.width + channel
            store(v, at, load(parameters, x * op.parameter_stride + channel * PER_CHANNEL + V_START))
            if op.traits & CURRENT:
                store(i, at, splat(0))
