"""An opened model, and the options that it was opened with."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from spikewatt.data import arrays
from spikewatt.data.samples import DataOptions, Samples
from spikewatt.engine.running import Job
from spikewatt.errors import UserError, choice
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph
from spikewatt.graph.quantising import quantised
from spikewatt.importers import graphs


def _names(modules: str | type | Sequence[str | type]) -> list[str]:
    """Layers and classes, each by its name."""
    listed = [modules] if isinstance(modules, str | type) else modules
    return [module if isinstance(module, str) else module.__name__ for module in listed]


@dataclass(frozen=True)
class ModelOptions:
    arch: Any = None  # a name, FILE.py:callable, or a callable
    arch_args: Mapping[str, Any] = field(default_factory=dict)
    trust: bool = False
    layout: str | None = None
    readout: str = "sum"
    neuron: str | type | Sequence[str | type] = ()
    analog: str | type | Sequence[str | type] = ()
    output: str | None = None
    dt: float | None = None
    executor: str | None = None
    fire_on_ties: bool = False
    bits: int | None = None

    @property
    def neurons(self) -> list[str]:
        return _names(self.neuron)

    @property
    def analogs(self) -> list[str]:
        return _names(self.analog)

    def __post_init__(self) -> None:
        choice("--layout", self.layout, ("time-first", "batch-first", "time-last", "step", "static", None))
        choice("--readout", self.readout, ("sum", "max", "last"))
        choice("--executor", self.executor, ("events", "torch", None))
        if self.dt is not None and not 0 < self.dt < math.inf:
            raise UserError(f"--dt is {self.dt}. Give the time step in seconds, above 0.")


OPTIONS = (*ModelOptions.__dataclass_fields__, *DataOptions.__dataclass_fields__)


@dataclass(frozen=True)
class Model:
    name: str
    network: Any  # a Graph or a torch module
    options: ModelOptions
    notes: Sequence[str] = ()
    card: Any = None  # of our own checkpoints
    trained: bool = True
    dt: float | None = None  # of a NIR file or a bank model

    @property
    def frame(self) -> tuple[int, ...] | None:
        """The shape of one step of input, where the model states it."""
        if isinstance(self.network, Graph):
            return self.network.inputs[0].shape
        return self.network.input_shape if type(self.network).__module__.startswith("spikewatt") else None

    @property
    def parameters(self) -> int:
        if not isinstance(self.network, Graph):
            from torch import nn

            parameters = (x for _, x in nn.Module.named_parameters(self.network))
            return sum(x.numel() for x in parameters if not nn.parameter.is_lazy(x))
        nodes = self.network.nodes.values()
        synapses = [node for node in nodes if isinstance(node, n.Synapses) and node.billed != "never"]
        return sum(node.weight.size + (0 if node.bias is None else node.bias.size) for node in synapses)

    def require_weights(self) -> None:
        if not self.trained:
            raise UserError(
                f"{self.name} is an architecture with no weights. Give a checkpoint, with --arch {self.name}."
            )

    def data_options(self, given: DataOptions) -> DataOptions:
        """Our own checkpoints know how their data was binned, laid out or encoded."""
        if not self.card:
            return given
        given = replace(given, axes=given.axes or self.card.axes)
        if given.steps or given.frame_ms:
            return given
        own = {key: getattr(given, key) or getattr(self.card, key) for key in ("bin", "encode")}
        return replace(given, steps=self.card.steps, frame_ms=self.card.frame_ms, **own)

    def encoded(self, samples: Samples, seed: int) -> Samples:
        """The samples as the network is given them."""
        return samples

    def blank(self, options: DataOptions) -> Samples | None:
        """One empty step, which shows the layers, where the input's shape is known."""
        if not self.frame:
            return None
        return replace(
            arrays.in_memory(np.zeros((1, 1, *self.frame), np.float32)),
            form="steps",
            spikes=options.input == "spikes",
        )

    def job(self, samples: Samples, seed: int = 0) -> Job:
        job, bits = self._float_job(samples, seed), self.options.bits
        if job.answers_once and self.options.readout != "sum":
            raise UserError(f"{self.name} reduces its output over time by itself. Leave out --readout.")
        if bits is None:
            return job
        if job.graph is None:
            raise UserError(f"{self.name} cannot be quantised, because of: {job.reason}. Leave out --bits.")
        notes = [*job.notes, f"quantised to Loihi's integers, with weights of {bits} bits"]
        return graphs.prepare(quantised(job.graph, bits), job.samples, notes)

    def _float_job(self, samples: Samples, seed: int) -> Job:
        if isinstance(self.network, Graph):
            return graphs.prepare(self.network, samples, self.notes)
        from spikewatt.importers.torch import preparing

        options = self.options
        overrules = preparing.Overrules(options.neurons, options.analogs)
        job = preparing.prepare(
            self.network,
            samples,
            preparing.Options(options.layout, overrules, options.output, options.executor, seed),
        )
        return replace(job, notes=[*self.notes, *job.notes])
