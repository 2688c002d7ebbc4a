"""One sample as lists of its non-zero values."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Sparse:
    """Step t holds `values` at the flat `cells` of `starts[t]:starts[t + 1]`. Repeated cells add up."""

    shape: tuple[int, ...]  # of one step
    starts: np.ndarray
    cells: np.ndarray
    values: np.ndarray
    seconds: float = 0.0  # the length of the recording, where it is known
    dropped: Mapping[str, int] = field(default_factory=dict)  # events of the recording, by the reason

    def __len__(self) -> int:
        return len(self.starts) - 1

    @classmethod
    def of(cls, frames: "Frames") -> "Sparse":
        if isinstance(frames, Sparse):
            return frames
        flat, size = frames.reshape(-1), math.prod(frames.shape[1:])
        places = np.flatnonzero(flat != 0)
        firsts = np.arange(len(frames) + 1) * size
        starts = np.searchsorted(places, firsts)
        return cls(frames.shape[1:], starts, places - np.repeat(firsts[:-1], np.diff(starts)), flat[places])

    @classmethod
    def joined(cls, parts: Sequence["Sparse"]) -> "Sparse":
        """The parts, one after another in time."""
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
        cells = np.concatenate([part.cells for part in parts])
        return cls(parts[0].shape, starts, cells, np.concatenate([part.values for part in parts]))

    def __getitem__(self, steps: slice) -> "Sparse":
        first, last, _ = steps.indices(len(self))
        starts = self.starts[first : last + 1]
        span = slice(starts[0], starts[-1])
        return Sparse(self.shape, starts - starts[0], self.cells[span], self.values[span])

    def places(self) -> np.ndarray:
        """Each value's flat index in [steps, *shape]."""
        return np.repeat(np.arange(len(self)) * math.prod(self.shape), np.diff(self.starts)) + self.cells

    def merged(self) -> "Sparse":
        """The same frames with each cell listed once, in order."""
        size, places = math.prod(self.shape), self.places()
        if len(self) * size <= 16 * len(places):
            sums = np.bincount(places, self.values)
            places = np.flatnonzero(sums)
            values = sums[places]
        else:
            places, inverse = np.unique(places, return_inverse=True)
            values = np.bincount(inverse, self.values)
            places, values = places[values != 0], values[values != 0]
        starts = np.searchsorted(places, np.arange(len(self) + 1) * size)
        cells = (places % size).astype(np.int32)
        return replace(self, starts=starts, cells=cells, values=values.astype(np.float32))


Frames = np.ndarray | Sparse  # one sample: [steps, ...]


def dense(frames: Frames) -> np.ndarray:
    if not isinstance(frames, Sparse):
        return frames
    array = np.zeros((len(frames), *frames.shape), np.float32)
    np.add.at(array.reshape(-1), frames.places(), frames.values.astype(np.float32, copy=False))
    return array


def reshaped(frames: Frames, shape: tuple[int, ...]) -> Frames:
    return frames.reshape(-1, *shape) if isinstance(frames, np.ndarray) else replace(frames, shape=shape)


def digest(samples: Iterable[Frames]) -> str:
    """A short name for the values of some samples, whatever their form."""
    found = hashlib.sha256()
    for frames in samples:
        own = Sparse.of(frames).merged()
        found.update(
            own.places().astype("<i8").tobytes() + own.values.astype("<f4").tobytes() + b"%d" % len(own)
        )
    return found.hexdigest()[:12]
