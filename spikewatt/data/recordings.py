"""Files that hold one sample each, as raw events or as frames, made into a set of samples."""

import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np

from spikewatt import limits
from spikewatt.data import (
    aedat3,
    arrays,
    cache,
    cameras,
    clocks,
    column_names,
    event_lists,
    hdf5_events,
    hdf5_files,
)
from spikewatt.data.recording import (
    CHUNK,
    Recording,
    Sensor,
    are_few,
    binning,
    event_samples,
    frame_shape,
    from_columns,
    joined,
    lie_of_frames,
    sensor_for,
)
from spikewatt.data.samples import DataOptions, Samples, by_index, dropped_notes
from spikewatt.data.sparse import Sparse
from spikewatt.errors import UserError

TEXT = (".txt", ".csv", ".tsv")
SUFFIXES = (".npz", ".npy", *TEXT, *cameras.FIVE_BYTE_SUFFIXES, *cameras.SUFFIXES, *hdf5_files.SUFFIXES)
EVENT_KINDS = "Give a camera's file, or a list of t, x, y and p as text, .npz, .npy or HDF5."
SENSOR_FROM_EVENTS = "sensor size taken from the events; --sensor sets it"
_SENSOR_FROM_MODEL = "sensor size taken from the model"
GESTURE = re.compile(r"user\d\d_(fluorescent|led|natural|lab)")  # how DVS128Gesture names its recordings
_CIFAR = re.compile(r"cifar.?10.*\.aedat$", re.I)  # how CIFAR10-DVS names its raw files


def suffix(path: PurePath) -> str:
    return PurePath(path.name.lower().removesuffix(".gz")).suffix


def holds_columns(stored: Mapping[str, Callable[[], arrays.Stored]]) -> bool:
    """Whether the arrays of an .npz are the columns of events, and not frames with their labels."""
    names = list(stored)
    if not event_lists.names_events(names):
        return False
    has_all_four = all(column_names.candidates(role, names) for role in "txyp")
    return has_all_four or "x" not in stored or len(stored["x"]().shape) == 1


@dataclass(frozen=True)
class File:
    """The one reader of events: of a file on disk, or of the member of an archive that `unpack` reads."""

    name: PurePath
    path: Path
    unpack: Callable[[], bytes] | None = None
    sensor: Sensor | None = None  # as the user gives it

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
        if kind in cameras.FIVE_BYTE_SUFFIXES:
            return clocks.of_camera([cameras.nmnist(name, (self.unpack or self.path.read_bytes)())])
        if kind in (".npy", ".npz"):
            content = self._numpy_content(whole)
            return content if isinstance(content, arrays.Stored) else clocks.of_list(content)
        if self.unpack:
            raise UserError(f"{name} is inside an archive. Unpack it, and give the folder.")
        if kind in TEXT:
            return clocks.of_list(event_lists.text(self.path))
        if kind in hdf5_files.SUFFIXES:
            return hdf5_events.chunks(self.path)
        return clocks.of_camera(cameras.chunks(self.path, self.sensor))

    def _numpy_content(self, whole: bool) -> Iterator[Recording] | arrays.Stored:
        name, stored = str(self.name), self.stored()
        if isinstance(stored, dict):
            if holds_columns(stored):
                keys = column_names.pick(name, list(stored), "txyp")
                blocks = self.blocks([stored[key]() for key in keys], whole)
                return event_lists.named(name, (dict(zip(keys, block, strict=True)) for block in blocks))
            listed = "events" in stored and not {"x", "frames"} & set(stored)
            stored = stored["events" if listed else arrays.frames_key(list(stored), name)]()
        if stored.dtype.names:
            blocks = self.blocks([stored], whole)
            return event_lists.named(name, (event_lists.fields(rows) for (rows,) in blocks))
        if stored.shape[1:] == (4,) and GESTURE.search(name):  # Tonic's copy, with times in ms
            x, y, p, t = stored.whole().T
            return iter([from_columns(name, t, x, y, p, 1e3)])
        return stored

    def blocks(self, columns: Sequence[arrays.Stored], whole: bool) -> Iterator[tuple[np.ndarray, ...]]:
        """The same events of each array."""
        if len({x.shape for x in columns}) > 1:
            raise event_lists.unequal_lengths(str(self.name))
        limits.check_packing(self.path, sum(math.prod(x.shape) * x.dtype.itemsize for x in columns))
        if whole:
            return iter([tuple(x.whole(limits.EVENTS) for x in columns)])
        return zip(*(x.blocks(CHUNK) for x in columns), strict=True)

    def open(self) -> Recording | arrays.Stored:
        content = self.content(whole=True)
        return content if isinstance(content, arrays.Stored) else joined(str(self.name), content)

    def chunks(self, whole: bool = False) -> Iterator[Recording]:
        """Its events, with a bare array of four columns taken as a list of them."""
        content = self.content(whole)
        if not isinstance(content, arrays.Stored):
            return content
        if content.shape[1:] != (4,):
            raise UserError(
                f"{self.name} holds an array of {list(content.shape)}, and no events. {EVENT_KINDS}"
            )
        blocks = (rows for (rows,) in self.blocks([content], whole))
        return clocks.of_list(event_lists.unnamed(str(self.name), blocks))

    def events(self) -> Recording:
        return joined(str(self.name), self.chunks(whole=True))


