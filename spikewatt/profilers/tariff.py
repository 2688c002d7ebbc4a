"""What every chip model comes down to: a price for each count, and the time that a step takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from spikewatt.counts import Layer
from spikewatt.hwconfigs.schema import GRADES, Constant

Column = tuple[str, str]  # a layer and one of its fields
Amount = list[tuple[Column, float]]  # a weighted sum of counts
PARTS = ("synapses", "neurons", "traffic", "memory")


def times(amount: Amount, factor: float) -> Amount:
    return [(column, weight * factor) for column, weight in amount]


def operations(layer: Layer) -> Amount:
    """A layer's ACs or MACs."""
    return [((layer.name, "unit_ops" if layer.reads == "spikes" else "graded_ops"), 1)]


def vector(amount: Iterable[tuple[Column, float]], columns: Mapping[Column, int]) -> np.ndarray:
    weights = np.zeros(len(columns))
    for column, weight in amount:
        weights[columns[column]] += weight
    return weights


@dataclass
class Fit:
    fits: bool | None = None  # None where the profile describes no product
    reasons: list[str] = field(default_factory=list)  # the layer and the limit
    conditions: list[str] = field(default_factory=list)
    cores: int | None = None
    chips: int | None = None

    def refuse(self, layer: str, limit: str) -> None:
        self.fits = False
        self.reasons.append(f"layer {layer!r} {limit}" if layer else limit)

    def need_bits(self, layers: Iterable[Layer], bits: int | None) -> None:
        wider = [layer.row for layer in layers if layer.weights and bits and (layer.weight_bits or 32) > bits]
        if wider:
            others = f" and {len(wider) - 1} more" * (len(wider) > 1)
            self.conditions.append(f"once the weights of {wider[0]!r}{others} are quantised to {bits} bits")


@dataclass
class Tariff:
    """One estimate: the low (-1), the central (0) or the high (1)."""

    bound: int
    charges: list[tuple[str, str, Amount]] = field(default_factory=list)  # part, layer, joules
    billed: Amount = field(
        default_factory=list
    )  # the synaptic operations that the chip does, at the papers' prices
    loads: list[Amount] | None = None  # seconds; a step waits for the slowest
    barrier_s: float = 0.0
    tick_s: float = 0.0
    batch: int = 1  # samples that share those seconds
    static_w: float | None = None
    real_time: bool = False  # it runs for as long as the recording lasts
    weakest: int = 0

    def use(self, constant: Constant | None) -> float:
        if constant is None:
            return 0.0
        self.weakest = max(self.weakest, GRADES.index(constant.grade))
        return constant.at(self.bound)

    def charge(self, part: str, layer: str, amount: Amount, joules: float) -> None:
        self.charges.append((part, layer, times(amount, joules)))
