"""The torch executor's count of synaptic operations: each input times the weights that it meets."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikewatt.counts import SYNAPSE_FIELDS, Layer
from spikewatt.engine.kernels.compiling import compiled
from spikewatt.graph.signals import Analog, Spikes
from spikewatt.importers.tracing import operations as ops
from spikewatt.importers.tracing.plumbing import arrivals, tag_of
from spikewatt.importers.tracing.trace import Call, Inexpressible

ONE_TO_ONE = "one_to_one"
CONSTANT_INPUT = "a constant"
_FIELDS = len(SYNAPSE_FIELDS)


@compiled
def _count(x: np.ndarray, fans: np.ndarray, fans_all: np.ndarray) -> np.ndarray:
    """`x` is [positions, inputs]. Equal stretches of positions share a row of the fans."""
    table = np.zeros((len(x), _FIELDS), np.int64)
    for position in range(len(x)):
        row, fan, every = (
            x[position],
            fans[position * len(fans) // len(x)],
            fans_all[position * len(fans_all) // len(x)],
        )
        events = ones = graded = graded_all = 0
        for at in range(len(row)):
            events += row[at] != 0
            ones += row[at] == 1
            graded += fan[at] * (row[at] != 0)
            graded_all += every[at] * (row[at] != 0)
        units, fractions, unit_ops, unit_ops_all = events, 0, graded, graded_all
        for at in range(len(row) if ones < events else 0):
            whole = (row[at] >= 0) & (row[at] < 2**31) & (row[at] == np.floor(row[at]))
            more = (int(row[at]) if whole else 0) - (row[at] != 0)
            units, fractions = units + more, fractions + (not whole)
            unit_ops, unit_ops_all = unit_ops + more * fan[at], unit_ops_all + more * every[at]
        for field, count in enumerate((events, units, fractions, graded, unit_ops, graded_all, unit_ops_all)):
            table[position, field + 1] = count
    return table


@dataclass(frozen=True)
class Operands:
    input: Tensor
    weight: Tensor
    flipped: bool = False  # the input is the second factor of a product


def operands(given: Call) -> Operands:
    """Which tensor is the input. Of two activations it is the one that spikes (counting rule 7)."""
    if given.op not in ops.PRODUCTS:
        return Operands(given.arg(0, "input"), given.arg(1, "weight"))
    items = [*given.args, *(x for key, x in given.kwargs.items() if key != "input" or not given.args)]
    items = [*items[1]] if given.op == "einsum" and isinstance(items[1], list | tuple) else items
    factors = [x for x in items if isinstance(x, Tensor)][given.op in ("addmm", "baddbmm") :]
    if len(factors) != 2:
        raise Inexpressible(f"it has {len(factors)} operands; write it as products of two")
    left, right = factors[::-1] if given.op == "rmatmul" else factors

    def rank(x: Tensor) -> int:
        tag = tag_of(x)
        return (
            2 + isinstance(tag.signal, Spikes)
            if tag
            else not isinstance(x, torch.nn.Parameter) and not x.any()
        )

    return Operands(right, left, True) if rank(right) > rank(left) else Operands(left, right)


def _reach(apply: Callable[[Tensor, Tensor], Tensor], shape: tuple[int, ...], mask: Tensor) -> Tensor:
    """How many of the weights in `mask` each input meets: the gradient of the sum of all outputs."""
    with torch.enable_grad():
        x = torch.zeros(shape, requires_grad=True)
        return torch.autograd.grad(apply(x, mask.float()).sum(), x)[0].round()


class Counter:
    """Keeps the fans of each weight between calls."""

    def __init__(self) -> None:
        self._kept: dict[Any, tuple[Tensor, int, Any]] = {}

    def _once(self, key: Any, weight: Tensor, make: Callable[[], Any]) -> Any:
        if tag_of(weight):
            return make()
        old, version, made = self._kept.get(key, (None, 0, None))
        if old is None or version != old._version or not (old is weight or torch.equal(old, weight)):
            made = make()
            self._kept[key] = weight, weight._version, made
        return made

    def count(self, name: str, given: Call, parts: Operands, outputs: int) -> tuple[Layer, np.ndarray]:
        """The row of one whole call, and its counts for equal stretches of its output."""
        tag = tag_of(parts.input)
        spikes = tag is not None and isinstance(tag.signal, Spikes)
        x, weight, op = arrivals(parts.input) if spikes else parts.input, parts.weight, given.op
        inputs, kind, merged = x.numel(), "matmul" if tag_of(weight) else "linear", 1
        if op in ops.CONVOLUTIONS:
            shape, kind = x.shape[1 - weight.ndim :], "conv"
            dense = (inputs if "transpose" in op else outputs) * math.prod(weight.shape[1:])
            x, options = (
                x.reshape(-1, math.prod(shape)),
                {k: v for k, v in given.kwargs.items() if k != "bias"},
            )
            options = {k: v for k, v in options.items() if k not in ("input", "weight")}

            def fan(mask: Tensor) -> Tensor:
                def apply(x: Tensor, w: Tensor) -> Tensor:
                    return given.function(x, w, None, *given.args[3:], **options)

                return _reach(apply, (1, *shape), mask)

            key: Any = shape, repr((given.args[3:], options))
        elif op == ONE_TO_ONE:
            shape, kind, dense = x.shape[1:], "one-to-one", inputs
            x, key = x.reshape(len(x), -1), shape
            weight = weight.expand(1, *shape)

            def fan(mask: Tensor) -> Tensor:
                return mask
        elif op == "einsum":
            equation, shape = given.args[0].replace(" ", ""), x.shape
            own = equation.partition("->")[0].split(",")[parts.flipped]
            shared = [a == b != "." for a, b in zip(own, equation.partition("->")[2], strict=False)]
            x, key, dense = (
                x.reshape(math.prod(shape[: [*shared, False].index(False)]), -1),
                (shape, equation),
                0,
            )

            def fan(mask: Tensor) -> Tensor:
                return _reach(
                    lambda *both: torch.einsum(equation, *both[:: 1 - 2 * parts.flipped]), shape, mask
                )
        else:  # as [..., n, k] against weights of [..., m, k]
            x = x.mT if parts.flipped and x.ndim > 1 else x
            weight = weight.mT if op != "linear" and not parts.flipped and weight.ndim > 1 else weight
            x, weight = torch.atleast_2d(x), weight if weight.ndim > 1 else weight[None]
            batch = (
                torch.broadcast_shapes(x.shape[:-2], weight.shape[:-2]) if weight.ndim > 2 else x.shape[:-2]
            )
            key, dense, merged = (
                batch * (weight.ndim > 2),
                outputs * x.shape[-1],
                x.shape[-2] if parts.flipped else 1,
            )
            x = x.expand(*batch, *x.shape[-2:]).reshape(-1, x.shape[-1])

            def fan(mask: Tensor) -> Tensor:
                return mask.sum(-2).expand(*key, -1)

        def fans() -> tuple[np.ndarray, np.ndarray, int, int]:
            masks = weight != 0, torch.ones(1, dtype=torch.bool).expand(weight.shape)
            nonzero, every = (fan(mask).reshape(-1, x.shape[1]).int().contiguous().numpy() for mask in masks)
            return nonzero, every, int(masks[0].sum()), int(every.sum(dtype=np.int64))

        nonzero, every, kept, reached = self._once((name, op, parts.flipped, key), parts.weight, fans)
        table = _count(x.float().contiguous().numpy(), nonzero, every)
        stored, connections = not tag_of(parts.weight), reached * (len(x) // len(every))
        row = Layer(
            name,
            kind,
            outputs,
            reads="spikes" if spikes else "analog",
            source=tag.signal.source
            if tag and isinstance(tag.signal, Analog)
            else ""
            if tag
            else CONSTANT_INPUT,
            inputs=inputs,
            dense_macs=dense or connections,
            connections=connections,
            weights=weight.numel() * stored,
            nonzero_weights=kept * stored,
        )
        return row, table.reshape(-1, merged, _FIELDS).sum(axis=1) if merged > 1 else table
