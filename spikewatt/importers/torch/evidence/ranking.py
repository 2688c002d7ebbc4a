"""Tries each layout on one sample, and picks the one with the most evidence, or asks."""

from collections.abc import Iterator

import numpy as np

from spikewatt.data.samples import Samples
from spikewatt.errors import UserError
from spikewatt.importers.torch.evidence import data_forms
from spikewatt.importers.torch.evidence.batch_axis import BatchAxis
from spikewatt.importers.torch.evidence.readings import (
    LAYOUTS,
    Contradiction,
    Grade,
    Reading,
    output_size,
    work,
)
from spikewatt.importers.torch.evidence.trials import Trials
from spikewatt.importers.torch.tracing.trace import Refusal


class Unclear(UserError):
    """Several layouts have as much evidence, and give different figures."""


def _is_image(batch_first: Reading | None, samples: Samples) -> bool:
    """Whether a bare array that runs as [B, T, ...] is rather a still image, which is the same tensor."""
    if batch_first is None or batch_first.time.steps == 1:
        return True
    time = batch_first.time
    if batch_first.grade is not Grade.USES_AXIS or time.loops:
        return False
    return not (time.keeps_axis and time.reduces) or data_forms.looks_like_images(samples, channels=3)


def _is_plausible(reading: Reading) -> bool:
    """The rarer layouts are taken only for what they do along time."""
    if reading.grade >= Grade.CARRIES_STATE:
        return True
    if reading.layout == "time-last":
        return reading.time.loops or reading.time.keeps_axis
    return reading.layout != "folded" or reading.grade is Grade.RUNS


def _readings(trials: Trials, samples: Samples, frames: np.ndarray) -> Iterator[Reading]:
    """Each layout that runs and is not contradicted. Once one with evidence fails, no other is tried."""
    may_be_image = samples.form == "array" and not samples.ragged and not trials.given
    for layout in trials.supported_layouts()[:1] or trials.layouts:
        network = trials.network(frames, layout)
        if network is None and trials.failures[-1].supported:
            return
        reading = trials.reading(samples, frames, layout, network)
        if network is not None and layout == "batch-first" and may_be_image and _is_image(reading, samples):
            reading = trials.still(data_forms.as_stills(samples), network)
            if reading is not None and reading.time.steps > 1 and not reading.time.mixes:
                continue  # its first axis passes through as a batch does
        if reading is not None and (trials.given or _is_plausible(reading)):
            yield reading


def _keeps_samples_apart(trials: Trials, reading: Reading) -> bool:
    frames = np.concatenate([reading.frames[:, :2]] * 2)
    with trials.forgetting_failures():
        network = trials.network(frames, reading.layout)
    return network is not None and not BatchAxis(network, reading.layout, frames.shape).layers_mix()


def _with_most_evidence(trials: Trials, readings: list[Reading]) -> list[Reading]:
    top = max(reading.grade for reading in readings)
    best = [reading for reading in readings if reading.grade is top]
    by_layout = {reading.layout: reading for reading in readings}
    step, still = by_layout.get("step"), by_layout.get("static")
    if step is None or len(readings) == 1:
        return best
    if top is Grade.CARRIES_STATE:  # inner steps in each step of the data, or the model's own on an image?
        return [*best, still] if step in best and still is not None and still.time.own_steps > 1 else best
    if still is not None and data_forms.looks_like_images(step.samples, channels=3):
        return [still]
    if not _keeps_samples_apart(trials, step):
        return [reading for reading in best if reading is not step] or best
    # A softmax over the second axis mixes the steps of [B, T, ...], and is meant for one step all the same.
    size = output_size(step.network)
    telling = [x for x in best if x.grade > Grade.RUNS and (x.time.loops or output_size(x.network) != size)]
    return telling or [step]


def _preference(reading: Reading) -> tuple[int, int]:
    """The order among readings that give the same figures."""
    if reading.layout == "static":
        return 1, 0
    if reading.grade is Grade.RUNS:
        return 3, ("step", "folded", *LAYOUTS).index(reading.layout)
    return 2 if reading.is_only_mixed else 0, LAYOUTS.index(reading.layout)


def best_reading(trials: Trials, samples: Samples, frames: np.ndarray) -> Reading | None:
    """`frames` is the first sample, as [B, T, ...]. None if no layout can be meant."""
    readings, earlier_failures = [], len(trials.failures)
    for reading in _readings(trials, samples, frames):
        if reading.grade is Grade.STEP_FOR_STEP:
            return reading
        readings.append(reading)
    failures = trials.failures[earlier_failures:]
    if not readings or any(failure.supported or isinstance(failure.error, Refusal) for failure in failures):
        return None
    best = _with_most_evidence(trials, readings)
    shows_state = any(reading.grade >= Grade.CARRIES_STATE or reading.time.own_steps for reading in best)
    if not shows_state and any(isinstance(failure.error, Contradiction) for failure in failures):
        return None  # it has neurons, and runs only where their state does not show
    if len({(repr(work(reading.network)), output_size(reading.network)) for reading in best}) > 1:
        options = " or ".join(dict.fromkeys(x.layout.replace("folded", "step") for x in best))
        raise Unclear(f"How the model takes time is not clear from a run. Say it with --layout {options}.")
    return min(best, key=_preference)
