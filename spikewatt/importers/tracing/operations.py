"""Torch's operations by family, and what their arguments mean. An operation in no family is refused."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from spikewatt.graph import nodes as n
from spikewatt.importers.tracing.trace import Call


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The same elements in the same order.
RESHAPES = _names("""
    view view_as reshape reshape_as flatten unflatten squeeze unsqueeze ravel contiguous clone detach data
    to type type_as float double half bfloat16 long int short byte char bool cpu requires_grad as_tensor
    tensor asarray positive pos to_dense atleast_1d atleast_2d atleast_3d
""")
REPEATS = _names("repeat expand expand_as tile broadcast_to repeat_interleave")
# Each output element is a copy of an input element, or 0.
MOVES = _names("""
    cat stack hstack vstack getitem select narrow unbind split chunk tensor_split split_with_sizes permute
    transpose swapaxes swapdims movedim moveaxis t T mT flip fliplr flipud roll rot90 pad index_select
    gather unfold pixel_shuffle pixel_unshuffle channel_shuffle interpolate tril triu
""")
MOVES |= REPEATS
DROPOUTS = _names("dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout")
POOLS = frozenset(f"{a}{how}_pool{d}d" for a in ("", "adaptive_") for how in ("max", "avg") for d in "123")
REDUCTIONS = _names("sum mean amax max")
COMPARISONS = _names("gt ge lt le eq ne heaviside bernoulli poisson")
ROUNDINGS = _names("round floor ceil trunc floor_divide")
CLAMPS = _names("clamp clamp_min clamp_max hardtanh relu relu6")
CONVOLUTIONS = frozenset(f"conv{how}{d}d" for how in ("", "_transpose") for d in "123")
PRODUCTS = _names("matmul rmatmul mm bmm mv addmm baddbmm einsum")
SYNAPSES = CONVOLUTIONS | PRODUCTS | {"linear"}
# They take no more than a tensor's shape.
BLANKS = _names("""
    zeros_like ones_like full_like empty_like rand_like randn_like randint_like new_zeros new_ones
    new_full new_empty new_tensor new zero fill uniform normal
""")
# Only the first argument is data.
ONE_OPERAND = _names("view_as reshape_as expand_as type_as to")
# They hand a tensor's values to Python.
EXPORTS = _names("numpy array tolist dlpack")
READS = EXPORTS | _names("item bool float int index equal allclose is_nonzero contains")
RANDOM = _names("""
    rand randn randint randperm rand_like randn_like randint_like bernoulli poisson normal uniform
    multinomial exponential gumbel_softmax
""")
# They have no weights that connect one element to another, beyond what torch tags as pointwise or reducing.
_WEIGHTLESS = _names("""
    softmax log_softmax softmin gumbel_softmax batch_norm layer_norm group_norm instance_norm rms_norm
    normalize local_response_norm prelu leaky_relu elu selu celu gelu silu mish hardswish hardsigmoid
    softplus softsign logsigmoid tanhshrink softshrink hardshrink threshold glu where masked_fill cumsum
    cumprod cummax min amin argmax argmin topk sort argsort median norm std var all any count_nonzero
    one_hot diff scatter index_fill setitem copy rsub rdiv rpow mod and or xor invert lp_pool1d lp_pool2d
    mse_loss cross_entropy nll_loss l1_loss histc
""")
_ALIASES = {
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "not_equal": "ne",
    "multiply": "mul",
    "rmul": "mul",
    "radd": "add",
    "subtract": "sub",
    "divide": "div",
    "truediv": "div",
    "true_divide": "div",
    "rtruediv": "rdiv",
    "floordiv": "floor_divide",
    "negative": "neg",
    "clip": "clamp",
    "fix": "trunc",
    "concat": "cat",
    "concatenate": "cat",
    "logical_and": "and",
    "bitwise_and": "and",
    "logical_or": "or",
    "bitwise_or": "or",
    "logical_xor": "xor",
    "bitwise_xor": "xor",
    "logical_not": "invert",
    "bitwise_not": "invert",
}
_AUGMENTED = _names("iadd isub imul idiv itruediv ifloordiv ipow imod iand ior ixor")


@cache
def identify(function: Any) -> tuple[str, bool]:
    """An operation's plain name, and whether it writes into its first argument."""
    name = getattr(function, "__name__", repr(function))
    if name in ("__get__", "__set__"):
        return ("copy", True) if name == "__set__" else (function.__self__.__name__, False)
    plain = name.partition(".")[0].strip("_")
    in_place = plain in _AUGMENTED or plain == "setitem" or (name.endswith("_") and not name.endswith("__"))
    plain = plain[1:] if plain in _AUGMENTED else plain
    return _ALIASES.get(plain, plain), in_place


