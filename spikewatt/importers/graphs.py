"""A graph from a file and its data → a job for the simulator."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spikewatt.data.samples import Samples
from spikewatt.data.sparse import Frames, Sparse, dense
from spikewatt.engine.running import Job
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph


def _fits(given: n.Shape, wanted: n.Shape) -> bool:
    same = [size for size in given if size > 1] == [size for size in wanted if size > 1]
    return same or (math.prod(given) == math.prod(wanted) and 1 in (len(given), len(wanted)))


def _with_input(graph: Graph, samples: Samples) -> Graph:
    nodes = (
        replace(node, spikes=samples.spikes, still=samples.form == "repeated")
        if isinstance(node, n.Input)
        else node
        for node in graph.nodes.values()
    )
    return Graph(nodes, graph.outputs)


def prepare(graph: Graph, samples: Samples, notes: Sequence[str]) -> Job:
    shape, name = graph.inputs[0].shape, samples.name
    integer = any(isinstance(node, n.LoihiNeuron) for node in graph.nodes.values())
    stateful = any(isinstance(node, n.AnyNeuron | n.Delay) for node in graph.nodes.values())
    if integer and samples.shape == shape[::-1] != shape:
        samples = replace(
            samples.mapped(lambda _, x: dense(x).transpose(0, *range(len(shape), 0, -1))), shape=shape
        )
        notes = [*notes, "frames read in Lava's order: x, y, channel"]
    if samples.form == "array" and not _fits(samples.shape, shape) and not samples.ragged:
        stills = samples.as_stills()
        samples = stills if _fits(stills.shape, shape) else samples
    if not _fits(samples.shape, shape):
        raise UserError(
            f"The model takes frames of {list(shape)}, and {name} holds {list(samples.shape)}. "
            "Check the data."
        )
    if samples.form == "still" and stateful:
        raise UserError(f"The model runs over time, and {name} holds still images. Add --encode and --steps.")
    if samples.form == "repeated" and not stateful:  # counting rule 8
        samples = samples.mapped(lambda _, x: x[:1])

    def whole(index: int, frames: Frames) -> Frames:
        values = frames.values if isinstance(frames, Sparse) else frames
        if values.dtype.kind == "f" and (values != np.rint(values)).any():
            raise UserError(
                f"Sample {index} of {name} has fractions, and Loihi takes integers. Scale and round it."
            )
        return frames

    def opening(index: int, frames: Frames) -> Frames:
        if ((frames.values if isinstance(frames, Sparse) else frames) < 0).any():
            raise UserError(
                f"Sample {index} of {name} has negative values, which open no conductance. Give spikes."
            )
        return frames

    conducts = any(isinstance(node, n.Conductance) for node in graph.nodes.values())
    samples = (samples.mapped(opening, True) if conducts else samples).reshaped(shape)
    return Job.of(_with_input(graph, samples), samples.mapped(whole, True) if integer else samples, notes)
