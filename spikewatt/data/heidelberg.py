"""The Heidelberg spoken-word sets, SHD and SSC: spike times of 700 channels, in HDF5."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from spikewatt import limits
from spikewatt.data import class_orders, hdf5_files
from spikewatt.data.recording import binned, event_samples
from spikewatt.data.samples import DataOptions, Pending, Samples, class_labels
from spikewatt.data.sparse import Sparse
from spikewatt.errors import UserError

CHANNELS = 700
_WAY_OUT = "SHD and SSC need spikes/times and spikes/units."


def holds_spikes(path: Path) -> bool:
    with hdf5_files.opened(path, "Give events, SHD or SSC as an HDF5 file.") as file:
        return "spikes/times" in file


def samples(path: Path, options: DataOptions) -> Samples:
    if options.sensor or options.axes:
        raise UserError(f"{path} holds {CHANNELS} channels, and no picture. Leave out --sensor and --axes.")
    with hdf5_files.opened(path, _WAY_OUT) as file:
        count = len(file["spikes/times"])
        limits.check(f"Samples in {path}", max(count, getattr(file.get("labels"), "size", 0)), limits.SAMPLES)
        if file["spikes/times"].ndim != 1 or file["spikes/units"].shape != (count,):
            raise ValueError("they are not one list for each sample")
        targets = file["labels"][()] if "labels" in file else None

    def finish(index: int, seconds: np.ndarray, units: np.ndarray) -> Sparse:
        name = f"Sample {index} of {path}"
        if np.ndim(units) != 1 or np.shape(seconds) != units.shape or not (np.abs(seconds) < 6e4).all():
            raise UserError(f"{name} lacks a time in seconds for each spike. Check the file.")
        if not ((units >= 0) & (units < CHANNELS)).all():
            raise UserError(f"{name} has a unit outside 0..{CHANNELS - 1}. Check the file.")
        micros = np.rint(seconds.astype(np.float64) * 1e6).astype(np.int64)
        return binned(name, micros, units.astype(np.int32), (CHANNELS,), options)

    def stream(indices: Sequence[int]) -> Iterator[Pending]:
        with hdf5_files.opened(path, _WAY_OUT) as file:
            times, units = file["spikes/times"], file["spikes/units"]
            for index in indices:
                yield partial(finish, index, times[index], units[index])

    words = event_samples(str(path), (CHANNELS,), count, stream, None, options)
    if targets is None:
        return words
    # SpikingJelly 2 reads its frames of these sets back from class folders, and so numbers them as text.
    return class_orders.with_numbered_classes(words.with_targets(class_labels(targets, count, str(path))))
