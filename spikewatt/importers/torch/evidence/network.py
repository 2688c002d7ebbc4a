"""All that the structure of one trace shows, whichever of its axes turns out to be time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from spikewatt.importers.torch.evidence import updates
from spikewatt.importers.torch.evidence.chains import chains_of
from spikewatt.importers.torch.evidence.dataflow import Dataflow, Role
from spikewatt.importers.torch.evidence.integrators import Integrators
from spikewatt.importers.torch.evidence.signals import Signals
from spikewatt.importers.torch.evidence.strands import StrandFinder
from spikewatt.importers.torch.evidence.updates import Place, place_of
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, ModulePath, Trace


@dataclass(frozen=True)
class Knowledge:
    """What is known beside the trace: from the data, from the user, and from a longer run."""

    data_is_spikes: bool
    analog: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each word, and the modules it names
    stateful_places: Mapping[Place, ModulePath] = field(default_factory=dict)


def _is_placeholder(call: Call) -> bool:
    """Whether a layer's weights are fixed zeros, as Rockpool's feedback is where there is none."""
    weight = call.operand(1, "weight") if call.op == "linear" else None
    return weight is not None and not weight.learned and weight.blank


class Network:
    def __init__(self, trace: Trace, knowledge: Knowledge) -> None:
        self.trace, self.knowledge = trace, knowledge
        self.flow = Dataflow(trace)
        self.weights = [
            x for x in trace.calls if self.flow.roles[x] is Role.WEIGHTS and not _is_placeholder(x)
        ]
        self.updates = updates.find(self.flow, knowledge.stateful_places)
        self.integrators = Integrators(self.flow, self.updates)
        self.chains = chains_of(self.flow, self.updates, self.integrators)
        self.signals = Signals(
            self.flow,
            self.updates,
            self.integrators,
            self.chains,
            knowledge.data_is_spikes,
            lambda call: bool(self.analog_words(call)),
        )
        self.strands = StrandFinder(self.flow, self.signals).strands(self.chains, self.integrators)

    def analog_words(self, call: Call) -> list[str]:
        """The user's words that make a step function's or a neuron's output numbers."""
        if not self.knowledge.analog:
            return []
        rows = {f"{source}.spikes" for operand in call.operands for source in self.flow.sources(operand)}
        return [
            word
            for word, modules in self.knowledge.analog.items()
            if word in rows or not set(modules).isdisjoint(call.path)
        ]

    def unused_analog_words(self) -> list[str]:
        deciding = (x for x in self.trace.calls if x.op in ops.STEPS or self.flow.roles[x] is Role.NEURON)
        used = {word for call in deciding for word in self.analog_words(call)}
        return [word for word in self.knowledge.analog if word not in used]

    def stateful_places(self) -> dict[Place, ModulePath]:
        """Where neurons keep state, for reading a run that is too short to show it."""
        return {
            place_of(step, strand.chain.sequence or 1): strand.owner
            for strand in self.strands
            if strand.chain is not None and strand.stateful
            for update in strand.chain.updates
            for step in update.steps
        }
