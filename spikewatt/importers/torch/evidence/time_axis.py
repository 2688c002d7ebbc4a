"""What a trace shows about one axis of its data: whether the model takes it for time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from spikewatt.importers.torch.evidence.network import Network
from spikewatt.importers.torch.evidence.reach import Reach, numbered
from spikewatt.importers.torch.evidence.shadows import Shadow
from spikewatt.importers.torch.evidence.strands import Strand
from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing.trace import Call, Value

Span = tuple[float, float]  # the least and the most of a value's numbers, without its zeros


@dataclass(frozen=True)
class Recurrence:
    """State that is carried from each of some values to the next, and along an axis of each."""

    name: str
    values: Sequence[Value]
    axis: int | None = None
    declared: bool = False  # by a framework, so that it is beyond doubt


def _span(shadow: Shadow) -> Span:
    if not isinstance(shadow, Tensor):
        return shadow, shadow
    present = shadow[shadow > 0]
    return (present.min().item(), present.max().item()) if len(present) else (0.0, 0.0)


def recurrences(network: Network) -> Iterator[Recurrence]:
    visible: set[str] = set()
    for chain in network.chains:
        if chain.stateful and not chain.sequence:
            visible.update(chain.first_step.path)
            yield Recurrence(chain.owner[-1], [update.steps[0].outputs[0] for update in chain.updates])
    in_sequences = any(chain.sequence for chain in network.chains)
    for integrator in network.integrators.all():
        last = integrator.sums[-1]
        if last.call and (integrator.leaky or in_sequences or network.updates.claimer(integrator.sums[0])):
            yield Recurrence(last.call.scope, [integrator.start, *integrator.sums])
    for strand in network.strands:
        values = [emission.value for emission in strand.emissions]
        call = values[0].call
        hidden = call and call.opaque and call.opaque.takes and call.scope not in visible
        if call and (call.neuron or call.time_axis is not None or hidden):
            yield Recurrence(strand.name, values, call.time_axis, declared=True)


def filter_of(strand: Strand, reach: Reach) -> Call | None:
    """The call that mixes a neuron's own steps in place of a loop, as in a parallel neuron."""
    claimed = strand.chain.updates[0].claimed if strand.chain and not strand.stateful else ()
    return next((value.call for value in claimed if value.call in reach.filters), None)


class TimeAxis:
    """The evidence for reading the data, of `shape` [B, T, ...], in one layout."""

    def __init__(self, network: Network, layout: str, shape: Sequence[int]) -> None:
        self.network, self.layout, self.shape, self.steps = network, layout, shape, shape[1]
        self.latest = Reach(network.flow, numbered(shape, layout, 1))
        self.recurrences = list(recurrences(network))

    @cached_property
    def earliest(self) -> Reach:
        """Numbered from the last step back."""
        return Reach(self.network.flow, numbered(self.shape, self.layout, 1, backwards=True))

    def _spans(self, recurrence: Recurrence, reach: Reach) -> list[Span]:
        spans: list[Span] = []
        for value in recurrence.values:
            shadow = reach[value]
            axis = recurrence.axis
            if axis is not None and isinstance(shadow, Tensor) and shadow.shape[axis] > 1:
                spans += map(_span, shadow.unbind(axis))
            else:
                spans += [_span(shadow)] * (1 if axis is None else value.shape[axis])
        return spans

    def _advances(self, recurrence: Recurrence) -> bool:
        def changes(reach: Reach) -> bool:
            return len({span for span in self._spans(recurrence, reach) if span[1]}) > 1

        return changes(self.latest) or changes(self.earliest)

    @cached_property
    def step_for_step(self) -> bool:
        """Whether some neuron takes in exactly one further step of the data with each update."""
        for recurrence in self.recurrences:
            spans = self._spans(recurrence, self.latest)
            firsts = [first for first, _ in spans if first]
            one_by_one = all(later - earlier == 1 for earlier, later in pairwise(firsts))
            if one_by_one and len(firsts) > 1 and len(spans) - self.steps in (0, 1):
                return True
        return False

    @cached_property
    def carries_state(self) -> bool:
        """Whether some neuron's state moves along the axis, or mixes it."""
        if self.step_for_step or any(map(self._advances, self.recurrences)):
            return True
        return self.keeps_axis and any(filter_of(x, self.latest) for x in self.network.strands)

    def side_by_side(self) -> Recurrence | None:
        """A neuron that holds the steps as separate neurons, if there is one; first any that is declared."""
        for recurrence in sorted(self.recurrences, key=lambda own: not own.declared):
            if any(first != last for first, last in self._spans(recurrence, self.latest)):
                return recurrence
        return None

    def lengths(self) -> list[int]:
        """For how many steps each state is carried."""
        return [len(self._spans(recurrence, self.latest)) for recurrence in self.recurrences]

    @cached_property
    def own_steps(self) -> int:
        """The longest that any neuron carries its state; 0 if none has any."""
        return max(self.lengths(), default=0)

    @cached_property
    def loops(self) -> bool:
        """Whether a layer runs on one part of the axis after another."""
        seen = defaultdict(set)
        for call in self.network.weights:
            if (span := _span(self.latest[call.outputs[0]]))[1]:
                seen[call.weights_name, call.outputs[0].shape].add(span)
        return any(len(spans) > 1 for spans in seen.values())

    def _mixes(self, value: Value) -> bool:
        latest, earliest = torch.as_tensor(self.latest[value]), torch.as_tensor(self.earliest[value])
        return bool((latest + earliest > self.steps + 1).any())

    @cached_property
    def mixes_in_layers(self) -> bool:
        """Whether any layer's result depends on several steps."""
        return bool(self.latest.filters) or any(self._mixes(call.outputs[0]) for call in self.network.weights)

    @cached_property
    def mixes(self) -> bool:
        return self.mixes_in_layers or any(self._mixes(x.value) for x in self.network.trace.returned)

    @cached_property
    def keeps_axis(self) -> bool:
        """Whether some layer runs on all steps at once, and gives a result for each."""
        return any(
            isinstance(self.latest[call.outputs[0]], Tensor) and call not in self.latest.filters
            for call in self.network.weights
        )

    @cached_property
    def reduces(self) -> bool:
        """Whether a sum, mean or maximum runs along the axis."""
        for call in self.network.flow.computing():
            shadow = self.latest[call.operands[0]] if call.operands else 0.0
            axes = arguments.reduced_axes(call) if isinstance(shadow, Tensor) else None
            if isinstance(shadow, Tensor) and any(shadow.shape[axis] > 1 for axis in axes or ()):
                return True
        return False