@cache
def is_weightless(op: str) -> bool:
    if op in _WEIGHTLESS or any(
        op in family for family in (MOVES, POOLS, COMPARISONS, ROUNDINGS, CLAMPS, DROPOUTS)
    ):
        return True
    packet = getattr(torch.ops.aten, op, None)
    tags = (
        {tag.name for name in packet.overloads() for tag in getattr(packet, name).tags} if packet else set()
    )
    return bool(tags & {"pointwise", "reduction"})


def is_move(call: Call) -> bool:
    if call.op == "interpolate":
        return call.arg(3, "mode", "nearest").startswith("nearest")
    return call.op in MOVES and (call.op != "pad" or not call.arg(3, "value"))


def per_axis(value: Any, axes: int) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * axes if len(values) == 1 else values


def reduced_axes(call: Call) -> tuple[int, ...] | None:
    """None where the call is no reduction: max also compares two tensors."""
    axes, rank = call.arg(1, "dim", call.kwargs.get("axis")), len(call.inputs[0].shape)
    if call.op not in REDUCTIONS or "other" in call.kwargs or not isinstance(axes, int | Sequence | None):
        return None
    return (
        tuple(range(rank))
        if axes in (None, (), [])
        else tuple(axis % max(rank, 1) for axis in per_axis(axes, 1))
    )


def windows(call: Call) -> tuple[n.Window, ...]:
    """Of a convolution."""
    size, padding = call.arg(1, "weight").shape[2:], call.arg(4, "padding", 0)
    given = (
        size,
        call.arg(3, "stride", 1),
        0 if isinstance(padding, str) else padding,
        call.arg(5, "dilation", 1),
    )
    return tuple(
        n.Window(k, s, n.same_padding(k, d) if padding == "same" else (p, p), d)
        for k, s, p, d in zip(*(per_axis(x, len(size)) for x in given), strict=True)
    )


def pool(call: Call) -> n.Pool | None:
    """None for adaptive pooling into windows of unequal size."""
    axes, mode = int(call.op[-2]), "max" if "max" in call.op else "avg"
    if call.op.startswith("adaptive"):
        pairs = list(zip(call.inputs[0].shape[-axes:], call.outputs[0].shape[-axes:], strict=True))
        if any(length % count for length, count in pairs):
            return None
        windows = tuple(n.Window(length // count, length // count) for length, count in pairs)
        return n.Pool(mode="max" if mode == "max" else "avg", windows=windows)
    size = call.arg(1, "kernel_size")
    dilation, ceil = (call.arg(4, "dilation", 1), 5) if mode == "max" else (1, 4)
    given = (
        per_axis(x, axes) for x in (size, call.arg(2, "stride") or size, call.arg(3, "padding", 0), dilation)
    )
    windows = tuple(
        n.Window(k, s, (p, p), d, call.arg(ceil, "ceil_mode", False))
        for k, s, p, d in zip(*given, strict=True)
    )
    if mode == "max":
        return n.Pool(mode="max", windows=windows)
    summed = divisor_override(call) is not None
    return n.Pool(
        mode="sum" if summed else "avg", windows=windows, count_padding=call.arg(5, "count_include_pad", True)
    )


def divisor_override(call: Call) -> int | None:
    return call.arg(6, "divisor_override") if call.op.startswith("avg_pool") else None


def normalisation(call: Call) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Batch norm as a scale and a shift of its input; None if it uses the batch's own statistics."""
    places = (1, 2, 3, 4, 5, 7) if call.function is torch.nn.functional.batch_norm else (3, 4, 1, 2, 5, 7)
    names = ("running_mean", "running_var", "weight", "bias", "training", "eps")
    mean, variance, weight, bias, training, eps = map(call.arg, places, names)
    if training or len(call.inputs) > 1:
        return None
    scale = (variance.double() + (1e-5 if eps is None else eps)).rsqrt() * (1 if weight is None else weight)
    shape = (-1, *[1] * (len(call.inputs[0].shape) - 2))
    return scale.reshape(shape), ((0 if bias is None else bias) - mean * scale).reshape(shape)
