"""The other forms that a set of samples may be meant in: as stills, flattened, or with time last."""

import math
from dataclasses import replace

import numpy as np

from spikewatt.data.samples import Samples


def may_be_stills(samples: Samples) -> bool:
    """Events never are."""
    return samples.form in ("array", "still", "repeated") and not samples.ragged


def looks_like_images(samples: Samples, channels: int) -> bool:
    """Whether it is a bare array of [N, channels, H, W]."""
    is_bare = samples.form == "array" and not samples.ragged
    return is_bare and len(samples.shape) == 2 and len(samples.first()) == channels


def as_stills(samples: Samples) -> Samples:
    if samples.form == "repeated":
        return replace(samples.mapped(lambda _, x: x[:1]), form="still")
    return samples.as_stills()


def flattened(samples: Samples) -> Samples:
    return samples.reshaped((math.prod(samples.shape),)).noting("frames flattened")


def with_last_axis_as_time(samples: Samples) -> Samples:
    moved = samples.mapped(lambda _, x: np.moveaxis(np.asarray(x), -1, 0))
    moved = replace(moved, shape=(len(samples.first()), *samples.shape[:-1]), form="steps")
    return moved.noting("read as [N, ..., T], since it fits the model only so")
