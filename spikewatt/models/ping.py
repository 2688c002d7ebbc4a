"""The COBA and PING networks: inputs → E (↔ I) → outputs, as a graph. Units are ms, mV, nF and µS."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from spikewatt import configs, limits
from spikewatt.data import encoding
from spikewatt.data.samples import Samples
from spikewatt.data.sparse import Sparse
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph

# The published names of the weights, each stored as [source, target].
INPUT, OUTPUT, E_TO_I, I_TO_E = "W_ff.0", "W_ff.1", "W_ei.1", "W_ie.1"
CELLS = {"E": (1.0, 0.05), "I": (0.5, 0.1)}  # capacitance and leak
READOUT_TAU_MS = 2.0


class Dynamics(configs.Settings):
    """All that running a network takes beside its weights, under the names in the published config.json."""

    dt: PositiveFloat = 0.1
    t_ms: PositiveFloat = 200.0
    tau_ampa_ms: PositiveFloat = 2.0
    tau_gaba_ms: PositiveFloat = 6.0
    refractory_e_ms: PositiveFloat = 1.2
    refractory_i_ms: PositiveFloat = 0.6
    input_rates: Annotated[configs.Reals[PositiveFloat], Field(min_length=1)] = [
        25.0
    ]  # Hz, one for each image
    readout_mode: Annotated[Literal["mem-mean", "spike-count"], BeforeValidator(configs.lower)] = "mem-mean"

    @model_validator(mode="after")
    def _on_the_grid(self) -> Self:
        if not self.dt <= self.t_ms <= self.dt * limits.STEPS or max(self.input_rates) * self.dt > 1000:
            raise ValueError(
                f"dt must give 1 to {limits.STEPS:,} steps, with at most one input spike in each"
            )
        for hold in (self.refractory_e_ms, self.refractory_i_ms):
            if abs(hold / self.dt - round(hold / self.dt)) > 1e-6 or hold < self.dt / 2:
                raise ValueError(f"a dt of {self.dt:g} ms does not divide the refractory time of {hold:g} ms")
        return self

    @property
    def steps(self) -> int:
        return math.floor(self.t_ms / self.dt + 1e-6)

    @property
    def seconds(self) -> float:
        return self.steps * self.dt / 1000

    def cell(self, name: str, *inputs: str) -> n.Conductance:
        (capacitance, leak), hold = CELLS[name], self.refractory_e_ms if name == "E" else self.refractory_i_ms
        return n.Conductance(
            name=name,
            inputs=inputs,
            excitation_decay=math.exp(-self.dt / self.tau_ampa_ms),
            inhibition_decay=math.exp(-self.dt / self.tau_gaba_ms),
            leak=leak,
            dt_over_c=self.dt / capacitance,
            refractory=float(round(hold / self.dt)),
        )

    def readout(self, *inputs: str) -> n.Neuron:
        decay = math.exp(-self.dt / READOUT_TAU_MS)
        return n.Neuron(name="out", inputs=inputs, decay=decay, gain=(1 - decay) / self.dt, reset="subtract")

    def spikes(self, image: np.ndarray, *seeds: int) -> Sparse:
        return encoding.sparse_rate(
            image, [rate * self.dt / 1000 for rate in self.input_rates], self.steps, *seeds
        )

    def encoded(self, samples: Samples, inputs: int, seed: int) -> Samples:
        """Images as the input spikes that the network was trained on. Samples with steps stay as they are."""
        if samples.form == "steps" or (
            samples.form == "array"
            and math.prod(samples.shape) == inputs
            and (samples.spikes or len(samples.first()) > 1)
        ):
            return samples
        stills = samples.as_stills()
        if math.prod(stills.shape) != inputs:
            raise UserError(
                f"The model takes images of {inputs} pixels, and {samples.name} holds {list(stills.shape)}. "
                "Check the data."
            )
        coded = stills.mapped(lambda index, x: self.spikes(encoding.chances(samples, index, x[:1]), seed))
        rates = " or ".join(f"{rate:g}" for rate in self.input_rates)
        note = f"rate-coded at {rates} Hz for {self.steps:,} steps of {self.dt:g} ms, with seed {seed}"
        return replace(
            coded,
            shape=(inputs,),
            form="steps",
            spikes=True,
            why="rate coding",
            presumed=False,
            notes=(*stills.notes, note),
            frame_s=self.dt / 1000,
        )


def graph(weights: Mapping[str, np.ndarray], dynamics: Dynamics) -> Graph:
    """Where the loop is all zeros, as in COBA, there are no I cells to pay for."""

    def projection(name: str, key: str, source: str) -> n.Linear:
        return n.Linear(name=name, inputs=(source,), weight=np.asarray(weights[key], np.float32).T)

    looped, (inputs, excitatory) = weights[E_TO_I].any() or weights[I_TO_E].any(), weights[INPUT].shape
    nodes: list[n.Node] = [
        n.Input(name="input", shape=(inputs,), spikes=True),
        projection("in→E", INPUT, "input"),
    ]
    if looped:
        nodes += [
            n.Delay(name="E:last", inputs=("E",), shape=(excitatory,)),
            n.Delay(name="I:last", inputs=("I",), shape=weights[I_TO_E].shape[:1]),
            projection("I→E", I_TO_E, "I:last"),
        ]
    nodes.append(dynamics.cell("E", "in→E", *["I→E"] * bool(looped)))
    if looped:
        nodes += [projection("E→I", E_TO_I, "E:last"), dynamics.cell("I", "E→I")]
    nodes += [projection("E→out", OUTPUT, "E"), out := dynamics.readout("E→out")]
    if dynamics.readout_mode == "mem-mean":
        nodes.append(replace(out, name="out:charge", emits="charge"))
    return Graph(nodes, [nodes[-1].name])
