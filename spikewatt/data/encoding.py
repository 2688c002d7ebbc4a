"""Still images as steps."""

import zlib
from dataclasses import replace

import numpy as np

from spikewatt import limits
from spikewatt.data.samples import DataOptions, Samples
from spikewatt.data.sparse import Frames
from spikewatt.errors import UserError


def encoded(samples: Samples, options: DataOptions) -> Samples:
    stills, steps = samples.as_stills(), options.steps
    if stills.form != "still":
        raise UserError(f"--encode is for still images, and {samples.name} has steps already. Leave it out.")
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
        image = np.ascontiguousarray(frames, np.float32)
        if image.min() < 0 or image.max() > 1:
            raise UserError(
                f"Sample {index} of {samples.name} runs from {image.min():g} to {image.max():g}, "
                "but --encode rate takes values as chances. Scale them to 0..1."
            )
        # Seeded by the image itself, so that its place in the data changes nothing.
        return np.random.default_rng([options.seed, zlib.crc32(image.data)]).random(shape, np.float32) < image

    notes = (*stills.notes, f"rate-coded for {steps} steps with seed {options.seed}")
    return replace(stills.mapped(rate), form="steps", spikes=True, why="rate coding", notes=notes)
