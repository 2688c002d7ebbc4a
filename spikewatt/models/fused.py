"""Batch norm, LIF or ReLU, and a 2 × 2 max-pool as one training operation on the CPU.

Apart, they write a dozen tensors of the convolution's size. Here the backward pass computes the membranes
again, two rows at a time, and only the gradient is written. Arrays are [step, sample, row, column, channel].
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikewatt.engine.kernels.compiling import compiled, inlined
from spikewatt.engine.kernels.lanes import LANES, fma, larger, load, splat, store, where
from spikewatt.engine.kernels.structs import pointer_to


@inlined
def _add_sums(sums: Any, first: Any, second: Any, size: int, spare: Any) -> None:
    """Add each channel's Σ first and Σ first × second, over a row or two, to float64 totals."""
    channels = sums.shape[1]
    for channel in range(0, channels, LANES):
        plain = mixed = splat(0)
        for at in range(channel, size, channels):
            plain, mixed = plain + load(first, at), fma(load(first, at), load(second, at), mixed)
        store(pointer_to(spare), channel, plain)
        store(pointer_to(spare), channels + channel, mixed)
    for channel in range(channels):
        sums[0, channel] += spare[0, channel]
        sums[1, channel] += spare[1, channel]


@compiled
def _moments(sample: int, x: np.ndarray) -> np.ndarray:
    sums, spare = np.zeros((2, x.shape[4])), np.empty((2, x.shape[4]), np.float32)
    for t in range(len(x)):
        for y in range(x.shape[2]):
            row = pointer_to(x[t, sample, y])
            _add_sums(sums, row, row, x.shape[3] * x.shape[4], spare)
    return sums


@inlined
def _charge(x: Any, norm: Any, tau: float, before: Any, now: Any, size: int, channels: int) -> None:
    """One step's membranes before their reset; with a tau of 0, the ReLU's input."""
    one, rate = splat(1), splat(1 / tau)
    for pixel in range(0, size, channels):
        for channel in range(0, channels, LANES):
            charge = fma(load(x, pixel + channel), load(norm, channel), load(norm, channels + channel))
            if tau:
                v = load(before, pixel + channel)
                v = where(one > v, v, splat(0))
                charge = fma(charge - v, rate, v)
            store(now, pixel + channel, charge)


@inlined
def _emitted(charge: Any, tau: float) -> Any:
    return where(splat(1) > charge, splat(0), splat(1)) if tau else larger(charge, splat(0))


@compiled
def _forward(sample: int, x: np.ndarray, norm: np.ndarray, tau: float, out: np.ndarray) -> None:
    channels, row = x.shape[4], x.shape[3] * x.shape[4]
    charges = np.empty(2 * row, np.float32)
    for y in range(out.shape[2]):
        charges[:] = 0
        for t in range(len(x)):
            h, pooled = pointer_to(charges), pointer_to(out[t, sample, y])
            _charge(pointer_to(x[t, sample, 2 * y]), pointer_to(norm), tau, h, h, 2 * row, channels)
            for pixel in range(0, out.shape[3] * channels, channels):
                for channel in range(0, channels, LANES):
                    at = 2 * pixel + channel
                    top = larger(load(h, at), load(h, at + channels))
                    bottom = larger(load(h, at + row), load(h, at + row + channels))
                    store(pooled, pixel + channel, _emitted(larger(top, bottom), tau))


