"""Finds what a module does with a batch: it takes any size, only one sample, or only one size."""

from dataclasses import dataclass

import numpy as np

from spikewatt.data.samples import Samples
from spikewatt.importers.torch.evidence import batch_axis
from spikewatt.importers.torch.evidence.batch_axis import BatchAxis
from spikewatt.importers.torch.evidence.layouts import SHORTEST_TELLING, Found, LayoutSearch
from spikewatt.importers.torch.evidence.network import Network
from spikewatt.importers.torch.evidence.readings import work
from spikewatt.importers.torch.tracing.trace import Refusal

_MOST_SIZES = 3


@dataclass(frozen=True)
class Batching:
    size: int = 1  # that it must be given
    any_size: bool = False
    note: str = ""


def _values_for_each_sample(found: Found) -> float:
    layers, neurons = work(found.longest.network)
    return (sum(size for _, size in layers) + neurons) / len(found.reading.frames)


def _layers(network: Network) -> set[str]:
    return {call.weights_name for call in network.weights if call.inputs}


def _pair(search: LayoutSearch, found: Found) -> BatchAxis | None:
    """A run on two samples, of a few steps if the model takes those. None if it fails."""
    reading = found.longest
    whole = reading.frames.shape[1]
    for steps in dict.fromkeys((min(SHORTEST_TELLING, whole), whole)):
        frames = np.repeat(reading.frames[:, :steps], 2, axis=0)
        network = search.network(frames, reading.layout)
        if network and _layers(network) >= _layers(reading.network):
            pair = BatchAxis(network, reading.layout, frames.shape)
            if steps == whole or not pair.layers_mix():
                return pair
        if network is None and isinstance(search.failures[-1].error, Refusal):
            raise search.failures[-1].error
    return None


def _with_its_own_batch(
    search: LayoutSearch, samples: Samples, found: Found, pair_runs: bool
) -> Found | None:
    """A state that is made for a fixed batch may take one sample, and then do the work of the whole batch."""
    sizes = batch_axis.broadcast_sizes(found.longest.network.trace)
    for size in [size for size in sizes if size == 2 or not pair_runs][:_MOST_SIZES]:
        batched = search.at_batch(samples, size)
        if batched is not None and _values_for_each_sample(batched) < _values_for_each_sample(found):
            return batched
    return None


def with_batching(search: LayoutSearch, samples: Samples, found: Found) -> tuple[Found, Batching]:
    """The reading to go on with, which a batch may show to be another than `found`, and its batch."""
    if (size := len(found.reading.frames)) > 1:
        return found, Batching(size, note=f"it fails on one sample, so it ran on batches of {size}")
    pair = _pair(search, found)
    keeps_apart = pair is not None and not pair.layers_mix()
    if batched := _with_its_own_batch(search, samples, found, keeps_apart):
        size = len(batched.reading.frames)
        return batched, Batching(size, note=f"its state is made for batches of {size}, so it ran on those")
    if keeps_apart:
        return found, Batching(any_size=True)
    for other in search.equivalents(found):
        if (others := _pair(search, other)) and not others.layers_mix():
            return other, Batching(any_size=True)
    cause = "takes only one sample at a time" if pair is None else "mixes the samples of a batch"
    return found, Batching(note=f"it {cause}, so it ran at batch 1")
