"""A hand-written layer of neurons, from its start to its end or restart: its updates, and whose they are."""

from dataclasses import dataclass

from spikewatt.importers.torch.evidence.dataflow import Dataflow
from spikewatt.importers.torch.evidence.integrators import Integrators
from spikewatt.importers.torch.evidence.updates import Update, Updates, shared_path
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, ModulePath


@dataclass(eq=False)
class Chain:
    updates: list[Update]
    stateful: bool
    sequence: int  # if one step function takes all steps of a state at once, how many those are; else 0
    owner: ModulePath  # the module that holds its state, or else that of its step function
    boundary: ModulePath  # where its signal leaves it at the latest
    has_input: bool  # False for a counter that only its own neuron's spikes drive

    @property
    def first_step(self) -> Call:
        return self.updates[0].steps[0]

    @property
    def is_neuron(self) -> bool:
        """Whether it stands on its own, so that a product with another one's spikes is not part of it."""
        return self.stateful and self.has_input

    def contains(self, call: Call) -> bool:
        return call.path[: len(self.boundary)] == self.boundary


def _holder_of_state(updates: list[Update]) -> ModulePath:
    """The innermost module that has both the step function and the sum that feeds it."""
    step = updates[-1].steps[0]
    for value in updates[-1].claimed:
        call = value.call
        if call is not None and call.op in ops.SUMS and sum(x.size == value.size for x in call.operands) > 1:
            return shared_path(step.path, call.path)
    return step.path


def _outermost_without_weights(path: ModulePath, flow: Dataflow) -> ModulePath:
    """That module, or where there is none, the module at the end of the path."""
    lengths = range(2, len(path) + 1)
    return next((path[:length] for length in lengths if flow.has_no_weights(path[:length])), path)


def chains_of(flow: Dataflow, updates: Updates, integrators: Integrators) -> list[Chain]:
    chains = []
    for own in updates.chains():
        first = own[0].steps[0]
        sequence = integrators.sequence_length(first.outputs[0]) if len(own) == 1 else 0
        stateful = len(own) > 1 or sequence > 0 or own[0].keeps_state
        if not stateful and own[0].is_constant:
            continue  # a step of weights or of noise alone is a constant
        if len(own) > 1 or sequence:
            owner = boundary = _holder_of_state(own)
        else:
            owner = own[0].state_holder or first.path
            boundary = _outermost_without_weights(owner, flow)
        has_input = any(update.has_membrane for update in own) or all(x.is_constant for x in own)
        chains.append(Chain(own, stateful, sequence, owner, boundary, has_input))
    return chains
