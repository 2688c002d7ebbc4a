"""Files that hold one sample each, as raw events or as frames, made into a set of samples."""

import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np

from spikewatt import limits
from spikewatt.data import aedat3, arrays, cache, cameras, event_lists
from spikewatt.data.recording import CHUNK, Recording, binning, event_samples, from_columns, joined
from spikewatt.data.samples import DataOptions, Samples, by_index
from spikewatt.data.sparse import Sparse
from spikewatt.errors import UserError

TEXT = (".txt", ".csv", ".tsv")
SUFFIXES = (".bin", ".npz", ".npy", *TEXT, *cameras.SUFFIXES)
_GESTURE = re.compile(r"user\d\d_(fluorescent|led|natural|lab)")  # how DVS128Gesture names its recordings


def suffix(path: PurePath) -> str:
    return PurePath(path.name.lower().removesuffix(".gz")).suffix


@dataclass(frozen=True)
class File:
    """A file on disk, or the member of the archive `path` that `unpack` reads."""

    name: PurePath
    path: Path
    unpack: Callable[[], bytes] | None = None

    def stored(self) -> arrays.Stored | dict[str, Callable[[], arrays.Stored]]:
        if self.unpack is None:
            return (
                arrays.npy(self.path)
                if suffix(self.name) == ".npy"
                else arrays.npz(self.path, str(self.name))
            )
        content = self.unpack()
        if suffix(self.name) == ".npy":
            return arrays.Stored.at(str(self.name), lambda: io.BytesIO(content), len(content))
        return arrays.npz(io.BytesIO(content), str(self.name))

    def content(self, whole: bool = False) -> Iterator[Recording] | arrays.Stored:
        """Its events, in chunks; or an array that does not say that it holds events."""
        name, kind = str(self.name), suffix(self.name)
        if kind == ".bin":
            return iter([cameras.nmnist(name, (self.unpack or self.path.read_bytes)())])
        if kind not in (".npy", ".npz"):
            if self.unpack:
                raise UserError(f"{name} is inside an archive. Unpack it, and give the folder.")
            return event_lists.text(self.path) if kind in TEXT else cameras.chunks(self.path)
        stored = self.stored()
        if isinstance(stored, dict):
            if keys := event_lists.event_keys(list(stored)):
                blocks = self.blocks([stored[key]() for key in keys], whole)
                return event_lists.named(name, (dict(zip(keys, own, strict=True)) for own in blocks))
            listed = "events" in stored and not {"x", "frames"} & set(stored)
            stored = stored["events" if listed else arrays.frames_key(list(stored), name)]()
        if names := stored.dtype.names:
            blocks = self.blocks([stored], whole)
            return event_lists.named(name, ({key: rows[key] for key in names} for (rows,) in blocks))
        if stored.shape[1:] == (4,) and _GESTURE.search(name):  # Tonic's copy, with times in ms
            x, y, p, t = stored.whole().T
            return iter([from_columns(name, t, x, y, p, 1e3)])
        return stored

    def blocks(self, columns: Sequence[arrays.Stored], whole: bool) -> Iterator[tuple[np.ndarray, ...]]:
        """The same events of each array."""
        if len({x.shape for x in columns}) > 1:
            raise UserError(f"In {self.name}, t, x, y and p differ in length. Save one entry per event.")
        limits.check_packing(self.path, sum(math.prod(x.shape) * x.dtype.itemsize for x in columns))
        if whole:
            return iter([tuple(x.whole(limits.EVENTS) for x in columns)])
        return zip(*(x.blocks(CHUNK) for x in columns), strict=True)

    def open(self) -> Recording | arrays.Stored:
        content = self.content(whole=True)
        return content if isinstance(content, arrays.Stored) else joined(str(self.name), content)

    def events(self) -> Recording:
        content = self.open()
        return (
            content
            if isinstance(content, Recording)
            else next(event_lists.unnamed(content.name, [content.whole()]))
        )


def for_gestures(options: DataOptions) -> DataOptions:
    """The published binning of DVS128Gesture, where the user asks for no other."""
    return (
        options
        if options.frame_ms
        else replace(options, steps=options.steps or 16, bin=options.bin or "count")
    )


def _frames(name: str, files: Sequence[File], labels: np.ndarray | None) -> Samples:
    def stored(index: int) -> arrays.Stored:
        content = files[index].open()
        if isinstance(content, Recording):
            raise UserError(f"{files[index].name} holds events, and {files[0].name} frames. Keep them apart.")
        return content

    def read(index: int) -> np.ndarray:
        return arrays.checked(stored(index).whole(), str(files[index].name))

    shapes = [stored(index).shape for index in range(len(files))]
    for file, shape in zip(files, shapes, strict=True):
        if shape[1:] != shapes[0][1:]:
            raise UserError(
                f"{file.name} is {list(shape)}, and {files[0].name} {list(shapes[0])}. Make them alike."
            )
    samples = Samples(
        name, shapes[0][1:], range(len(files)), by_index(read), labels, ragged=len(set(shapes)) > 1
    )
    if isinstance(keys := files[0].stored(), dict) and "frames" in keys:  # SpikingJelly's cache
        return replace(samples, why="event counts", form="array")
    return arrays.presumed(replace(samples, form="array"))


def samples(
    name: str,
    files: Sequence[File],
    labels: np.ndarray | None,
    options: DataOptions,
    frame: Sequence[int] | None,
) -> Samples:
    """`frame` is the model's input shape, which gives the sensor's size where nothing else does."""

    first = files[0].open()
    if isinstance(first, arrays.Stored):
        if first.shape[1:] != (4,) or options.encode or not (options.steps or options.frame_ms):
            return _frames(name, files, labels)
        first = files[0].events()
    sensor, note = options.sensor or first.sensor, ""
    if _GESTURE.search(str(files[0].name)):
        options, sensor = for_gestures(options), sensor or aedat3.SENSOR
    binning(name, options)
    if suffix(files[0].name) == ".bin" and max(first.extent()) <= max(cameras.NMNIST_SENSOR):
        sensor = sensor or cameras.NMNIST_SENSOR
    if sensor is None and frame and len(frame) == 3 and frame[0] == 2:
        sensor, note = (frame[2], frame[1]), "sensor size taken from the model"
    elif sensor is None:
        widths, heights = zip(first.extent(), *(file.events().extent() for file in files[1:]), strict=True)
        sensor, note = (max(widths), max(heights)), "sensor size taken from the events; --sensor sets it"
    size = sensor

    def make(index: int) -> Sparse:
        return (files[index].events() if index else first).binned(size, options)

    def read(index: int) -> Sparse:
        file = files[index]
        if suffix(file.name) == ".bin" or not index:  # binning these is faster than reading a cache
            return make(index)
        return cache.cached(
            (cache.identity(file.path), file.name.parts[-3:], size), options, lambda: make(index)
        )

    shape = (2, size[1], size[0])
    return event_samples(name, shape, len(files), by_index(read), labels, options, first.note, note)
