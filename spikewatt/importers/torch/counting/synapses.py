"""A layer of weights as the torch executor sees it: which operand is its input, and what each input meets."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from spikewatt.importers.torch.evidence.plumbing import Spikes
from spikewatt.importers.torch.evidence.signals import Signals
from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Value

Fan = Callable[[Tensor], Tensor]  # from a mask of the weights: how many of them each input meets


@dataclass(frozen=True)
class Synapses:
    kind: str
    input: Value
    weight: Value
    dense_macs: int  # of the whole call
    fan: Fan  # it broadcasts to the input's shape
    geometry: Any  # calls with the same weights and geometry have the same fans


def _convolution(call: Call) -> Synapses:
    source, weight = call.operand(0, "input"), call.operand(1, "weight")
    function, settings = call.function, call.args[3:]
    options = {key: x for key, x in call.kwargs.items() if key not in ("input", "weight", "bias")}
    item = source.shape[1 - len(weight.shape) :]
    shape = (1,) * (len(source.shape) - len(item)) + item

    def fan(mask: Tensor) -> Tensor:
        """It is the gradient of the sum of all outputs."""
        with torch.enable_grad():
            x = torch.zeros(shape, requires_grad=True)
            total = function(x, mask.float(), None, *settings, **options).sum()
            return torch.autograd.grad(total, x)[0].round()

    positions = source.size if "transpose" in call.op else call.outputs[0].size
    dense_macs = positions * math.prod(weight.shape[1:])
    return Synapses("conv", source, weight, dense_macs, fan, (shape, repr((settings, options))))


def _claim_to_be_input(factor: Value, signals: Signals) -> int:
    """Of two activations, the input is the one that spikes (counting rule 7)."""
    if signals.is_active(factor):
        return 4 if isinstance(signals[factor], Spikes) else 3
    if factor.matrix or factor.parameter:
        return 0
    return 2 if factor.blank else 1


def _product(call: Call, signals: Signals) -> Synapses:
    product = arguments.product(call)
    first, second = (_claim_to_be_input(factor, signals) for factor in product.factors)
    side = 1 if second > first and call.op != ops.ONE_TO_ONE else 0
    source, weight = product.factors[side], product.factors[1 - side]
    input_axes, weight_axes = product.axes[side], product.axes[1 - side]
    sizes = product.sizes()
    spanned = [axis for axis, size in zip(input_axes, source.shape, strict=True) if size == sizes[axis]]
    summed = [place for place, axis in enumerate(weight_axes) if axis not in spanned]
    kept = [axis for axis in weight_axes if axis in spanned]

    def fan(mask: Tensor) -> Tensor:
        met = mask.sum(summed, dtype=torch.int32) if summed else mask
        shape = [met.shape[kept.index(axis)] if axis in kept else 1 for axis in input_axes]
        return met.permute([kept.index(axis) for axis in input_axes if axis in kept]).reshape(shape)

    kind = "matmul" if weight.varies else "one-to-one" if call.op in ("mul", ops.ONE_TO_ONE) else "linear"
    return Synapses(kind, source, weight, math.prod(sizes.values()), fan, (input_axes, weight_axes, *kept))


def synapses_of(call: Call, signals: Signals) -> Synapses:
    return _convolution(call) if call.op in ops.CONVOLUTIONS else _product(call, signals)


@dataclass(frozen=True)
class Fans:
    nonzero: Tensor  # the weights other than 0 that each input meets
    all: Tensor
    nonzero_weights: int


class FanCache:
    """Keeps the fans of each layer for as long as its weights stay the same."""

    def __init__(self) -> None:
        self._kept: dict[Any, tuple[Tensor, int, Fans]] = {}

    def fans(self, name: str, fan: Fan, geometry: Any, weight: Tensor, fixed: bool) -> Fans:
        key = name, geometry, weight.shape
        if fixed and key in self._kept:
            old, version, fans = self._kept[key]
            if version == old._version and (old is weight or torch.equal(old, weight)):
                return fans
        mask = weight != 0
        everywhere = torch.ones((), dtype=torch.bool).expand(weight.shape)
        fans = Fans(fan(mask).int(), fan(everywhere).int(), int(mask.count_nonzero()))
        if fixed:
            self._kept[key] = weight, weight._version, fans
        return fans
