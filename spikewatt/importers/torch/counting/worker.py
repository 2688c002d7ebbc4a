"""Follows a run of the user's module by a plan, and counts at the positions that the plan names."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import DisableTorchFunction

from spikewatt.data.sparse import Sparse
from spikewatt.errors import UserError
from spikewatt.importers.torch.counting import tallies
from spikewatt.importers.torch.counting.arrivals import Arrivals
from spikewatt.importers.torch.counting.plan import Brief, InputCount, Plan, SpikeCount, Stop
from spikewatt.importers.torch.counting.synapses import FanCache
from spikewatt.importers.torch.evidence.network import Network
from spikewatt.importers.torch.evidence.strands import Tally
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.observer import Observer, execute
from spikewatt.importers.torch.tracing.subject import Subject
from spikewatt.importers.torch.tracing.trace import Call, Refusal, Value, tensors_in


class Diverged(Exception):
    """The run did not do what its trace did."""


@dataclass(frozen=True)
class Counted:
    outputs: list[np.ndarray]  # for each sample, [steps, ...]; one row if the model reduces over time
    tables: np.ndarray  # [samples, steps, columns]
    emitted: dict[Call, Sparse]  # each known neuron's spikes under its first call, if they were asked for


class _Follower(Observer):
    def __init__(self, plan: Plan, fans: FanCache, thorough: bool) -> None:
        super().__init__()
        self.plan, self._fans = plan, fans
        self.table = np.zeros(((plan.batch + 1) * plan.steps, len(plan.columns)), np.int64)
        self.emitted: dict[Call, list[Sparse]] = defaultdict(list)
        self._thorough = thorough
        self._recorded = {call.position: call for call in plan.trace.calls} if thorough else {}
        self._arrivals: dict[Value, Tensor] = {}
        self._uses = Counter(plan.arrival_uses)
        self._data: dict[Value, Tensor] = {}

    def give(self, sample: Tensor) -> Tensor:
        self._data[self.plan.trace.data[len(self._data)]] = sample
        if len(self._data) == len(self.plan.trace.data):
            for way in self.plan.first_arrivals:
                self._find(way, self._data.get(way.value))
        return sample

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = execute(function, args, kwargs)
        if not self.advance(function, result):
            return result
        if self.position in self._recorded:
            _require_same_constants(self._recorded[self.position], function, args)
        if stop := self.plan.stops.get(self.position):
            with DisableTorchFunction():
                for count in stop.inputs:
                    self._count_inputs(count, tensors_in([*args, *kwargs.values()]))
                self._count_outputs(stop, tensors_in([args[0] if result is None else result]))
        return result

    def _count_inputs(self, count: InputCount, tensors: list[Tensor]) -> None:
        synapses = count.synapses
        if len(tensors) <= max(count.input_place, count.weight_place):
            raise Diverged
        x, weight = tensors[count.input_place], tensors[count.weight_place]
        if x.shape != synapses.input.shape or weight.shape != synapses.weight.shape:
            raise Diverged
        if count.unit is None:
            x = self._take(synapses.input)
        fans = self._fans.fans(
            count.name, synapses.fan, synapses.geometry, weight, not synapses.weight.varies
        )
        tallies.add_inputs(
            self.table, count.column, count.cells, x, 1.0 if count.unit is None else count.unit, fans
        )

    def _count_outputs(self, stop: Stop, made: list[Tensor]) -> None:
        if not made or made[0].shape != stop.call.outputs[0].shape:
            raise Diverged
        for count in stop.spikes:
            self._count_spikes(count, made[0])
        for way in stop.arrivals:
            self._find(way, made[way.value.index] if way.unit is not None else None)

    def _count_spikes(self, count: SpikeCount, x: Tensor) -> None:
        emission = count.emission
        if emission.tally is not Tally.SIZE:
            x = x == 0 if emission.tally is Tally.ZERO else x != 0
        if not tallies.add_spikes(self.table, count.column, count.cells, x, emission.unit):
            name = count.name.partition("#")[0]
            raise UserError(
                f"The neuron {name!r} emits fractions, which are no spikes. "
                f"If its output is numbers, give --analog {name}, and no --neuron."
            )
        if self._thorough and emission.value.call is not None and emission.value.call.neuron:
            spikes = tallies.spikes_in(x, emission.unit).reshape(emission.runs or 1, -1)
            self.emitted[emission.value.call.neuron.chain[0]].append(Sparse.of(spikes.numpy()))

    def _find(self, way: Arrivals, tensor: Tensor | None) -> None:
        if way.compute is not None:
            self._arrivals[way.value] = way.compute(*map(self._take, way.operands))
        elif tensor is not None and way.unit is not None:
            self._arrivals[way.value] = tallies.spikes_in(tensor, way.unit)

    def _take(self, value: Value) -> Tensor:
        """The spikes of a value, which are let go after their last use."""
        self._uses[value] -= 1
        return self._arrivals[value] if self._uses[value] else self._arrivals.pop(value)


def _require_same_constants(call: Call, function: Any, args: Sequence[Any]) -> None:
    """A number that differs between two runs of one sample was drawn from a source that we do not seed."""
    is_as_spelt = function is call.function and call.op == ops.identify(function)[0]
    if not is_as_spelt or call.neuron or call.opaque or len(args) != len(call.args) or call.in_place:
        return
    with DisableTorchFunction():
        for old, new in zip(call.args, args, strict=True):
            if isinstance(old, float) and isinstance(new, float) and old != new and old == old:
                raise Diverged
            if isinstance(old, Value) and isinstance(new, Tensor) and _is_drawn(old, new):
                raise Diverged


def _is_drawn(old: Value, new: Tensor) -> bool:
    from_python = not old.seen or (old.call is not None and old.call.op in ("tensor", "as_tensor"))
    if not from_python or old.constant is None or old.constant is new:
        return False
    return old.shape != new.shape or not torch.allclose(old.constant, new, 0, 0, equal_nan=True)


class Worker:
    """A private copy of the module, which plans and counts its runs. One thread uses it at a time."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.fans = subject, FanCache()

    def plan(self, frames: np.ndarray, brief: Brief, seed: int | None) -> Plan:
        """Trace samples of [B, T, ...], and work out what to count in such a run."""
        network = Network(self.subject.record(frames, brief.layout, seed), brief.knowledge)
        return Plan(network, brief, frames.shape, self.fans)

    def settle(self, frames: np.ndarray, brief: Brief, seed: int | None) -> None:
        """A new copy must be traced once if a reset changed it, to tell its state from its statistics."""
        if self.subject.awaits_first_run:
            self.subject.record(frames, brief.layout, seed)

    def count(self, plan: Plan, frames: np.ndarray, seed: int | None, thorough: bool = False) -> Counted:
        """Run samples of [B, T, ...] and count them.

        A `thorough` run must be on the sample of the trace. It checks the two against each other, and keeps
        what the known neurons emitted.
        """
        counter = _Follower(plan, self.fans, thorough)
        returned, _ = self.subject.run(frames, plan.layout, seed, counter)
        if counter.position + 1 != plan.trace.length or len(returned) != len(plan.trace.returned):
            raise Diverged
        shared, *own = counter.table.reshape(plan.batch + 1, plan.steps, -1)
        tables = np.stack(own) + shared // plan.batch + plan.runs
        parts = [returned[place][1].detach().float().numpy() for place in plan.output.places]
        emitted = {first: Sparse.joined(spikes) for first, spikes in counter.emitted.items()}
        return Counted(_by_sample(parts, plan), tables, emitted)

    def count_or_plan_again(
        self, plan: Plan, frames: np.ndarray, brief: Brief, seed: int | None, thorough: bool = False
    ) -> tuple[Plan, Counted]:
        """A module's first run may differ from its later ones, as when it builds its weights then."""
        with contextlib.suppress(Diverged):
            return plan, self.count(plan, frames, seed, thorough)
        plan = self.plan(frames, brief, seed)
        try:
            return plan, self.count(plan, frames, seed, thorough)
        except Diverged as diverged:
            raise Refusal(
                "The model does something else each time that it runs on one sample. Keep its state in "
                "module attributes, and draw random numbers with torch, NumPy or Python's random module."
            ) from diverged


def _by_sample(parts: list[np.ndarray], plan: Plan) -> list[np.ndarray]:
    """Each sample's output as [steps, ...], from the tensors that hold it."""
    frames, samples = plan.output.frames, plan.output_samples
    places = np.arange(parts[-1].size)
    order = np.lexsort(
        (places, places // frames.stride % frames.count, places // samples.stride % samples.count)
    )
    ordered = [part.ravel()[order].reshape(plan.batch, frames.count, -1) for part in parts]
    return list(np.concatenate(ordered, axis=1))
