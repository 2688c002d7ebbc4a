"""Cuts each population into cores, within a chip's limits.

A core takes a block of channels, rows and columns. Its axons are the inputs that the block reads, and a
spike is sent once to each core that reads it.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from spikewatt.counts import DATA, Layer
from spikewatt.hwconfigs.schema import CoreLimits
from spikewatt.hwconfigs.units import show
from spikewatt.profilers.populations import Population
from spikewatt.profilers.tariff import Fit


@dataclass(frozen=True)
class Cut:
    cores: int
    share: float  # of the population, on its fullest core
    copies: tuple[float, ...]  # for each feed, the cores that one of its inputs is sent to


def _grid(population: Population) -> tuple[int, int, int]:
    shape = population.shape
    if math.prod(shape) != population.size or not any(feed.kernel for feed in population.feeds):
        return population.size, 1, 1
    return shape[0], math.prod(shape[1:-1]), shape[-1] if len(shape) > 1 else 1


def _sizes(length: int) -> np.ndarray:
    """The block sizes that give each possible number of blocks most evenly."""
    few = np.arange(1, math.isqrt(length) + 2)
    return np.unique(-(-length // np.concatenate([few, -(-length // few)])))


def _reads(feed: Layer, grid: tuple[int, int, int], block: Sequence[np.ndarray]) -> np.ndarray:
    """How many of a feed's inputs a block reads."""
    neurons, kernel = block[0] * block[1] * block[2], feed.kernel
    most = np.minimum(feed.inputs, neurons * feed.dense_macs / math.prod(grid))
    if kernel is None or len(kernel.size) > 2 or len(feed.shape) != len(kernel.size) + 1:
        return most
    count = np.minimum(np.ceil(block[0] * kernel.groups / grid[0]), kernel.groups) * (
        kernel.channels // kernel.groups
    )
    for axis in range(-len(kernel.size), 0):
        outputs = np.ceil(block[axis] * feed.shape[axis] / grid[axis])  # more, where a sum pool follows
        span = (outputs - 1) * kernel.stride[axis] + (kernel.size[axis] - 1) * kernel.dilation[axis] + 1
        count = count * np.minimum(np.minimum(span, outputs * kernel.size[axis]), kernel.extent[axis])
    return np.minimum(count, most)


