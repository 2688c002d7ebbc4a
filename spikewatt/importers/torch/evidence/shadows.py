"""Follows a number for each element through the moves of a trace, by running each move on those numbers."""

from typing import Any

import torch
from torch import Tensor

from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Value

# One number for all elements, or a tensor that broadcasts to the value's shape. 0 stands for nothing.
Shadow = float | Tensor
_WRITES = ("setitem", ops.WRITE)
_PARTIAL_READS = ("getitem", "select", ops.VIEW)


def compact(numbers: Tensor) -> Shadow:
    """A copy without the axes along which the numbers repeat."""
    if not numbers.numel():
        return 0.0
    for axis, stride in enumerate(numbers.stride()):
        if not stride:
            numbers = numbers.narrow(axis, 0, 1)
    if numbers.numel() == 1:
        return numbers.item()
    lowest, highest = numbers.aminmax()
    if lowest == highest:
        return highest.item()
    for axis in reversed(range(numbers.ndim)):
        first = numbers.narrow(axis, 0, 1)
        if numbers.shape[axis] > 1 and torch.equal(numbers, first.expand_as(numbers)):
            numbers = first
    return numbers.clone()


def expanded(shadow: Shadow, shape: tuple[int, ...]) -> Tensor:
    return torch.as_tensor(shadow, dtype=torch.float32).expand(shape)


def largest(shadow: Shadow) -> float:
    return shadow.max().item() if isinstance(shadow, Tensor) else shadow


def _reshaped(shadow: Tensor, old: tuple[int, ...], new: tuple[int, ...]) -> Shadow:
    """Trailing elements that all hold one number are never written out."""
    repeats = 1
    kept = len(old)
    while shadow.shape[kept - 1] == 1:
        kept -= 1
        repeats *= old[kept]
    reduced = list(new)
    for axis in reversed(range(len(new))):
        if repeats % new[axis]:
            break
        repeats //= new[axis]
        reduced[axis] = 1
    leading = shadow.reshape(shadow.shape[:kept]).expand(old[:kept])
    return compact(leading[..., None].expand(*old[:kept], repeats).reshape(reduced))


def _stacked(call: Call, numbers: list[Any]) -> Shadow:
    """The result of stacking values that each hold one number."""
    shape = [1] * len(call.outputs[0].shape)
    shape[call.arg(1, "dim", call.kwargs.get("axis", 0))] = len(numbers)
    return torch.tensor(numbers, dtype=torch.float32).reshape(shape)


class Shadows:
    """A shadow for each value. One that is written into step by step is kept whole, and changed in place."""

    def __init__(self) -> None:
        self._compact: dict[Value, Shadow] = {}
        self._being_written: dict[Value, Tensor] = {}

    def __getitem__(self, value: Value) -> Shadow:
        if value in self._being_written:
            self._compact[value] = compact(self._being_written.pop(value))
        return self._compact.get(value, 0.0)

    def __setitem__(self, value: Value, shadow: Shadow) -> None:
        self._being_written.pop(value, None)
        self._compact[value] = shadow

    def reshape(self, source: Value, output: Value) -> None:
        shadow = self[source]
        if isinstance(shadow, Tensor) and source.shape != output.shape:
            shadow = _reshaped(shadow, source.shape, output.shape)
        self[output] = shadow

    def move(self, call: Call) -> None:
        """Give the outputs of a move the numbers of the elements that they copy."""
        moved = arguments.moved_operands(call)
        if call.op in ops.RESHAPES:
            self.reshape(moved[0], call.outputs[0])
        elif call.op in _WRITES:
            self._write(call, *moved)
        elif call.op in _PARTIAL_READS and moved[0] in self._being_written:
            self._replay(call, {moved[0]: self._being_written[moved[0]]})
        else:
            self._copy(call, moved)

    def _copy(self, call: Call, moved: list[Value]) -> None:
        shadows = [self[value] for value in moved]
        uniform = not any(isinstance(shadow, Tensor) for shadow in shadows)
        if uniform and len(set(shadows)) == 1:
            for output in call.outputs:
                self[output] = shadows[0]
        elif uniform and call.op == "stack":
            self[call.outputs[0]] = _stacked(call, shadows)
        else:
            self._replay(call, {value: expanded(self[value], value.shape) for value in moved})

    def _replay(self, call: Call, numbers: dict[Value, Tensor]) -> None:
        results = call.replayed(lambda value: numbers.get(value, value.constant))
        for output, result in zip(call.outputs, results, strict=True):
            self[output] = compact(result)

    def _write(self, call: Call, old: Value, new: Value) -> None:
        numbers = {new: expanded(self[new], new.shape)}
        whole = self._being_written.pop(old, None)
        numbers[old] = expanded(self[old], old.shape).clone() if whole is None else whole
        results = call.replayed(lambda value: numbers.get(value, value.constant))
        self._being_written[call.outputs[0]] = results[0]
