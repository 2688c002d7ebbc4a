"""Finds what a module does with a batch: any size, only one sample, or only one size."""

from dataclasses import dataclass

import numpy as np

from spikewatt.importers.torch.evidence import batch_axis
from spikewatt.importers.torch.evidence.batch_axis import BatchAxis
from spikewatt.importers.torch.evidence.network import Network
from spikewatt.importers.torch.evidence.readings import Reading, work
from spikewatt.importers.torch.evidence.trials import Trials
from spikewatt.importers.torch.tracing.trace import Refusal

_SHORT = 3  # steps, which are enough to show whether samples mix
_MOST_SIZES = 3


@dataclass(frozen=True)
class Batching:
    size: int = 1  # that it must be given
    any_size: bool = False
    note: str = ""


def _fixed(size: int) -> Batching:
    return Batching(size, note=f"it fails on one sample, so it ran on batches of {size}")


def _values_made(network: Network) -> int:
    layers, neurons = work(network)
    return sum(size for _, size in layers) + neurons


def _copies(trials: Trials, reading: Reading, size: int, steps: int | None = None) -> BatchAxis | None:
    frames = np.repeat(reading.frames[:1, :steps], size, axis=0)
    network = trials.network(frames, reading.layout)
    if network is None and isinstance(trials.failures[-1].error, Refusal):
        raise trials.failures[-1].error
    return network and BatchAxis(network, reading.layout, frames.shape)


def batching_of(trials: Trials, reading: Reading) -> Batching:
    if len(reading.frames) > 1:
        return _fixed(len(reading.frames))
    stretched_to = batch_axis.broadcast_sizes(reading.network.trace)[:_MOST_SIZES]
    pair = None
    if 2 not in stretched_to and reading.frames.shape[1] > _SHORT:
        pair = _copies(trials, reading, 2, _SHORT)
    pair = pair or _copies(trials, reading, 2)
    for size in stretched_to if pair is None else [2] if 2 in stretched_to else []:
        batch = pair or _copies(trials, reading, size)
        if batch is not None and _values_made(batch.network) < size * _values_made(reading.network):
            return Batching(size, note=f"its state is made for batches of {size}, so it ran on those")
    if pair is None:
        return Batching(note="it takes only one sample at a time, so it ran at batch 1")
    if pair.layers_mix():
        return Batching(note="it mixes the samples of a batch, so it ran at batch 1")
    return Batching(any_size=True)
