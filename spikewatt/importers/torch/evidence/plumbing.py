"""Counting rule 3: how spikes pass through scales, sums and pools. graph/signals.py does it for a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Value


@dataclass(frozen=True)
class Spikes:
    """Spikes, perhaps after linear plumbing. With a `unit`, a value's size tells how many there are."""

    unit: float | None = 1.0
    signed: bool = False  # spikes of both signs, which would cancel in a sum
    binary: bool = False  # there is never more than one in a place
    whole: bool = False  # with no unit, the values are still whole numbers, as those of 1 − spikes are


@dataclass(frozen=True)
class Numbers:
    source: str  # what made it a number
    decaying: bool = False  # it is a trace of spikes


Signal = Spikes | Numbers
Recount = Callable[..., Tensor]  # the spikes at each place of an output, from those of its operands


@dataclass(frozen=True)
class Passed:
    """What an operation makes of spikes. Where the signal has no unit, `recount` finds their number."""

    signal: Spikes
    operands: Sequence[Value]
    recount: Recount | None = None


@dataclass(frozen=True)
class Affine:
    operand: Value
    scale: Any  # a number, or a tensor of constants
    shift: Any = 0.0


def has_any(constant: Any) -> bool:
    return bool(constant.any() if isinstance(constant, Tensor) else constant)


def _number(argument: Any) -> Any:
    if isinstance(argument, Value):
        assert argument.constant is not None
        return argument.constant.double()
    return argument


def _choice(call: Call) -> tuple[Any, Any, Any]:
    """The mask of a `where` or a masked write, and what it gives where that is true and false."""
    if call.op == "where":
        if call.function is Tensor.where:
            return call.operand(1, "condition"), call.operand(0, "input"), call.operand(2, "other")
        return call.operand(0, "condition"), call.operand(1, "input"), call.operand(2, "other")
    return call.operand(1, "mask"), call.operand(2, "value"), call.operand(0, "input")


def affine(call: Call, operand: Value) -> Affine | None:
    """A call as a scale and a shift of `operand`, if it is one. Its other operands must be constants."""
    op, first, second = call.op, call.operand(0, "input"), call.operand(1, "other")
    other = second if first is operand else first
    if other is operand:
        return None
    if op in ("add", "sub", "rsub"):
        own, others = arguments.sum_factors(call)[:: 1 if first is operand else -1]
        return Affine(operand, own, _number(other) * others)
    if op in ("mul", "and"):
        return Affine(operand, _number(other))
    if op == "div" and first is operand:
        return Affine(operand, 1 / torch.as_tensor(_number(other), dtype=torch.float64))
    if op in ("neg", "invert"):
        return Affine(operand, -1.0, 1.0 if op == "invert" else 0.0)
    if op == "batch_norm" and first is operand and (normalised := arguments.normalisation(call)):
        return Affine(operand, *normalised)
    if op in ("where", "masked_fill", ops.MASKED_WRITE) and len(call.args) + len(call.kwargs) == 3:
        mask, if_true, if_false = _choice(call)
        if mask is operand:
            return Affine(operand, _number(if_true) - _number(if_false), _number(if_false))
    return None


def _uniform(constant: Any) -> float | None:
    numbers = torch.as_tensor(constant, dtype=torch.float64)
    return numbers.max().item() if numbers.min() == numbers.max() else None


def scaled(signal: Spikes, change: Affine, shape: tuple[int, ...]) -> Passed:
    """A scale of 0 with no shift silences a place. No other scale or shift changes how many spikes arrive."""
    scale = _uniform(change.scale)
    if signal.unit and scale and not has_any(change.shift):
        return Passed(replace(signal, unit=signal.unit * scale), [change.operand])
    was_whole = signal.whole or signal.unit == 1
    whole = was_whole and all(not has_any(number % 1) for number in (change.scale, change.shift))
    passes = (torch.as_tensor(change.scale) != 0) | (torch.as_tensor(change.shift) != 0)
    return Passed(Spikes(None, whole=whole), [change.operand], lambda spikes: (spikes * passes).expand(shape))


def joined(signals: Sequence[Signal]) -> Signal:
    """The signal of values that lie side by side in one tensor."""
    numbers = [signal for signal in signals if isinstance(signal, Numbers)]
    if numbers:
        return numbers[-1]
    spikes = [signal for signal in signals if isinstance(signal, Spikes)]
    units = {signal.unit for signal in spikes}
    return Spikes(
        units.pop() if len(units) == 1 else None,
        signed=any(signal.signed for signal in spikes),
        binary=all(signal.binary for signal in spikes),
        whole=all(signal.whole or signal.unit == 1 for signal in spikes),
    )


