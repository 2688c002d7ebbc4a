"""A trace with its spelling taken out: where each value was computed, whatever moved it on the way.

Slicing, stacking and writing into buffers only move numbers. So does a straight-through estimator, whose
soft terms cancel. What is left are the calls that compute, and these are the *origins* of all values.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto

import torch
from torch import Tensor

from spikewatt.counts import DATA
from spikewatt.importers.torch.evidence.shadows import Shadows
from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, ModulePath, Trace, Value, mapped

_MOST_TERMS = 6
_NOTHING = Value((), torch.float32, None, constant=torch.zeros(()))  # the origin of padding alone
_Terms = dict[int, tuple[Value, float]]  # a sum: the factor of each term, by the term's number


class Role(Enum):
    MOVE = auto()
    POINTWISE = auto()
    MIXING = auto()  # it combines elements without weights, as pooling and softmax do
    WEIGHTS = auto()
    NEURON = auto()  # a known one, or the output of an opaque one


def _role(call: Call) -> Role:
    if call.op in (ops.NEURON, ops.OPAQUE):
        return Role.NEURON
    if call.op in ops.SYNAPSES:
        return Role.WEIGHTS
    if call.operands and arguments.is_move(call):
        return Role.MOVE
    return Role.POINTWISE if arguments.is_pointwise(call) else Role.MIXING


def _summed_weights(call: Call, reader: Call) -> int:
    """In `(weights * x).sum(axis)`, how many learned weights each sum has; otherwise 0."""
    weights = next((value for value in call.operands if value.learned), None)
    axes = arguments.reduced_axes(reader) if reader.op == "sum" else None
    if weights is None or len(call.inputs) != 1 or axes is None or len(axes) != 1:
        return 0
    shape = call.outputs[0].shape
    from_end = axes[0] - len(shape)
    spans_axis = -from_end <= len(weights.shape) and weights.shape[from_end] == shape[from_end]
    return shape[from_end] if spans_axis else 0


class Dataflow:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.roles = {call: _role(call) for call in trace.calls}
        self.same_as: dict[Value, Value] = {}  # moves that are not spelt as one
        self._find_weighted_sums()
        self._numbers: dict[Value, int] = {}
        self._first_of: dict[object, Value] = {}
        self._canonical: dict[Value, Value] = {}
        self._terms: dict[Value, _Terms] = {}
        self._origins: dict[Value, tuple[Value, ...]] = {}
        self._constants: set[Value] = set()  # that only seem to vary
        self._by_id: list[Value] = []
        self._shadows, self._shadowed = Shadows(), set[Value]()
        self.readers: dict[Value, list[Call]] = defaultdict(list)  # of each origin, among calls that compute
        self._sources: dict[Value, frozenset[str]] = {value: frozenset([DATA]) for value in trace.data}
        for call in trace.calls:
            self._number(call)
            self._name_step(call)
            self._cancel(call)
            self._follow(call)
        self._with_weights = {
            scope for call in trace.calls if self.roles[call] is Role.WEIGHTS for scope in call.path
        }
        self._live = self._find_live(self.same_as)
        self._read = self._find_live({})

    def origins(self, value: Value) -> tuple[Value, ...]:
        """The values, in the order of their making, whose elements this one holds."""
        if value.call is None or self.roles[value.call] is not Role.MOVE:
            return (value,)
        if value not in self._origins:
            shadow = self._shadows[value]
            ids = shadow.unique().tolist() if isinstance(shadow, Tensor) else [shadow]
            origins = [self._by_id[int(number) - 1] for number in ids if number]
            self._origins[value] = tuple(sorted(origins, key=order_of)) or (_NOTHING,)
        return self._origins[value]

    def moved(self, call: Call) -> list[Value]:
        """The operands whose elements a move copies."""
        same = self.same_as.get(call.outputs[0])
        return [same] if same else arguments.moved_operands(call)

    def parts(self, value: Value) -> tuple[Value, ...]:
        """Its origins; or, for a slice of one, the first value that was the same slice."""
        origins = self.origins(value)
        if len(origins) == 1 and value.size < origins[0].size:
            return (self._canonical[value],)
        return origins

    def is_slice(self, part: Value) -> bool:
        return part.call is not None and self.roles[part.call] is Role.MOVE

    def is_source(self, origin: Value) -> bool:
        """Whether it is the data, or comes from weights or from a neuron module."""
        if origin.call is None:
            return origin.varies
        return self.roles[origin.call] in (Role.WEIGHTS, Role.NEURON)

    def sources(self, value: Value) -> frozenset[str]:
        """The names of the nearest layers of weights and neuron modules before a value, or the data."""
        if value not in self._sources:
            origins = [origin for origin in self.origins(value) if origin is not value]
            self._sources[value] = frozenset().union(*map(self.sources, origins))
        return self._sources[value]

    def varies(self, value: Value) -> bool:
        """Whether it depends on the sample. A constant that was packed with something that does, does not."""
        return value.varies and not self._constants.issuperset(x for x in self.origins(value) if x.varies)

    def is_live(self, value: Value) -> bool:
        """Whether weights, a step function or the output depend on it."""
        return value in self._live

    def is_read(self, value: Value) -> bool:
        """The same, counting the terms that cancel in a straight-through estimator."""
        return value in self._read

    def has_no_weights(self, path: ModulePath) -> bool:
        """Whether the module at the end of a path is one of its own, and runs no layer of weights."""
        return len(path) > 1 and path[-1] not in self._with_weights

    def computing(self) -> Iterator[Call]:
        return (call for call in self.trace.calls if self.roles[call] is not Role.MOVE)

    def _find_weighted_sums(self) -> None:
        """A product that is only summed, over an axis of learned weights, is a layer written by hand."""
        readers = defaultdict(list)
        for call in self.trace.calls:
            for value in call.operands:
                if value.call is not None and value.call.op == "mul" and not value.call.in_place:
                    readers[value.call].append(call)
        lengths = {call: _summed_weights(call, own[0]) for call, own in readers.items() if len(own) == 1}
        scopes = {call.scope for call, length in lengths.items() if length > 1}
        for call, length in lengths.items():
            if length and call.scope in scopes:
                self.roles[call], call.weights_name = Role.WEIGHTS, call.scope or "weighted_sum"

    def _number_of(self, value: Value) -> int:
        return self._numbers.get(value, id(value))

    def _number(self, call: Call) -> None:
        """Give one number to values that the same operation makes from the same operands."""
        if call.op in ops.RESHAPES and call.operands:
            source, output = call.operands[0], call.outputs[0]
            self._canonical[output] = self._canonical.get(source, source)
            if source.shape == output.shape:
                self._numbers[output] = self._number_of(source)
                self._terms[output] = self._terms_of(source)
                return
        repeatable = call.operands and call.op not in ops.RANDOM and call.op not in ops.DROPOUTS
        if not repeatable or self.roles[call] in (Role.WEIGHTS, Role.NEURON) or call.position is None:
            self._canonical.update((output, output) for output in call.outputs)
            return
        spelt = repr(mapped((call.args, call.kwargs), Value, self._number_of))
        for output in call.outputs:
            first = self._first_of.setdefault((call.op, spelt, output.index, output.shape), output)
            self._numbers[output] = id(first)
            self._canonical.setdefault(output, first)

    def _name_step(self, call: Call) -> None:
        """Call `x - x % 1` a floor, and `x / abs(x)` a sign."""
        if len(call.operands) != 2:
            return
        first, second = call.operands
        maker = second.call
        of_first = maker is not None and [*map(self._number_of, maker.operands)] == [self._number_of(first)]
        if maker is not None and of_first:
            is_fraction = maker.op == "frac" or (
                maker.op in ("mod", "remainder", "fmod") and maker.args[1] == 1
            )
            if call.op == "sub" and is_fraction:
                call.op = "floor"
            elif call.op == "div" and maker.op == "abs":
                call.op = "sign"
        elif call.op == "copysign" and first.constant is not None and bool((first.constant.abs() == 1).all()):
            call.op = "sign"

    def _terms_of(self, value: Value) -> _Terms:
        return self._terms.get(value, {self._number_of(value): (value, 1)})

    def _cancel(self, call: Call) -> None:
        """Find the sums in which all terms but one cancel, and sums over a single element."""
        output = call.outputs[0]
        if arguments.reduced_axes(call) is not None and call.operands[0].size == output.size:
            if len(call.outputs) == 1:
                self.roles[call], self.same_as[output] = Role.MOVE, call.operands[0]
            return
        factors = call.operands if call.op == "mul" else call.operands[:1] if call.op == "div" else []
        if any(not self._terms_of(value) for value in factors):
            self._terms[output] = {}
        if call.op not in ("add", "sub", "rsub") or len(call.operands) != 2:
            return
        terms: _Terms = {}
        for operand, sign in zip(call.operands, arguments.sum_factors(call), strict=True):
            for number, (value, factor) in self._terms_of(operand).items():
                terms[number] = value, terms.get(number, (value, 0))[1] + sign * factor
        terms = {number: term for number, term in terms.items() if term[1]}
        if len(terms) <= _MOST_TERMS:
            self._terms[output] = terms
        if len(terms) == 1:
            ((left, factor),) = terms.values()
            if factor == 1 and left.shape == output.shape:
                self.roles[call], self.same_as[output] = Role.MOVE, left
                self._canonical[output] = self._canonical.get(left, left)

    def _follow(self, call: Call) -> None:
        role = self.roles[call]
        if role is Role.MOVE:
            self._follow_move(call)
            return
        for operand in call.operands:
            for origin in self.origins(operand):
                self.readers[origin].append(call)
        if role is Role.WEIGHTS or role is Role.NEURON:
            sources = frozenset([call.weights_name or call.scope])
        else:
            sources = frozenset().union(*map(self.sources, call.operands))
        self._sources.update((output, sources) for output in call.outputs)
        if role is not Role.NEURON and call.inputs and not any(map(self.varies, call.inputs)):
            self._constants.update(call.outputs)

    def _follow_move(self, call: Call) -> None:
        for value in self.moved(call):
            if value not in self._shadowed:
                self._shadowed.add(value)
                self._by_id.append(value)
                self._shadows[value] = float(len(self._by_id))
        if call.outputs[0] in self.same_as:
            self._shadows.reshape(self.same_as[call.outputs[0]], call.outputs[0])
        else:
            self._shadows.move(call)
        self._shadowed.update(call.outputs)

    def _find_live(self, same_as: dict[Value, Value]) -> set[Value]:
        live = {returned.value for returned in self.trace.returned}
        for call in reversed(self.trace.calls):
            matters = self.roles[call] in (Role.WEIGHTS, Role.NEURON) or call.op in ops.STEPS
            if matters or not live.isdisjoint(call.outputs):
                live.update([same_as[x] for x in call.outputs if x in same_as] or call.operands)
        return live


def order_of(value: Value) -> int:
    """When a value was made; -1 for the data and for what the module holds."""
    return -1 if value.call is None else value.call.order
