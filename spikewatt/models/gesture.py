"""The gesture pair: a convolutional SNN and its ReLU twin, with the same weights' names and shapes."""

import math
from typing import Any

import torch
from torch import Tensor, nn

CLASSES, VOTES, BLOCKS = 11, 10, 5


class _Fire(torch.autograd.Function):
    """LIF steps over a sequence. Backward uses the arctan surrogate, and the reset carries no gradient."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        charge, spikes, v = torch.empty_like(x), torch.empty_like(x), torch.zeros_like(x[0])
        for t in range(len(x)):
            torch.lerp(v, x[t], 1 / LIF.tau, out=charge[t])
            torch.ge(charge[t], LIF.threshold, out=spikes[t])
            torch.addcmul(charge[t], charge[t], spikes[t], value=-1, out=v)
        context.save_for_backward(charge, spikes)
        return spikes

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        charge, spikes = context.saved_tensors
        out, later = torch.empty_like(charge), torch.zeros_like(charge[0])
        for t in reversed(range(len(charge))):
            slope = (charge[t] - LIF.threshold).square_().mul_(math.pi**2).add_(1)
            later.addcmul_(later, spikes[t], value=-1).addcdiv_(gradients[0][t], slope)
            torch.div(later, LIF.tau, out=out[t])
            later -= out[t]
        return out


class LIF(nn.Module):
    """v += (x − v) / tau; a spike where v ≥ threshold, and then v = 0. Takes [T, B, ...] from rest."""

    tau, threshold = 2.0, 1.0

    def forward(self, x: Tensor) -> Tensor:
        return _Fire.apply(x)


class _HeldDropout(nn.Dropout):
    """One mask for all steps of [T, B, ...]."""

    def forward(self, input: Tensor) -> Tensor:
        return input * super().forward(torch.ones_like(input[0])) if self.training else input


class _Vote(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (CLASSES, VOTES)).mean(-1)


class GestureNet(nn.Sequential):
    """[T, B, 2, size, size] event counts → [T, B, 11] votes, whose mean over time is the score."""

    def __init__(self, spiking: bool, channels: int = 128, size: int = 128) -> None:
        unit, dropout = (LIF, _HeldDropout) if spiking else (nn.ReLU, nn.Dropout)
        layers: list[nn.Module] = []
        for block in range(BLOCKS):
            convolution = nn.Conv2d(channels if block else 2, channels, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(channels), unit(), nn.MaxPool2d(2)]
        layers += [nn.Flatten(), dropout(0.5), nn.Linear(channels * (size >> BLOCKS) ** 2, 512), unit()]
        super().__init__(*layers, dropout(0.5), nn.Linear(512, CLASSES * VOTES), unit(), _Vote())
        self.input_shape = (2, size, size)

    def forward(self, input: Tensor) -> Tensor:
        leading, x = input.shape[:2], input.flatten(0, 1)
        if self.training:
            x = x.contiguous(memory_format=torch.channels_last)  # about twice as fast on a CPU
        for layer in self:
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