def _summed(signal: Spikes, divisor: float | None = 1.0) -> Spikes:
    whole = divisor == 1 and (signal.whole or signal.unit == 1)
    if signal.unit is None or signal.signed or divisor is None:
        return Spikes(None, whole=whole)
    return Spikes(signal.unit / divisor)


def _added(call: Call, signals: Sequence[Spikes]) -> Passed:
    terms = [
        replace(signal, unit=signal.unit and signal.unit * factor)
        for signal, factor in zip(signals, arguments.sum_factors(call), strict=True)
    ]
    both = joined(terms)
    assert isinstance(both, Spikes)
    if call.outputs[0].dtype == torch.bool:  # torch adds truth values as an OR
        return Passed(Spikes(binary=True), call.operands)
    return Passed(_summed(both), call.operands, torch.add)


def _pool_divisors(call: Call) -> np.ndarray:
    """What each output of an average pool is divided by."""
    axes = int(call.op[-2])
    lengths = call.operands[0].shape[-axes:]
    if node := arguments.pool(call):
        return np.asarray(node.divisors((1, *lengths)) * (arguments.divisor_override(call) or 1))
    divisors = np.ones(())
    for length, count in zip(lengths, call.outputs[0].shape[-axes:], strict=True):
        edges = np.arange(count + 1) * length
        divisors = np.multiply.outer(divisors, -(-edges[1:] // count) - edges[:-1] // count)
    return divisors


def _pooled(call: Call, signal: Spikes) -> Passed | None:
    """A pool, or a reduction over axes."""
    if "max" in call.op:
        return Passed(signal, call.operands) if (signal.unit or 0) > 0 else None
    if call.op.startswith("lp") and not arguments.pool(call):
        return None
    if call.op in ops.POOLS:
        divisors = torch.as_tensor(_pool_divisors(call), dtype=torch.float32)
    else:
        averaged = call.operands[0].size // max(call.outputs[0].size, 1) if call.op == "mean" else 1
        divisors = torch.tensor(float(averaged))

    def recount(spikes: Tensor) -> Tensor:
        return (call.replayed(lambda _: spikes)[0] * divisors).round()

    return Passed(_summed(signal, _uniform(divisors)), call.operands, recount)


def _combined(call: Call, signals: Sequence[Spikes]) -> Passed | None:
    """A product or a logical function of spikes is spikes again, and their number is read from it."""
    units = [signal.unit or (1.0 if signal.whole else 0.0) for signal in signals]
    signed = any(signal.signed or signal.unit is None for signal in signals)
    binary = all(signal.binary for signal in signals)
    if not all(units):
        return None
    if call.op in ops.LOGIC:
        return Passed(Spikes(binary=True), call.operands)
    if call.op == "mul":
        return Passed(Spikes(units[0] * units[1], signed, binary), call.operands)
    if call.op in ("maximum", "minimum", "max", "min") and units[0] == units[1]:
        return Passed(Spikes(units[0], signed, binary), call.operands)
    return None


def _keeps_whole(call: Call, signal: Spikes) -> bool:
    """A clamp to whole numbers, as in an OR of summed spikes, and a rounding of what is whole already."""
    if signal.unit != 1 and not signal.whole:
        return False
    if call.op in ops.ROUNDINGS or call.op == "abs":
        return len(call.args) == 1
    bounds = [call.arg(1, "min"), call.arg(2, "max")]
    is_whole = all(bound is None or (isinstance(bound, int | float) and bound % 1 == 0) for bound in bounds)
    return call.op in ("clamp", "clamp_max") and is_whole


def passed(call: Call, spiking: dict[Value, Spikes]) -> Passed | None:
    """What a call makes of the operands in `spiking`, when all others are constants. None for numbers."""
    operands = [operand for operand in call.operands if operand in spiking]
    signals = [spiking[operand] for operand in operands]
    if len(operands) == len(call.operands) == 2:
        return _added(call, signals) if call.op in ("add", "sub", "rsub") else _combined(call, signals)
    if len(operands) != 1:
        return None
    signal = signals[0]
    if change := affine(call, operands[0]):
        return scaled(signal, change, call.outputs[0].shape)
    if call.op in ops.POOLS or arguments.reduced_axes(call) is not None:
        return _pooled(call, signal)
    if call.op in ops.DROPOUTS and "alpha" not in call.op and signal.unit and call.arg(1, "p", 0.5) < 1:
        return Passed(replace(signal, unit=signal.unit / (1 - call.arg(1, "p", 0.5))), operands)
    if _keeps_whole(call, signal):
        return Passed(Spikes(1.0, signal.signed or signal.unit is None, signal.binary), operands)
    return None
