"""Streams samples through an executor, on several threads or on a cluster."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from spikewatt.cluster import Workers
from spikewatt.counts import About, Counts, Layer
from spikewatt.data.samples import Samples
from spikewatt.data.sparse import Frames, Sparse
from spikewatt.engine.kernels import edges
from spikewatt.engine.simulator import Ran, Simulator
from spikewatt.errors import UserError
from spikewatt.graph.folding import without_readout
from spikewatt.graph.network import Graph

_TURN_S, _REMOTE_TURN_S, _TURN_SAMPLES = 0.004, 0.5, 64  # a thread takes this much work at a time
Change = Callable[[int, Frames], Frames]  # of the sample at an index


class Executor(Protocol):
    name: str
    parallel: bool
    batch: int  # above 1, it takes exactly so many samples at a time
    layers: list[Layer]

    def run_all(self, samples: Iterable[Frames]) -> Iterable[Ran]: ...

    def recipe(self) -> tuple[Any, ...]:
        """A function and its arguments, which make the same executor on another machine."""


@dataclass(frozen=True)
class Job:
    """A model that is ready for its samples."""

    executor: Executor
    samples: Samples
    notes: Sequence[str] = ()
    reason: str = ""  # why it is on the torch executor
    graph: Graph | None = None
    layout: str = ""  # how its torch module takes time
    dt: float | None = None  # its step in seconds, where it has one
    readout: str | None = None  # the model's own reduction over time
    around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext

    @classmethod
    def of(cls, graph: Graph, samples: Samples, notes: Sequence[str] = ()) -> "Job":
        """A final reduction over time is left to the readout, which then has an answer for every step."""
        steps, how = without_readout(graph)
        return cls(Simulator(steps), samples, notes, graph=graph, readout=how and how.replace("mean", "sum"))


class _Done(NamedTuple):
    table: np.ndarray
    answers: np.ndarray  # after each step
    scores: np.ndarray  # after the last; a sum is divided by the steps
    seconds: float  # of the recording, or 0


def _simulate(
    executor: Executor, readout: int, change: Change | None, samples: Iterable[tuple[int, Frames]]
) -> list[_Done]:
    seconds = []

    def given(index: int, frames: Frames) -> Frames:
        seconds.append(getattr(frames, "seconds", 0))
        return change(index, frames) if change else frames

    found = [
        (table, *edges.answers(out.starts, out.cells, out.values, math.prod(out.shape), readout))
        for out, table in executor.run_all(itertools.starmap(given, samples))
    ]
    return [_Done(*own, length) for own, length in zip(found, seconds, strict=True)]


def _in_turn(lock: Any, executor: Executor, *arguments: Any) -> list[_Done]:
    """A worker's threads share its executor."""
    with contextlib.nullcontext() if executor.parallel else lock:
        return _simulate(executor, *arguments)


def _lock() -> Any:
    return threading.Lock()


def _compact(frames: Frames) -> Frames:
    """For the way to a worker. Only the engine's speed depends on the form."""
    return (
        Sparse.of(frames)
        if isinstance(frames, np.ndarray) and frames.size > 16 * np.count_nonzero(frames)
        else frames
    )


class Runner:
    """Runs a job, as often as needed."""

    def __init__(self, job: Job, readout: str = "sum", pool: Workers | None = None) -> None:
        self.job, self.pool, self.readout = job, pool or Workers(), job.readout or readout
        code = edges.READOUTS.index(self.readout)
        self._simulate: Callable[..., list[_Done]] = partial(_simulate, job.executor, code)
        if self.pool.remote:
            shared = self.pool.share(_lock), self.pool.share(*job.executor.recipe())
            self._simulate = lambda change, samples: self.pool.call(
                _in_turn, *shared, code, change, [(index, _compact(x)) for index, x in samples]
            )

    def run(
        self,
        samples: Samples | None = None,
        change: Change | None = None,
        done: Callable[[int], None] = lambda _: None,
        scores: dict[int, np.ndarray] | None = None,
    ) -> Counts:
        """`done` is told of samples as they finish, and `scores` is filled in by their place."""
        executor, given = self.job.executor, samples or self.job.samples
        counts, waiting = Counts(executor.layers, len(given)), enumerate(given)
        reading, writing = threading.Lock(), threading.Lock()
        if given.labels is not None:
            counts.labels = given.labels[list(given.indices)]

        def work(stop: threading.Event) -> None:
            size, turn = executor.batch, _REMOTE_TURN_S if self.pool.remote else _TURN_S
            while not stop.is_set():
                start = time.perf_counter()
                with reading:
                    taken = list(itertools.islice(waiting, size))
                if not taken:
                    return
                found = self._simulate(change, ((given.indices[at], pending()) for at, pending in taken))
                with writing:
                    _record(counts, given, taken[0][0], found)
                    if scores is not None:
                        scores.update((at, own.scores) for (at, _), own in zip(taken, found, strict=True))
                    done(len(taken))
                if executor.batch == 1:
                    size = int(
                        min(max(size * turn / (time.perf_counter() - start), 1), 2 * size, _TURN_SAMPLES)
                    )

        with self.job.around():
            self.pool.crew(work, len(given) if executor.parallel or self.pool.remote else 1)
        return counts


def _record(counts: Counts, samples: Samples, first: int, found: Sequence[_Done]) -> None:
    totals = counts.record(first, [x.table for x in found], [x.answers for x in found])
    counts.seconds[first : first + len(found)] = [
        len(x.table) * (samples.frame_s or 0) or x.seconds for x in found
    ]
    if not first:
        counts.about = About(classes=len(found[0].scores))
    spiking = [name for name, layer in counts.layers.items() if layer.reads == "spikes"]
    if (broken := totals[:, [counts.columns[name, "fractions"] for name in spiking]]).any():
        sample, layer = np.argwhere(broken)[0]
        raise UserError(
            f"Layer {spiking[layer]!r} is given spikes that are no whole numbers from 0 up, in "
            f"sample {samples.indices[first + sample]}. Use --input analog for such data."
        )
