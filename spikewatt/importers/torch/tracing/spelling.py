"""Gives one name to operations that do the same, and two to one that may do different things."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Value, tensors_in

_DIVIDED_AND_ROUNDED = {"floor": "floor_divide", "trunc": "trunc"}


def changes_only_shape(op: str) -> bool:
    """Whether the in-place form of an operation leaves memory as it is, as `unsqueeze_` does."""
    return op in ops.RESHAPES or (op in ops.MOVES and op not in ("setitem", "tril", "triu"))


def _rewrite(call: Call, op: str, function: Callable[..., Any], *args: Any) -> None:
    call.op, call.function, call.args, call.kwargs, call.in_place = op, function, args, {}, False
    call.operands = tensors_in(args, Value)


def _masked_write(old: Tensor, mask: Tensor, new: Tensor) -> Tensor:
    return torch.where(mask, new, old)


def _normalise_cast(call: Call, source: Value, output: Tensor) -> None:
    """A cast that drops a fraction or a size is a step function."""
    if output.dtype == torch.bool and source.dtype != torch.bool:
        _rewrite(call, ops.TO_BOOL, Tensor.bool, source)
    elif source.dtype.is_floating_point and not output.dtype.is_floating_point:
        _rewrite(call, ops.TO_WHOLE, torch.trunc, source)


def _normalise_indexing(call: Call) -> None:
    """Indexing only moves elements if the sample has no say in where they go."""
    indices = call.operands[1:-1] if call.op == "setitem" else call.operands[1:]
    if call.op == "setitem" and len(indices) == 1 and indices[0].dtype == torch.bool:
        _rewrite(call, ops.MASKED_WRITE, _masked_write, call.operands[0], indices[0], call.operands[-1])
    elif any(index.varies for index in indices):
        call.op = ops.SELECTION


def _normalise_single_einsum(call: Call, output: Tensor) -> None:
    """An einsum of one operand is a sum or a permutation."""
    source = call.operands[0]
    (axes,), output_axes = arguments.einsum_axes(call.args[0], [len(source.shape)], output.ndim)
    kept = [axis for axis in axes if axis in output_axes]
    summed = [place for place, axis in enumerate(axes) if axis not in output_axes]
    if not summed and len(set(axes)) == len(axes):
        _rewrite(call, "permute", Tensor.permute, source, [axes.index(axis) for axis in output_axes])
    elif tuple(kept) == output_axes:
        _rewrite(call, "sum", torch.sum, source, summed)


def normalise(call: Call, output: Tensor) -> None:
    """Rewrite a call that has just made `output`."""
    op, shape = call.op, tuple(output.shape)
    if not call.operands:
        return
    source = call.operands[-1] if op in ("copy", "set_data") else call.operands[0]
    if op in ("copy", "set_data", "expand_as", "fill", "full_like", "new_full", "new_tensor"):
        if source.size == output.numel():
            _rewrite(call, "reshape", Tensor.reshape, source, shape)
        else:
            _rewrite(call, "expand", Tensor.expand, source, shape)
        if call.op == "reshape":
            _normalise_cast(call, source, output)
    elif op in ops.RESHAPES:
        if len(call.operands) > 1 or source.size != output.numel():
            call.op = ops.SELECTION  # a tensor that Python built from a list of others
        else:
            _normalise_cast(call, source, output)
    elif op in ("getitem", "setitem", "gather", "index_select"):
        _normalise_indexing(call)
    elif op in ops.MOVES and call.in_place:
        call.function, call.in_place = getattr(Tensor, op), False
    elif op == "div" and call.kwargs.get("rounding_mode"):
        call.op = _DIVIDED_AND_ROUNDED[call.kwargs["rounding_mode"]]
    elif op == "einsum" and len(call.operands) == 1:
        _normalise_single_einsum(call, output)
    elif op == "interpolate" and call.arg(3, "mode") == "area":
        pooling = f"adaptive_avg_pool{output.ndim - 2}d"
        _rewrite(call, pooling, getattr(functional, pooling), source, shape[2:])
