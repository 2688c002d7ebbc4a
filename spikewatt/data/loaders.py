"""Samples from users' own objects: tensors, a torch Dataset or DataLoader, or any iterable of batches.

They are read once, into a temporary file, so that a random transform gives every model the same samples.
"""

import contextlib
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spikewatt import limits, seeding
from spikewatt.data import arrays, event_lists
from spikewatt.data.recording import binning
from spikewatt.data.samples import DataOptions, Samples, by_index, class_labels
from spikewatt.data.sparse import dense
from spikewatt.errors import UserError, blame

Item = tuple[np.ndarray, Any]  # a sample and its label


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)


def _pair(item: Any, name: str) -> Item:
    if isinstance(item, Mapping):
        raise UserError(f"{name} gives dictionaries. Wrap it so that it gives (frames, label).")
    x, *rest = item if isinstance(item, tuple | list) else (item,)
    return as_array(x), as_array(rest[0]) if rest else None


def _unbatched(batches: Iterable[Any], name: str) -> Iterator[Item]:
    for x, y in (_pair(batch, name) for batch in batches):
        if y is not None and y.shape[:1] != x.shape[:1]:
            if not y.ndim:  # no batch, but one sample
                yield x, y
                continue
            if y.shape[:1] != x.shape[1:2]:
                raise UserError(
                    f"{name} gives frames of {list(x.shape)} with {len(y)} labels. Give one each."
                )
            x = x.swapaxes(0, 1)
        yield from ((sample, None if y is None else y[index]) for index, sample in enumerate(x))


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
        if found.spikes and not options.input:  # the samples left out decide the class too
            others = sorted(set(range(count)) - set(drawn.indices))
            found = arrays.with_class(found, all(arrays.is_binary(item(index)[0]) for index in others))
        return replace(found, notes=(*found.notes, *drawn.notes))


def _spooled(
    name: str, items: Iterable[tuple[int, Item]], options: DataOptions, frame: Sequence[int] | None
) -> Samples:
    spool, labels, binary, events = _Spool(), list[Any](), True, False
    shape: tuple[int, ...] = ()
    for index, (x, y) in items:
        where = f"Sample {index} of {name}"
        limits.check(f"Samples in {name}", index, limits.SAMPLES, "Give a source that ends.")
        if x.dtype.names:  # raw events, as Tonic gives them
            sensor = options.sensor or ((frame[2], frame[1]) if frame and len(frame) == 3 else None)
            if not sensor:
                raise UserError(
                    f"{name} gives raw events. Give the sensor's size with --sensor WIDTHxHEIGHT."
                )
            events = bool(binning(name, options))
            x = dense(
                next(event_lists.named(where, [{key: x[key] for key in x.dtype.names}])).binned(
                    sensor, options
                )
            )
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
    if events:
        found = replace(
            found, form="steps", spikes=False, why="event counts", notes=(binning(name, options),)
        )
    with contextlib.suppress(UserError, ValueError):
        known = np.zeros(max(spool.places) + 1, np.int64)
        known[list(spool.places)] = class_labels(labels, len(labels), name)
        return replace(found, labels=known)
    return found if labels[0] is None else replace(found, notes=(*found.notes, "its targets are no classes"))
