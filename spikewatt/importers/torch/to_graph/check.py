"""The import check: a graph is used only if it spikes and counts as the module does."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from spikewatt import counts, heap
from spikewatt.data.samples import Samples
from spikewatt.engine import alike
from spikewatt.errors import UserError
from spikewatt.graph.network import Graph
from spikewatt.importers.torch.counting.plan import Brief, Plan
from spikewatt.importers.torch.counting.worker import Counted, Worker
from spikewatt.importers.torch.evidence.readings import stretched
from spikewatt.importers.torch.to_graph.rolling import Roller
from spikewatt.importers.torch.to_graph.terms import Terms
from spikewatt.importers.torch.tracing.cells import Cell
from spikewatt.importers.torch.tracing.subject import ModelFailed
from spikewatt.importers.torch.tracing.trace import Inexpressible

_COMPARED = {
    None: ("runs",),
    "analog": ("runs", "graded_ops", "graded_ops_all"),
    "spikes": counts.SYNAPSE_FIELDS,
}
_ROUNDING = 1e-3  # a number near 0 may be 0 in one executor only
_OTHER_LENGTHS = (4, 5)
_BOOSTS = (4, 64, 4096)  # the most that is added to a silent neuron's input, in thresholds
_DRIVEN_STEPS = 24
_NEVER_FIRES = 1e6  # a threshold from here up makes a readout of a neuron


def _totals(layers: Sequence[counts.Layer], table: np.ndarray) -> Counter[tuple[str, str, str | None]]:
    totals: Counter[tuple[str, str, str | None]] = Counter()
    sums = table.sum(axis=0).tolist()
    reads = {layer.name: layer for layer in layers}
    for (name, field), column in counts.columns(layers).items():
        layer = reads[name]
        if field in _COMPARED[layer.reads]:
            totals[layer.row, field, None if field == "runs" else layer.reads] += sums[column]
    return totals


def _require_same_counts(
    plan: Plan, observed: np.ndarray, layers: list[counts.Layer], table: np.ndarray
) -> None:
    """Both executors count the first sample, and must agree."""
    theirs, ours = _totals(plan.layers, observed), _totals(layers, table)
    few_inputs = 4 * max((layer.dense_macs // max(layer.inputs, 1) for layer in layers), default=0)
    for key in dict.fromkeys([*theirs, *ours]):
        name, field, reads = key
        slack = _ROUNDING * theirs[key] + few_inputs if reads == "analog" else 0
        if abs(theirs[key] - ours[key]) > slack:
            raise Inexpressible(
                f"the graph counted {name!r} differently ({field}: {ours[key]:,} against {theirs[key]:,})"
            )


def _require_rolled_up(plan: Plan, layers: list[counts.Layer]) -> None:
    """A layer that the model runs in step after step must not stand in the graph once for each of them."""
    copies = Counter(layer.row for layer in layers)
    per_step: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(plan.steps, np.int64))
    for layer in plan.layers:
        per_step[layer.row] += plan.runs[:, plan.columns[layer.name, "runs"]]
    for name, runs in per_step.items():
        if copies[name] > runs.max():
            raise Inexpressible(f"the layer {name!r} does not run alike in every step")


def _booster(cell: Cell, strength: float) -> Callable[[Tensor], Tensor]:
    """Adds a steady input to each neuron, from `strength` times what fires it at once down to a trickle."""
    node = cell.node()
    needed = float(
        np.max(np.abs(node.threshold) + np.abs(node.v_start)) / np.min(np.abs(node.gain)).clip(1e-6)
    )

    def boost(x: Tensor) -> Tensor:
        return x + torch.logspace(math.log10(strength), -0.5, x.shape[-1], dtype=x.dtype) * (needed or 1)

    return boost


class GraphCheck:
    """`frames` is the first sample, as [1, T, ...]."""

    def __init__(self, worker: Worker, brief: Brief, samples: Samples, frames: np.ndarray, seed: int) -> None:
        self.worker, self.brief, self.samples, self.frames, self.seed = worker, brief, samples, frames, seed

    def checked_graph(self, plan: Plan, counted: Counted) -> Graph:
        if plan.trace.random:
            raise Inexpressible("it draws random numbers")
        if plan.batch > 1:
            raise Inexpressible(f"it runs only on batches of {plan.batch}")
        if plan.layout != "static" and plan.steps != self.frames.shape[1]:
            raise Inexpressible(f"its neurons run {plan.steps} steps on a sample of {self.frames.shape[1]}")
        terms = Terms()
        rolled = Roller(plan, self.samples, terms)
        if self.samples.ragged and plan.layout != "static":
            self._require_any_length(rolled, terms)
        graph = self._compared(rolled, self.frames, counted)
        if silent := self._silent(counted):
            self._compare_driven(silent)
        return graph

    def _require_any_length(self, rolled: Roller, terms: Terms) -> None:
        steps = next(steps for steps in _OTHER_LENGTHS if steps != rolled.steps)
        try:
            other = self.worker.plan(stretched(self.frames[0], steps)[None], self.brief, self.seed)
        except ModelFailed as failed:
            raise Inexpressible(f"on a sample of another length, {failed}") from None
        again = Roller(other, self.samples, terms) if other.steps == steps else None
        if again is None or (again.neurons, again.roots) != (rolled.neurons, rolled.roots):
            raise Inexpressible("its step depends on the length of the sample")

    def _compared(self, rolled: Roller, frames: np.ndarray, counted: Counted) -> Graph:
        plan = rolled.plan
        graph, names = rolled.graph()
        if not graph.inputs:
            raise Inexpressible("it reads no input")
        emitted = {
            name: replace(counted.emitted[chain[0]], shape=graph.shapes[name])
            for name, chain in zip(names, plan.trace.chains, strict=True)
            if chain[0] in counted.emitted
        }
        heap.release_freed()  # the simulator's own mappings cannot use it
        comparer = alike.Comparer(graph, list(emitted))
        heap.release_freed()
        _require_rolled_up(plan, comparer.simulator.layers)
        comparison = comparer.compare(stretched(frames[0], plan.steps), emitted)
        if cause := comparison.fault(counted.outputs[0]):
            raise Inexpressible(f"as a graph, {cause}")
        _require_same_counts(plan, counted.tables[0], comparer.simulator.layers, comparison.table)
        return graph

    def _silent(self, counted: Counted) -> dict[str, Cell]:
        """The known neurons that could have fired, and did not."""
        silent = {}
        for first, spikes in counted.emitted.items():
            assert first.neuron is not None
            if not len(spikes.cells) and np.min(first.neuron.cell.node().threshold) < _NEVER_FIRES:
                silent[first.neuron.name] = first.neuron.cell
        return silent

    def _compare_driven(self, silent: dict[str, Cell]) -> None:
        """A silent layer confirms nothing, so the check is made again with input added until it fires."""
        boosts = self.worker.subject.boosts
        try:
            for strength in _BOOSTS:
                boosts.update({name: _booster(cell, strength) for name, cell in silent.items()})
                plan, frames = self._short_plan()
                counted = self.worker.count(plan, frames, self.seed, thorough=True)
                self._compared(Roller(plan, self.samples, Terms()), frames, counted)
                silent = {name: cell for name, cell in self._silent(counted).items() if name in silent}
                if not silent:
                    return
        finally:
            boosts.clear()
        raise Inexpressible(f"{next(iter(silent))!r} could not be made to fire, so its graph is unchecked")

    def _short_plan(self) -> tuple[Plan, np.ndarray]:
        """A run on the first steps of the sample, or on all of it if the model takes no other length."""
        if self.frames.shape[1] > _DRIVEN_STEPS:
            short = self.frames[:, :_DRIVEN_STEPS]
            with contextlib.suppress(ModelFailed, UserError):
                plan = self.worker.plan(short, self.brief, self.seed)
                if plan.steps == _DRIVEN_STEPS:
                    return plan, short
        return self.worker.plan(self.frames, self.brief, self.seed), self.frames
