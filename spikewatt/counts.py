"""The Counts record: what a network did, in integers, with no prices."""

import itertools
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

SYNAPSE_FIELDS = (
    "runs",  # how often the model ran the layer
    "events",  # non-zero inputs
    "units",  # their sum: an input n is n unit events
    "fractions",  # inputs that are no whole number, and so have no unit view
    "graded_ops",  # events × the non-zero weights that each meets
    "unit_ops",  # the same for unit events
    "graded_ops_all",  # the last two again, paying for zero weights too
    "unit_ops_all",
)
NEURON_FIELDS = ("runs", "spikes")

DATA = "the data"
Signal = Literal["spikes", "analog"]


@dataclass(frozen=True)
class Stage:
    """Something other than linear plumbing on the way into a layer, or a pool."""

    kind: str  # "max-pool", "sum-pool", "relu", or another operation's name
    inputs: int = 0
    outputs: int = 0
    window: tuple[int, ...] = ()
    stride: tuple[int, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """A convolution's geometry, with one entry for each spatial axis."""

    channels: int  # of its input
    extent: tuple[int, ...]  # of its input
    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int = 1


@dataclass(frozen=True)
class Layer:
    """A row of the table: a layer of weights if it `reads` something, otherwise of neurons."""

    name: str
    kind: str
    outputs: int
    reads: Signal | None = None
    source: str = ""  # the layer or operation that makes an analog input a number
    inputs: int = 0
    dense_macs: int = 0  # in one run
    connections: int = 0  # those of them that are not on padding
    weights: int = 0
    nonzero_weights: int = 0
    stateful: bool = False

    # What mapping onto a chip needs.
    shape: tuple[int, ...] = ()
    after: tuple[str, ...] = ()  # the rows that feed it, with DATA for the sample
    through: tuple[Stage, ...] = ()
    kernel: Kernel | None = None
    bias: bool = False
    weight_bits: int | None = None  # None where the weights lie on no grid
    traits: tuple[str, ...] = ()  # of a neuron: its reset, and "multi-spike"

    @property
    def fields(self) -> tuple[str, ...]:
        return SYNAPSE_FIELDS if self.reads else NEURON_FIELDS

    @property
    def fires(self) -> bool:
        """False for a layer of leaky integrators, which have no threshold."""
        return self.kind != "li" and "no threshold" not in self.traits

    @property
    def row(self) -> str:
        """A module that runs in several places has one Layer for each, and one row in reports."""
        name, _, number = self.name.rpartition("#")
        return name if name and number.isdecimal() else self.name


def columns(layers: Sequence[Layer]) -> dict[tuple[str, str], int]:
    """Where each (layer, field) stands in a sample's table of [steps, columns]."""
    keys = [(layer.name, field) for layer in layers for field in layer.fields]
    return {key: column for column, key in enumerate(keys)}


def stretches(breaks: np.ndarray) -> Iterator[tuple[int, int]]:
    """Where each stretch of a list starts and stops. `breaks[i]` is non-zero if one ends with item i."""
    return itertools.pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(breaks) + 1])


@dataclass(frozen=True)
class About:
    """What was run, in the words that reports print."""

    name: str = ""
    executor: str | None = None
    reason: str = ""  # why the simulator could not run it
    parameters: int = 0
    data: str = ""
    input: Signal = "analog"
    notes: tuple[str, ...] = ()
    classes: int = 0  # the size of the output


class Counts:
    """Counts per layer, sample and step, and the class that each step would answer.

    Only each sample's totals stay in memory. Its steps wait in a temporary file.
    """

    def __init__(self, layers: Sequence[Layer], samples: int) -> None:
        self.about = About()
        self.layers = {layer.name: layer for layer in layers}
        self.columns = columns(layers)
        self.steps = np.zeros(samples, np.int64)
        self.seconds = np.zeros(samples)  # 0 where a sample's duration is unknown
        self.labels = np.full(samples, -1)
        self.predictions = np.zeros(samples, np.int64)
        self.ties = 0  # of those, how many had several best classes
        self.totals = np.zeros((samples, len(self.columns)), np.int64)
        self.places = np.zeros((samples, 2), np.int64)  # in the spool: offset, and bytes per entry
        self.spool = tempfile.SpooledTemporaryFile(max_size=2**20)  # noqa: SIM115
        weakref.finalize(self, self.spool.close)

    def __len__(self) -> int:
        return len(self.steps)

    def record(self, first: int, rows: np.ndarray, steps: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Keep some samples' [steps, columns], end to end, and each step's answer or -1. Not thread-safe."""
        own, ends, answered = slice(first, first + len(steps)), np.cumsum(steps), answers + 1
        self.totals[own] = (
            rows.reshape(len(steps), steps[0], -1).sum(axis=1)
            if not np.ptp(steps)
            else np.add.reduceat(rows, ends - steps)
        )
        self.steps[own], self.predictions[own] = steps, answered[ends - 1] - 1
        narrow = np.empty((len(rows), rows.shape[1] + 1), np.min_scalar_type(max(rows.max(), answered.max())))
        narrow[:, :-1], narrow[:, -1] = rows, answered
        self.places[own, 0] = self.spool.seek(0, 2) + (ends - steps) * narrow[0].nbytes
        self.places[own, 1] = narrow.itemsize
        self.spool.write(narrow.data)
        return self.totals[own]

    def tables(self, first: int, last: int) -> np.ndarray:
        """The steps of samples `first` to `last`, end to end, as floats of [steps, columns + 1].

        The last column is the answer so far plus 1, or 0 where there is none yet.
        """
        offsets, widths = self.places[first:last].T
        ends = offsets + widths * self.steps[first:last] * (len(self.columns) + 1)
        parts = []
        for start, stop in stretches((offsets[1:] != ends[:-1]) | (widths[1:] != widths[:-1])):
            self.spool.seek(offsets[start])
            parts.append(
                np.frombuffer(self.spool.read(ends[stop - 1] - offsets[start]), f"<u{widths[start]}")
            )
        return np.concatenate(parts, dtype=np.float64).reshape(-1, len(self.columns) + 1)

    def per_sample(self, layer: str, field: str) -> np.ndarray:
        """A field's total for each sample; zero where the layer has no such field."""
        if (layer, field) not in self.columns:
            return np.zeros_like(self.steps)
        return self.totals[:, self.columns[layer, field]]

    def per_step(self, layer: str, field: str, sample: int) -> np.ndarray:
        return self.tables(sample, sample + 1)[:, self.columns[layer, field]].astype(np.int64)

    @property
    def accuracy(self) -> float | None:
        """None without labels, or where the output has no entry for one of them."""
        if not len(self) or self.labels.min() < 0 or self.about.classes <= max(self.labels.max(), 1):
            return None
        return float((self.predictions == self.labels).mean())

    def figures(self, name: str) -> dict[str, np.ndarray]:
        """The figures that reports print for a layer, for each sample."""
        layer, runs = self.layers[name], self.per_sample(name, "runs")
        return {
            "dense_macs": runs * layer.dense_macs,
            "synops_ac": self.per_sample(name, "unit_ops") * (layer.reads == "spikes"),
            "synops_mac": self.per_sample(name, "graded_ops") * (layer.reads == "analog"),
            "neuron_updates": runs * layer.outputs * layer.stateful,
            "spikes": self.per_sample(name, "spikes"),
        }
