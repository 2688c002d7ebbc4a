"""A set of samples that streams from wherever it is stored, and the options that shape it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from spikewatt import limits
from spikewatt.data.sparse import Frames, reshaped
from spikewatt.errors import UserError, choice

Pending = Callable[[], Frames]  # finishes reading one sample; any thread may call it
Stream = Callable[[Sequence[int]], Iterator[Pending]]  # takes rising indices
Block = Callable[[Sequence[int]], np.ndarray]  # the same, and gives [N, T, ...]
ClassOrder = Literal["numeric", "text"]
Axes = Literal["yx", "xy"]


@dataclass(frozen=True)
class DataOptions:
    split: Literal["test", "train"] = "test"
    limit: int | None = None
    seed: int = 0
    steps: int | None = None
    frame_ms: float | None = None
    bin: Literal["time", "count"] | None = None
    encode: Literal["direct", "rate"] | None = None
    input: Literal["spikes", "analog"] | None = None
    sensor: tuple[int, int] | None = None  # width and height, where a file does not say
    axes: Axes | None = None  # of a frame of events, after its polarity; "yx" unless it is given
    class_order: ClassOrder | None = None

    def __post_init__(self) -> None:
        choice("--split", self.split, ("test", "train"))
        choice("--bin", self.bin, ("time", "count", None))
        choice("--encode", self.encode, ("direct", "rate", None))
        choice("--input", self.input, ("spikes", "analog", None))
        choice("--axes", self.axes, ("yx", "xy", None))
        choice("--class-order", self.class_order, ("numeric", "text", None))
        for name in ("limit", "steps", "frame_ms"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UserError(f"--{name.replace('_', '-')} is {value}. Give a number above 0.")
        if self.seed < 0:
            raise UserError(f"--seed is {self.seed}. Give a number from 0 up.")
        limits.check("--steps", self.steps or 0, limits.STEPS, "Use fewer.")
        if self.frame_ms and (self.steps or self.bin == "count"):
            raise UserError(
                "--frame-ms fixes the frames by itself. Leave out --steps and --bin, or --frame-ms."
            )


@dataclass(frozen=True, eq=False)
class ClassOrders:
    """Each sample's label in either order of the classes."""

    numeric: np.ndarray | None  # None where the classes are named by words
    text: np.ndarray
    differ: bool = False  # the two orders sort the classes differently, and that changes some label
    cache_of: str = ""  # the library whose cache the samples are


@dataclass(frozen=True, eq=False)
class Samples:
    name: str
    shape: tuple[int, ...]  # of one step
    indices: Sequence[int]
    stream: Stream
    labels: np.ndarray | None = None  # by index
    spikes: bool = False
    why: str = ""  # it is spikes, or is not
    presumed: bool = False  # to be spikes, from its first sample alone
    notes: tuple[str, ...] = ()
    # A "still" sample is one image, as a single step. A bare "array" is taken as steps, but may be stills.
    form: Literal["steps", "array", "still", "repeated"] = "steps"
    ragged: bool = False
    frame_s: float | None = None
    block: Block | None = None  # of an array, whose samples can be read many at a time
    orders: ClassOrders | None = None  # where the labels come from the names of classes
    is_split: bool = False  # --split chose these samples, and the source may have others
    # The events dropped from each sample, by index and reason. It fills as the samples are read.
    dropped: dict[int, Mapping[str, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not len(self.indices):
            raise UserError(f"{self.name} holds no samples. Check the file, and --split.")
        limits.check(f"Samples in {self.name}", len(self.indices), limits.SAMPLES, "Split the data.")
        limits.check(f"Values in one frame of {self.name}", math.prod(self.shape), limits.LAYER_SIZE)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Pending]:
        return self.stream(self.indices)

    def first(self) -> Frames:
        return next(self.stream(self.indices[:1]))()

    def noting(self, *notes: str) -> "Samples":
        """With those of the notes that are not empty."""
        return replace(self, notes=(*self.notes, *filter(None, notes)))

    def notes_after_reading(self) -> list[str]:
        """The notes, and a count of the events dropped from the samples that have been read."""
        totals = Counter[str]()
        for index in self.dropped.keys() & self.indices if self.dropped else ():
            totals.update(self.dropped[index])
        return [*self.notes, *dropped_notes(totals)]

    def with_targets(self, labels: np.ndarray | None) -> "Samples":
        """With what `class_labels` made of the targets."""
        return self.noting("its targets are no classes") if labels is None else replace(self, labels=labels)

    def mapped(self, change: Callable[[int, Frames], Frames], stepwise: bool = False) -> "Samples":
        """Each sample passed through `change(index, frames)`. One that is `stepwise` may be given several."""

        def finish(index: int, pending: Pending) -> Frames:
            return change(index, pending())

        def stream(indices: Sequence[int]) -> Iterator[Pending]:
            return (partial(finish, *pair) for pair in zip(indices, self.stream(indices), strict=True))

        def block(indices: Sequence[int]) -> np.ndarray:
            x = self.block(indices)  # type: ignore[misc]
            try:
                changed = np.asarray(change(indices[0], x.reshape(-1, *x.shape[2:])))
            except UserError:  # so that the message names the right sample
                return np.stack([np.asarray(change(*own)) for own in zip(indices, x, strict=True)])
            return changed.reshape(*x.shape[:2], *changed.shape[1:])

        return replace(self, stream=stream, block=block if stepwise and self.block else None)

    def reshaped(self, shape: tuple[int, ...]) -> "Samples":
        return (
            self
            if shape == self.shape
            else replace(self.mapped(lambda _, x: reshaped(x, shape), True), shape=shape)
        )

    def as_stills(self) -> "Samples":
        """A bare array, read as [N, ...] images."""
        if self.form != "array":
            return self
        if self.ragged:
            raise UserError(
                f"The samples of {self.name} differ in shape, so they are no images. Drop --encode."
            )
        shape = (len(self.first()), *self.shape)
        return replace(self.mapped(lambda _, x: np.asarray(x)[None]), shape=shape, form="still")

    def drawn(self, limit: int | None, seed: int) -> "Samples":
        """A seeded draw, since data sets are often stored class by class."""
        if limit is None or limit >= len(self):
            return self
        picks = np.sort(np.random.default_rng(seed).choice(len(self), limit, replace=False))
        note = f"{limit:,} of {len(self):,} samples, drawn with seed {seed}"
        return replace(self, indices=[self.indices[i] for i in picks], notes=(*self.notes, note))


def by_index(read: Callable[[int], Frames]) -> Stream:
    return lambda indices: (partial(read, index) for index in indices)


def dropped_notes(dropped: Mapping[str, int]) -> list[str]:
    return [
        f"dropped {count:,} {'event' if count == 1 else 'events'} {reason}"
        for reason, count in sorted(dropped.items())
    ]


def class_labels(targets: object, count: int, name: str) -> np.ndarray | None:
    """Class numbers, from a list, a column or one-hot rows. None for other targets, as of a regression."""
    y = np.asarray(targets)
    if y.ndim == 0 or len(y) != count:
        raise UserError(
            f"{name} has {count:,} samples but labels of shape {list(y.shape)}. Give one label each."
        )
    if y.dtype.kind not in "biuf" or not y.size:
        return None
    y = y.reshape(count, -1)
    if y.shape[1] > 1:
        is_one_hot = np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()
        return y.argmax(axis=1) if is_one_hot else None
    numbers = y[:, 0].astype(np.float64)
    are_classes = ((numbers >= 0) & (numbers < 2**53) & (numbers == np.floor(numbers))).all()
    return numbers.astype(np.int64) if are_classes else None