def for_gestures(options: DataOptions) -> DataOptions:
    """The published binning of DVS128Gesture, where the user asks for no other."""
    return (
        options
        if options.frame_ms
        else replace(options, steps=options.steps or 16, bin=options.bin or "count")
    )


def _frames(name: str, files: Sequence[File]) -> Samples:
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
    samples = Samples(name, shapes[0][1:], range(len(files)), by_index(read), ragged=len(set(shapes)) > 1)
    if isinstance(keys := files[0].stored(), dict) and "frames" in keys:  # SpikingJelly's cache
        return replace(samples, why="event counts", form="array")
    return arrays.presumed(replace(samples, form="array"))


def _sensor(
    files: Sequence[File], first: Recording, options: DataOptions, frame: Sequence[int] | None
) -> tuple[Sensor, str]:
    """The sensor's size, and a note where neither the user nor the format states it."""
    if stated := options.sensor or first.sensor:
        return stated, ""
    if GESTURE.search(str(files[0].name)):
        return aedat3.SENSOR, ""
    if suffix(files[0].name) == ".bin":
        outside = len(first) - len(first.within(cameras.NMNIST_SENSOR))
        if are_few(outside, len(first)):
            return cameras.NMNIST_SENSOR, ""
    if fitting := sensor_for(frame, options):
        return fitting, _SENSOR_FROM_MODEL
    widths, heights = zip(first.extent(), *(file.events().extent() for file in files[1:]), strict=True)
    return (max(widths), max(heights)), SENSOR_FROM_EVENTS


def samples(name: str, files: Sequence[File], options: DataOptions, frame: Sequence[int] | None) -> Samples:
    """`frame` is the model's input shape, which gives the sensor's size where nothing else does."""
    files = [replace(file, sensor=options.sensor) for file in files] if options.sensor else files
    first = files[0].open()
    if isinstance(first, arrays.Stored):
        if first.shape[1:] != (4,) or options.encode or not (options.steps or options.frame_ms):
            return _frames(name, files)
        first = files[0].events()
    if GESTURE.search(str(files[0].name)):
        options = for_gestures(options)
    binning(name, options)
    sensor, sensor_note = _sensor(files, first, options, frame)

    def make(index: int) -> Sparse:
        events = files[index].events() if index else first
        if sensor_note == _SENSOR_FROM_MODEL:
            events.require_fit(sensor)
        return events.binned(sensor, options)

    def read(index: int) -> Sparse:
        file = files[index]
        if suffix(file.name) in cameras.FIVE_BYTE_SUFFIXES or not index:  # faster than reading a cache
            return make(index)
        return cache.cached(
            (cache.identity(file.path), file.name.parts[-3:], sensor), options, lambda: make(index)
        )

    shape = frame_shape(sensor, options)
    binned = event_samples(name, shape, len(files), by_index(read), None, options, first.note, sensor_note)
    lie = lie_of_frames(options)
    if _CIFAR.search(files[0].name.name) and not options.axes:
        lie += ", the transpose of SpikingJelly's CIFAR10-DVS, which --axes xy gives"
    binned = binned.noting(lie)
    if len(files) == 1:  # it has been read, so its notes are whole from the start
        return replace(binned.noting(*dropped_notes(first.within(sensor).dropped)), dropped={})
    return binned
