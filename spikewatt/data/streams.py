"""A recording of any length, read in chunks and given back in the order of time."""

import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from spikewatt.data import recordings
from spikewatt.data.recording import OUTSIDE, Recording, Sensor, empty, joined, require_few_outside
from spikewatt.data.samples import dropped_notes
from spikewatt.errors import UserError
from spikewatt.files import require

_LARGEST_SENSOR = (2**15, 2**15)
_KEPT: dict[str, Any] = {"t": np.int64, "x": np.int16, "y": np.int16, "p": np.bool_}


def chunks(path: Path, sensor: Sensor | None = None) -> Iterator[Recording]:
    require(path, recordings.EVENT_KINDS)
    if recordings.suffix(path) not in recordings.SUFFIXES:
        raise UserError(f"{path} is of no known kind. {recordings.EVENT_KINDS}")
    yield from recordings.File(path, path, sensor=sensor).chunks()
    yield empty(str(path))


class Stream:
    """Decodes every chunk once, into a temporary file, and so learns the size and the span.

    Events that come out of order wait in memory only until all that precede them are read.
    """

    def __init__(self, given: Iterable[Recording], sensor: Sensor | None = None) -> None:
        self._file, self._chunks = tempfile.TemporaryFile(), list[tuple[int, int, int]]()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        extent, notes, unsorted, self.name = np.zeros(2, int), set[str](), False, ""
        dropped = Counter[str]()
        for chunk in given:
            sensor, self.name = sensor or chunk.sensor, self.name or chunk.name
            events = chunk.within(sensor or _LARGEST_SENSOR)
            dropped.update(events.dropped)
            if len(events):
                first, last = int(events.t.min()), int(events.t.max())
                unsorted |= bool(
                    (events.t[1:] < events.t[:-1]).any() or (self._chunks and first < self._chunks[-1][2])
                )
                extent, notes = np.maximum(extent, events.extent()), notes | {events.note}
                self._chunks.append((len(events), first, last))
                self._file.writelines(
                    np.ascontiguousarray(getattr(events, key), kind).data for key, kind in _KEPT.items()
                )
        self.count = sum(count for count, _, _ in self._chunks)
        require_few_outside(self.name, dropped[OUTSIDE], self.count, sensor or _LARGEST_SENSOR)
        if not self._chunks:
            raise UserError(f"{self.name} holds no events. Give a whole recording.")
        _, firsts, lasts = zip(*self._chunks, strict=True)
        self.first_us, self.last_us = min(firsts), max(lasts)
        self.sensor, self.stated = sensor or (int(extent[0]), int(extent[1])), sensor is not None
        self.notes = [*sorted(notes - {""}), *dropped_notes(dropped)]
        if unsorted:
            self.notes.append("events sorted by time")
        if not self.stated:
            self.notes.append(recordings.SENSOR_FROM_EVENTS)

    def _sorted(self) -> Iterator[Recording]:
        self._file.seek(0)
        later = np.minimum.accumulate(
            [np.iinfo(np.int64).max, *(first for _, first, _ in self._chunks[:0:-1])]
        )[::-1]
        held: list[Recording] = []
        for (count, *_), bound in zip(self._chunks, later, strict=True):
            t, x, y, p = (
                np.frombuffer(self._file.read(count * np.dtype(own).itemsize), own) for own in _KEPT.values()
            )
            held.append(Recording(self.name, t, x, y, p))
            if min(own.t.min(initial=bound + (bound < 2**62)) for own in held) <= bound:
                events = joined(self.name, held)
                events = (
                    events[np.argsort(events.t, kind="stable")]
                    if (events.t[1:] < events.t[:-1]).any()
                    else events
                )
                cut = np.searchsorted(events.t, bound, "right")
                held = [events[cut:]] if cut < len(events) else []
                yield events[:cut]

    def before(self, ends_us: Iterable[int]) -> Iterator[Recording]:
        """For each of some rising times, the events up to it that have not been given yet."""
        waiting, rest = self._sorted(), empty(self.name)
        for end in ends_us:
            parts: list[Recording] = []
            while (cut := np.searchsorted(rest.t, end)) == len(rest) and (
                more := next(waiting, None)
            ) is not None:
                parts, rest = [*parts, rest], more
            yield joined(self.name, [*parts, rest[:cut]])
            rest = rest[cut:]
