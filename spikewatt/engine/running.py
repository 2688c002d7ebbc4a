"""Streams samples through an executor, on several threads."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from spikewatt.counts import About, Counts, Layer
from spikewatt.data.samples import Samples
from spikewatt.data.sparse import Frames, dense
from spikewatt.engine.simulator import Simulator
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph

_RUNNING = {"sum": np.add, "mean": np.add, "max": np.maximum}


class Executor(Protocol):
    name: str
    parallel: bool
    layers: list[Layer]

    def run(self, *inputs: Frames) -> tuple[list[Any], np.ndarray]: ...


@dataclass(frozen=True)
class Job:
    """A model that is ready for its samples."""

    executor: Executor
    samples: Samples
    notes: Sequence[str] = ()
    reason: str = ""  # why it is on the torch executor
    graph: Graph | None = None
    readout: str | None = None  # the model's own reduction over time
    around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext

    @classmethod
    def of(cls, graph: Graph, samples: Samples, notes: Sequence[str] = ()) -> "Job":
        """A final reduction over time is left to the readout, which then has an answer for every step."""
        last = graph.nodes[graph.outputs[0]]
        if isinstance(last, n.OverTime) and not any(
            _late(node) for node in graph.nodes.values() if node is not last
        ):
            steps = Graph([node for node in graph.nodes.values() if node is not last], last.inputs)
            return cls(Simulator(steps), samples, notes, graph=graph, readout=last.how)
        return cls(Simulator(graph), samples, notes, graph=graph)


def _late(node: n.Node) -> bool:
    return isinstance(node, n.OverTime) or getattr(node, "billed", None) == "last"


def answers(output: Frames, readout: str) -> np.ndarray:
    """The class after each step. Scores that differ only by rounding tie, and the first wins."""
    scores = dense(output).reshape(len(output), -1).astype(np.float64)
    if readout in _RUNNING:
        scores = _RUNNING[readout].accumulate(scores)
    top = scores.max(axis=1, keepdims=True)
    return (scores >= top - 1e-6 * np.abs(top)).argmax(axis=1)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run(
    job: Job, readout: str = "sum", threads: int | None = None, done: Callable[[], None] = lambda: None
) -> Counts:
    """`done` is called after each sample."""
    samples, executor = job.samples, job.executor
    counts, waiting = Counts(executor.layers, len(samples)), enumerate(samples)
    if samples.labels is not None:
        counts.labels = samples.labels[list(samples.indices)]
    reading, writing, stop = threading.Lock(), threading.Lock(), threading.Event()
    spiking = [layer for layer in executor.layers if layer.reads == "spikes"]
    fractions = [counts.columns[layer.name, "fractions"] for layer in spiking]

    def work() -> None:
        try:
            while not stop.is_set():
                with reading:
                    place, pending = next(waiting, (0, None))
                if pending is None:
                    return
                outputs, table = executor.run(frames := pending())
                classes = answers(outputs[0], job.readout or readout)
                with writing:
                    totals = counts.record(place, table, classes)
                    counts.seconds[place] = len(table) * (samples.frame_s or 0) or getattr(
                        frames, "seconds", 0
                    )
                    if not place:
                        counts.about = About(classes=dense(outputs[0][:1]).size)
                    done()
                if totals[fractions].any():
                    name, index = spiking[totals[fractions].argmax()].name, samples.indices[place]
                    raise UserError(
                        f"Layer {name!r} is given spikes that are no whole numbers from 0 up, in sample "
                        f"{index}. Use --input analog for such data."
                    )
        except BaseException:
            stop.set()
            raise

    workers = min(threads or cores(), len(samples)) if executor.parallel else 1
    with job.around(), ThreadPoolExecutor(max(workers - 1, 1)) as pool:
        others = [pool.submit(work) for _ in range(workers - 1)]
        work()
        for other in others:
            other.result()
    return counts
