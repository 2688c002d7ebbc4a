"""Runs a model in one layout after another, and remembers why those that failed did."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from spikewatt.data.samples import Samples
from spikewatt.data.sparse import dense
from spikewatt.errors import UserError
from spikewatt.importers.torch.evidence import batch_axis
from spikewatt.importers.torch.evidence.network import Knowledge, Network
from spikewatt.importers.torch.evidence.readings import (
    LAYOUTS,
    Contradiction,
    Grade,
    Reading,
    graded,
    stretched,
)
from spikewatt.importers.torch.evidence.time_axis import TimeAxis
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.module_copy import named_modules
from spikewatt.importers.torch.tracing.subject import ModelFailed, Subject
from spikewatt.importers.torch.tracing.trace import Refusal, Trace

_SHAPE_ERRORS = (RuntimeError, IndexError, ValueError, AssertionError)
_MOST_BATCH_SIZES = 6
_MOST_VALUES = 2**27  # in one tensor of a batch that is only tried


@dataclass(frozen=True, eq=False)
class Failure:
    layout: str
    error: Exception  # the model's own, a Refusal or a Contradiction
    layers_run: int
    supported: bool = False  # what it had done by then was evidence for this layout
    trace: Trace | None = None

    @property
    def may_be_a_shape(self) -> bool:
        cause = self.error.error if isinstance(self.error, ModelFailed) else None
        return isinstance(cause, _SHAPE_ERRORS) and not isinstance(cause, NotImplementedError)


def _layers_run(trace: Trace) -> int:
    return len(
        {call.weights_name or call.scope for call in trace.calls if call.op in (*ops.SYNAPSES, ops.NEURON)}
    )


class Trials:
    def __init__(self, subject: Subject, knowledge: Knowledge, seed: int, given: str | None) -> None:
        self.subject, self.knowledge, self.seed, self.given = subject, knowledge, seed, given
        self.layouts: Sequence[str] = [given] if given else LAYOUTS
        self.failures: list[Failure] = []
        self.batch = 1  # copies of the sample

    @contextmanager
    def forgetting_failures(self) -> Iterator[None]:
        """For runs that only test an idea, whose errors would mislead the user."""
        earlier = list(self.failures)
        try:
            yield
        finally:
            self.failures = earlier

    def supported_layouts(self) -> list[str]:
        """Those that failed after their neurons had shown them to be meant."""
        return list(dict.fromkeys(failure.layout for failure in self.failures if failure.supported))

    def frames(self, samples: Samples, steps: int | None = None) -> np.ndarray:
        """The first sample as [B, T, ...], drawn out to `steps` if that is given."""
        x = dense(samples.first())
        x = x if steps is None else stretched(x, steps)
        return np.broadcast_to(x, (self.batch, *x.shape))

    def network(self, frames: np.ndarray, layout: str) -> Network | None:
        """Run samples of [B, T, ...]. None if the model fails on them."""
        try:
            return Network(self.subject.record(frames, layout, self.seed), self.knowledge)
        except ModelFailed as failed:
            supported = self._is_supported(failed.trace, frames, layout)
            self.failures.append(Failure(layout, failed, _layers_run(failed.trace), supported, failed.trace))
        except Refusal as refusal:
            self.failures.append(Failure(layout, refusal, 0))
        return None

    def _is_supported(self, trace: Trace, frames: np.ndarray, layout: str) -> bool:
        if frames.shape[1] == 1 or not trace.calls:
            return False
        trace.chains = [chain for chain in trace.chains if chain]
        return TimeAxis(Network(trace, self.knowledge), layout, frames.shape).step_for_step

    def reading(
        self, samples: Samples, frames: np.ndarray, layout: str, network: Network | None
    ) -> Reading | None:
        """Grade a run, with the data's steps as time. None if it failed, or its neurons contradict that."""
        if network is None:
            return None
        time = TimeAxis(network, layout, frames.shape)
        try:
            return Reading(layout, samples, frames, network, graded(time, self.given is not None), time)
        except Contradiction as contradiction:
            self.failures.append(Failure(layout, contradiction, _layers_run(network.trace)))
            return None

    def attempt(self, samples: Samples, frames: np.ndarray, layout: str) -> Reading | None:
        return self.reading(samples, frames, layout, self.network(frames, layout))

    def still(self, stills: Samples, network: Network | None = None) -> Reading | None:
        """Run on one image. `network` is that of a run on the same tensor, if there has been one."""
        layout, frames = self.given or "static", self.frames(stills)
        network = network or self.network(frames, layout)
        if network is None or layout != "static":
            return self.reading(stills, frames, layout, network)
        first_axis = TimeAxis(network, "batch-first", (self.batch, *(stills.shape or (1,))))
        return Reading("static", stills, frames, network, Grade.USES_AXIS, first_axis)

    def batch_sizes(self, sample_size: int) -> Iterator[int]:
        """The batches to try for a model that fails on one sample: any size that its code mentions, and 2."""
        failures = [failure for failure in self.failures if failure.may_be_a_shape and failure.trace]
        if not failures:
            return
        sizes = []
        for _, part in named_modules(self.subject.module):
            sizes += [x for key, x in vars(part).items() if "batch" in key and type(x) is int and x > 1]
        sizes.append(2)
        largest = sample_size
        for failure in sorted(failures, key=lambda failure: -failure.layers_run):
            assert failure.trace is not None
            sizes += batch_axis.mentioned_sizes(failure.trace)
            largest = max(largest, *(value.size for value in failure.trace.values()))
        for size in list(dict.fromkeys(sizes))[:_MOST_BATCH_SIZES]:
            if size == 2 or size * largest <= _MOST_VALUES:
                yield size

    def refusal(self, samples: Samples, failures: list[Failure]) -> UserError:
        """The failure of the layout that has evidence, or else of the one that got furthest."""
        for failure in failures:
            if isinstance(failure.error, Refusal):
                return failure.error
        for failure in failures:
            if any(word in str(failure.error).lower() for word in ("cuda", "cupy", "triton")):
                return UserError(
                    f"The model needs a GPU: {failure.error}. Remove .cuda() and backend= from its code."
                )

        def weight(failure: Failure) -> tuple[bool, int, bool, bool]:
            own_error = isinstance(failure.error, ModelFailed) and not failure.may_be_a_shape
            return failure.supported, failure.layers_run, own_error, "--layout" in str(failure.error)

        failure = max(failures, key=weight)
        if isinstance(failure.error, ModelFailed) and not failure.may_be_a_shape:
            error = UserError(f"The model's {failure.error}. Run with --debug for the traceback.")
        else:
            shape = ", ".join(map(str, samples.shape if samples.form == "still" else ("T", *samples.shape)))
            error = UserError(
                f"The model cannot take samples of [{shape}] from {samples.name}: {failure.error}. "
                + self._way_out(samples)
            )
        error.__cause__ = failure.error.__cause__
        return error

    def _way_out(self, samples: Samples) -> str:
        layout = "--layout and " if self.given else ""
        if samples.form in ("still", "array"):
            return f"Check {layout}the data's shape; still images need --encode and --steps."
        return f"Check {layout}the data's shape, and --steps."
