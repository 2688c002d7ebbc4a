"""The egomotion network: time-difference encoders on pairs of pixels, behind a filter for each pixel."""

import math
from dataclasses import dataclass, replace

import numpy as np

from spikewatt import limits
from spikewatt.data.samples import Samples
from spikewatt.data.sparse import Frames, Sparse
from spikewatt.engine.kernels.compiling import compiled
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph

SENSOR, GAP, BOX_UNITS = (346, 260), 2, 100
STEP_US = 100
FILTER = "only each pixel's first event after a change of polarity is passed on"


@dataclass(frozen=True)
class Unit:
    """The paper gives no constants. These make a burst of at most 6 ms from a delay of up to 0.43 s."""

    dt_ms: float = STEP_US / 1000
    tau_facilitator_ms: float = 200.0
    tau_trigger_ms: float = 2.0
    tau_membrane_ms: float = 1.5
    weight: float = 20.0

    def graph(self, facilitator: np.ndarray, trigger: np.ndarray, pixels: int) -> Graph:
        node = n.Encoders(
            name="tde",
            inputs=("events",),
            facilitator=facilitator,
            trigger=trigger,
            trace_decay=math.exp(-self.dt_ms / self.tau_facilitator_ms),
            current_decay=math.exp(-self.dt_ms / self.tau_trigger_ms),
            decay=math.exp(-self.dt_ms / self.tau_membrane_ms),
            weight=self.weight,
        )
        return Graph([n.Input(name="events", shape=(1, pixels), spikes=True), node], ["tde"])


@dataclass(frozen=True)
class Layout:
    """Each unit's left pixel, and its direction: 1 for left to right, and -1 for right to left."""

    sensor: tuple[int, int]
    x: np.ndarray
    y: np.ndarray
    direction: np.ndarray
    full: bool = False

    @classmethod
    def of(cls, name: str, sensor: tuple[int, int]) -> "Layout":
        """The full field has every pair both ways. The boxes have the same random 100 on either side."""
        width, height = sensor
        limits.check(
            "Units in the network",
            2 * width * height,
            limits.LAYER_SIZE,
            "Check --sensor, and the events' coordinates.",
        )
        box = width // 4, height // 2
        if width <= GAP or (name == "boxes" and math.prod(box) < BOX_UNITS):
            raise UserError(
                f"A sensor of {width}x{height} has no room for this network. Give --sensor WIDTHxHEIGHT."
            )
        if name == "full":
            y, x, backward = np.indices((height, width - GAP, 2), np.int32).reshape(3, -1)
            return cls(sensor, x, y, 1 - 2 * backward, True)
        y, x = np.divmod(np.random.default_rng(0).choice(math.prod(box), BOX_UNITS, replace=False), box[0])
        lefts = np.repeat([max(width // 8 - 1, 0), width - GAP - max(width // 8 - 1, 0) - box[0]], BOX_UNITS)
        return cls(
            sensor, np.tile(x, 2) + lefts, np.tile(y, 2) + height // 4, np.resize([1, -1], 2 * BOX_UNITS)
        )

    def graph(self, unit: Unit | None = None) -> Graph:
        middle, half = self.y * self.sensor[0] + self.x + GAP // 2, self.direction * (GAP // 2)
        return (unit or Unit()).graph(middle - half, middle + half, math.prod(self.sensor))

    def upstream(self) -> np.ndarray:
        """For each unit, the one that the same edge sets off a pixel earlier; -1 where there is none."""
        units = np.full((self.sensor[1], self.sensor[0] + 1, 3), -1, np.int32)
        units[self.y, self.x, self.direction] = np.arange(len(self.x))
        return units[self.y, self.x - self.direction, self.direction]


@compiled
def onsets(pixels: np.ndarray, on: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Which events differ in polarity from their pixel's `last`: that is 1 or 2, or 0 before its first."""
    kept = np.empty(len(pixels), np.bool_)
    for event in range(len(pixels)):
        kept[event], last[pixels[event]] = last[pixels[event]] != 1 + on[event], 1 + on[event]
    return kept


def filtered(samples: Samples) -> Samples:
    """Frames of [polarity, row, column] as the network's input."""
    pixels = math.prod(samples.shape[1:])

    def change(_: int, frames: Frames) -> Frames:
        x = Sparse.of(frames)
        on, cells = np.divmod(x.cells.astype(np.int32), pixels)
        kept = np.flatnonzero(onsets(cells, on > 0, np.zeros(pixels, np.uint8)))
        return Sparse(
            (1, pixels),
            np.searchsorted(kept, x.starts),
            cells[kept],
            np.ones(len(kept), np.float32),
            x.seconds,
        )

    notes = (*samples.notes, FILTER)
    return replace(
        samples.mapped(change), shape=(1, pixels), spikes=True, why="events", presumed=False, notes=notes
    )
