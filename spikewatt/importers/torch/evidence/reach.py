"""For each element of each value, the largest of the numbers on the elements that it depends on.

Numbering the data by its steps shows where time goes. Numbering it by its samples shows whether they mix.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from spikewatt.graph import nodes as n
from spikewatt.importers.torch.evidence.dataflow import Dataflow, Role
from spikewatt.importers.torch.evidence.shadows import Shadow, Shadows, compact, largest
from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.module_copy import arranged
from spikewatt.importers.torch.tracing.trace import Call, Value

# Operations that work along one axis: the place of their `dim` argument, and its default.
_ALONG_ONE_AXIS = {
    **dict.fromkeys(("softmax", "log_softmax", "softmin", "cumprod", "cummax", "sort", "argsort"), (1, -1)),
    **dict.fromkeys(("glu", "gumbel_softmax"), (4, -1)),
    "normalize": (2, 1),
    "topk": (2, -1),
    "diff": (2, -1),
    "scatter": (1, 0),
    "local_response_norm": (9, 1),
}


def numbered(shape: Sequence[int], layout: str, axis: int, backwards: bool = False) -> list[Shadow]:
    """Data of [B, T, ...], numbered from 1 along `axis`, as each call of `forward` is given it."""
    numbers = torch.arange(1.0, shape[axis] + 1)
    numbers = (numbers.flip(0) if backwards else numbers).reshape(-1, *[1] * (len(shape) - axis - 1))
    return [compact(part) for part in arranged(numbers.expand(*shape[:2], *[1] * (len(shape) - 2)), layout)]


def counting_along(shape: Sequence[int], axis: int, count: int, first: int = 1) -> Shadow:
    """The numbers from `first` on, for `count` equal stretches of an axis."""
    numbers = torch.arange(float(first), first + count).repeat_interleave(shape[axis] // count)
    return compact(numbers.reshape([shape[axis] if place == axis else 1 for place in range(len(shape))]))


def _aligned(shadow: Shadow, rank: int) -> Tensor:
    numbers = torch.as_tensor(shadow, dtype=torch.float32)
    return numbers.reshape((1,) * (rank - numbers.ndim) + numbers.shape)


def _fits(shadow: Tensor, shape: tuple[int, ...]) -> bool:
    return shadow.ndim == len(shape) and all(a in (1, b) for a, b in zip(shadow.shape, shape, strict=True))


def _windowed(shadow: Tensor, axis: int, window: n.Window, length: int) -> Tensor:
    """The largest number in each window along one axis."""
    span = (window.size - 1) * window.dilation + 1
    padded = functional.pad(shadow.movedim(axis, -1), (window.padding[0], window.padding[1] + window.stride))
    windows = padded.unfold(-1, span, window.stride)[..., :length, :: window.dilation]
    return windows.amax(-1).movedim(-1, axis)


def _resampled(shadow: Tensor, axis: int, length: int) -> Tensor:
    moved = shadow.movedim(axis, -1)
    lines = functional.adaptive_max_pool1d(moved.reshape(-1, 1, moved.shape[-1]), length)
    return lines.reshape(*moved.shape[:-1], length).movedim(-1, axis)


class Reach:
    """`stamps` give some values numbers of their own. With `steps`, copying a still that often numbers it.

    Where the numbers are `time`, weights that map an axis of it onto one as long leave that axis as time.
    """

    def __init__(
        self,
        flow: Dataflow,
        data: Sequence[Shadow],
        time: bool = True,
        stamps: Mapping[Value, Shadow] | None = None,
        steps: int = 0,
    ) -> None:
        self.flow, self._time, self._steps = flow, time, steps
        self.filters: set[Call] = set()  # they mix each neuron's own steps, and keep the axis
        self._shadows = Shadows()
        self._last_output: dict[Call, Value] = {}
        for value, shadow in zip(flow.trace.data, data, strict=True):
            self._shadows[value] = shadow
        for call in flow.trace.calls:
            self._follow(call)
            if call.neuron is not None:
                self._last_output[call.neuron.chain[0]] = call.outputs[0]
            if steps > 1:
                self._number_copies(call)
            for output in call.outputs if stamps else ():
                if stamps and output in stamps:
                    self._shadows[output] = stamps[output]

    def __getitem__(self, value: Value) -> Shadow:
        return self._shadows[value]

    def _follow(self, call: Call) -> None:
        role, output = self.flow.roles[call], call.outputs[0]
        if output in self.flow.same_as:
            self._shadows.reshape(self.flow.same_as[output], output)
            return
        if role is Role.MOVE:
            self._shadows.move(call)
            return
        shadows = [self[operand] for operand in self._read_by(call)]
        if not any(isinstance(shadow, Tensor) for shadow in shadows):
            for output in call.outputs:
                self._shadows[output] = max(shadows, default=0.0)
            return
        for output in call.outputs:
            numbers = self._computed(call, output)
            fits = numbers is not None and _fits(numbers, output.shape)
            self._shadows[output] = (
                compact(numbers) if numbers is not None and fits else max(map(largest, shadows))
            )

    def _read_by(self, call: Call) -> list[Value]:
        """Its operands, and for a known neuron the last output that its state has seen."""
        if call.neuron is None:
            return call.operands
        before = self._last_output.get(call.neuron.chain[0])
        return [*call.operands, before] if before and call.time_axis is None else call.operands

    def _computed(self, call: Call, output: Value) -> Tensor | None:
        """None where any element may depend on any other."""
        role, rank = self.flow.roles[call], len(output.shape)
        if call.op in ops.CONVOLUTIONS:
            return self._convolved(call)
        if role is Role.WEIGHTS:
            return self._multiplied(call)
        if role is Role.MIXING:
            return self._mixed(call, output)
        shadows = [_aligned(self[operand], rank) for operand in self._read_by(call)]
        if call.op == ops.MASKED_WRITE:  # what is written was selected by the same mask
            shadows = [
                shadows[0],
                shadows[1],
                *(x for x in shadows[2:] if call.operands[2].shape == output.shape),
            ]
        if (axis := call.time_axis) is not None:  # its last state has no axis of steps
            shadows = [x.amax(axis) if x.ndim > rank else x.cummax(axis).values for x in shadows]
        if not all(_fits(shadow, output.shape) for shadow in shadows):
            return None
        return reduce(torch.maximum, shadows)

    def _multiplied(self, call: Call) -> Tensor:
        product = arguments.product(call)
        sizes = product.sizes()
        parts = []
        for factor, axes in zip(product.factors, product.axes, strict=True):
            shadow = _aligned(self[factor], len(axes))
            summed = [place for place, axis in enumerate(axes) if axis not in product.output_axes]
            new = [axis for axis in product.output_axes if axis not in axes]
            along = len(summed) == 1 and shadow.shape[summed[0]] > 1 and self._time
            if along and len(call.inputs) == 1 and [sizes[x] for x in new] == [shadow.shape[summed[0]]]:
                self.filters.add(call)
                axes = tuple(new[0] if place in summed else axis for place, axis in enumerate(axes))
            elif summed:
                shadow = shadow.amax(summed)
                axes = tuple(axis for axis in axes if axis in product.output_axes)
            ordered = shadow.permute([axes.index(axis) for axis in product.output_axes if axis in axes])
            shape = [shadow.shape[axes.index(axis)] if axis in axes else 1 for axis in product.output_axes]
            parts.append(ordered.reshape(shape))
        if call.op == "mul" and self._time:  # a sum with weights of its own, over a window of steps
            self.filters.add(call)
        return torch.maximum(*parts)

    def _convolved(self, call: Call) -> Tensor | None:
        source, weight, output = call.operand(0, "input"), call.operand(1, "weight"), call.outputs[0]
        if weight.varies:
            return None
        spatial = len(weight.shape) - 2
        shadow = _aligned(self[source], len(source.shape)).amax(-spatial - 1, keepdim=True)
        for axis in range(-spatial, 0):
            if shadow.shape[axis] == 1:
                continue
            if "transpose" in call.op:
                shadow = _resampled(shadow, axis, output.shape[axis])
            else:
                shadow = _windowed(shadow, axis, arguments.windows(call)[axis], output.shape[axis])
            if weight.shape[axis] > 1 and math.prod(weight.shape[1:]) == weight.shape[axis]:
                self.filters.add(call)
        return shadow

    def _mixed(self, call: Call, output: Value) -> Tensor | None:
        source = call.operands[0]
        rank = len(source.shape)
        if call.op == ops.SELECTION or not rank:
            return None
        shadow = _aligned(self[source], rank)
        others = max((largest(self[operand]) for operand in call.operands[1:]), default=0.0)
        if call.op == "scatter" and len(call.operands) > 1:
            shadow = torch.maximum(
                shadow, _aligned(self[call.operands[1]], rank).amax(call.arg(1, "dim"), True)
            )
        elif others:
            return None
        if call.op == "cumsum":
            axis = call.arg(1, "dim")
            self.filters.update([call] if shadow.shape[axis] > 1 else [])
            return shadow.cummax(axis).values
        if call.op == "one_hot":
            return shadow[..., None]
        if call.op in ops.POOLS or call.op in ("interpolate", "pad"):
            for axis in range(rank):
                if shadow.shape[axis] not in (1, output.shape[axis]):
                    shadow = _resampled(shadow, axis, output.shape[axis])
            return shadow
        axes = _mixed_axes(call, rank)
        return None if not axes else shadow.amax(tuple(axes), keepdim=len(output.shape) == rank)

    def _number_copies(self, call: Call) -> None:
        output = call.outputs[0]
        inputs = call.inputs[-1:] if call.op in ("setitem", ops.WRITE, *ops.JOINS) else call.inputs
        if len(inputs) != 1 or output.size != inputs[0].size * self._steps:
            return
        copies = self.flow.roles[call] in (Role.MOVE, Role.POINTWISE) and call.op != "interpolate"
        shadows = {
            None if isinstance(self[x], Tensor) else self[x] for x in call.inputs if x.size < output.size
        }
        if not copies or len(shadows) > 1 or None in shadows:
            return
        if call.op in ("setitem", ops.WRITE) and largest(self[inputs[0]]):
            return
        axis = _grown_axis(call, inputs[0], self._steps)
        if axis is not None:
            self._shadows[output] = counting_along(output.shape, axis, self._steps)


def _mixed_axes(call: Call, rank: int) -> Sequence[int] | None:
    """The axes along which an operation without weights combines elements; None if that is not known."""
    if call.op in _ALONG_ONE_AXIS:
        place, default = _ALONG_ONE_AXIS[call.op]
        axis = call.arg(1 if call.op == "glu" else place, "dim")
        return arguments.per_axis(default if axis is None else axis, 1)
    if call.op in ("layer_norm", "rms_norm"):
        return range(rank - len(arguments.per_axis(call.arg(1, "normalized_shape"), 1)), rank)
    if call.op in ("group_norm", "instance_norm"):
        return range(1, rank)
    if call.op == "batch_norm":
        return [axis for axis in range(rank) if axis != 1]
    axes = call.arg(2 if "norm" in call.op else 1, "dim", call.kwargs.get("axis"))
    is_axes = isinstance(axes, int | tuple | list) and not isinstance(axes, bool)
    return arguments.per_axis(axes, 1) if is_axes and (ops.is_reduction(call.op) or "m" in call.op) else None


def _grown_axis(call: Call, source: Value, factor: int) -> int | None:
    """The axis along which a call has made `factor` copies of a value."""
    shape = call.outputs[0].shape
    if call.op == "stack":
        return int(call.arg(1, "dim", call.kwargs.get("axis", 0))) % len(shape)
    before = (1,) * (len(shape) - len(source.shape)) + source.shape
    grown = [axis for axis, size in enumerate(shape) if size != before[axis]]
    if len(grown) == 1:
        return grown[0]
    sizes = [size for size in source.shape if size > 1]
    for axis, size in enumerate(shape):
        if size == factor and [x for x in (*shape[:axis], *shape[axis + 1 :]) if x > 1] == sizes:
            return axis
    return None
