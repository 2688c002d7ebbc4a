"""Finds state that needs no step function to show: sums that take in one source again and again."""

from dataclasses import dataclass, field, replace

from spikewatt.importers.torch.evidence.dataflow import Dataflow, Role
from spikewatt.importers.torch.evidence.updates import Updates
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Value

_MOST_SOURCES = 6  # that are followed through one sum


@dataclass(eq=False)
class Integrator:
    source: object  # a layer's name, or the first update of a hand-written neuron
    start: Value  # it holds the first input alone
    sums: list[Value] = field(default_factory=list)  # each takes in an input that it did not hold before
    counts: list[int] = field(default_factory=list)  # how many inputs each of them holds
    decays: int = 0  # how many of them scale the past more than the new input
    leaky: bool = False

    @property
    def steps(self) -> int:
        return max(self.counts)


@dataclass(frozen=True)
class _Held:
    """What a value holds of one source."""

    inputs: int  # a bit for each of the source's outputs, or slices of them
    value: Value | None = None  # the operand that holds them
    scalings: int = 0  # that the most scaled of them has been through
    integrator: Integrator | None = None  # that summed them


class Integrators:
    def __init__(self, flow: Dataflow, updates: Updates) -> None:
        self.flow, self._updates = flow, updates
        self.of_sum: dict[Value, Integrator] = {}
        self._heads = {update: chain[0] for chain in updates.chains() for update in chain}
        self._held: dict[Value, dict[object, _Held]] = {}
        self._bits: dict[object, dict[object, int]] = {}
        self._sequences: dict[Value, int] = {}
        for call in flow.computing():
            if not flow.is_source(call.outputs[0]):
                self._follow(call)
        for integrator in self.all():
            only_two = integrator.steps == len(self._bits[integrator.source]) == 2
            integrator.leaky = integrator.decays >= (1 if only_two else 2)

    def all(self) -> list[Integrator]:
        return list(dict.fromkeys(self.of_sum.values()))

    def sequence_length(self, value: Value) -> int:
        """For a value that was computed from all steps of a state at once, how many those are; else 0."""
        return self._sequences.get(value, 0)

    def _input(self, source: object, instance: object) -> dict[object, _Held]:
        bits = self._bits.setdefault(source, {})
        return {source: _Held(1 << bits.setdefault(instance, len(bits)))}

    def _holdings(self, operand: Value) -> dict[object, _Held]:
        flow = self.flow
        part = flow.parts(operand)[-1]
        origin = flow.origins(part)[-1]
        if flow.is_slice(part) and self._most_held(origin) < 2:
            sources = flow.sources(part)
            return self._input(min(sources), part) if sources else {}
        if flow.is_source(origin):
            return self._input(min(flow.sources(origin)), origin)
        if origin.call in self._updates.of_step:
            update = self._updates.of_step[origin.call]
            head = self._heads[update]
            return self._input(head if head.linked else (origin.call.scope, update.sources), update)
        return self._held.get(origin, {})

    def _most_held(self, origin: Value) -> int:
        return max((held.inputs.bit_count() for held in self._held.get(origin, {}).values()), default=0)

    def _steps_stacked(self, operand: Value) -> int:
        origins = [origin for origin in self.flow.origins(operand) if origin.call and origin.call.operands]
        if len(origins) > 1 and self._most_held(origins[-1]) > self._most_held(origins[0]):
            return len(origins) if self._most_held(origins[-1]) > 1 else 0
        whole = len(origins) == 1 and origins[0].size == operand.size
        return self._sequences.get(origins[0], 0) if whole else 0

    def _follow(self, call: Call) -> None:
        output = call.outputs[0]
        broadcasts = self.flow.roles[call] is Role.POINTWISE
        operands = [
            x for x in call.operands if x.size == output.size or (broadcasts and self.flow.sources(x))
        ]
        if length := max(map(self._steps_stacked, operands), default=0):
            self._sequences[output] = length
            return
        if not operands:  # a pool, or a sum over an axis: each result is a new input
            sources = self.flow.sources(output)
            self._held[output] = self._input((call.op, min(sources)), output) if sources else {}
            return
        holdings = [
            {source: replace(held, value=operand) for source, held in self._holdings(operand).items()}
            for operand in operands
        ]
        if call.op in ops.SCALINGS and self.flow.roles[call] is Role.POINTWISE:
            scaled = holdings[:1] if call.op == "lerp" else holdings[1:] if call.op == "addcmul" else holdings
            holdings = [_scaled(own) if any(own is x for x in scaled) else own for own in holdings]
        elif call.kwargs.get("alpha", 1) != 1:
            holdings = [*holdings[:-1], _scaled(holdings[-1])]
        merged: dict[object, _Held] = {}
        for holding in holdings:
            for source, held in holding.items():
                merged[source] = (
                    self._merged(call, source, merged[source], held) if source in merged else held
                )
        self._held[output] = dict(list(merged.items())[:_MOST_SOURCES])

    def _merged(self, call: Call, source: object, first: _Held, second: _Held) -> _Held:
        older, newer = sorted((first, second), key=lambda held: held.inputs.bit_length())
        output, scalings = call.outputs[0], max(first.scalings, second.scalings)
        both = _Held(first.inputs | second.inputs, output, scalings, older.integrator or newer.integrator)
        if call.op not in ops.SUMS or both.inputs in (first.inputs, second.inputs) or output in self.of_sum:
            return both
        integrator = self.of_sum[output] = both.integrator or Integrator(source, older.value or output)
        integrator.sums.append(output)
        integrator.counts.append(both.inputs.bit_count())
        integrator.decays += older.scalings > newer.scalings
        return replace(both, integrator=integrator)


def _scaled(holding: dict[object, _Held]) -> dict[object, _Held]:
    return {source: replace(held, scalings=held.scalings + 1) for source, held in holding.items()}
