"""Sees every torch operation of a run, and records which tensors it read and made.

A write in place becomes a call that makes a new version of its target, so no Value ever changes.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from spikewatt.importers.torch.tracing import memory, spelling
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.memory import Region
from spikewatt.importers.torch.tracing.observer import Observer, execute
from spikewatt.importers.torch.tracing.trace import Call, Refusal, Trace, Value, mapped, tensors_in

_TAG = "_spikewatt"
_FROM_PYTHON = ("tensor", "as_tensor", "asarray", "new_tensor")


@dataclass(slots=True)
class _Tag:
    """What a tensor holds now. It lives on the tensor, and goes with it."""

    value: Value
    writes_seen: int = 0  # into its base, when the value was made
    writes: list[Region] = field(default_factory=list)  # into its own memory, if it is a base

    def __deepcopy__(self, memo: Any) -> None:
        """A copy of a tensor is tagged anew."""


def depends_on_a_sample(item: Any) -> bool:
    tag = getattr(item, _TAG, None)
    return isinstance(tag, _Tag) and tag.value.varies


def untag(tensor: Tensor) -> None:
    vars(tensor).pop(_TAG, None)


def _works_on_weights_alone(call: Call) -> bool:
    """As in pruning, quantising or multiplying out weights. A layer that runs on a constant does not."""
    if call.op in ops.SYNAPSES:
        return all(value.matrix or value.parameter for value in call.operands)
    return not call.inputs and any(value.matrix for value in call.operands)


class Recorder(Observer):
    """`parameters` has the names of the module's parameters, and `held` all of its tensors, by their ids."""

    def __init__(self, parameters: Mapping[int, str], held: Set[int]) -> None:
        super().__init__()
        self.trace = Trace()
        self.used_parameters: set[int] = set()
        self._parameters, self._held = parameters, held
        self._leaves: dict[int, tuple[Tensor, _Tag]] = {}  # constants that the run found, and did not make
        self._exported_by = ""  # the operation that last handed a tensor to NumPy or Python
        self._run = object()

    def give(self, sample: Tensor) -> Tensor:
        """Mark a tensor as the data."""
        self.trace.data.append(Value(tuple(sample.shape), sample.dtype, self._run))
        self._assign(sample, self.trace.data[-1])
        return sample

    def value_of(self, tensor: Tensor) -> Value:
        """What a tensor holds now, after any write into memory that it shares."""
        base = memory.base_of(tensor)
        if base is None:
            return self._tag(tensor).value
        tag, base_tag = getattr(tensor, _TAG, None), self._tag(base)
        if tag is not None and tag.value.run is self._run:
            unseen = base_tag.writes[tag.writes_seen :]
            tag.writes_seen += len(unseen)
            if not unseen or not any(map(Region.of(tensor).may_overlap, unseen)):
                return tag.value
        if not base_tag.value.varies and base_tag.value.call is None:
            return self._tag(tensor).value
        whole, part = Region.of(base), Region.of(tensor)
        if whole == part:
            self._assign(tensor, base_tag.value)
            return base_tag.value
        call = self.call(ops.VIEW, memory.viewer(whole, part), (base_tag.value,), made_up=True)
        return self.emit(call, tensor)

    def _tag(self, tensor: Tensor) -> _Tag:
        tag = getattr(tensor, _TAG, None)
        if tag is not None and tag.value.run is self._run:
            return tag
        if tag is not None and tag.value.varies:
            place = repr(self.running[-1][0][-1] or "forward")
            raise Refusal(f"{place} reads state from an earlier sample. Keep state in module attributes.")
        if id(tensor) not in self._leaves:
            name = self._parameter_name(tensor)
            if nn.parameter.is_lazy(tensor):
                return _Tag(Value((), tensor.dtype, self._run, constant=tensor, matrix=name))
            value = Value(tuple(tensor.shape), tensor.dtype, self._run, constant=tensor, parameter=name)
            value.learned, value.seen = bool(name), bool(name) or id(tensor) in self._held
            value.matrix = name if sum(size > 1 for size in tensor.shape) > 1 else ""
            self._leaves[id(tensor)] = tensor, _Tag(value)
        return self._leaves[id(tensor)][1]

    def _parameter_name(self, tensor: Tensor) -> str:
        base = memory.base_of(tensor)
        source = tensor if base is None or id(tensor) in self._parameters else base
        if id(source) in self._parameters:
            self.used_parameters.add(id(source))
        return self._parameters.get(id(source), "")

    def _assign(self, tensor: Tensor, value: Value) -> None:
        base = memory.base_of(tensor)
        known = hasattr(tensor, _TAG) or id(tensor) in self._leaves
        writes = self._tag(tensor).writes if known else []
        setattr(tensor, _TAG, _Tag(value, 0 if base is None else len(self._tag(base).writes), writes))

    def call(self, op: str, function: Any, args: tuple[Any, ...], made_up: bool = False) -> Call:
        """Add a call whose arguments are Values already."""
        call = Call(op, self.running[-1][0], function, args, operands=tensors_in(args, Value))
        call.position = None if made_up else self.position
        self._append(call)
        return call

    def _append(self, call: Call) -> None:
        call.order = len(self.trace.calls)
        self.trace.calls.append(call)

    def emit(self, call: Call, tensor: Tensor) -> Value:
        """Make a tensor the next output of a call."""
        value = Value(tuple(tensor.shape), tensor.dtype, self._run, call, len(call.outputs))
        if call.op not in (ops.NEURON, ops.OPAQUE) and not call.inputs:
            value.parameter = self._parameter_name(tensor)
            value.learned = any(operand.learned for operand in call.operands)
            value.seen = all(operand.seen for operand in call.operands)
            value.seen &= not (self._exported_by and call.op in _FROM_PYTHON)
            may_change = memory.base_of(tensor) is not None and not value.parameter
            value.constant = tensor.clone() if may_change else tensor
        call.outputs.append(value)
        self._assign(tensor, value)
        return value

    def require_seen(self, value: Value, reader: str) -> None:
        if not value.seen and (self._exported_by or not value.blank):
            cause = self._exported_by or "NumPy, TorchScript or a compiled extension"
            raise Refusal(
                f"{reader} reads a tensor made out of sight ({cause}). Compute it with torch operations."
            )

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        op, in_place = ops.identify(function)
        if op in ops.METADATA:
            return function(*args, **kwargs)
        target = kwargs.get("out", args[0] if args and (in_place or kwargs.get("inplace")) else None)
        if not isinstance(target, Tensor):
            target = None
        call = self._described(Call(op, self.running[-1][0], function, args, kwargs, in_place=in_place))
        self.trace.last_attempted = call
        if op in ops.FUSED and call.inputs:
            raise _uncountable(call)
        if target is not None and op not in ops.RESHAPES:
            self._keep_constant(target)
        result = execute(function, args, kwargs)
        made = tensors_in([result if target is None else target]) if self.advance(function, result) else []
        call.position = self.position
        if op in ops.RANDOM or (op in ops.DROPOUTS and result is not args[0]):
            self.trace.random = True
        if not made:
            self._note_read(call)
        elif not self._changed_nothing(call, args, made[0], target):
            if op in ops.ALIASES:
                memory.share(made[0], args[0])
            self._record(call, made)
            if target is not None and op != "set_data" and not spelling.changes_only_shape(op):
                self._wrote(target)
        return result

    def _described(self, call: Call) -> Call:
        """The call with Values in place of its tensors, and without arguments that are no data."""
        args = call.args
        kwargs = {key: item for key, item in call.kwargs.items() if key not in ("out", "inplace")}
        if call.op in ops.BLANKS or (call.op in ops.FILLS and call.in_place):
            args = args[1:]
        elif call.op in ops.ONE_OPERAND:
            args, kwargs = args[:1], {}
        elif call.op == "setitem" and not isinstance(args[2], Tensor):
            args = (*args[:2], torch.as_tensor(args[2], dtype=args[0].dtype))
            self._tag(args[2]).value.seen = True
        call.args, call.kwargs = mapped((args, kwargs), Tensor, self.value_of)
        call.operands = tensors_in([*call.args, *call.kwargs.values()], Value)
        return call

    def _keep_constant(self, target: Tensor) -> None:
        """Before a write, let the calls that read a constant keep what it was."""
        base = memory.base_of(target)
        for tensor in (target,) if base is None else (target, base):
            value = self._tag(tensor).value
            if value.constant is tensor and not value.matrix:
                value.constant = tensor.clone()

    def _note_read(self, call: Call) -> None:
        if call.op not in ops.READS:
            return
        if call.inputs:
            self.trace.problem = self.trace.problem or f"{call.where} hands a value to Python"
        if call.inputs and call.op in ops.EXPORTS:
            self._exported_by = call.where
        if call.inputs or self.trace.random:
            self.trace.may_branch = True

    def _changed_nothing(self, call: Call, args: tuple[Any, ...], made: Tensor, target: Any) -> bool:
        """As when a tensor is made contiguous a second time, or dropout runs in eval mode."""
        if not args or made is not args[0] or not call.operands or made.shape != call.operands[0].shape:
            return False
        if call.op in ops.DROPOUTS:
            return not call.arg(2, "training", call.kwargs.get("train", "alpha" not in call.op))
        return target is None or call.op in ops.RESHAPES

    def _record(self, call: Call, made: list[Tensor]) -> None:
        if _works_on_weights_alone(call):
            self._derive_weights(call, made)
            return
        spelling.normalise(call, made[0])
        if call.op in ops.SYNAPSES:
            call.weights_name = self._weights_name(call)
            self._require_input_seen(call)
        elif call.inputs:
            self._admit(call, made[0])
        if call.op == ops.SELECTION:
            self.trace.may_branch = True  # the shape of its result depends on the sample
        self._append(call)
        for tensor in made:
            self.emit(call, tensor)

    def _derive_weights(self, call: Call, made: list[Tensor]) -> None:
        """Work on weights alone is not recorded, since that would keep each intermediate matrix."""
        source = next(
            value.matrix or value.parameter
            for value in call.operands
            if value.matrix or call.op in ops.SYNAPSES
        )
        for tensor in made:
            value = Value(tuple(tensor.shape), tensor.dtype, self._run, constant=tensor, learned=True)
            value.parameter, value.matrix = self._parameter_name(tensor), source
            self._assign(tensor, value)

    def _wrote(self, target: Tensor) -> None:
        """Pass a write on to the tensor whose memory it changed."""
        base, part = memory.base_of(target), Region.of(target)
        written = self._tag(target)
        if base is None:
            written.writes.append(part)
            return
        base_tag, whole = self._tag(base), Region.of(base)
        base_tag.writes.append(part)
        written.writes_seen = len(base_tag.writes)
        if whole == part:
            self._assign(base, written.value)
        elif written.value.varies or not base_tag.value.matrix:
            operands = (base_tag.value, written.value)
            self.emit(self.call(ops.WRITE, memory.writer(whole, part), operands, made_up=True), base)

    def _require_input_seen(self, call: Call) -> None:
        factors = call.operands[:1] if call.op in ops.CONVOLUTIONS or call.op == "linear" else call.operands
        if not any(factor.varies for factor in factors):
            for factor in factors:
                self.require_seen(factor, f"Layer {call.weights_name!r}")

    def _admit(self, call: Call, output: Tensor) -> None:
        """Refuse an operation that may hide synapses."""
        if self._exported_by:
            for operand in call.operands:
                self.require_seen(operand, call.where)
        has_matrix = any(value.parameter and len(value.shape) > 1 for value in call.operands)
        if call.op == "mul" and has_matrix and output.numel() > max(value.size for value in call.inputs):
            raise Refusal(f"{call.where} spreads its input over a weight matrix. Write it as a linear layer.")
        within_neuron = self.inside is not None and not has_matrix
        if not (ops.is_weightless(call.op) or within_neuron):
            raise _uncountable(call)

    def _weights_name(self, call: Call) -> str:
        """A layer's row is named after its module, or after its parameter where the module has several."""
        factors = call.operands[1:] if call.op in ("addmm", "baddbmm") else call.operands[:2]
        if all(factor.varies for factor in factors):
            return f"{call.scope}.{call.op}".lstrip(".")
        weights = next((x for x in reversed(factors) if x.parameter or x.matrix), None)
        name = "" if weights is None else weights.parameter or weights.matrix
        module = self.running[-1][1]
        if call.scope and module is not None and name.startswith(f"{call.scope}."):
            own = [x for x in module._parameters.values() if x is not None and x.ndim > 1]
            is_only_one = [self._parameters.get(id(x)) for x in own] == [name]
            makes_its_weights = weights is not None and not weights.parameter and hasattr(module, "weight")
            if is_only_one or makes_its_weights:
                return call.scope
        return name.removesuffix(".weight") or call.scope or call.op


def _uncountable(call: Call) -> Refusal:
    return Refusal(
        f"{call.where} cannot be counted. Write it with linear, conv, matmul and elementwise steps."
    )
