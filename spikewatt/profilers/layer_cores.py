"""Chips such as Speck, on which each core holds one convolution, its neurons and a sum pool."""

import math
from collections.abc import Sequence

from spikewatt.counts import Kernel, Layer
from spikewatt.hwconfigs.schema import LayerCoreLimits
from spikewatt.profilers.populations import Population, check_kinds, populations, readers_of
from spikewatt.profilers.tariff import Fit


def _up(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _entries(
    fit: Fit, limits: LayerCoreLimits, group: Population, senders: Sequence[Layer], readers: Sequence[Layer]
) -> tuple[int, int]:
    """The kernel and neuron memory that a population takes. `senders` feed its weights."""
    feed, name = group.feeds[0], group.feeds[0].row
    kernel, (channels, *extent) = feed.kernel, feed.shape
    if kernel is None:  # a linear layer is a kernel over the whole of its input
        source = next((x.shape[0] for x in senders if feed.inputs % x.shape[0] == 0), None)
        depth = source or min(feed.inputs, limits.channels)
        side = math.isqrt(-(-feed.inputs // depth) - 1) + 1
        kernel = Kernel(depth, (side, side), (side, side), (1,), (0,), (1,))
    pools = [stage for x in readers for stage in x.through if len(stage.window) == len(extent)]
    sizes = {
        "an input side": (max(kernel.extent), limits.input_extent),
        "an output side": (max(extent, default=1), limits.output_extent),
        "a channel count": (max(channels, kernel.channels), limits.channels),
        "a kernel side": (max(kernel.size), limits.kernel),
        "a padding": (max(kernel.padding), limits.padding),
        "a dilation": (max(kernel.dilation), 1),
        "a number of readers": (len(readers), limits.destinations),
    }
    for what, (size, limit) in sizes.items():
        if size > limit:
            fit.refuse(name, f"has {what} of {size:,}, past {limit:,}")
    if not set(kernel.stride) <= set(limits.strides):
        fit.refuse(name, f"has a stride of {max(kernel.stride)}, and the chip has {limits.strides}")
    if any(stage.window != stage.stride or not set(stage.window) <= set(limits.pooling) for stage in pools):
        fit.refuse(name, f"is pooled otherwise than in whole windows of {limits.pooling}")
    return kernel.channels * _up(math.prod(kernel.size)) * _up(channels), channels * math.prod(
        map(_up, extent)
    )


def fit(limits: LayerCoreLimits, layers: Sequence[Layer], fractional: set[str]) -> Fit:
    found, groups = Fit(True), populations(layers)
    check_kinds(found, limits, layers, False, fractional)
    for group in groups:
        if not group.pool and (len(group.feeds) != 1 or group.layer.reads):
            found.refuse(group.layer.row, "is not one layer of weights into one of neurons, as each core is")
    if not found.fits:
        return found
    places, readers, needs = {x.name: at for at, x in enumerate(layers)}, readers_of(layers), []
    for group in groups:
        senders = [layers[at] for at in sorted(places[x] for x in group.feeds[0].after if x in places)]
        needs.append(_entries(found, limits, group, senders, readers[group.layer.name]))
    cores = [kind for kind in limits.cores for _ in range(min(kind.count, len(groups)))]
    holder: dict[int, int] = {}

    def seat(layer: int, tried: set[int]) -> bool:
        """Find it a core, moving others if need be."""
        for core, kind in enumerate(cores):
            if (
                core not in tried
                and needs[layer][0] <= kind.kernel_entries
                and needs[layer][1] <= kind.neuron_entries
            ):
                tried.add(core)
                if core not in holder or seat(holder[core], tried):
                    holder[core] = layer
                    return True
        return False

    for layer, (kernels, neurons) in enumerate(needs):
        if not seat(layer, set()):
            limit = f"finds no free core for {kernels:,} kernel and {neurons:,} neuron entries"
            found.refuse(groups[layer].feeds[0].row, limit)
    found.cores, found.chips = len(groups), 1
    return found
