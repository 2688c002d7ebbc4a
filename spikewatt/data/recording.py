"""Raw events, and binning them into frames. An event that cannot be binned is counted."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from spikewatt import limits
from spikewatt.data.samples import DataOptions, Samples, Stream
from spikewatt.data.sparse import Frames, Sparse
from spikewatt.errors import UserError

CHUNK = 2**18  # events that a reader decodes at a time
OUTSIDE, SECOND_CAMERA = "outside the sensor", "of a second camera ({})"  # reasons to drop an event
Sensor = tuple[int, int]  # width and height


def are_few(count: int, total: int) -> bool:
    """Whether so many events pass for strays: a hundredth, or in a short recording a twentieth up to ten."""
    return count <= max(total / 100, min(total / 20, 10))


def require_few_outside(name: str, outside: int, inside: int, sensor: Sensor) -> None:
    if not are_few(outside, outside + inside):
        raise UserError(
            f"{name} has {outside:,} of its {outside + inside:,} events past a sensor of "
            f"{sensor[0]}x{sensor[1]}. Give its true size with --sensor WIDTHxHEIGHT."
        )


def cut_short(name: object, evidence: str) -> UserError:
    return UserError(f"{name} is cut short: {evidence}. Copy it again.")


@dataclass(frozen=True, eq=False)
class Recording:
    """Camera events: time in µs, column, row and polarity (0 is OFF)."""

    name: str
    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    p: np.ndarray
    sensor: Sensor | None = None  # if the file states it
    note: str = ""
    dropped: Mapping[str, int] = field(default_factory=dict)  # how many events were left out, by the reason

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, which: Any) -> "Recording":
        return replace(self, t=self.t[which], x=self.x[which], y=self.y[which], p=self.p[which])

    def extent(self) -> tuple[int, int]:
        return int(self.x.max(initial=0)) + 1, int(self.y.max(initial=0)) + 1

    def counting(self, reason: str, dropped: int) -> "Recording":
        """The same events, with a record of some more that were dropped."""
        if not dropped:
            return self
        return replace(self, dropped={**self.dropped, reason: self.dropped.get(reason, 0) + dropped})

    def keeping(self, kept: np.ndarray, reason: str) -> "Recording":
        """Drop and count the events that are not marked as kept."""
        dropped = len(self) - int(np.count_nonzero(kept))
        return self[kept].counting(reason, dropped) if dropped else self

    def within(self, sensor: Sensor) -> "Recording":
        """Drop and count the events outside the sensor."""
        (right, bottom), (width, height) = self.extent(), sensor
        if right <= width and bottom <= height:
            return self
        return self.keeping((self.x < width) & (self.y < height), OUTSIDE)

    def require_fit(self, model_input: Sensor) -> None:
        """A size that comes from the model is no evidence that an event past it is a stray."""
        (right, bottom), (width, height) = self.extent(), model_input
        if right > width or bottom > height:
            raise UserError(
                f"{self.name} has events out to x = {right - 1}, y = {bottom - 1}, past a sensor of "
                f"{width}x{height}, as the model takes. Give its true size with --sensor WIDTHxHEIGHT."
            )

    def binned(self, sensor: Sensor, options: DataOptions) -> Sparse:
        """Frames of [polarity, row, column], or with the last two axes swapped."""
        events = self.within(sensor)
        require_few_outside(self.name, events.dropped.get(OUTSIDE, 0), len(events), sensor)
        shape = frame_shape(sensor, options)
        outer, inner = (events.x, events.y) if options.axes == "xy" else (events.y, events.x)
        cells = (events.p.astype(np.int32) * shape[1] + outer) * shape[2] + inner
        frames = binned(self.name, events.t, cells, shape, options)
        return replace(frames, dropped=events.dropped) if events.dropped else frames


def frame_shape(sensor: Sensor, options: DataOptions) -> tuple[int, int, int]:
    width, height = sensor
    return (2, width, height) if options.axes == "xy" else (2, height, width)


def sensor_for(frame: Sequence[int] | None, options: DataOptions) -> Sensor | None:
    """The sensor whose frames have that shape, if there is one."""
    if not frame or len(frame) != 3 or frame[0] != 2:
        return None
    return (frame[1], frame[2]) if options.axes == "xy" else (frame[2], frame[1])


def empty(name: str, dropped: Mapping[str, int] | None = None) -> Recording:
    t, pixels = np.zeros(0, np.int64), np.zeros(0, np.uint8)
    return Recording(name, t, pixels, pixels, np.zeros(0, bool), dropped=dropped or {})


def joined(name: str, chunks: Iterable[Recording]) -> Recording:
    parts, count = [], 0
    for chunk in chunks:
        count += len(chunk)
        limits.check(f"Events in {name}", count, limits.EVENTS, "Cut the recording into parts.")
        parts.append(chunk)
    if len(parts) < 2:
        return parts[0] if parts else empty(name)
    dropped = Counter[str]()
    for part in parts:
        dropped.update(part.dropped)
    parts = [part for part in parts if len(part)] or parts[:1]
    columns: dict[str, Any] = {
        key: np.concatenate([getattr(part, key) for part in parts]) for key in "txyp" if len(parts) > 1
    }
    return replace(parts[0], **columns, dropped=dropped)


def from_columns(
    name: str, t: Any, x: Any, y: Any, p: Any, per_unit: float, sensor: Sensor | None = None
) -> Recording:
    """Events from a list that a user made. `per_unit` is the µs in one unit of `t`."""
    if len({np.shape(column) for column in (t, x, y, p)}) != 1 or np.ndim(t) != 1:
        raise UserError(
            f"In {name}, t, x, y and p are not four lists of one length. Save one entry per event."
        )
    for label, column in zip("txyp", (t, x, y, p), strict=True):
        whole = column.dtype.kind in "biu"
        if not whole and (column.dtype.kind != "f" or not np.isfinite(column).all()):
            raise UserError(
                f"Column {label} of {name} holds something that is no number. Remove those events."
            )
        if label in "xy" and not (
            0 <= column.min(initial=0) <= int(column.max(initial=0)) < 2**15
            and (whole or (column == np.rint(column)).all())
        ):
            raise UserError(
                f"Column {label} of {name} holds values that are no pixels. Check the column order."
            )
    if not (((p == 0) | (p == 1)).all() or (np.abs(p) == 1).all()):
        raise UserError(f"The polarities in {name} are neither 0 and 1 nor -1 and 1. Check the column order.")
    limits.check(f"The latest time in {name}, in µs", float(np.abs(t).max(initial=0)) * per_unit, 2**62)
    micros = t if t.dtype.kind != "f" and per_unit == 1 else np.rint(t.astype(np.float64) * per_unit)
    return Recording(name, micros.astype(np.int64), x.astype(np.int32), y.astype(np.int32), p > 0, sensor)


def binned(
    name: str, t: np.ndarray, cells: np.ndarray, shape: tuple[int, ...], options: DataOptions
) -> Sparse:
    if not len(t):
        raise UserError(f"{name} holds no events. Replace it with a whole copy, or remove it.")
    if (t[1:] < t[:-1]).any():
        order = np.argsort(t, kind="stable")
        t, cells = t[order], cells[order]
    first, span = int(t[0]), int(t[-1]) - int(t[0])
    if options.frame_ms:
        nanos = max(1, round(options.frame_ms * 1e6))
        steps = span * 1000 // nanos + 1
        limits.check(f"Frames in {name}", steps, limits.STEPS, "Use a longer --frame-ms.")
        starts = np.searchsorted(t, first - np.arange(steps + 1) * -nanos // 1000)
    else:
        assert options.steps is not None
        frames = np.arange(options.steps + 1)
        if options.bin == "count":
            starts = frames * (len(t) // options.steps)
        else:
            whole, rest = divmod(span, options.steps)
            starts = np.searchsorted(t, first + frames * whole - frames * -rest // options.steps)
        starts[-1] = len(t)
    return Sparse(shape, starts, cells, np.broadcast_to(np.float32(1), len(t)), span / 1e6)


def binning(name: str, options: DataOptions) -> str:
    """How events are binned, in words."""
    if options.frame_ms:
        return f"events counted in frames of {options.frame_ms:g} ms from the first event"
    if options.steps is None:
        raise UserError(f"{name} holds raw events. Say how the model takes them: --steps T or --frame-ms MS.")
    measure = "event count" if options.bin == "count" else "time"
    return f"events counted in {options.steps} frame{'s' * (options.steps > 1)} of equal {measure}"


def lie_of_frames(options: DataOptions) -> str:
    return f"frames lie as [polarity, {', '.join(options.axes or 'yx')}]"


def event_samples(
    name: str,
    shape: tuple[int, ...],
    count: int,
    stream: Stream,
    labels: Any,
    options: DataOptions,
    *notes: str,
) -> Samples:
    """Samples of binned events, which keep count of the events that were dropped."""
    samples = Samples(
        name,
        shape,
        range(count),
        stream,
        labels,
        why="event counts",
        notes=tuple(filter(None, (*notes, binning(name, options)))),
        ragged=options.frame_ms is not None,
        frame_s=options.frame_ms and options.frame_ms / 1000,
    )

    def count_dropped(index: int, frames: Frames) -> Frames:
        if isinstance(frames, Sparse) and frames.dropped:
            samples.dropped[index] = frames.dropped
        return frames

    return samples.mapped(count_dropped)
