"""Takes the trace of a batch apart into its samples, by the trace of one sample that made the same calls."""

import math

import numpy as np

from spikewatt.importers.tracing import operations as ops
from spikewatt.importers.tracing.neuron_calls import NEURON
from spikewatt.importers.tracing.timeline import Timeline, by_step
from spikewatt.importers.tracing.trace import Call, Trace, Value


class Entangled(Exception):
    """The samples of a batch cannot be told apart, or affect each other."""


def _plain_stride(value: Value, alone: Value, size: int) -> int:
    """Where the batch has an axis to itself."""
    if len(value.shape) != len(alone.shape) or value.size != size * alone.size:
        raise Entangled
    axis = next(axis for axis, length in enumerate(alone.shape) if length != value.shape[axis])
    return math.prod(value.shape[axis + 1 :]) * (alone.shape[axis] == 1)


class _Batchline(Timeline):
    """Follows the batch through merged axes, as a timeline follows time."""

    def __init__(self, trace: Trace, alone: Trace) -> None:
        self._twins = dict(zip(trace.calls, alone.calls, strict=True))
        super().__init__(trace)

    def _makes_time(self, call: Call) -> bool:
        return False

    def _follow(self, call: Call) -> None:
        if call.op == "batch_norm" and not ops.normalisation(call):
            raise Entangled
        pairs = zip(call.outputs, self._twins[call].outputs, strict=True)
        strides = [_plain_stride(value, twin, self.steps) for value, twin in pairs]
        if all(strides) or call.op == NEURON:
            for value, stride in zip(call.outputs, strides, strict=True):
                value.stride = stride or call.inputs[0].stride
        else:
            super()._follow(call)
        if not all(value.stride for value in call.outputs):
            raise Entangled


def strides(trace: Trace, alone: Trace, size: int, batch_first: bool) -> list[int]:
    """For each of the trace's values: element i belongs to sample i // stride % size."""
    if len(trace.calls) != len(alone.calls) or any(
        a.op != b.op for a, b in zip(trace.calls, alone.calls, strict=True)
    ):
        raise Entangled
    trace.steps = size
    for value, twin in zip(trace.data, alone.data, strict=True):
        value.stride = twin.size if batch_first else _plain_stride(value, twin, size)
    _Batchline(trace, alone)
    return [value.stride for value in trace.values()]


def tallies(trace: Trace, alone: Trace, size: int) -> dict[Call, np.ndarray]:
    """[samples, stretches, fields], under the calls of `alone`."""
    found = {}
    for call, twin in zip(trace.calls, alone.calls, strict=True):
        if call.tally is not None and twin.tally is not None:
            stretch, rest = divmod(call.outputs[0].stride * len(call.tally), call.outputs[0].size)
            if not call.tally.any():
                found[twin] = np.zeros((size, *twin.tally.shape), np.int64)
            elif rest or not stretch or call.tally.size != size * twin.tally.size:
                raise Entangled
            else:
                found[twin] = by_step(call.tally, stretch * call.tally.shape[1], size).reshape(
                    size, *twin.tally.shape
                )
    return found
