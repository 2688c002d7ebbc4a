"""The papers' formula, the real operations at the same prices, and the steps from one to the other."""

from collections.abc import Iterable

from spikewatt.counts import Layer
from spikewatt.profilers.tariff import Amount, operations, times

AC_J, MAC_J = 0.9e-12, 4.6e-12  # Horowitz 2014: an fp32 add, and an add with a multiply, at 45 nm
INT8_AC_J, INT8_MAC_J = 0.03e-12, 0.23e-12
STEPS = ("padding", "uneven activity", "silent analog inputs", "zero weights")


def price(layer: Layer) -> float:
    return AC_J if layer.reads == "spikes" else MAC_J


def levels(layer: Layer) -> list[Amount]:
    """A layer's joules by the accounting, and after each of STEPS. The last is the simulated figure."""
    if not layer.reads:
        return [[]] * (len(STEPS) + 1)
    spiking = layer.reads == "spikes"
    active = [((layer.name, "units"), 1 / layer.inputs) if spiking else ((layer.name, "runs"), 1.0)]
    reached: Amount = [((layer.name, "unit_ops_all" if spiking else "graded_ops_all"), 1)]
    unpadded = times(active, layer.connections)
    amounts = (
        times(active, layer.dense_macs),
        unpadded,
        reached if spiking else unpadded,
        reached,
        operations(layer),
    )
    return [times(amount, price(layer)) for amount in amounts]


def total_levels(layers: Iterable[Layer]) -> list[Amount]:
    each = [levels(layer) for layer in layers]
    return [[term for own in each for term in own[level]] for level in range(len(STEPS) + 1)]
