"""The torch executor: it runs the user's own module on every sample, and counts what it sees."""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from spikewatt import counts
from spikewatt.data.sparse import Frames, Sparse, dense
from spikewatt.engine.simulator import Ran
from spikewatt.errors import UserError, blame
from spikewatt.importers.torch.counting.geometry import described
from spikewatt.importers.torch.counting.plan import Brief, Plan, SamplesMix
from spikewatt.importers.torch.counting.worker import Worker
from spikewatt.importers.torch.evidence.batching import Batching
from spikewatt.importers.torch.tracing.subject import ModelFailed, Overrules, Subject

_KEPT_CALLS = 200_000  # in the plans for samples of other lengths
_BATCH, _BATCH_VALUES = 256, 2**20  # samples, and values in the largest tensor
_SMALLEST_BATCH = 4  # a smaller one would not repay its plan


@contextmanager
def one_thread() -> Iterator[None]:
    """Torch's sums depend on its thread count, and no figure may. Samples run side by side instead."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class Setup:
    """What makes the same executor again from the same module."""

    brief: Brief
    batching: Batching
    frames: np.ndarray  # [B, T, ...], on which its rows are found
    seed: int
    alike_samples: int  # how many samples there are of that length; 0 if lengths differ


def _sizes(layer: counts.Layer) -> tuple[Any, ...]:
    return layer.row, layer.reads, layer.inputs, layer.outputs, layer.dense_macs


class TorchExecutor:
    name = "torch"

    def __init__(self, worker: Worker, setup: Setup, plan: Plan) -> None:
        subject = worker.subject
        self.layers = described(plan)
        self._columns = counts.columns(self.layers)
        self._setup, self._module, self._overrules = setup, subject.original, subject.overrules
        self._reuses_plans = plan.holds_for_any_sample
        is_steady = self._reuses_plans and not plan.trace.random
        self.parallel = is_steady and not subject.shares_state
        self._seed = None if self.parallel else setup.seed
        self._idle, self._lock = [worker], threading.Lock()
        self._plans = {setup.frames.shape[:2]: plan}
        self.batch = self._batch_size(plan, worker) if is_steady and setup.alike_samples else 1

    def recipe(self) -> tuple[Any, ...]:
        return _rebuilt, self._module, self._overrules, self._setup

    def _batch_size(self, alone: Plan, worker: Worker) -> int:
        """Small models run many samples at once, where a batch has the same rows as one sample."""
        setup = self._setup
        if not setup.batching.any_size:
            return setup.batching.size
        most = min(_BATCH_VALUES // max(value.size for value in alone.trace.values()), _BATCH)
        if most < 2 or setup.alike_samples < _SMALLEST_BATCH:
            return 1
        batches = math.ceil(setup.alike_samples / max(most, _SMALLEST_BATCH))
        frames = np.repeat(setup.frames, math.ceil(setup.alike_samples / batches), axis=0)
        try:
            plan = worker.plan(frames, setup.brief, self._seed)
        except (SamplesMix, ModelFailed, UserError):
            return 1
        same_output = (plan.output.frames.count, plan.output.width(plan.batch), plan.output.places) == (
            alone.output.frames.count,
            alone.output.width(1),
            alone.output.places,
        )
        if plan.layers != alone.layers or not np.array_equal(plan.runs, alone.runs) or not same_output:
            return 1
        self._plans[frames.shape[:2]] = plan
        return len(frames)

    def run_all(self, samples: Iterable[Frames]) -> Iterable[Ran]:
        if self.batch == 1:
            return (self._run([dense(x)], self._setup.batching.size)[0] for x in samples)
        frames = [dense(x) for x in samples]
        batches = (frames[first : first + self.batch] for first in range(0, len(frames), self.batch))
        return [ran for batch in batches for ran in self._run(batch, self.batch)]

    def _run(self, samples: list[np.ndarray], size: int) -> list[Ran]:
        """Count some samples in one batch, which copies of the last fill up to its size."""
        frames = np.stack(samples + samples[-1:] * (size - len(samples)))
        with self._lock:
            worker = self._idle.pop() if self._idle else Worker(Subject(self._module, self._overrules))
        torch.set_num_threads(1)  # each thread has its own setting
        brief = self._setup.brief
        try:
            with blame("The model fails on a later sample", "Run with --debug for the traceback."):
                worker.settle(self._setup.frames, brief, self._seed)
                plan = self._plans.get(frames.shape[:2]) if self._reuses_plans else None
                plan = plan or worker.plan(frames, brief, self._seed)
                plan, counted = worker.count_or_plan_again(plan, frames, brief, self._seed)
        finally:
            self._idle.append(worker)
        self._keep(frames.shape[:2], plan)
        tables = self._in_our_columns(plan, counted.tables)
        return [(Sparse.of(counted.outputs[at]), tables[at]) for at in range(len(samples))]

    def _keep(self, shape: tuple[int, ...], plan: Plan) -> None:
        with self._lock:
            kept = sum(len(own.trace.calls) for own in self._plans.values())
            if self._reuses_plans and (shape in self._plans or kept < _KEPT_CALLS):
                self._plans[shape] = plan

    def _in_our_columns(self, plan: Plan, tables: np.ndarray) -> np.ndarray:
        """Another sample may leave out some layers, but can have no others."""
        ours = np.zeros((*tables.shape[:2], len(self._columns)), np.int64)
        unmatched = list(self.layers)
        for layer in plan.layers:
            match = next((own for own in unmatched if _sizes(own) == _sizes(layer)), None)
            if match is None:
                raise UserError(
                    f"Layer {layer.row!r} runs on a later sample as it did not on the first. "
                    "Profile samples that take the same path together."
                )
            unmatched.remove(match)
            start, our_start = plan.columns[layer.name, "runs"], self._columns[match.name, "runs"]
            width = len(layer.fields)
            ours[..., our_start : our_start + width] = tables[..., start : start + width]
        return ours


def _rebuilt(module: nn.Module, overrules: Overrules, setup: Setup) -> TorchExecutor:
    with one_thread():
        worker = Worker(Subject(module, overrules))
        return TorchExecutor(worker, setup, worker.plan(setup.frames, setup.brief, setup.seed))
