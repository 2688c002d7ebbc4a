"""The gesture pair: a convolutional SNN and its ReLU twin, with the same weights' names and shapes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

CLASSES, VOTES, BLOCKS = 11, 10, 5


class _Fire(torch.autograd.Function):
    """LIF steps over a sequence. Backward uses the arctan surrogate, and the reset carries no gradient."""

    @staticmethod
    def forward(context: Any, x: Tensor, tau: float) -> Tensor:
        charge = (
            torch.empty_like(x) if x.requires_grad else torch.empty_like(x[0]).expand_as(x)
        )  # kept for backward
        spikes, v = torch.empty_like(x), torch.zeros_like(x[0])
        for t in range(len(x)):
            torch.lerp(v, x[t], 1 / tau, out=charge[t])
            torch.ge(charge[t], LIF.threshold, out=spikes[t])
            torch.addcmul(charge[t], charge[t], spikes[t], value=-1, out=v)
        context.save_for_backward(charge, spikes)
        context.tau = tau
        return spikes

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        charge, spikes = context.saved_tensors
        out, later = torch.empty_like(charge), torch.zeros_like(charge[0])
        for t in reversed(range(len(charge))):
            slope = (charge[t] - LIF.threshold).square_().mul_(math.pi**2).add_(1)
            later.addcmul_(later, spikes[t], value=-1).addcdiv_(gradients[0][t], slope)
            torch.div(later, context.tau, out=out[t])
            later -= out[t]
        return out, None


class LIF(nn.Module):
    """v += (x − v) / tau; a spike where v ≥ threshold, and then v = 0. Takes [T, B, ...] from rest."""

    threshold = 1.0

    def __init__(self, tau: float = 2.0) -> None:
        super().__init__()
        self.tau = tau

    def forward(self, x: Tensor) -> Tensor:
        return _Fire.apply(x, self.tau)


class _HeldDropout(nn.Dropout):
    """One mask for all steps of [T, B, ...]."""

    def forward(self, input: Tensor) -> Tensor:
        return input * super().forward(torch.ones_like(input[0])) if self.training else input


class _Vote(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, VOTES)).mean(-1)


def blocks_for(shape: Sequence[int]) -> int:
    """The published five from 64 pixels up; below that, as many as leave 4 × 4. Other frames get none."""
    side = min(shape[1:]) if len(shape) == 3 else 0
    return BLOCKS if side >= 64 else max(side.bit_length() - 3, 0)


class GestureNet(nn.Sequential):
    """[T, B, *shape] event counts → [T, B, classes] votes, whose mean over time is the score.

    `shape` is [2, size, size] unless it is given.
    """

    def __init__(
        self,
        spiking: bool,
        channels: int = 128,
        size: int = 128,
        shape: Sequence[int] = (),
        classes: int = CLASSES,
        blocks: int = BLOCKS,
        tau: float = 2.0,
    ) -> None:
        unit, dropout = (partial(LIF, tau), _HeldDropout) if spiking else (nn.ReLU, nn.Dropout)
        shape = now = tuple(shape or (2, size, size))
        layers: list[nn.Module] = []
        for _ in range(blocks):
            convolution = nn.Conv2d(now[0], channels, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(channels), unit(), nn.MaxPool2d(2)]
            now = channels, now[1] // 2, now[2] // 2
        layers += [nn.Flatten(), dropout(0.5), nn.Linear(math.prod(now), 512), unit()]
        super().__init__(*layers, dropout(0.5), nn.Linear(512, classes * VOTES), unit(), _Vote())
        self.input_shape, self.blocks = shape, blocks

    def forward(self, input: Tensor) -> Tensor:
        leading, x, layers = input.shape[:2], input.flatten(0, 1), list(self)
        if self.training and self.blocks:
            from spikewatt.models import fused

            x = x.contiguous(memory_format=torch.channels_last)  # about twice as fast on a CPU
            for _ in range(self.blocks * fused.takes(layers[1].weight)):
                convolution, norm, unit, _, *layers = layers
                x = fused.block(convolution(x), norm, getattr(unit, "tau", 0), leading[0])
        for layer in layers:
            over_time = isinstance(layer, LIF | _HeldDropout)
            x = layer(x.unflatten(0, leading)).flatten(0, 1) if over_time else layer(x)
        return x.unflatten(0, leading)


class NestedGestureNet(nn.Module):
    """The same network under the names that SpikingJelly's DVSGestureNet gives its weights."""

    def __init__(self, net: GestureNet) -> None:
        super().__init__()
        self.conv_fc, self.input_shape = net, net.input_shape

    def forward(self, x: Tensor) -> Tensor:
        return self.conv_fc(x)
