"""Finds how a module takes time. That a layout runs without an error is no evidence for it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spikewatt.data.samples import Samples
from spikewatt.data.sparse import dense
from spikewatt.errors import UserError
from spikewatt.importers.torch.evidence.batch_axis import BatchAxis
from spikewatt.importers.torch.evidence.network import Knowledge, Network
from spikewatt.importers.torch.evidence.readings import (
    Contradiction,
    Grade,
    Reading,
    output_size,
    stretched,
    work,
)
from spikewatt.importers.torch.evidence.time_axis import TimeAxis
from spikewatt.importers.torch.evidence.trials import Trials
from spikewatt.importers.torch.tracing.subject import Subject
from spikewatt.importers.torch.tracing.trace import Refusal

LAYOUTS = ("time-first", "batch-first", "step", "folded", "time-last")  # in the order of preference
SHORTEST_TELLING = 3  # a sample of fewer steps shows too little of time, and is drawn out
PROBE_STEPS = 6


@dataclass(frozen=True)
class Found:
    reading: Reading
    probe: Reading | None = None  # the same layout on a longer sample, where the first is too short to tell


def _stills(samples: Samples) -> Samples:
    if samples.form == "repeated":
        return replace(samples.mapped(lambda _, x: x[:1]), form="still")
    return samples.as_stills()


def _flattened(samples: Samples) -> Samples:
    flat = samples.reshaped((math.prod(samples.shape),))
    return replace(flat, notes=(*flat.notes, "frames flattened"))


def _with_last_axis_as_time(samples: Samples) -> Samples:
    moved = samples.mapped(lambda _, x: np.moveaxis(np.asarray(x), -1, 0))
    notes = (*samples.notes, "read as [N, ..., T], since it fits the model only so")
    return replace(moved, shape=(len(samples.first()), *samples.shape[:-1]), form="steps", notes=notes)


def _may_be_stills(samples: Samples) -> bool:
    return samples.form in ("array", "still", "repeated") and not samples.ragged


def _looks_like_images(samples: Samples, channels: Sequence[int]) -> bool:
    is_bare = samples.form == "array" and not samples.ragged
    return is_bare and len(samples.shape) == 2 and len(samples.first()) in channels


class LayoutSearch(Trials):
    def __init__(self, subject: Subject, knowledge: Knowledge, seed: int, given: str | None) -> None:
        super().__init__(subject, knowledge, seed, given)
        self.layouts: Sequence[str] = [given] if given else LAYOUTS
        self.batch = 1

    def find(self, samples: Samples) -> Found:
        """The reading of the first sample, or a refusal that names the cause."""
        found = self._with_any_shape(samples)
        first_failures = list(self.failures)
        refused = any(isinstance(failure.error, Refusal) for failure in first_failures)
        if found is None and not refused:
            for size in self.batch_sizes(len(samples.first()) * math.prod(samples.shape)):
                if found := self.at_batch(samples, size):
                    break
        if found is None and not refused:
            if _may_be_stills(samples) and samples.form != "repeated" and not self._supported_layouts():
                self._require_no_steps(_stills(samples), self.layouts)
        if found is None:
            raise self.refusal(samples, first_failures)
        return self._uncut(samples, found) or found

    def _uncut(self, samples: Samples, found: Found) -> Found | None:
        """A model that is built for a fixed batch may cut one sample into that many pieces, and run them."""
        time = found.reading.time
        if (
            found.reading.layout == "static"
            or found.reading.grade is Grade.STEP_FOR_STEP
            or not time.side_by_side()
        ):
            return None
        for own_steps in dict.fromkeys(time.lengths()):
            pieces, rest = divmod(time.shape[0] * time.steps, own_steps)
            whole = self.at_batch(samples, pieces) if pieces > time.shape[0] and not rest else None
            if whole is not None and (whole.probe or whole.reading).grade is Grade.STEP_FOR_STEP:
                return whole
        return None

    def at_batch(self, samples: Samples, size: int) -> Found | None:
        """The reading of a batch of copies of the first sample."""
        kept, self.batch = list(self.failures), size
        try:
            return self._with_any_shape(samples)
        finally:
            self.failures, self.batch = kept, 1

    def equivalents(self, found: Found) -> Iterator[Found]:
        """With one sample, a model that reshapes its input cannot tell some layouts apart. A batch can."""
        reading, probe = found.reading, found.probe or found.reading
        if self.given or reading.layout != "time-first" or len(reading.frames) > 1:
            return
        for layout in ("batch-first", "folded"):
            longer = self.attempt(probe.samples, probe.frames, layout)
            if (
                longer is None
                or longer.grade is not probe.grade
                or work(longer.network) != work(probe.network)
            ):
                continue
            if found.probe is None:
                yield Found(longer)
            elif network := self.network(reading.frames, layout):
                yield Found(replace(reading, layout=layout, network=network), longer)

    def _supported_layouts(self) -> list[str]:
        return list(dict.fromkeys(failure.layout for failure in self.failures if failure.supported))

    def _with_any_shape(self, samples: Samples) -> Found | None:
        """The data as it is; or else flattened; or else with its last axis as time."""
        found = self._in_this_shape(samples)
        if found is None and len(samples.shape) > 1:
            found = self._in_this_shape(_flattened(samples))
        if samples.form != "array" or samples.ragged or not samples.shape or self.given == "static":
            return found
        if found is not None and found.reading.layout == "static":
            return self._image_as_sequence(found.reading, samples) or found
        if found is None and not self._supported_layouts():
            kept = list(self.failures)
            found = self._over_time(_with_last_axis_as_time(samples))
            self.failures = kept
            if found is not None and found.reading.grade < Grade.CARRIES_STATE and not self.given:
                return None
        return found

    def _image_as_sequence(self, still: Reading, samples: Samples) -> Found | None:
        """What runs as a still image is a sequence if the neurons carry state along its last axis."""
        if not still.network.strands or still.samples.shape != (len(samples.first()), *samples.shape):
            return None
        moved = _with_last_axis_as_time(samples)
        reading = self.reading(moved, self._frames(moved), "time-last", still.network)
        return Found(reading) if reading and reading.grade >= Grade.CARRIES_STATE else None

    def _frames(self, samples: Samples, steps: int | None = None) -> np.ndarray:
        x = dense(samples.first())
        x = x if steps is None else stretched(x, steps)
        return np.broadcast_to(x, (self.batch, *x.shape))

    def _in_this_shape(self, samples: Samples) -> Found | None:
        if self.given == "static" and not _may_be_stills(samples):
            raise UserError(
                f"--layout static is for still images, and {samples.name} has steps. Leave it out."
            )
        if samples.form == "repeated":
            return self._on_repeated_images(samples)
        is_one_channel = _looks_like_images(samples, [1])
        if is_one_channel and self.given not in (None, "static"):
            self._require_no_steps(_stills(samples), self.layouts)
        if self.given == "static" or samples.form == "still" or (is_one_channel and not self.given):
            still = self._as_still(_stills(samples))
            if still is not None or samples.form == "still" or self.given:
                return still and Found(self._confirmed(still))
        found = self._over_time(samples)
        if found is not None and found.reading.layout == "static":
            return Found(self._confirmed(found.reading))
        return found

    def _as_still(self, stills: Samples, network: Network | None = None) -> Reading | None:
        """`network` is that of a run on the same tensor, if there has been one."""
        layout = self.given or "static"
        frames = self._frames(stills)
        network = network or self.network(frames, layout)
        if network is None:
            return None
        if layout != "static":
            return self.reading(stills, frames, layout, network)
        first_axis = TimeAxis(network, "batch-first", (self.batch, *(stills.shape or (1,))))
        return Reading("static", stills, frames, network, Grade.USES_AXIS, first_axis)

    def _confirmed(self, still: Reading) -> Reading:
        """Neurons that run once on an image may be meant to be given it step by step."""
        if self.given != "static" and still.network.strands and still.time.own_steps <= 1:
            whole = any(recurrence.axis is not None for recurrence in still.time.recurrences)
            layouts = [layout for layout in self.layouts if not (whole and layout == "step")]
            self._require_no_steps(still.samples, layouts)
        return still

    def _require_no_steps(self, stills: Samples, layouts: Sequence[str]) -> None:
        kept = list(self.failures)
        for images in (stills, _flattened(stills)) if len(stills.shape) > 1 else (stills,):
            frames = self._frames(images, PROBE_STEPS)
            for layout in (layout for layout in layouts if layout != "static"):
                reading = self.attempt(images, frames, layout)
                if reading is not None and reading.grade is Grade.STEP_FOR_STEP:
                    raise UserError(
                        f"The model runs over time, and {stills.name} holds still images. Add --encode direct "
                        "or rate, and --steps; or, if each sample is a recording of one step, --steps 1 alone."
                    )
        self.failures = kept

    def _on_repeated_images(self, samples: Samples) -> Found | None:
        """--encode direct, for a model that may repeat the image itself, or have no state to repeat it for."""
        asked = len(samples.first())
        still = self._as_still(_stills(samples)) if self.given in (None, "static") else None
        if still is not None and (self.given or (still.time.own_steps > 1 and not still.time.carries_state)):
            if still.time.own_steps > 1 and still.time.own_steps != asked:
                raise UserError(
                    f"The model repeats each image for {still.time.own_steps} steps by itself, "
                    f"not {asked}. Leave out --encode and --steps."
                )
            return Found(still)
        found = None if self.given == "static" else self._over_time(samples)
        if found is not None:
            has_state = any(strand.stateful for strand in found.reading.network.strands)
            if (found.probe or found.reading).grade >= Grade.CARRIES_STATE or (has_state and self.given):
                return found
        if still is not None or found is None:
            return still and Found(still)
        once = _stills(samples)  # counting rule 8
        reading = self.attempt(once, self._frames(once), found.reading.layout)
        return reading and Found(reading)

    def _over_time(self, samples: Samples) -> Found | None:
        steps = len(samples.first())
        if steps >= SHORTEST_TELLING:
            reading = self._best(samples, self._frames(samples))
            return reading and Found(reading)
        kept = list(self.failures)
        probe = self._best(replace(samples, form="steps"), self._frames(samples, PROBE_STEPS))
        if probe is not None and samples.ragged:
            return Found(probe)
        self.failures = kept
        if probe is not None and probe.grade >= Grade.USES_AXIS and not _is_only_mixed(probe):
            network = self.network(self._frames(samples), probe.layout)
            if network is not None:
                return Found(
                    replace(probe, samples=samples, frames=self._frames(samples), network=network), probe
                )
        reading = self._best(samples, self._frames(samples))
        return reading and Found(reading)

    def _readings(self, samples: Samples, frames: np.ndarray) -> Iterator[Reading]:
        for layout in self._supported_layouts()[:1] or self.layouts:
            network = self.network(frames, layout)
            reading = self.reading(samples, frames, layout, network)
            if network is None and self.failures[-1].supported:
                return
            may_be_image = layout == "batch-first" and samples.form == "array" and _may_be_stills(samples)
            if network is not None and may_be_image and not self.given and _is_image(reading, samples):
                reading = self._as_still(_stills(samples), network)
                if reading is not None and not (reading.time.mixes or reading.time.steps == 1):
                    reading = None  # its first axis passes through as a batch does
            if reading is not None and (self.given or _is_plausible(reading)):
                yield reading

    def _best(self, samples: Samples, frames: np.ndarray) -> Reading | None:
        readings, earlier = [], len(self.failures)
        for reading in self._readings(samples, frames):
            if reading.grade is Grade.STEP_FOR_STEP:
                return reading
            readings.append(reading)
        failures = self.failures[earlier:]
        if not readings or any(
            failure.supported or isinstance(failure.error, Refusal) for failure in failures
        ):
            return None
        best = self._with_most_evidence(readings)
        has_state = any(x.grade >= Grade.CARRIES_STATE or x.time.own_steps for x in best)
        if not has_state and any(isinstance(failure.error, Contradiction) for failure in failures):
            return None  # it runs only where its neurons' state does not show
        figures = {(repr(work(reading.network)), output_size(reading.network)) for reading in best}
        if len(figures) > 1:
            options = " or ".join(reading.layout for reading in best if reading.layout != "folded")
            raise UserError(
                f"How the model takes time is not clear from a run. Say it with --layout {options}."
            )
        return min(best, key=_preference)

    def _with_most_evidence(self, readings: list[Reading]) -> list[Reading]:
        top = max(reading.grade for reading in readings)
        best = [reading for reading in readings if reading.grade is top]
        step = next((reading for reading in readings if reading.layout == "step"), None)
        still = next((reading for reading in readings if reading.layout == "static"), None)
        if (
            step is not None
            and step.grade is top is Grade.CARRIES_STATE
            and still
            and still.time.own_steps > 1
        ):
            return [*best, still]
        if top is Grade.CARRIES_STATE or step is None or len(readings) == 1:
            return best
        if still is not None and _looks_like_images(step.samples, [3]):
            return [still]
        if not self._keeps_samples_apart(step):
            return [reading for reading in best if reading is not step] or best
        size = output_size(step.network)
        telling = [x for x in best if x.grade and (x.time.loops or output_size(x.network) != size)]
        return telling or [step]

    def _keeps_samples_apart(self, reading: Reading) -> bool:
        frames = np.concatenate([reading.frames[:, :2]] * 2)
        kept = list(self.failures)
        network = self.network(frames, reading.layout)
        self.failures = kept
        return network is not None and not BatchAxis(network, reading.layout, frames.shape).layers_mix()


def _is_only_mixed(reading: Reading) -> bool:
    """Whether the model takes the whole axis in at once, as it would an image's channels."""
    time = reading.time
    return reading.grade is Grade.USES_AXIS and not (time.loops or time.keeps_axis)


def _is_image(batch_first: Reading | None, samples: Samples) -> bool:
    """Whether a bare array that runs as [B, T, ...] is rather a still image, which is the same tensor."""
    if batch_first is None or batch_first.time.steps == 1:
        return True
    time = batch_first.time
    if batch_first.grade >= Grade.CARRIES_STATE or time.loops or batch_first.grade is Grade.RUNS:
        return False
    return not (time.keeps_axis and time.reduces) or _looks_like_images(samples, [3])


def _is_plausible(reading: Reading) -> bool:
    """The rarer layouts are taken only for what they do along time."""
    if reading.grade >= Grade.CARRIES_STATE:
        return True
    if reading.layout == "time-last":
        return bool(reading.time.latest.over_time) or reading.time.loops or reading.time.keeps_axis
    return reading.layout != "folded" or reading.grade is Grade.RUNS


def _preference(reading: Reading) -> tuple[bool, bool, int]:
    """Among readings with the same figures."""
    if reading.layout == "static":
        return True, False, 0
    if reading.grade is Grade.RUNS:
        return True, True, ("step", "folded", *LAYOUTS).index(reading.layout)
    return _is_only_mixed(reading), True, LAYOUTS.index(reading.layout)
