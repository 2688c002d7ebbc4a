"""The Counts record: what a network did, in integers, with no prices."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

SYNAPSE_FIELDS = (
    "runs",  # how often the model ran the layer
    "events",  # non-zero inputs
    "units",  # their sum: an input n is n unit events
    "fractions",  # inputs that are no positive whole number, and so have no unit view
    "graded_ops",  # events × the non-zero weights that each meets
    "unit_ops",  # the same for unit events
    "graded_ops_all",  # the last two again, paying for zero weights too
    "unit_ops_all",
)
NEURON_FIELDS = ("runs", "spikes")

Signal = Literal["spikes", "analog"]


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
    weights: int = 0
    nonzero_weights: int = 0
    stateful: bool = False

    @property
    def fields(self) -> tuple[str, ...]:
        return SYNAPSE_FIELDS if self.reads else NEURON_FIELDS


def columns(layers: Sequence[Layer]) -> dict[tuple[str, str], int]:
    """Where each (layer, field) stands in a sample's table of [steps, columns]."""
    keys = [(layer.name, field) for layer in layers for field in layer.fields]
    return {key: column for column, key in enumerate(keys)}


class Counts:
    """Counts per layer, sample and step.

    Only each sample's totals stay in memory. Its steps wait in a temporary file.
    """

    def __init__(self, layers: Sequence[Layer], samples: int) -> None:
        self.layers = {layer.name: layer for layer in layers}
        self.columns = columns(layers)
        self.steps = np.zeros(samples, np.int64)
        self._totals = np.zeros((samples, len(self.columns)), np.int64)
        self._places = np.zeros((samples, 2), np.int64)  # offset, and bytes per entry
        self._spool = tempfile.SpooledTemporaryFile(max_size=2**20)  # noqa: SIM115

    def __del__(self) -> None:
        self._spool.close()

    def record(self, sample: int, table: np.ndarray) -> None:
        """Keep one sample's [steps, columns]. One thread at a time."""
        self.steps[sample] = len(table)
        self._totals[sample] = table.sum(axis=0)
        narrow = table.astype(np.min_scalar_type(self._totals[sample].max(initial=0)))
        self._places[sample] = self._spool.seek(0, 2), narrow.itemsize
        self._spool.write(narrow.data)

    def per_sample(self, layer: str, field: str) -> np.ndarray:
        """A field's total for each sample; zero where the layer has no such field."""
        if (layer, field) not in self.columns:
            return np.zeros_like(self.steps)
        return self._totals[:, self.columns[layer, field]]

    def per_step(self, layer: str, field: str, sample: int) -> np.ndarray:
        offset, width = self._places[sample].tolist()
        self._spool.seek(offset)
        flat = np.frombuffer(self._spool.read(self.steps[sample] * len(self.columns) * width), f"u{width}")
        return flat[self.columns[layer, field] :: len(self.columns)].astype(np.int64)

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

    def density(self, name: str) -> float | None:
        """Mean spikes per input and step, for a layer that reads spikes."""
        layer, runs = self.layers[name], self.per_sample(name, "runs").sum()
        if layer.reads != "spikes" or not runs:
            return None
        return float(self.per_sample(name, "units").sum() / (runs * layer.inputs))
