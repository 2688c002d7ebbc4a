"""AEDAT 3.1, and DVS128Gesture as IBM ships it: long recordings, each with a table of labelled spans."""

import itertools
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache as once
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from spikewatt import limits
from spikewatt.data import cache
from spikewatt.data.recording import Recording, event_samples, joined
from spikewatt.data.samples import DataOptions, Pending, Samples
from spikewatt.data.sparse import Sparse
from spikewatt.data.tables import read_table
from spikewatt.errors import UserError
from spikewatt.files import require

SENSOR = (128, 128)
_END = b"#!END-HEADER\r\n"
_PACKET = struct.Struct(
    "<hhiiiiii"
)  # type, source, event size, time offset, overflows, capacity, used, valid
_POLARITY, _PACKETS = 1, 256  # a packet's type; packets in a chunk
_AGAIN = "Unpack DvsGesture.tar.gz there again."


def _packets(path: Path, file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """The events of each packet of polarities, and how often its clock has overflowed."""
    at, end = file.tell(), path.stat().st_size
    while at + _PACKET.size <= end:
        file.seek(at)
        kind, _, size, _, overflow, capacity, used, _ = _PACKET.unpack(file.read(_PACKET.size))
        after = at + _PACKET.size + size * capacity
        if size <= 0 or not 0 <= used <= capacity or after > end or (kind == _POLARITY and size != 8):
            break
        if kind == _POLARITY:
            yield file.read(8 * used), overflow
        at = after
    if at != end:
        raise UserError(f"{path} is cut short or damaged near byte {at:,}. Copy it again.")


def chunks(path: Path) -> Iterator[Recording]:
    with path.open("rb") as file:
        header, ended, _ = file.read(limits.TEXT_BYTES).partition(_END)
        if not (header.startswith(b"#!AER-DAT3.1") and ended and re.search(rb"#Format: *RAW", header)):
            raise UserError(f"{path} is not uncompressed AEDAT 3.1. Copy it again, or convert it to AEDAT 4.")
        file.seek(len(header) + len(_END))
        packets, sensor = _packets(path, file), SENSOR if b"DVS128" in header else None
        while some := list(itertools.islice(packets, _PACKETS)):
            bodies, overflows = zip(*some, strict=True)
            data, t = np.frombuffer(b"".join(bodies), "<i4").reshape(-1, 2).T
            t = t + np.repeat(np.array(overflows, np.int64) << 31, [len(body) // 8 for body in bodies])
            events = Recording(str(path), t, data >> 17 & 0x7FFF, data >> 2 & 0x7FFF, data >> 1 & 1, sensor)
            yield events if (valid := data & 1 == 1).all() else events[valid]


def read(path: Path) -> Recording:
    return joined(str(path), chunks(path))


def label_file(recording: Path) -> Path:
    return recording.with_name(f"{recording.stem}_labels.csv")


def spans(path: Path) -> np.ndarray:
    """Rows of class (from 1), start and end in µs."""
    require(path, _AGAIN)
    limits.check(f"Bytes in {path}", path.stat().st_size, limits.TEXT_BYTES)
    table = read_table(path, 3, "class, start and end")
    order = [[word in name for name in table.header] for word in ("class", "start", "end")]
    rows = table.values[:, [x.index(True) for x in order]] if all(map(any, order)) else table.values
    whole = rows.shape[1] == 3 and (rows == rows // 1).all() and (np.abs(rows) < 2**62).all()
    if not whole or rows[:, 0].min() < 1 or (rows[:, 1] >= rows[:, 2]).any():
        raise UserError(
            f"{path} is not rows of a class from 1 up, a start and a later end, in whole µs. Mend it."
        )
    return rows.astype(np.int64)


def listed(folder: Path, split: str) -> list[Path]:
    trials = folder / f"trials_to_{split}.txt"
    require(trials, _AGAIN)
    limits.check(f"Bytes in {trials}", trials.stat().st_size, limits.TEXT_BYTES)
    names = re.findall(r"[\w.-]+\.aedat", trials.read_text("utf-8-sig", "replace"), re.I)
    if not names:
        raise UserError(f"{trials} names no .aedat file. Save it as UTF-8 text, with one name on each line.")
    present = {path.name.lower(): path for path in folder.iterdir()}
    return [present.get(name.lower(), folder / name) for name in names]


def gestures(name: str, recordings: Sequence[Path], options: DataOptions) -> Samples:
    """One sample for each labelled span: the events with start <= t < end."""
    for path in recordings:
        require(path, _AGAIN)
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
            if not len(events):
                raise UserError(
                    f"{path} has no events from {start:,} to {end:,} µs, which is labelled. {_AGAIN}"
                )
            return events.binned(SENSOR, options)

        return cache.cached((cache.identity(path), start, end), options, make)

    labels = np.array([label - 1 for _, label, _, _ in clips])
    return event_samples(name, (2, *SENSOR), len(clips), stream, labels, options)
