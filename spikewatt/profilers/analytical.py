"""Models that describe no product: prices on arithmetic alone, and Lemaire's, which adds memory."""

import math
from collections.abc import Sequence

import numpy as np

from spikewatt.counts import Layer
from spikewatt.hwconfigs.schema import Arithmetic, Lemaire
from spikewatt.profilers import accounting
from spikewatt.profilers.tariff import Amount, Tariff, operations, times

_WORD, _QUEUE = 4, 1000  # bytes in a value, and entries in a spike queue


def arithmetic(tariff: Tariff, profile: Arithmetic, layers: Sequence[Layer]) -> None:
    for layer in layers:
        if layer.reads:
            joules = tariff.use(profile.energy.ac if layer.reads == "spikes" else profile.energy.mac)
            tariff.charge("synapses", layer.name, operations(layer), joules)
            tariff.billed += times(operations(layer), accounting.price(layer))


def lemaire(tariff: Tariff, profile: Lemaire, layers: Sequence[Layer]) -> None:
    """Its formulae count every weight that a spike could reach, with no regard to borders or zeros."""
    energy = profile.energy
    add, mac = tariff.use(energy.add), tariff.use(energy.add) + tariff.use(energy.multiply)
    prices = [0.0, *map(tariff.use, (energy.access_8kib, energy.access_32kib, energy.access_1mib))]

    def access(values: int) -> float:
        return float(np.interp(values * _WORD, [0, 2**13, 2**15, 2**20], prices))

    biased = {layer.name: layer for layer in layers if layer.bias}
    for layer in layers:
        name, runs = layer.name, [((layer.name, "runs"), 1.0)]
        if not layer.reads:
            updates: Amount = times(runs, layer.outputs * layer.stateful)
            biases = [biased[x].shape[0] for x in layer.after if x in biased]
            tariff.charge("neurons", name, updates, mac * (layer.kind != "if") + add * len(biases))
            tariff.charge("memory", name, updates, 2 * access(layer.outputs) + sum(map(access, biases)))
            tariff.charge("neurons", name, [((name, "spikes"), 1)], add)
            tariff.charge("traffic", name, [((name, "spikes"), 1)], access(_QUEUE))
        elif layer.reads == "analog":
            reads = layer.dense_macs if layer.kernel else layer.inputs
            moved = layer.dense_macs * access(layer.weights) + reads * access(layer.inputs)
            tariff.charge("synapses", name, runs, layer.dense_macs * mac)
            tariff.charge("memory", name, runs, moved + layer.outputs * access(layer.outputs))
            tariff.billed += times(runs, layer.dense_macs * accounting.MAC_J)
        else:
            spikes: Amount = [((name, "units"), 1)]
            reached = adds = layer.dense_macs / layer.inputs
            if kernel := layer.kernel:
                channels = layer.shape[0] // kernel.groups
                reached = channels * math.prod(kernel.size)
                adds = channels * math.prod(
                    -(-k // s) for k, s in zip(kernel.size, kernel.stride, strict=True)
                )
            tariff.charge("synapses", name, spikes, (adds + reached) * add + 2 * mac * bool(kernel))
            tariff.charge(
                "memory", name, spikes, reached * (access(layer.weights) + 2 * access(layer.outputs))
            )
            tariff.charge("traffic", name, spikes, access(_QUEUE))
            tariff.billed += times(spikes, adds * accounting.AC_J)
