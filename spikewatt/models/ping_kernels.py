"""The PING network through time and back, for training.

Forward, only spikes cost anything, and the state is kept every SPAN steps. Backward, each span is run again
and then undone. Arrays are float32, and widths are whole vectors. A state is E's vectors, and then I's.
"""

from typing import Any, NamedTuple

import numpy as np

from spikewatt.engine.kernels import conductance as k
from spikewatt.engine.kernels.compiling import compiled, inlined, kernel, uncounted
from spikewatt.engine.kernels.lanes import LANES, fma, larger, load, lowest_one, mask_of, splat, store, where
from spikewatt.engine.kernels.structs import pointer_to, shifted

SPAN = 12


class Weights(NamedTuple):
    """Each is [source, target]. So are their gradients."""

    input: np.ndarray
    e_to_i: np.ndarray
    i_to_e: np.ndarray
    output: np.ndarray  # one vector wide


@inlined
def _add(target: Any, source: Any, size: int) -> None:
    for at in range(0, size, LANES):
        store(target, at, load(target, at) + load(source, at))


@kernel
def _along_spikes(
    p: Any, state: Any, sources: int, matrix: Any, vector: Any, size: int, backward: bool
) -> None:
    """For each neuron that has just fired: add its row of `matrix` to `vector`, or `vector` to its row."""
    for first in range(0, sources * (size > 0), LANES):
        waits = load(state, first // LANES * k.STATE + k.WAIT)
        ones = mask_of(waits + splat(0.5) > load(p, k.REFRACTORY))
        while ones:
            row = shifted(matrix, (first + lowest_one(ones)) * size)
            _add(row if backward else vector, vector if backward else row, size)
            ones &= ones - 1


@kernel
def _advance(p: Any, before: Any, after: Any, excitation: Any, inhibition: Any, size: int) -> None:
    for at in range(0, size, LANES):
        own = at // LANES * k.STATE
        k.advance(p, shifted(before, own), shifted(after, own), load(excitation, at), load(inhibition, at))
        store(excitation, at, splat(0))
        store(inhibition, at, splat(0))


@uncounted
def _step(
    cells: Any, w: Any, pixels: Any, first: int, last: int, before: Any, after: Any, spare: Any
) -> None:
    """`spare` is zeros: excitation and inhibition, for E and then for I."""
    (e, i), of_e, of_i = w.e_to_i.shape, pointer_to(cells), shifted(pointer_to(cells), cells.shape[1])
    later, to_i = e // LANES * k.STATE, shifted(spare, 2 * e)
    for event in range(first, last):
        _add(spare, shifted(pointer_to(w.input), pixels[event] * e), e)
    _along_spikes(of_i, shifted(before, later), i, pointer_to(w.i_to_e), shifted(spare, e), e, False)
    _along_spikes(of_e, before, e, pointer_to(w.e_to_i), to_i, i, False)
    _advance(of_e, before, after, spare, shifted(spare, e), e)
    _advance(of_i, shifted(before, later), shifted(after, later), to_i, shifted(to_i, i), i)


def forward(
    cells: np.ndarray, w: Weights, starts: np.ndarray, pixels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What reaches the outputs as [sample, step, LANES], and the state at the start of each span."""
    count, steps, size = len(starts), starts.shape[1] - 1, sum(w.e_to_i.shape) // LANES * k.STATE
    drive = np.zeros((count, steps, LANES), np.float32)
    kept = np.empty(
        (count, -(-steps // SPAN), size), np.float32
    )  # NumPy asks for huge pages, and Numba does not
    _forward(cells, w, starts, pixels, drive, kept)
    return drive, kept


@compiled
def _forward(cells: Any, w: Any, starts: Any, pixels: Any, drive: Any, kept: Any) -> None:
    (e, i), (count, steps, _), size = w.e_to_i.shape, drive.shape, kept.shape[2]
    work = np.zeros((2, size), np.float32)
    for sample in range(count):
        state, spare = pointer_to(work[0]), pointer_to(work[1])
        k.rest(pointer_to(cells), state, e + i)
        for t in range(steps):
            if t % SPAN == 0:
                for at in range(0, size, LANES):
                    store(pointer_to(kept[sample, t // SPAN]), at, load(state, at))
            _step(cells, w, pixels, starts[sample, t], starts[sample, t + 1], state, state, spare)
            out = shifted(pointer_to(drive), (sample * steps + t) * LANES)
            _along_spikes(pointer_to(cells), state, e, pointer_to(w.output), out, LANES, False)


@inlined
def _flushed(x: Any) -> Any:
    return x + splat(1e-24) - splat(1e-24)  # denormal numbers are slow


@kernel
def _retreat(
    p: Any,
    before: Any,
    after: Any,
    size: int,
    of_spikes: Any,
    of_v: Any,
    of_e: Any,
    of_i: Any,
    damping: float,
) -> None:
    """Undo one step: from the gradients of its spikes and of the next step's state, those of its own."""
    zero, one = splat(0), splat(1)
    for at in range(0, size, LANES):
        own = at // LANES * k.STATE
        v, free = load(before, own + k.V), splat(1.5) > load(before, own + k.WAIT)
        whole, target, share = k.membrane(p, load(after, own + k.G_E), load(after, own + k.G_I))
        over = fma(target - v, share, v) - load(p, k.THRESHOLD)
        slope = one + larger(over, zero - over)
        of_charge = where(zero > over, load(of_v, at), zero) + load(of_spikes, at) / (slope * slope)
        of_charge = where(free, of_charge, zero)
        of_move = of_charge * splat(1 / damping)
        store(of_v, at, _flushed(of_charge - of_move * share))
        by_share, by_target = (target - v) * (one - share) * load(p, k.DT_OVER_C), share / whole
        excited, inhibited = (
            fma(load(p, k.V_E) - target, by_target, by_share),
            fma(load(p, k.V_I) - target, by_target, by_share),
        )
        store(of_e, at, _flushed(fma(load(of_e, at), load(p, k.E_DECAY), of_move * excited)))
        store(of_i, at, _flushed(fma(load(of_i, at), load(p, k.I_DECAY), of_move * inhibited)))


@uncounted
def _again(cells: Any, w: Any, starts: Any, pixels: Any, kept: Any, past: Any, first: int, last: int) -> None:
    for b in range(len(starts)):
        for at in range(0, kept.shape[2], LANES):
            store(pointer_to(past[b, 0]), at, load(pointer_to(kept[b, first // SPAN]), at))
        for t in range(first, last):
            before, after = pointer_to(past[b, t - first]), pointer_to(past[b, t - first + 1])
            _step(cells, w, pixels, starts[b, t], starts[b, t + 1], before, after, pointer_to(past[0, -1]))


@uncounted
def _undo(
    cells: Any,
    w: Any,
    starts: Any,
    pixels: Any,
    past: Any,
    t: int,
    for_e: Any,
    for_i: Any,
    onward: Any,
    found: Any,
    damping: float,
    loop_trains: bool,
) -> None:
    (e, i), of_e, of_i = w.e_to_i.shape, pointer_to(cells[0]), pointer_to(cells[1])
    for b in range(len(starts)):
        before, after = pointer_to(past[b, t % SPAN]), pointer_to(past[b, t % SPAN + 1])
        i_before, i_after = shifted(before, e // LANES * k.STATE), shifted(after, e // LANES * k.STATE)
        inhibition, excitation, sent = pointer_to(for_e[2, b]), pointer_to(for_e[3, b]), pointer_to(onward[b])
        spikes, v = pointer_to(for_e[0, b]), pointer_to(for_e[1, b])
        _retreat(of_e, before, after, e, spikes, v, excitation, inhibition, damping)
        spikes, v = pointer_to(for_i[0, b]), pointer_to(for_i[1, b])
        _retreat(of_i, i_before, i_after, i, spikes, v, sent, pointer_to(for_i[2, b]), damping)
        for event in range(starts[b, t], starts[b, t + 1]):
            _add(pointer_to(found.input[pixels[event]]), excitation, e)
        _along_spikes(of_e, after, e, pointer_to(found.output), shifted(sent, i), LANES, True)
        if loop_trains:
            _along_spikes(of_e, before, e, pointer_to(found.e_to_i), sent, i, True)
            _along_spikes(of_i, i_before, i, pointer_to(found.i_to_e), inhibition, e, True)


@compiled
def backward(
    cells: np.ndarray,
    w: Weights,
    starts: np.ndarray,
    pixels: np.ndarray,
    kept: np.ndarray,
    of_drive: np.ndarray,
    damping: float,
    loop_trains: bool,
) -> Weights:
    """A surrogate gives every neuron a gradient in every step. That is dense, so samples go together."""
    (e, i), count, steps = w.e_to_i.shape, len(starts), starts.shape[1] - 1
    found = Weights(
        np.zeros_like(w.input), np.zeros_like(w.e_to_i), np.zeros_like(w.i_to_e), np.zeros_like(w.output)
    )
    from_e, from_i = np.ascontiguousarray(np.hstack((w.e_to_i, w.output)).T), np.ascontiguousarray(w.i_to_e.T)
    for_e, for_i = (
        np.zeros((4, count, e), np.float32),
        np.zeros((3, count, i), np.float32),
    )  # spikes, v, g_i, g_e
    onward = np.zeros((count, i + LANES), np.float32)  # the gradients of I's g_e, and of the outputs' drive
    past, given = np.zeros((count, SPAN + 2, kept.shape[2]), np.float32), (cells, w, starts, pixels)
    for span in range(kept.shape[1] - 1, -1, -1):
        first, last = span * SPAN, min(steps, (span + 1) * SPAN)
        _again(*given, kept, past, first, last)
        for t in range(last - 1, first - 1, -1):
            onward[:, i:] = of_drive[:, t]
            np.dot(onward, from_e, for_e[0])
            if i:
                np.dot(for_e[2], from_i, for_i[0])
            _undo(*given, past, t, for_e, for_i, onward, found, damping, loop_trains)
    return found


@compiled
def charges(drive: np.ndarray, decay: float, gain: float) -> np.ndarray:
    """The outputs' membranes before each reset."""
    found = np.empty_like(drive)
    for sample in range(len(drive)):
        u = splat(0)
        for at in range(0, drive[sample].size, LANES):
            u = fma(u, splat(decay), load(pointer_to(drive[sample]), at) * splat(gain))
            u = where(splat(1) > store(pointer_to(found[sample]), at, u), u, u - splat(1))
    return found


@compiled
def through_charges(
    charge: np.ndarray, of_score: np.ndarray, decay: float, gain: float, counts: bool
) -> np.ndarray:
    """The gradient of the drive. A score is the sum of spikes if it `counts`, or else the mean charge."""
    found, one = np.empty_like(charge), splat(1)
    for sample in range(len(charge)):
        given, later = load(pointer_to(of_score[sample]), 0), splat(0)
        for at in range(charge[sample].size - LANES, -1, -LANES):
            over = load(pointer_to(charge[sample]), at) - one
            slope = one + larger(over, splat(0) - over)
            of_spike = (given - later if counts else splat(0) - later) / (slope * slope)
            now = _flushed(later + of_spike + given * splat(0 if counts else 1 / charge.shape[1]))
            store(pointer_to(found[sample]), at, now * splat(gain))
            later = now * splat(decay)
    return found
