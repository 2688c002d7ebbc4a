"""The two ends of a run, which Python calls for each sample: frames in, and the class out."""

import numpy as np

from spikewatt.engine.kernels.compiling import compiled
from spikewatt.engine.kernels.lanes import lowest_one, nonzero_bytes

READOUTS = ("sum", "max", "last")
TIE = 1e-6  # scores that are this close to the best, as a share of it, tie with it


@compiled
def list_frames(frames: np.ndarray, starts: np.ndarray, cells: np.ndarray, values: np.ndarray) -> None:
    """The non-zero values of [steps, cells], found 64 bytes at a time."""
    (steps, size), flat, count = frames.shape, frames.ravel(), 0
    width = 1 if isinstance(flat[0], np.uint8) else 4
    address, end = np.int64(flat.ctypes.data), len(flat) * width
    starts[0] = 0
    for t in range(steps):
        for first in range(0, size, 64 // width):
            offset, rest = t * size + first, (size - first) * width
            ones = nonzero_bytes(address + offset * width) if offset * width + 64 <= end else -1
            ones &= (1 << rest) - 1 if rest < 64 else -1
            if width == 4:  # one bit for each float
                ones = (ones | ones >> 1 | ones >> 2 | ones >> 3) & 0x1111111111111111
            while ones:
                at = lowest_one(ones) // width
                value, ones = flat[np.uint64(offset + at)], ones & ones - 1
                cells[np.uint64(count)], values[np.uint64(count)] = first + at, value
                count += value != 0
        starts[t + 1] = count


@compiled
def answers(
    starts: np.ndarray, cells: np.ndarray, values: np.ndarray, size: int, readout: int, samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """For samples of one length, end to end: the class after each step, and the last scores, a sum as a mean.

    Scores that differ only by rounding tie, and the first wins.
    """
    found, every, now = np.zeros(len(starts) - 1, np.int64), np.zeros((samples, size)), np.zeros(size)
    steps = len(found) // samples
    for sample in range(samples):
        first = sample * steps
        for t in range(first, first + steps):
            if t > first and readout == 0 and starts[t] == starts[t + 1]:
                found[t] = found[t - 1]
                continue
            for event in range(starts[t], starts[t + 1]):
                now[cells[event]] = values[event]
            top = -np.inf
            for at in range(size):
                score = now[at]
                if t > first and readout != 2:
                    score = every[sample, at] + score if readout == 0 else max(every[sample, at], score)
                every[sample, at], top, now[at] = score, max(top, score), 0
            while every[sample, found[t]] < top - TIE * abs(top):
                found[t] += 1
    return found, every / steps if readout == 0 else every
