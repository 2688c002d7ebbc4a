"""The bank's networks and the encoders, which are graphs from the start and prepare their own input."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from spikewatt.data.samples import DataOptions, Samples, by_index
from spikewatt.data.sparse import Sparse
from spikewatt.engine.running import Job
from spikewatt.errors import UserError
from spikewatt.importers import ping_files
from spikewatt.importers.model import Model, ModelOptions
from spikewatt.models import ping, tde

ENCODERS = {"tde-full": "full", "tde-boxes": "boxes"}


@dataclass(frozen=True)
class _Bank(Model):
    dynamics: ping.Dynamics = field(default_factory=ping.Dynamics)

    def data_options(self, given: DataOptions) -> DataOptions:
        if given.encode and (given.encode != "rate" or given.steps not in (None, self.dynamics.steps)):
            raise UserError(
                f"{self.name} encodes images as it was trained to. Leave out --encode and --steps."
            )
        return replace(given, encode=None, steps=None) if given.encode else given

    def encoded(self, samples: Samples, seed: int) -> Samples:
        return self.dynamics.encoded(samples, self.network.inputs[0].shape[0], seed)

    def blank(self, options: DataOptions) -> Samples | None:
        return super().blank(replace(options, input=options.input or "spikes"))


def from_bank(path: Path, weights: Mapping[str, Any], options: ModelOptions) -> Model:
    from spikewatt.models.checkpoint import Card

    found = ping_files.config(beside := path.with_name(ping_files.CONFIG))
    own, seed = ping_files.dynamics(beside, found), found.get("seed")
    card = Card(
        "",
        {},
        "mnist" * (found.get("dataset") == "mnist"),
        training={"seed": seed} if isinstance(seed, int) else {},
    )
    name = path.resolve().parent.name + f" ({path.stem})" * (path.name != ping_files.SELECTED)
    return _Bank(
        name,
        ping_files.graph(weights, own, path),
        options,
        ping_files.notes(found),
        card,
        dt=own.dt / 1000,
        dynamics=own,
    )


def from_ping_module(net: Any, options: ModelOptions) -> Model:
    graph = ping_files.graph(net.published(), net.spec, "The model")
    return _Bank("PingNet", graph, options, dt=net.spec.dt / 1000, dynamics=net.spec)


@dataclass(frozen=True)
class _Encoders(Model):
    """It is laid out anew for the sensor of its data."""

    @property
    def frame(self) -> None:
        return None

    def data_options(self, given: DataOptions) -> DataOptions:
        if given.steps or given.bin or given.frame_ms not in (None, tde.Unit.dt_ms):
            raise UserError(
                f"{self.name} runs in steps of {tde.Unit.dt_ms} ms. Leave out --steps, --bin and --frame-ms."
            )
        return replace(given, frame_ms=tde.Unit.dt_ms)

    def blank(self, options: DataOptions) -> Samples:
        shape = (2, *(options.sensor or tde.SENSOR)[::-1])
        silence = Sparse(shape, np.zeros(2, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))
        return Samples("", shape, [0], by_index(lambda _: silence), spikes=True, frame_s=tde.STEP_US / 1e6)

    def _float_job(self, samples: Samples, seed: int) -> Job:
        if len(samples.shape) != 3 or samples.shape[0] != 2 or not samples.frame_s:
            raise UserError(
                f"{self.name} takes a camera's raw events, and {samples.name} holds none. Give a recording."
            )
        layout = tde.Layout.of(ENCODERS[self.name], (samples.shape[2], samples.shape[1]))
        return Job.of(layout.graph(), tde.filtered(samples), self.notes)


def encoders(name: str, options: ModelOptions) -> Model:
    return _Encoders(
        name,
        tde.Layout.of(ENCODERS[name], tde.SENSOR).graph(),
        options,
        ["its time constants are spikewatt's own"],
    )
