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
from spikewatt.graph import signals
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
    answers_once: bool = False  # it has a reduction over time of its own, known or not
    around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext

    @classmethod
    def of(cls, graph: Graph, samples: Samples, notes: Sequence[str] = ()) -> "Job":
        """A final reduction over time is left to the readout, which then has an answer for every step."""
        steps, how = without_readout(graph)
        if name := signals.sums_input_spikes(graph):
            samples = samples.mapped(partial(_of_one_sign, name), True)
        readout = how and how.replace("mean", "sum")
        return cls(Simulator(steps), samples, notes, graph=graph, readout=readout, answers_once=bool(how))


def _of_one_sign(node: str, index: int, frames: Frames) -> Frames:
    if ((frames.values if isinstance(frames, Sparse) else frames) < 0).any():
        raise UserError(
            f"Sample {index} has negative spikes, which the simulator would let cancel others in {node!r}. "
            "Give --executor torch for a torch model, or --input analog."
        )
    return frames


class _Done(NamedTuple):
    """Of some samples. The first two have a row for each step, and the rest one for each sample."""

    table: np.ndarray
    answers: np.ndarray  # -1 before the model gives one
    scores: np.ndarray  # after the last step; a sum is divided by the steps
    steps: np.ndarray
    seconds: np.ndarray  # of the recording, or 0


def _read_out(out: Sparse, table: np.ndarray, readout: int, count: int = 1) -> tuple[np.ndarray, ...]:
    answers, scores = edges.answers(out.starts, out.cells, out.values, math.prod(out.shape), readout, count)
    if len(answers) != len(table):  # the model answers more or less often than its neurons step
        given_by_then = np.arange(1, len(table) + 1) * len(answers) // len(table)
        answers = np.append(-1, answers)[given_by_then]
    return table, answers, scores, np.full(count, len(table) // count)


def _simulate(
    executor: Executor, readout: int, change: Change | None, samples: Iterable[tuple[int, Frames]]
) -> _Done:
    seconds = []

    def given(index: int, frames: Frames) -> Frames:
        seconds.append(getattr(frames, "seconds", 0.0))
        return change(index, frames) if change else frames

    found = [_read_out(*own, readout) for own in executor.run_all(itertools.starmap(given, samples))]
    return _Done._make(
        [
            *(own[0] if len(own) == 1 else np.concatenate(own) for own in zip(*found, strict=True)),
            np.array(seconds),
        ]
    )


def _in_turn(lock: Any, executor: Executor, *arguments: Any) -> _Done:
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
        self._simulate: Callable[..., _Done] = partial(_simulate, job.executor, code)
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
        counts, reading, writing = Counts(executor.layers, len(given)), threading.Lock(), threading.Lock()
        if given.labels is not None:
            counts.labels = given.labels[list(given.indices)]
        least, waiting, taken, in_blocks = executor.batch, iter(given), 0, None
        if given.block and isinstance(executor, Simulator) and not change and not self.pool.remote:
            least, in_blocks = executor.together(len(given.first())), partial(self._together, executor)
        most = least if executor.batch > 1 else max(_TURN_SAMPLES, 16 * least)

        def take(size: int) -> tuple[int, Callable[[], _Done] | None]:
            nonlocal taken
            first, indices, taken = taken, given.indices[taken : taken + size], taken + size
            if not len(indices):
                return first, None
            if in_blocks and least > 1 and given.block:
                return first, partial(in_blocks, given.block(indices))
            pendings = zip(indices, list(itertools.islice(waiting, size)), strict=True)
            return first, partial(self._simulate, change, ((index, pending()) for index, pending in pendings))

        def work(stop: threading.Event) -> None:
            size, turn = least, _REMOTE_TURN_S if self.pool.remote else _TURN_S
            while not stop.is_set():
                start = time.perf_counter()
                with reading:
                    first, simulate = take(size)
                if simulate is None:
                    return
                found = simulate()
                with writing:
                    _record(counts, given, first, found)
                    if scores is not None:
                        scores.update(enumerate(found.scores, first))
                    done(len(found.steps))
                size = int(min(max(size * turn / (time.perf_counter() - start), least), 2 * size, most))

        with self.job.around():
            self.pool.crew(work, len(given) if executor.parallel or self.pool.remote else 1)
        if given.labels is not None and counts.labels.max() < counts.about.classes <= given.labels.max():
            counts.labels[:] = -1  # --limit left out the samples that show that the labels do not fit
        return counts

    def _together(self, simulator: Simulator, x: np.ndarray) -> _Done:
        ran = simulator.run_together(x)
        return _Done._make(
            [*_read_out(ran[0], ran[1], edges.READOUTS.index(self.readout), len(x)), np.zeros(len(x))]
        )


def _ties(scores: np.ndarray) -> int:
    """How many samples have several best classes, by the tolerance with which the first is chosen."""
    best = scores.max(axis=1, keepdims=True)
    return int(((scores >= best - edges.TIE * np.abs(best)).sum(axis=1) > 1).sum())


def _record(counts: Counts, samples: Samples, first: int, found: _Done) -> None:
    totals = counts.record(first, found.table, found.steps, found.answers)
    counts.seconds[first : first + len(totals)] = (
        found.steps * samples.frame_s if samples.frame_s else found.seconds
    )
    counts.ties += _ties(found.scores)
    if not first:
        counts.about = About(classes=found.scores.shape[1])
    spiking = [name for name, layer in counts.layers.items() if layer.reads == "spikes"]
    if (broken := totals[:, [counts.columns[name, "fractions"] for name in spiking]]).any():
        sample, layer = np.argwhere(broken)[0]
        raise UserError(
            f"Layer {spiking[layer]!r} is given spikes that are no whole numbers, in "
            f"sample {samples.indices[first + sample]}. Use --input analog for such data."
        )
