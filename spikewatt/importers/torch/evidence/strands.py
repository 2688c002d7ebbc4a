"""Which chains, modules and sums are layers of neurons, and at which values their spikes are counted.

A *strand* is such a layer from its start to its end. One that restarts, or has no state, has many strands.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto

from torch import Tensor

from spikewatt.importers.torch.evidence import plumbing
from spikewatt.importers.torch.evidence.chains import Chain
from spikewatt.importers.torch.evidence.dataflow import Dataflow, Role, order_of
from spikewatt.importers.torch.evidence.integrators import Integrator, Integrators
from spikewatt.importers.torch.evidence.plumbing import Numbers
from spikewatt.importers.torch.evidence.signals import Signals
from spikewatt.importers.torch.evidence.updates import Update
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, ModulePath, Value

HAND_WRITTEN, LEAKY_READOUT = "custom", "li"


class Tally(Enum):
    """What counts as a spike in a value."""

    SIZE = auto()  # each whole unit
    NONZERO = auto()  # each message
    ZERO = auto()  # each place where a mask for "below the threshold" is off
    NOTHING = auto()


class _Reader(IntEnum):
    """What an exit leads to. A neuron's spikes are counted at the exits that lead to the first of these."""

    WEIGHTS = auto()
    OUTPUT_OR_NEURON = auto()


@dataclass(frozen=True, eq=False)
class Emission:
    value: Value
    runs: int | None  # the steps that it holds: 0 for a second exit of one update; None if time must tell
    tally: Tally = Tally.NOTHING
    unit: float | Tensor = 1.0


@dataclass(eq=False)
class Strand:
    kind: str
    stateful: bool
    emissions: list[Emission]
    owner: ModulePath
    sources: frozenset[str]
    name: str = ""  # of a neuron module
    chain: Chain | None = None
    integrator: Integrator | None = None
    known: list[Call] = field(default_factory=list)  # the calls of a known neuron


class _Flood:
    """The values from which some others are reached without passing through weights."""

    def __init__(self, flow: Dataflow) -> None:
        self.flow, self.reached = flow, set[Value]()

    def add(self, values: Iterable[Value], within: ModulePath = ()) -> None:
        waiting = [origin for value in values for origin in self.flow.origins(value)]
        while waiting:
            value = waiting.pop()
            if value in self.reached or value.call is None or self.flow.is_source(value):
                continue
            if value.call.path[: len(within)] == within:
                self.reached.add(value)
                waiting += [x for operand in value.call.operands for x in self.flow.origins(operand)]


