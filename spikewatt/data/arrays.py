"""Frames as arrays of [N, T, ...]: in memory, or read sample by sample from .npy and .npz files."""

import math
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from spikewatt import limits
from spikewatt.data.recording import cut_short
from spikewatt.data.samples import Block, Pending, Samples, Stream, by_index, class_labels
from spikewatt.data.sparse import Frames
from spikewatt.errors import UserError, blame

RESAVE = "Save it again with numpy.savez(path, x=frames, y=labels)."
_PARSING = threading.Lock()  # NumPy parses headers with ast, which two threads can break in Python 3.11


def checked(frames: np.ndarray, where: str) -> np.ndarray:
    if frames.dtype.kind not in "biuf":
        raise UserError(f"{where} holds {frames.dtype}, not real numbers. Convert it to integers or floats.")
    if not frames.size or not frames.ndim:
        raise UserError(f"{where} has the shape {list(frames.shape)}. Give samples of [T, ...].")
    if frames.dtype.kind == "f" and not max(float(frames.max()), -float(frames.min())) < 3e38:
        raise UserError(f"{where} holds NaN or infinity. Remove or replace those values.")
    return frames


def is_binary(frames: np.ndarray) -> bool:
    """Whether frames hold only spikes: 0 and 1, and −1 for a spike of the other sign."""
    if frames.max() > 1 or frames.dtype.kind in "bu":
        return bool(frames.max() <= 1)
    return bool(((frames == 0) | (frames == 1)).all() or ((frames == 0) | (np.abs(frames) == 1)).all())


def with_class(samples: Samples, binary: bool) -> Samples:
    why = "only 0 and ±1" if binary else "values other than 0 and ±1"
    return replace(samples, spikes=binary, why=why, presumed=False)


def presumed(samples: Samples) -> Samples:
    """Classed by the first sample, until `settled` has read the others or `watched` has seen them go by."""
    binary = is_binary(np.asarray(samples.first()))
    return replace(with_class(samples, binary), presumed=binary)


def settled(samples: Samples) -> Samples:
    return (
        with_class(samples, all(is_binary(np.asarray(pending())) for pending in samples))
        if samples.presumed
        else samples
    )


class NotBinary(Exception):
    """Samples that were presumed to be spikes are not."""


def watched(samples: Samples) -> Samples:
    def look(_: int, frames: Frames) -> Frames:
        if not is_binary(np.asarray(frames)):
            raise NotBinary
        return frames

    return samples.mapped(look, True) if samples.presumed else samples


def _samples(name: str, shape: tuple[int, ...], stream: Stream, block: Block | None, labels: Any) -> Samples:
    if len(shape) < 2:
        raise UserError(f"{name} has the shape {list(shape)}. Frames are [N, T, ...], and images [N, ...].")
    limits.check(f"Values in one sample of {name}", math.prod(shape[1:]), limits.SAMPLE_SIZE)
    samples = Samples(name, shape[2:], range(shape[0]), stream, form="array", block=block)
    samples = samples.mapped(lambda index, x: checked(np.asarray(x), f"Sample {index} of {name}"), True)
    if labels is not None:
        samples = samples.with_targets(class_labels(labels, shape[0], name))
    return presumed(samples)


def in_memory(x: np.ndarray, labels: Any = None, name: str = "the array") -> Samples:
    def block(indices: Sequence[int]) -> np.ndarray:
        return x[indices.start : indices.stop] if isinstance(indices, range) else x[indices]

    return _samples(name, x.shape, by_index(x.__getitem__), block, labels)


