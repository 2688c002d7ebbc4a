"""Finds how a module takes its data: in which layout, in which form, and at which batch it runs at all."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from spikewatt.data.samples import Samples
from spikewatt.errors import UserError
from spikewatt.importers.torch.evidence import data_forms
from spikewatt.importers.torch.evidence.ranking import Unclear, best_reading
from spikewatt.importers.torch.evidence.readings import Grade, Reading, work
from spikewatt.importers.torch.evidence.trials import Trials
from spikewatt.importers.torch.tracing.trace import Refusal

SHORTEST_TELLING = 3  # a sample of fewer steps shows too little of time, and is drawn out
PROBE_STEPS = 6


@dataclass(frozen=True)
class Found:
    reading: Reading
    probe: Reading | None = None  # the same layout on a longer sample, where the first is too short to tell

    @property
    def longest(self) -> Reading:
        return self.probe or self.reading


def _found(reading: Reading | None) -> Found | None:
    return None if reading is None else Found(reading)


class LayoutSearch(Trials):
    def find(self, samples: Samples) -> Found:
        """The reading of the first sample, or a refusal that names the cause."""
        try:
            found = self._in_any_form(samples)
        except Unclear:
            if batched := self._at_another_batch(samples, Grade.STEP_FOR_STEP):
                return batched
            raise
        if found is None:
            found = self._after_failing(samples)
            return self._uncut(samples, found.reading) or found
        reading = found.reading
        if found.longest.grade is Grade.RUNS and reading.network.strands and reading.time.steps > 1:
            return self._at_another_batch(samples, Grade.STEP_FOR_STEP) or found  # its steps may be a batch
        return self._uncut(samples, reading) or found

    def _at_another_batch(self, samples: Samples, least: Grade) -> Found | None:
        """The first reading with so much evidence, at a batch size that the failures suggest."""
        for size in self.batch_sizes(len(samples.first()) * math.prod(samples.shape)):
            found = self.at_batch(samples, size)
            if found is not None and found.longest.grade >= least:
                return found
        return None

    def _after_failing(self, samples: Samples) -> Found:
        if not any(isinstance(failure.error, Refusal) for failure in self.failures):
            if found := self._at_another_batch(samples, Grade.RUNS):
                return found
            is_unencoded = data_forms.may_be_stills(samples) and samples.form != "repeated"
            if is_unencoded and not self.supported_layouts():
                self._require_no_steps(data_forms.as_stills(samples), self.layouts)
        raise self.refusal(samples, self.failures)

    def at_batch(self, samples: Samples, size: int) -> Found | None:
        """The reading of a batch of copies of the first sample."""
        self.batch = size
        try:
            with self.forgetting_failures():
                return self._in_any_form(samples)
        except Unclear:
            return None
        finally:
            self.batch = 1

    def equivalents(self, found: Found) -> Iterator[Found]:
        """With one sample, a model that reshapes its input cannot tell some layouts apart. A batch can."""
        reading, longest = found.reading, found.longest
        if self.given or reading.layout != "time-first":
            return
        for layout in ("batch-first", "folded"):
            other = self.attempt(longest.samples, longest.frames, layout)
            if other is None or (other.grade, work(other.network)) != (longest.grade, work(longest.network)):
                continue
            if found.probe is None:
                yield Found(other)
            elif network := self.network(reading.frames, layout):
                yield Found(replace(reading, layout=layout, network=network), other)

    def _uncut(self, samples: Samples, reading: Reading) -> Found | None:
        """A model that is built for a fixed batch may cut one sample into that many pieces, and run those."""
        time = reading.time
        if reading.layout == "static" or reading.grade is Grade.STEP_FOR_STEP or not time.side_by_side():
            return None
        for own_steps in dict.fromkeys(time.lengths()):
            pieces, rest = divmod(time.shape[0] * time.steps, own_steps)
            whole = self.at_batch(samples, pieces) if pieces > time.shape[0] and not rest else None
            if whole is not None and whole.longest.grade is Grade.STEP_FOR_STEP:
                return whole
        return None

    def _in_any_form(self, samples: Samples) -> Found | None:
        """The data as it is; or else flattened; or else with its last axis as time."""
        found = self._in_this_form(samples)
        if found is None and len(samples.shape) > 1:
            found = self._in_this_form(data_forms.flattened(samples))
        if samples.form != "array" or samples.ragged or not samples.shape or self.given == "static":
            return found
        if found is not None and found.reading.layout == "static":
            return self._image_as_sequence(found.reading, samples) or found
        if found is not None or self.supported_layouts():
            return found
        with self.forgetting_failures():
            found = self._over_time(data_forms.with_last_axis_as_time(samples))
        return found if found and (self.given or found.longest.grade >= Grade.CARRIES_STATE) else None

    def _image_as_sequence(self, still: Reading, samples: Samples) -> Found | None:
        """What runs as a still image is a sequence if the neurons carry state along its last axis."""
        if not still.network.strands or still.samples.shape != (len(samples.first()), *samples.shape):
            return None
        moved = data_forms.with_last_axis_as_time(samples)
        with self.forgetting_failures():
            reading = self.reading(moved, self.frames(moved), "time-last", still.network)
        return Found(reading) if reading and reading.grade >= Grade.CARRIES_STATE else None

    def _in_this_form(self, samples: Samples) -> Found | None:
        if self.given == "static" and not data_forms.may_be_stills(samples):
            raise UserError(
                f"--layout static is for still images, and {samples.name} has steps. Leave it out."
            )
        if samples.form == "repeated":
            return self._on_repeated_images(samples)
        must_be_stills = self.given == "static" or samples.form == "still"
        has_one_channel = data_forms.looks_like_images(samples, channels=1)
        if must_be_stills or (has_one_channel and not self.given):
            still = self.still(data_forms.as_stills(samples))
            if still is not None or must_be_stills:
                return self._confirmed(_found(still))
        elif has_one_channel:
            self._require_no_steps(data_forms.as_stills(samples), self.layouts)
        return self._confirmed(self._over_time(samples))

    def _confirmed(self, found: Found | None) -> Found | None:
        """Neurons that run once on an image may be meant to be given it step by step."""
        if found is None or found.reading.samples.form != "still" or self.given == "static":
            return found
        still = found.reading
        if still.network.strands and still.time.own_steps <= 1:
            takes_sequence = any(recurrence.axis is not None for recurrence in still.time.recurrences)
            layouts = [layout for layout in self.layouts if not (takes_sequence and layout == "step")]
            self._require_no_steps(still.samples, layouts)
        return found

    def _require_no_steps(self, stills: Samples, layouts: Sequence[str]) -> None:
        """Refuse stills for a model that takes a sequence of them, and carries state along it."""
        forms = [stills, data_forms.flattened(stills)] if len(stills.shape) > 1 else [stills]
        with self.forgetting_failures():
            readings = (
                self.attempt(images, self.frames(images, PROBE_STEPS), layout)
                for images in forms
                for layout in layouts
                if layout != "static"
            )
            if any(reading and reading.grade is Grade.STEP_FOR_STEP for reading in readings):
                raise UserError(
                    f"The model runs over time, and {stills.name} holds still images. Add --encode direct or "
                    "rate, and --steps; or, if each sample is a recording of one step, --steps 1 alone."
                )

    def _on_repeated_images(self, samples: Samples) -> Found | None:
        """With --encode direct. The model may repeat the image itself, or have no state to repeat it for."""
        stills = data_forms.as_stills(samples)
        still = self.still(stills) if self.given in (None, "static") else None
        repeats_itself = still is not None and still.time.own_steps > 1 and not still.time.carries_state
        if self.given == "static" or repeats_itself:
            return _found(still)
        found = self._over_time(samples)
        if found is None:
            return _found(still)
        has_state = any(strand.stateful for strand in found.reading.network.strands)
        if found.longest.grade >= Grade.CARRIES_STATE or (has_state and self.given):
            return found
        return _found(still or self.attempt(stills, self.frames(stills), found.reading.layout))  # rule 8

    def _over_time(self, samples: Samples) -> Found | None:
        frames = self.frames(samples)
        if frames.shape[1] < SHORTEST_TELLING:
            with self.forgetting_failures():
                probe = best_reading(self, replace(samples, form="steps"), self.frames(samples, PROBE_STEPS))
            if probe is not None and samples.ragged:
                return Found(probe)
            is_telling = probe is not None and probe.grade > Grade.RUNS and not probe.is_only_mixed
            if probe and is_telling and (network := self.network(frames, probe.layout)):
                return Found(replace(probe, samples=samples, frames=frames, network=network), probe)
        return _found(best_reading(self, samples, frames))
