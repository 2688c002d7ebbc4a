"""One step of one torch operation, as nodes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from spikewatt.graph import nodes as n
from spikewatt.importers.torch.to_graph.terms import Term, Terms
from spikewatt.importers.torch.to_graph.timeline import Pick, core, step_shape
from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Inexpressible, Value

Read = Callable[[Value], Term]


def spread(constant: Any, over: n.Shape, shape: n.Shape, call: Call) -> n.Parameter:
    """A constant that broadcasts against a step of shape `over`, as a parameter of a node of `shape`."""
    array = (
        torch.as_tensor(constant, dtype=torch.float64).detach().numpy().clip(-1e38, 1e38)
    )  # a threshold may be inf
    if array.min() == array.max():
        return float(array.flat[0])
    try:
        array = np.broadcast_to(array, (1,) * (array.ndim - len(over)) + over).reshape(shape)
    except ValueError:
        raise Inexpressible(f"{call.where} has a constant that changes from step to step") from None
    for axis in range(array.ndim):
        first = array.take([0], axis) if array.strides[axis] else array[(slice(None),) * axis + (slice(1),)]
        array = first if not array.strides[axis] or (array == first).all() else array
    return array.copy()


class Translator:
    def __init__(self, terms: Terms, steps: int) -> None:
        self.terms, self.steps = terms, steps

    def name(self, call: Call) -> str:
        if call.neuron is not None:
            return call.neuron.name
        return call.weights_name or f"{call.scope}:{call.op}".lstrip(":")

    def _items(self, call: Call, term: Term, value: Value, axes: int) -> Term:
        """The input as the last `axes` axes of a value, which must be all that one step holds."""
        shape = value.shape[-axes:]
        if term.size != math.prod(shape) or step_shape(value, self.steps)[-axes:] != shape:
            raise Inexpressible(f"{call.where} runs on several items in one step")
        return self.terms.shaped(term, shape)

    def affine(self, call: Call, term: Term, scale: Any, shift: Any = 0.0) -> Term:
        over = step_shape(call.outputs[0], self.steps)
        if term.size != math.prod(over):
            raise Inexpressible(f"{call.where} broadcasts its input")
        scale, shift = (spread(x, over, term.shape, call) for x in (scale, shift))
        if np.all(np.equal(scale, 1)) and not np.any(shift):
            return term
        name = f"{self.name(call)}:scale" if call.neuron else self.name(call)
        return self.terms.of(n.Affine(name=name, scale=scale, shift=shift), term)

    def added(self, call: Call, parts: list[Term]) -> Term:
        if len({part.size for part in parts}) > 1:
            raise Inexpressible(f"{call.where} broadcasts one input against another")
        shaped = [self.terms.shaped(part, parts[0].shape) for part in parts]
        return (
            self.terms.of(n.Add(name=f"{call.scope}:add".lstrip(":")), *shaped)
            if len(parts) > 1
            else parts[0]
        )

    def moved(self, call: Call, pick: Pick, parts: list[Term], out: Value) -> Term:
        if not parts:
            raise Inexpressible(f"{call.where} keeps nothing of its input")
        term = parts[0]
        if len(parts) > 1:
            if len({part.shape[1:] for part in parts}) > 1:
                parts = [self.terms.shaped(part, (part.size,)) for part in parts]
            term = self.terms.of(n.Concat(name=self.name(call)), *parts)
        if pick.index is None:
            return term
        index = pick.index.reshape(core(step_shape(out, self.steps)))
        return self.terms.of(n.Gather(name=self.name(call), index=index), term)

    def reduced(self, call: Call, term: Term, axes: tuple[int, ...]) -> Term:
        """A sum, mean or maximum within one step: a global pool, or a vote."""
        shape = step_shape(call.inputs[0], self.steps)
        window = math.prod(shape[axis] for axis in axes if axis < len(shape))
        if window == 1:
            return term
        order = (
            np.arange(term.size).reshape(shape).transpose(sorted(range(len(shape)), key=axes.__contains__))
        )
        if (np.diff(order.ravel()) != 1).any():
            term = self.terms.of(
                n.Gather(name=f"{self.name(call)}:order", index=order.reshape(-1, window)), term
            )
        if math.prod(term.shape[1:]) != window or len(term.shape) > 3:
            term = self.terms.shaped(term, (1, term.size))
        sizes = term.shape[1:] if math.prod(term.shape[1:]) == window else (window,)
        mode: Any = {"sum": "sum", "nansum": "sum", "mean": "avg"}.get(call.op, "max")
        return self.terms.of(
            n.Pool(name=self.name(call), mode=mode, windows=tuple(n.Window(k, k) for k in sizes)), term
        )

    def computed(self, call: Call, read: Read) -> Term:
        op, first, second = call.op, call.arg(0, "input"), call.arg(1, "other")
        if op in ops.SYNAPSES:
            return self._synapses(call, read)
        if op in ("add", "sub", "rsub"):
            pairs = zip((first, second), arguments.sum_factors(call), strict=True)
            parts, shift = [], 0.0
            for operand, factor in pairs:
                if isinstance(operand, Value):
                    parts.append(read(operand) if factor == 1 else self.affine(call, read(operand), factor))
                else:
                    shift = operand * factor
            return self.affine(call, self.added(call, parts), 1.0, shift)
        if len(call.inputs) != 1:
            raise Inexpressible(call.where)
        value = call.inputs[0]
        if op == "mul":
            return self.affine(call, read(value), second if first is value else first)
        if op in ("neg", "div") and first is value:
            return self.affine(
                call, read(value), -1.0 if op == "neg" else 1 / torch.as_tensor(second, dtype=torch.float64)
            )
        if op == "batch_norm" and (affine := arguments.normalisation(call)):
            return self.affine(call, read(value), *affine)
        if op == "relu":
            return self.terms.of(n.ReLU(name=call.scope or op), read(value))
        if op in ops.POOLS and (node := arguments.pool(call)) and (axes := len(node.windows)) < 3:
            term, over = read(value), step_shape(value, self.steps)
            if over[-axes:] != value.shape[-axes:]:
                raise Inexpressible(f"{call.where} pools over time")
            term = self.terms.shaped(term, (math.prod(over[:-axes]), *over[-axes:]))
            term = self.terms.of(replace(node, name=call.scope or op), term)
            return self.affine(call, term, 1 / (arguments.divisor_override(call) or 1))
        raise Inexpressible(call.where)

    def _synapses(self, call: Call, read: Read) -> Term:
        op, name, terms = call.op, self.name(call), self.terms
        args = call.args[1:] + call.args[:1] if op == "addmm" and not call.kwargs else call.args
        x, weight, bias = map(replace(call, args=args).arg, range(3), ("input", "weight", "bias"))
        if call.inputs != [x] or not isinstance(weight, torch.Tensor):
            raise Inexpressible(call.where)
        if op == ops.ONE_TO_ONE:
            term = read(x)
            weights = np.asarray(spread(weight, step_shape(x, self.steps), term.shape, call), np.float32)
            return terms.of(n.OneToOne(name=name, weight=weights), term)
        offsets = None if bias is None else terms.weights(bias)
        if (
            op in ("linear", "matmul", "mm", "addmm")
            and weight.ndim == 2
            and (bias is None or bias.ndim == 1)
        ):
            linear = n.Linear(
                name=name, weight=terms.weights(weight, transposed=op != "linear"), bias=offsets
            )
            return terms.of(linear, self._items(call, read(x), x, 1))
        if op not in ("conv1d", "conv2d"):
            raise Inexpressible(call.where)
        windows, groups = arguments.windows(call), call.arg(6, "groups", 1)
        conv = n.Conv(name=name, weight=terms.weights(weight), bias=offsets, windows=windows, groups=groups)
        return terms.of(conv, self._items(call, read(x), x, weight.ndim - 1))
