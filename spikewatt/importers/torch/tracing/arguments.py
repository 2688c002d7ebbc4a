"""What the arguments of a recorded call mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from spikewatt.graph import nodes as n
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Refusal, Value

Axes = tuple[str, ...]  # a label for each axis, as in einsum


def is_move(call: Call) -> bool:
    """Whether each output element is a copy of an input element, or 0."""
    if call.op == "interpolate":
        return call.arg(3, "mode", "nearest").startswith("nearest")
    if call.op == "pad":
        return not call.arg(3, "value")
    return call.op in ops.MOVES or call.op in ops.RESHAPES


def moved_operands(call: Call) -> list[Value]:
    """The operands of a move whose elements it copies. Any others are indices."""
    if call.op in ops.JOINS or call.op in (ops.WRITE, ops.PREVIOUS):
        return call.operands
    if call.op == "setitem":
        return [call.operands[0], call.operands[-1]]
    return call.operands[:1]


def is_pointwise(call: Call) -> bool:
    if call.op == "batch_norm":
        return not _normalisation_arguments(call)[4]
    if call.op in ("max", "min"):
        return len(call.operands) == 2
    return ops.is_pointwise(call.op)


def per_axis(value: Any, axes: int) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * axes if len(values) == 1 else values


def reduced_axes(call: Call) -> tuple[int, ...] | None:
    """The axes over which a call sums, averages or takes the largest; None if it does nothing of the kind."""
    if call.op not in ops.REDUCTIONS or len(call.operands) != 1:
        return None
    axes = call.arg(1, "dim", call.kwargs.get("axis"))
    rank = len(call.operands[0].shape)
    if axes in (None, (), []):
        return tuple(range(rank))
    return tuple(axis % max(rank, 1) for axis in per_axis(axes, 1))


def sum_factors(call: Call) -> tuple[float, float]:
    """What an add, sub or rsub multiplies its two arguments by."""
    alpha = call.kwargs.get("alpha", 1)
    return {"add": (1, alpha), "sub": (1, -alpha), "rsub": (-alpha, 1)}[call.op]


def windows(call: Call) -> tuple[n.Window, ...]:
    """The geometry of a convolution, along each spatial axis."""
    sizes = call.operand(1, "weight").shape[2:]
    padding = call.arg(4, "padding", 0)
    strides = per_axis(call.arg(3, "stride", 1), len(sizes))
    pads = per_axis(0 if isinstance(padding, str) else padding, len(sizes))
    dilations = per_axis(call.arg(5, "dilation", 1), len(sizes))
    return tuple(
        n.Window(size, stride, n.same_padding(size, dilation) if padding == "same" else (pad, pad), dilation)
        for size, stride, pad, dilation in zip(sizes, strides, pads, dilations, strict=True)
    )


def pool(call: Call) -> n.Pool | None:
    """The node for a pooling call. None for windows of unequal size, and for norms other than the sum."""
    axes = int(call.op[-2])
    mode: Literal["max", "avg"] = "max" if "max" in call.op else "avg"
    if call.op.startswith("adaptive"):
        pairs = list(zip(call.operands[0].shape[-axes:], call.outputs[0].shape[-axes:], strict=True))
        if any(length % count for length, count in pairs):
            return None
        sizes = [length // count for length, count in pairs]
        return n.Pool(mode=mode, windows=tuple(n.Window(size, size) for size in sizes))
    if call.op.startswith("lp"):
        if call.arg(1, "norm_type") != 1 or call.arg(4, "ceil_mode", False):
            return None
        size = call.arg(2, "kernel_size")
        pairs = list(zip(per_axis(size, axes), per_axis(call.arg(3, "stride") or size, axes), strict=True))
        return n.Pool(mode="sum", windows=tuple(n.Window(*pair) for pair in pairs))
    size = call.arg(1, "kernel_size")
    dilation = call.arg(4, "dilation", 1) if mode == "max" else 1
    ceil = call.arg(5 if mode == "max" else 4, "ceil_mode", False)
    settings = (size, call.arg(2, "stride") or size, call.arg(3, "padding", 0), dilation)
    each_axis = zip(*(per_axis(setting, axes) for setting in settings), strict=True)
    shapes = tuple(n.Window(size, stride, (pad, pad), gap, ceil) for size, stride, pad, gap in each_axis)
    if mode == "max":
        return n.Pool(mode="max", windows=shapes)
    return n.Pool(
        mode="avg" if divisor_override(call) is None else "sum",
        windows=shapes,
        count_padding=call.arg(5, "count_include_pad", True),
    )


def divisor_override(call: Call) -> int | None:
    return call.arg(6, "divisor_override") if call.op.startswith("avg_pool") else None


def _normalisation_arguments(call: Call) -> tuple[Any, ...]:
    """Batch norm's mean, variance, weight, bias, training flag and epsilon."""
    places = (1, 2, 3, 4, 5, 7) if call.function is torch.nn.functional.batch_norm else (3, 4, 1, 2, 5, 7)
    names = ("running_mean", "running_var", "weight", "bias", "training", "eps")
    return tuple(map(call.arg, places, names))


