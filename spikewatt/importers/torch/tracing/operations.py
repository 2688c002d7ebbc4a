"""Torch's operations by family. An operation in no family is refused."""

from functools import cache
from typing import Any

import torch


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Calls that the recorder names itself.
NEURON = "neuron"  # one call of a known neuron
OPAQUE = "opaque_neuron"  # the output of a neuron module whose dynamics are not ours
PREVIOUS = "previous"  # a sequence, one step late
ONE_TO_ONE = "one_to_one"  # a known neuron's feedback onto itself
VIEW, WRITE = "strided_view", "writing_into_a_view"
MASKED_WRITE, SELECTION = "masked_write", "selection_by_value"
TO_WHOLE, TO_BOOL = "cast_to_whole", "cast_to_bool"

# They tell of a tensor, and neither make one nor read its values.
METADATA = _names("""
    shape size dim ndim ndimension numel nelement len device dtype layout is_cuda is_sparse stride
    is_floating_point is_contiguous requires_grad is_leaf grad_fn
""")
# The same elements in the same order.
RESHAPES = _names("""
    view view_as reshape reshape_as flatten unflatten squeeze unsqueeze ravel contiguous clone detach data
    to type type_as float double half bfloat16 long int short byte char bool cpu as_tensor
    deepcopy tensor asarray positive pos to_dense atleast_1d atleast_2d atleast_3d
""")
ALIASES = _names("detach data")  # they share memory with their argument, and are no views of it
REPEATS = _names("repeat expand expand_as tile broadcast_to repeat_interleave")
JOINS = _names("cat stack hstack vstack dstack column_stack")
# Each output element is a copy of an input element, or 0.
MOVES = _names("""
    getitem select narrow unbind split chunk tensor_split split_with_sizes permute transpose swapaxes
    swapdims movedim moveaxis t T mT flip fliplr flipud roll rot90 pad index_select gather unfold
    pixel_shuffle pixel_unshuffle channel_shuffle interpolate tril triu diagonal setitem
""")
MOVES |= REPEATS | JOINS | {VIEW, WRITE, PREVIOUS}
DROPOUTS = _names("dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout")
POOLS = frozenset(
    f"{kind}_pool{axes}d" for kind in ("max", "avg", "lp", "adaptive_max", "adaptive_avg") for axes in "123"
)
REDUCTIONS = _names("sum nansum mean amax max")
SUMS = _names("add sub rsub lerp addcmul addcdiv")
SCALINGS = _names("mul div lerp addcmul")
LOGIC = _names("and or xor invert")
# Step functions. Those that give 1 below their threshold are FALLING.
FALLING = _names("lt le signbit")
COMPARISONS = FALLING | _names("gt ge eq ne heaviside isclose bernoulli one_hot") | {TO_BOOL}
SIGNS = _names("sign sgn")
ROUNDINGS = _names("round floor ceil trunc floor_divide bucketize") | {TO_WHOLE}
STEPS = COMPARISONS | SIGNS | ROUNDINGS | {"poisson"}
CLAMPS = _names("clamp clamp_min clamp_max hardtanh relu relu6 minimum maximum min max")
CONVOLUTIONS = frozenset(f"conv{how}{axes}d" for how in ("", "_transpose") for axes in "123")
PRODUCTS = _names("linear matmul rmatmul mm bmm mv addmm baddbmm einsum")
SYNAPSES = CONVOLUTIONS | PRODUCTS | {ONE_TO_ONE}
# They hide their synapses in one operation.
FUSED = _names("""
    embedding embedding_bag lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
    multi_head_attention_forward scaled_dot_product_attention
""")
# They take no more than the shape of their first argument; FILLS only when they write into it.
BLANKS = _names("""
    zeros_like ones_like full_like empty_like rand_like randn_like randint_like new_zeros new_ones
    new_full new_empty new_tensor new
""")
FILLS = _names("zero fill uniform normal bernoulli exponential")
# Only the first argument is data.
ONE_OPERAND = _names("view_as reshape_as expand_as type_as to")
# They hand a tensor's values to Python.
EXPORTS = _names("numpy array tolist dlpack")
READS = EXPORTS | _names("item bool float int index equal allclose is_nonzero contains")
RANDOM = _names("""
    rand randn randint randperm rand_like randn_like randint_like bernoulli poisson normal uniform
    multinomial exponential gumbel_softmax binomial rrelu
""")
# Each output element comes from the elements at its own place, beyond what torch tags as pointwise.
_POINTWISE = _names("""
    prelu leaky_relu elu selu celu gelu silu mish hardswish hardsigmoid softplus softsign logsigmoid
    tanhshrink softshrink hardshrink threshold where masked_fill rsub rdiv rpow mod normal rrelu lshift rshift
    fake_quantize_per_tensor_affine fake_quantize_per_channel_affine
""")
_POINTWISE |= (STEPS - {"one_hot"}) | (CLAMPS - {"min", "max"}) | LOGIC | DROPOUTS | {MASKED_WRITE}
# They mix elements, with no weights between them, beyond what torch tags as a reduction.
_WEIGHTLESS = _names("""
    softmax log_softmax softmin gumbel_softmax batch_norm layer_norm group_norm instance_norm rms_norm
    normalize local_response_norm glu cumsum cumprod cummax min amin argmax argmin topk sort argsort median
    norm std var all any count_nonzero one_hot diff scatter index_fill nansum mse_loss cross_entropy nll_loss
    l1_loss histc
""")
_WEIGHTLESS |= RESHAPES | MOVES | POOLS | {SELECTION}
_SYNONYMS = {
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
_AUGMENTED = _names("iadd isub imul idiv itruediv ifloordiv ipow imod iand ior ixor ilshift irshift")


@cache
def identify(function: Any) -> tuple[str, bool]:
    """An operation's plain name, and whether it writes into its first argument."""
    name = getattr(function, "__name__", repr(function))
    if name == "__get__":
        return function.__self__.__name__, False
    if name == "__set__":
        return ("set_data", True) if function.__self__.__name__ == "data" else ("requires_grad", False)
    plain = name.partition(".")[0].strip("_")
    in_place = plain in _AUGMENTED or plain == "setitem" or (name.endswith("_") and not name.endswith("__"))
    if plain in _AUGMENTED:
        plain = plain.removeprefix("i")
    return _SYNONYMS.get(plain, plain), in_place


@cache
def _torch_tags(op: str) -> frozenset[str]:
    packet = getattr(torch.ops.aten, op, None)
    if packet is None:
        return frozenset()
    return frozenset(tag.name for name in packet.overloads() for tag in getattr(packet, name).tags)


def is_pointwise(op: str) -> bool:
    if op in _POINTWISE:
        return True
    return "pointwise" in _torch_tags(op) and op not in _WEIGHTLESS and "reduction" not in _torch_tags(op)


def is_reduction(op: str) -> bool:
    return op in REDUCTIONS or "reduction" in _torch_tags(op)


def is_weightless(op: str) -> bool:
    """Whether an operation has no weights that connect one element to another."""
    return op in _WEIGHTLESS or is_pointwise(op) or is_reduction(op)
