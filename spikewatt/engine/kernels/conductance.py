"""Conductance neurons, sixteen at a time. graph/nodes.py has the equations. Training uses the same step."""

from typing import Any

from spikewatt.engine.kernels import lanes as v16
from spikewatt.engine.kernels.compiling import inlined, kernel
from spikewatt.engine.kernels.lanes import LANES, fma, larger, load, load_constant, splat, store, where
from spikewatt.engine.kernels.structs import FLOATS, INT, LONGS, MASKS, Clock, Struct, shifted
from spikewatt.engine.kernels.synapses import FEED, add_feed

PARAMETERS = (
    "excitation_decay",
    "inhibition_decay",
    "leak",
    "dt_over_c",
    "v_rest",
    "v_excitation",
    "v_inhibition",
    "threshold",
    "refractory",
)
E_DECAY, I_DECAY, LEAK, DT_OVER_C, V_REST, V_E, V_I, THRESHOLD, REFRACTORY = range(0, 9 * LANES, LANES)
V, G_E, G_I, WAIT, STATE = range(0, 5 * LANES, LANES)  # places in the state of one vector, and its size

CONDUCTANCE = Struct(
    feeds=INT,  # the excitation's, and then any inhibition's
    feed_count=INT,
    sums=FLOATS,  # of each
    parameters=FLOATS,
    state=FLOATS,
    size=INT,  # padded
    last_mask=INT,  # the lanes of the last vector that are neurons
    masks=MASKS,
    mask_row=INT,
    charges=FLOATS,
    probed=INT,
    spikes=LONGS,
    stride=INT,
)
_conductance, _feed = CONDUCTANCE.at, FEED.at


@inlined
def _rise(x: Any) -> Any:
    """1 − exp(−x) for x ≥ 0, to the last bit or two: x is split into halvings and a small rest."""
    x = where(x > splat(80), splat(80), x)
    halvings = v16.floor(fma(x, splat(1.4426950408889634), splat(0.5)))
    rest = fma(halvings, splat(0.6931471805599453), splat(0) - x)
    series = fma(fma(fma(rest, splat(1 / 5040), splat(1 / 720)), rest, splat(1 / 120)), rest, splat(1 / 24))
    series = fma(fma(fma(series, rest, splat(1 / 6)), rest, splat(0.5)), rest, splat(1)) * rest
    scale = v16.halved(halvings)
    return splat(1) - scale - scale * series


@inlined
def membrane(p: Any, g_e: Any, g_i: Any) -> tuple[Any, Any, Any]:
    """The whole conductance, the voltage that it pulls toward, and the share of the way in one step."""
    whole = load_constant(p, LEAK) + g_e + g_i
    pull = fma(g_i, load_constant(p, V_I), load_constant(p, LEAK) * load_constant(p, V_REST))
    return whole, fma(g_e, load_constant(p, V_E), pull) / whole, _rise(whole * load_constant(p, DT_OVER_C))


@inlined
def _decayed(g: Any, decay: Any, jump: Any) -> Any:
    return fma(where(g > splat(1e-30), g, splat(0)), decay, jump)  # denormal numbers are slow


@inlined
def advance(p: Any, before: Any, after: Any, excitation: Any, inhibition: Any) -> tuple[Any, int]:
    """One step from the state `before` to `after`, which may be the same. Gives the charge and who fired."""
    g_e = store(after, G_E, _decayed(load(before, G_E), load_constant(p, E_DECAY), excitation))
    g_i = store(after, G_I, _decayed(load(before, G_I), load_constant(p, I_DECAY), inhibition))
    _, target, share = membrane(p, g_e, g_i)
    v, wait = load(before, V), larger(load(before, WAIT) - splat(1), splat(0))
    charge = where(wait > splat(0), load_constant(p, V_REST), fma(target - v, share, v))
    below = load_constant(p, THRESHOLD) > charge
    store(after, V, where(below, charge, load_constant(p, V_REST)))
    store(after, WAIT, where(below, wait, load_constant(p, REFRACTORY)))
    return charge, v16.mask_of(below) ^ 0xFFFF


@inlined
def rest(p: Any, state: Any, size: int) -> None:
    for at in range(0, size * STATE // LANES, LANES):
        store(state, at, load(p, V_REST) if at % STATE == V else splat(0))


@kernel
def conductance(address: int, clock: Clock) -> None:
    op = _conductance(address, 0)
    p, size, state, sums, probed = op.parameters, op.size, op.state, op.sums, op.probed
    for t in range(clock.first, clock.last):
        if (clock.base + t) % clock.steps == 0:
            rest(p, state, size)
        for index in range(op.feed_count):
            add_feed(_feed(op.feeds, index), shifted(sums, index * size), 0, 0, t)
        masks, spikes, vectors = shifted(op.masks, t * op.mask_row), 0, size // LANES
        for vector in range(vectors):
            own, at = shifted(state, vector * STATE), vector * LANES
            charge, mask = advance(p, own, own, load(sums, at), load(sums, size + at))
            store(sums, size + at, store(sums, at, splat(0)))
            masks[vector] = mask
            spikes += v16.count_ones(mask)
            if probed:
                lanes = v16.flags_of(op.last_mask if vector == vectors - 1 else -1)
                store(op.charges, t * size + at, where(lanes, charge, splat(0)))
        op.spikes[t * op.stride] = spikes
