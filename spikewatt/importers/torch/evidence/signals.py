"""Which values are spikes (counting rules 2 and 3), and where each neuron's signal leaves it.

Within its module, any pointwise function of a neuron's step functions is still that neuron *firing*. The
last such value, not counting a mere scale, is the neuron's *exit*. From there, spikes pass through plumbing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from spikewatt.counts import DATA
from spikewatt.importers.torch.evidence import plumbing
from spikewatt.importers.torch.evidence.chains import Chain
from spikewatt.importers.torch.evidence.dataflow import Dataflow, Role
from spikewatt.importers.torch.evidence.integrators import Integrators
from spikewatt.importers.torch.evidence.levels import Levels, levels_of
from spikewatt.importers.torch.evidence.plumbing import Numbers, Passed, Signal, Spikes
from spikewatt.importers.torch.evidence.shadows import compact
from spikewatt.importers.torch.evidence.updates import Update, Updates
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Value, mapped

A_CONSTANT = Numbers("a constant")
_SILENCE = Spikes(binary=True)
_ON_OR_OFF = Levels(2, 1.0, signed=False, has_zero=True)


@dataclass(frozen=True)
class Firing:
    chain: Chain
    updates: tuple[Update, ...]  # several, if it holds a whole sequence
    recipe: int  # equal for values that are computed alike from their updates' step functions
    steps: frozenset[Call]  # the step functions of those updates that it is computed from


class Signals:
    """`is_analog` tells the chains and neuron modules that the user says give numbers."""

    def __init__(
        self,
        flow: Dataflow,
        updates: Updates,
        integrators: Integrators,
        chains: Sequence[Chain],
        data_is_spikes: bool,
        is_analog: Callable[[Call], bool],
    ) -> None:
        self.flow, self._updates, self._integrators, self._is_analog = flow, updates, integrators, is_analog
        self.firing: dict[Value, Firing] = {}
        self.exits: dict[
            Value, Levels
        ] = {}  # the firing values that could be one, and neuron modules' outputs
        self.passed: dict[Value, Passed] = {}
        self.absorbed: set[Chain] = set()  # step functions of spikes, which make no new ones
        self._chain_of = {update: chain for chain in chains for update in chain.updates}
        data = Spikes(signed=True, binary=True) if data_is_spikes else Numbers(DATA)
        self._signals: dict[Value, Signal] = dict.fromkeys(flow.trace.data, data)
        self._levels: dict[tuple[Chain, int], Levels] = {}
        for call in flow.computing():
            self._follow(call)

    def __getitem__(self, value: Value) -> Signal:
        if value not in self._signals:
            origins = [origin for origin in self.flow.origins(value) if origin is not value]
            signals = [self[x] for x in origins if x in self._signals or not x.blank]
            if not origins:
                return _SILENCE if value.blank else A_CONSTANT
            self._signals[value] = plumbing.joined(signals) if signals else _SILENCE
        return self._signals[value]

    def is_active(self, value: Value) -> bool:
        """Whether it depends on the sample, or is spikes that a neuron fired before any input reached it."""
        return value.varies or any(origin in self._signals for origin in self.flow.origins(value))

    def _follow(self, call: Call) -> None:
        role, output = self.flow.roles[call], call.outputs[0]
        if role is Role.NEURON:
            self._follow_module(call)
            return
        active = [operand for operand in call.operands if self.is_active(operand)]
        firing = None if role is Role.WEIGHTS else self._firing(call, active)
        if firing is not None and not self._is_plumbing(call, active, firing):
            self.firing[output] = firing
            self._leave(call, self._levels_of(output, firing))
            return
        if firing is not None:
            self.firing[output] = firing
        if role is Role.WEIGHTS or not active or not self._pass_on(call, active):
            source = Numbers(call.weights_name or call.scope or call.op)
            self._signals.update((value, source) for value in call.outputs if value.varies)
        self._signals.update((value, Numbers(call.scope or call.op)) for value in call.outputs[1:])

    def _pass_on(self, call: Call, active: list[Value]) -> bool:
        output = call.outputs[0]
        signals = {operand: self[operand] for operand in active}
        spiking = {operand: signal for operand, signal in signals.items() if isinstance(signal, Spikes)}
        integrator = self._integrators.of_sum.get(output)
        decaying = any(isinstance(signal, Numbers) and signal.decaying for signal in signals.values())
        if (integrator and integrator.leaky and spiking) or decaying:
            self._signals[output] = Numbers(call.scope or call.op, decaying=True)
            return True
        if len(spiking) < len(signals):
            return False
        if call.op in ops.STEPS and call.op not in ops.ROUNDINGS and len(active) == 1:
            passed: Passed | None = Passed(Spikes(signed=call.op in ops.SIGNS, binary=True), active)
        else:
            passed = plumbing.passed(call, spiking)
        if passed is not None:
            self.passed[output], self._signals[output] = passed, passed.signal
        return passed is not None

    def _leave(self, call: Call, levels: Levels) -> None:
        """Give a possible exit its signal."""
        output = call.outputs[0]
        firing = self.firing.get(output)
        if levels.unit is None or self._is_analog(firing.chain.first_step if firing else call):
            self._signals[output] = Numbers(call.scope or call.op)
            return
        unit = None if isinstance(levels.unit, Tensor) else levels.unit
        binary = levels.count <= 2 and levels.has_zero
        self.exits[output], self._signals[output] = levels, Spikes(unit, levels.signed, binary)

    def _follow_module(self, call: Call) -> None:
        self._signals.update((value, Numbers(call.scope)) for value in call.outputs)
        if call.opaque is not None and call.opaque.emits == "spikes":
            self._leave(call, self._levels_within(call))
        if call.neuron is None or not call.neuron.cell.fires:
            return
        for value, emits in zip(call.outputs[1:], call.neuron.emits[1:], strict=True):
            if emits == "output":
                self._signals[value] = Spikes(binary=True)
        factor = torch.as_tensor(call.neuron.cell.factor).detach().float()
        self._leave(call, Levels(2, compact(factor.abs()), signed=bool(factor.min() < 0), has_zero=True))

    def _levels_within(self, call: Call) -> Levels:
        """What a neuron module emits: by its own step functions where they show, and else whole numbers."""
        inner = self.flow.origins(call.operands[0])[-1]
        if inner in self.exits:
            return self.exits[inner]
        signal = self[call.operands[0]]
        if isinstance(signal, Spikes) and signal.unit:
            return Levels(3, abs(signal.unit), signal.signed or signal.unit < 0, has_zero=True)
        if inner in self.firing or self._is_scaled_rounding(inner):
            levels = levels_of(inner, self.flow, _is_step)
            if levels.unit is not None:
                return levels
        return Levels(3, 1.0, signed=True, has_zero=True)

    def _is_scaled_rounding(self, value: Value) -> bool:
        while value.call is not None and self.flow.roles[value.call] is Role.POINTWISE:
            if value.call.op in ops.ROUNDINGS:
                return True
            if len(value.call.inputs) != 1:
                break
            value = self.flow.origins(value.call.inputs[0])[-1]
        return False

    def firing_in(self, operand: Value) -> Firing | None:
        """The firing that an operand holds, all of it and nothing else."""
        origins = [origin for origin in self.flow.origins(operand) if self.is_active(origin)]
        firings = [self.firing[origin] for origin in origins if origin in self.firing]
        if not firings or len(firings) < len(origins) or sum(x.size for x in origins) != operand.size:
            return None
        if len({firing.chain for firing in firings}) > 1:
            return None
        updates = dict.fromkeys(update for firing in firings for update in firing.updates)
        return replace(firings[-1], updates=tuple(updates))

    def _firing(self, call: Call, active: list[Value]) -> Firing | None:
        """The neuron whose firing a call's output is, if it is any."""
        if self.flow.roles[call] is not Role.POINTWISE and call.op != "one_hot":
            return None
        update = self._updates.of_step.get(call)
        chain = self._chain_of.get(update) if update else None
        operands = [self.firing_in(operand) for operand in active]
        firings = [firing for firing in operands if firing is not None]
        own = None
        if firings and len(firings) == len(operands) and call.op != "batch_norm":
            own = self._combined(call, firings)
        if update is None or chain is None:
            return own
        if not chain.stateful and len(update.steps) == 1:
            signals = [self[operand] for operand in active]
            of_spikes = len(signals) == 1 and isinstance(signals[0], Spikes) and signals[0].binary
            if own is not None or (of_spikes and call.op != "bernoulli"):
                self.absorbed.add(chain)
                return own
        if own is not None and own.updates == (update,):
            return own
        return Firing(chain, (update,), self._recipe_of_step(call), frozenset([call]))

    def _recipe_of_step(self, step: Call) -> int:
        """Two step functions of one membrane differ in their thresholds, or in what leads up to them."""
        spelling, call = [], step
        for _ in range(3):
            spelling.append(_spelt(call))
            tensors = [value for value in call.operands if value.size == step.outputs[0].size]
            earlier = self.flow.origins(tensors[0])[-1].call if len(tensors) == 1 else None
            if (
                earlier is None
                or earlier.op not in ("sub", "add", "neg", "abs", "rsub")
                or not _has_one_tensor(earlier)
            ):
                break
            call = earlier
        return hash(tuple(spelling))

    def _combined(self, call: Call, firings: list[Firing]) -> Firing | None:
        """A function of firings is one too, unless it sums over time, or joins two neurons."""
        chains = dict.fromkeys(firing.chain for firing in firings)
        main = max(chains, key=lambda chain: (chain.is_neuron, chain.stateful))
        if not all(chain.contains(call) for chain in chains):
            return None
        if len(chains) > 1:
            adds = call.op in ops.SUMS
            if adds or sum(chain.is_neuron for chain in chains) > 1 or len({x.boundary for x in chains}) > 1:
                return None
        own = [firing for firing in firings if firing.chain is main]
        latest = max(own, key=lambda firing: firing.updates[-1].steps[0].order)
        earlier = [firing for firing in own if firing.updates != latest.updates]
        if earlier and call.op in ops.SUMS and call.op != "sub":
            return None
        current = [firing for firing in own if firing.updates == latest.updates]
        recipe = hash((_spelt(call), *(firing.recipe for firing in current)))
        return Firing(main, latest.updates, recipe, frozenset().union(*(x.steps for x in current)))

    def _is_plumbing(self, call: Call, active: list[Value], firing: Firing) -> bool:
        """Whether a firing value only scales or shifts spikes that have left their neuron already."""
        if len(active) != 1 or call.op in ops.STEPS or not isinstance(self[active[0]], Spikes):
            return False
        change = plumbing.affine(call, active[0])
        if change is None:
            return call.op in ops.DROPOUTS and not self.flow.has_no_weights(firing.chain.boundary)
        if not plumbing.has_any(change.shift):
            return bool(torch.as_tensor(change.scale).ne(0).all())
        levels = self._levels_of(call.outputs[0], firing)
        if levels.unit is None:
            return True
        if self.flow.has_no_weights(firing.chain.boundary):
            return not (levels.has_zero or levels.signed)
        origin = self.flow.origins(active[0])[-1]
        return not levels.has_zero or self._is_rising(origin)

    def _is_rising(self, firing: Value) -> bool:
        """Whether it is 1 above a threshold, so that its complement is no spike."""
        while firing in self.passed:
            firing = self.flow.origins(self.passed[firing].operands[0])[-1]
        call, levels = firing.call, self.exits.get(firing)
        if call is not None and call.op in ops.COMPARISONS:
            return call.op not in ops.FALLING
        return levels is not None and levels.has_zero and not levels.signed

    def _levels_of(self, value: Value, firing: Firing) -> Levels:
        if value.call is not None and value.call.op in ops.COMPARISONS:
            return _ON_OR_OFF

        def is_free(origin: Value) -> bool:
            other = firing if origin is value else self.firing.get(origin)
            if other is None:
                return False
            return origin.call in other.steps or other.updates[-1] not in firing.updates

        if (firing.chain, firing.recipe) not in self._levels:
            self._levels[firing.chain, firing.recipe] = levels_of(value, self.flow, is_free)
        return self._levels[firing.chain, firing.recipe]


def _is_step(value: Value) -> bool:
    return value.call is not None and value.call.op in ops.STEPS


def _has_one_tensor(call: Call) -> bool:
    return sum(value.size == call.outputs[0].size for value in call.operands) == 1


def _spelt(call: Call) -> str:
    """An operation and its plain arguments."""
    return repr((call.op, mapped((call.args, call.kwargs), Value, lambda _: None)))
