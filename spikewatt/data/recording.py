"""Raw events, and binning them into frames without losing one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spikewatt import limits
from spikewatt.data.samples import DataOptions, Samples, Stream
from spikewatt.data.sparse import Sparse
from spikewatt.errors import UserError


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

    def binned(self, sensor: tuple[int, int], options: DataOptions) -> Sparse:
        """Frames of [polarity, row, column]."""
        (width, height), (right, bottom) = sensor, self.extent()
        if right > width or bottom > height:
            raise UserError(
                f"{self.name} has events out to x = {right - 1}, y = {bottom - 1}, past a sensor of "
                f"{width}x{height}. Check that the file is sound, or give --sensor WIDTHxHEIGHT."
            )
        cells = (self.p.astype(np.int32) * height + self.y) * width + self.x
        return binned(self.name, self.t, cells, (2, height, width), options)


def from_columns(name: str, t: Any, x: Any, y: Any, p: Any, per_unit: float | None = None) -> Recording:
    """Events from a list that a user made. `per_unit` is the µs in one unit of `t`, where it is stated."""
    if len({np.shape(column) for column in (t, x, y, p)}) != 1 or np.ndim(t) != 1:
        raise UserError(
            f"In {name}, t, x, y and p are not four lists of one length. Save one entry per event."
        )
    for label, column in zip("txyp", (t, x, y, p), strict=True):
        if column.dtype.kind not in "biuf" or not np.isfinite(column).all():
            raise UserError(
                f"Column {label} of {name} holds something that is no number. Remove those events."
            )
        if label in "xy" and ((column < 0) | (column > 32767) | (column != column // 1)).any():
            raise UserError(
                f"Column {label} of {name} holds values that are no pixels. Check the column order."
            )
    if not (np.isin(p, (0, 1)).all() or np.isin(p, (-1, 1)).all()):
        raise UserError(f"The polarities in {name} are neither 0 and 1 nor -1 and 1. Check the column order.")
    note = ""
    if per_unit is None:
        per_unit = 1 if (t == t // 1).all() else 1e6
        note = "whole times read as µs" if per_unit == 1 else "fractional times read as seconds"
    limits.check(f"The latest time in {name}, in µs", float(np.abs(t).max(initial=0)) * per_unit, 2**62)
    micros = t if t.dtype.kind != "f" and per_unit == 1 else np.rint(t.astype(np.float64) * per_unit)
    return Recording(name, micros.astype(np.int64), x.astype(np.int32), y.astype(np.int32), p > 0, note=note)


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
