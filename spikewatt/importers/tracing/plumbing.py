"""Which tensors are spikes, read from the operations that made them (counting rules 2 and 3).

graph/signals.py does the same for a graph. A tag lives on its tensor, and goes with it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikewatt.graph import signals
from spikewatt.graph.signals import Analog, Carried, Spikes
from spikewatt.importers.tracing import operations as ops
from spikewatt.importers.tracing.trace import Call, Value, mapped

KEY = "_spikewatt"  # holds a Tag, or CONSTANT. A tensor with neither was made out of sight.
CONSTANT = "constant"
_TERMS = 4


@dataclass(eq=False, slots=True)
class Tag:
    value: Value
    signal: Carried
    arrivals: Tensor | None = None  # the number of spikes, where the unit does not give it
    whole: bool = False
    bounded: bool = False  # below, by 0 or more
    inverted: bool = False  # it is 1 − spikes
    ages: dict[Any, int] = field(default_factory=dict)  # how often each sum in the code has added to it
    # It as a sum of a few other tensors, each with its factor, and with its tag if it is spikes.
    terms: "dict[Value, tuple[float, Tag | None]] | None" = None

    @property
    def age(self) -> int:
        return max(self.ages.values(), default=0)


def tag_of(item: Any) -> Tag | None:
    tag = getattr(item, KEY, None)
    return tag if isinstance(tag, Tag) else None


def arrivals(tensor: Tensor) -> Tensor:
    """How many spikes stand at each place of a tensor of spikes. A constant has none."""
    tag = tag_of(tensor)
    if tag is None:
        return torch.zeros_like(tensor, dtype=torch.float32)
    if tag.arrivals is not None:
        return tag.arrivals
    assert isinstance(tag.signal, Spikes) and tag.signal.unit
    return tensor.float() if tag.signal.unit == 1 else (tensor.float() / tag.signal.unit).round()


def _numbers(constant: Any) -> Any:
    return constant.double().numpy() if isinstance(constant, Tensor) else constant


class Flow:
    """One operation's effect on tags. `given` is its call with the tensors as they were before it ran."""

    def __init__(self, call: Call, given: Call, tensors: Sequence[Tensor], site: Any) -> None:
        self.call, self.given, self.site = call, given, site
        self.tracked = [tensor for tensor in tensors if tag_of(tensor)]
        self.tags: list[Tag] = [getattr(tensor, KEY) for tensor in self.tracked]
        self.first, self.second = given.arg(0, "input"), given.arg(1, "other")
        self.spiking = all(isinstance(tag.signal, Spikes) for tag in self.tags)
        self.ages = self.tags[0].ages
        for tag in self.tags[1:]:
            self.ages = self.ages | {site: max(age, self.ages.get(site, 0)) for site, age in tag.ages.items()}
        self.fires = False

    def _analog(self, **flags: bool) -> Tag:
        source = self.call.scope or self.call.op
        return Tag(self.call.outputs[0], Analog(source), ages=self.ages, whole=flags.get("whole", False),
                   bounded=flags.get("bounded", False))  # fmt: skip

    def _spikes(self, signal: Carried, count: Any = None) -> Tag:
        """`count` gives the arrivals, and is asked only where they are needed."""
        if isinstance(signal, Spikes) and not signal.unit:
            out = self.call.outputs[0]
            return Tag(out, Spikes(None), count().expand(out.shape).clone(), ages=self.ages)
        inexact = (
            isinstance(signal, Spikes) and signal.unit == 1 and any(x.arrivals is not None for x in self.tags)
        )
        return Tag(self.call.outputs[0], signal, count() if inexact and count else None, ages=self.ages)

    def _fired(self) -> Tag:
        self.fires = True
        return Tag(self.call.outputs[0], Spikes())

    def _scaled(self, tensor: Tensor, scale: Any, shift: Any = 0.0) -> Tag:
        signal = signals.scaled(getattr(tensor, KEY).signal, _numbers(scale), _numbers(shift))
        return self._spikes(signal, lambda: arrivals(tensor).expand(self.call.outputs[0].shape))

    def _again(self, function: Any = None) -> Any:
        """The same operation, on numbers of spikes."""
        args, kwargs = list(self.given.args), dict(self.given.kwargs)
        place: Any = 0 if args else next(key for key in ("input", "tensors") if key in kwargs)
        holder: Any = args or kwargs
        holder[place] = mapped(holder[place], Tensor, arrivals)
        return (function or self.call.function)(*args, **kwargs)

    def tags_out(self) -> list[Tag]:
        call, op = self.call, self.call.op
        if op in ops.RESHAPES:
            return [self._reshaped()]
        if ops.is_move(call):
            return self._moved()
        tag = self._computed()
        return [tag, *(Tag(value, Analog(call.scope or op)) for value in call.outputs[1:])]

    def _reshaped(self) -> Tag:
        tag, out = self.tags[0], self.call.outputs[0]
        count = None if tag.arrivals is None else tag.arrivals.reshape(out.shape)
        terms = self._terms(self.tracked[0]) if out.shape == tag.value.shape else None
        return replace(tag, value=out, arrivals=count, terms=terms)

    def _moved(self) -> list[Tag]:
        source = self.given.arg(0, "input", self.given.kwargs.get("tensors"))
        parts = source if isinstance(source, list | tuple) else [source]
        moved = [tag for part in parts if (tag := tag_of(part))]
        if not moved or any(not tag_of(part) and part.any() for part in parts):
            return [replace(self._analog(), value=out) for out in self.call.outputs]
        signal = signals.joined([tag.signal for tag in moved])
        counts: list[Tensor | None] = [None] * len(self.call.outputs)
        if isinstance(signal, Spikes) and (not signal.unit or any(tag.arrivals is not None for tag in moved)):
            counts = [again] if isinstance(again := self._again(), Tensor) else again
        return [
            Tag(out, signal, count, ages=self.ages)
            for out, count in zip(self.call.outputs, counts, strict=True)
        ]

    def _computed(self) -> Tag:
        op = self.call.op
        if op in ops.COMPARISONS:
            return self._fired()
        if op in ("add", "sub", "rsub"):
            return self._sum()
        if op in ("cumsum", "lerp", "addcmul"):
            self._grow(self.call.outputs[0].shape[self.given.arg(1, "dim")] if op == "cumsum" else 1)
        if op in ops.ROUNDINGS or op in ops.CLAMPS or self.given.kwargs.get("rounding_mode"):
            return self._quantised()
        if op in ("setitem", "copy", "where", "masked_fill"):
            return self._written()
        if not self.spiking:
            scale = self.second if op in ("mul", "div") and len(self.tags) == 1 else None
            return self._analog(bounded=self.tags[0].bounded and isinstance(scale, int | float) and scale > 0)
        return self._of_spikes() or self._analog()

    def _of_spikes(self) -> Tag | None:
        call, op, first, second = self.call, self.call.op, self.first, self.second
        plain = all(tag.inverted or tag.signal == Spikes() for tag in self.tags)
        if (
            plain
            and len(self.tags) == 2
            and op in ("mul", "and", "or", "xor", "maximum", "minimum", "max", "min")
        ):
            return Tag(call.outputs[0], Spikes())
        if op == "invert":
            return replace(self._scaled(first, -1.0, 1.0), inverted=plain)
        if len(self.tags) > 1:
            return None
        if op in ("mul", "and"):
            return self._scaled(self.tracked[0], second if first is self.tracked[0] else first)
        if first is not self.tracked[0]:
            return None
        if op in ("neg", "div"):
            return self._scaled(first, -1.0 if op == "neg" else 1 / np.asarray(_numbers(second), float))
        if op == "batch_norm" and (affine := ops.normalisation(call)):
            return self._scaled(first, *affine)
        signal = self.tags[0].signal
        if op in ops.POOLS and "avg" in op:
            return self._averaged(signal)
        axes = ops.reduced_axes(call)
        if axes is not None and op in ("sum", "mean"):
            number = call.inputs[0].size // max(call.outputs[0].size, 1) if op == "mean" else 1
            return self._spikes(signals.scaled(signal, 1 / number), lambda: self._again(torch.sum))
        if axes is not None or op in ops.POOLS:
            return Tag(call.outputs[0], signals.largest(signal, call.scope or op))
        return None

    def _averaged(self, signal: Carried) -> Tag:
        axes, node = int(self.call.op[-2]), ops.pool(self.call)
        lengths, divisors = self.call.inputs[0].shape[-axes:], np.ones(())
        if node:
            divisors = node.divisors((1, *lengths)) * (ops.divisor_override(self.call) or 1)
        else:
            for length, count in zip(lengths, self.call.outputs[0].shape[-axes:], strict=True):
                edges = np.arange(count + 1) * length
                divisors = np.multiply.outer(divisors, -(-edges[1:] // count) - edges[:-1] // count)
        number = torch.as_tensor(divisors, dtype=torch.float32)
        return self._spikes(signals.scaled(signal, 1 / divisors), lambda: (self._again() * number).round())

    def _grow(self, steps: int = 1) -> bool:
        """Note a sum. True where its own earlier result is among its inputs, as in a membrane."""
        self.ages = self.ages | {self.site: self.ages.get(self.site, 0) + steps}
        return self.ages[self.site] > 1

    def _terms(self, tensor: Tensor) -> dict[Value, tuple[float, Tag | None]]:
        tag = getattr(tensor, KEY)
        if tag.terms is not None:
            return tag.terms
        if isinstance(tag.signal, Spikes):  # with its numbers, which a later sum may give back inexactly
            return {tag.value: (1, replace(tag, arrivals=arrivals(tensor).detach()))}
        return {tag.value: (1, tag if tag.whole else None)}

    def _sum(self) -> Tag:
        alpha = self.given.kwargs.get("alpha", 1)
        factors = {"add": (1, alpha), "sub": (1, -alpha), "rsub": (-alpha, 1)}[self.call.op]
        parts = list(zip((self.first, self.second), factors, strict=True))
        repeats = self._grow()
        if len(self.tags) == 1:
            (tensor, factor), (constant, other) = parts if tag_of(self.first) else parts[::-1]
            shift = _numbers(constant) * other
            if not self.spiking:
                return self._analog(bounded=self.tags[0].bounded and factor > 0 and bool(np.min(shift) >= 0))
            inverted = self.tags[0].signal == Spikes() and factor == -1 and bool(np.all(shift == 1))
            return replace(self._scaled(tensor, factor, shift), inverted=inverted)
        terms: dict[Value, tuple[float, Tag | None]] = {}
        if not self.spiking:
            for tensor, factor in parts:
                for value, (own, tag) in self._terms(tensor).items():
                    terms[value] = terms.get(value, (0, None))[0] + own * factor, tag
            terms = {value: term for value, term in terms.items() if term[0]}
            if len(terms) == 1 and (left := next(iter(terms.values())))[0] == 1 and left[1]:
                self.call.inputs = list(terms)  # a straight-through estimator: all else has cancelled
                return replace(left[1], value=self.call.outputs[0], terms=None)
            return replace(self._analog(), terms=terms if len(terms) <= _TERMS else None)
        signal = signals.joined([signals.scaled(getattr(x, KEY).signal, factor) for x, factor in parts])
        if repeats and signal == Spikes(None):  # a decaying trace is a number
            return self._analog()
        return self._spikes(signal, lambda: arrivals(self.first) + arrivals(self.second))

    def _quantised(self) -> Tag:
        op, tag = self.call.op, self.tags[0]
        if op in ops.CLAMPS:
            low = {"relu": 0, "relu6": 0, "clamp_max": None}.get(op, self.given.arg(1, "min", -1))
            low = self.given.kwargs.get("min_val", low)
            bounded = tag.bounded or (
                low is not None and not tag_of(low) and bool(np.min(_numbers(low)) >= 0)
            )
            high = self.given.arg(2, "max", self.given.kwargs.get("max_val"))
            whole = tag.whole and all(x is None or np.all(np.mod(_numbers(x), 1) == 0) for x in (low, high))
            if tag.signal == Spikes() and op == "clamp" and (low or 0) == 0 and isinstance(high, int | float):
                return Tag(self.call.outputs[0], Spikes()) if high % 1 == 0 else self._analog()  # an OR
        else:
            bounded, whole = tag.bounded, not self.given.kwargs.get("decimals")
        return self._fired() if whole and bounded else self._analog(whole=whole, bounded=bounded)

    def _written(self) -> Tag:
        """Some elements of one tensor, replaced by those of another."""
        op, given = self.call.op, self.given
        old, mask, new = self.first, self.second, given.arg(2, "value", given.kwargs.get("other"))
        if op == "where":
            old, mask, new = new, self.first, self.second
        elif op == "copy":
            old, mask, new = 0, None, given.arg(1, "src")
        if tag_of(mask) and not tag_of(old) and not tag_of(new) and self.spiking and op != "setitem":
            return self._scaled(mask, _numbers(new) - _numbers(old), old)
        kept = [tag.signal for part in (old, new) if (tag := tag_of(part))]
        if not kept and tag_of(mask) and self.spiking and not np.any(_numbers(old)):
            kept = [signals.scaled(Spikes(), _numbers(new))]
        elif not tag_of(new) and np.any(_numbers(new)):
            kept = []
        signal = signals.joined(kept) if kept else Spikes(None)
        return self._analog() if signal == Spikes(None) else Tag(self.call.outputs[0], signal, ages=self.ages)
