"""The values that a function of step functions can take, found by running it on each of their levels."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from spikewatt.importers.torch.evidence.dataflow import Dataflow, Role
from spikewatt.importers.torch.evidence.shadows import compact
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Value

MOST_LEVELS = 16  # a stateless quantiser with more gives numbers
_TRIED = 20  # whole numbers on each side of 0
_MOST_COMBINATIONS = 256
_FAR = torch.tensor([-1e6, 0.0, 1e6])
_ROUNDING_ERROR = 1e-3


@dataclass(frozen=True)
class Levels:
    count: int  # for the neuron that has most
    unit: float | Tensor | None  # each neuron's smallest size above 0; None if the others are no multiples
    signed: bool
    has_zero: bool


_UNKNOWN = Levels(2, 1.0, signed=True, has_zero=True)  # which the values themselves must then confirm


def _run(call: Call, operands: dict[Value, Tensor]) -> Tensor:
    """A pointwise call on tensors whose first axis lists the cases."""
    shape = torch.broadcast_shapes(*(x.shape for x in operands.values()))
    return call.replayed(lambda value: operands[value].expand(shape).to(value.dtype).clone())[0]


def _constant(value: Value, rank: int) -> Tensor:
    assert value.constant is not None
    numbers = torch.as_tensor(compact(value.constant.double()), dtype=torch.float64)
    return numbers.reshape((1,) * (rank + 1 - numbers.ndim) + numbers.shape)


def _column(cases: Tensor, rank: int) -> Tensor:
    return cases.reshape(-1, *[1] * rank)


def _only_signal(call: Call, flow: Dataflow) -> Value | None:
    """The one operand of a pointwise call that is no bound, scale or shift; None if there are several."""
    if flow.roles[call] is not Role.POINTWISE or call.op == "batch_norm" or len(call.inputs) > 1:
        return None
    return next(iter(call.inputs or call.operands), None)


def _range_of(step: Call, flow: Dataflow) -> tuple[float, float]:
    """The least and the most that a rounding can give, after any clamp or sigmoid on the way into it."""
    chain, call = [], step
    while (signal := _only_signal(call, flow)) is not None:
        chain.append((call, signal))
        origins = flow.origins(signal)
        if len(origins) != 1 or origins[0].call is None or origins[0].size != call.outputs[0].size:
            break
        call = origins[0].call
    rank = len(step.outputs[0].shape)
    reached = _column(_FAR, rank)
    for call, signal in reversed(chain):
        if call.op == "bucketize":
            return 0, call.operands[1].size
        operands = {value: reached if value is signal else _constant(value, rank) for value in call.operands}
        try:
            reached = _run(call, operands).double().nan_to_num()
        except RuntimeError:
            return -1e6, 1e6
    return reached.min().item(), reached.max().item()


def _cases(step: Call | None, flow: Dataflow) -> list[float]:
    """The outputs of a step function that are worth trying."""
    if step is not None and step.op in ops.SIGNS:
        return [-1, 1]
    if step is None or step.op not in ops.STEPS or step.op in ops.COMPARISONS:
        return [0, 1]
    low, high = (0.0, 1e6) if step.op == "poisson" else _range_of(step, flow)
    first = max(low, min(-_TRIED, high - 2 * _TRIED))
    return [first + number for number in range(int(min(high - first, 2 * _TRIED)) + 1)]


def _described(cases: Tensor) -> Levels:
    cases = cases.double()
    sizes = cases.abs()
    unit = sizes.masked_fill(sizes < 1e-12, torch.inf).amin(0)
    unit = unit.masked_fill(unit.isinf(), 1)
    multiples = sizes / unit
    whole = bool(((multiples - multiples.round()).abs() < _ROUNDING_ERROR).all())
    count = 1 + int((cases.sort(0).values.diff(dim=0) > 1e-12).sum(0).max())
    has_zero = bool((sizes.amin(0) < 1e-12).all())
    return Levels(count, compact(unit.float()) if whole else None, bool((cases < 0).any()), has_zero)


def levels_of(value: Value, flow: Dataflow, is_free: Callable[[Value], bool]) -> Levels:
    """`is_free` picks the origins that take each of their levels in turn. All else is computed from them."""
    free: list[Value] = []
    calls: set[Call] = set()
    waiting = [flow.origins(value)[-1]]
    while waiting:
        origin = waiting.pop()
        if is_free(origin):
            free += [] if origin in free else [origin]
        elif origin.call is not None and origin.call not in calls:
            calls.add(origin.call)
            operands = [flow.origins(operand)[-1] for operand in origin.call.operands]
            waiting += [operand for operand in operands if operand.varies or _holds_step(operand, is_free)]
    combinations = list(
        itertools.islice(itertools.product(*(_cases(x.call, flow) for x in free)), _MOST_COMBINATIONS + 1)
    )
    if not free or len(combinations) > _MOST_COMBINATIONS:
        return _UNKNOWN
    rank = max(len(x.shape) for x in (value, *free, *(call.outputs[0] for call in calls)))
    columns = torch.tensor(combinations, dtype=torch.float64).T
    known = {origin: _column(column, rank) for origin, column in zip(free, columns, strict=True)}

    def cases_of(operand: Value) -> Tensor:
        origin = flow.origins(operand)[-1]
        return known[origin] if origin in known else _constant(origin if operand.varies else operand, rank)

    try:
        for call in sorted(calls, key=lambda call: call.order):
            known[call.outputs[0]] = _run(call, {operand: cases_of(operand) for operand in call.operands})
        return _described(cases_of(value))
    except (RuntimeError, AssertionError):
        return _UNKNOWN


def _holds_step(constant: Value, is_free: Callable[[Value], bool], depth: int = 6) -> bool:
    """Whether a constant descends from a free origin, as the spikes of a first, blank step do."""
    if is_free(constant):
        return True
    operands = constant.call.operands if constant.call is not None and depth else []
    return any(_holds_step(operand, is_free, depth - 1) for operand in operands)


def has_few_levels(rounding: Call, flow: Dataflow) -> bool:
    """Whether a clamp, before a rounding or after it, leaves no more levels than spikes can have."""
    rounded = rounding.outputs[0]
    waiting = [rounded]
    while waiting:
        value = waiting.pop()
        assert value.call is not None
        may_limit = value is rounded or value.call.op in ops.CLAMPS
        if may_limit and levels_of(value, flow, lambda origin: origin is rounded).count <= MOST_LEVELS:
            return True
        for reader in flow.readers.get(value, ()):
            signal = _only_signal(reader, flow)
            if signal is not None and value in flow.origins(signal) and reader.op not in ops.STEPS:
                waiting.append(reader.outputs[0])
    return False
