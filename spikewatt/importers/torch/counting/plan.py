"""What to count at which position of a run, worked out once from its trace."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from spikewatt import counts
from spikewatt.counts import Layer
from spikewatt.importers.torch.counting import outputs
from spikewatt.importers.torch.counting.arrivals import Arrivals, arrivals_for
from spikewatt.importers.torch.counting.clock import Clock
from spikewatt.importers.torch.counting.frames import Frames, batch_in
from spikewatt.importers.torch.counting.rows import Row, Run, rows_of
from spikewatt.importers.torch.counting.synapses import FanCache, Synapses
from spikewatt.importers.torch.counting.tallies import Cells
from spikewatt.importers.torch.evidence.batch_axis import BatchAxis
from spikewatt.importers.torch.evidence.network import Knowledge, Network
from spikewatt.importers.torch.evidence.plumbing import Numbers, Spikes
from spikewatt.importers.torch.evidence.shadows import Shadow, largest
from spikewatt.importers.torch.evidence.strands import Emission, Tally
from spikewatt.importers.torch.tracing.trace import Call, Value


class SamplesMix(Exception):
    """The samples of a batch affect one another, or cannot be told apart."""


@dataclass(frozen=True)
class Brief:
    """What all runs of one model are read with. A run of a few steps cannot show some of it by itself."""

    layout: str
    knowledge: Knowledge
    output: str | None = None
    classes: int = 0
    decaying: frozenset[str] = frozenset()  # the layers that read traces of spikes
    readouts: Sequence[Layer] = ()  # the leaky ones


@dataclass(frozen=True)
class InputCount:
    name: str
    synapses: Synapses
    input_place: int  # among the call's tensors
    weight_place: int
    unit: float | None  # the size of a spike; 0 for numbers; None where arrivals give their number
    cells: Cells
    column: int


@dataclass(frozen=True)
class SpikeCount:
    name: str
    emission: Emission
    cells: Cells
    column: int


@dataclass(eq=False)
class Stop:
    """What is done once the call at one position has run."""

    call: Call
    inputs: list[InputCount] = field(default_factory=list)
    spikes: list[SpikeCount] = field(default_factory=list)
    arrivals: list[Arrivals] = field(default_factory=list)


class Plan:
    """For a run on data of `shape` [B, T, ...].

    Its table has a cell for each step of each sample, after those for constants, which all samples share.
    """

    def __init__(self, network: Network, brief: Brief, shape: Sequence[int], fans: FanCache) -> None:
        self.network, self.trace, self.layout, self.batch = network, network.trace, brief.layout, shape[0]
        self.clock = Clock(network, brief.layout, shape)
        self.steps = self.clock.steps
        self.rows = rows_of(network, self.clock, self.batch, fans, brief.decaying)
        self.outputs = outputs.outputs_of(self.clock, shape[1])
        self.output = outputs.choose(self.outputs, self.clock, self.batch, brief.output, brief.classes)
        self._batch_axis = BatchAxis(network, brief.layout, shape) if self.batch > 1 else None
        self.output_samples = self._separate_samples()
        names = {row.layer.name for row in self.rows}
        unseen = [layer for layer in brief.readouts if layer.name not in names]
        self.layers = [*(row.layer for row in self.rows), *unseen]
        self.columns = counts.columns(self.layers)
        self.runs = np.zeros((self.steps, len(self.columns)), np.int64)  # the table before any counting
        for layer in unseen:
            self.runs[:, self.columns[layer.name, "runs"]] = 1
        self.stops: dict[int, Stop] = {}
        self.first_arrivals: list[Arrivals] = []
        self.arrival_uses: Counter[Value] = Counter()
        for row in self.rows:
            self._schedule(row)
        self._schedule_arrivals()

    def brief_for_short_runs(self, brief: Brief) -> Brief:
        """The brief, with what this run has shown."""
        decaying = frozenset(
            row.layer.row
            for row in self.rows
            if any(isinstance(run.signal, Numbers) and run.signal.decaying for run in row.runs)
        )
        readouts = [row.layer for row in self.rows if row.population and row.population.first.integrator]
        knowledge = replace(brief.knowledge, stateful_places=self.network.stateful_places())
        return replace(brief, knowledge=knowledge, decaying=decaying, readouts=readouts)

    @property
    def holds_for_any_sample(self) -> bool:
        """False if another sample may take another path, or have its spikes scaled by other draws."""
        calls = (value.call for value in self.network.signals.passed if value.call)
        made = (value for call in calls for value in call.operands if not value.varies and value.call)
        return not self.trace.may_branch and not (self.trace.random and any(not x.learned for x in made))

    def _separate_samples(self) -> Frames:
        if self._batch_axis is None:
            return Frames()
        counted = [run.output for row in self.rows for run in row.runs]
        last = self.output.values[-1]
        frames = batch_in(self._batch_axis.samples[last], last.shape, self.batch)
        if not largest(self._batch_axis.samples[last]):  # the sample is too short to reach it
            time = self.output.frames.axis(last.shape)
            axes = (axis for axis, size in enumerate(last.shape) if size == self.batch and axis != time)
            frames = next((Frames(math.prod(last.shape[axis + 1 :]), self.batch) for axis in axes), None)
        if frames is None or self._batch_axis.mixes([*counted, *self.output.values]):
            raise SamplesMix
        return frames

    def _cells(self, value: Value, frames: Frames, steps: Sequence[int]) -> Cells:
        """`steps` has the step of each of the value's frames."""
        rank = len(value.shape)
        samples: Shadow = 1.0 if self._batch_axis is None else self._batch_axis.samples[value]
        step = np.asarray(steps)[_as_array(frames.numbers(value.shape), rank)]
        return Cells(np.asarray(_as_array(samples, rank) * self.steps + step))

    def _stop(self, call: Call) -> Stop:
        assert call.position is not None
        if call.position not in self.stops:
            self.stops[call.position] = Stop(call)
        return self.stops[call.position]

    def _schedule(self, row: Row) -> None:
        name = row.layer.name
        column = self.columns[name, "runs"]
        for run in row.runs:
            if run.count:
                np.add.at(self.runs[:, column], run.steps, 1)
            if run.synapses is not None:
                self._stop(run.call).inputs.append(self._input_count(name, run, column + 1))
            elif run.emission is not None and run.emission.tally is not Tally.NOTHING:
                cells = self._cells(run.output, run.frames, run.steps)
                self._stop(run.call).spikes.append(SpikeCount(name, run.emission, cells, column + 1))

    def _input_count(self, name: str, run: Run, column: int) -> InputCount:
        synapses = run.synapses
        assert synapses is not None
        source = synapses.input
        frames = self.clock.frames(source, run.frames.count) if run.frames.count > 1 else Frames()
        lead = frames.count - len(run.steps)  # a convolution's padding comes before its first step
        if 0 <= lead < frames.count / 2:
            steps = [run.steps[max(frame - lead, 0)] for frame in range(frames.count)]
        else:
            steps = [run.steps[frame * len(run.steps) // frames.count] for frame in range(frames.count)]
        own = self.network.signals[source]
        unit = own.unit if isinstance(run.signal, Spikes) and isinstance(own, Spikes) else 0.0
        if unit is None:
            self.arrival_uses[source] += 1
        operands = run.call.operands
        weight_place = len(operands) - 1 - operands[::-1].index(synapses.weight)
        cells = self._cells(source, frames, steps)
        return InputCount(name, synapses, operands.index(source), weight_place, unit, cells, column)

    def _schedule_arrivals(self) -> None:
        """A call that the recorder made up has no position, so its work is done after the last that has."""
        ways = arrivals_for(list(self.arrival_uses), self.network)
        by_call: dict[Call | None, list[Arrivals]] = defaultdict(list)
        for way in ways:
            by_call[way.value.call].append(way)
            self.arrival_uses.update(way.operands)
        self.first_arrivals += by_call[None]
        observed = None
        for call in self.trace.calls if ways else ():
            observed = observed if call.position is None else call
            if call in by_call:
                (self._stop(observed).arrivals if observed else self.first_arrivals).extend(by_call[call])


def _as_array(shadow: Shadow, rank: int) -> np.ndarray:
    if isinstance(shadow, Tensor):
        return shadow.to(torch.int64).numpy()
    return np.full((1,) * rank, int(shadow))
