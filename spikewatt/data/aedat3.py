"""AEDAT 3.1, and DVS128Gesture as IBM ships it: long recordings, each with a table of labelled spans."""

import itertools
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache as once
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

import numpy as np

from spikewatt import limits
from spikewatt.data import cache, class_orders, column_names
from spikewatt.data.recording import (
    SECOND_CAMERA,
    Recording,
    cut_short,
    empty,
    event_samples,
    frame_shape,
    joined,
    lie_of_frames,
)
from spikewatt.data.samples import DataOptions, Pending, Samples
from spikewatt.data.sparse import Sparse
from spikewatt.data.tables import read_table
from spikewatt.errors import UserError
from spikewatt.files import require

SENSOR, CLASSES = (128, 128), 11
_END = b"#!END-HEADER\r\n"
_PACKET = struct.Struct(
    "<hhiiiiii"
)  # type, source, event size, time offset, overflows, capacity, used, valid
_POLARITY, _PACKETS = 1, 256  # a packet's type; packets in a chunk
_AGAIN = "Unpack DvsGesture.tar.gz there again."


def _packets(path: Path, file: IO[bytes], left_out: Counter[str]) -> Iterator[tuple[bytes, int]]:
    """The events of each packet of the first camera, and how often its clock has overflowed.

    The events of any other camera are counted in `left_out`.
    """
    at, end, first_camera = file.tell(), path.stat().st_size, None
    while at + _PACKET.size <= end:
        file.seek(at)
        kind, camera, size, _, overflow, capacity, used, valid = _PACKET.unpack(file.read(_PACKET.size))
        if size <= 0 or not 0 <= used <= capacity or (kind == _POLARITY and size != 8):
            raise UserError(f"{path} has a damaged packet at byte {at:,}. Export it again from its source.")
        at += _PACKET.size + size * capacity
        if at > end or kind != _POLARITY:
            continue
        first_camera = camera if first_camera is None else first_camera
        if camera == first_camera:
            yield file.read(8 * used), overflow
        else:
            left_out[SECOND_CAMERA.format(f"source {camera}")] += valid
    if at != end:
        raise cut_short(path, "it ends inside a packet")


def chunks(path: Path) -> Iterator[Recording]:
    with path.open("rb") as file:
        header, ended, _ = file.read(limits.TEXT_BYTES).partition(_END)
        if not (header.startswith(b"#!AER-DAT3.1") and ended and re.search(rb"#Format: *RAW", header)):
            raise UserError(f"{path} is not uncompressed AEDAT 3.1. Convert it to AEDAT 4.")
        file.seek(len(header) + len(_END))
        left_out = Counter[str]()
        packets, sensor = _packets(path, file, left_out), SENSOR if b"DVS128" in header else None
        while some := list(itertools.islice(packets, _PACKETS)):
            bodies, overflows = zip(*some, strict=True)
            data, t = np.frombuffer(b"".join(bodies), "<i4").reshape(-1, 2).T
            t = t + np.repeat(np.array(overflows, np.int64) << 31, [len(body) // 8 for body in bodies])
            events = Recording(str(path), t, data >> 17 & 0x7FFF, data >> 2 & 0x7FFF, data >> 1 & 1, sensor)
            yield events if (valid := data & 1 == 1).all() else events[valid]
    yield empty(str(path), left_out)


def read(path: Path) -> Recording:
    return joined(str(path), chunks(path))


def label_file(recording: Path) -> Path:
    return recording.with_name(f"{recording.stem}_labels.csv")


def spans(path: Path) -> np.ndarray:
    """Rows of class (from 1), start and end in µs."""
    require(path, _AGAIN)
    limits.check(f"Bytes in {path}", path.stat().st_size, limits.TEXT_BYTES)
    table = read_table(path, 3, "class, start and end")
    rows = table.values
    if table.header:
        names = column_names.pick(str(path), table.header, ("class", "start", "end"))
        rows = rows[:, [table.header.index(name) for name in names]]
        units_us = [column_names.micros_in(name) for name in names[1:]]
        if any(units_us):  # one that is stated holds for both
            rows[:, 1:] = np.rint(rows[:, 1:] * [unit or next(filter(None, units_us)) for unit in units_us])
    whole = rows.shape[1] == 3 and (rows == rows // 1).all() and (np.abs(rows) < 2**62).all()
    if not whole or rows[:, 0].min() < 1 or (rows[:, 1] >= rows[:, 2]).any():
        raise UserError(
            f"{path} is not rows of a class from 1 up, a start and a later end, in whole µs. "
            "Mend it, or name another unit, as in start_ms."
        )
    return rows.astype(np.int64)


def listed(folder: Path, split: str) -> list[Path]:
    trials = folder / f"trials_to_{split}.txt"
    require(trials, _AGAIN)
    limits.check(f"Bytes in {trials}", trials.stat().st_size, limits.TEXT_BYTES)
    present = {path.name.lower(): path for path in folder.iterdir()}
    recordings: list[Path] = []
    for line in trials.read_text("utf-8-sig", "replace").splitlines():
        entry = line.partition("#")[0].strip(' \t,;"`')
        whole = PureWindowsPath(entry).name.lower().removesuffix(".aedat") + ".aedat"
        names = [whole] if whole in present else re.findall(r"[\w.-]+\.aedat", entry, re.I)
        if entry and recordings and not names:  # above the first name, it is a title
            raise UserError(f"{trials} has the line {entry[:60]!r}, which names no recording. Mend it.")
        recordings += [present.get(name.lower(), folder / name) for name in names]
    if not recordings:
        raise UserError(f"{trials} names no .aedat file. Save it as UTF-8 text, with one name on each line.")
    return list(dict.fromkeys(recordings))


def gestures(name: str, recordings: Sequence[Path], options: DataOptions) -> Samples:
    """One sample for each labelled span: the events with start <= t < end."""
    for path in recordings:
        require(path, _AGAIN)
    sensor = options.sensor or SENSOR
    clips = [(path, a, b, c) for path in recordings for a, b, c in spans(label_file(path)).tolist()]

    def stream(indices: Sequence[int]) -> Iterator[Pending]:
        opened = None
        for index in indices:
            if clips[index][0] != opened:
                opened = clips[index][0]
                whole = once(partial(read, opened))  # decoded once, and only if a span is not cached
            yield partial(clip, whole, index)

    def clip(whole: Callable[[], Recording], index: int) -> Sparse:
        path, _, start, end = clips[index]

        def make() -> Sparse:
            events = whole()
            events = events[(start <= events.t) & (events.t < end)]
            if index and clips[index - 1][0] == path:  # a second camera counts once for the whole recording
                events = replace(events, dropped={})
            if not len(events):
                raise UserError(
                    f"{path} has no events from {start:,} to {end:,} µs, which is labelled. {_AGAIN}"
                )
            return events.binned(sensor, options)

        return cache.cached((cache.identity(path), start, end), options, make)

    labels = np.array([label - 1 for _, label, _, _ in clips])
    samples = event_samples(name, frame_shape(sensor, options), len(clips), stream, labels, options)
    return class_orders.with_numbered_classes(samples.noting(lie_of_frames(options)), CLASSES)
