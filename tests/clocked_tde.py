"""Time-difference encoders the plain way: every unit in every step."""

import math

import torch


def spikes(frames, facilitator, trigger, unit, dtype=torch.float64):
    """Yields each step's spikes. A frame is the events of each pixel; two functions pick the units' own."""
    a, b, c = (
        math.exp(-unit.dt_ms / tau)
        for tau in (unit.tau_facilitator_ms, unit.tau_trigger_ms, unit.tau_membrane_ms)
    )
    g = i = v = None
    for frame in frames:
        first, second = facilitator(frame), trigger(frame)
        if g is None:
            g, i, v = torch.zeros(3, *first.shape, dtype=dtype)
        i.mul_(b).addcmul_(g.mul_(a), second, value=unit.weight)
        g.add_(first).clamp_(max=1)
        fired = v.lerp_(i, 1 - c) >= 1
        v.masked_fill_(fired, 0)
        yield fired
