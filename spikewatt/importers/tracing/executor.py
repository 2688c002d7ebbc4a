"""The torch executor: it runs the user's own module on every sample, and counts what it sees."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from spikewatt.data.samples import Samples, by_index
from spikewatt.data.sparse import Frames, Sparse, dense
from spikewatt.engine.simulator import Ran
from spikewatt.errors import UserError, blame
from spikewatt.importers.tracing import batches
from spikewatt.importers.tracing.geometry import described
from spikewatt.importers.tracing.layouts import Fit, attempt, placed, settle_outputs, stretched
from spikewatt.importers.tracing.rows import rows, tabulated
from spikewatt.importers.tracing.subject import Subject
from spikewatt.importers.tracing.timeline import Timeline, by_step
from spikewatt.importers.tracing.trace import Trace

_KEPT_TIMELINES = 64
_BATCH, _BATCH_VALUES = 256, 2**20  # samples, and values in the largest tensor


@contextmanager
def one_thread() -> Iterator[None]:
    """Torch's sums depend on its thread count, and no figure may. Samples run side by side instead."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class TorchExecutor:
    name = "torch"

    def __init__(self, subject: Subject, fit: Fit, seed: int) -> None:
        found = rows(fit.trace)
        self.layers = described(found, fit.trace.steps)
        self.parallel = not fit.trace.random and not subject.shares_state
        self._rows, self._first = found, fit.trace
        self._layout, self._spikes = fit.layout, fit.samples.spikes
        self._seed = None if self.parallel else seed
        self._original, self._neurons, self._free = subject.original, subject.neurons, [subject]
        self._lock = threading.Lock()
        self._timelines: dict[Any, list[tuple[int, int, bool]]] = {}
        self._strides: dict[int, list[int]] = {}
        self._samples, self._given_seed = fit.samples, seed
        self.batch = self._batch_size(fit)

    def recipe(self) -> tuple[Any, ...]:
        first, own = dense(self._samples.first()), self._samples
        samples = replace(
            own, stream=by_index(lambda _: first), indices=range(len(own)), labels=None, block=None
        )
        return (
            _rebuilt,
            self._original,
            self._neurons,
            samples,
            self._layout,
            self._first.steps,
            self._given_seed,
        )

    def _place(self, trace: Trace) -> None:
        """Runs that make the same calls on the same shapes share a timeline."""
        key = tuple((call.op, call.outputs[0].shape) for call in trace.calls), trace.steps
        if known := self._timelines.get(key):
            for value, place in zip(trace.values(), known, strict=True):
                value.stride, value.step, value.lost = place
        else:
            Timeline(trace)
            if len(self._timelines) < _KEPT_TIMELINES:
                self._timelines[key] = [(value.stride, value.step, value.lost) for value in trace.values()]

    def _record(self, x: np.ndarray) -> Trace:
        with self._lock:
            subject = self._free.pop() if self._free else Subject(self._original, self._neurons)
        torch.set_num_threads(1)  # each thread has its own setting
        try:
            with blame("The model fails on a later sample", "Run with --debug for the traceback."):
                return subject.record(x, self._layout, self._spikes, self._seed)
        finally:
            self._free.append(subject)

    def _alone(self, x: np.ndarray) -> Ran:
        with closing(self._record(x[None])) as trace:
            return self._counted(placed(trace, self._layout, len(x)))

    def _counted(self, trace: Trace) -> Ran:
        self._place(trace)
        output, found = settle_outputs(trace), rows(trace)
        if others := [row.layer.name for key, row in found.items() if key not in self._rows]:
            raise UserError(
                f"Layer {others[0]!r} runs on a later sample, and did not on the first. "
                "Profile samples that take the same path together."
            )
        tables = [
            found[key].table if key in found else np.zeros((trace.steps, len(row.layer.fields)), np.int64)
            for key, row in self._rows.items()
        ]
        return Sparse.of(output), np.concatenate(tables, axis=1)

    def _together(self, x: np.ndarray) -> list[Ran]:
        with closing(self._record(x)) as trace:
            return self._each_counted(trace, len(x))

    def _each_counted(self, trace: Trace, size: int) -> list[Ran]:
        alone = self._first
        if size not in self._strides:
            self._strides[size] = batches.strides(trace, alone, size, self._layout != "time-first")
        for value, stride in zip(trace.values(), self._strides[size], strict=True):
            value.stride = stride
        tallies = batches.tallies(trace, alone, size)
        tables = [
            tabulated(layer, calls, [tallies[x] for x in calls], alone.steps)
            for layer, _, calls in self._rows.values()
        ]
        results = [
            by_step(own, value.stride, size) for own, value in zip(trace.results, trace.outputs, strict=True)
        ]
        outputs = (Sparse.of(settle_outputs(alone, own)) for own in zip(*results, strict=True))
        return list(zip(outputs, np.concatenate(tables, axis=2), strict=True))

    def _batch_size(self, fit: Fit) -> int:
        """Small models run many samples at once, if the first counts the same between others as alone."""
        size = min(_BATCH_VALUES // max(value.size for value in fit.trace.values()), _BATCH)
        size = 4 if size in (2, 3) else size  # fewer would not repay the trial
        if (
            min(size, len(fit.samples)) < 4
            or fit.samples.ragged
            or fit.trace.random
            or fit.trace.reads_values
        ):
            return 1
        x, alone = (
            dense(fit.samples.first()),
            np.concatenate([row.table for row in self._rows.values()], axis=1),
        )
        try:
            ran = self._together(np.stack([x, np.zeros_like(x), x]))
        except (batches.Entangled, UserError):
            return 1
        same = all(np.allclose(table.sum(axis=0), alone.sum(axis=0), rtol=1e-3) for _, table in ran[::2])
        output = settle_outputs(fit.trace)
        return size if same and np.allclose(dense(ran[2][0]), output, atol=1e-3 * np.abs(output).max()) else 1

    def run_all(self, samples: Iterable[Frames]) -> Iterable[Ran]:
        frames = [dense(x) for x in samples]
        if self.batch > 1 < len(frames):
            with suppress(batches.Entangled):
                return self._together(np.stack(frames))
        return map(self._alone, frames)


def _rebuilt(
    module: Any, neurons: Any, samples: Samples, layout: str, steps: int, seed: int
) -> TorchExecutor:
    with one_thread():
        subject, x = Subject(module, neurons), dense(samples.first())
        fit = attempt(subject, samples, layout, x if layout == "static" else stretched(x, steps), True)
        settle_outputs(fit.trace)
        return TorchExecutor(subject, fit, seed)
