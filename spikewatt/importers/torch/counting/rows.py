"""The rows of a run's table: each layer of weights or of neurons, with the calls that make up its runs."""

import math
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace

import torch

from spikewatt.counts import Layer
from spikewatt.importers.torch.counting.clock import Clock
from spikewatt.importers.torch.counting.frames import Frames
from spikewatt.importers.torch.counting.synapses import FanCache, Synapses, synapses_of
from spikewatt.importers.torch.evidence.dataflow import order_of
from spikewatt.importers.torch.evidence.network import Network
from spikewatt.importers.torch.evidence.plumbing import Numbers, Signal, Spikes
from spikewatt.importers.torch.evidence.populations import Population
from spikewatt.importers.torch.evidence.strands import Emission
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Value


@dataclass(eq=False)
class Run:
    """One call of a layer, which may cover several steps."""

    output: Value
    frames: Frames
    count: int  # of the layer's runs: as many as it has frames, or 0 for a further exit of the same update
    synapses: Synapses | None = None
    signal: Signal | None = None  # what those read
    emission: Emission | None = None
    steps: list[int] = field(default_factory=list)  # the step of each frame

    @property
    def call(self) -> Call:
        assert self.output.call is not None
        return self.output.call


@dataclass(eq=False)
class Row:
    layer: Layer  # its sizes are those of one run on one sample
    runs: list[Run]
    population: Population | None = None


def _place_in_time(runs: Sequence[Run], clock: Clock) -> None:
    """A layer that runs in every step, or more often, has its runs spread over the steps in order."""
    total, done = sum(run.count for run in runs), 0
    for run in runs:
        first = done if run.count else done - run.frames.count
        if total >= clock.steps:
            run.steps = [(first + frame) * clock.steps // total for frame in range(run.frames.count)]
        elif run.frames.count > 1:
            stretch = max(clock.steps // total, 1)
            run.steps = [(first + frame) * stretch for frame in range(run.frames.count)]
        else:
            run.steps = [clock.latest(run.output)]
        done += run.count


def _neuron_row(population: Population, clock: Clock, batch: int) -> Row:
    runs = []
    for emission in population.emissions:
        frames = clock.frames_of(emission, population)
        runs.append(Run(emission.value, frames, frames.count if emission.runs != 0 else 0, emission=emission))
    size = runs[-1].output.size // runs[-1].frames.count // batch
    return Row(
        Layer(population.name, population.first.kind, size, stateful=population.stateful), runs, population
    )


class _WeightRows:
    def __init__(
        self, network: Network, clock: Clock, batch: int, fans: FanCache, decaying: Set[str]
    ) -> None:
        self.network, self.clock, self.batch, self.fans = network, clock, batch, fans
        self._decaying = decaying
        self._row_of = {x.value: own.name for own in clock.populations for x in own.emissions}

    def rows(self) -> list[Row]:
        network, signals = self.network, self.network.signals
        with_input = {call.weights_name for call in network.weights if call.inputs}
        calls = [
            call
            for call in network.weights
            if call.weights_name in with_input or call.op == "linear" or call.op in ops.CONVOLUTIONS
        ]
        often = Counter(call.weights_name for call in calls)
        alike: dict[object, list[Run]] = {}
        for call in calls:
            output, synapses = call.outputs[0], synapses_of(call, signals)
            frames = Frames() if often[call.weights_name] >= self.clock.steps else self.clock.frames(output)
            run = Run(output, frames, frames.count, synapses, signals[synapses.input])
            alike.setdefault((call.weights_name, output.size // frames.count, self._inputs(run)), []).append(
                run
            )
        return [self._row(runs) for group in alike.values() for runs in self._places(group)]

    def _inputs(self, run: Run) -> int:
        """How many inputs one run has. Steps of padding are none, so that density is for each real step."""
        assert run.synapses is not None
        source = run.synapses.input
        steps_read = self.clock.frames(source).count if run.frames.count > 1 else 1
        if steps_read > 1 and run.call.op in ops.CONVOLUTIONS:
            return source.size // steps_read * max(round(steps_read / run.frames.count), 1)
        return max(source.size // run.frames.count, 1)

    def _feeders(self, value: Value) -> frozenset[str]:
        """The rows that a value comes from, a little way back."""
        flow, feeders, seen = self.network.flow, set(), set[Value]()
        waiting = list(flow.origins(value))
        while waiting and len(seen) < 32:
            origin = waiting.pop()
            if origin in self._row_of or flow.is_source(origin):
                feeders.add(self._row_of.get(origin) or min(flow.sources(origin)))
            elif origin.call is not None and origin not in seen:
                seen.add(origin)
                waiting += [x for operand in origin.call.operands for x in flow.origins(operand)]
        return frozenset(feeders)

    def _places(self, runs: list[Run]) -> list[list[Run]]:
        """Weights that read different layers stand in different places. A blank first input fits any."""
        decays = runs[0].call.weights_name in self._decaying
        decays |= any(isinstance(run.signal, Numbers) and run.signal.decaying for run in runs)
        places: list[tuple[frozenset[str], bool, list[Run]]] = []
        for run in reversed(runs):
            assert run.synapses is not None
            source = run.synapses.input
            if decays and isinstance(run.signal, Spikes):  # a trace holds one spike in its first step
                run.signal = Numbers(run.call.scope or "a trace", decaying=True)
            feeders, spiking = self._feeders(source), isinstance(run.signal, Spikes)
            blank = source.blank and not self.network.signals.is_active(source)
            for others, also_spiking, members in places:
                if blank or (spiking == also_spiking and feeders <= others):
                    run.signal = members[0].signal if blank else run.signal
                    members.append(run)
                    break
            else:
                places.append((feeders, spiking, [run]))
        return [members[::-1] for _, _, members in places]

    def _row(self, runs: list[Run]) -> Row:
        last = runs[-1]
        synapses, name, signal = last.synapses, last.call.weights_name, last.signal
        assert synapses is not None
        weight = synapses.weight.constant
        connections, nonzero = synapses.dense_macs, 0
        if weight is not None:
            fans = self.fans.fans(name, synapses.fan, synapses.geometry, weight, fixed=True)
            connections = int(fans.all.sum(dtype=torch.int64)) * (synapses.input.size // fans.all.numel())
            nonzero = fans.nonzero_weights
        shares = last.frames.count * self.batch
        layer = Layer(
            name,
            synapses.kind,
            last.output.size // shares,
            reads="spikes" if isinstance(signal, Spikes) else "analog",
            source=signal.source if isinstance(signal, Numbers) else "",
            inputs=max(self._inputs(last) * last.frames.count // shares, 1),
            dense_macs=synapses.dense_macs // shares,
            connections=connections // shares,
            weights=0 if weight is None else math.prod(weight.shape),
            nonzero_weights=nonzero,
        )
        return Row(layer, runs)


def rows_of(network: Network, clock: Clock, batch: int, fans: FanCache, decaying: Set[str]) -> list[Row]:
    """The rows in the order in which they first read the sample. `decaying` names layers that read traces."""
    rows = _WeightRows(network, clock, batch, fans, decaying).rows()
    rows += [_neuron_row(population, clock, batch) for population in clock.populations]

    def first_use(row: Row) -> int:
        return order_of(next((run.output for run in row.runs if run.output.varies), row.runs[0].output))

    rows.sort(key=first_use)
    taken: Counter[str] = Counter()
    for row in rows:
        _place_in_time(row.runs, clock)
        taken[row.layer.name] += 1
        if (number := taken[row.layer.name]) > 1:
            row.layer = replace(row.layer, name=f"{row.layer.name}#{number}")
    return rows