def normalisation(call: Call) -> tuple[Tensor, Tensor] | None:
    """Batch norm as a scale and a shift of its input; None if it uses the batch's own statistics."""
    mean, variance, weight, bias, training, eps = _normalisation_arguments(call)
    if training or any(value.varies for value in call.operands[1:]):
        return None
    scale = (variance.double() + (1e-5 if eps is None else eps)).rsqrt()
    if weight is not None:
        scale = scale * weight
    shift = (0 if bias is None else bias) - mean * scale
    shape = (-1, *[1] * (len(call.operands[0].shape) - 2))
    return scale.reshape(shape), shift.reshape(shape)


@dataclass(frozen=True)
class Product:
    """Any product of two tensors, as an einsum. An axis that the output lacks is summed over."""

    factors: tuple[Value, Value]
    axes: tuple[Axes, Axes]
    output_axes: Axes

    def sizes(self) -> dict[str, int]:
        """The length of each axis, after broadcasting."""
        sizes: dict[str, int] = {}
        for factor, axes in zip(self.factors, self.axes, strict=True):
            for axis, size in zip(axes, factor.shape, strict=True):
                sizes[axis] = max(size, sizes.get(axis, 0))
        return sizes


def _batch_axes(count: int) -> Axes:
    """Labels for leading axes. They are counted from the right, as broadcasting aligns them."""
    return tuple(f"batch{place}" for place in range(count, 0, -1))


def _spelt_out(subscripts: str, rank: int) -> Axes:
    before, dots, after = subscripts.partition("...")
    return (*before, *_batch_axes(rank - len(before) - len(after) if dots else 0), *after)


def einsum_axes(equation: str, ranks: Sequence[int], output_rank: int) -> tuple[list[Axes], Axes]:
    """The axes of each operand, and of the output."""
    operands, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in operands if letter.isalpha() and operands.count(letter) == 1)
        output = "..." + "".join(once)
    axes = [_spelt_out(*pair) for pair in zip(operands.split(","), ranks, strict=True)]
    return axes, _spelt_out(output, output_rank)


def product(call: Call) -> Product:
    """A linear layer, a matrix product, an einsum or a product element by element."""
    rank = len(call.outputs[0].shape)
    if call.op == "linear":
        left, right = call.operand(0, "input"), call.operand(1, "weight")
    elif call.op in ("addmm", "baddbmm"):
        left, right = call.operands[1:]
    elif len(call.operands) == 2:
        left, right = call.operands[::-1] if call.op == "rmatmul" else call.operands
    else:
        raise Refusal(
            f"{call.where} cannot be counted: it has {len(call.operands)} operands. "
            "Write it as products of two."
        )
    left_rank, right_rank = len(left.shape), len(right.shape)
    if call.op == "einsum":
        (left_axes, right_axes), output_axes = einsum_axes(call.args[0], (left_rank, right_rank), rank)
        return Product((left, right), (left_axes, right_axes), output_axes)
    if call.op in ("mul", ops.ONE_TO_ONE):
        return Product((left, right), (_batch_axes(left_rank), _batch_axes(right_rank)), _batch_axes(rank))
    rows = ("row",) if left_rank > 1 else ()
    columns = ("column",) if right_rank > 1 else ()
    left_axes = (*_batch_axes(left_rank - 2), *rows, "inner")
    right_axes = (*_batch_axes(right_rank - 2), "inner", *columns)
    if call.op == "linear":
        right_axes = right_axes[::-1]
    output_axes = (*_batch_axes(rank - len(rows) - len(columns)), *rows, *columns)
    return Product((left, right), (left_axes, right_axes), output_axes)
