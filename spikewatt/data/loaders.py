"""Samples from users' own objects: tensors, a torch Dataset or DataLoader, or any iterable of batches.

They are read once, into a temporary file, so that a random transform gives every model the same samples.
"""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spikewatt import limits, seeding
from spikewatt.data import arrays, clocks, event_lists
from spikewatt.data.recording import binning, joined, lie_of_frames, sensor_for
from spikewatt.data.samples import DataOptions, Samples, by_index, class_labels
from spikewatt.data.sparse import Sparse, dense
from spikewatt.errors import UserError, blame

Item = tuple[np.ndarray, Any]  # a sample and its label
_ENDLESS = "Give a source that ends."


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)


def as_targets(value: Any) -> np.ndarray | None:
    """Targets as an array. Those of another kind, such as boxes in a dictionary, keep only their number."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        first = as_targets(next(iter(value.values()), None))
        return np.full(() if first is None else first.shape[:1], np.nan)
    try:
        return as_array(value)
    except ValueError:  # they differ in shape
        return np.full(len(value), np.nan)


def _pair(item: Any, name: str) -> Item:
    if isinstance(item, Mapping):
        raise UserError(f"{name} gives dictionaries. Wrap it so that it gives (frames, label).")
    x, *rest = item if isinstance(item, tuple | list) else (item,)
    return as_array(x), as_targets(rest[0]) if rest else None


def _batch_axis(x: np.ndarray, y: np.ndarray | None, name: str) -> int | None:
    """The axis that has one sample for each label. None if both of the first two have."""
    if y is None:
        return 0
    axes = [axis for axis, size in enumerate(x.shape[:2]) if size == len(y)]
    if not axes:
        raise UserError(f"{name} gives frames of {list(x.shape)} with {len(y)} labels. Give one each.")
    return None if len(axes) == 2 and x.ndim > 2 and len(y) > 1 else axes[0]


def _samples_in(x: np.ndarray, y: np.ndarray | None, axis: int) -> Iterator[Item]:
    return ((sample, None if y is None else y[at]) for at, sample in enumerate(x.swapaxes(0, axis)))


def _unbatched(batches: Iterable[Any], name: str) -> Iterator[Item]:
    """A batch of as many samples as steps waits for another to show which of the two comes first."""
    from torch.utils.data import default_collate

    axis = 0 if getattr(batches, "collate_fn", None) is default_collate else None
    waiting, waiting_labels = _Spool(), list[Any]()
    for x, y in (_pair(batch, name) for batch in batches):
        if y is not None and not y.ndim:  # no batch, but one sample
            yield x, y
            continue
        shown = _batch_axis(x, y, name)
        axis = axis if shown is None else shown
        if axis is None:
            limits.check(f"Samples in {name}", len(waiting_labels) * len(x), limits.SAMPLES, _ENDLESS)
            waiting.write(len(waiting_labels), x)
            waiting_labels.append(y)
            continue
        for at, labels in enumerate(waiting_labels):
            yield from _samples_in(waiting.read(at), labels, axis)
        waiting_labels.clear()
        yield from _samples_in(x, y, axis)
    if waiting_labels:
        size = len(waiting_labels[0])
        raise UserError(
            f"{name} gives batches of [{size}, {size}, ...], which do not show whether samples or steps come "
            "first. Use another batch size, or give a Dataset or a pair of [N, T, ...] and labels."
        )


def _random_access(source: Any, name: str) -> tuple[int, Callable[[int], Item]] | None:
    """A loader is read in batches of one, so that neither its batch size nor its padding changes a count."""
    from torch.utils.data import DataLoader, IterableDataset

    dataset = source.dataset if isinstance(source, DataLoader) else source
    if isinstance(dataset, IterableDataset | list | tuple) or not hasattr(dataset, "__len__"):
        return None
    if dataset is source:
        return (
            (len(source), lambda index: _pair(source[index], name))
            if hasattr(source, "__getitem__")
            else None
        )
    if source.batch_sampler is None:
        return None
    order = sorted(
        source.sampler if source.batch_size else (i for batch in source.batch_sampler for i in batch)
    )

    def alone(index: int) -> Item:
        x, y = _pair(source.collate_fn([dataset[order[index]]]), name)
        if 1 not in x.shape[:2]:
            raise UserError(
                f"{name} collates one sample into {list(x.shape)}. Put the batch axis first or second."
            )
        return x[0] if len(x) == 1 else x[:, 0], None if y is None else y.reshape(-1)

    return len(order), alone


class _Spool:
    def __init__(self) -> None:
        self.file, self.lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self.places: dict[int, tuple[int, tuple[int, ...], np.dtype]] = {}
        weakref.finalize(self, self.file.close)

    def write(self, index: int, x: np.ndarray) -> None:
        self.places[index] = self.file.tell(), x.shape, x.dtype
        self.file.write(np.ascontiguousarray(x).data)

    def read(self, index: int) -> np.ndarray:
        offset, shape, dtype = self.places[index]
        x = np.empty(shape, dtype)
        with self.lock:
            self.file.seek(offset)
            self.file.readinto(x.data.cast("B"))
        return x


def samples(source: Any, options: DataOptions, frame: Sequence[int] | None, name: str = "") -> Samples:
    name = name or f"the {type(source).__name__}"
    generators = seeding.generators_of([source, getattr(source, "dataset", None)])
    with (
        blame(f"{name} failed", "Run with --debug for the traceback."),
        seeding.seeded(options.seed, generators),
    ):
        access = _random_access(source, name)
        if access is None:
            return _spooled(name, enumerate(_unbatched(source, name)), options, frame)
        count, item = access
        drawn = Samples(name, (), range(count), by_index(np.zeros)).drawn(options.limit, options.seed)
        found = _spooled(name, ((index, item(index)) for index in drawn.indices), options, frame)
        if drawn.notes:
            others = map(item, sorted(set(range(count)) - set(drawn.indices)))
            found = _judged_with(found, others, options)
        return found.noting(*drawn.notes)


def _judged_with(drawn: Samples, others: Iterator[Item], options: DataOptions) -> Samples:
    """Let the samples that --limit leaves out say whether all are spikes, and how classes are numbered.

    They are read only while all values have been 0 or 1, or no label has been 0.
    """
    may_be_spikes = drawn.spikes and not options.input
    labels = [] if drawn.labels is None else drawn.labels[list(drawn.indices)].tolist()
    lowest, highest = min(labels, default=0), max(labels, default=0)
    while (may_be_spikes or lowest > 0) and (other := next(others, None)):
        x, y = other
        if may_be_spikes and not arrays.is_binary(x):
            drawn, may_be_spikes = arrays.with_class(drawn, False), False
        if (label := _class_numbers([y])) is not None:
            lowest, highest = min(lowest, int(label[0])), max(highest, int(label[0]))
    if drawn.labels is None or highest in labels:
        return drawn
    return replace(drawn, labels=np.append(drawn.labels, highest))  # the label of a sample that is left out


def _class_numbers(targets: Sequence[Any]) -> np.ndarray | None:
    return class_labels(as_targets(targets), len(targets), "The data")


def _binned(name: str, rows: np.ndarray, options: DataOptions, frame: Sequence[int] | None) -> Sparse:
    """Raw events, as Tonic gives them."""
    sensor = options.sensor or sensor_for(frame, options)
    if not sensor:
        raise UserError(f"{name} holds raw events. Give the sensor's size with --sensor WIDTHxHEIGHT.")
    binning(name, options)
    events = joined(name, clocks.of_list(event_lists.named(name, [event_lists.fields(rows)])))
    if not options.sensor:
        events.require_fit(sensor)
    return events.binned(sensor, options)


def _spooled(
    name: str, items: Iterable[tuple[int, Item]], options: DataOptions, frame: Sequence[int] | None
) -> Samples:
    spool, labels, binary = _Spool(), list[Any](), True
    dropped: dict[int, Mapping[str, int]] = {}  # for each sample of raw events
    shape: tuple[int, ...] = ()
    for index, (x, y) in items:
        where = f"Sample {index} of {name}"
        limits.check(f"Samples in {name}", index, limits.SAMPLES, _ENDLESS)
        if x.dtype.names:
            frames = _binned(where, x, options, frame)
            x, dropped[index] = dense(frames), frames.dropped
        shape = shape if labels else x.shape[1:]
        if arrays.checked(x, where).shape[1:] != shape:
            raise UserError(
                f"{where} has frames of {list(x.shape[1:])}, and the first {list(shape)}. Make them alike."
            )
        binary = binary and arrays.is_binary(x)
        spool.write(index, x.astype(np.uint8) if binary and x.min() >= 0 else x)
        labels.append(y)
    ragged = len({place[1] for place in spool.places.values()}) > 1
    found = Samples(name, shape, list(spool.places), by_index(spool.read), form="array", ragged=ragged)
    found = arrays.with_class(found, binary)
    if dropped:
        notes = binning(name, options), lie_of_frames(options)
        found = replace(found, form="steps", spikes=False, why="event counts", notes=notes, dropped=dropped)
    if labels[0] is None:
        return found
    if (numbers := _class_numbers(labels)) is None:
        return found.with_targets(None)
    by_sample = np.zeros(max(spool.places) + 1, np.int64)
    by_sample[list(spool.places)] = numbers
    return found.with_targets(by_sample)
