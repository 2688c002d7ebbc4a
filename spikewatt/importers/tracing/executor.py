"""The torch executor: it runs the user's own module on every sample, and counts what it sees."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from spikewatt.data.sparse import Frames, Sparse, dense
from spikewatt.errors import UserError, blame
from spikewatt.importers.tracing.geometry import described
from spikewatt.importers.tracing.layouts import Fit, placed, settle_outputs
from spikewatt.importers.tracing.rows import rows
from spikewatt.importers.tracing.subject import Subject
from spikewatt.importers.tracing.timeline import Timeline
from spikewatt.importers.tracing.trace import Trace

_KEPT_TIMELINES = 64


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
        self._keys, self._layout, self._spikes = list(found), fit.layout, fit.samples.spikes
        self._seed = None if self.parallel else seed
        self._original, self._neurons, self._free = subject.original, subject.neurons, [subject]
        self._lock = threading.Lock()
        self._timelines: dict[Any, list[tuple[int, int, bool]]] = {}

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

    def run(self, *inputs: Frames) -> tuple[list[Sparse], np.ndarray]:
        with self._lock:
            subject = self._free.pop() if self._free else Subject(self._original, self._neurons)
        torch.set_num_threads(1)  # each thread has its own setting
        try:
            with blame("The model fails on a later sample", "Run with --debug for the traceback."):
                trace = subject.record(dense(inputs[0]), self._layout, self._spikes, self._seed)
        finally:
            self._free.append(subject)
        self._place(placed(trace, self._layout, len(inputs[0])))
        output, found = settle_outputs(trace), rows(trace)
        for key, (layer, *_) in found.items():
            if key not in self._keys:
                raise UserError(
                    f"Layer {layer.name!r} runs on a later sample, and did not on the first. "
                    "Profile samples that take the same path together."
                )
        blank = [np.zeros((trace.steps, len(layer.fields)), np.int64) for layer in self.layers]
        tables = [
            found[key][1] if key in found else none for key, none in zip(self._keys, blank, strict=True)
        ]
        return [Sparse.of(output)], np.concatenate(tables, axis=1)