def cuts(population: Population, limits: CoreLimits, fit: Fit) -> list[Cut]:
    """The ways to cut it, from the fewest cores up, each lighter on a core than the one before."""
    grid, feeds = _grid(population), population.feeds
    block = [sizes.ravel() for sizes in np.meshgrid(*map(_sizes, grid), indexing="ij")]
    neurons, cores = (
        np.prod(block, axis=0),
        np.prod([-(-n // b) for n, b in zip(grid, block, strict=True)], axis=0),
    )
    reads = [_reads(feed, grid, block) for feed in feeds]
    window = neurons * (math.prod(population.pool.window) if population.pool else 0)
    synapses = window * (not limits.shares_kernels)
    for feed in population.stored_feeds:
        stored = feed.nonzero_weights if limits.skips_zero_weights else feed.weights
        if feed.kernel and limits.shares_kernels:
            synapses = synapses + stored * block[0] / grid[0]
        else:
            synapses = synapses + feed.dense_macs * stored / max(feed.weights, 1) * neurons / population.size
    memory = synapses * (limits.bits_per_synapse or limits.weight_bits or 8) / 8
    axons = sum((_reads(feed, grid, block) for feed in population.stored_feeds), window)
    room = (neurons <= limits.neurons_per_core) & (axons <= (limits.axons_per_core or math.inf))
    room &= memory <= (limits.synapse_memory or math.inf)
    if not room.any():  # the first block is a single neuron
        if axons[0] > (limits.axons_per_core or math.inf):
            fit.refuse(
                population.layer.row,
                f"has a fan-in of {axons[0]:,.0f}, past {limits.axons_per_core:,} a core",
            )
        else:
            sizes = show(memory[0], "B"), show(limits.synapse_memory, "B")
            fit.refuse(
                population.layer.row, f"needs {sizes[0]} of synapses for one neuron, past {sizes[1]} a core"
            )
        return []
    order = np.lexsort((axons, neurons, cores))
    order = order[room[order]]
    lightest = np.minimum.accumulate(neurons[order])
    return [
        Cut(
            int(cores[at]),
            neurons[at] / population.size,
            tuple(
                max(1.0, own[at] * cores[at] / feed.inputs) for own, feed in zip(reads, feeds, strict=True)
            ),
        )
        for at in order[np.diff(lightest, prepend=math.inf) < 0]
    ]


def _check_totals(
    fit: Fit, limits: CoreLimits, groups: Sequence[Population], layers: Sequence[Layer]
) -> None:
    first = next((layer for layer in layers if DATA in layer.after), layers[0])
    read = {
        name for group in groups for feed in group.feeds for name in feed.after if name != group.layer.name
    }
    last = max(reversed(groups), key=lambda group: not group.pool and group.layer.name not in read)
    hidden = [group for group in groups if group is not last] or [last]
    widest = max(layers, key=lambda layer: layer.nonzero_weights / max(layer.inputs, 1))
    neurons, biggest = sum(group.size for group in groups), max(hidden, key=lambda group: group.size).layer
    totals: list[tuple[Layer, str, float, float | None]] = [
        (first, "the inputs", first.inputs or first.outputs, limits.inputs),
        (last.layer, "the outputs", last.size, limits.outputs),
        (biggest, "the hidden neurons", neurons - last.size, limits.hidden),
        (widest, "the fan-out", widest.nonzero_weights / max(widest.inputs, 1), limits.fan_out),
    ]
    if limits.cores == 1:
        sources = {(feed.after, feed.inputs) for group in groups for feed in group.feeds}
        bits = sum(layer.connections for layer in layers) * (
            limits.bits_per_synapse or limits.weight_bits or 8
        )
        totals += [
            (biggest, "the neurons", neurons, limits.neurons_per_core),
            (first, "the axons", sum(inputs for _, inputs in sources), limits.axons_per_core),
            (widest, "the bytes of synapses", bits / 8, limits.synapse_memory),
        ]
    for layer, what, count, limit in totals:
        if limit and count > limit:
            fit.refuse(layer.row, f"brings {what} to {count:,.0f}, past {limit:,}")


def place(
    fit: Fit,
    limits: CoreLimits,
    groups: Sequence[Population],
    layers: Sequence[Layer],
    wanted: int | None,
    load: Callable[[Population], float],
) -> list[Cut]:
    """The fewest cores; or up to `wanted`, each going to the population with the most `load` on a core."""
    _check_totals(fit, limits, groups, layers)
    if limits.cores == 1:  # all share it
        fit.cores = fit.chips = 1
        return [Cut(1, 1.0, (1.0,) * len(group.feeds)) for group in groups]
    ways = [cuts(group, limits, fit) for group in groups]
    if not all(ways):
        return []
    chosen, loads = [0] * len(groups), [load(group) if wanted else 0 for group in groups]
    cores = sum(way[0].cores for way in ways)
    if wanted and wanted < cores:
        fit.conditions.append(f"on no fewer than {cores:,} cores")
    most = min(wanted or 0, math.inf if limits.tiles else limits.cores)
    busiest_first = sorted((-own * ways[at][0].share, at) for at, own in enumerate(loads) if own)  # a heap
    while busiest_first:
        busiest = busiest_first[0][1]
        now, *finer = ways[busiest][chosen[busiest] : chosen[busiest] + 2]
        if not finer or cores + finer[0].cores - now.cores > most:
            break
        cores, chosen[busiest] = cores + finer[0].cores - now.cores, chosen[busiest] + 1
        heapq.heapreplace(busiest_first, (-loads[busiest] * finer[0].share, busiest))
    fit.cores, fit.chips = cores, -(-cores // limits.cores)
    if fit.chips > 1 and not limits.tiles:
        largest = max(zip(groups, ways, strict=True), key=lambda pair: pair[1][0].cores)[0]
        fit.refuse(largest.layer.row, f"brings the cores to {cores:,}, past {limits.cores:,}")
    return [way[at] for way, at in zip(ways, chosen, strict=True)]
