"""Other networks, through the Python call: widths, kernels, firing rates and lengths."""

import sys
from itertools import pairwise

import numpy as np
import torch
from spikingjelly.activation_based import layer, neuron
from torch import nn

import spikewatt
from benchmarks import cases, peers
from benchmarks.timing import HEADER, best, one_core, row


def dense(*widths):
    parts = [(layer.Linear(a, b), neuron.LIFNode()) for a, b in pairwise(widths)]
    return nn.Sequential(*sum(parts, ())), widths[:1]


def conv(size, kernel, *widths, groups=False):
    parts = []
    for a, b in pairwise(widths):
        parts += [
            layer.Conv2d(a, b, kernel, padding=kernel // 2, groups=a if groups else 1),
            neuron.LIFNode(),
        ]
    return nn.Sequential(*parts, layer.AvgPool2d(size), layer.Flatten()), (widths[0], size, size)


NETWORKS = {  # with the steps, and the samples that are timed
    "Dense 40-24-5": (lambda: dense(40, 24, 5), 4, 20_000),
    "Dense 784-300-10": (lambda: dense(784, 300, 10), 4, 6000),
    "Dense 3000-3000-100": (lambda: dense(3000, 3000, 100), 8, 256),
    "Dense 100-200-20": (lambda: dense(100, 200, 20), 2000, 128),
    "Conv 3-10-20, 7×7, 28 px": (lambda: conv(28, 7, 3, 10, 20), 25, 64),
    "Conv 72-200-72, 1×1, 14 px": (lambda: conv(14, 1, 72, 200, 72), 4, 256),
    "Depthwise 48, 3×3, 20 px": (lambda: conv(20, 3, 48, 48, 48, groups=True), 8, 256),
}
RATES = (0.005, 0.1, 0.5)


@torch.no_grad()
def firing(net, x, rate):
    """Shifts each bias until its neurons fire at about the input's rate."""
    driven, signal = peers.Driven(net, "m").net, torch.from_numpy(x[:4, :50]).float().transpose(0, 1)
    for at in range(0, len(driven), 2):
        pair = driven[at : at + 2]
        if isinstance(pair[1], neuron.LIFNode):
            pair[0].weight *= 3
            cases.bisect(
                pair[0].bias, lambda pair=pair, signal=signal: cases.fresh(pair, signal).mean(), rate
            )
            signal = cases.fresh(pair, signal)


def measure(build, steps, count, rate):
    torch.manual_seed(0)
    net, shape = build()
    x = (np.random.default_rng(0).random((count, steps, *shape), np.float32) < rate).astype(np.uint8)
    firing(net, x, rate)
    few, many = (best(lambda n=n: spikewatt.profile(net, x[:n], threads=1)) for n in (count // 16, count))
    batches, given = {min(count, n) for n in (8, 64, 1024) if n * x[0].size < 3e7}, torch.from_numpy(x)
    counters = [
        (peers.spikingjelly_operations, "m"),
        (peers.spikingjelly_operations, "s"),
        (peers.neurobench_operations, "s"),
    ]
    theirs = min(
        best(lambda own=own, n=n, mode=mode: own(net, given[:n], n, mode), 2) / n
        for own, mode in counters[: 1 if steps > 1000 else None]
        for n in batches
    )
    return (many - few) / (count - count // 16), theirs


def main():
    print(HEADER)
    with one_core():
        for name, (build, steps, count) in NETWORKS.items():
            for rate in RATES if not sys.argv[1:] or any(word in name for word in sys.argv[1:]) else ():
                row(f"{name}, T = {steps}, {rate:.1%}", *measure(build, steps, count, rate))


if __name__ == "__main__":
    main()