@dataclass(frozen=True)
class Stored:
    """An array in NumPy's format, whose header has been checked against the bytes that follow it."""

    name: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool
    offset: int

    @classmethod
    def at(cls, name: str, opener: Callable[[], AbstractContextManager[IO[bytes]]], size: int) -> "Stored":
        with blame(f"{name} is not a NumPy array", RESAVE), opener() as file, _PARSING:
            formats = np.lib.format
            old = formats.read_magic(file) == (1, 0)
            shape, fortran, dtype = (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(
                file
            )
            offset = file.tell()
        if dtype.hasobject:
            raise UserError(
                f"{name} holds pickled objects, which are never opened. Save one array of numbers."
            )
        if min(shape, default=0) < 0 or offset + math.prod(shape) * dtype.itemsize > size:
            raise cut_short(name, f"it declares {list(shape)} in {size:,} bytes")
        return cls(name, opener, shape, dtype, fortran, offset)

    def whole(self, limit: int = limits.SAMPLE_SIZE) -> np.ndarray:
        limits.check(f"Values in {self.name}", math.prod(self.shape), limit)
        limits.check(f"Bytes in {self.name}", math.prod(self.shape) * self.dtype.itemsize, 8 * limit)
        with blame(f"{self.name} is damaged", RESAVE), self.open() as file:
            file.seek(self.offset)
            values = np.frombuffer(file.read(math.prod(self.shape) * self.dtype.itemsize), self.dtype)
            return values.reshape(self.shape, order="F" if self.fortran else "C")

    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        if not self.shape:
            raise UserError(f"{self.name} holds a single value where a list is needed. Check the file.")
        if self.fortran and len(self.shape) > 1:
            yield self.whole()
            return
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        limits.check(f"Bytes in a row of {self.name}", size, 1024)
        limits.check(f"Rows in {self.name}", self.shape[0], limits.STREAMED_EVENTS)
        with blame(f"{self.name} is damaged", RESAVE), self.open() as file:
            file.seek(self.offset)
            for first in range(0, self.shape[0], rows):
                count = min(rows, self.shape[0] - first)
                yield np.frombuffer(file.read(count * size), self.dtype).reshape(count, *self.shape[1:])

    def stream(self, indices: Sequence[int]) -> Iterator[Pending]:
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        with blame(f"{self.name} is damaged", RESAVE), self.open() as file:
            for index in indices:
                file.seek(self.offset + index * size)
                yield partial(np.frombuffer(file.read(size), self.dtype).reshape, self.shape[1:])

    def _block_reader(self) -> Block:
        """The file stays open between blocks, since seeking in a packed one starts from its beginning."""
        size, stack, files = math.prod(self.shape[1:]) * self.dtype.itemsize, ExitStack(), list[IO[bytes]]()

        def block(indices: Sequence[int]) -> np.ndarray:
            runs = [(indices[0], len(indices))] if isinstance(indices, range) else [(x, 1) for x in indices]
            with blame(f"{self.name} is damaged", RESAVE):
                files.extend(() if files else [stack.enter_context(self.open())])
                parts = [
                    (files[0].seek(self.offset + at * size), files[0].read(count * size))[1]
                    for at, count in runs
                ]
                return np.frombuffer(b"".join(parts), self.dtype).reshape(len(indices), *self.shape[1:])

        weakref.finalize(block, stack.close)
        return block

    def samples(self, labels: Any) -> Samples:
        if self.dtype.kind not in "biuf":
            raise UserError(f"{self.name} holds {self.dtype}, not real numbers. {RESAVE}")
        if self.fortran:  # its samples are interleaved
            return in_memory(self.whole(), labels, self.name)
        return _samples(self.name, self.shape, self.stream, self._block_reader(), labels)


def npy(path: Path) -> Stored:
    return Stored.at(str(path), lambda: path.open("rb"), path.stat().st_size)


def npz(source: Path | IO[bytes], name: str) -> dict[str, Callable[[], Stored]]:
    """The arrays of an .npz by lower-case key. None is opened until it is asked for."""

    @contextmanager
    def member(info: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(source) as archive, archive.open(info) as file:
            yield file

    with blame(f"{name} is not a whole .npz file", RESAVE), zipfile.ZipFile(source) as archive:
        return {
            info.filename.removesuffix(".npy").lower(): partial(
                Stored.at, name, partial(member, info), info.file_size
            )
            for info in archive.infolist()
        }


def frames_key(keys: Sequence[str], name: str) -> str:
    known = [key for key in ("x", "frames") if key in keys] or (keys if len(keys) == 1 else [])
    if not known:
        raise UserError(
            f"{name} holds {', '.join(keys) or 'nothing'}, but no frames under 'x' "
            f"and no events as t, x, y and p. {RESAVE}"
        )
    return known[0]
