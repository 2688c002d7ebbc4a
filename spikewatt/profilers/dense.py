"""GPUs, NPUs and microcontrollers: every operation is done, whether or not anything spikes."""

from collections.abc import Sequence

from spikewatt.counts import Layer
from spikewatt.hwconfigs.schema import Dense
from spikewatt.hwconfigs.units import show
from spikewatt.profilers import accounting
from spikewatt.profilers.tariff import Amount, Fit, Tariff, times


def fit(profile: Dense, layers: Sequence[Layer], batch: int) -> Fit:
    limits, found = profile.limits, Fit(True, chips=1)
    size = limits.bits / 8
    weights = size * sum(layer.weights for layer in layers)
    state = sum(layer.outputs for layer in layers if layer.stateful)
    widest = max(layers, key=lambda layer: layer.inputs + layer.outputs)
    working = size * batch * (state + widest.inputs + widest.outputs) + (
        0 if limits.weight_memory else weights
    )
    if limits.weight_memory and weights > limits.weight_memory:
        heaviest = max(layers, key=lambda layer: layer.weights).row
        found.refuse(
            heaviest, f"brings the weights to {show(weights, 'B')}, past {show(limits.weight_memory, 'B')}"
        )
    if working > limits.memory:
        found.refuse(
            widest.row, f"brings working memory to {show(working, 'B')}, past {show(limits.memory, 'B')}"
        )
    found.need_bits(layers, limits.bits if limits.bits < 16 else None)
    return found


def price(tariff: Tariff, profile: Dense, layers: Sequence[Layer], batch: int) -> None:
    """A roofline for each layer and step: the longer of its arithmetic and its memory traffic."""
    rate, bandwidth = tariff.use(profile.speed.macs), tariff.use(profile.speed.memory) or float("inf")
    idle, size = tariff.use(profile.power.idle), profile.limits.bits / 8
    watts, load = max(tariff.use(profile.power.busy) - idle, 0) / batch, Amount()
    for layer in layers:
        runs: Amount = [((layer.name, "runs"), 1)]
        if layer.reads:
            work, values = layer.dense_macs, layer.inputs + layer.outputs
        else:  # one MAC; its input and state in, its spikes and state out
            work, values = layer.outputs, (2 + 2 * layer.stateful) * layer.outputs
        computing, moving = batch * work / rate, (layer.weights + batch * values) * size / bandwidth
        tariff.charge("synapses" if layer.reads else "neurons", layer.name, runs, computing * watts)
        tariff.charge("memory", layer.name, runs, max(moving - computing, 0) * watts)
        tariff.billed += times(runs, layer.dense_macs * accounting.price(layer))
        load += times(runs, max(computing, moving))
    tariff.loads, tariff.batch, tariff.static_w = [load], batch, idle
