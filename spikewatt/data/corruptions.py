"""Damage to frames of event counts, as the gesture study defines it. The study and the demo both use this."""

import math
from dataclasses import dataclass, replace

import numpy as np

from spikewatt import limits
from spikewatt.data.sparse import Frames, Sparse

SEVERITIES = {
    "drop": (0.2, 0.4, 0.6, 0.8),  # the chance of losing an event
    "noise": (0.05, 0.1, 0.2, 0.5),  # Poisson events added to each cell of each frame
    "occlude": (24, 40, 56, 72),  # the side of a blank square, in 128ths of the frame
    "tshuffle": (2, 4, 8, 16),  # frames are permuted within windows of so many
}
HOLDS = (2, 4, 8, 16)  # frames for which one field of persistent noise stays; plain noise stays for one
NEED_COUNTS = ("drop", "noise", "persistent")


@dataclass(frozen=True)
class Condition:
    corruption: str = "clean"
    level: int = 0  # 1 to 4
    hold: int = 1

    @property
    def kind(self) -> str:
        return self.corruption.replace("persistent", "noise")

    @property
    def severity(self) -> float:
        return SEVERITIES[self.kind][self.level - 1] if self.level else 0

    @property
    def name(self) -> str:
        return self.corruption + f"-{self.severity:g}" * bool(self.level) + f"-{self.hold}" * (self.hold > 1)

    @property
    def columns(self) -> dict[str, str | float]:
        """How the study's tables and the demo's requests name it."""
        return {"corruption": self.corruption, "severity": self.severity, "hold": self.hold}

    def applied(self, seed: int, index: int, frames: Frames) -> Frames:
        """Each sample has a generator of its own, so nothing depends on order, batches or threads."""
        if not self.level:
            return frames
        own = 1000 + 7 * self.level + list(SEVERITIES).index(self.kind) + 1
        rng = np.random.default_rng([own, self.hold, seed, index])
        x = frames.merged() if isinstance(frames, Sparse) else Sparse.of(frames)
        if self.kind == "noise":
            return _with_noise(x, self.severity, self.hold, rng)
        return {"drop": _dropped, "occlude": _occluded, "tshuffle": _shuffled}[self.kind](
            x, self.severity, rng
        )


CLEAN = Condition()
GRID = (CLEAN, *(Condition(name, level) for name in SEVERITIES for level in range(1, 5)))
PERSISTENT = tuple(Condition("persistent", level, hold) for level in range(1, 5) for hold in HOLDS)


def are_counts(frames: Frames) -> bool:
    values = frames.values if isinstance(frames, Sparse) else frames
    return values.dtype.kind in "bu" or bool(((values >= 0) & (values == np.rint(values))).all())


def _with_values(x: Sparse, values: np.ndarray) -> Sparse:
    kept = np.flatnonzero(values != 0)
    return replace(x, starts=np.searchsorted(kept, x.starts), cells=x.cells[kept], values=values[kept])


def _dropped(x: Sparse, chance: float, rng: np.random.Generator) -> Sparse:
    return _with_values(x, rng.binomial(x.values.astype(np.int64), 1 - chance).astype(np.float32))


def _with_noise(x: Sparse, rate: float, hold: int, rng: np.random.Generator) -> Sparse:
    """A Poisson number of events at uniform places is a Poisson count in each cell."""
    size, parts = math.prod(x.shape), list[Sparse]()
    limits.check("Events of noise in one sample", rate * size * len(x), limits.EVENTS, "Use fewer frames.")
    for step in range(len(x)):
        if step % hold == 0:
            field = rng.integers(size, size=rng.poisson(rate * size), dtype=np.int32)
        own = x[step : step + 1]
        values = np.concatenate([own.values, np.ones(len(field), np.float32)], dtype=np.float32)
        parts.append(Sparse(x.shape, np.array([0, len(values)]), np.concatenate([own.cells, field]), values))
    return replace(Sparse.joined(parts), seconds=x.seconds)


def _occluded(x: Sparse, side: float, rng: np.random.Generator) -> Sparse:
    """Frames with one axis lose a band, which takes the same share of them."""
    plane, visible = x.shape[-2:], np.ones(x.shape, bool)
    sides = [round(length * (side / 128) ** (2 / len(plane))) for length in plane]
    corner = [rng.integers(length - own + 1) for length, own in zip(plane, sides, strict=True)]
    square = [slice(first, first + own) for first, own in zip(corner, sides, strict=True)]
    visible.reshape(-1, *plane)[(slice(None), *square)] = False
    return _with_values(x, x.values * visible.ravel()[x.cells])


def _shuffled(x: Sparse, window: float, rng: np.random.Generator) -> Sparse:
    order = np.lexsort((rng.random(len(x)), np.arange(len(x)) // window))
    return replace(Sparse.joined([x[step : step + 1] for step in order]), seconds=x.seconds)
