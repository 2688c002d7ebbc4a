"""What every export target provides."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from spikewatt.data.sparse import Sparse
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph.folding import without_readout
from spikewatt.graph.network import Graph

Outcome = tuple[np.ndarray, dict[str, Sparse]]  # a sample's output, and each spiking layer's spikes


@dataclass(frozen=True)
class Settings:
    streaming: bool = False
    dt: float | None = None


class NotRun(Exception):
    """The target's runtime is not at hand."""


class Target(Protocol):
    runtime: str
    graph: Graph  # the part of the source that the export computes
    notes: list[str]

    def __init__(self, graph: Graph, settings: Settings) -> None: ...

    def write(self, path: Path) -> None: ...

    def run(self, path: Path, samples: Iterable[np.ndarray]) -> Iterable[Outcome]: ...


def spiking(graph: Graph) -> list[str]:
    return [name for name, node in graph.nodes.items() if isinstance(node, n.AnyNeuron) and node.spiking]


def cannot(target: str, layer: str, cause: str, way_out: str = "Export to ONNX, which can.") -> UserError:
    return UserError(f"{target} cannot express layer {layer!r}: {cause}. {way_out}")


def step_by_step(target: str, graph: Graph) -> tuple[Graph, list[str]]:
    """For a target that gives an output in every step, and leaves reducing it to its user."""
    steps, how = without_readout(graph)
    for name, node in steps.nodes.items():
        if isinstance(node, n.OverTime):
            raise cannot(target, name, "layers follow its reduction over time")
    notes = [f"it gives every step's output, of which the source takes the {how}"] if how else []
    last = steps.nodes[steps.outputs[0]]
    if isinstance(last, n.Softmax):
        steps = Graph((node for node in steps.nodes.values() if node is not last), last.inputs)
        notes.append("it gives the scores before the source's final softmax")
    return steps, notes
