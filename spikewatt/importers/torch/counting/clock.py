"""The steps of a run: how many there are, and which of them each value's elements belong to."""

from collections.abc import Sequence

from torch import Tensor

from spikewatt.importers.torch.counting.frames import Frames, frames_in
from spikewatt.importers.torch.evidence import populations
from spikewatt.importers.torch.evidence.network import Network
from spikewatt.importers.torch.evidence.populations import Population
from spikewatt.importers.torch.evidence.reach import Reach, counting_along, numbered
from spikewatt.importers.torch.evidence.shadows import Shadow, largest
from spikewatt.importers.torch.evidence.strands import Emission
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Value


def _runs(emissions: Sequence[Emission]) -> int:
    return sum(emission.runs or 0 for emission in emissions)


def _declared_axis(value: Value) -> int | None:
    return None if value.call is None else value.call.time_axis


def _stamps(emissions: Sequence[Emission]) -> dict[Value, Shadow]:
    """The number of each update, for the values that it made."""
    stamps: dict[Value, Shadow] = {}
    done = 0
    for emission in emissions:
        value, runs = emission.value, emission.runs
        if runs is not None and runs > 1 and (axis := _declared_axis(value)) is not None:
            stamps[value] = counting_along(value.shape, axis, runs, done + 1)
        elif runs in (0, 1):
            made = value.call.outputs if value.call and value.call.neuron else [value]
            stamps.update(dict.fromkeys(made, float(done + runs)))
        done += runs or 0
    return stamps


class Clock:
    """For a run on data of `shape` [B, T, ...]. Neurons keep their own time, which the data's need not be."""

    def __init__(self, network: Network, layout: str, shape: Sequence[int]) -> None:
        self.network = network
        still = layout == "static"
        data: list[Shadow] = [0.0] if still else numbered(shape, layout, 1)
        longest = max((_runs(strand.emissions) for strand in network.strands), default=0)
        copies = (longest if longest > 1 else self._first_repeat()) if still else 0
        self._reach = Reach(network.flow, data, steps=copies)
        self.populations: list[Population] = populations.populations_of(network, self._reach)
        self.steps = self._count_steps(shape[1], copies)
        stamps = self._inner_stamps()
        for population in self.populations:
            stamps |= _stamps(population.emissions) if population.stateful else {}
        if stamps:
            self._reach = Reach(network.flow, data, stamps=stamps, steps=self.steps if still else 0)

    def _first_repeat(self) -> int:
        """How often the model copies a still image, for neurons that have no loop to tell by."""
        for call in self.network.trace.calls:
            copies = call.inputs and (call.op in ops.REPEATS or call.op in ops.JOINS)
            if copies and (factor := call.outputs[0].size // max(call.inputs[0].size, 1)) > 1:
                return factor
        return 0

    def _count_steps(self, data_steps: int, copies: int) -> int:
        """As many as the stateful neurons run; without those, as many as the data has."""
        lengths = [
            sum(self._frames_told(emission, copies or data_steps) for emission in population.emissions)
            for population in self.populations
            if population.stateful
        ]
        return max(lengths, default=data_steps)

    def _frames_told(self, emission: Emission, expected: int) -> int:
        if emission.runs is not None:
            return emission.runs
        return frames_in(self._reach[emission.value], emission.value.shape, expected).count

    def _inner_stamps(self) -> dict[Value, Shadow]:
        """Numbers for the steps within a neuron that hands on its whole sequence at once."""
        stamps: dict[Value, Shadow] = {}
        if not any(
            (x.runs or 0) > 1 and _declared_axis(x.value) is None
            for p in self.populations
            for x in p.emissions
        ):
            return stamps
        for integrator in self.network.integrators.all():
            stamps.update(zip(integrator.sums, map(float, integrator.counts), strict=True))
        for chain in self.network.chains:
            for number, update in enumerate(chain.updates if len(chain.updates) > 1 else (), 1):
                stamps.update((step.outputs[0], float(number)) for step in update.steps)
        return stamps

    def frames(self, value: Value, expected: int | None = None) -> Frames:
        if self.steps == 1:
            return Frames()
        return frames_in(self._reach[value], value.shape, expected or self.steps)

    def frames_of(self, emission: Emission, population: Population) -> Frames:
        if emission.runs in (0, 1):
            return Frames()
        if emission.runs is None:
            whole = len(population.emissions) < self.steps
            return self.frames(emission.value) if whole else Frames()
        frames = self.frames(emission.value, emission.runs)
        return (
            frames
            if frames.count == emission.runs
            else Frames(emission.value.size // emission.runs, emission.runs)
        )

    def latest(self, value: Value) -> int:
        """The last step, from 0, that a value depends on."""
        return min(max(int(largest(self._reach[value])) - 1, 0), self.steps - 1)

    def is_in_order(self, value: Value, frames: Frames) -> bool:
        """Whether no frame of a value depends on later steps than the next one does."""
        shadow = self._reach[value]
        if not isinstance(shadow, Tensor):
            return True
        latest = frames.split(shadow.expand(value.shape).numpy()).max(axis=1)
        return bool((latest[1:] >= latest[:-1]).all())
