"""Raw events, and binning them into frames without losing one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spikewatt import limits
from spikewatt.data.samples import DataOptions, Samples, Stream
from spikewatt.data.sparse import Sparse
from spikewatt.errors import UserError

CHUNK = 2**18  # events that a reader decodes at a time


@dataclass(frozen=True, eq=False)
class Recording:
    """Camera events: time in µs, column, row and polarity (0 is OFF)."""

    name: str
    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    p: np.ndarray
    sensor: tuple[int, int] | None = None  # width and height, if the file states them
    note: str = ""

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, which: Any) -> "Recording":
        return replace(self, t=self.t[which], x=self.x[which], y=self.y[which], p=self.p[which])

    def extent(self) -> tuple[int, int]:
        return int(self.x.max(initial=0)) + 1, int(self.y.max(initial=0)) + 1

    def require_within(self, sensor: tuple[int, int] | None) -> None:
        (right, bottom), (width, height) = self.extent(), sensor or (2**15, 2**15)
        if right > width or bottom > height:
            raise UserError(
                f"{self.name} has events out to x = {right - 1}, y = {bottom - 1}, past a sensor of "
                f"{width}x{height}. Check that the file is sound, or give --sensor WIDTHxHEIGHT."
            )

    def binned(self, sensor: tuple[int, int], options: DataOptions) -> Sparse:
        """Frames of [polarity, row, column]."""
        self.require_within(sensor)
        width, height = sensor
        cells = (self.p.astype(np.int32) * height + self.y) * width + self.x
        return binned(self.name, self.t, cells, (2, height, width), options)


def joined(name: str, chunks: Iterable[Recording]) -> Recording:
    parts, count = [], 0
    for chunk in chunks:
        limits.check(
            f"Events in {name}", count := count + len(chunk), limits.EVENTS, "Cut the recording into parts."
        )
        parts.append(chunk)
    parts = parts or [
        Recording(
            name, np.zeros(0, np.int64), np.zeros(0, np.int16), np.zeros(0, np.int16), np.zeros(0, bool)
        )
    ]
    columns: dict[str, Any] = {
        key: np.concatenate([getattr(part, key) for part in parts]) for key in "txyp" if len(parts) > 1
    }
    return replace(parts[0], **columns)


def from_columns(
    name: str, t: Any, x: Any, y: Any, p: Any, per_unit: float, sensor: tuple[int, int] | None = None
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


def event_samples(
    name: str,
    shape: tuple[int, ...],
    count: int,
    stream: Stream,
    labels: Any,
    options: DataOptions,
    *notes: str,
) -> Samples:
    return Samples(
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
