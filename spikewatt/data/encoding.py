"""Still images as steps."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spikewatt import limits
from spikewatt.data.samples import DataOptions, Samples
from spikewatt.data.sparse import Frames, Sparse
from spikewatt.errors import NotEvents, UserError


def _generator(image: np.ndarray, *seeds: int) -> np.random.Generator:
    """Seeded by the image itself, so that its place in the data changes nothing."""
    return np.random.default_rng([*seeds, zlib.crc32(image.data)])


def chances(samples: Samples, index: int, frames: Frames) -> np.ndarray:
    image = np.ascontiguousarray(frames, np.float32)
    if image.min() < 0 or image.max() > 1:
        raise UserError(
            f"Sample {index} of {samples.name} runs from {image.min():g} to {image.max():g}, "
            "but rate coding takes values as chances. Scale them to 0..1."
        )
    return image


def sparse_rate(image: np.ndarray, tops: Sequence[float], steps: int, *seeds: int) -> Sparse:
    """Each pixel spikes in each step with the chance of its value × one of `tops`, drawn for the image.

    Only the spikes of a white image are drawn, and then thinned.
    """
    rng, lit = _generator(image, *seeds), np.flatnonzero(image)
    cells = steps * len(lit)
    places = np.sort(rng.choice(cells, rng.binomial(cells, rng.choice(tops)), replace=False, shuffle=False))
    step, pixel = np.divmod(places, max(len(lit), 1))
    kept = rng.random(len(places)) < image.ravel()[lit[pixel]]
    starts, pixels = np.searchsorted(step[kept], np.arange(steps + 1)), lit[pixel[kept]].astype(np.int32)
    return Sparse((image.size,), starts, pixels, np.ones(len(pixels), np.float32))


def encoded(samples: Samples, options: DataOptions) -> Samples:
    stills, steps = samples.as_stills(), options.steps
    if stills.form != "still":
        raise NotEvents(f"--encode is for still images, and {samples.name} has steps already. Leave it out.")
    if steps is None:
        raise UserError("--encode needs the number of steps to show each image for. Add --steps.")
    limits.check("Values in one encoded sample", steps * int(np.prod(stills.shape)), limits.SAMPLE_SIZE)
    shape = (steps, *stills.shape)
    if options.encode == "direct":
        notes = (*stills.notes, f"each image shown for {steps} steps")
        return replace(
            stills.mapped(lambda _, x: np.broadcast_to(np.asarray(x), shape)), form="repeated", notes=notes
        )

    def rate(index: int, frames: Frames) -> Frames:
        image = chances(samples, index, frames)
        return _generator(image, options.seed).random(shape, np.float32) < image

    notes = (*stills.notes, f"rate-coded for {steps} steps with seed {options.seed}")
    return replace(stills.mapped(rate), form="steps", spikes=True, why="rate coding", notes=notes)