@compiled
def _backward(
    sample: int, x: np.ndarray, norm: np.ndarray, tau: float, given: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """The gradient at the norm's output, and the sums that the norm's own gradient needs."""
    steps, channels, row = len(x), x.shape[4], x.shape[3] * x.shape[4]
    charges, later = np.zeros((steps + 1, 2 * row), np.float32), np.empty(2 * row, np.float32)
    sums, spare = np.zeros((2, channels)), np.empty((2, channels), np.float32)
    zero, one, rate = splat(0), splat(1), splat(1 / tau)
    for y in range(given.shape[2]):
        for t in range(steps):
            before, now = pointer_to(charges[t]), pointer_to(charges[t + 1])
            _charge(pointer_to(x[t, sample, 2 * y]), pointer_to(norm), tau, before, now, 2 * row, channels)
        later[:] = 0
        for t in range(steps - 1, -1, -1):
            h, own, carried = pointer_to(charges[t + 1]), pointer_to(out[t, sample, 2 * y]), pointer_to(later)
            for pixel in range(0, given.shape[3] * channels, channels):
                for channel in range(0, channels, LANES):
                    first = 2 * pixel + channel
                    places = first, first + channels, first + row, first + row + channels
                    most, waiting = load(h, first), load(pointer_to(given[t, sample, y]), pixel + channel)
                    for at in places:
                        most = larger(most, load(h, at))
                    most = _emitted(most, tau)
                    for at in places:  # as in torch, the first of the largest takes the gradient
                        charge = load(h, at)
                        lower = most > _emitted(charge, tau)
                        share, waiting = where(lower, zero, waiting), where(lower, waiting, zero)
                        if tau:
                            slope = fma((charge - one) * (charge - one), splat(math.pi**2), one)
                            whole = where(one > charge, load(carried, at), zero) + share / slope
                            store(carried, at, whole - store(own, at, whole * rate))
                        else:
                            store(own, at, where(charge > zero, share, zero))
            _add_sums(sums, own, pointer_to(x[t, sample, 2 * y]), 2 * row, spare)
    return sums


@compiled
def _through_norm(sample: int, x: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """out = out × terms[0] + x × terms[1] + terms[2]"""
    channels, own = x.shape[4], pointer_to(terms)
    for t in range(len(x)):
        source, target = pointer_to(x[t, sample]), pointer_to(out[t, sample])
        for pixel in range(0, x[t, sample].size, channels):
            for c in range(0, channels, LANES):
                rest = fma(load(source, pixel + c), load(own, channels + c), load(own, 2 * channels + c))
                store(target, pixel + c, fma(load(target, pixel + c), load(own, c), rest))


def _each(kernel: Any, x: np.ndarray, *arguments: Any) -> list[Any]:
    """Threads take whole samples, so no sum depends on their number."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(lambda sample: kernel(sample, x, *arguments), range(x.shape[1])))


def _array(x: Tensor, steps: int) -> np.ndarray:
    return x.detach().permute(0, 2, 3, 1).contiguous().unflatten(0, (steps, -1)).numpy()


def _tensor(x: np.ndarray) -> Tensor:
    return torch.from_numpy(x).flatten(0, 1).permute(0, 3, 1, 2)


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, given: Tensor, weight: Tensor, bias: Tensor, norm: Any, tau: float, steps: int
    ) -> Tensor:
        x = _array(given, steps)
        count = x.size // x.shape[4]
        mean, square = sum(_each(_moments, x)) / count
        variance = np.maximum(square - mean**2, 0)
        norm.running_mean.lerp_(torch.from_numpy(mean).float(), norm.momentum)
        norm.running_var.lerp_(torch.from_numpy(variance * count / (count - 1)).float(), norm.momentum)
        norm.num_batches_tracked += 1
        spread = np.sqrt(variance + norm.eps)
        scale = weight.detach().numpy() / spread
        affine = np.array([scale, bias.detach().numpy() - mean * scale], np.float32)
        out = np.empty((*x.shape[:2], x.shape[2] // 2, x.shape[3] // 2, x.shape[4]), np.float32)
        _each(_forward, x, affine, tau, out)
        context.save_for_backward(given)
        context.kept = affine, tau, steps, mean, spread
        return _tensor(out)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        affine, tau, steps, mean, spread = context.kept
        x = _array(context.saved_tensors[0], steps)
        out = np.empty_like(x)
        out[:, :, x.shape[2] // 2 * 2 :] = out[:, :, :, x.shape[3] // 2 * 2 :] = 0  # outside every window
        of_bias, mixed = np.sum(_each(_backward, x, affine, tau, _array(gradients[0], steps), out), axis=0)
        of_weight, share = (mixed - mean * of_bias) / spread, affine[0] * x.shape[4] / x.size
        slope = -share * of_weight / spread
        _each(
            _through_norm, x, np.array([affine[0], slope, -share * of_bias - slope * mean], np.float32), out
        )
        return (
            _tensor(out),
            *(torch.from_numpy(own).float() for own in (of_weight, of_bias)),
            None,
            None,
            None,
        )


def takes(weight: Any) -> bool:
    """Whether a norm with this weight can be fused."""
    return weight.is_cpu and weight.dtype == torch.float32 and len(weight) % LANES == 0


def block(x: Tensor, norm: nn.Module, tau: float, steps: int) -> Tensor:
    """`x` is [steps × samples, channels, rows, columns]. A `tau` of 0 stands for a ReLU."""
    return _Block.apply(x, norm.weight, norm.bias, norm, float(tau), steps)
