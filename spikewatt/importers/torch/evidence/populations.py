"""Joins strands into populations, which are the rows of neurons, and names them after the user's modules."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from spikewatt.counts import DATA
from spikewatt.errors import UserError
from spikewatt.importers.torch.evidence.dataflow import Role, order_of
from spikewatt.importers.torch.evidence.network import Network
from spikewatt.importers.torch.evidence.reach import Reach
from spikewatt.importers.torch.evidence.shadows import largest
from spikewatt.importers.torch.evidence.strands import Emission, Strand
from spikewatt.importers.torch.evidence.time_axis import filter_of
from spikewatt.importers.torch.evidence.updates import shared_path
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Value


@dataclass(eq=False)
class Population:
    strands: list[Strand]
    stateful: bool = False
    name: str = ""

    @property
    def first(self) -> Strand:
        return self.strands[0]

    @property
    def emissions(self) -> list[Emission]:
        return [emission for strand in self.strands for emission in strand.emissions]


def _newest_feed(strand: Strand, network: Network) -> Value | None:
    """The last run of weights, or the part of the data, that a strand's last step takes in."""
    flow = network.flow
    waiting, seen, feeds = [strand.emissions[-1].value], set[Value](), list[Value]()
    while waiting and len(seen) < 64:
        call = waiting.pop(0).call
        for origin in (x for operand in (call.operands if call else ()) for x in flow.origins(operand)):
            if origin not in seen:
                seen.add(origin)
                is_feed = flow.is_source(origin) and (
                    not origin.call or flow.roles[origin.call] is Role.WEIGHTS
                )
                (feeds if is_feed else waiting).append(origin)
    return max(feeds, key=order_of, default=None)


def _joined(network: Network, time: Reach) -> list[Population]:
    """Strands that are alike are one population that runs again, unless they take in the very same run."""
    populations: dict[object, Population] = {}
    beside: Counter[object] = Counter()
    for strand in network.strands:
        last = strand.emissions[-1]
        step = strand.chain.first_step.scope if strand.chain else ""
        alike = strand.kind, strand.owner, step, strand.sources, last.value.size // (last.runs or 1)
        moment = alike, _newest_feed(strand, network), largest(time[last.value])
        populations.setdefault((alike, beside[moment]), Population([])).strands.append(strand)
        beside[moment] += 1
    for population in populations.values():
        population.stateful = any(x.stateful or filter_of(x, time) for x in population.strands)
    return list(populations.values())


def _after_its_input(strand: Strand, network: Network) -> str:
    """The name of the last layer that feeds a strand's first step; if none does yet, of the last that ran."""
    start = order_of(strand.emissions[0].value)
    earlier = [call for call in network.weights if call.order < start]
    feeds = [call for call in earlier if call.weights_name in strand.sources]
    feeds = [call for call in feeds if call.inputs] or feeds or ([] if strand.sources else earlier)
    source = feeds[-1].weights_name if feeds else min(strand.sources, default=DATA)
    return f"{'input' if source == DATA else source}.{'state' if strand.integrator else 'spikes'}"


def _name(populations: Sequence[Population], network: Network, time: Reach) -> None:
    """A neuron takes the name of its module. One with no module of its own is named after its input."""
    owners = Counter(population.first.owner for population in populations)
    step_modules = Counter(x.first.chain.first_step.path for x in populations if x.first.chain)
    weights = {call.weights_name for call in network.weights}
    for population in populations:
        strand = population.first
        step_path = strand.chain.first_step.path if strand.chain else ()
        alone = owners[strand.owner] == 1 and len(strand.owner) > 1
        if strand.name:
            name = strand.name
        elif population.stateful and not strand.stateful and (mixer := _filter_module(strand, time)):
            name = mixer
        elif not strand.stateful and strand.chain and len(strand.chain.boundary) > 1 and _wraps(strand):
            name = strand.owner[-2]
        elif alone or network.flow.has_no_weights(strand.owner):
            name = strand.owner[-1]
        elif step_modules[step_path] == 1 and network.flow.has_no_weights(step_path):
            name = step_path[-1]
        else:
            name = _after_its_input(strand, network)
        population.name = f"{name}.{'state' if strand.integrator else 'spikes'}" if name in weights else name


def _filter_module(strand: Strand, time: Reach) -> str:
    """The module that holds both a parallel neuron's mixing of steps and its step function."""
    mixing = filter_of(strand, time)
    return shared_path(mixing.path, strand.owner)[-1] if mixing else ""


def _wraps(strand: Strand) -> bool:
    """Whether a stateless step function is the surrogate of a module that prepares its input."""
    assert strand.chain is not None
    if len(strand.chain.boundary) >= len(strand.owner):
        return False
    claimed = strand.chain.updates[0].claimed
    return any(value.call is not None and value.call.path == strand.owner[:-1] for value in claimed)


def populations_of(network: Network, time: Reach) -> list[Population]:
    """`time` numbers the steps of the data, or the copies of a still image."""
    populations = _joined(network, time)
    _name(populations, network, time)
    return populations


def require_settled(populations: Sequence[Population], network: Network, named: Sequence[str]) -> None:
    """A quantiser of 3 to 16 levels gives integer spikes in an SNN. With no state, an ANN looks the same."""
    if any(population.stateful for population in populations):
        return
    for population in populations:
        value = population.emissions[-1].value
        firing, levels = network.signals.firing.get(value), network.signals.exits.get(value)
        rounds = firing is not None and any(step.op in ops.ROUNDINGS for step in firing.steps)
        if rounds and levels is not None and levels.count > 2 and population.name not in named:
            name = population.name
            raise UserError(
                f"{name!r} rounds to {levels.count} levels and the model keeps no state, so it may emit "
                f"integer spikes or be a quantised ANN. Say which, with --neuron {name} or --analog {name}, "
                "or with the name of its class."
            )
