"""Which step and which sample each element of a value belongs to."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spikewatt.importers.torch.evidence.shadows import Shadow, compact


@dataclass(frozen=True)
class Frames:
    """Element i of a value, in flat order, lies in frame i // stride % count."""

    stride: int = 1
    count: int = 1

    def axis(self, shape: tuple[int, ...]) -> int | None:
        """The axis that holds the frames, alone or merged with others."""
        for axis in range(len(shape) if self.count > 1 else 0):
            inner = math.prod(shape[axis + 1 :])
            if self.stride % inner == 0 and inner * shape[axis] % (self.stride * self.count) == 0:
                return axis
        return None

    def one(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of one frame."""
        if self.count == 1:
            return shape
        if (axis := self.axis(shape)) is None:
            return (math.prod(shape) // self.count,)
        return (*shape[:axis], shape[axis] // self.count, *shape[axis + 1 :])

    def numbers(self, shape: tuple[int, ...]) -> Shadow:
        """Each element's frame."""
        if self.count == 1:
            return 0.0
        if (axis := self.axis(shape)) is None:
            return compact(
                (torch.arange(math.prod(shape)) // self.stride % self.count).float().reshape(shape)
            )
        inner = math.prod(shape[axis + 1 :])
        along = torch.arange(shape[axis]) * inner // self.stride % self.count
        return along.float().reshape([-1 if place == axis else 1 for place in range(len(shape))])

    def split(self, array: np.ndarray) -> np.ndarray:
        """As [frames, elements of one]."""
        return array.reshape(-1, self.count, self.stride).swapaxes(0, 1).reshape(self.count, -1)


def frames_in(shadow: Shadow, shape: tuple[int, ...], expected: int) -> Frames:
    """The frames that a shadow's numbers repeat in. Where they allow `expected` many, it is those."""
    if not isinstance(shadow, Tensor):
        return Frames()
    varying = [axis for axis, size in enumerate(shadow.shape) if size > 1]
    first, end = varying[0], varying[-1] + 1
    pattern = shadow.reshape(shadow.shape[first:end]).expand(shape[first:end]).numpy().ravel()
    run = math.gcd(len(pattern), *(np.flatnonzero(np.diff(pattern)) + 1).tolist())
    pattern = pattern[::run]
    periods = (count for count in range(2, len(pattern) + 1) if len(pattern) % count == 0)
    count = next(count for count in periods if np.array_equal(pattern[count:], pattern[:-count]))
    stride = run * math.prod(shape[end:])
    if expected > 1 and count % expected == 0:  # as when a sequence and its reverse run side by side
        return Frames(stride, expected)
    if expected % count == 0 and run % (expected // count) == 0:  # each step of the data is held for several
        return Frames(stride * count // expected, expected)
    return Frames(stride, count)


def batch_in(shadow: Shadow, shape: tuple[int, ...], size: int) -> Frames | None:
    """The samples of a batch as frames; None where they lie in no such order. Constants may lie anywhere."""
    if size == 1:
        return Frames()
    if not isinstance(shadow, Tensor):
        return None
    end = max(axis for axis, length in enumerate(shadow.shape) if length > 1) + 1
    numbers = shadow.reshape(shadow.shape[:end]).expand(shape[:end]).numpy().ravel()
    run = int(np.argmax(numbers == 2) - np.argmax(numbers == 1))
    if run <= 0 or len(numbers) % (run * size):
        return None
    regular = (numbers == np.arange(len(numbers)) // run % size + 1) | (numbers == 0)
    return Frames(run * math.prod(shape[end:]), size) if regular.all() else None
