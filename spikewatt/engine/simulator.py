"""The events executor: one sample in, its outputs and its counts out."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from spikewatt import counts
from spikewatt.data.sparse import Frames, Sparse
from spikewatt.engine.kernels import program
from spikewatt.engine.machine import Machine, Program
from spikewatt.engine.plan import Plan
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph
from spikewatt.graph.rows import layers

Ran = tuple[Sparse, np.ndarray]  # a sample's output, and its counts


def _delay_after(name: str, graph: Graph, readers: dict[str, list[n.Node]]) -> int:
    """The fewest steps that a layer's output waits before anything takes it in."""
    if name in graph.outputs:
        return 0
    waits = [
        getattr(node, "steps", 0) + _delay_after(node.name, graph, readers)
        if isinstance(node, n.Delay | n.Affine | n.Reshape) and node.inputs != (node.name,)
        else 0
        for node in readers[name]
    ]
    return min(waits, default=0)


class Simulator:
    """Any number of threads may call `run` at once."""

    name = "events"
    parallel, batch = True, 1

    def __init__(self, graph: Graph) -> None:
        self.graph, self.layers = graph, layers(graph)
        self._places = counts.columns(self.layers)
        self._program, self._local = Program(Plan(graph, self._places)), threading.local()
        self._reduced = [
            at for at, name in enumerate(graph.outputs) if isinstance(graph.nodes[name], n.OverTime)
        ]
        self._unbilled = list(self._find_unbilled())
        program.execute(0, 0, 0, 0, 0)  # compile or load the kernels before threads want them

    def _find_unbilled(self) -> Iterator[tuple[slice, slice]]:
        """The steps and columns of work that the simulator does but the model does not."""
        readers = self.graph.readers()
        for name, node in self.graph.nodes.items():
            if isinstance(node, n.Synapses) and node.billed != "never":
                own = slice(self._places[name, "runs"], self._places[name, counts.SYNAPSE_FIELDS[-1]] + 1)
                if node.billed != "always":
                    yield slice(1, None) if node.billed == "first" else slice(-1), own
                if late := _delay_after(name, self.graph, readers):
                    yield slice(-late, None), slice(self._places[name, "graded_ops"], own.stop)

    def _machine(self) -> Machine:
        if not hasattr(self._local, "machine"):
            self._local.machine = Machine(self._program)
        return self._local.machine

    def together(self, steps: int) -> int:
        """How many samples of this length are best run at once."""
        return 1 if self._reduced else max(self._program.together // steps, 1)

    def run_together(self, x: np.ndarray) -> Ran:
        """Samples of [N, T, ...], with their outputs and their counts end to end."""
        outputs, table = self._machine().run([x.reshape(-1, *x.shape[2:])], 0, x.shape[1])
        for steps, own in self._unbilled:
            table.reshape(*x.shape[:2], -1)[:, steps, own] = 0
        return outputs[0], table

    def run(self, *inputs: Frames) -> tuple[list[Sparse], np.ndarray]:
        """The graph's outputs, and a table of [steps, `counts.columns(self.layers)`]."""
        outputs, table = self._machine().run(inputs)
        for steps, own in self._unbilled:
            table[steps, own] = 0
        for at in self._reduced:
            outputs[at] = outputs[at][-1:]
        return outputs, table

    def streaming(self) -> Callable[[Frames], tuple[list[Sparse], np.ndarray]]:
        """Like `run`, but each call goes on from the state that the last one left."""
        machine, done = Machine(self._program), 0

        def advance(frames: Frames) -> tuple[list[Sparse], np.ndarray]:
            nonlocal done
            done += len(frames)
            return machine.run([frames], done - len(frames), 2**62)

        return advance

    def recipe(self) -> tuple[Any, ...]:
        return Simulator, self.graph

    def run_all(self, samples: Iterable[Frames]) -> Iterable[Ran]:
        return ((outputs[0], table) for outputs, table in map(self.run, samples))