class StrandFinder:
    def __init__(self, flow: Dataflow, signals: Signals) -> None:
        self.flow, self.signals = flow, signals
        self._readers: dict[Value, _Reader] = {}
        self._visited: set[Value] = set()
        self._firings: dict[Update, list[Value]] = defaultdict(list)
        for value, firing in signals.firing.items():
            self._firings[firing.updates[-1]].append(value)

    def strands(self, chains: Sequence[Chain], integrators: Integrators) -> list[Strand]:
        modules = [call for call in self.flow.trace.calls if self.flow.roles[call] is Role.NEURON]
        opaque_scopes = {call.scope for call in modules if call.opaque}
        chains = [
            chain
            for chain in chains
            if chain not in self.signals.absorbed and opaque_scopes.isdisjoint(chain.first_step.path)
        ]
        strands = [*map(self._known, self.flow.trace.chains), *self._opaque(modules)]
        strands += self._hand_written(chains, modules)
        strands += self._leaky_readouts(integrators, strands, opaque_scopes)
        return sorted(strands, key=lambda strand: order_of(strand.emissions[0].value))

    def _module_emission(self, call: Call, runs: int | None, fires: bool) -> Emission:
        output = call.outputs[0]
        if levels := self.signals.exits.get(output):
            assert levels.unit is not None
            return Emission(output, runs, Tally.SIZE, levels.unit)
        return Emission(output, runs, Tally.NONZERO if fires else Tally.NOTHING)

    def _known(self, calls: list[Call]) -> Strand:
        first = calls[0].neuron
        assert first is not None
        fires = first.cell.fires
        emissions = [self._module_emission(x, x.neuron.steps or 1, fires) for x in calls if x.neuron]
        sources = frozenset().union(*map(self.flow.sources, calls[-1].operands))
        return Strand(
            first.cell.node().family, True, emissions, calls[0].path, sources, first.name, known=calls
        )

    def _opaque(self, modules: Sequence[Call]) -> list[Strand]:
        strands: dict[object, Strand] = {}
        for call in modules:
            if call.opaque is None:
                continue
            firing = self.signals.firing_in(call.operands[0])
            inner = firing.chain if firing and firing.chain.stateful else None
            runs = 1 if call.opaque.takes == "step" else None
            if call.time_axis is not None:
                runs = call.outputs[0].shape[call.time_axis]
            if runs is None and firing and inner:
                runs = inner.sequence or len(firing.updates)
            sources = self.flow.sources(call.operands[-1]) - {call.scope}
            linked = inner if inner and len(inner.updates) > 1 else None
            key = call.scope, linked or (sources, call.outputs[0].size)
            if key not in strands:
                strands[key] = Strand(call.opaque.kind, True, [], call.path, sources, call.opaque.name)
            strands[key].emissions.append(self._module_emission(call, runs, call.opaque.emits != "state"))
        return list(strands.values())

    def _mark(self, values: Iterable[Value], reader: _Reader, but_for: Chain | None = None) -> None:
        """Follow spikes back through their plumbing, and note at each exit what it leads to."""
        waiting = [origin for value in values for origin in self.flow.origins(value)]
        while waiting:
            value = waiting.pop()
            firing = self.signals.firing.get(value)
            if value in self._visited or (firing and firing.chain is but_for):
                continue
            self._visited.add(value)
            if value in self.signals.exits:
                self._readers[value] = reader
            elif passed := self.signals.passed.get(value):
                waiting += [origin for operand in passed.operands for origin in self.flow.origins(operand)]

    def _mark_drives(self, chain: Chain) -> None:
        """Spikes that are added to a neuron's membrane lead to that neuron. A mask that gates it does not."""
        for update in chain.updates:
            for part in update.claimed:
                readers = self.flow.readers.get(self.flow.origins(part)[-1], ())
                if any(call.op in ops.SUMS or call in update.steps for call in readers):
                    self._mark([part], _Reader.OUTPUT_OR_NEURON, but_for=chain)

    def _marked(self, update: Update) -> list[Value]:
        return [value for value in self._firings[update] if value in self._readers]

    def _hand_written(self, chains: Sequence[Chain], modules: Sequence[Call]) -> list[Strand]:
        flow = self.flow
        weights = [call for call in flow.trace.calls if flow.roles[call] is Role.WEIGHTS]
        self._mark((operand for call in weights for operand in call.operands), _Reader.WEIGHTS)
        self._mark((returned.value for returned in flow.trace.returned), _Reader.OUTPUT_OR_NEURON)
        self._mark((x for call in modules if call.neuron for x in call.operands), _Reader.OUTPUT_OR_NEURON)
        strands, without_exit = [], []
        within_neurons: dict[ModulePath, _Flood] = defaultdict(lambda: _Flood(flow))

        def accept(chain: Chain, emissions: list[Emission]) -> None:
            sources = chain.updates[-1].sources
            strands.append(Strand(HAND_WRITTEN, chain.stateful, emissions, chain.owner, sources, chain=chain))
            outputs = (step.outputs[0] for update in chain.updates for step in update.steps)
            within_neurons[chain.owner].add(outputs, within=chain.owner)

        latest_first = sorted(chains, key=lambda chain: -chain.updates[-1].steps[0].order)
        for chain in latest_first:
            if chain.is_neuron or any(map(self._marked, chain.updates)):
                self._mark_drives(chain)
        for chain in latest_first:
            if any(map(self._marked, chain.updates)):
                accept(chain, self._at_exits(chain))
            elif chain.is_neuron:
                without_exit.append(chain)
        for chain in without_exit:  # a graded neuron, unless it is a stage or a mask within another one
            reached = within_neurons[chain.owner].reached
            if reached.isdisjoint(update.steps[0].outputs[0] for update in chain.updates):
                accept(chain, self._at_masks(chain))
        return strands

    def _real_updates(self, chain: Chain) -> list[Update]:
        """Without a look at the blank state for the sake of a reset, which then comes before each update."""
        first, *later = chain.updates
        if not later or not first.is_constant:
            return chain.updates
        unread = len(later) == 1 and not self._marked(first) and bool(self._marked(later[0]))
        return later if unread or len(first.steps) < len(later[0].steps) else chain.updates

    def _distinct(self, exits: list[Value]) -> list[Value]:
        """The exits of one update, without those that repeat another or are computed from it."""
        kept: list[Value] = []
        for value in exits:
            firing = self.signals.firing[value]
            others = [self.signals.firing[other] for other in kept]
            if all(x.recipe != firing.recipe and x.steps.isdisjoint(firing.steps) for x in others):
                kept.append(value)
        return kept

    def _at_exits(self, chain: Chain) -> list[Emission]:
        """An update whose spikes nothing reads still fired, as those that are read did."""
        firings, updates = self.signals.firing, self._real_updates(chain)
        best = min(self._readers[value] for update in chain.updates for value in self._marked(update))
        read = {
            x: [value for value in self._marked(x) if self._readers[value] == best] for x in chain.updates
        }
        recipes = {firings[value].recipe for value in [own for own in read.values() if own][-1]}
        emissions: list[Emission] = []
        served: set[Update] = set()
        for update in reversed(updates):
            exits = read[update]
            if not exits and (update.driven or not update.has_membrane or update.previous is None):
                exits = [x for x in self._firings[update] if x in self.signals.exits]
                exits = [x for x in exits if firings[x].recipe in recipes] or self._marked(update)
            if not exits or update in served:
                continue
            first, *others = self._distinct(exits)
            served.update(firings[first].updates)
            emissions += [self._spikes_at(value, 0) for value in reversed(others)]
            runs = chain.sequence or len(firings[first].updates)
            emissions.append(self._spikes_at(first, runs if chain.stateful else None))
        return emissions[::-1]

    def _spikes_at(self, value: Value, runs: int | None) -> Emission:
        unit = self.signals.exits[value].unit
        assert unit is not None
        return Emission(value, runs, Tally.SIZE, unit)

    def _at_masks(self, chain: Chain) -> list[Emission]:
        """A neuron that sends numbers sends one message wherever its step function lets one through."""
        emissions = []
        for update in self._real_updates(chain):
            if not update.driven and update.has_membrane and update.previous is not None:
                continue
            step = update.steps[0]
            masks = [x for x in self._firings[update] if step in self.signals.firing[x].steps]
            masks = [mask for mask in masks if not self._only_scales(mask)] or [step.outputs[0]]
            falling = masks[-1].call is not None and masks[-1].call.op in ops.FALLING
            emissions.append(
                Emission(masks[-1], chain.sequence or 1, Tally.ZERO if falling else Tally.NONZERO)
            )
        return emissions

    def _only_scales(self, value: Value) -> bool:
        call = value.call
        assert call is not None
        active = [operand for operand in call.operands if self.signals.is_active(operand)]
        inverts = call.op in ops.STEPS and call not in self.signals.firing[value].steps
        return inverts or (len(active) == 1 and plumbing.affine(call, active[0]) is not None)

    def _leaky_readouts(
        self, integrators: Integrators, strands: Sequence[Strand], opaque_scopes: set[str]
    ) -> list[Strand]:
        """Leaky sums that are no part of a neuron that fires, and no filter on spikes before weights."""
        leaky = [integrator for integrator in integrators.all() if integrator.leaky]
        leaky = [x for x in leaky if x.sums[0].call and opaque_scopes.isdisjoint(x.sums[0].call.path)]
        if not leaky:
            return []
        flow = self.flow
        in_neurons, before_weights = _Flood(flow), _Flood(flow)
        for strand in strands:
            for emission in strand.emissions if strand.stateful else ():
                in_neurons.add(emission.value.call.operands if emission.value.call else ())
        for call in flow.trace.calls:
            before_weights.add(call.operands if flow.roles[call] is Role.WEIGHTS else ())
        readouts = []
        for integrator in sorted(leaky, key=lambda own: -order_of(own.sums[-1])):
            sums, signal = integrator.sums, self.signals[integrator.sums[-1]]
            filters = isinstance(signal, Numbers) and signal.decaying and sums[0] in before_weights.reached
            belongs = not in_neurons.reached.isdisjoint([*sums, *self._before(sums[0])])
            if filters or belongs or not any(map(flow.is_live, sums)):
                continue
            in_neurons.add(sums)
            readouts.append(_readout(integrator, flow))
        return readouts

    def _before(self, first_sum: Value) -> list[Value]:
        """A few of the values that a sum starts from, back to spikes or weights."""
        values = [first_sum]
        for value in values:
            if value.call is not None and len(values) < 16:
                origins = (x for operand in value.call.operands for x in self.flow.origins(operand))
                own = (x for x in origins if x.size == value.size and not self.flow.is_source(x))
                values += [x for x in own if x not in self.signals.exits and x not in values]
        return values


def _readout(integrator: Integrator, flow: Dataflow) -> Strand:
    """Its first step has no sum of two inputs to show, so the value of the second stands in for it."""
    by_count = dict(zip(integrator.counts, integrator.sums, strict=True))
    first = integrator.sums[0]
    values = [by_count.get(count, first) for count in range(1, integrator.steps + 1)]
    assert first.call is not None
    emissions = [Emission(value, 1) for value in values]
    return Strand(
        LEAKY_READOUT, True, emissions, first.call.path, flow.sources(values[-1]), integrator=integrator
    )
