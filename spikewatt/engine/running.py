"""Streams samples through an executor, on several threads."""

import contextlib
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from spikewatt.counts import About, Counts, Layer
from spikewatt.data.samples import Pending, Samples
from spikewatt.data.sparse import Frames
from spikewatt.engine.kernels import edges
from spikewatt.engine.simulator import Ran, Simulator
from spikewatt.errors import UserError
from spikewatt.graph.folding import without_readout
from spikewatt.graph.network import Graph

_TURN_S, _TURN_SAMPLES = 0.004, 64  # a thread takes this much work at a time


class Executor(Protocol):
    name: str
    parallel: bool
    batch: int  # above 1, it takes exactly so many samples at a time
    layers: list[Layer]

    def run_all(self, samples: Iterable[Frames]) -> Iterable[Ran]: ...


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


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Run:
    def __init__(self, job: Job, readout: str, done: Callable[[int], None]) -> None:
        self.job, self.readout, self.done = job, edges.READOUTS.index(job.readout or readout), done
        self.counts, self.waiting = Counts(job.executor.layers, len(job.samples)), enumerate(job.samples)
        self.reading, self.writing, self.stop = threading.Lock(), threading.Lock(), threading.Event()
        self.spiking = [layer.name for layer in job.executor.layers if layer.reads == "spikes"]
        self.fractions = [self.counts.columns[name, "fractions"] for name in self.spiking]

    def _turn(self, taken: Sequence[tuple[int, Pending]]) -> None:
        samples, first, tables, answers, seconds = self.job.samples, taken[0][0], [], [], []

        def read(pending: Pending) -> Frames:
            frames = pending()
            seconds.append(len(frames) * (samples.frame_s or 0) or getattr(frames, "seconds", 0))
            return frames

        for out, table in self.job.executor.run_all(read(pending) for _, pending in taken):
            tables.append(table)
            answers.append(
                edges.answers(out.starts, out.cells, out.values, math.prod(out.shape), self.readout)
            )
        with self.writing:
            broken = self.counts.record(first, tables, answers)[:, self.fractions]
            self.counts.seconds[first : first + len(taken)] = seconds
            if not first:
                self.counts.about = About(classes=math.prod(out.shape))
            self.done(len(taken))
        if broken.any():
            sample, layer = np.argwhere(broken)[0]
            raise UserError(
                f"Layer {self.spiking[layer]!r} is given spikes that are no whole numbers from 0 up, in "
                f"sample {samples.indices[first + sample]}. Use --input analog for such data."
            )

    def work(self) -> None:
        size = batch = self.job.executor.batch
        try:
            while not self.stop.is_set():
                start = time.perf_counter()
                with self.reading:
                    taken = list(itertools.islice(self.waiting, size))
                if not taken:
                    return
                self._turn(taken)
                fitting = size * _TURN_S / (time.perf_counter() - start)
                size = batch if batch > 1 else int(min(max(fitting, 1), 2 * size, _TURN_SAMPLES))
        except BaseException:
            self.stop.set()
            raise


def run(
    job: Job, readout: str = "sum", threads: int | None = None, done: Callable[[int], None] = lambda _: None
) -> Counts:
    """`done` is told of samples as they finish."""
    state, samples = _Run(job, readout, done), job.samples
    if samples.labels is not None:
        state.counts.labels = samples.labels[list(samples.indices)]
    workers = min(threads or cores(), len(samples)) if job.executor.parallel else 1
    with job.around(), ThreadPoolExecutor(max(workers - 1, 1)) as pool:
        others = [pool.submit(state.work) for _ in range(workers - 1)]
        state.work()
        for other in others:
            other.result()
    return state.counts
