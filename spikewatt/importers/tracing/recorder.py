"""Sees every torch operation of a run, and records those that descend from the sample."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from spikewatt.counts import DATA, Layer
from spikewatt.errors import UserError
from spikewatt.graph.signals import Analog, Carried, Spikes
from spikewatt.importers.tracing import operations as ops
from spikewatt.importers.tracing import tally
from spikewatt.importers.tracing.plumbing import CONSTANT, KEY, Flow, Tag, tag_of
from spikewatt.importers.tracing.trace import Call, Inexpressible, Trace, Value, mapped


class Refusal(UserError):
    """The run did something that cannot be counted."""


def _tensors(item: Any, found: list[Tensor]) -> list[Tensor]:
    for part in item:
        if isinstance(part, Tensor):
            found.append(part)
        elif isinstance(part, tuple | list):
            _tensors(part, found)
    return found


def spike_tally(spikes: Tensor) -> np.ndarray:
    """Spikes for each place along the leading axes, where time may lie."""
    leading = spikes.shape[: 2 if spikes.ndim > 2 else 1].numel()
    counts = spikes.reshape(leading, -1).sum(1, dtype=torch.float32)
    if (counts >= 2**24).any():  # no longer exact; doubles take a copy of the whole tensor
        counts = spikes.reshape(leading, -1).sum(1, dtype=torch.float64)
    return np.stack([np.zeros(leading, np.int64), counts.numpy().round().astype(np.int64)], axis=1)


class Recorder(TorchFunctionMode):
    def __init__(self, names: dict[int, str], counter: tally.Counter) -> None:
        super().__init__()
        self.trace, self.names, self.counter = Trace(), names, counter
        self.scopes: list[tuple[str, nn.Module | None, Any]] = [("", None, None)]  # each with its frame
        self.inside: nn.Module | None = None  # a neuron whose dynamics are not ours
        self.touched: set[int] = set()
        self.ages: dict[str, int] = {}  # the steps that such neurons have run
        self._exported, self._run = "", object()

    def give(self, tensor: Tensor, spikes: bool) -> Tensor:
        self.trace.data.append(Value(tuple(tensor.shape), run=self._run))
        setattr(tensor, KEY, Tag(self.trace.data[-1], Spikes() if spikes else Analog(DATA)))
        return tensor

    def tag(self, tensor: Tensor) -> Tag | None:
        """An autograd.Function that returns its argument gives a view of it, out of sight."""
        if not hasattr(tensor, KEY) and (base := tensor._base) is not None and hasattr(base, KEY):
            same = base.shape == tensor.shape and base.stride() == tensor.stride()
            if same or not tag_of(base):
                setattr(tensor, KEY, getattr(base, KEY))
        return tag_of(tensor)

    def start(self, op: str, given: Call | None = None, scope: str | None = None) -> Call:
        call = Call(op, self.scopes[-1][0] if scope is None else scope)

        def value(tensor: Tensor) -> Any:
            if tag := tag_of(tensor):
                if tag.value.run is not self._run:
                    raise Refusal(
                        f"{call.where} reads state from an earlier sample. Keep state in module attributes."
                    )
                call.inputs.append(tag.value)
            return tag.value if tag else tensor

        if given:
            call.args, call.function = mapped(given.args, Tensor, value), given.function
            call.kwargs = mapped(given.kwargs, Tensor, value) if given.kwargs else {}
        self.trace.calls.append(call)
        return call

    def emit(self, call: Call, tensor: Tensor, signal: Carried | None = None) -> Value:
        call.outputs.append(Value(tuple(tensor.shape), call, len(call.outputs), self._run))
        if signal:
            setattr(tensor, KEY, Tag(call.outputs[-1], signal))
        return call.outputs[-1]

    def require_seen(self, tensor: Tensor, reader: str) -> None:
        if not self.tag(tensor) and not hasattr(tensor, KEY) and (self._exported or tensor.any()):
            cause = self._exported or "NumPy, TorchScript or a compiled extension"
            raise Refusal(
                f"{reader} reads a tensor made out of sight ({cause}). Compute it with torch operations."
            )

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        op, in_place = ops.identify(function)
        tensors = _tensors(kwargs.values(), _tensors(args, [])) if kwargs else _tensors(args, [])
        if op in ops.ONE_OPERAND:
            del tensors[1:]
        if op in ops.RANDOM:
            self.trace.random = True
        if op not in ops.BLANKS and any([self.tag(tensor) for tensor in tensors]):  # noqa: C419
            target = kwargs.get("out", args[0] if in_place or kwargs.get("inplace") else None)
            return self._tracked(Call(op, self.scopes[-1][0], args, kwargs, function), tensors, target)
        result = function(*args, **kwargs)
        made = _tensors((args[0] if op == "setitem" else result,), [])
        if made:
            self.touched.update(map(id, tensors))
            seen = op in ops.BLANKS or all(hasattr(tensor, KEY) for tensor in tensors)
            seen = seen and not (self._exported and op in ("tensor", "as_tensor", "asarray", "new_tensor"))
            if op in ops.SYNAPSES and self._reads_state(
                given := Call(op, self.scopes[-1][0], args, kwargs, function)
            ):
                return self.synapses(given, result)
            for tensor in made:
                if seen:
                    setattr(tensor, KEY, CONSTANT)
                else:
                    vars(tensor).pop(KEY, None)
        return result

    def _reads_state(self, given: Call) -> bool:
        """Whether a product of constants is a layer's run on an initial state, or only sums on weights."""
        if given.op not in ops.PRODUCTS:
            return not isinstance(given.arg(0, "input"), nn.Parameter)
        factors = _tensors(given.args, [])[-2:]
        return len(factors) == 2 and any(
            not hasattr(x, KEY) or not x.any() for x in factors if id(x) not in self.names
        )

    def _tracked(self, given: Call, tensors: list[Tensor], target: Tensor | None) -> Any:
        op, function, args, kwargs = given.op, given.function, given.args, given.kwargs
        if op in ops.DROPOUTS and not given.arg(2, "training", given.kwargs.get("train", "alpha" not in op)):
            return given.arg(0, "input")
        if target is not None:
            given, tensors = self._before_writing(given, target)
        if op == "max_pool2d" and args and args[0].ndim == 4:  # the same maxima, several times faster
            result = function(
                args[0].contiguous(memory_format=torch.channels_last), *args[1:], **kwargs
            ).contiguous()
        else:
            result = function(*args, **kwargs)
        made = _tensors((result if target is None else target,), [])
        if not made:
            if op in ops.READS:
                self.trace.reads_values = True
                self.trace.problem = self.trace.problem or f"{given.where} hands a value to Python"
                self._exported = given.where if op in ops.EXPORTS else self._exported
            return result
        self.touched.update(map(id, tensors))
        if op in ops.SYNAPSES and (self.inside is None or any(x.ndim > 1 for x in self.inside.parameters())):
            return self.synapses(given, result)
        if op in ops.RESHAPES and result is tensors[0] and result.shape == getattr(result, KEY).value.shape:
            return result
        if op in ops.ONE_OPERAND:
            given = replace(given, args=given.args[:1], kwargs={})
            if op == "expand_as":
                given = replace(
                    given, op="expand", args=(args[0], tuple(result.shape)), function=Tensor.expand
                )
        self._admit(given, tensors, made[0])
        call = self.start(given.op, given)
        for tensor in made:
            self.emit(call, tensor)
        sited = op in ("add", "sub", "rsub", "cumsum", "lerp", "addcmul") or op in ops.COMPARISONS
        flow = Flow(call, given, tensors, self._site() if sited else None)
        for tensor, tag in zip(made, flow.tags_out(), strict=True):
            setattr(tensor, KEY, tag)
        if flow.fires and self.inside is None:
            call.site, call.age = self._site(), max(flow.ages.values(), default=0)
            call.row, call.tally = Layer(call.scope, "custom", made[0].numel()), spike_tally(made[0])
        elif flow.fires:
            getattr(made[0], KEY).ages = flow.ages
        if op in ops.DROPOUTS:
            self.trace.random = True
        if target is not None and target._base is not None:
            self._through_view(target, target._base)
        return result

    def _before_writing(self, given: Call, target: Tensor) -> tuple[Call, list[Tensor]]:
        """The call as it would be without writing: its target's old values are kept where they matter."""
        tag, kwargs = (
            tag_of(target),
            {key: x for key, x in given.kwargs.items() if key not in ("out", "inplace")},
        )
        old = (
            target.detach()
            if tag and (isinstance(tag.signal, Analog) or given.op == "setitem")
            else target.clone()
        )
        if hasattr(target, KEY):
            setattr(old, KEY, getattr(target, KEY))
        args = mapped(given.args, Tensor, lambda tensor: old if tensor is target else tensor)
        function = getattr(Tensor, given.op, given.function) if given.op in ops.MOVES else given.function
        kept = _tensors(kwargs.values(), _tensors(args, []))
        return Call(given.op, given.scope, args, kwargs, function), kept

    def _through_view(self, view: Tensor, base: Tensor) -> None:
        tags = [tag for tensor in (base, view) if (tag := tag_of(tensor))]
        call = self.start("writing into a view")
        call.inputs = [tag.value for tag in tags]
        plain = all(tag.signal == Spikes() for tag in tags)
        self.emit(call, base, Spikes() if plain else Analog(call.scope or call.op))

    def _admit(self, given: Call, tensors: list[Tensor], out: Tensor) -> None:
        """Refuse an operation that may hide synapses."""
        if self._exported:
            for tensor in tensors:
                self.require_seen(tensor, given.where)
        op, matrices = (
            given.op,
            [x for x in tensors if x.ndim > 1 and id(x if x._base is None else x._base) in self.names],
        )
        if op == "mul" and matrices and out.numel() > max(x.numel() for x in tensors if tag_of(x)):
            raise Refusal(
                f"{given.where} spreads its input over a weight matrix. Write it as a linear layer."
            )
        if not (op in ops.RESHAPES or ops.is_weightless(op) or (self.inside is not None and not matrices)):
            raise Refusal(
                f"{given.where} cannot be counted. Write it with linear, conv, matmul and elementwise steps."
            )

    def _site(self) -> tuple[Any, ...]:
        """The place in the code: the stack from the module's forward down to the operation."""
        name, _, top = self.scopes[-1]
        places, frame = [name], sys._getframe(3)
        while frame is not None and frame is not top:
            places += id(frame.f_code), frame.f_lasti  # type: ignore[arg-type]
            frame = frame.f_back  # type: ignore[assignment]
        return tuple(places)

    def _weights_name(self, weight: Tensor, op: str) -> str:
        scope, module, _ = self.scopes[-1]
        if tag_of(weight):
            return f"{scope}.{op}".lstrip(".")
        source = weight if weight._base is None else weight._base
        matrices = [x for x in module._parameters.values() if x is not None and x.ndim > 1] if module else []
        if scope and len(matrices) == 1 and matrices[0] is source:
            return scope
        return self.names.get(id(source), "").removesuffix(".weight") or scope or op

    def synapses(self, given: Call, result: Tensor, name: str = "") -> Tensor:
        try:
            parts = tally.operands(given)
        except Inexpressible as error:
            raise Refusal(f"{given.where} cannot be counted: {error}.") from None
        name = name or self._weights_name(parts.weight, given.op)
        self.require_seen(parts.input, f"Layer {name!r}")
        self.touched.add(id(parts.weight))
        call = self.start(given.op, given)
        call.row, call.tally = self.counter.count(name, given, parts, result.numel())
        if tag_of(parts.weight):
            call.site = self._site()
        self.emit(call, result, Analog(name))
        return result
